"""Long-format tables, which have a row for each (time, key, value), presented with a column for each key."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.column_matching import CLOCK_PATTERN, COMMAND_PATTERN, ROBOT_PATTERN
from sensorimotor.sources.recordings.records import ColumnSelection, RowBatch, SourceTable, normalize_name
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor_actors.errors import InputError

SIGNAL_NOUNS = "signal|variable|var|tag|channel|sensor|metric|field|topic|parameter|param|measurement|quantity|pid"
KEY_PATTERN = re.compile(rf"_?(key|name|({SIGNAL_NOUNS})([_ ]?(name|id|key))?)")
VALUE_PATTERN = re.compile(rf"({SIGNAL_NOUNS})?[_ ]?(value|val|reading)")
MAX_COLUMN_COUNT = 6
MAX_KEY_COUNT = 10_000


@dataclass(frozen=True)
class _LongTable:
    table: SourceTable
    key_column: str
    value_column: str
    spellings: Mapping[str, list[str]]  # From each normalized key to the ways in which the table writes it.


def pivot_if_long(table: SourceTable, settings: RecordingSettings) -> SourceTable:
    """Return `table` with a column for each key if it is in long format, unless `settings` select its own columns."""
    if not table.is_plain or table.defaults or len(table.columns) > MAX_COLUMN_COUNT:
        return table
    key_column = next(filter(KEY_PATTERN.fullmatch, table.columns), None)
    value_column = next(filter(VALUE_PATTERN.fullmatch, table.columns), None)
    time_column = next(filter(CLOCK_PATTERN.search, table.columns), None)
    if not key_column or not value_column or not time_column or _selects_any(settings, {key_column, value_column}):
        return table
    spellings, numeric_keys = _scan_keys(table, key_column, value_column, settings)
    other_columns = [name for name in table.columns if name not in (key_column, value_column, *spellings)]
    if not numeric_keys or time_column not in other_columns:
        return table
    commands = list(filter(COMMAND_PATTERN.search, numeric_keys))
    defaults = {
        "observation": numeric_keys,
        "action": commands if len(commands) < len(numeric_keys) else [],
        "time": time_column,
        "episode": next(filter(ROBOT_PATTERN.search, other_columns), None),
    }
    long_table = _LongTable(table, key_column, value_column, spellings)
    read_batches = functools.partial(_read_pivoted_batches, long_table)
    return replace(table, columns=[*other_columns, *spellings], read_batches=read_batches, defaults=defaults)


def _selects_any(settings: RecordingSettings, names: set[str]) -> bool:
    """Return whether `settings` select a column by position, or by one of `names`."""
    observation = settings.observation or ()
    groups = list(observation.values()) if isinstance(observation, dict) else [observation]
    columns = [column for group in (*groups, settings.action or (), [settings.episode or ""]) for column in group]
    return any(isinstance(column, int) or normalize_name(column) in names for column in columns)


def _scan_keys(
    table: SourceTable, key_column: str, value_column: str, settings: RecordingSettings
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the spellings of each key in order of first appearance, and the keys whose first value is a number."""
    spellings: dict[str, list[str]] = {}
    numeric_keys = []
    for batch in table.read_batches(ColumnSelection((key_column, value_column), (), settings)):
        if not len(batch.rows):
            continue
        keys = cell_parsing.parse_labels(batch, key_column)
        for spelling in keys.drop_null().unique().to_pylist():
            name = normalize_name(spelling)
            if name not in spellings:
                first_value = batch.columns[value_column].slice(pc.index(keys, spelling).as_py(), 1)
                numeric_keys += [] if cell_parsing.is_text_column(first_value, booleans_are_text=False) else [name]
            if spelling not in spellings.setdefault(name, []):
                spellings[name].append(spelling)
            if len(spellings) > MAX_KEY_COUNT:
                raise InputError(
                    f"{table}, column {key_column}: it has over {MAX_KEY_COUNT:,} keys, which is the limit"
                )
    return spellings, numeric_keys


def _read_pivoted_batches(long_table: _LongTable, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield one row for each run of input rows that have the same time and episode."""
    keys = [name for name in selection.columns if name in long_table.spellings]
    other_columns = [name for name in selection.columns if name not in keys]
    inner_selection = ColumnSelection(
        (long_table.key_column, long_table.value_column, *other_columns), (), selection.settings
    )
    run_columns = [name for name in (*selection.time, selection.episode) if name in other_columns]
    pending = None
    for batch in long_table.table.read_batches(inner_selection):
        yield batch.without_rows()
        if not len(batch.rows):
            continue
        if pending is not None:
            batch = _prepend_rows(pending, batch)
        # The last run may continue in the next batch.
        last_start = np.flatnonzero(_find_run_starts(batch, run_columns))[-1]
        pending = batch.take_rows(np.arange(last_start, len(batch.rows)))
        if last_start:
            yield _pivot_batch(long_table, batch.take_rows(np.arange(last_start)), keys, other_columns, run_columns)
    if pending is not None:
        yield _pivot_batch(long_table, pending, keys, other_columns, run_columns)


def _prepend_rows(first: RowBatch, second: RowBatch) -> RowBatch:
    columns = {name: pa.concat_arrays([column, second.columns[name]]) for name, column in first.columns.items()}
    restarts = None if first.restarts is None or second.restarts is None else np.append(first.restarts, second.restarts)
    return replace(second, rows=np.append(first.rows, second.rows), columns=columns, restarts=restarts)


def _find_run_starts(batch: RowBatch, run_columns: list[str]) -> np.ndarray:
    """Return which rows of `batch` differ from the previous row in any of `run_columns`."""
    is_start = np.zeros(len(batch.rows), bool) if batch.restarts is None else batch.restarts.copy()
    is_start[0] = True
    for name in run_columns:
        column = batch.columns[name]
        is_start[1:] |= pc.not_equal(column[1:], column[:-1]).fill_null(True).to_numpy(zero_copy_only=False)
    return is_start


def _pivot_batch(
    long_table: _LongTable, batch: RowBatch, keys: list[str], other_columns: list[str], run_columns: list[str]
) -> RowBatch:
    """Return `batch` with a column for each of `keys`. A key that repeats within a run starts a further row."""
    runs = np.cumsum(_find_run_starts(batch, run_columns))
    key_labels = cell_parsing.parse_labels(batch, long_table.key_column)
    input_indices = {}
    row_ids = {}
    for key in keys:
        is_key = pc.is_in(key_labels, pa.array(long_table.spellings[key]))
        input_indices[key] = np.flatnonzero(is_key.to_numpy(zero_copy_only=False))
        key_runs = runs[input_indices[key]]
        repeat_numbers = np.arange(len(key_runs)) - np.searchsorted(key_runs, key_runs)
        row_ids[key] = key_runs * len(runs) + repeat_numbers
    no_rows = np.array([], int)
    output_ids, first_positions = np.unique(np.concatenate([no_rows, *row_ids.values()]), return_index=True)
    first_indices = np.concatenate([no_rows, *input_indices.values()])[first_positions]
    columns = {name: batch.columns[name].take(first_indices) for name in other_columns}
    for key in keys:
        value_indices = np.full(len(output_ids), -1)
        value_indices[np.searchsorted(output_ids, row_ids[key])] = input_indices[key]
        columns[key] = batch.columns[long_table.value_column].take(pa.array(value_indices, mask=value_indices < 0))
    segments = np.zeros(len(runs), int) if batch.restarts is None else np.cumsum(batch.restarts)
    restarts = np.diff(segments[first_indices], prepend=0) > 0
    return RowBatch(batch.file, batch.rows[first_indices], columns, restarts=restarts, delimiter=batch.delimiter)
