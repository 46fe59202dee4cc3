"""Stored episodes as the learners read them: batches, splits, statistics, normalisation and schema alignment."""
