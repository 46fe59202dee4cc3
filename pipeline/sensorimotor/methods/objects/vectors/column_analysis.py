"""Tests on a time-ordered sample of a numeric column, which decide how that column is discretized."""

import itertools

import numpy as np

MAX_EXACT_VALUE_COUNT = 256
MIN_MEAN_OCCURRENCES = 50
"""Non-integer values are discrete if they occur this many times on average."""
MIN_MONOTONIC_FRACTION = 0.9
"""A column is a counter if this fraction of its non-zero increments have the same sign."""
MIN_CONSTANT_INCREMENT_FRACTION = 0.74
"""A column is also a counter if this fraction of its increments are equal and non-zero."""
MAX_DRIFT_RATIO = 0.1
"""A column drifts if its normalized squared increment is below this fraction of the median over the columns."""
MIN_DRIFT_VALUE_COUNT = 16
MIN_GAP_STEPS = 8
"""Values this many median spacings apart are separate levels. Closer values can be labels, such as 1, 2, 5 and 6."""
MIN_VALUES_PER_LEVEL = 8
HISTOGRAM_BIN_COUNTS = (200, 1_600, 12_800)
MAX_VALLEY_RATIO = 0.7
"""Two levels are separate if the density between them falls below this fraction of the lower peak."""
MAX_DISCRETE_VALLEY_RATIO = 0.3
"""MAX_VALLEY_RATIO for a column with few distinct values, which can be labels of unequal frequency."""


def is_integral(values: np.ndarray) -> bool:
    """Return whether all `values` are whole numbers, whatever their dtype."""
    return values.dtype.kind in "iub" or bool((values == np.round(values)).all())


def is_discrete(values: np.ndarray) -> bool:
    """Return whether the column `values` has few distinct values, which are whole numbers or recur often."""
    max_value_count = MAX_EXACT_VALUE_COUNT
    if not is_integral(values):
        max_value_count = min(max_value_count, len(values) // MIN_MEAN_OCCURRENCES + 1)
    return len(np.unique(values)) <= max_value_count


def compute_exact_edges(values: np.ndarray) -> np.ndarray:
    """Return bin edges that put every distinct value of the column `values` into a separate bin."""
    levels = np.unique(values).astype(float)
    return (levels[1:] + levels[:-1]) / 2


def find_drifting_columns(sample: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `sample` (rows, columns) that are counters, or drift as a battery voltage does.

    Such a column would make every observation of an object a new state.
    """
    sample = sample.astype(float)
    increments = np.diff(sample, axis=0)
    value_counts = np.array([len(np.unique(values)) for values in sample.T])
    is_counter = np.array(
        [count >= 4 and _is_counter(column) for count, column in zip(value_counts, increments.T, strict=True)]
    )
    is_reference = (value_counts > 1) & ~is_counter
    if not is_reference.any():
        return np.zeros(len(is_counter), bool)
    change_rates = np.square(increments).mean(axis=0) / np.where(value_counts > 1, sample.var(axis=0), 1)
    median_rate = np.quantile(change_rates[is_reference], 0.5, method="higher")
    return is_counter | ((change_rates < MAX_DRIFT_RATIO * median_rate) & (value_counts > MIN_DRIFT_VALUE_COUNT))


def _is_counter(increments: np.ndarray) -> bool:
    """Return whether a column with these `increments` is nearly monotonic, or nearly always adds one constant."""
    positive_fraction = (increments[increments != 0] > 0).mean()
    if max(positive_fraction, 1 - positive_fraction) >= MIN_MONOTONIC_FRACTION:
        return True
    median_increment = np.median(increments)
    return median_increment != 0 and (increments == median_increment).mean() >= MIN_CONSTANT_INCREMENT_FRACTION


def find_level_edges(values: np.ndarray, may_be_labels: bool) -> np.ndarray:
    """Return the edges between the noisy levels of the column `values`, or an empty array if it has no such levels.

    `may_be_labels` states that the values can be arbitrary integer codes, whose density has no meaning.
    """
    distinct_values, counts = np.unique(values.astype(float), return_counts=True)
    if len(distinct_values) < 4:
        return np.zeros(0)
    spacing = float(np.median(np.diff(distinct_values)))
    edges = _find_gap_edges(distinct_values, counts, spacing)
    if len(edges):
        return edges
    if may_be_labels and len(distinct_values) > MAX_EXACT_VALUE_COUNT:
        return np.zeros(0)
    # Dither fills the gaps between rounded values, which would otherwise be valleys of the density.
    dithered_values = values + spacing * np.random.default_rng(0).uniform(-0.5, 0.5, len(values))
    max_ratio = MAX_DISCRETE_VALLEY_RATIO if is_discrete(values) else MAX_VALLEY_RATIO
    edges = max((_find_valleys(dithered_values, bin_count, max_ratio) for bin_count in HISTOGRAM_BIN_COUNTS), key=len)
    values_per_level = np.bincount(np.searchsorted(edges, distinct_values))
    if is_discrete(values) and (may_be_labels or np.median(values_per_level) < MIN_VALUES_PER_LEVEL):
        return np.zeros(0)
    return edges


def _find_gap_edges(distinct_values: np.ndarray, counts: np.ndarray, spacing: float) -> np.ndarray:
    """Return the midpoints of the wide gaps between narrow clusters of sorted `distinct_values`, or an empty array.

    Noise widens every level, so a frequent cluster with a single value shows that the values are labels.
    """
    gaps = np.diff(distinct_values)
    splits = np.flatnonzero(gaps >= MIN_GAP_STEPS * spacing)
    if not len(splits):
        return np.zeros(0)
    starts = np.append(0, splits + 1)
    widths = distinct_values[np.append(splits, -1)] - distinct_values[starts]
    is_frequent = np.add.reduceat(counts, starts) >= 0.01 * counts.sum()
    is_separated = is_frequent.sum() > 1 and widths[is_frequent].all() and gaps[splits].min() >= 2 * widths.max()
    return (distinct_values[splits] + distinct_values[splits + 1]) / 2 if is_separated else np.zeros(0)


def _find_valleys(values: np.ndarray, bin_count: int, max_ratio: float) -> np.ndarray:
    """Return the minima between the prominent peaks of a smoothed histogram of `values` with `bin_count` bins.

    A peak is prominent if the density beside it falls below `max_ratio` of its height, and by more than Poisson noise.
    """
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import find_peaks

    low, high = np.quantile(values, [0.001, 0.999])
    inliers = values[(values >= low) & (values <= high)]
    bin_width = ((high - low) or 1) / (bin_count - 1)
    counts = np.bincount(((inliers - low) / bin_width).astype(int), minlength=bin_count)
    density = np.pad(gaussian_filter1d(counts.astype(float), 3), 1)
    peaks, properties = find_peaks(density, prominence=0)
    min_prominence = np.maximum((1 - max_ratio) * density[peaks], 3 * np.sqrt(density[peaks]))
    valleys = []
    for left, right in itertools.pairwise(peaks[properties["prominences"] > min_prominence]):
        interval = density[left:right]
        valleys.append(left + np.median(np.flatnonzero(interval == interval.min())))
    return low + (np.array(valleys) - 0.5) * bin_width
