"""Writing a run's scores, alarms and segments as an MCAP file on the log's own clock."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from mcap.writer import Writer

from sensorimotor.runs.stored import StoredRun
from sensorimotor_actors.errors import InputError

TOPIC_PREFIX = "/sensorimotor"
MAX_SEPARATE_EPISODES = 16_000
"""An MCAP file has at most 65,535 channels, and an episode with its own topics takes four."""
MAX_TIME_SECONDS = 2**64 / 1e9
BATCH_ROWS = 10_000
JSON_TYPES: dict[type, dict[str, Any]] = {
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    str: {"type": "string"},
    list: {"type": "array", "items": {"type": "string"}},
}


@dataclass(frozen=True)
class MessageType:
    """The messages of `topic`, which are logged at the column `time_column` and hold the columns `fields`."""

    topic: str
    schema_name: str
    time_column: str
    fields: dict[str, type]


LOCATION_FIELDS = {"episode": int, "source_file": str}
INTERVAL_FIELDS = {**LOCATION_FIELDS, "start_step": int, "end_step": int, "start_time": float, "end_time": float}
SCORES = MessageType(
    "scores",
    "sensorimotor.Score",
    "time",
    {**LOCATION_FIELDS, "step": int, "surprise": float, "threshold": float, "alarm": bool, "concept": int},
)
ALARMS = MessageType("alarms", "sensorimotor.Alarm", "start_time", {**INTERVAL_FIELDS, "peak": float, "blame": list})
SEGMENTS = MessageType(
    "segments", "sensorimotor.Segment", "start_time", {**INTERVAL_FIELDS, "concept": int, "description": str}
)
EPISODES = MessageType(
    "episodes",
    "sensorimotor.Episode",
    "start_time",
    {**LOCATION_FIELDS, "name": str, "score": float, "status": str, "blame": list, "reason": str},
)


class _MessageWriter:
    """Writes table rows as JSON messages. With `separates_episodes`, each episode has its own topics."""

    def __init__(self, writer: Writer, separates_episodes: bool) -> None:
        self._writer = writer
        self._separates_episodes = separates_episodes
        self._channel_ids: dict[str, int] = {}

    def write_rows(self, message_type: MessageType, parts: Iterable[pa.Table]) -> int:
        """Write each row of `parts` as a message of `message_type`, without its nulls, and return the row count."""
        properties = {name: JSON_TYPES[field_type] for name, field_type in message_type.fields.items()}
        schema = {"title": message_type.schema_name, "type": "object", "properties": properties}
        schema_id = self._writer.register_schema(message_type.schema_name, "jsonschema", json.dumps(schema).encode())
        message_count = 0
        for part in parts:
            for batch in part.to_batches(BATCH_ROWS):
                # A float64 Unix time is accurate only to a fraction of a microsecond.
                microseconds = np.round(batch[message_type.time_column].to_numpy() * 1e6).astype(np.int64)
                rows = batch.select([name for name in properties if name in batch.column_names]).to_pylist()
                for row, time in zip(rows, microseconds.tolist(), strict=True):
                    message = json.dumps({name: value for name, value in row.items() if value is not None})
                    channel_id = self._get_channel_id(message_type, schema_id, row["episode"])
                    self._writer.add_message(channel_id, 1_000 * time, message.encode(), 1_000 * time)
                message_count += len(rows)
        return message_count

    def _get_channel_id(self, message_type: MessageType, schema_id: int, episode: int) -> int:
        prefix = f"{TOPIC_PREFIX}/episode_{episode}" if self._separates_episodes else TOPIC_PREFIX
        topic = f"{prefix}/{message_type.topic}"
        if topic not in self._channel_ids:
            self._channel_ids[topic] = self._writer.register_channel(topic, "json", schema_id)
        return self._channel_ids[topic]


def write_mcap(run: StoredRun, trial: int, file: IO[bytes]) -> int:
    """Write the results of `trial` in `run` to `file`, and return the number of steps."""

    def read_trial_table(name: str) -> pa.Table:
        table = run.read_table(name)
        return table.filter(pc.equal(table["trial"], trial))

    segments = read_trial_table("segments")
    _check_clock(segments)
    concepts = read_trial_table("concepts")
    descriptions = concepts["description"].take(pc.index_in(segments["concept"], concepts["concept"]))
    extents = segments.group_by("episode").aggregate([("start_time", "min"), ("end_time", "max")])
    metrics = {row["name"]: row["value"] for row in read_trial_table("metrics").to_pylist()}
    threshold = -math.log10(metrics["false_alarm_rate"]) if "false_alarm_rate" in metrics else None

    writer = Writer(file)
    writer.start(library="sensorimotor")
    writer.add_metadata("sensorimotor", {"run": run.name, "trial": str(trial)})
    message_writer = _MessageWriter(writer, _has_overlapping_episodes(extents))
    annotations = run.iterate_table_parts(trial, "annotations")
    scores = (part.append_column("threshold", pa.repeat(threshold, len(part))) for part in annotations)
    step_count = message_writer.write_rows(SCORES, scores)
    message_writer.write_rows(SEGMENTS, [segments.append_column("description", descriptions)])
    if threshold is not None:
        verdicts = read_trial_table("episode_scores")
        start_times = extents["start_time_min"].take(pc.index_in(verdicts["episode"], extents["episode"]))
        message_writer.write_rows(ALARMS, [read_trial_table("alarms")])
        message_writer.write_rows(EPISODES, [verdicts.append_column("start_time", start_times)])
    writer.finish()
    return step_count


def _check_clock(segments: pa.Table) -> None:
    """Raise InputError unless all `segments` have times that MCAP's unsigned nanoseconds can represent."""
    start_times = segments["start_time"].to_numpy()
    is_valid = (start_times >= 0) & (segments["end_time"].to_numpy() < MAX_TIME_SECONDS)
    if not is_valid.all():
        index = int(is_valid.argmin())
        problem = "has no clock" if np.isnan(start_times[index]) else f"has the time {start_times[index]:g} s"
        raise InputError(
            f"--out: an MCAP file needs times from 0 to {MAX_TIME_SECONDS:.2g} s, but {segments['source_file'][index]} "
            f"{problem}. Set source.time, or write a .parquet or .csv file."
        )


def _has_overlapping_episodes(extents: pa.Table) -> bool:
    """Return whether two episodes cover the same time, in which case one topic would interleave their scores."""
    extents = extents.sort_by("start_time_min")
    start_times = extents["start_time_min"].to_numpy()
    end_times = extents["end_time_max"].to_numpy()
    # An end time is extrapolated by one sampling period, so consecutive episodes may overlap slightly.
    tolerances = np.minimum((end_times - start_times) / 2, 1)
    has_overlap = bool((start_times[1:] < (end_times - tolerances)[:-1]).any())
    if has_overlap and len(extents) > MAX_SEPARATE_EPISODES:
        raise InputError(
            f"--out: an MCAP file holds at most {MAX_SEPARATE_EPISODES:,} episodes with overlapping times, but there "
            f"are {len(extents):,}. Apply the model to fewer logs, or write a .parquet or .csv file."
        )
    return has_overlap
