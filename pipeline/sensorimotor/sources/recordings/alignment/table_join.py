"""Joining a timed table whose columns are logged at different times, or whose rate must change."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.alignment import time_join
from sensorimotor.sources.recordings.alignment.stream_join import Stream, join_streams
from sensorimotor.sources.recordings.records import REWARD_COLUMN, TERMINATED_COLUMN, ColumnSelection, RowBatch

MIN_SHARED_ROW_FRACTION = 0.9
"""A column is logged together with the clock if it has a value in this fraction of the clock's rows."""
PERIOD_TOLERANCE = 0.25
MIN_PERIODIC_FRACTION = 0.7
"""A column is periodic if this fraction of its intervals are within PERIOD_TOLERANCE of their median."""
MIN_ROWS_PER_CHANGE = 5
MIN_VALUES_FOR_PERIOD = 3


def is_sparse(sample: RowBatch, selection: ColumnSelection) -> bool:
    """Return whether the columns of `sample` are logged at different times, rather than together with some holes."""
    first_mask = None
    for name in selection.signals:
        mask = cell_parsing.compute_presence_mask(sample.columns[name])
        value_count = mask.sum()
        if not value_count:
            continue
        first_mask = mask if first_mask is None else first_mask
        is_mostly_isolated = (mask[:-1] & mask[1:]).sum() < value_count / 2
        has_enough_rows = value_count > 1 or len(mask) > MIN_ROWS_PER_CHANGE
        if has_enough_rows and (is_mostly_isolated or not (mask & first_mask).any()):
            return True
    return False


def join_table(batches: Iterable[RowBatch], selection: ColumnSelection, is_sparse: bool) -> Iterator[RowBatch]:
    """Yield the joined rows of each trip in the timed `batches`, and the counts that `batches` carry."""
    trip_batches: list[RowBatch] = []
    for batch in batches:
        yield batch.without_rows()
        boundaries = [mask for mask in (batch.restarts, batch.breaks) if mask is not None]
        starts = set(np.flatnonzero(np.any(boundaries, axis=0)).tolist()) if boundaries else set()
        for start, stop in itertools.pairwise(sorted({0, *starts, len(batch.rows)})):
            if trip_batches and start in starts:
                yield from _join_trip(trip_batches, selection, is_sparse)
                trip_batches = []
            trip_batches.append(batch.take_rows(np.arange(start, stop)))
    if trip_batches:
        yield from _join_trip(trip_batches, selection, is_sparse)


def estimate_missing_times(batches: Sequence[RowBatch]) -> tuple[list[RowBatch], list[RowBatch]]:
    """Return `batches` with each missing time interpolated or extrapolated by row, and batches with the counts.

    If fewer than two rows have a time, nothing can be estimated, and the other rows are counted as dropped.
    """
    seconds = np.concatenate([np.asarray(batch.seconds) for batch in batches])
    known_indices = np.flatnonzero(np.isfinite(seconds))
    if len(known_indices) == len(seconds):
        return list(batches), []
    if len(known_indices) < 2:
        missing_counts = [(batch.file, int(np.isnan(np.asarray(batch.seconds)).sum())) for batch in batches]
        no_rows = np.array([], int)
        counts = [RowBatch(file, no_rows, {}, dropped_rows={"rows with no time": n}) for file, n in missing_counts]
        return list(batches), counts
    row_seconds = np.ptp(seconds[known_indices]) / np.ptp(known_indices)
    indices = np.arange(len(seconds))
    rows_beyond_known = indices - indices.clip(known_indices[0], known_indices[-1])
    estimates = np.interp(indices, known_indices, seconds[known_indices]) + rows_beyond_known * row_seconds
    sections = np.split(estimates, np.cumsum([len(batch.rows) for batch in batches])[:-1])
    notes = {"rows with no time, for which it was estimated": len(seconds) - len(known_indices)}
    timed_batches = [replace(batch, seconds=section) for batch, section in zip(batches, sections, strict=True)]
    return timed_batches, [RowBatch(batches[0].file, np.array([], int), {}, notes=notes)]


def _join_trip(batches: Sequence[RowBatch], selection: ColumnSelection, is_sparse: bool) -> Iterator[RowBatch]:
    """Yield the joined rows of the one trip in `batches`."""
    timed_batches, count_batches = estimate_missing_times(batches)
    yield from count_batches
    table = Stream.from_batches(timed_batches, selection)
    if not len(table.seconds):
        return
    if is_sparse:
        senses, has_own_clock = _split_into_streams(table, selection)
        selection = replace(selection, may_lack_clock=not has_own_clock)
    else:
        senses = [table.select_columns(selection.senses)]
    commands = [table.filter_present([name]) for name in selection.action]
    joined_batches = list(join_streams(senses[0], senses, commands, selection, {}, [table]))
    yield from _add_context_columns(joined_batches, table)


def _split_into_streams(table: Stream, selection: ColumnSelection) -> tuple[list[Stream], bool]:
    """Return the observation streams of a sparse `table`, clock first, and whether that is the selected clock.

    The columns that are logged together with the clock form its stream, so that its rows outlast any one of them.
    """
    masks = {name: cell_parsing.compute_presence_mask(table.columns[name]) for name in selection.signals}
    on_change_names = {name for name in selection.senses if _is_logged_on_change(table, name, masks[name])}
    periodic_names = [name for name in selection.senses if name not in on_change_names and masks[name].sum() > 1]
    clock_names = [name for name in selection.clock if name in periodic_names]
    has_own_clock = bool(clock_names)
    if not clock_names and periodic_names:
        clock_names = [max(periodic_names, key=lambda name: masks[name].sum())]
    clock_mask = (
        np.any([masks[name] for name in clock_names], axis=0) if clock_names else np.ones(len(table.rows), bool)
    )
    same_rate_names = _find_same_rate_columns(table, masks, clock_mask, on_change_names)
    min_shared_count = MIN_SHARED_ROW_FRACTION * clock_mask.sum()
    companion_masks = [masks[name] for name in same_rate_names if (masks[name] & clock_mask).sum() >= min_shared_count]
    clock_mask = np.any([clock_mask, *companion_masks], axis=0)
    dense_names = [name for name in selection.senses if name in same_rate_names and clock_mask[masks[name]].all()]
    streams = [table.take_messages(np.flatnonzero(clock_mask), dense_names)]
    for name in selection.senses:
        if name not in dense_names:
            stream = table.take_messages(np.flatnonzero(masks[name]), [name])
            streams.append(replace(stream, is_logged_on_change=name in on_change_names))
    return streams, has_own_clock


def _find_same_rate_columns(
    table: Stream, masks: Mapping[str, np.ndarray], clock_mask: np.ndarray, excluded_names: set[str]
) -> set[str]:
    """Return the columns whose values, at the rows `masks[name]`, have the rate of the rows `clock_mask`."""
    clock_interval = time_join.compute_typical_interval(table.seconds[clock_mask])
    return {
        name
        for name, mask in masks.items()
        if name not in excluded_names
        and time_join.is_same_interval(time_join.compute_typical_interval(table.seconds[mask]), clock_interval)
    }


def _is_logged_on_change(table: Stream, name: str, mask: np.ndarray) -> bool:
    """Return whether the column `name`, which has values at `mask`, is written only when its value changes.

    Such a column never repeats a value in succession and has no period. A periodic sensor that falls silent has
    failed, whereas this column is merely unchanged.
    """
    column = table.columns[name]
    is_scalar = (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)
    )
    if not is_scalar or not mask.any() or mask.mean() > 0.5:
        return False
    values = column.filter(mask).to_numpy(zero_copy_only=False).astype(float)
    if (np.diff(values) == 0).any():
        return False
    is_discrete = bool((values == np.round(values)).all()) or 2 * len(np.unique(values)) <= len(values)
    if len(values) < MIN_VALUES_FOR_PERIOD or (is_discrete and len(values) < time_join.MIN_MESSAGES_FOR_RATE):
        return is_discrete
    intervals = np.diff(table.seconds[mask])
    median_interval = np.median(intervals)
    is_periodic = (
        np.abs(intervals - median_interval) <= PERIOD_TOLERANCE * median_interval
    ).mean() >= MIN_PERIODIC_FRACTION
    return not is_periodic and (is_discrete or np.median(np.diff(np.flatnonzero(mask))) >= MIN_ROWS_PER_CHANGE)


def _add_context_columns(batches: Sequence[RowBatch], table: Stream) -> Iterator[RowBatch]:
    """Yield the joined `batches` with the reserved columns of `table`, such as the episode's name.

    A step takes the sum of the rewards, and any termination, from its own time up to the next step's.
    """
    step_seconds = np.concatenate([np.empty(0), *(np.asarray(batch.seconds) for batch in batches if len(batch.rows))])
    latest_rows = (np.searchsorted(table.seconds, step_seconds, side="right") - 1).clip(0)
    step_indices = (np.searchsorted(step_seconds, table.seconds + time_join.ROUNDING_SECONDS, side="right") - 1).clip(0)
    context = {}
    for key, column in table.columns.items():
        if key in (REWARD_COLUMN, TERMINATED_COLUMN):
            weights = pc.fill_null(column.cast(pa.float64()), 0).to_numpy()
            context[key] = pa.array(np.bincount(step_indices, weights, len(step_seconds)))
        elif key.startswith("\0"):
            context[key] = column.take(latest_rows)
    offset = 0
    for batch in batches:
        columns = {key: column.slice(offset, len(batch.rows)) for key, column in context.items()}
        offset += len(batch.rows)
        yield replace(batch, columns={**batch.columns, **columns})
