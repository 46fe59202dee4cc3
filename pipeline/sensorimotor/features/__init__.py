"""The signals that are computed from observations and actions."""
