"""Scoring every step of a source with a trained model, which is what `apply` does."""
