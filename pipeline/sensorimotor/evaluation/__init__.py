"""Metrics that need a simulator's ground truth, which no learner reads."""
