"""A directory with one table for each topic, as `rostopic echo -p` and `ulog2csv` write, presented as one table."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sensorimotor.sources.recordings import column_matching
from sensorimotor.sources.recordings.alignment import stream_join, table_join
from sensorimotor.sources.recordings.alignment.time_parsing import TimeParser
from sensorimotor.sources.recordings.records import (
    METADATA_COLUMN_PATTERN,
    ColumnSelection,
    RowBatch,
    SourceTable,
    Topic,
    normalize_name,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor_actors.errors import InputError

MAX_SUMMARY_COLUMNS = 12
type ColumnOrigins = Mapping[str, tuple[SourceTable, str]]
"""From each column of a merged table to the table that holds it, and its name there."""


def merge_by_directory(tables: Sequence[SourceTable], settings: RecordingSettings) -> list[SourceTable]:
    """Return one merged table for each directory whose timed `tables` do not all have the same columns."""
    timed_tables = [
        table for table in tables if table.is_plain and not table.defaults and _find_time_columns(table, settings)
    ]
    timed_tables.sort(key=lambda table: table.path.parent.location)
    groups = [list(group) for _, group in itertools.groupby(timed_tables, lambda table: table.path.parent)]
    return [_merge_tables(group, settings) for group in groups if len({tuple(table.columns) for table in group}) > 1]


def _find_time_columns(table: SourceTable, settings: RecordingSettings) -> tuple[str, ...]:
    if settings.time is None:
        return tuple(filter(column_matching.CLOCK_PATTERN.search, table.columns))[:1]
    try:
        return tuple(column_matching.select_column(table, column, "time") for column in settings.time_columns)
    except column_matching.NoColumnError:
        return ()


def _merge_tables(tables: list[SourceTable], settings: RecordingSettings) -> SourceTable:
    """Return one table with a topic for each of `tables`. A column that several of them have is named FILE/NAME."""
    name_counts = Counter(name for table in tables for name in table.columns)
    origins: dict[str, tuple[SourceTable, str]] = {}
    topics = {}
    for table in tables:
        topic_name = normalize_name(table.name or table.path.name.split(".")[0])
        time_columns = _find_time_columns(table, settings)
        original_names = {
            name if name_counts[name] == 1 else f"{topic_name}/{name}": name
            for name in table.columns
            if name not in time_columns
        }
        origins |= {merged_name: (table, name) for merged_name, name in original_names.items()}
        columns = list(original_names)
        default_columns = [column for column in columns if not METADATA_COLUMN_PATTERN.search(original_names[column])]
        topics[topic_name] = Topic(columns, default_columns, ", ".join(columns[:MAX_SUMMARY_COLUMNS]))
    files = [file for table in tables for file in table.files]
    read_batches = functools.partial(_read_joined_batches, origins)
    return SourceTable(tables[0].path.parent, list(origins), read_batches, files, topics=topics)


def _read_joined_batches(origins: ColumnOrigins, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield the selected columns of the merged table, joined on the clock of the file that has the first."""
    tables = {str(origins[name][0]): origins[name][0] for name in (*selection.clock, *selection.signals)}
    streams = []
    for table in tables.values():
        original_names = {name: origins[name][1] for name in selection.signals if origins[name][0] is table}
        batches = list(_read_timed_batches(table, original_names, selection))
        yield from (batch.without_rows() for batch in batches)
        row_batches = [batch for batch in batches if len(batch.rows)]
        if not row_batches:
            raise InputError(f"{table} has no rows")
        row_batches, count_batches = table_join.estimate_missing_times(row_batches)
        yield from count_batches
        streams.append(stream_join.Stream.from_batches(row_batches, selection))
    senses = [
        stream.select_columns(selection.senses) for stream in streams if stream.columns.keys() & set(selection.senses)
    ]
    commands = [
        stream.filter_present([name]) for stream in streams for name in selection.action if name in stream.columns
    ]
    clock = (senses or commands)[0]
    yield from stream_join.join_streams(clock, senses, commands, selection, {"files joined": len(tables)}, streams)


def _read_timed_batches(
    table: SourceTable, original_names: Mapping[str, str], selection: ColumnSelection
) -> Iterator[RowBatch]:
    """Yield the timed batches of `table`, with the columns `original_names` under their names in the merged table."""
    time_columns = _find_time_columns(table, selection.settings)
    table_selection = ColumnSelection(tuple(original_names.values()), (), selection.settings, time=time_columns)
    for batch in map(TimeParser(table, table_selection).add_seconds, table.read_batches(table_selection)):
        if len(batch.rows):
            batch = replace(batch, columns={merged: batch.columns[name] for merged, name in original_names.items()})
        yield batch
