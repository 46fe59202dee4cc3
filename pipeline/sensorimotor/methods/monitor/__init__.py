"""Anomaly detection and segmentation of logs, with no world model."""
