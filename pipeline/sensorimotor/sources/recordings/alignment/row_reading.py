"""Reading a table's batches as the rows of steps: timed, ordered, marked at each trip, and joined if necessary."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.alignment import table_join, time_join
from sensorimotor.sources.recordings.alignment.stream_join import BATCH_ROW_COUNT
from sensorimotor.sources.recordings.alignment.time_parsing import TimeParser
from sensorimotor.sources.recordings.alignment.time_repair import TimeRepairer
from sensorimotor.sources.recordings.records import (
    EPISODE_ID_COLUMN,
    TASK_COLUMN,
    ColumnSelection,
    RowBatch,
    SourceTable,
)
from sensorimotor_actors.errors import InputError

MAX_INTERLEAVED_RUN_LENGTH = 4
"""Recurring episode ids are interleaved if they change at least once in this many rows."""
MIN_REVERSED_RATIO = 4
"""A table is newest first if time steps back this many times more often than it steps forward."""


def read_rows(table: SourceTable, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield the rows of `table` in step order. The first batch of rows decides how the table is ordered and joined."""
    batches = table.read_batches(selection)
    if selection.context_columns:
        batches = (_add_context_columns(batch, selection) for batch in batches)
    if selection.episode:
        batches = _add_episode_ids(batches, selection.episode)
    if selection.time:
        batches = map(TimeParser(table, selection).add_seconds, batches)
    if table.is_plain:
        batches = _reorder_rows(batches)
    if selection.episode:
        batches = _mark_episode_changes(batches)
    if not selection.time:
        return batches
    sample, batches = _peek_rows(batches)
    if sample is None:
        return batches
    is_sparse = table_join.is_sparse(sample, selection)
    sample, batches = _peek_rows(map(TimeRepairer(selection, is_sparse).repair_batch, batches))
    if is_sparse or (sample and _needs_resampling(sample, selection)):
        return table_join.join_table(batches, selection, is_sparse)
    return batches


def _peek_rows(batches: Iterator[RowBatch]) -> tuple[RowBatch | None, Iterator[RowBatch]]:
    """Return the first of `batches` that has rows, and an iterator over all of them."""
    consumed = []
    for batch in batches:
        consumed.append(batch)
        if len(batch.rows):
            return batch, itertools.chain(consumed, batches)
    return None, iter(consumed)


def _needs_resampling(sample: RowBatch, selection: ColumnSelection) -> bool:
    """Return whether a dense table that starts with `sample` must be brought to another rate."""
    if selection.settings.rate or not selection.model_rate:
        return bool(selection.settings.rate)
    interval = sample.interval or time_join.compute_typical_interval(np.asarray(sample.seconds))
    return bool(np.isfinite(interval) and time_join.get_target_rate(selection, interval))


def _add_context_columns(batch: RowBatch, selection: ColumnSelection) -> RowBatch:
    """Return `batch` with the reward, termination and task columns under their reserved keys, where they parse."""
    if not len(batch.rows):
        return batch
    columns = dict(batch.columns)
    for key, name in selection.context_columns.items():
        # The user did not select these columns, so one that holds something else must not stop the run.
        with suppress(InputError, pa.ArrowNotImplementedError):
            if key == TASK_COLUMN:
                columns[key] = cell_parsing.parse_labels(batch, name)
            else:
                columns[key] = pa.array(cell_parsing.parse_numbers(batch, [name])[:, 0], from_pandas=True)
    return replace(batch, columns=columns)


def _add_episode_ids(batches: Iterable[RowBatch], column: str) -> Iterator[RowBatch]:
    """Yield `batches` with EPISODE_ID_COLUMN. An empty cell of `column` continues the episode above it."""
    previous_id = pa.array([""])
    for batch in batches:
        if len(batch.rows):
            ids = pc.fill_null_forward(pa.concat_arrays([previous_id, cell_parsing.parse_labels(batch, column)]))
            previous_id = ids[-1:]
            batch = replace(batch, columns={**batch.columns, EPISODE_ID_COLUMN: ids[1:]})
        yield batch


def _mark_episode_changes(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """Yield `batches` with a restart wherever EPISODE_ID_COLUMN changes."""
    previous_id = pa.array([""])
    for batch in batches:
        if len(batch.rows):
            ids = pa.concat_arrays([previous_id, batch.columns[EPISODE_ID_COLUMN]])
            previous_id = ids[-1:]
            changes = pc.not_equal(ids[1:], ids[:-1]).to_numpy(zero_copy_only=False)
            batch = replace(batch, restarts=changes if batch.restarts is None else changes | batch.restarts)
        yield batch


def _reorder_rows(batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
    """Yield `batches` unchanged, unless the table is newest first or interleaved. Then it is reordered in memory."""
    sample, batches = _peek_rows(batches)
    is_reversed = sample is not None and _is_newest_first(sample)
    is_interleaved = sample is not None and _is_interleaved(sample)
    if not is_reversed and not is_interleaved:
        yield from batches
        return
    all_batches = list(batches)
    yield from (batch.without_rows() for batch in all_batches)
    table = _concatenate_batches([batch for batch in all_batches if len(batch.rows)])
    order = np.arange(len(table.rows))
    notes = {}
    if is_reversed:
        order = order[::-1]
        notes["rows reversed from newest-first order"] = len(order)
    if is_interleaved:
        order = order[np.argsort(_encode_episode_ids(table)[order], kind="stable")]
        notes["interleaved rows grouped by source.episode"] = len(order)
    yield RowBatch(table.file, np.array([], int), {}, notes=notes)
    # A restart lies between two rows, so it follows the segment numbers and not one row.
    segments = np.cumsum(np.asarray(table.restarts))[order]
    restarts = np.diff(segments, prepend=segments[0]) != 0
    for start in range(0, len(order), BATCH_ROW_COUNT):
        rows = slice(start, start + BATCH_ROW_COUNT)
        yield replace(table.take_rows(np.ascontiguousarray(order[rows])), restarts=restarts[rows])


def _concatenate_batches(batches: list[RowBatch]) -> RowBatch:
    """Return the rows of `batches`, which come from one file, as one batch with no counts."""
    first = batches[0]
    tables = [pa.table(dict(batch.columns)) for batch in batches]
    table = pa.concat_tables(tables, promote_options="permissive")
    restarts = [np.zeros(len(batch.rows), bool) if batch.restarts is None else batch.restarts for batch in batches]
    return RowBatch(
        first.file,
        np.concatenate([batch.rows for batch in batches]),
        {name: table[name].combine_chunks() for name in table.column_names},
        None if first.seconds is None else np.concatenate([np.asarray(batch.seconds) for batch in batches]),
        np.concatenate(restarts),
        delimiter=first.delimiter,
    )


def _encode_episode_ids(batch: RowBatch) -> np.ndarray:
    """Return a number for each row's episode id, counting from 0 in order of first appearance."""
    return batch.columns[EPISODE_ID_COLUMN].dictionary_encode().indices.to_numpy()


def _is_newest_first(sample: RowBatch) -> bool:
    """Return whether time mostly steps back within the episodes of `sample`."""
    if sample.seconds is None:
        return False
    ids = _encode_episode_ids(sample) if EPISODE_ID_COLUMN in sample.columns else np.zeros(len(sample.rows), int)
    order = np.argsort(ids, kind="stable")
    steps = np.diff(sample.seconds[order])[np.diff(ids[order]) == 0]
    return bool((steps < 0).sum() > MIN_REVERSED_RATIO * (steps > 0).sum())


def _is_interleaved(sample: RowBatch) -> bool:
    """Return whether the episode ids of `sample` are concurrent, as when several robots write to one file."""
    if EPISODE_ID_COLUMN not in sample.columns:
        return False
    ids = _encode_episode_ids(sample)
    is_change = np.diff(ids) != 0
    run_count = is_change.sum() + 1
    if run_count <= 2 * (ids.max() + 1):
        return False
    if len(ids) <= MAX_INTERLEAVED_RUN_LENGTH * run_count:
        return True
    if sample.seconds is None:
        return False
    # Longer blocks are concurrent if they overlap in time, while time never steps back within one id.
    order = np.argsort(ids, kind="stable")
    steps_within_id = np.diff(sample.seconds[order])[np.diff(ids[order]) == 0]
    return bool((np.diff(sample.seconds)[is_change] <= 0).any() and not (steps_within_id < 0).any())
