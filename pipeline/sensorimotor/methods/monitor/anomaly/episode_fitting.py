"""Fitting the episode model, and judging each training episode without its own summary."""

from collections.abc import Iterable

import numpy as np

from sensorimotor.methods.monitor.anomaly.detector import StepScores
from sensorimotor.methods.monitor.anomaly.episode_statistics import EpisodeStatistics, compute_episode_statistics
from sensorimotor.methods.monitor.anomaly.episodes import MIN_EPISODE_COUNT, EpisodeModel, EpisodeVerdict
from sensorimotor.methods.monitor.anomaly.folds import get_episode_slices
from sensorimotor.methods.monitor.anomaly.summaries import (
    SummaryIndex,
    find_inliers,
    fit_summary_index,
    summarize_episode,
)

MAX_REFERENCE_COUNT = 200
SUMMARY_FOLD_COUNT = 10
PART_COUNT = 10
"""With fewer than MIN_EPISODE_COUNT episodes, the references are about this many parts of them."""
MIN_INDEPENDENT_STEP_COUNT = 50
INDEPENDENT_STEPS_PER_SIGNAL = 2


def fit_episode_model(
    signals: np.ndarray, is_first: np.ndarray, scores: StepScores, correlation_time: float, false_alarm_rate: float
) -> tuple[EpisodeModel, list[EpisodeVerdict]]:
    """Return the model and each training episode's verdict, from `signals` (rows, n) and their held-out `scores`.

    `correlation_time` is the number of steps that count as one independent step.
    """
    episodes = get_episode_slices(is_first)
    # Kish's effective sample size, so that fragments of one log do not count as several runs.
    effective_episode_count = len(signals) ** 2 / sum((rows.stop - rows.start) ** 2 for rows in episodes)
    has_enough_episodes = round(effective_episode_count) >= MIN_EPISODE_COUNT
    candidates = episodes if has_enough_episodes else _split_episodes(episodes)
    reference_indices = np.unique(np.linspace(0, len(candidates) - 1, MAX_REFERENCE_COUNT).round().astype(int))
    lengths = [rows.stop - rows.start for rows in candidates]
    reference_lengths = (min(lengths), int(np.median(lengths)), max(lengths))

    def compute_statistics(rows: slice, index: SummaryIndex | None) -> EpisodeStatistics:
        row_scores = StepScores(*(array[rows] for array in scores))
        return compute_episode_statistics(signals[rows], row_scores, index, reference_lengths)

    if not has_enough_episodes:
        reference_values = np.stack([compute_statistics(rows, None).values for rows in candidates])
        independent_step_count = max(MIN_INDEPENDENT_STEP_COUNT, INDEPENDENT_STEPS_PER_SIGNAL * signals.shape[1])
        required_step_count = int(independent_step_count * correlation_time)
        model = EpisodeModel(reference_values, reference_lengths, None, len(signals), required_step_count)
        return model, _decide_training_verdicts(
            model, [compute_statistics(rows, None) for rows in episodes], false_alarm_rate
        )

    summaries = np.stack([summarize_episode(signals[episodes[index]]) for index in reference_indices])
    episode_folds = np.searchsorted(reference_indices, np.arange(len(episodes))) % SUMMARY_FOLD_COUNT
    fold_indices = episode_folds[reference_indices]

    def cross_validate(mask: np.ndarray, episode_indices: Iterable[int]) -> list[EpisodeStatistics]:
        indexes = [fit_summary_index(summaries[mask & (fold_indices != fold)]) for fold in range(SUMMARY_FOLD_COUNT)]
        return [compute_statistics(episodes[index], indexes[episode_folds[index]]) for index in episode_indices]

    def create_model(statistics: list[EpisodeStatistics]) -> EpisodeModel:
        values = np.stack([episode.values for episode in statistics])
        return EpisodeModel(values, reference_lengths, fit_summary_index(summaries), len(signals), 0)

    # A new episode may resemble any training episode. The training episodes are compared with the ordinary ones alone.
    model = create_model(cross_validate(np.ones(len(summaries), bool), reference_indices))
    statistics = cross_validate(find_inliers(summaries), range(len(episodes)))
    training_model = create_model([statistics[index] for index in reference_indices])
    return model, _decide_training_verdicts(training_model, statistics, false_alarm_rate)


def _decide_training_verdicts(
    model: EpisodeModel, statistics: list[EpisodeStatistics], false_alarm_rate: float
) -> list[EpisodeVerdict]:
    """Return the verdict on each training episode, given its held-out `statistics`."""
    return [model.decide_verdict(episode, false_alarm_rate, is_training_episode=True) for episode in statistics]


def _split_episodes(episodes: list[slice]) -> list[slice]:
    """Return about PART_COUNT parts of equal length that cover `episodes`."""
    parts: list[slice] = []
    for rows in episodes:
        step_count = rows.stop - rows.start
        part_count = int(np.clip(round(PART_COUNT * step_count / episodes[-1].stop), 1, step_count))
        boundaries = (rows.start + step_count * np.arange(part_count + 1) // part_count).tolist()
        parts += map(slice, boundaries[:-1], boundaries[1:], strict=True)
    return parts
