"""Anomaly scores for steps and episodes, computed from arrays of signals."""
