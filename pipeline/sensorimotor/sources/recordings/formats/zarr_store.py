"""Zarr groups of format version 2 or 3, in a directory or a zip archive."""

import json
import math
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from sensorimotor.sources.recordings.formats.array_tree.protocol import MAX_BLOCK_BYTES, ArrayInfo
from sensorimotor.sources.recordings.formats.array_tree.source_table import open_array_table
from sensorimotor.sources.recordings.records import FileFormat, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra

METADATA_NAMES = (".zgroup", ".zarray", "zarr.json")
PICKLE_REASON = "it uses the pickle codec, and decoding it could run code; save it with another codec"


class ZarrTree:
    """The `ArrayTree` of a zarr group.

    `sizes` has the size in bytes of every key of the store, and `open_key` opens one. `file_sizes` has the sizes of
    the files that hold the keys.
    """

    def __init__(
        self,
        path: StoragePath,
        sizes: Mapping[str, int],
        open_key: Callable[[str], IO[bytes]],
        file_sizes: dict[StoragePath, int],
    ) -> None:
        from sensorimotor.sources.recordings.formats.zarr_adapter import ReadOnlyStore

        self._path = path
        self._sizes = sizes
        self._open_key = open_key
        self._file_sizes = file_sizes
        self._store = ReadOnlyStore(sizes, open_key)
        self._readers: dict[str, _ChunkReader] = {}

    def list_arrays(self) -> dict[str, ArrayInfo]:
        # Arrays are opened one by one, because zarr cannot list a group if any member has an unknown codec.
        arrays = {}
        for key in sorted(self._sizes):
            array_path, name = posixpath.split(key)
            if name == ".zarray" or (name == "zarr.json" and self._read_json(key).get("node_type") == "array"):
                arrays[array_path] = self._describe_array(array_path, self._read_json(key))
        if "" in arrays:
            raise InputError(f"{self._path} is a single zarr array; set source.path to a group of named arrays")
        return arrays

    def list_file_sizes(self) -> dict[StoragePath, int]:
        return self._file_sizes

    def read_rows(self, array_path: str, start: int, stop: int) -> np.ndarray:
        if array_path not in self._readers:
            # Evicting the readers of earlier episode groups bounds the memory of the cached blocks.
            self._readers = {path: reader for path, reader in self._readers.items() if not reader.is_exhausted}
            self._readers[array_path] = _ChunkReader(self._open_array(array_path))
        try:
            return self._readers[array_path].read_rows(start, stop)
        except Exception as error:  # Each codec raises its own exception type for a corrupt chunk.
            raise InputError(f"{self._path}: {array_path} has a chunk that cannot be decoded: {error}") from None

    def read_attributes(self, group_path: str, names: Collection[str]) -> dict[str, Any]:
        attributes = self._read_json(posixpath.join(group_path, ".zattrs"))
        attributes |= self._read_json(posixpath.join(group_path, "zarr.json")).get("attributes") or {}
        return {name: value for name, value in attributes.items() if name in names}

    def _read_json(self, key: str) -> dict[str, Any]:
        """Return the JSON object stored under `key`, or an empty dict if there is no such key."""
        if key not in self._sizes:
            return {}
        try:
            with self._open_key(key) as stream:
                return dict(json.load(stream))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._path} is not a readable zarr store: {key} is invalid: {error}") from None

    def _open_array(self, array_path: str) -> Any:
        import zarr

        zarr_format = 3 if f"{array_path}/zarr.json" in self._sizes else 2
        return zarr.open_array(self._store, path=array_path, mode="r", zarr_format=zarr_format)  # type: ignore[arg-type]

    def _describe_array(self, array_path: str, metadata: Mapping[str, Any]) -> ArrayInfo:
        """Return the shape and dtype of the array with `metadata`, or the reason why it cannot be read."""
        codecs = json.dumps([metadata.get(key) for key in ("compressor", "filters", "codecs")])
        if "pickle" in codecs.lower():
            return ArrayInfo.from_problem(PICKLE_REASON, is_blocking=True)
        try:
            array = self._open_array(array_path)
        except (ValueError, KeyError, TypeError, ImportError) as error:
            return ArrayInfo.from_problem(f"its codec or data type is not available to zarr: {error}")
        chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        if chunk_bytes > MAX_BLOCK_BYTES:
            problem = f"its chunks have {chunk_bytes:,} bytes, and the limit is {MAX_BLOCK_BYTES:,}; rechunk it"
            return ArrayInfo.from_problem(problem, is_blocking=True)
        return ArrayInfo(array.shape, array.dtype)


class _ChunkReader:
    """Reads rows of a zarr array up to a chunk boundary and caches them, so that each chunk is decoded once."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self._start = 0
        self._rows: np.ndarray | None = None
        self.is_exhausted = False

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        """Return the rows from `start` up to `stop`."""
        array = self._array
        if not array.shape:
            return np.asarray(array[...]).reshape(1)
        # An observation array may have one more row than is ever requested.
        self.is_exhausted = stop >= array.shape[0] - 1
        if self._rows is None or start < self._start or stop > self._start + len(self._rows):
            block_stop = math.ceil(stop / array.chunks[0]) * array.chunks[0]
            if (block_stop - start) * math.prod(array.shape[1:]) * array.dtype.itemsize > MAX_BLOCK_BYTES:
                block_stop = stop
            self._start = start
            self._rows = np.asarray(array[start:block_stop])
        return self._rows[start - self._start : stop - self._start]


def _list_key_sizes(directory: StoragePath, prefix: str = "") -> dict[str, int]:
    """Return the size of every file under `directory`, by its relative path after `prefix`."""
    files, directory_names = directory.list_children()
    sizes = {prefix + name: status.st_size for name, status in files.items()}
    for name in directory_names:
        sizes |= _list_key_sizes(directory / name, f"{prefix}{name}/")
    return sizes


def _find_root_prefix(member_names: Sequence[str]) -> str | None:
    """Return the prefix of the outermost zarr node among a zip archive's `member_names`, or None if there is none."""
    prefixes = [
        name.removesuffix(posixpath.basename(name))
        for name in member_names
        if posixpath.basename(name) in METADATA_NAMES
    ]
    if not prefixes:
        return None
    common_path = posixpath.commonpath([prefix.strip("/") for prefix in prefixes])
    return f"{common_path}/" if common_path else ""


@contextmanager
def open_zarr_tree(path: StoragePath) -> Iterator[ZarrTree]:
    """Yield the arrays of the zarr directory or zip archive at `path`."""
    require_extra("zarr", "zarr", f"reading {path}")
    if path.is_dir():
        sizes = _list_key_sizes(path)
        yield ZarrTree(path, sizes, lambda key: (path / key).open(), {path / key: sizes[key] for key in sorted(sizes)})
        return
    try:
        with path.open() as stream, zipfile.ZipFile(stream) as archive:
            prefix = _find_root_prefix(archive.namelist())
            if prefix is None:
                raise InputError(f"{path} is not a readable zarr store: it has no .zgroup or zarr.json")
            entries = [entry for entry in archive.infolist() if entry.filename.startswith(prefix)]
            sizes = {entry.filename.removeprefix(prefix): entry.file_size for entry in entries}
            yield ZarrTree(path, sizes, lambda key: archive.open(prefix + key), {path: path.stat().st_size})
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a readable zarr store: {error}") from None


def is_zarr_directory(directory: StoragePath, names: Sequence[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, is a zarr node."""
    return any(name in names for name in METADATA_NAMES)


def is_zarr_archive(path: StoragePath) -> bool:
    """Return whether `path` is a zip archive that holds a zarr node."""
    if path.name.lower().endswith(".zip"):
        with suppress(zipfile.BadZipFile, OSError), path.open() as stream, zipfile.ZipFile(stream) as archive:
            return _find_root_prefix(archive.namelist()) is not None
    return False


def open_zarr(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the table of the zarr group at `path`."""
    return [open_array_table(path, open_zarr_tree)]


FORMAT = FileFormat(
    "zarr", open_zarr, suffixes=(".zarr.zip",), matches_file=is_zarr_archive, matches_directory=is_zarr_directory
)
