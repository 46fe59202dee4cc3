"""From the statistics of a step to its surprise: -log10 of the fraction of normal steps that score higher."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sensorimotor.methods.monitor.anomaly.buffers import BufferModule
from sensorimotor.methods.monitor.anomaly.history import CONTEXT_TIME_CONSTANTS
from sensorimotor.methods.monitor.anomaly.statistics import STATISTIC_NAMES, STATISTIC_TIME_CONSTANTS
from sensorimotor.methods.monitor.anomaly.tails import SURPRISE_LEVELS, estimate_thresholds, label_excursions

AGE_BIN_STARTS = (0, 1, 3, 6, 10, 15, 25, 40, 63, 100, 160)
AGE_PRIOR_EPISODE_COUNT = 4
"""An age's own median is trusted by half when this many training episodes reach that age."""
SPREAD_QUANTILE = 0.9
MIN_SPREAD = 0.02
EVIDENCE_SHARPNESS = 3.0
EVIDENCE_OFFSET = 0.5
"""With EVIDENCE_SHARPNESS, makes the softplus of a standardised statistic approximate its -log p."""
OPTIMISM_FACTOR = 4.0
"""Measured on autoregressive noise."""
TEST_NAMES = ("level", "change", "spike")
SPIKE_SIGNIFICANCE_FRACTION = 0.05
"""The spike test has this fraction of the significance level. Its false alarms are single steps, and so are many."""
DEFAULT_THRESHOLD = 2.0
UNUSED_STATISTIC = "change chart, prototype residual"
"""This residual also changes whenever the robot moves on to other prototypes."""


class Calibration(BufferModule):
    """Pools the statistics into three tests, and maps each test's score to a surprise."""

    STORED_KEYS = {"medians": "medians", "spreads": "spreads", "pooling": "pooling", "thresholds": "thresholds"}
    medians: Tensor  # (age bins, statistics)
    spreads: Tensor  # (statistics,)
    pooling: Tensor  # (statistics, tests)
    thresholds: Tensor  # (tests, levels): the score at each of SURPRISE_LEVELS

    def forward(self, statistics: Tensor, ages: Tensor) -> Tensor:
        """Return the surprise (rows,) of `statistics` (rows, statistics) at step indices `ages` (rows,)."""
        level, change, spike = self.compute_test_surprises(statistics, ages).unbind(1)
        transient_surprise = change.maximum(spike + math.log10(SPIKE_SIGNIFICANCE_FRACTION))
        # Weak evidence from these two tests is mostly noise, so it falls twice as fast below the default threshold.
        return level.maximum(transient_surprise.minimum(2 * transient_surprise - DEFAULT_THRESHOLD))

    def compute_test_surprises(self, statistics: Tensor, ages: Tensor) -> Tensor:
        """Return each test's surprise (rows, tests), by interpolation between thresholds and linear extrapolation."""
        excesses = (self.pool_statistics(statistics, ages)[..., None] - self.thresholds[:, :-1]).clamp(min=0)
        widths = self.thresholds[:, 1:] - self.thresholds[:, :-1]
        levels = torch.tensor(SURPRISE_LEVELS)
        fractions = torch.cat([(excesses / widths)[..., :-1].clamp(max=1), (excesses / widths)[..., -1:]], -1)
        return (fractions * (levels[1:] - levels[:-1])).sum(-1)

    def pool_statistics(self, statistics: Tensor, ages: Tensor) -> Tensor:
        """Return each test's score (rows, tests): the mean evidence of its statistics, as in Fisher's method."""
        standardized = (statistics - self.medians[_get_age_bins(ages)]) / self.spreads
        return functional.softplus(EVIDENCE_SHARPNESS * (standardized - EVIDENCE_OFFSET)) @ self.pooling


def fit_calibration(statistics: Tensor, ages: Tensor, excluded_names: tuple[str, ...] = ()) -> Calibration:
    """Return the calibration for the cross-validated `statistics` (rows, statistics) of consecutive normal steps.

    A statistic is left out if its name contains one of `excluded_names`, which serves ablation studies.
    """
    age_bins = _get_age_bins(ages)
    overall_medians = statistics.median(0).values
    medians = overall_medians.repeat(len(AGE_BIN_STARTS), 1)
    # Ages that training never reached keep the median of the last age that it did.
    for index, start_age in enumerate(AGE_BIN_STARTS[: age_bins.max() + 1]):
        episode_count = int((ages == start_age).sum())
        weight = episode_count / (episode_count + AGE_PRIOR_EPISODE_COUNT)
        age_medians = statistics[age_bins == index].median(0).values
        medians[index:] = overall_medians.lerp(age_medians, weight)
        if start_age < CONTEXT_TIME_CONSTANTS[-1]:
            # Distances are higher while the context's averages have few steps, even if only one episode shows it.
            medians[index] = medians[index].maximum(age_medians)
    centers, upper = np.quantile((statistics - medians[age_bins]).numpy(), [0.5, SPREAD_QUANTILE], axis=0)
    calibration = Calibration(
        medians=medians + torch.from_numpy(centers),
        spreads=torch.from_numpy(upper - centers).clamp(min=MIN_SPREAD),
        pooling=_create_pooling(excluded_names),
        thresholds=torch.zeros(len(TEST_NAMES), len(SURPRISE_LEVELS)),
    )
    scores = calibration.pool_statistics(statistics, ages).numpy()
    excursion_labels = label_excursions(scores[:, 0])
    thresholds = np.stack([estimate_thresholds(test_scores, excursion_labels) for test_scores in scores.T])
    calibration.thresholds.copy_(torch.from_numpy(thresholds))
    return calibration


def correct_optimism(calibration: Calibration, cut_rate: float, correlation_time: float) -> Calibration:
    """Return `calibration` for new data, whose statistics are higher than cross-validated ones from a short log.

    Where folds cut an episode, the rows on both sides are correlated for a statistic's time constant plus the signals'
    `correlation_time`. `cut_rate` is the number of such cuts per training row.
    """
    correlated_fractions = cut_rate * (torch.tensor(STATISTIC_TIME_CONSTANTS) + correlation_time)
    corrected = Calibration.from_dict(calibration.to_dict())
    corrected.medians += (OPTIMISM_FACTOR * correlated_fractions).log1p()
    return corrected


def _get_age_bins(ages: Tensor) -> Tensor:
    """Return the index into AGE_BIN_STARTS of each of `ages`."""
    return (ages[:, None] >= torch.tensor(AGE_BIN_STARTS[1:], dtype=torch.float32)).long().sum(1)


def _create_pooling(excluded_names: tuple[str, ...]) -> Tensor:
    """Return the (statistics, tests) matrix that averages each test's statistics with equal weights."""
    pooling = torch.zeros(len(STATISTIC_NAMES), len(TEST_NAMES))
    for index, name in enumerate(STATISTIC_NAMES):
        test_index = next((TEST_NAMES.index(test) for test in TEST_NAMES if name.startswith(test)), 0)
        pooling[index, test_index] = not any(excluded in name for excluded in (UNUSED_STATISTIC, *excluded_names))
    return pooling / pooling.sum(0).clamp(min=1)
