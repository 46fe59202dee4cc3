"""The five statistics of an episode. Each is a logarithm, so that it is roughly Gaussian over normal episodes."""

from typing import NamedTuple

import numpy as np

from sensorimotor.methods.monitor.anomaly.detector import StepScores
from sensorimotor.methods.monitor.anomaly.summaries import SummaryIndex, summarize_episode

LEVEL, WINDOW, PEAK, FINAL_VALUE, SUMMARY = range(5)
MIN_SCALES = (0.15, 0.36, 0.25, 0.6, 0.2)
"""The smallest standard deviation that is assumed for each statistic, however alike the training episodes are."""
WINDOW_STEP_COUNT = 64
MEDIAN_SURPRISE = 0.3
SURPRISE_FLOOR = 0.1
LENGTH_TOLERANCE = 1.5
"""Summaries of an episode that is far shorter or longer than the references may differ by this much for that reason."""


class EpisodeStatistics(NamedTuple):
    """The statistics of one episode, indexed by LEVEL, WINDOW, PEAK, FINAL_VALUE and SUMMARY."""

    values: np.ndarray  # (statistics,); NaN for SUMMARY and FINAL_VALUE without a summary index
    attributions: np.ndarray  # (statistics, n)
    step_count: int
    window_peak: float  # the highest surprise in the stretch that WINDOW measures


def compute_episode_statistics(
    signals: np.ndarray, scores: StepScores, index: SummaryIndex | None, reference_lengths: tuple[int, int, int]
) -> EpisodeStatistics:
    """Return the statistics of one episode's `signals` (rows, n) and their `scores`.

    `reference_lengths` are the smallest, median and largest step counts of the reference episodes.
    """
    surprise = scores.surprise.astype(np.float64)
    step_count = len(surprise)
    min_length, median_length, max_length = reference_lengths
    values = np.full(len(MIN_SCALES), np.nan)
    attributions = np.zeros((len(MIN_SCALES), signals.shape[1]))

    values[LEVEL] = np.log(surprise + SURPRISE_FLOOR).mean()
    attributions[LEVEL] = scores.attribution.mean(0)

    # An episode with ten times the steps has a maximum that is higher by 1, by chance alone.
    chance_excess = max(np.log10(step_count / median_length), 0)
    window = int(np.clip(step_count // 4, 1, WINDOW_STEP_COUNT))
    totals = np.append(0, surprise.cumsum())
    window_means = (totals[window:] - totals[:-window]) / window
    start = window_means.argmax()
    window_surprise = max(window_means[start] - chance_excess, SURPRISE_FLOOR)
    values[WINDOW] = np.log(window_surprise / (np.median(surprise) + MEDIAN_SURPRISE))
    attributions[WINDOW] = scores.attribution[start : start + window].mean(0)
    values[PEAK] = np.log(max(surprise.max() - chance_excess, SURPRISE_FLOOR))
    attributions[PEAK] = scores.attribution[surprise.argmax()]

    if index is not None:
        summary = summarize_episode(signals)
        length_mismatch = 1 - min(step_count / min_length, max_length / step_count, 1)
        attributions[SUMMARY] = index.compare_summary(summary, LENGTH_TOLERANCE * length_mismatch)
        attributions[FINAL_VALUE] = index.compare_final_values(summary)
        values[SUMMARY] = np.log1p(attributions[SUMMARY].sum()) / 2
        values[FINAL_VALUE] = np.log1p(attributions[FINAL_VALUE].max()) / 2
    return EpisodeStatistics(values, attributions, step_count, float(surprise[start : start + window].max()))
