"""The metrics of a trained PGA and of its baselines on the held-out (test) steps."""
