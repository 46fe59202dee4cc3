"""Putting the rows of a log in time order on one clock, and splitting them into episodes."""
