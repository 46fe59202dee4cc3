"""The anomaly detector: a causal score for each step. docs/anomaly-method.md describes the method."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.monitor.anomaly.calibration import Calibration
from sensorimotor.methods.monitor.anomaly.statistics import DetectorState, StatisticExtractor

BLOCK_ROW_COUNT = 1_024


class StepScores(NamedTuple):
    """The scores of consecutive steps: tensors from `AnomalyDetector`, and numpy arrays from `score_signals`."""

    surprise: Any  # (rows,): -log10 of the fraction of normal steps that score higher
    attribution: Any  # (rows, n): each signal's part of the surprise
    expected: Any  # (rows, n): the one-step prediction, which follows a lasting fault
    typical: Any  # (rows, n): the value in the most similar training situations, which does not


class AnomalyDetector(nn.Module):
    """Scores blocks of consecutive steps. The result is the same, to rounding, for any block size down to one row."""

    def __init__(self, statistics: StatisticExtractor, calibration: Calibration) -> None:
        super().__init__()
        self.statistics = statistics
        self.calibration = calibration
        self.signal_count = statistics.signal_count

    def create_initial_state(self) -> DetectorState:
        """Return the state before an episode's first step, which is all zeros."""
        return self.statistics.create_initial_state()

    def forward(self, state: DetectorState, signals: Tensor, is_first: Tensor) -> tuple[DetectorState, StepScores]:
        """Return the next state and the scores of `signals` (rows, n), in which NaN is missing.

        `is_first` (rows,) marks the rows that start an episode.
        """
        state, statistics = self.statistics(state, signals, is_first.bool())
        surprise = self.calibration(statistics.values, statistics.ages)
        attribution = statistics.contributions * surprise[:, None]
        return state, StepScores(surprise, attribution, statistics.expected, statistics.typical)

    def to_dict(self) -> dict[str, Any]:
        """Return the fitted tensors by their stored keys."""
        return {"statistics": self.statistics.to_dict(), "calibration": self.calibration.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the detector that `to_dict` described."""
        return cls(StatisticExtractor.from_dict(stored["statistics"]), Calibration.from_dict(stored["calibration"]))


def iterate_blocks(signals: np.ndarray, is_first: np.ndarray) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield the rows, signals and episode starts of each block of at most BLOCK_ROW_COUNT rows."""
    for start in range(0, len(signals), BLOCK_ROW_COUNT):
        rows = slice(start, start + BLOCK_ROW_COUNT)
        yield rows, torch.from_numpy(signals[rows].astype(np.float32)), torch.from_numpy(is_first[rows].astype(bool))


@torch.no_grad()
@use_single_thread()
def score_signals(detector: AnomalyDetector, signals: np.ndarray, is_first: np.ndarray) -> StepScores:
    """Return the scores of `signals` (rows, n) as numpy arrays. Only the result's memory grows with the row count."""
    if signals.shape[1:] != (detector.signal_count,):
        raise ValueError(f"signals has shape {signals.shape}, but the detector expects {detector.signal_count} columns")
    per_signal_arrays = [np.empty(signals.shape, np.float32) for _ in StepScores._fields[1:]]
    scores = StepScores(np.empty(len(signals), np.float32), *per_signal_arrays)
    state = detector.create_initial_state()
    for rows, block_signals, block_is_first in iterate_blocks(signals, is_first):
        state, block_scores = detector(state, block_signals, block_is_first)
        for array, block in zip(scores, block_scores, strict=True):
            array[rows] = block.numpy()
    return scores
