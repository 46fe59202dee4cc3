"""Comparing whole episodes by summary statistics of their signals.

This finds what no single step shows: a demonstration that stops half way, or that never closes its gripper.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

SUMMARY_NAMES = ("mean", "low quantile", "high quantile", "log standard deviation", "log mean change", "final value")
EXTREME_FRACTION = 0.05
"""The level of the low and high quantiles, and the fraction of an episode that gives its final value."""
MIN_SCALE = 0.01
MIN_FINAL_SCALE = 0.1
SHRINKAGE = 0.2
MAD_TO_STD = 1.4826
OUTLIER_NEIGHBOR_FRACTION = 0.25
OUTLIER_Z_SCORE = 3.0
MIN_LOG_SCALE = 0.15
"""The smallest standard deviation that is assumed for the logarithm of a distance."""


def summarize_episode(signals: np.ndarray) -> np.ndarray:
    """Return the SUMMARY_NAMES of `signals` (rows, n), as (summaries, n). A signal with under two values has NaN."""
    summaries = np.full((len(SUMMARY_NAMES), signals.shape[1]), np.nan)
    for index, column in enumerate(signals.T):
        values = column[np.isfinite(column)].astype(np.float64)
        if len(values) < 2:
            continue
        ordered = np.sort(values)
        extreme_count = int(EXTREME_FRACTION * len(values)) + 1
        summaries[:, index] = (
            values.mean(),
            ordered[extreme_count - 1],
            ordered[-extreme_count],
            np.log(values.std() + MIN_SCALE),
            np.log(np.abs(np.diff(values)).mean() + MIN_SCALE / 10),
            values[-extreme_count:].mean(),
        )
    return summaries


def estimate_robust_scale(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation along axis 0 that the median absolute deviation of `values` implies."""
    return MAD_TO_STD * np.median(np.abs(values - np.median(values, axis=0)), axis=0)


@dataclass(frozen=True)
class SummaryIndex:
    """The summaries of reference episodes, and the metric in which an episode is compared with them."""

    references: np.ndarray  # (episodes, summaries, n), with no NaN
    scales: np.ndarray  # (summaries, n)
    components: np.ndarray  # (components, (summaries - 1) * n): the references' principal axes, times their shrinkage

    def compare_summary(self, summary: np.ndarray, tolerance: float) -> np.ndarray:
        """Return each signal's part (n,) of the squared Mahalanobis distance from `summary` to the nearest reference.

        The final values are left out, and so is the first `tolerance` of each difference.
        """
        differences = np.nan_to_num(summary - self.references)[:, :-1]
        differences -= differences.clip(-tolerance, tolerance)
        standardized = (differences / self.scales[:-1]).reshape(len(differences), -1)
        whitened = standardized - standardized @ self.components.T @ self.components
        parts = np.square(whitened).reshape(differences.shape).sum(1)
        return parts[parts.sum(1).argmin()]

    def compare_final_values(self, summary: np.ndarray) -> np.ndarray:
        """Return the squared z-scores (n,) of the final values of `summary`, against the nearest reference's."""
        parts = np.square(np.nan_to_num(summary[-1] - self.references[:, -1]) / self.scales[-1])
        return parts[parts.max(1).argmin()]

    def to_dict(self) -> dict[str, Any]:
        """Return the arrays as tensors, by their stored keys."""
        arrays = {"references": self.references, "scales": self.scales, "components": self.components}
        return {key: torch.tensor(array) for key, array in arrays.items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the index that `to_dict` described."""
        return cls(stored["references"].numpy(), stored["scales"].numpy(), stored["components"].numpy())


def fit_summary_index(summaries: np.ndarray) -> SummaryIndex:
    """Return the index of `summaries` (episodes, summaries, n)."""
    references = _fill_missing(summaries)
    scales = references.std(0) + MIN_SCALE
    scales[-1] += MIN_FINAL_SCALE
    standardized = ((references - references.mean(0)) / scales)[:, :-1].reshape(len(references), -1)
    _, singular_values, axes = np.linalg.svd(standardized, full_matrices=False)
    whitening_gains = np.sqrt(SHRINKAGE / (SHRINKAGE + singular_values**2 / len(references)))
    return SummaryIndex(references, scales, axes * np.sqrt(1 - whitening_gains)[:, None])


def find_inliers(summaries: np.ndarray) -> np.ndarray:
    """Return a mask (episodes,) without the episodes that are far from all but a few others.

    Failures in an unlabelled data set are often alike, and would otherwise be each other's nearest references.
    """
    filled = _fill_missing(summaries).reshape(len(summaries), -1)
    standardized = filled / (estimate_robust_scale(filled) + MIN_FINAL_SCALE)
    neighbor_rank = int(np.ceil(OUTLIER_NEIGHBOR_FRACTION * (len(filled) - 1)))
    distances = np.array([np.sort(np.abs(standardized - row).max(1))[neighbor_rank] for row in standardized])
    log_distances = np.log(distances + MIN_SCALE)
    scale = np.maximum(estimate_robust_scale(log_distances), MIN_LOG_SCALE)
    return log_distances <= np.median(log_distances) + OUTLIER_Z_SCORE * scale


def _fill_missing(summaries: np.ndarray) -> np.ndarray:
    """Return `summaries` with each NaN replaced by the mean over the other episodes, or by 0."""
    is_known = np.isfinite(summaries)
    means = np.where(is_known, summaries, 0).sum(0) / is_known.sum(0).clip(min=1)
    return np.where(is_known, summaries, means)
