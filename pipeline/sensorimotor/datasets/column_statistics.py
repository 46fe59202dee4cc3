"""The mean, spread and range of each column over the training steps.

The field names of both classes are the keys under which they are stored in models and manifests.
"""

from collections.abc import Sequence

import numpy as np

from sensorimotor_actors.settings import Settings

MIN_OUTLIER_SAMPLE_SIZE = 20
MAX_OUTLIER_FRACTION = 0.02
OUTLIER_GAP_RATIO = 5
"""Values are outliers, such as -999 for "no reading", if a gap of this many times the others' range separates them."""
ANGLE_PERIODS = (2 * np.pi, 360.0)
MIN_DISTINCT_ANGLES = 9


class ColumnStatistics(Settings):
    """The statistics of one vector, with a value for each of its columns."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    """The standard deviation, which is 0 for a constant column. That of an angle is measured on the unit circle."""
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    """The range in training, without outliers."""
    periods: tuple[float, ...] = ()
    """The period of each column that wraps, and 0 for the others."""


class DatasetStatistics(Settings):
    """The statistics of every vector of a source."""

    senses: dict[str, ColumnStatistics]
    """The statistics of each vector sense, by name."""
    action: ColumnStatistics | None = None
    """The statistics of a continuous action. They are None for a discrete one."""
    whitening: tuple[tuple[float, ...], ...] = ()
    """The matrix that decorrelates the standardised actions."""
    rest: tuple[float, ...] = ()
    """The action before an episode: the source's rest action, or else the mean."""
    change_deviations: dict[str, tuple[float, ...]] = {}
    """For each vector sense, the root mean square change in one step of each of its normalised features."""
    double_precision: bool = False
    """Whether the actions were 64-bit floats, and so are returned as such."""

    @property
    def has_ranges(self) -> bool:
        """Whether every vector has its training range, which models of format 1 lack."""
        return all(statistics.low is not None for statistics in (*self.senses.values(), self.action) if statistics)


def compute_column_statistics(
    values: np.ndarray, continuation_mask: np.ndarray, declared_periods: Sequence[float] = ()
) -> ColumnStatistics:
    """Return the statistics of `values`, of shape (rows, columns) with NaN where missing.

    `continuation_mask` is true for each row that directly follows the previous one in an episode. A column has the
    period that `declared_periods` gives it. Where that is 0, an angle in radians or degrees is detected.
    """
    if not values.shape[1]:
        return ColumnStatistics(mean=(), deviation=(), low=(), high=())
    declared_periods = declared_periods or [0] * values.shape[1]
    summaries = [
        _summarize_column(column.astype(float), continuation_mask, period)
        for column, period in zip(values.T, declared_periods, strict=True)
    ]
    mean, std, low, high, periods = zip(*summaries, strict=True)
    return ColumnStatistics(mean=mean, deviation=std, low=low, high=high, periods=periods)


def remove_outliers(sorted_values: np.ndarray) -> np.ndarray:
    """Return `sorted_values` without the few at either end that a wide gap separates from the rest."""
    max_outlier_count = max(1, int(MAX_OUTLIER_FRACTION * len(sorted_values)))
    first = max_outlier_count
    last = len(sorted_values) - max_outlier_count - 1
    if len(sorted_values) < MIN_OUTLIER_SAMPLE_SIZE or sorted_values[first] == sorted_values[last]:
        return sorted_values
    gaps = np.diff(sorted_values)
    while True:
        inlier_range = sorted_values[last] - sorted_values[first]
        wide_gaps = np.flatnonzero(gaps > OUTLIER_GAP_RATIO * inlier_range)
        new_first = max(wide_gaps[wide_gaps < first], default=-1) + 1
        new_last = min(wide_gaps[wide_gaps >= last], default=len(gaps))
        if (new_first, new_last) == (first, last):
            return sorted_values[first : last + 1]
        first = new_first
        last = new_last


def _summarize_column(
    column: np.ndarray, continuation_mask: np.ndarray, declared_period: float
) -> tuple[float, float, float, float, float]:
    """Return the mean, standard deviation, minimum, maximum and period of one (rows,) column."""
    sorted_values = np.sort(column[np.isfinite(column)])
    if not len(sorted_values):
        return 0, 0, 0, 0, 0
    inliers = sorted_values if declared_period else remove_outliers(sorted_values)
    low = inliers[0]
    high = inliers[-1]
    offsets = inliers - low  # A large common offset would lose precision in the sums.
    period = declared_period or _detect_period(np.abs(np.diff(column))[continuation_mask[1:]], inliers)
    if not period:
        return low + offsets.mean(), offsets.std(), low, high, 0
    resultant = np.exp(2j * np.pi * offsets / period).mean()
    circular_mean = low + np.angle(resultant) * period / (2 * np.pi)
    circular_std = np.sqrt(max(1 - abs(resultant) ** 2, 0))
    return circular_mean, circular_std, low, high, period


def _detect_period(absolute_changes: np.ndarray, values: np.ndarray) -> float:
    """Return the period of a wrapping angle, or 0 if `values` are not one.

    Such an angle fills its whole period, and jumps by nearly a period far more often than by half of one.
    """
    for period in ANGLE_PERIODS:
        fills_period = 0.9 < np.ptp(values) / period < 1.001
        if fills_period and len(np.unique(values)) >= MIN_DISTINCT_ANGLES:
            wrap_count = np.count_nonzero(absolute_changes > 0.75 * period)
            other_jump_count = np.count_nonzero(absolute_changes > 0.25 * period) - wrap_count
            if other_jump_count < wrap_count / 2:
                return period
    return 0
