"""A text description of each concept, from the signals that distinguish its steps from the whole log."""

import math
from collections.abc import Sequence

import numpy as np

from sensorimotor.features.signal_info import SignalInfo

MAX_DESCRIBED_SIGNALS = 3
MIN_EFFECT_SIZE = 0.5
"""An effect size is a difference of means in standard deviations, or the logarithm of a ratio of them."""
LOW_VARIANCE_WEIGHT = 0.4
MAX_ROWS = 50_000


def describe_concepts(
    centered: np.ndarray, signal_means: np.ndarray, labels: np.ndarray, signal_infos: Sequence[SignalInfo]
) -> tuple[list[str], list[list[int]]]:
    """Return each concept's description, and the indices of the signals that it names, the most distinctive first.

    `centered` is the (steps, signals) signals less `signal_means`, and `labels` run from 0 with no gaps.
    """
    if not labels.any():
        return ["nothing sets it apart"], [[]]
    stds = _subsample_rows(centered).std(axis=0) + 1e-6
    is_indicator = np.array([info.is_indicator for info in signal_infos])
    descriptions = []
    distinctive_signals = []
    for concept in range(labels.max() + 1):
        rows = centered[_subsample_rows(np.flatnonzero(labels == concept))]
        means = rows.mean(axis=0)
        shifts = means / stds
        log_std_ratios = np.log(rows.std(axis=0) / stds + 0.1)
        effect_sizes = np.maximum.reduce([np.abs(shifts), log_std_ratios, -LOW_VARIANCE_WEIGHT * log_std_ratios])
        # A category that is absent adds nothing to the category that is present.
        effect_sizes[(stds < 1e-5) | (is_indicator & (shifts < 0))] = 0

        indices = _select_signals(effect_sizes, signal_infos)
        phrases = []
        for index in indices:
            if abs(shifts[index]) >= effect_sizes[index]:
                adjective = "high" if shifts[index] > 0 else "low"
            else:
                adjective = "varying widely" if log_std_ratios[index] > 0 else "steady"
            phrases.append(_describe_signal(signal_infos[index], adjective, signal_means[index] + means[index]))
        descriptions.append("; ".join(phrases))
        distinctive_signals.append(indices)
    return descriptions, distinctive_signals


def _subsample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[:: max(len(rows) // MAX_ROWS, 1)]


def _select_signals(effect_sizes: np.ndarray, signal_infos: Sequence[SignalInfo]) -> list[int]:
    """Return the indices of the signals with the largest `effect_sizes`: at least one, and at most one of each scan."""
    indices_by_group: dict[str | int, int] = {}
    for index in np.argsort(-effect_sizes, kind="stable").tolist():
        info = signal_infos[index]
        indices_by_group.setdefault(info.sense_name if info.role == "sector" else index, index)
    indices = list(indices_by_group.values())[:MAX_DESCRIBED_SIGNALS]
    return [index for index in indices if effect_sizes[index] > MIN_EFFECT_SIZE] or indices[:1]


def _describe_signal(info: SignalInfo, adjective: str, mean: float) -> str:
    """Return a phrase for the signal of `info`, whose `mean` is standardised, in the units of the source."""
    if info.is_indicator:
        return f"{info.label} in {mean:.0%} of steps"
    decimal_count = 1 - math.floor(math.log10(info.std))
    # Adding 0 turns a negative zero into zero.
    rounded_mean = round(info.mean + info.std * mean, decimal_count) + 0
    return f"{info.label} {adjective} (about {rounded_mean:g})"
