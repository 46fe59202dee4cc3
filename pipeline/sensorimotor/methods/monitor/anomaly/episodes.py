"""A score and a status for a whole episode, which depend only on that episode and the training data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import ndtri, stdtrit

from sensorimotor.methods.monitor.anomaly.detector import StepScores
from sensorimotor.methods.monitor.anomaly.episode_statistics import (
    LEVEL,
    MIN_SCALES,
    PEAK,
    SUMMARY,
    WINDOW,
    EpisodeStatistics,
    compute_episode_statistics,
)
from sensorimotor.methods.monitor.anomaly.summaries import SummaryIndex, estimate_robust_scale

type Status = Literal["normal", "anomalous", "uncertain"]

MIN_EPISODE_COUNT = 5
"""Summaries of whole episodes are compared only if training has this many."""
TEST_REASONS = (
    "The episode as a whole is less like the training data than the training episodes are.",
    "A stretch of the episode is far more surprising than the rest.",
    "A step is far more surprising than the training episodes' highest.",
    "The episode ends in a state in which no training episode ends.",
)
STEP_LEVEL_STD = 0.75
"""The standard deviation of the LEVEL statistic for an episode of one step."""
MIN_SUMMARY_Z_SCORE = -1.0
"""An ordinary summary can offset only so much of a high mean surprise."""
COMMON_FRACTION = 0.03
"""A deviation is inconclusive if this fraction of the training episodes, and at least two, show one as large."""


@dataclass(frozen=True)
class EpisodeVerdict:
    """The result for one episode."""

    score: float  # a z-score among the training episodes: higher is more anomalous
    status: Status
    attribution: np.ndarray  # (n,), non-negative
    reason: str


@dataclass(frozen=True)
class EpisodeModel:
    """Tests an episode's statistics against those of the reference episodes, which are training episodes or parts."""

    reference_values: np.ndarray  # (references, statistics), cross-validated
    reference_lengths: tuple[int, int, int]  # the smallest, median and largest step count
    summary_index: SummaryIndex | None  # None if there were too few training episodes
    training_step_count: int
    required_step_count: int  # more than `training_step_count` if the training data is too short

    def score_episode(self, signals: np.ndarray, step_scores: StepScores, false_alarm_rate: float) -> EpisodeVerdict:
        """Return the verdict on one episode's `signals` (rows, n), given their `step_scores` as numpy arrays.

        Each of four tests has the significance level `false_alarm_rate`.
        """
        statistics = compute_episode_statistics(signals, step_scores, self.summary_index, self.reference_lengths)
        return self.decide_verdict(statistics, false_alarm_rate, is_training_episode=False)

    def decide_verdict(
        self, statistics: EpisodeStatistics, false_alarm_rate: float, is_training_episode: bool
    ) -> EpisodeVerdict:
        """Return the verdict on an episode with `statistics`."""
        z_scores = self._compute_z_scores(statistics.values, statistics.step_count)
        test_scores = self._combine_z_scores(z_scores)
        threshold = ndtri(1 - false_alarm_rate)
        if is_training_episode:
            # Its rank among the references cannot confirm the result, so Student's t allows for how few they are,
            # and a Bonferroni correction for the number of tests.
            degrees_of_freedom = max(len(self.reference_values) - 1, 1)
            threshold = stdtrit(degrees_of_freedom, 1 - false_alarm_rate / len(TEST_REASONS))
        is_significant = test_scores > threshold
        is_significant[WINDOW] &= statistics.window_peak > -np.log10(false_alarm_rate)
        reference_scores = self._combine_z_scores(
            self._compute_z_scores(self.reference_values, self.reference_lengths[1])
        )
        exceedance_counts = (reference_scores >= test_scores).sum(0)
        is_rare = exceedance_counts < max(COMMON_FRACTION * len(reference_scores), 2)
        is_conclusive = is_significant & (is_rare | is_training_episode)
        is_undertrained = self.required_step_count > self.training_step_count
        if is_undertrained:
            # A log that differs throughout may only show a situation that training lacks.
            is_conclusive &= is_significant[WINDOW] & is_significant[PEAK] & ~is_significant[LEVEL]

        # The other tests enter the score only when they are conclusive, so that their noise does not upset the ranking.
        is_counted = is_conclusive.copy()
        is_counted[LEVEL] = True
        score = float(test_scores[is_counted].max())
        candidates = is_conclusive if is_conclusive.any() else is_significant
        test = int(np.where(candidates, test_scores, -np.inf).argmax())
        attribution = statistics.attributions[
            SUMMARY if test == LEVEL and z_scores[SUMMARY] > z_scores[LEVEL] else test
        ]
        status: Status = "uncertain"
        if is_conclusive.any():
            status = "anomalous"
            reason = TEST_REASONS[test]
        elif is_undertrained:
            reason = (
                f"The {self.training_step_count:,} training steps are too few to tell a fault from a new situation. "
                f"Add normal logs from other runs, to at least {self.required_step_count:,} steps "
                f"or {MIN_EPISODE_COUNT} episodes."
            )
        elif is_significant.any():
            reason = (
                f"The episode is unusual, but so are {exceedance_counts[test]} parts of the training data. "
                "Add more logs like those if they are normal, and remove them if they are faulty."
            )
        else:
            status = "normal"
            reason = "The episode is within the range of the training data."
        return EpisodeVerdict(score, status, attribution, reason)

    def _compute_z_scores(self, values: np.ndarray, step_count: int) -> np.ndarray:
        """Return the robust z-scores of the statistics `values` (..., statistics) of episodes of `step_count` steps."""
        scales = np.maximum(estimate_robust_scale(self.reference_values), MIN_SCALES)
        # A mean over fewer steps varies more, up to the variation of a single step.
        short_scale = min(scales[LEVEL] * np.sqrt(self.reference_lengths[1] / step_count), STEP_LEVEL_STD)
        scales[LEVEL] = max(scales[LEVEL], short_scale)
        return np.nan_to_num((values - np.median(self.reference_values, axis=0)) / scales, nan=-np.inf)

    def _combine_z_scores(self, z_scores: np.ndarray) -> np.ndarray:
        """Return the four tests' z-scores: `z_scores` with SUMMARY merged into LEVEL by Stouffer's method."""
        test_scores = z_scores[..., :SUMMARY].copy()
        if self.summary_index is not None:
            test_scores[..., LEVEL] += z_scores[..., SUMMARY].clip(min=MIN_SUMMARY_Z_SCORE)
            test_scores[..., LEVEL] /= np.sqrt(2)
        return test_scores

    def to_dict(self) -> dict[str, Any]:
        """Return the fitted values by their stored keys."""
        return {
            "reference_values": torch.tensor(self.reference_values),
            "reference_lengths": list(self.reference_lengths),
            "summary_index": None if self.summary_index is None else self.summary_index.to_dict(),
            "training_step_count": self.training_step_count,
            "required_step_count": self.required_step_count,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the model that `to_dict` described."""
        return cls(
            reference_values=stored["reference_values"].numpy(),
            reference_lengths=tuple(stored["reference_lengths"]),
            summary_index=None if stored["summary_index"] is None else SummaryIndex.from_dict(stored["summary_index"]),
            training_step_count=stored["training_step_count"],
            required_step_count=stored["required_step_count"],
        )
