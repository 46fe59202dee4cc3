"""The features that the segmenter models: each step's projected signals, and their differences between steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sensorimotor.features.signal_info import SignalInfo

MAX_DIMENSIONS = 12
MAX_SENSE_WEIGHT = 8
MAX_SCAN_WEIGHT = 1
"""A wider sense or scan has the total variance of this many signals, so that a lidar does not outweigh the wheels."""
AUTOCOVARIANCE_LAG = 4
MAX_DIFFERENCE = 1.5
"""Differences saturate at this many standard deviations. Stored segmenters depend on this value."""
MIN_STD = 1e-6


@dataclass(frozen=True)
class FeatureTransform:
    """The fitted mapping from (steps, signals) to (steps, 2 * dimensions) features: values, then differences."""

    signal_means: np.ndarray  # (signals,)
    projection: np.ndarray  # (signals, dimensions)
    difference_stds: np.ndarray  # (dimensions,)

    def compute_features(self, signals: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        """Return the features of `signals`. `is_first` marks the first step of each episode."""
        values = center_signals(signals, self.signal_means, is_first) @ self.projection
        differences = _compute_differences(values, is_first)
        differences /= MAX_DIFFERENCE * self.difference_stds
        return np.hstack([values, MAX_DIFFERENCE * np.tanh(differences)])


def fit_feature_transform(
    signals: np.ndarray, is_first: np.ndarray, signal_infos: Sequence[SignalInfo]
) -> FeatureTransform:
    """Return the transform for the (steps, signals) `signals`, in which NaN is a missing value."""
    is_finite = np.isfinite(signals)
    signal_means = signals.sum(axis=0, dtype=float, where=is_finite) / is_finite.sum(axis=0).clip(1)
    centered = center_signals(signals, signal_means, is_first)
    projection = _fit_projection(centered, signal_infos)
    difference_stds = _compute_differences(centered @ projection, is_first).std(axis=0) + MIN_STD
    return FeatureTransform(signal_means, projection, difference_stds)


def center_signals(signals: np.ndarray, signal_means: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Return `signals` less `signal_means`. A missing value takes the last value of its episode, or else 0."""
    centered = signals - signal_means
    is_finite = np.isfinite(centered)
    steps = np.arange(len(centered))
    for column in np.flatnonzero(~is_finite.all(axis=0)):
        source_steps = np.maximum.accumulate(np.where(is_finite[:, column] | is_first, steps, 0))
        centered[:, column] = np.where(is_finite[:, column], centered[:, column], 0)[source_steps]
    return centered


def _fit_projection(centered: np.ndarray, signal_infos: Sequence[SignalInfo]) -> np.ndarray:
    """Return the (signals, dimensions) matrix that standardises `centered` and limits the weight of each sense.

    Beyond `MAX_DIMENSIONS` signals, it keeps the directions of largest autocovariance, which white noise lacks.
    """
    signal_counts = Counter(info.sense_name for info in signal_infos)
    sense_widths = [signal_counts[info.sense_name] for info in signal_infos]
    max_weights = [MAX_SCAN_WEIGHT if info.role == "sector" else MAX_SENSE_WEIGHT for info in signal_infos]
    weights = np.sqrt(np.divide(max_weights, sense_widths).clip(max=1))
    stds = centered.std(axis=0)
    gains = np.divide(weights, stds, out=np.zeros_like(weights), where=stds > MIN_STD)
    if len(gains) <= MAX_DIMENSIONS:
        return np.diag(gains)
    autocovariance = centered[AUTOCOVARIANCE_LAG:].T @ centered[:-AUTOCOVARIANCE_LAG] * np.outer(gains, gains)
    eigenvectors = np.linalg.eigh(autocovariance + autocovariance.T).eigenvectors
    return gains[:, None] * eigenvectors[:, -MAX_DIMENSIONS:]


def _compute_differences(values: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Return the backward or the forward difference of each row of `values`, whichever is smaller.

    The jump between two behaviours is then no step's difference, and cannot become a concept.
    """
    backward = np.diff(values, axis=0, prepend=values[:1])
    backward[is_first] = 0
    squared_norms = np.vecdot(backward, backward)
    is_forward = np.roll(squared_norms, -1) < squared_norms
    return backward.take(np.arange(len(values)) + is_forward, axis=0, mode="wrap")
