"""The baselines for the PGA's control error: behavior cloning and ridge regression."""
