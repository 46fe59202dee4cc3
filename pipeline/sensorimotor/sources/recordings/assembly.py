"""Assembling staged tables into the files of the `episodes` stage: the steps, and the tables that account for them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings import shard_writing
from sensorimotor.sources.recordings.alignment import episode_splitting
from sensorimotor.sources.recordings.alignment.episode_splitting import Episode
from sensorimotor.sources.recordings.file_records import (
    FileRecord,
    FileRecords,
    build_files_table,
    merge_records,
    sum_counts,
)
from sensorimotor.sources.recordings.staging import MAX_LABEL_COUNT, StagedTable, promote_dtype
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import StageContext, StageResult
from sensorimotor.store.steps import TRIPS_STEM
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

MAX_NAMED_FILES = 8
"""The `recording` table counts, rather than names, more skipped files than this of one directory and suffix."""
UNUSED_STREAMS_SCHEMA = pa.schema({"name": pa.string(), "reason": pa.string(), "file_count": pa.int64()})
OUTAGES_SCHEMA = pa.schema({"source_file": pa.string(), "start_time": pa.float64(), "end_time": pa.float64()})
LOG_STARTS_SCHEMA = pa.schema({"source_file": pa.string(), "start_time": pa.float64()})
SCANS_SCHEMA = pa.schema({"sense": pa.string(), "start_degrees": pa.float64(), "end_degrees": pa.float64()})
EPISODES_SCHEMA = pa.schema(
    {
        "episode": pa.int64(),
        "name": pa.string(),
        "task": pa.string(),
        "source_file": pa.string(),
        "step_count": pa.int64(),
    }
)


@dataclass
class StagedRecording:
    """The staged tables of a recording that become steps, and their combined properties."""

    root: StoragePath
    staging_directory: StoragePath
    records: FileRecords
    tables: list[StagedTable] = field(default_factory=list)
    dtypes: dict[str, str] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    unused_streams: Counter[tuple[str, str]] = field(default_factory=Counter)  # File counts by name and reason.

    def add_tables(self, tables: Iterable[StagedTable]) -> None:
        """Add `tables`. One that has no rows, or that repeats the rows of another, is recorded as skipped."""
        original_names: dict[str, str] = {}
        for table in tables:
            records = table.records
            if not table.parts:
                records = _skip_read_files(records, "it has no rows", is_unchecked=True)
            elif table.fingerprint in original_names:
                records = _skip_read_files(
                    records, f"a copy of {original_names[table.fingerprint]}", is_unchecked=False
                )
            else:
                original_names[table.fingerprint] = table.source_file
                self._add_rows(table)
            merge_records(self.records, records.items())

    def mark_files_read(self, names: Iterable[str]) -> None:
        """Record the files `names`, such as images, as read, unless they have another outcome than being skipped."""
        merge_records(self.records, ((name, FileRecord()) for name in names))

    def _add_rows(self, table: StagedTable) -> None:
        self.tables.append(table)
        self.unused_streams.update(table.unused_streams.items())
        for name, dtype in table.dtypes.items():
            promote_dtype(self.dtypes, name, dtype)
        if len(self.labels) <= MAX_LABEL_COUNT:
            self.labels |= table.labels


@dataclass(frozen=True)
class StepFormat:
    """The columns of the steps to write."""

    spec: Spec  # Its `rate` is that of the model that the steps are for, or else None.
    action_components: Sequence[int]  # The indices of the staged action's components that are kept.
    notes: Mapping[str, int] = field(default_factory=dict)  # Which columns each observation and the action come from.


def write_episodes(
    context: StageContext, recording: StagedRecording, step_format: StepFormat, gap: float, is_training: bool
) -> StageResult:
    """Split `recording` into episodes at pauses of over `gap` intervals, and write every file of the stage."""
    spec = step_format.spec
    timelines = [table.timeline for table in recording.tables]
    interval = episode_splitting.compute_recording_interval(timelines)
    max_pause_seconds = gap * (1 / spec.rate if spec.rate else interval or np.inf)
    max_row_count = shard_writing.MAX_EPISODE_BYTES // shard_writing.estimate_row_bytes(spec)
    episodes = list(episode_splitting.split_into_episodes(timelines, max_pause_seconds, max_row_count))
    lengths = np.array([episode.row_count for episode in episodes])
    if lengths.sum() == 1:
        raise InputError(f"source.path: {recording.root} has only one row")
    if lengths.max() == 1:
        raise InputError(f"source.path: every row of {recording.root} is its own episode; check source.episode")
    spec = spec.model_copy(update={"rate": float(f"{1 / interval:.5g}") if interval else None})
    directory = context.output_directory
    writer = shard_writing.ShardWriter(
        directory,
        recording.staging_directory,
        recording.root,
        spec,
        recording.dtypes,
        step_format.action_components,
        {name for table in recording.tables for name in table.outcome_columns},
    )
    parts = [part for table in recording.tables for part in table.parts]
    shards = shard_writing.plan_shards(lengths, parts, spec)
    results = context.task.gather_results(context.engine.map(writer.write_shard, shards), len(shards))
    missing_image_counts = sum((counts for _, counts in results), Counter[str]())
    for name, count in missing_image_counts.items():
        if is_training and count == lengths.sum():
            raise InputError(f"{recording.root}: no image of {name} can be read; leave it out of source.observation")
    notes = {
        "files": len({part.source_file for part in parts}),
        **_count_splits(episodes),
        **step_format.notes,
        **sum_counts(*(table.notes for table in recording.tables)),
        **{f"masked lost images in {name}": count for name, count in missing_image_counts.items()},
        **_count_unread_files(recording.records),
    }
    tables = {
        "recording": pa.table({"what": list(notes), "count": list(notes.values())}),
        "files": build_files_table(recording.records),
        "unused_streams": _build_unused_streams_table(recording.unused_streams),
        "outages": _build_outages_table(episodes),
        "recorded_episodes": _build_episodes_table(episodes),
        "log_starts": _build_log_starts_table(recording.tables),
        "scans": _build_scans_table(recording.tables),
    }
    trips = np.array([episode.trip for episode in episodes], "<i8")
    files = [file for file, _ in results]
    files += [directory.write_table(name, table) for name, table in tables.items()]
    files.append(directory.write_data_file(TRIPS_STEM, "bin", trips.tobytes()))
    return StageResult(files, {"spec": spec.model_dump(mode="json")})


def _skip_read_files(records: FileRecords, reason: str, is_unchecked: bool) -> FileRecords:
    """Return `records` with each file that was read marked as skipped for `reason`."""
    return {
        name: record.as_skipped(reason, is_unchecked) if record.status == "read" else record
        for name, record in records.items()
    }


def _count_splits(episodes: Sequence[Episode]) -> dict[str, int]:
    """Return the notes on the number of rows and episodes, and on the cause of each split."""
    gap_count = sum(episode.follows_gap for episode in episodes)
    boundary_count = len({id(episode.boundary) for episode in episodes})
    return {
        "rows": sum(episode.row_count for episode in episodes),
        "episodes": len(episodes),
        "splits at files, ids and deletions": boundary_count - gap_count - 1,
        "splits at gaps in time": gap_count,
        "splits for size": len(episodes) - boundary_count,
    }


def _count_unread_files(records: FileRecords) -> dict[str, int]:
    """Return a note for each file that was not read, or one for many that share a directory, suffix and reason."""
    groups = defaultdict(list)
    for name, record in records.items():
        if record.status != "read":
            path = PurePosixPath(name)
            groups[path.parent / f"*{path.suffix}", record.reason].append(name)
    notes = {}
    for (pattern, reason), names in groups.items():
        if len(names) > MAX_NAMED_FILES:
            notes[f"skipped {pattern} ({reason})"] = len(names)
        else:
            notes |= {f"skipped {name} ({reason})": 1 for name in names}
    return notes


def _build_unused_streams_table(file_counts: Counter[tuple[str, str]]) -> pa.Table:
    rows = [{"name": name, "reason": reason, "file_count": count} for (name, reason), count in file_counts.items()]
    return pa.Table.from_pylist(rows, UNUSED_STREAMS_SCHEMA)


def _build_outages_table(episodes: Sequence[Episode]) -> pa.Table:
    boundaries = [episode.boundary for episode in episodes if episode.follows_gap]
    rows = [
        {
            "source_file": boundary.source_file,
            "start_time": boundary.pause.start_time,
            "end_time": boundary.pause.end_time,
        }
        for boundary in boundaries
        if boundary.pause
    ]
    return pa.Table.from_pylist(rows, OUTAGES_SCHEMA)


def _build_log_starts_table(tables: Sequence[StagedTable]) -> pa.Table:
    """Return the time at which the log of each file starts. The files of one table, such as a split bag, share it."""
    start_times: dict[str, float] = {}
    for table in tables:
        for part in table.parts:
            if table.start_time is not None:
                start_times[part.source_file] = min(table.start_time, start_times.get(part.source_file, np.inf))
    return pa.table([list(start_times), list(start_times.values())], schema=LOG_STARTS_SCHEMA)


def _build_scans_table(tables: Sequence[StagedTable]) -> pa.Table:
    """Return the angles of each laser scan, as the first of `tables` that has the scan states them."""
    angles = {sense: bounds for table in reversed(tables) for sense, bounds in table.scan_angles.items()}
    rows = [{"sense": sense, "start_degrees": start, "end_degrees": end} for sense, (start, end) in angles.items()]
    return pa.Table.from_pylist(rows, SCANS_SCHEMA)


def _build_episodes_table(episodes: Sequence[Episode]) -> pa.Table:
    rows = [
        {
            "episode": number,
            "name": episode.boundary.name,
            "task": episode.boundary.task,
            "source_file": episode.boundary.source_file,
            "step_count": episode.row_count,
        }
        for number, episode in enumerate(episodes)
    ]
    return pa.Table.from_pylist(rows, EPISODES_SCHEMA)
