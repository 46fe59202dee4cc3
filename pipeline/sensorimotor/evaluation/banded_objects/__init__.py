"""Evaluation of discovery and seeking on the robot's banded objects, against the renderer's ground truth."""
