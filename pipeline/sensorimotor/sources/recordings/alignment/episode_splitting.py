"""Splitting the rows of a recording into episodes: at files, episode ids and deletions, at gaps, and by size."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings.alignment import time_join
from sensorimotor.sources.recordings.records import EPISODE_ID_COLUMN, EPISODE_NAME_COLUMN, TASK_COLUMN, RowBatch

MIN_INTERVAL_COUNT = 10
"""A table with fewer intervals than this takes its typical interval from the whole recording."""
JITTER_QUANTILE = 0.98


@dataclass(frozen=True)
class Pause:
    """The time between two consecutive timed rows of one trip."""

    start_time: float
    end_time: float
    seconds_per_row: float  # Less than the duration if rows with no time lie between the two.


@dataclass(frozen=True)
class Boundary:
    """A row of a table at which an episode starts, or at which one may start if it follows a `pause`."""

    row_index: int
    trip: int
    source_file: str
    name: str | None
    task: str | None
    pause: Pause | None = None


@dataclass(frozen=True)
class Timeline:
    """All that splitting needs to know about one table. Its size does not depend on the number of rows."""

    row_count: int = 0
    boundaries: list[Boundary] = field(default_factory=list)
    interval: float | None = None  # The typical number of seconds between rows.
    interval_count: int = 0
    is_interval_reliable: bool = True  # If it is, every pause in `boundaries` is a gap.


@dataclass(frozen=True)
class Episode:
    """An episode of the whole recording."""

    row_count: int
    trip: int  # Shared by the episodes that gaps or the size limit split from one trip.
    boundary: Boundary
    follows_gap: bool


class TimelineBuilder:
    """Collects the times and episode marks of one table's batches, at about 30 bytes a row."""

    def __init__(self, default_name: str | None) -> None:
        self._default_name = default_name
        self._tables: list[pa.Table] = []
        self._source_files: list[str] = []
        self._restart_count = 0
        self._trips_by_id: dict[str, int] = {}
        self._declared_interval: float | None = None

    def add_batch(self, batch: RowBatch, source_file: str, seconds: np.ndarray, restarts: np.ndarray) -> None:
        """Append the rows of `batch`, which have the times `seconds` and start a trip where `restarts` is True."""
        no_text = pa.nulls(len(seconds), pa.string())
        names = batch.columns.get(EPISODE_NAME_COLUMN, batch.columns.get(EPISODE_ID_COLUMN, no_text))
        columns = {
            "time": seconds,
            "trip": self._number_trips(batch, restarts),
            "is_break": restarts if batch.breaks is None else restarts | batch.breaks,
            "name": names.cast(pa.string()).dictionary_encode(),
            "task": batch.columns.get(TASK_COLUMN, no_text).cast(pa.string()).dictionary_encode(),
        }
        self._tables.append(pa.table(columns))
        self._source_files.append(source_file)
        if self._declared_interval is None and batch.interval and np.isfinite(batch.interval):
            self._declared_interval = float(batch.interval)

    def build_timeline(self, gap: float) -> Timeline:
        """Return the table's timeline, in which a pause of over `gap` typical intervals is a gap."""
        if not self._tables:
            return Timeline()
        table = pa.concat_tables(self._tables)
        times = table["time"].to_numpy()
        is_break = np.append(True, table["is_break"].to_numpy()[1:])
        timed_indices = np.flatnonzero(np.isfinite(times))
        is_continuous = np.diff(np.cumsum(is_break)[timed_indices]) == 0
        intervals = np.where(is_continuous, np.diff(times[timed_indices]) / np.diff(timed_indices), 0)
        positive_intervals = intervals[intervals > 0]
        interval = self._declared_interval or time_join.summarize_intervals(positive_intervals)
        is_reliable = bool(self._declared_interval) or len(positive_intervals) >= MIN_INTERVAL_COUNT
        threshold = self._compute_gap_threshold(positive_intervals, interval, gap) if is_reliable else 0
        pauses = {}
        for position in np.flatnonzero(intervals > threshold):
            previous_index, index = timed_indices[position : position + 2].tolist()
            pauses[index] = Pause(float(times[previous_index]), float(times[index]), float(intervals[position]))
        indices = sorted({*np.flatnonzero(is_break).tolist(), *pauses})
        batch_ends = np.cumsum([len(batch_table) for batch_table in self._tables])
        source_files = [self._source_files[number] for number in np.searchsorted(batch_ends, indices, side="right")]
        boundaries = [
            Boundary(index, row["trip"], source_file, row["name"] or self._default_name, row["task"], pauses.get(index))
            for index, source_file, row in zip(indices, source_files, table.take(indices).to_pylist(), strict=True)
        ]
        finite_interval = interval if np.isfinite(interval) else None
        return Timeline(len(table), boundaries, finite_interval, len(positive_intervals), is_reliable)

    def _compute_gap_threshold(self, intervals: np.ndarray, interval: float, gap: float) -> float:
        """Return the seconds above which a pause is a gap. A table with exact times gets no allowance for jitter."""
        threshold = time_join.compute_gap_threshold(interval, gap)
        if self._declared_interval:
            return threshold
        return min(threshold, gap * max(interval, float(np.quantile(intervals, JITTER_QUANTILE))))

    def _number_trips(self, batch: RowBatch, restarts: np.ndarray) -> np.ndarray:
        """Return each row's trip. Rows with one episode id are one trip, even if other rows lie between them."""
        if EPISODE_ID_COLUMN not in batch.columns:
            trips = self._restart_count + np.cumsum(restarts)
            self._restart_count = int(trips[-1])
            return trips
        ids = batch.columns[EPISODE_ID_COLUMN].dictionary_encode()
        trips_by_index = [
            self._trips_by_id.setdefault(id_, len(self._trips_by_id)) for id_ in ids.dictionary.to_pylist()
        ]
        return np.array(trips_by_index)[ids.indices.to_numpy()]


def compute_recording_interval(timelines: Sequence[Timeline]) -> float | None:
    """Return the median of the tables' typical intervals, weighted by their lengths, or None if none has a clock."""
    intervals_and_counts = sorted(
        (timeline.interval, timeline.interval_count or 1) for timeline in timelines if timeline.interval
    )
    if not intervals_and_counts:
        return None
    cumulative_counts = np.cumsum([count for _, count in intervals_and_counts])
    return intervals_and_counts[int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))][0]


def split_into_episodes(
    timelines: Sequence[Timeline], max_pause_seconds: float, max_row_count: int
) -> Iterator[Episode]:
    """Yield the episodes of all `timelines` in order, each with at most `max_row_count` rows.

    In a table that is too short to have a typical interval, a pause of over `max_pause_seconds` is a gap.
    """
    first_trip = 0
    for timeline in timelines:
        boundaries = [
            boundary
            for boundary in timeline.boundaries
            if timeline.is_interval_reliable or not boundary.pause or boundary.pause.seconds_per_row > max_pause_seconds
        ]
        table_trips = sorted({boundary.trip for boundary in boundaries})
        trips = {trip: first_trip + rank for rank, trip in enumerate(table_trips)}
        first_trip += len(trips)
        row_ranges = itertools.pairwise([*(boundary.row_index for boundary in boundaries), timeline.row_count])
        for boundary, (start, stop) in zip(boundaries, row_ranges, strict=True):
            for first_row in range(start, stop, max_row_count):
                follows_gap = boundary.pause is not None and first_row == start
                yield Episode(min(max_row_count, stop - first_row), trips[boundary.trip], boundary, follows_gap)
