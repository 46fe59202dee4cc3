"""What PX4 and ArduPilot logs share: topics that are loaded into memory as one array for each field."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings.alignment.time_join import MISSING
from sensorimotor.sources.recordings.formats import topic_rows
from sensorimotor.sources.recordings.formats.clock_resets import MessageStream
from sensorimotor.sources.recordings.records import ColumnSelection, NoRowsError, RowBatch, SourceTable, Topic
from sensorimotor.store.files import StoragePath

BATCH_ROWS = 100_000


@dataclass(frozen=True)
class FlightTopic:
    """The messages of one instance of a topic. Each array has one element per message, in the order of writing."""

    seconds: np.ndarray
    positions: np.ndarray
    fields: Mapping[str, np.ndarray]  # by normalized name
    default_fields: Sequence[str]  # those that the topic's name selects


@dataclass(frozen=True)
class FlightLog:
    """The loaded topics of a log, by normalized name. A topic's name has no dot."""

    topics: Mapping[str, FlightTopic]
    unused_streams: Mapping[str, str]  # why each other stream is not a topic
    corruption_note: str  # which part of the file could not be read, or empty if the file is intact


LogLoader = Callable[[StoragePath, Collection[str] | None], FlightLog]
"""Loads at least the named topics of the log at a path, or all of its topics for None."""


def build_table(
    path: StoragePath, log: FlightLog, load_log: LogLoader, sensors: list[str], commands: list[str], gap: float
) -> SourceTable:
    """Return the table of the `log` at `path`, whose default topics are `sensors` and `commands`.

    A column is named TOPIC.FIELD. The table holds no data, and calls `load_log` when it is read. `gap` is `source.gap`.
    """
    if not log.topics:
        raise NoRowsError(f"{path} has no messages")
    topics = {
        name: Topic(
            [f"{name}.{field}" for field in topic.fields],
            [f"{name}.{field}" for field in topic.default_fields],
            topic_rows.describe_messages(topic.seconds),
        )
        for name, topic in log.topics.items()
    }
    recorded_spans = topic_rows.find_recorded_spans((topic.seconds for topic in log.topics.values()), gap)
    return SourceTable(
        path,
        [column for topic in topics.values() for column in topic.columns],
        functools.partial(_read_batches, path, load_log, recorded_spans),
        [path],
        {"observation": sensors or None, "action": commands or None},
        topics=topics,
        is_sense_per_topic=True,
        unused_streams=log.unused_streams,
    )


def match_topics(log: FlightLog, patterns: Sequence[str]) -> list[str]:
    """Return the topics of `log` that match the first of `patterns` to match any."""
    matches = ([name for name in log.topics if re.fullmatch(pattern, name)] for pattern in patterns)
    return sorted(next(filter(None, matches), []), key=lambda name: (bool(re.search(r"\d", name)), name))


def get_instance_name(topic_name: str, instance: int | str) -> str:
    """Return the name of a topic's `instance`: TOPIC for instance 0, and otherwise TOPIC_1, TOPIC_2 and so on."""
    return f"{topic_name}_{instance}" if instance else topic_name


def _read_batches(
    path: StoragePath, load_log: LogLoader, recorded_spans: np.ndarray, selection: ColumnSelection
) -> Iterator[RowBatch]:
    sensor_columns = _group_by_topic([*selection.clock, *selection.senses])
    command_columns = _group_by_topic(selection.action)
    log = load_log(path, {*sensor_columns, *command_columns})
    streams = []
    arrays_by_stream = []
    for is_command, columns_by_topic in ((False, sensor_columns), (True, command_columns)):
        for topic_name, columns in columns_by_topic.items():
            topic = log.topics[topic_name]
            arrays = {column: topic.fields[column.partition(".")[2]] for column in columns}
            if is_command:  # an autopilot commands an actuator that is off, or absent, with NaN
                arrays = {column: np.nan_to_num(values) for column, values in arrays.items()}
            streams.append(MessageStream(topic.seconds, topic.positions, is_command))
            arrays_by_stream.append(arrays)

    def read_columns(source_indices: list[np.ndarray]) -> dict[str, pa.Array]:
        return {
            column: pa.array(values[stream_indices], mask=stream_indices == MISSING)
            for arrays, stream_indices in zip(arrays_by_stream, source_indices, strict=True)
            for column, values in arrays.items()
        }

    yield topic_rows.build_count_batch(path, truncation_reason=log.corruption_note)
    yield from topic_rows.read_joined_batches(path, streams, recorded_spans, selection, read_columns, BATCH_ROWS)


def _group_by_topic(columns: Sequence[str]) -> dict[str, list[str]]:
    columns_by_topic: dict[str, list[str]] = {}
    for column in columns:
        columns_by_topic.setdefault(column.partition(".")[0], []).append(column)
    return columns_by_topic
