"""NumPy .npz archives. Arrays are streamed from the archive, and pickled objects are never loaded."""

import math
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from sensorimotor.sources.recordings.formats.array_tree.protocol import MAX_BLOCK_BYTES, ArrayInfo
from sensorimotor.sources.recordings.formats.array_tree.source_table import open_array_table
from sensorimotor.sources.recordings.records import FileFormat, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

PICKLE_REASON = "it holds pickled Python objects, and loading them could run code; save it as a numeric or string array"


@dataclass
class _Member:
    """An open .npy member of an archive."""

    stream: IO[bytes]
    info: ArrayInfo
    data_offset: int = 0
    is_fortran_order: bool = False
    cached_values: np.ndarray | None = None


class NpzTree:
    """The `ArrayTree` of an .npz archive. A member's name, without .npy, is its path."""

    def __init__(self, path: StoragePath, archive: zipfile.ZipFile, exit_stack: ExitStack) -> None:
        self._path = path
        self._archive = archive
        self._exit_stack = exit_stack
        self._entries = {
            entry.filename.removesuffix(".npy").strip("/"): entry for entry in archive.infolist() if not entry.is_dir()
        }
        self._members: dict[str, _Member] = {}

    def list_arrays(self) -> dict[str, ArrayInfo]:
        infos = {}
        for array_path, entry in self._entries.items():
            with self._archive.open(entry) as stream:
                infos[array_path] = _read_header(stream, entry).info
        return infos

    def list_file_sizes(self) -> dict[StoragePath, int]:
        return {self._path: self._path.stat().st_size}

    def read_rows(self, array_path: str, start: int, stop: int) -> np.ndarray:
        # The stream stays open, because a compressed member can only be read efficiently in sequence.
        if array_path not in self._members:
            entry = self._entries[array_path]
            self._members[array_path] = _read_header(self._exit_stack.enter_context(self._archive.open(entry)), entry)
        member = self._members[array_path]
        info = member.info
        if member.is_fortran_order:
            if member.cached_values is None:
                flat_values = np.frombuffer(member.stream.read(), info.dtype, math.prod(info.shape))
                member.cached_values = flat_values.reshape(info.shape, order="F")
            return member.cached_values[start:stop]
        member.stream.seek(member.data_offset + start * info.row_bytes)
        data = member.stream.read((stop - start) * info.row_bytes)
        return np.frombuffer(data, info.dtype).reshape(stop - start, *info.shape[1:])

    def read_attributes(self, group_path: str, names: Collection[str]) -> dict[str, Any]:
        return {}


def _read_header(stream: IO[bytes], entry: zipfile.ZipInfo) -> _Member:
    """Parse the .npy header at the start of `stream`, and check it against the size of the archive's `entry`."""
    if not entry.filename.endswith(".npy"):
        return _Member(stream, ArrayInfo.from_problem("it is not a .npy array"))
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        return _Member(stream, ArrayInfo.from_problem(PICKLE_REASON, is_blocking=True))
    declared_bytes = math.prod(shape) * dtype.itemsize
    stored_bytes = entry.file_size - stream.tell()
    if declared_bytes > stored_bytes:
        raise ValueError(f"{entry.filename} declares the shape {shape}, but holds only {stored_bytes:,} bytes")
    if is_fortran_order and declared_bytes > MAX_BLOCK_BYTES:
        problem = f"it is in Fortran order and exceeds {MAX_BLOCK_BYTES:,} bytes; save it in C order"
        return _Member(stream, ArrayInfo.from_problem(problem, is_blocking=True))
    return _Member(stream, ArrayInfo(shape, dtype), stream.tell(), is_fortran_order)


@contextmanager
def open_npz_tree(path: StoragePath) -> Iterator[NpzTree]:
    """Yield the arrays of the archive at `path`. A corrupt archive raises an InputError that names it."""
    with path.open() as stream, ExitStack() as exit_stack:
        try:
            yield NpzTree(path, exit_stack.enter_context(zipfile.ZipFile(stream)), exit_stack)
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is not a readable npz archive: {error}") from None


def open_npz(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the table of the .npz archive at `path`."""
    return [open_array_table(path, open_npz_tree)]


FORMAT = FileFormat("npz", open_npz, suffixes=(".npz",))
