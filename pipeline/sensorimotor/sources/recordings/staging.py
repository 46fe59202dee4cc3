"""The first pass over a table: its rows are parsed, checked, and staged in the store in parts of bounded size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import xxhash

from sensorimotor.sources.recordings import cell_parsing, images
from sensorimotor.sources.recordings.alignment.episode_splitting import Timeline, TimelineBuilder
from sensorimotor.sources.recordings.alignment.row_reading import read_rows
from sensorimotor.sources.recordings.discovery.table_layout import ACTION, TableLayout
from sensorimotor.sources.recordings.file_records import (
    FileRecord,
    FileRecords,
    get_source_name,
    merge_records,
    sum_counts,
)
from sensorimotor.sources.recordings.records import REWARD_COLUMN, TERMINATED_COLUMN, RowBatch
from sensorimotor.store.files import DataFile, FileStatusCache, StoragePath
from sensorimotor_actors.episodes import to_table

MAX_LABEL_COUNT = 10_000
LABEL_COLUMN = "action_label"
FINGERPRINT_BYTES = 2**20
OUTCOME_COLUMNS = {REWARD_COLUMN: ("reward", pa.float32()), TERMINATED_COLUMN: ("terminated", pa.bool_())}
"""From a reserved key of a batch to the name and type of its column in `steps`."""


@dataclass(frozen=True)
class StagedPart:
    """Consecutive rows of one file: their observations, actions, `time` and `source_row`."""

    source_file: str
    data: DataFile


@dataclass
class StagedTable:
    """The result of staging one table. Its size does not depend on the number of rows, and it is stored as JSON."""

    source_file: str
    parts: list[StagedPart] = field(default_factory=list)
    timeline: Timeline = field(default_factory=Timeline)
    dtypes: dict[str, str] = field(default_factory=dict)  # Of each vector observation, and of a numeric action.
    has_fractional_action: bool = False
    nonzero_action_components: set[int] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)  # The actions as text, until there are too many to be names.
    outcome_columns: set[str] = field(default_factory=set)  # Which of `reward` and `terminated` it has.
    notes: dict[str, int] = field(default_factory=dict)
    records: FileRecords = field(default_factory=dict)
    unused_streams: dict[str, str] = field(default_factory=dict)
    start_time: float | None = None  # The format's own start of the log, or else the time of its earliest row.
    scan_angles: dict[str, tuple[float, float]] = field(default_factory=dict)  # As in `SourceTable`, by observation.
    fingerprint: str = ""  # Equal for a copy of the table, however it is named or compressed.


def stage_table(root: StoragePath, directory: StoragePath, stem: str, layout: TableLayout) -> StagedTable:
    """Stage the rows of the table in `layout` as files named `stem` in `directory`. Names are relative to `root`."""
    stager = _TableStager(root, directory, stem, layout)
    for batch in read_rows(layout.table, layout.selection):
        stager.count_batch(batch)
        if len(batch.rows):
            stager.stage_batch(batch)
    return stager.build_result()


def read_staged_part(directory: StoragePath, part: StagedPart) -> pa.Table:
    return pa.ipc.open_stream(directory.read_data_file(part.data)).read_all()


def promote_dtype(dtypes: dict[str, str], name: str, dtype: np.dtype | str) -> None:
    """Widen `dtypes[name]` so that it can also hold values of `dtype`."""
    dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype).name


class _TableStager:
    """Stages the batches of one table in order."""

    def __init__(self, root: StoragePath, directory: StoragePath, stem: str, layout: TableLayout) -> None:
        self._root = root
        self._directory = directory
        self._stem = stem
        self._layout = layout
        self._result = StagedTable(get_source_name(layout.table.path, root), start_time=layout.table.start_time)
        self._notes = Counter[str]()
        self._timeline = TimelineBuilder(default_name=layout.table.name or None)
        self._hasher = xxhash.xxh3_128()
        self._statuses = FileStatusCache()
        self._previous_command: np.ndarray | None = None

    def count_batch(self, batch: RowBatch) -> None:
        """Add the notes and the row counts of `batch` to the result."""
        record = FileRecord.from_batch(batch)
        if record != FileRecord():
            merge_records(self._result.records, [(get_source_name(batch.file, self._root), record)])
        self._notes.update(batch.notes)
        self._notes.update(
            {
                f"skipped {reason}": count
                for reason, count in sum_counts(batch.dropped_rows, batch.excluded_rows).items()
            }
        )

    def stage_batch(self, batch: RowBatch) -> None:
        """Parse the rows of `batch`, and write them as one part in Arrow's IPC format, which needs no encoding."""
        layout = self._layout
        selection = layout.selection
        cell_parsing.check_commas(
            batch, [name for name in selection.signals if name not in selection.non_numeric_columns]
        )
        restarts = np.zeros(len(batch.rows), bool) if batch.restarts is None else batch.restarts
        seconds = np.full(len(batch.rows), np.nan) if batch.seconds is None else batch.seconds
        vectors = {name: self._parse_observation(batch, name) for name in layout.vectors}
        for array in (*vectors.values(), seconds):
            self._hasher.update(np.ascontiguousarray(array).data)
        table = to_table(vectors | {"time": seconds, "source_row": batch.rows})
        columns = {name: self._resolve_images(batch, column) for name, column in layout.images.items()}
        columns |= self._parse_actions(batch, restarts)
        for key, (name, data_type) in OUTCOME_COLUMNS.items():
            if key in batch.columns:
                columns[name] = batch.columns[key].cast(data_type, safe=False)
                self._result.outcome_columns.add(name)
        for name, column in columns.items():
            table = table.append_column(name, column)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        source_file = get_source_name(batch.file, self._root)
        data = self._directory.write_data_file(self._stem, "bin", sink.getvalue(), len(table))
        self._result.parts.append(StagedPart(source_file, data))
        if np.isfinite(seconds).any():
            start_times = [self._result.start_time, float(np.nanmin(seconds))]
            self._result.start_time = min(time for time in start_times if time is not None)
        self._timeline.add_batch(batch, source_file, seconds, restarts)

    def build_result(self) -> StagedTable:
        """Return the result for all the batches so far."""
        table = self._layout.table
        result = self._result
        result.timeline = self._timeline.build_timeline(self._layout.selection.settings.gap)
        result.notes = sum_counts(self._notes, table.notes)
        result.unused_streams = self._layout.list_unused_streams()
        result.scan_angles = {
            name: table.scan_angles[columns[0]]
            for name, columns in self._layout.vectors.items()
            if len(columns) == 1 and columns[0] in table.scan_angles
        }
        result.fingerprint = self._hasher.hexdigest()
        records = [
            *((file, FileRecord()) for file in table.files),
            *((file, FileRecord("skipped", reason)) for file, reason in table.skipped_files.items()),
            *((file, FileRecord.from_failure(file, problem)) for file, problem in table.failed_files.items()),
        ]
        merge_records(result.records, [(get_source_name(file, self._root), record) for file, record in records])
        return result

    def _parse_vector(self, batch: RowBatch, vector: str, columns: Sequence[str]) -> np.ndarray:
        """Return `columns` as (rows, components) in the order of `steps`, with NaN for an absent component."""
        lengths = [self._layout.lengths.get(name) for name in columns]
        for name, length in zip(columns, lengths, strict=True):
            if length:
                self._notes[f"scans resampled to {length}"] += cell_parsing.count_resampled_lists(
                    batch.columns[name], length
                )
        values = (
            cell_parsing.parse_numbers(batch, columns, lengths)
            if columns
            else np.empty((len(batch.rows), 0), np.float32)
        )
        indices = self._layout.component_indices.get(vector)
        if indices is None:
            return values
        if (indices < 0).any():
            values = np.column_stack([values, np.full(len(values), np.nan, np.float32)])
        return values[:, indices]

    def _parse_observation(self, batch: RowBatch, name: str) -> np.ndarray:
        values = self._parse_vector(batch, name, self._layout.vectors[name])
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            self._notes[f"masked missing values in {name}"] += int(np.isnan(values).sum())
            self._notes[f"masked infinite values in {name}"] += int(np.isinf(values).sum())
            values = np.where(np.isfinite(values), values, np.nan)
        promote_dtype(self._result.dtypes, name, values.dtype)
        return values

    def _resolve_images(self, batch: RowBatch, name: str | None) -> pa.Array:
        """Return the image column `name` with absolute paths, and add a sample of its content to the fingerprint."""
        if name is None:
            return pa.nulls(len(batch.rows), pa.large_binary())
        column, files = images.resolve_image_paths(batch, name, self._statuses)
        for file in files[:1] + files[1:][-1:]:
            with file.open() as stream:
                self._hasher.update(stream.read(FINGERPRINT_BYTES))
        if column.type == images.VIDEO_FRAME_TYPE:
            self._hasher.update(column.drop_null().field("seconds").to_numpy())
        elif not files:
            for image in column.drop_null():
                self._hasher.update(image.as_buffer())
        return column

    def _parse_actions(self, batch: RowBatch, restarts: np.ndarray) -> dict[str, pa.Array]:
        """Return the action as numbers, as labels, or as both while its kind is undecided."""
        layout = self._layout
        selection = layout.selection
        if layout.is_action_text:
            labels = cell_parsing.parse_labels(batch, selection.action[0])
            is_known = labels.is_valid().to_numpy(zero_copy_only=False)[:, None]
            held_labels = self._hold_commands(labels.to_numpy(zero_copy_only=False)[:, None], is_known, restarts)
            return {LABEL_COLUMN: self._record_labels(pa.array(held_labels[:, 0], pa.string(), from_pandas=True))}
        values = self._parse_vector(batch, ACTION, selection.action)
        if not values.shape[1]:
            return {}
        is_known = np.isfinite(values)
        commands = self._hold_commands(values, is_known, restarts)
        self._hasher.update(np.ascontiguousarray(commands).data)
        known_commands = np.nan_to_num(commands)
        # Integers are parsed as floats if some cells are empty.
        is_integer = values.dtype.kind == "i" or (not is_known.all() and (known_commands % 1 == 0).all())
        self._result.has_fractional_action |= not is_integer
        self._result.nonzero_action_components.update(np.flatnonzero(known_commands.any(axis=0)).tolist())
        promote_dtype(self._result.dtypes, ACTION, commands.dtype)
        columns = {ACTION: to_table({ACTION: commands})[ACTION]}
        if commands.shape[1] == 1 and (is_integer or selection.settings.action_kind == "named"):
            columns[LABEL_COLUMN] = self._record_labels(pa.array(commands[:, 0], from_pandas=True).cast(pa.string()))
        return columns

    def _record_labels(self, labels: pa.Array) -> pa.Array:
        """Add the distinct `labels` to the result, and return `labels`."""
        if len(self._result.labels) <= MAX_LABEL_COUNT:
            self._result.labels.update(labels.drop_null().unique()[: MAX_LABEL_COUNT + 1].to_pylist())
        self._hasher.update("\0".join(labels.fill_null("").to_pylist()).encode())
        return labels

    def _hold_commands(self, values: np.ndarray, is_known: np.ndarray, restarts: np.ndarray) -> np.ndarray:
        """Return the (rows, components) `values` with each known one held until the next, or the end of its trip.

        A component is NaN before its first known value in a trip.
        """
        if not is_known.all():
            no_command = np.full((1, values.shape[1]), np.nan, np.float32)
            previous_command = no_command if self._previous_command is None else self._previous_command
            row_indices = np.arange(len(values))[:, None]
            # Index -1 refers to the previous batch's last command, and index -2 to no command.
            source_indices = np.maximum.accumulate(np.where(is_known, row_indices, -1), axis=0)
            trip_starts = np.maximum.accumulate(np.where(restarts[:, None], row_indices, -1), axis=0)
            source_indices[source_indices < trip_starts] = -2
            values = np.take_along_axis(np.concatenate([values, no_command, previous_command]), source_indices, axis=0)
            is_missing = values != values
            self._notes["missing commands, for which the last stays in force"] += int((~is_known & ~is_missing).sum())
            self._notes["rows with a missing action"] += int(is_missing.any(axis=1).sum())
        self._previous_command = values[-1:]
        return values
