"""The rows of a log that has topics: its streams are joined on one clock, between the resets of that clock."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings.alignment import time_join
from sensorimotor.sources.recordings.formats.clock_resets import MessageStream, split_at_resets
from sensorimotor.sources.recordings.records import ColumnSelection, RowBatch
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

FIRST_BATCH_ROWS = 64
"""Planning reads only the first batch, so it is small."""
MAX_SHUTDOWN_SECONDS = 5.0
MAX_SHUTDOWN_FRACTION = 0.25
"""A log may outlast its selected topics by this time, or by this fraction of their duration if that is less."""
ColumnReader = Callable[[list[np.ndarray]], Mapping[str, pa.Array]]
"""Returns a batch's columns, given for each stream the index of each row's message or `time_join.MISSING`."""


def read_joined_batches(
    path: StoragePath,
    streams: Sequence[MessageStream],
    recorded_spans: np.ndarray,
    selection: ColumnSelection,
    read_columns: ColumnReader,
    batch_rows: int,
) -> Iterator[RowBatch]:
    """Yield the rows of the log at `path` in batches of at most `batch_rows`. Each clock reset starts a trip.

    The first of `streams` is the clock, unless it is a command. `recorded_spans` is from `find_recorded_spans`.
    """
    segments = split_at_resets(streams, selection.settings.gap)
    valid_count = sum(len(indices) for segment in segments for indices in segment)
    corrupt_count = sum(len(stream.seconds) for stream in streams) - valid_count
    yield build_count_batch(
        path,
        notes={"resets of the log's clock": len(segments) - 1},
        dropped_rows={"messages with a corrupt timestamp": corrupt_count} if corrupt_count else {},
    )
    if len(segments) > 1 and selection.model_rate:
        # A saved model can have the rate of this log's segments interleaved, and must not refuse the log as too slow.
        interleaved_interval = time_join.compute_typical_interval(np.sort(streams[0].seconds))
        if time_join.is_same_interval(interleaved_interval, 1 / selection.model_rate):
            selection = replace(selection, may_lack_clock=True)
    if len(segments) > 1:  # The times of the other topics cannot be attributed to one segment.
        recorded_spans = recorded_spans[:0]
    for segment in segments:
        joined = _join_segment(path, streams, segment, recorded_spans, selection)
        yield build_count_batch(path, notes=joined.notes)
        clock_indices = segment[0][:0] if streams[0].is_command else segment[0]
        rows = _map_indices(clock_indices, joined.origins) + 1
        source_indices = [
            _map_indices(indices, joined.source_indices[str(index)]) for index, indices in enumerate(segment)
        ]
        if selection.image_rows is not None:
            is_requested = np.isin(rows, list(selection.image_rows))
            source_indices = [
                np.where(is_requested, stream_indices, time_join.MISSING) for stream_indices in source_indices
            ]
        bounds = sorted({0, *range(FIRST_BATCH_ROWS, len(rows), batch_rows), len(rows)})
        for start, stop in itertools.pairwise(bounds):
            yield RowBatch(
                path,
                rows[start:stop],
                read_columns([stream_indices[start:stop] for stream_indices in source_indices]),
                joined.seconds[start:stop],
                restarts=np.arange(start, stop) == 0,
                interval=joined.interval,
            )


def find_recorded_spans(topic_seconds: Iterable[np.ndarray], gap: float) -> np.ndarray:
    """Return the (span_count, 2) spans in which a log was recording, given the message times of all its topics."""
    streams = [np.sort(seconds) for seconds in topic_seconds if len(seconds) >= time_join.MIN_MESSAGES_FOR_RATE]
    return time_join.find_active_spans(streams, 0, gap)


def build_count_batch(file: StoragePath, **counts: Any) -> RowBatch:
    """Return a batch of `file` that has no rows, and carries the `RowBatch` fields in `counts`."""
    return RowBatch(file, np.array([], int), {}, **counts)


def describe_messages(seconds: np.ndarray) -> str:
    """Return the count and the rate of the messages with the times `seconds`, for a listing of topics."""
    interval = time_join.compute_typical_interval(np.sort(seconds))
    return f"{len(seconds):,} messages" + (f", {1 / interval:.3g} Hz" if np.isfinite(interval) else "")


def _join_segment(
    path: StoragePath,
    streams: Sequence[MessageStream],
    segment: Sequence[np.ndarray],
    recorded_spans: np.ndarray,
    selection: ColumnSelection,
) -> time_join.JoinResult:
    """Join the messages at the indices `segment` of `streams`. The result is keyed by each stream's index as text."""
    senses: dict[str, np.ndarray] = {}
    commands: dict[str, np.ndarray] = {}
    for index, (stream, indices) in enumerate(zip(streams, segment, strict=True)):
        (commands if stream.is_command else senses)[str(index)] = stream.seconds[indices]
    clock = senses.get("0", np.empty(0))
    try:
        rate = time_join.get_target_rate(selection, time_join.compute_typical_interval(clock))
        senses["tail"] = _build_tail_times([*senses.values(), *commands.values()], recorded_spans)
        return time_join.join_times(clock, senses, commands, rate, selection.settings.gap)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _build_tail_times(streams: Sequence[np.ndarray], recorded_spans: np.ndarray) -> np.ndarray:
    """Return evenly spaced times from the end of all `streams` until the end of the recorded span that contains it.

    As a further stream, they continue the rows after every selected topic has failed. They are empty if the recording
    ends soon afterwards.
    """
    streams = [times for times in streams if len(times) > 1]
    if not streams:
        return np.empty(0)
    end_time = max(times[-1] for times in streams)
    duration = end_time - min(times[0] for times in streams)
    recording_end_time = recorded_spans[recorded_spans[:, 0] <= end_time, 1].max(initial=end_time)
    interval = time_join.compute_typical_interval(streams[0])
    max_tail_seconds = max(min(MAX_SHUTDOWN_SECONDS, MAX_SHUTDOWN_FRACTION * duration), interval)
    if recording_end_time - end_time <= max_tail_seconds:
        return np.empty(0)
    return time_join.build_grid(np.array([[end_time, recording_end_time]]), end_time, interval)


def _map_indices(indices: np.ndarray, source_indices: np.ndarray) -> np.ndarray:
    """Return `indices[source_indices]`, with `time_join.MISSING` wherever that index is."""
    return np.append(indices, time_join.MISSING)[source_indices]
