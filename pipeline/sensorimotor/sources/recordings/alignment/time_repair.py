"""Repairing a table's timestamps: corrupt values, late rows, and a clock that is reset, stopped or coarse."""

from dataclasses import replace

import numpy as np

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.alignment.time_join import compute_gap_threshold
from sensorimotor.sources.recordings.records import ColumnSelection, RowBatch

MAX_RESET_FRACTION = 0.1
"""If time steps back on more of the rows than this, the table is not in time order at all."""
MIN_RESETS_TO_REFUSE = 4
MIN_REPEATED_FRACTION = 0.2
"""If this fraction of the rows repeat the previous timestamp, the clock is coarser than the rows."""
MIN_STALL_RATIO = 10
"""The clock has stopped if one timestamp repeats on this many times more rows than is typical."""
MIN_RUNS_FOR_TYPICAL_LENGTH = 5


class TimeRepairer:
    """Repairs the timed batches of one table in order, and counts each repair in the batch's notes."""

    def __init__(self, selection: ColumnSelection, is_sparse: bool) -> None:
        self._selection = selection
        self._is_sparse = is_sparse
        self._first_time = np.nan
        self._previous_time = np.nan
        self._typical_run_length = np.inf  # The number of consecutive rows that have one timestamp.

    def repair_batch(self, batch: RowBatch) -> RowBatch:
        """Return `batch` with distinct, increasing times within each episode, and a restart at each clock reset."""
        if batch.seconds is None or not len(batch.rows):
            return batch
        batch = replace(batch, restarts=np.zeros(len(batch.rows), bool) if batch.restarts is None else batch.restarts)
        batch = self._mask_stalled_times(batch)
        clock_indices = self._find_clock_rows(batch)
        if not len(clock_indices):
            return batch
        intervals = np.diff(_get_times(batch)[clock_indices])
        tick = float(np.median(intervals[intervals > 0])) if (intervals > 0).any() else 0.0
        tolerance = compute_gap_threshold(tick, self._selection.settings.gap)
        if (np.diff(_get_times(batch)[clock_indices], prepend=self._previous_time) < 0).any():
            batch = _mask_outliers(batch, clock_indices, tolerance)
            batch = self._mark_resets(batch, self._find_clock_rows(batch), tolerance)
            if not self._is_sparse:  # The join sorts the rows of a sparse table.
                batch = _sort_late_rows(batch)
        clock_indices = self._find_clock_rows(batch)
        self._first_time = np.nan_to_num(self._first_time, nan=_get_times(batch)[clock_indices[0]])
        self._previous_time = _get_times(batch)[clock_indices[-1]]
        if tick and (intervals == 0).mean() >= MIN_REPEATED_FRACTION:
            batch = _spread_repeated_times(batch, tick, len(clock_indices))
        return batch

    def _find_clock_rows(self, batch: RowBatch) -> np.ndarray:
        """Return the indices of the timed rows. In a sparse table, only the first column's rows must be in order."""
        is_clock_row = np.isfinite(_get_times(batch))
        if self._is_sparse and self._selection.clock:
            is_clock_row &= cell_parsing.compute_presence_mask(batch.columns[self._selection.clock[0]])
        return np.flatnonzero(is_clock_row)

    def _mask_stalled_times(self, batch: RowBatch) -> RowBatch:
        """Return `batch` with NaN for each time that a stopped clock repeats, so that its rows are not merged."""
        indices = self._find_clock_rows(batch)
        times = _get_times(batch)[indices]
        run_starts = np.flatnonzero(np.diff(times, prepend=np.nan) != 0)
        run_lengths = np.diff(run_starts, append=len(times))
        if len(run_lengths) >= MIN_RUNS_FOR_TYPICAL_LENGTH:
            self._typical_run_length = float(np.median(run_lengths))
        stall_starts = run_starts[run_lengths > MIN_STALL_RATIO * self._typical_run_length]
        if not len(stall_starts):
            return batch
        # The runs are numbered over all rows, since a sparse table's other columns have the stopped time too.
        run_numbers = np.cumsum(np.diff(_get_times(batch), prepend=np.nan) != 0)
        is_stalled = np.isin(run_numbers, run_numbers[indices[stall_starts]])
        notes = {**batch.notes, "masked times of a stopped clock": int(is_stalled.sum())}
        return replace(batch, seconds=np.where(is_stalled, np.nan, _get_times(batch)), notes=notes)

    def _mark_resets(self, batch: RowBatch, indices: np.ndarray, tolerance: float) -> RowBatch:
        """Return `batch` with a restart where time steps back by over `tolerance` seconds, or back to its start."""
        times = _get_times(batch)[indices]
        steps = np.diff(times, prepend=self._previous_time)
        is_same_segment = np.diff(_number_segments(batch)[indices], prepend=0) == 0
        is_at_start = times <= np.nan_to_num(self._first_time, nan=times[0])
        reset_indices = indices[is_same_segment & (steps < 0) & ((steps < -tolerance) | is_at_start)]
        if len(reset_indices) >= max(MAX_RESET_FRACTION * len(indices), MIN_RESETS_TO_REFUSE):
            problem = (
                f"time runs backwards here and on {len(reset_indices) - 1:,} later rows; "
                "sort the rows or, if they belong to several episodes or robots, set source.episode"
            )
            raise batch.make_cell_error(reset_indices[0], self._selection.time[0], problem)
        restarts = np.array(batch.restarts)
        restarts[reset_indices] = True
        notes = {**batch.notes, "splits where the clock was set back": len(reset_indices)}
        return replace(batch, restarts=restarts, notes=notes)


def _get_times(batch: RowBatch) -> np.ndarray:
    return np.asarray(batch.seconds)


def _number_segments(batch: RowBatch) -> np.ndarray:
    """Return for each row of `batch` the number of restarts and breaks up to and including it."""
    restarts = np.asarray(batch.restarts)
    return np.cumsum(restarts if batch.breaks is None else restarts | batch.breaks)


def _mask_outliers(batch: RowBatch, indices: np.ndarray, tolerance: float) -> RowBatch:
    """Return `batch` with NaN for each time at `indices` that is far from both neighbours, while those agree."""
    times = _get_times(batch)[indices]
    segments = _number_segments(batch)[indices]
    previous_times, middle_times, next_times = times[:-2], times[1:-1], times[2:]
    do_neighbours_agree = (previous_times <= next_times) & (next_times - previous_times <= tolerance)
    is_distant = (middle_times < previous_times - tolerance) | (middle_times > next_times + tolerance)
    outlier_indices = indices[1:-1][do_neighbours_agree & is_distant & (segments[:-2] == segments[2:])]
    seconds = _get_times(batch).copy()
    seconds[outlier_indices] = np.nan
    return replace(batch, seconds=seconds, notes={**batch.notes, "masked corrupt times": len(outlier_indices)})


def _sort_late_rows(batch: RowBatch) -> RowBatch:
    """Return `batch` with the timed rows of each segment in time order. Rows with no time keep their position."""
    indices = np.flatnonzero(np.isfinite(_get_times(batch)))
    times = _get_times(batch)[indices]
    segments = _number_segments(batch)[indices]
    late_row_count = int(((np.diff(times) < 0) & (np.diff(segments) == 0)).sum())
    if not late_row_count:
        return batch
    order = np.arange(len(batch.rows))
    order[indices] = indices[np.lexsort((times, segments))]
    ordered = batch.take_rows(order)
    notes = {**batch.notes, "late rows moved into time order": late_row_count}
    return replace(batch, rows=ordered.rows, columns=ordered.columns, seconds=ordered.seconds, notes=notes)


def _spread_repeated_times(batch: RowBatch, tick: float, clock_row_count: int) -> RowBatch:
    """Return `batch` with each run of equal times spread evenly over the `tick` seconds that follow it.

    `clock_row_count` of the timed rows are on the clock that the table's interval refers to.
    """
    indices = np.flatnonzero(np.isfinite(_get_times(batch)))
    times = _get_times(batch)[indices]
    run_starts = np.flatnonzero(np.diff(times, prepend=np.nan) != 0)
    run_lengths = np.diff(run_starts, append=len(times))
    complete_lengths = run_lengths[1:-1] if len(run_lengths) > 2 else run_lengths.max(keepdims=True)
    slot_counts = np.maximum(run_lengths, np.floor(np.median(complete_lengths)))
    slots = np.arange(len(times)) - np.repeat(run_starts, run_lengths)
    slots[: run_lengths[0]] += int(slot_counts[0]) - run_lengths[0]  # The first run is the end of its tick.
    seconds = _get_times(batch).copy()
    seconds[indices] += tick * slots / np.repeat(slot_counts, run_lengths)
    interval = tick / complete_lengths.mean() * len(times) / clock_row_count
    notes = {**batch.notes, "rows with a repeated time, spread evenly over the clock's tick": int((slots > 0).sum())}
    return replace(batch, seconds=seconds, interval=float(interval), notes=notes)
