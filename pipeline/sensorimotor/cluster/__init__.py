"""The layer over Ray: start or join a cluster, and run work on it."""
