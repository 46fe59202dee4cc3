"""A user's Gymnasium environment as a source."""
