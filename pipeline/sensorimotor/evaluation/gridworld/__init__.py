"""Evaluation of object discovery against the gridworld's true objects."""
