"""Fitting the detector and the episode model, and scoring the training rows by cross-validation."""

from dataclasses import dataclass

import numpy as np
import torch

from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.monitor.anomaly.calibration import correct_optimism, fit_calibration
from sensorimotor.methods.monitor.anomaly.detector import AnomalyDetector, StepScores, iterate_blocks
from sensorimotor.methods.monitor.anomaly.episode_fitting import fit_episode_model
from sensorimotor.methods.monitor.anomaly.episodes import EpisodeModel, EpisodeVerdict
from sensorimotor.methods.monitor.anomaly.folds import Fold, split_folds, subsample_fold
from sensorimotor.methods.monitor.anomaly.statistics import (
    STATISTIC_NAMES,
    StatisticExtractor,
    StepStatistics,
    fit_statistic_extractors,
)
from sensorimotor.methods.monitor.anomaly.tails import estimate_correlation_time
from sensorimotor_actors.errors import InputError

MIN_ROW_COUNT = 2
MAX_SIGNAL_COUNT = 1_000
"""Fitting time grows with the cube of the signal count, and the model's size with its square."""


@dataclass(frozen=True)
class FittedDetector:
    """The fitted models, and the training data's scores from models that were fitted without the scored rows."""

    detector: AnomalyDetector
    episode_model: EpisodeModel
    training_scores: StepScores  # of numpy arrays
    training_verdicts: list[EpisodeVerdict]

    @property
    def training_surprise(self) -> np.ndarray:
        """The cross-validated surprise of each training row, (rows,)."""
        return self.training_scores.surprise


@torch.no_grad()
@use_single_thread()
def fit_detector(
    signals: np.ndarray, is_first: np.ndarray, is_action: np.ndarray, seed: int, false_alarm_rate: float = 0.01
) -> FittedDetector:
    """Fit the detector to `signals` (rows, n), which are roughly standardised, and NaN where missing.

    A row holds a step's observations and the action that led to them. `is_first` (rows,) marks the rows that start an
    episode, and `is_action` (n,) the action columns. `false_alarm_rate` affects only the training verdicts.
    """
    extractor, statistics = cross_validate_statistics(signals, is_first, is_action, seed)
    calibration = fit_calibration(statistics.values, statistics.ages)
    surprise = calibration(statistics.values, statistics.ages)
    attribution = statistics.contributions.mul_(surprise[:, None])
    scores = StepScores(surprise.numpy(), attribution.numpy(), statistics.expected.numpy(), statistics.typical.numpy())
    correlation_time = estimate_correlation_time(signals - scores.typical)
    episode_model, verdicts = fit_episode_model(signals, is_first, scores, correlation_time, false_alarm_rate)
    cut_count = sum(not fold.is_first[0] for fold in split_folds(is_first))
    detector = AnomalyDetector(extractor, correct_optimism(calibration, cut_count / len(signals), correlation_time))
    return FittedDetector(detector, episode_model, scores, verdicts)


def cross_validate_statistics(
    signals: np.ndarray, is_first: np.ndarray, is_action: np.ndarray, seed: int
) -> tuple[StatisticExtractor, StepStatistics]:
    """Return the extractor fitted on all folds, and each row's statistics from one fitted without the row's fold."""
    row_count, signal_count = signals.shape
    if row_count < MIN_ROW_COUNT:
        raise InputError(f"Anomaly detection needs at least {MIN_ROW_COUNT} training steps, but got {row_count}.")
    if not 1 <= signal_count <= MAX_SIGNAL_COUNT:
        raise InputError(
            f"Anomaly detection takes 1 to {MAX_SIGNAL_COUNT} signals, but the source has {signal_count}. "
            "Choose the columns with source.observation."
        )
    signals = signals.astype(np.float32, copy=False)
    generator = np.random.default_rng(seed)
    folds = split_folds(is_first)
    samples = [subsample_fold(fold, signal_count, generator) for fold in folds]
    *fold_extractors, extractor = fit_statistic_extractors(signals, samples, is_action, generator)
    return extractor, _score_folds(fold_extractors, folds, signals)


def _score_folds(extractors: list[StatisticExtractor], folds: list[Fold], signals: np.ndarray) -> StepStatistics:
    """Return the statistics of every row of `signals`, computed by its fold's extractor."""
    statistics = StepStatistics(
        values=torch.empty(len(signals), len(STATISTIC_NAMES)),
        ages=torch.empty(len(signals)),
        contributions=torch.empty(signals.shape),
        expected=torch.empty(signals.shape),
        typical=torch.empty(signals.shape),
    )
    state = extractors[0].create_initial_state()
    for extractor, fold in zip(extractors, folds, strict=True):
        for rows, block_signals, block_is_first in iterate_blocks(signals[fold.row_indices], fold.is_first):
            state, block_statistics = extractor(state, block_signals, block_is_first)
            for tensor, block in zip(statistics, block_statistics, strict=True):
                tensor[fold.row_indices[rows]] = block
    return statistics
