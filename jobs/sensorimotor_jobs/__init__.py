"""The `sensorimotor` command, and job submission to a cluster."""
