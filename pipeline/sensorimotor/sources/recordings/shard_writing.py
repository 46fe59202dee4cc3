"""The second pass over a recording: staged rows become shards of steps, and their images are decoded."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.discovery.table_layout import ACTION
from sensorimotor.sources.recordings.staging import LABEL_COLUMN, OUTCOME_COLUMNS, StagedPart, read_staged_part
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.steps import format_shard_stem
from sensorimotor_actors.episodes import Spec, to_numpy, to_table

SHARD_BYTES = 32_000_000
MAX_IMAGE_SHARD_ROWS = 2_000
MAX_EPISODE_BYTES = 200_000_000
"""An episode never spans shards, so a larger one is split."""


@dataclass(frozen=True)
class Shard:
    """The whole episodes that form one file of `steps`."""

    number: int
    first_episode: int
    episode_lengths: np.ndarray
    parts: Sequence[StagedPart]  # The parts that hold its rows.
    first_row: int  # The index of its first row in the first of `parts`.

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys([self.parts[0].source_file, self.parts[-1].source_file]))


def estimate_row_bytes(spec: Spec) -> int:
    """Return the approximate size in memory of one step of `spec`."""
    return 16 + sum(math.prod(sense.shape) * (1 if sense.kind == "image" else 8) for sense in spec.senses)


def plan_shards(episode_lengths: np.ndarray, parts: Sequence[StagedPart], spec: Spec) -> list[Shard]:
    """Return shards of about SHARD_BYTES for the episodes, whose rows are those of `parts` in order."""
    rows_per_shard = max(SHARD_BYTES // estimate_row_bytes(spec), 1)
    if spec.has_images:
        rows_per_shard = min(rows_per_shard, MAX_IMAGE_SHARD_ROWS)
    episode_offsets = np.append(0, np.cumsum(episode_lengths))
    part_offsets = np.append(0, np.cumsum([part.data.row_count or 0 for part in parts]))
    first_episodes = np.flatnonzero(np.diff(episode_offsets[:-1] // rows_per_shard, prepend=-1)).tolist()
    shards = []
    for number, (first, stop) in enumerate(itertools.pairwise([*first_episodes, len(episode_lengths)])):
        first_part = np.searchsorted(part_offsets, episode_offsets[first], side="right") - 1
        stop_part = np.searchsorted(part_offsets, episode_offsets[stop], side="left")
        first_row = int(episode_offsets[first] - part_offsets[first_part])
        shards.append(Shard(number, first, episode_lengths[first:stop], parts[first_part:stop_part], first_row))
    return shards


@dataclass(frozen=True)
class ShardWriter:
    """Writes shards in the schema of `spec`. It is sent to the workers."""

    output_directory: StoragePath
    staging_directory: StoragePath
    root: StoragePath  # The directory that `source_file` is relative to.
    spec: Spec
    dtypes: Mapping[str, str]
    action_components: Sequence[int]  # The indices of the staged action's components that are kept.
    outcome_columns: Collection[str]

    def write_shard(self, shard: Shard) -> tuple[DataFile, Counter[str]]:
        """Write `shard`, and return its file and the number of missing images of each observation."""
        lengths = shard.episode_lengths
        row_count = int(lengths.sum())
        tables = []
        offset = shard.first_row
        remaining_count = row_count
        for part in shard.parts:
            staged_rows = read_staged_part(self.staging_directory, part).slice(offset, remaining_count)
            tables.append(self._convert_rows(staged_rows, part.source_file))
            offset = 0
            remaining_count -= len(staged_rows)
        episodes = np.repeat(shard.first_episode + np.arange(len(lengths)), lengths)
        steps = (np.arange(row_count) - np.repeat(np.cumsum(lengths) - lengths, lengths)).astype(np.int32)
        table = pa.concat_tables(tables).add_column(0, "step", [steps]).add_column(0, "episode", [episodes])
        image_names = [sense.name for sense in self.spec.senses if sense.kind == "image"]
        missing_counts = Counter({name: table[name].null_count for name in image_names})
        return self.output_directory.write_table(format_shard_stem(shard.number), table), missing_counts

    def _convert_rows(self, staged_rows: pa.Table, source_file: str) -> pa.Table:
        """Return `staged_rows`, from `source_file`, with the columns and types of `steps`."""
        row_count = len(staged_rows)
        staged_names = staged_rows.column_names
        columns = {"time": staged_rows["time"]}
        for sense in self.spec.senses:
            if sense.kind == "image":
                size = (sense.shape[0], sense.shape[1])
                column = staged_rows[sense.name].combine_chunks()
                columns[sense.name] = images.decode_image_column(column, size, self.root / source_file, sense.name)
            else:
                columns[sense.name] = _cast_vectors(staged_rows[sense.name], self.dtypes[sense.name])
        action = self.spec.action
        if action.kind == "named":
            labels = staged_rows[LABEL_COLUMN] if LABEL_COLUMN in staged_names else pa.nulls(row_count, pa.string())
            columns[ACTION] = pc.index_in(labels, pa.array(action.names))
        elif action.names:
            dtype = np.promote_types(self.dtypes[ACTION], np.float32).name
            columns[ACTION] = _cast_vectors(staged_rows[ACTION], dtype, self.action_components)
        for name, data_type in OUTCOME_COLUMNS.values():
            if name in self.outcome_columns:
                columns[name] = staged_rows[name] if name in staged_names else pa.nulls(row_count, data_type)
        columns["source_row"] = staged_rows["source_row"]
        columns["source_file"] = pa.repeat(source_file, row_count)
        return pa.table(columns)


def _cast_vectors(column: pa.ChunkedArray, dtype: str, components: Sequence[int] | None = None) -> pa.ChunkedArray:
    """Return the scalars or fixed-size lists in `column` as `dtype`, with only the indices `components` if given."""
    is_list = pa.types.is_fixed_size_list(column.type)
    element_type = column.type.value_type if is_list else column.type
    has_all_components = components is None or len(components) == (column.type.list_size if is_list else 1)
    if has_all_components and element_type == pa.from_numpy_dtype(np.dtype(dtype)):
        return column
    values = to_numpy(column) if components is None else to_numpy(column)[:, components]
    return to_table({"values": values.astype(dtype, copy=False)})["values"]
