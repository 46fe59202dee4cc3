"""Parquet tables, including the self-describing ones that `save_recording` writes."""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sensorimotor.sources.recordings.records import (
    BATCH_BYTES,
    ColumnSelection,
    FileFormat,
    RowBatch,
    SourceTable,
    normalize_name,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

ROLES_METADATA_KEY = b"sensorimotor"
"""The key, in a file's metadata, of the source settings that give each column its role."""
MAX_BATCH_ROWS = 250_000


def open_parquet_table(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the one table in the Parquet file at `path`."""
    with open_parquet_file(path) as file:
        schema = file.schema_arrow
    roles = json.loads((schema.metadata or {}).get(ROLES_METADATA_KEY, "{}"))
    names = [normalize_name(name) for name in schema.names]
    return [SourceTable(path, names, functools.partial(_read_selection, path), [path], roles, is_plain=True)]


FORMAT = FileFormat("Parquet", open_parquet_table, suffixes=(".parquet", ".pq"))


@contextmanager
def open_parquet_file(path: StoragePath) -> Iterator[pq.ParquetFile]:
    """Open the Parquet file at `path`. Damage that is found while it is open raises InputError."""
    with path.open() as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def read_columns(path: StoragePath, names: Sequence[str]) -> Iterator[RowBatch]:
    """Yield the columns with the normalized `names` from the file at `path`, in batches of about BATCH_BYTES."""
    with open_parquet_file(path) as file:
        stored_names = {normalize_name(name): name for name in file.schema_arrow.names}
        total_bytes = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        batch_row_count = int(np.clip(BATCH_BYTES * file.metadata.num_rows / max(total_bytes, 1), 1, MAX_BATCH_ROWS))
        first_row = 1
        for batch in file.iter_batches(
            batch_row_count, columns=[stored_names[name] for name in names], use_threads=False
        ):
            columns = {name: _convert_to_basic_type(batch[stored_names[name]]) for name in names}
            yield RowBatch(path, first_row + np.arange(len(batch)), columns)
            first_row += len(batch)


def _read_selection(path: StoragePath, selection: ColumnSelection) -> Iterator[RowBatch]:
    return read_columns(path, selection.columns)


def _convert_to_basic_type(column: pa.Array) -> pa.Array:
    """Return `column` without dictionary encoding or an extension type, and a Hugging Face image as its bytes."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_struct(column.type) and "bytes" in column.type.names:
        return column.flatten()[column.type.get_field_index("bytes")]
    if pa.types.is_fixed_size_binary(column.type):
        return column.cast(pa.large_binary())
    return column.cast(pa.string()) if pa.types.is_large_string(column.type) else column
