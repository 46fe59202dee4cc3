"""Segmentation of logs into concepts, whose number and time scale come from the data. See docs/segmentation.md."""
