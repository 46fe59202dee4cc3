"""Evaluation of the PGA in the simulated robot: driving, goal reaching, anomaly scores and action concepts."""
