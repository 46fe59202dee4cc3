"""Columns whose recorded values differ between healthy logs, and the transform that removes the difference.

A counter, such as a wheel position or an odometer, is replaced by its change in each step. A unit quaternion q means
the same attitude as -q, so it is replaced by q (q · r), where r is the typical attitude in training. That is
continuous, is equal for q and -q, and is close to q near r. A column that wraps, but stays within a narrow arc, is
unwrapped about the middle of that arc.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.datasets.column_statistics import ColumnStatistics

COUNTER_NAME_PATTERN = re.compile(
    r"odometer|odom.*position|^(?!.*steer).*(wheel.*(pos|angle|tick)|position.*wheel)", re.IGNORECASE
)
"""These columns integrate a motion that can reverse, so their values alone do not show that they are counters.

A steering wheel's angle is not one: differencing it would hide a constant offset.
"""
MIN_COUNTER_CHANGES = 20
MIN_MONOTONIC_FRACTION = 0.98
QUATERNION_NAME_PATTERN = re.compile(r"quat|orientation|(^|[^a-z])q[_.\[]?[wxyz0-3]($|[^a-z])", re.IGNORECASE)
MAX_NORM_ERROR = 0.05
MAX_NORM_SPREAD_RATIO = 0.3
MIN_DISTINCT_ATTITUDES = 9
QUATERNION_SAMPLE_SIZE = 2_000
MAX_UNWRAPPED_STD = 0.5
"""The largest circular standard deviation, on the unit circle, of a column that is unwrapped."""


@dataclass(frozen=True)
class ColumnTypes:
    """The counters, quaternions and unwrapped columns of one vector sense.

    Attributes:
        counter_periods: maps the index of each counter to its period, which is 0 unless it wraps.
        quaternion_references: maps the index of each quaternion's first column to its typical attitude, of 4 values.
        unwrapped_arcs: maps the index of each unwrapped column to its circular mean and its period.
    """

    counter_periods: dict[int, float] = field(default_factory=dict)
    quaternion_references: dict[int, list[float]] = field(default_factory=dict)
    unwrapped_arcs: dict[int, tuple[float, float]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "counters": self.counter_periods,
            "quaternions": self.quaternion_references,
            "arcs": self.unwrapped_arcs,
        }

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> Self:
        """Return the column types whose stored form is `stored_fields`."""
        return cls(stored_fields["counters"], stored_fields["quaternions"], stored_fields["arcs"])


def detect_column_types(
    values: np.ndarray, continuation_mask: np.ndarray, names: list[str], statistics: ColumnStatistics
) -> ColumnTypes:
    """Return the types of the columns `names` of `values`, of shape (rows, columns).

    `continuation_mask` is true for each row that directly follows the previous one in an episode.
    """
    quaternion_references = _detect_quaternions(values, names)
    quaternion_columns = {start_column + offset for start_column in quaternion_references for offset in range(4)}
    counter_periods = {}
    unwrapped_arcs = {}
    for index, period in enumerate(statistics.periods):
        changes = np.diff(values[:, index].astype(float))[continuation_mask[1:]]
        if period:
            changes = changes - period * np.round(changes / period)
        is_counter = _is_monotonic(changes) or COUNTER_NAME_PATTERN.search(names[index])
        if is_counter and index not in quaternion_columns:
            counter_periods[index] = period
        elif period and statistics.deviation[index] < MAX_UNWRAPPED_STD:
            unwrapped_arcs[index] = (statistics.mean[index], period)
    return ColumnTypes(counter_periods, quaternion_references, unwrapped_arcs)


def _is_monotonic(changes: np.ndarray) -> bool:
    """Return whether nearly all the non-zero `changes` have one sign. The rest may be resets."""
    increase_count = np.count_nonzero(changes > 0)
    decrease_count = np.count_nonzero(changes < 0)
    change_count = increase_count + decrease_count
    majority_count = max(increase_count, decrease_count)
    return bool(change_count >= MIN_COUNTER_CHANGES and majority_count >= MIN_MONOTONIC_FRACTION * change_count)


def _detect_quaternions(values: np.ndarray, names: list[str]) -> dict[int, list[float]]:
    """Return the typical attitude of each group of four adjacent columns with unit norm, by its first column."""
    sample = values[:: max(len(values) // QUATERNION_SAMPLE_SIZE, 1)].astype(float)
    candidates = []
    for start_column in range(values.shape[1] - 3):
        group = sample[:, start_column : start_column + 4]
        group = group[np.isfinite(group).all(axis=1) & (np.abs(group) < 2).all(axis=1)]
        named_count = sum(bool(QUATERNION_NAME_PATTERN.search(name)) for name in names[start_column : start_column + 4])
        if 2 * len(group) >= np.isfinite(sample[:, start_column]).sum() and _is_quaternion(group, named_count == 4):
            norm_error = np.abs(np.square(group).sum(axis=1) - 1).mean()
            reference = np.linalg.eigh(group.T @ group).eigenvectors[:, -1]
            reference *= np.sign(reference[np.abs(reference).argmax()])
            candidates.append((-named_count, norm_error, start_column, reference.tolist()))

    # Next to columns of zeros, overlapping groups all have unit norm.
    references: dict[int, list[float]] = {}
    for _, _, start_column, reference in sorted(candidates):
        if all(abs(start_column - other_start) >= 4 for other_start in references):
            references[start_column] = reference
    return references


def _is_quaternion(group: np.ndarray, has_quaternion_names: bool) -> bool:
    """Return whether the (rows, 4) `group` has unit norm, either under such names or while its components vary."""
    squares = np.square(group)
    squared_norms = squares.sum(axis=1)
    if not len(group) or np.quantile(np.abs(squared_norms - 1), 0.9) > MAX_NORM_ERROR:
        return False
    if has_quaternion_names:
        return True
    is_constrained = squared_norms.std() < MAX_NORM_SPREAD_RATIO * np.sqrt(squares.var(axis=0).sum())
    return is_constrained and len(np.unique(group, axis=0)) >= MIN_DISTINCT_ATTITUDES


class ColumnTransform(nn.Module):
    """Replaces the columns that `column_types` lists, in a vector of `width` columns, and leaves the others."""

    is_counter: Tensor
    periods: Tensor  # 0 for a column that does not wrap
    centers: Tensor
    is_quaternion: Tensor
    quaternion_columns: Tensor  # (quaternions, 4)
    references: Tensor  # (quaternions, 4)
    column_quaternions: Tensor  # (width,): the quaternion that each column belongs to, or 0

    def __init__(self, column_types: ColumnTypes, width: int) -> None:
        super().__init__()
        self.column_types = column_types
        periods = np.zeros(width)
        periods[list(column_types.counter_periods)] = list(column_types.counter_periods.values())
        centers = np.zeros(width)
        for index, (center, period) in column_types.unwrapped_arcs.items():
            centers[index] = center
            periods[index] = period
        quaternion_columns = np.array(list(column_types.quaternion_references), int)[:, None] + np.arange(4)
        column_quaternions = np.zeros(width, int)
        column_quaternions[quaternion_columns] = np.arange(len(quaternion_columns))[:, None]
        buffers = {
            "is_counter": np.isin(np.arange(width), list(column_types.counter_periods)),
            "periods": periods,
            "centers": centers,
            "is_quaternion": np.isin(np.arange(width), quaternion_columns),
            "quaternion_columns": quaternion_columns,
            "references": np.array(list(column_types.quaternion_references.values()), float).reshape(-1, 4),
            "column_quaternions": column_quaternions,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def get_transformed_mask(self) -> list[bool]:
        """Return, for each column, whether it is replaced."""
        return (self.is_counter | self.is_quaternion | (self.periods > 0)).tolist()

    def forward(self, values: Tensor, previous_values: Tensor) -> Tensor:
        """Return the transformed `values`. Both arguments are (rows, width) float64, with NaN where missing."""
        if self.column_types.counter_periods:
            values = torch.where(self.is_counter, values - previous_values, values)
        if self.column_types.counter_periods or self.column_types.unwrapped_arcs:
            wrap_counts = ((values - self.centers) / self.periods.where(self.periods > 0, torch.inf)).round()
            values = values - self.periods * wrap_counts
        if self.column_types.quaternion_references:
            projections = (values[:, self.quaternion_columns] * self.references).sum(-1)
            values = torch.where(self.is_quaternion, values * projections[:, self.column_quaternions], values)
        return values
