"""Joining streams that fit in memory: the columns of a sparse table, one file for each topic, or a flight log."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.alignment import time_join
from sensorimotor.sources.recordings.alignment.time_join import MISSING, JoinResult
from sensorimotor.sources.recordings.records import ColumnSelection, RowBatch
from sensorimotor.store.files import StoragePath

BATCH_ROW_COUNT = 100_000


@dataclass(frozen=True)
class Stream:
    """Messages in time order. Every array has one element for each message."""

    seconds: np.ndarray
    columns: Mapping[str, pa.Array]
    rows: np.ndarray  # The message's number in its file.
    files: np.ndarray  # That file, as a `StoragePath`.
    is_logged_on_change: bool = False  # Whether a value stays valid until the next message, however late that is.

    @classmethod
    def from_batches(cls, batches: Sequence[RowBatch], selection: ColumnSelection) -> Stream:
        """Return the rows of the timed `batches` that have a time, sorted by it.

        Numbers are parsed here, while an error can still name the row that they are in.
        """
        names = [name for name in batches[0].columns if name in selection.signals or name.startswith("\0")]
        for batch in batches:
            cell_parsing.check_commas(batch, [name for name in names if _is_numeric(name, selection)])
        tables = [
            pa.table({name: _parse_column(batch, name, selection) for name in names if name in batch.columns})
            for batch in batches
        ]
        table = pa.concat_tables(tables, promote_options="permissive")
        seconds = np.concatenate([np.asarray(batch.seconds) for batch in batches])
        stream = cls(
            seconds,
            {name: table[name].combine_chunks() for name in names},
            np.concatenate([batch.rows for batch in batches]),
            np.concatenate([np.full(len(batch.rows), batch.file) for batch in batches]),
        )
        timed_indices = np.flatnonzero(np.isfinite(seconds))
        return stream.take_messages(timed_indices[np.argsort(seconds[timed_indices], kind="stable")], names)

    def take_messages(self, indices: np.ndarray, names: Iterable[str]) -> Stream:
        """Return the messages at `indices`, with only the columns `names`."""
        columns = {name: self.columns[name].take(indices) for name in names}
        return Stream(self.seconds[indices], columns, self.rows[indices], self.files[indices])

    def select_columns(self, names: Sequence[str]) -> Stream:
        """Return every message, with only those columns that are in `names`."""
        return replace(self, columns={name: self.columns[name] for name in names if name in self.columns})

    def filter_present(self, names: Sequence[str]) -> Stream:
        """Return the columns `names` of the messages in which any of them has a value."""
        is_present = np.any([cell_parsing.compute_presence_mask(self.columns[name]) for name in names], axis=0)
        return self.take_messages(np.flatnonzero(is_present), names)


def _is_numeric(name: str, selection: ColumnSelection) -> bool:
    return name not in selection.non_numeric_columns and not name.startswith("\0")


def _parse_column(batch: RowBatch, name: str, selection: ColumnSelection) -> pa.Array:
    column = batch.columns[name]
    if not _is_numeric(name, selection) or not pa.types.is_string(column.type):
        return column
    return pa.array(cell_parsing.parse_numbers(batch, [name])[:, 0], from_pandas=True)


def join_streams(
    clock: Stream,
    senses: Sequence[Stream],
    commands: Sequence[Stream],
    selection: ColumnSelection,
    notes: Mapping[str, int],
    input_tables: Sequence[Stream] = (),
) -> Iterator[RowBatch]:
    """Yield the rows of one trip, joined on the times of `clock`, preceded by a batch that carries `notes`.

    If the streams were taken from `input_tables`, each row of those that is not the source of a step is counted.
    """
    sense_streams = {f"sense {index}": stream for index, stream in enumerate(senses)}
    command_streams = {f"command {index}": stream for index, stream in enumerate(commands)}
    has_rate = len(clock.seconds) >= time_join.MIN_MESSAGES_FOR_RATE
    rate = time_join.get_target_rate(
        selection, time_join.compute_typical_interval(clock.seconds) if has_rate else np.inf
    )
    result = time_join.join_times(
        clock.seconds,
        {name: stream.seconds for name, stream in sense_streams.items() if not stream.is_logged_on_change},
        {name: stream.seconds for name, stream in command_streams.items()},
        rate,
        selection.settings.gap,
    )
    source_indices = result.source_indices | {
        name: np.searchsorted(stream.seconds, result.seconds, side="right") - 1
        for name, stream in sense_streams.items()
        if stream.is_logged_on_change
    }
    max_age = time_join.compute_gap_threshold(result.interval, selection.settings.gap)
    candidates = input_tables or [*senses, *commands]
    files, rows = _find_source_rows(result, clock, candidates, max_age, is_resampled=rate is not None)
    yield RowBatch(StoragePath(""), np.array([], int), {}, notes={**notes, **result.notes})
    exclusion_reason = f"rows omitted by resampling to {rate:.4g} Hz" if rate else "rows merged onto one clock"
    for table in input_tables:
        yield from _count_unused_rows(table, result.seconds, files, rows, max_age, exclusion_reason)
    file_changes = np.flatnonzero(files[1:] != files[:-1]) + 1
    for start, stop in itertools.pairwise(sorted({*range(0, len(files), BATCH_ROW_COUNT), *file_changes, len(files)})):
        columns: dict[str, pa.Array] = {}
        for name, stream in (sense_streams | command_streams).items():
            indices = pa.array(source_indices[name][start:stop], mask=source_indices[name][start:stop] == MISSING)
            columns |= {column_name: column.take(indices) for column_name, column in stream.columns.items()}
        restarts = np.arange(start, stop) == 0
        interval = result.interval if np.isfinite(result.interval) else None
        yield RowBatch(files[start], rows[start:stop], columns, result.seconds[start:stop], restarts, interval=interval)


def _find_source_rows(
    result: JoinResult, clock: Stream, candidates: Sequence[Stream], max_age: float, is_resampled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the file and the row number of each joined row.

    These are the clock message's, if the row has its time. Otherwise they are those of the first of `candidates`
    that has a message at most `max_age` seconds old, or else of the first that has an earlier message at all.
    """
    files = np.empty(len(result.seconds), object)
    rows = np.zeros(len(result.seconds), int)
    is_pending = np.ones(len(result.seconds), bool)
    attempts = [(clock, result.interval / 2 if is_resampled else 0.0)]
    attempts += [(stream, age_limit) for age_limit in (max_age, np.inf) for stream in candidates]
    for attempt_index, (stream, age_limit) in enumerate(attempts):
        if not len(stream.seconds) or not is_pending.any():
            continue
        indices = result.origins
        if attempt_index:
            indices = np.searchsorted(stream.seconds, result.seconds + time_join.ROUNDING_SECONDS, side="right") - 1
        is_match = is_pending & (indices != MISSING) & (result.seconds - stream.seconds[indices] <= age_limit)
        files[is_match] = stream.files[indices[is_match]]
        rows[is_match] = stream.rows[indices[is_match]]
        is_pending &= ~is_match
    return files, rows


def _count_unused_rows(
    table: Stream, step_seconds: np.ndarray, files: np.ndarray, rows: np.ndarray, max_age: float, exclusion_reason: str
) -> Iterator[RowBatch]:
    """Yield, for each file of `table`, the count of its rows that are not among the steps' `files` and `rows`.

    A row within `max_age` seconds of a step is excluded for `exclusion_reason`. Any other row is unchecked.
    """
    window_starts = np.searchsorted(step_seconds, table.seconds - max_age, side="left")
    is_near_step = np.searchsorted(step_seconds, table.seconds + max_age, side="right") > window_starts
    for file in dict.fromkeys(table.files):
        is_unused = (table.files == file) & ~np.isin(table.rows, rows[files == file])
        yield RowBatch(
            file,
            np.array([], int),
            {},
            dropped_rows={"isolated rows, far from every other": int((is_unused & ~is_near_step).sum())},
            excluded_rows={exclusion_reason: int((is_unused & is_near_step).sum())},
        )
