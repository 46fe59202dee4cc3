"""Minari datasets in Arrow or Parquet storage, presented with the same arrays as Minari's HDF5 storage.

Each episode is a table in a numbered directory. Its last row holds the final observation, and padding in the columns
that describe an action.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sensorimotor.sources.recordings.formats.array_tree.protocol import ArrayInfo
from sensorimotor.sources.recordings.formats.array_tree.source_table import open_array_table
from sensorimotor.sources.recordings.records import FileFormat, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

PADDED_COLUMNS = ("actions", "rewards", "terminations", "truncations")
STORAGE_FORMATS = ("arrow", "parquet")


class MinariTree:
    """The `ArrayTree` of a Minari data directory. It holds one episode in memory at a time."""

    def __init__(self, directory: StoragePath) -> None:
        self._directory = directory
        self._metadata = json.loads((directory / "metadata.json").read_text())
        self._file_name = f"part-0.{self._metadata['data_format']}"
        self._episode_ids = [name for name in directory.list_children()[1] if name.isdecimal()]
        self._cached_id: str | None = None
        self._cached_columns: dict[str, pa.ChunkedArray] = {}

    def list_arrays(self) -> dict[str, ArrayInfo]:
        row_shapes = _find_row_shapes(json.loads(self._metadata["observation_space"]), "observations")
        arrays = {}
        for episode_id in self._episode_ids:
            schema, row_count = self._read_schema(episode_id)
            for name, column in _flatten_structs(schema.empty_table()).items():
                length = row_count - 1 if name.partition("/")[0] in PADDED_COLUMNS else row_count
                arrays[f"episode_{episode_id}/{name}"] = _describe_column(column.type, length, row_shapes.get(name))
        return arrays

    def list_file_sizes(self) -> dict[StoragePath, int]:
        paths = [self._directory / episode_id / self._file_name for episode_id in sorted(self._episode_ids, key=int)]
        return {path: path.stat().st_size for path in (self._directory / "metadata.json", *paths)}

    def read_rows(self, array_path: str, start: int, stop: int) -> np.ndarray:
        episode_id, _, name = array_path.removeprefix("episode_").partition("/")
        if episode_id != self._cached_id:
            with self._open_episode(episode_id) as reader:
                table = reader.read(use_threads=False) if isinstance(reader, pq.ParquetFile) else reader.read_all()
            self._cached_columns = _flatten_structs(table)
            self._cached_id = episode_id
        column = self._cached_columns[name][start:stop].combine_chunks()
        if not pa.types.is_fixed_size_list(column.type):
            return column.to_numpy(zero_copy_only=False)
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)

    def read_attributes(self, group_path: str, names: Collection[str]) -> dict[str, Any]:
        return {}

    def _read_schema(self, episode_id: str) -> tuple[pa.Schema, int]:
        """Return the schema and the number of rows of an episode's table."""
        with self._open_episode(episode_id) as reader:
            if isinstance(reader, pq.ParquetFile):
                return reader.schema_arrow, reader.metadata.num_rows
            return reader.schema, sum(len(reader.get_batch(index)) for index in range(reader.num_record_batches))

    @contextmanager
    def _open_episode(self, episode_id: str) -> Iterator[Any]:
        """Yield the Parquet or Arrow IPC reader of an episode's table."""
        path = self._directory / episode_id / self._file_name
        try:
            with pa.memory_map(path.location) if path.is_local else path.open() as stream:
                yield pq.ParquetFile(stream) if path.suffix == ".parquet" else pa.ipc.open_file(stream)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{path} is not a readable Minari episode: {error}") from None


def _flatten_structs(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Return the leaf columns of `table`. The fields of a Dict or Tuple space are named PARENT/FIELD."""
    pending_columns = list(zip(table.column_names, table.columns, strict=True))
    columns = {}
    for name, column in pending_columns:
        if pa.types.is_struct(column.type):
            field_paths = [f"{name}/{field_name}" for field_name in column.type.names]
            pending_columns.extend(zip(field_paths, column.flatten(), strict=True))
        else:
            columns[name] = column
    return dict(sorted(columns.items()))


def _find_row_shapes(space: Mapping[str, Any], name: str) -> dict[str, tuple[int, ...]]:
    """Return the shape of each Box in the serialized Gymnasium `space`, by the column name under `name`."""
    if "subspaces" not in space:
        return {name: tuple(space["shape"])} if "shape" in space else {}
    subspaces = space["subspaces"]
    shapes: dict[str, tuple[int, ...]] = {}
    for key, subspace in subspaces.items() if isinstance(subspaces, Mapping) else enumerate(subspaces):
        shapes |= _find_row_shapes(subspace, f"{name}/{key}")
    return shapes


def _describe_column(column_type: pa.DataType, length: int, row_shape: tuple[int, ...] | None) -> ArrayInfo:
    """Return the array that a column of `length` rows stands for. A Box of `row_shape` is stored flattened."""
    if pa.types.is_fixed_size_list(column_type):
        shape = (length, *(row_shape or (column_type.list_size,)))
        return ArrayInfo(shape, np.dtype(column_type.value_type.to_pandas_dtype()))
    if pa.types.is_primitive(column_type) and not pa.types.is_temporal(column_type):
        return ArrayInfo((length,), np.dtype(column_type.to_pandas_dtype()))
    return ArrayInfo((length,), np.dtype(object))


@contextmanager
def open_minari_tree(directory: StoragePath) -> Iterator[MinariTree]:
    """Yield the arrays of the Minari data directory `directory`."""
    yield MinariTree(directory)


def is_minari_directory(directory: StoragePath, names: Sequence[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, holds Minari episodes in Arrow or Parquet storage."""
    if "metadata.json" in names and "0" in names:
        with suppress(ValueError, LookupError, TypeError, OSError):
            metadata = json.loads((directory / "metadata.json").read_text())
            return metadata["data_format"] in STORAGE_FORMATS and "type" in json.loads(metadata["observation_space"])
    return False


def open_minari_dataset(directory: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the table of the Minari data directory `directory`."""
    return [open_array_table(directory, open_minari_tree)]


FORMAT = FileFormat("Minari datasets", open_minari_dataset, matches_directory=is_minari_directory)
