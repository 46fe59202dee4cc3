"""Choosing the steps that the review page plots when a recording has more than the page can hold."""

import numpy as np

MAX_EPISODE_COUNT = 5_000
MAX_TIMELINE_POINTS = 120_000
MAX_SERIES_POINTS = 1_300_000
"""The limit of the number of plotted steps times the number of plotted signals."""
MIN_SIGNAL_COUNT = 26
"""Steps are downsampled until there is room for this many signals. Beyond that, signals are omitted instead."""
MAX_SERIES_SOURCE_VALUES = 30_000_000
MAX_SERIES_SOURCE_FRAMES = 20_000
"""With MAX_SERIES_SOURCE_VALUES, the limit of the total size of the episodes whose signals are plotted."""
MIN_POINT_COUNT = 4
RANK_OFFSET = 5
"""The episode of rank `r` has a weight proportional to `1 / (r + RANK_OFFSET)`, besides its uniform weight."""
MAX_ONSET_COUNT = 10
DENSE_RADIUS_STEPS = 32
"""The sampling density is highest within this many steps of an alarm's start."""
BISECTION_COUNT = 50


def compute_max_point_count(signal_count: int) -> int:
    """Return how many steps of all episodes together the page plots for a model with `signal_count` signals."""
    return min(MAX_TIMELINE_POINTS, MAX_SERIES_POINTS // min(signal_count, MIN_SIGNAL_COUNT))


def compute_max_source_steps(signal_count: int, has_images: bool) -> int:
    """Return how many steps the episodes whose signals are plotted may have, for a model of `signal_count` signals."""
    return MAX_SERIES_SOURCE_FRAMES if has_images else MAX_SERIES_SOURCE_VALUES // signal_count


def count_plotted_signals(signal_count: int, point_count: int) -> int:
    """Return how many of `signal_count` signals the page has room for if it plots `point_count` steps."""
    return min(signal_count, MAX_SERIES_POINTS // point_count)


def allocate_points(step_counts: np.ndarray, total_count: int, min_count: int = MIN_POINT_COUNT) -> np.ndarray:
    """Divide `total_count` points among episodes that have `step_counts` steps, the most important first.

    Half of the weight is uniform and half follows Zipf's law. No episode gets more points than it has steps, and what
    it does not need goes to the others (water filling).
    """
    if step_counts.sum() <= total_count:
        return step_counts
    zipf_weights = 1 / (np.arange(len(step_counts)) + RANK_OFFSET)
    weights = 1 / len(step_counts) + zipf_weights / zipf_weights.sum()

    def compute_counts(scale: float) -> np.ndarray:
        return np.minimum(step_counts, np.maximum(scale * weights, min_count).astype(int))

    low = 0.0
    high = float((step_counts / weights).max())
    for _ in range(BISECTION_COUNT):
        middle = (low + high) / 2
        if compute_counts(middle).sum() <= total_count:
            low = middle
        else:
            high = middle
    return compute_counts(low)


def select_steps(surprise: np.ndarray, alarm_starts: np.ndarray, point_count: int) -> np.ndarray:
    """Return `point_count` sorted steps of an episode whose steps have `surprise`.

    Each is the most surprising step of a bin, and bins are shorter near the first few `alarm_starts`, so that peaks
    and onsets are preserved. The selection for a larger `point_count` contains that for a smaller one.
    """
    steps = np.arange(len(surprise))
    if point_count >= len(steps):
        return steps
    priority = _compute_dominated_bin_sizes(surprise)
    onsets = alarm_starts[:MAX_ONSET_COUNT]
    if len(onsets):
        distances = np.abs(steps[:, None] - onsets).min(axis=1)
        radius = len(steps) / (8 * len(onsets))
        priority *= np.maximum(radius / np.maximum(distances, DENSE_RADIUS_STEPS), 1)
        priority[onsets] = np.finfo(float).max
    priority[[0, int(surprise.argmax()), -1]] = np.inf
    return np.sort(np.lexsort((-surprise, -priority))[:point_count])


def _compute_dominated_bin_sizes(surprise: np.ndarray) -> np.ndarray:
    """Return, for each step, the size of the largest aligned power-of-two bin in which it has the highest surprise."""
    bin_sizes = np.ones(len(surprise))
    winners = np.arange(len(surprise))
    bin_size = 1
    while len(winners) > 1:
        if len(winners) % 2:
            winners = np.append(winners, winners[-1])
        left, right = winners.reshape(-1, 2).T
        winners = np.where(surprise[right] > surprise[left], right, left)
        bin_size *= 2
        bin_sizes[winners] = bin_size
    return bin_sizes
