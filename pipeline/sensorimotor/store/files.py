"""Files and directories on a disk or on S3, through pyarrow's filesystems.

Every write is atomic. A data file has its checksum in its name, so two writers cannot overwrite each other with
different bytes, and a reader needs only the name to detect corruption.
"""

import io
import json
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pyarrow import fs

from sensorimotor.store import s3
from sensorimotor_actors.atomic_files import is_disk_full
from sensorimotor_actors.errors import InputError

DATA_FILE_PATTERN = re.compile(r"(?P<stem>[\w-]+)\.(?P<digest>[0-9a-f]{16})\.(?P<extension>parquet|npz|pt|bin)")
TEMPORARY_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.tmp")
CACHE_DIRECTORY = "cache"
"""The store's directory of content-addressed files, which `clean --cache` deletes and their writers recompute."""
BUFFER_BYTES = 2**20
PARQUET_TRAILER_BYTES = 8
"""A Parquet file ends with the 4-byte length of its footer and a 4-byte magic number."""
LOCAL_FILESYSTEM = fs.LocalFileSystem()


class StoreError(OSError):
    """The store could not be read or written."""


class StoreFullError(StoreError):
    """The store's disk has no free space."""


class CorruptFileError(StoreError):
    """A data file is missing or fails its checksum. It has been deleted, so that its stage is rebuilt."""


@dataclass(frozen=True)
class DataFile:
    """A file named `STEM.CHECKSUM.EXTENSION`, of `size` bytes. `row_count` is None unless it is a table."""

    name: str
    size: int
    row_count: int | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def stem(self) -> str:
        return self.name.split(".")[0]

    @property
    def base_name(self) -> str:
        """The stem without a part number: `steps` for the stem `steps-000012`."""
        return self.stem.split("-")[0]


def compute_digest(data: Any) -> str:
    """Return the 64-bit XXH3 hash of the bytes-like `data`, as 16 hexadecimal digits."""
    return xxhash.xxh3_64_hexdigest(data)


@dataclass(frozen=True)
class StoragePath:
    """A file or directory on a disk or on S3. It holds no connection or credentials, so it can be sent to a worker.

    The methods that rosbags calls on a path have the names that `pathlib` gives them, and raise plain OSError. The
    methods that take a file's `name` treat this path as a directory of the store, and raise StoreError.
    """

    location: str  # An absolute path, or s3://BUCKET/KEY.
    options: str = ""  # The URI's query string.

    @classmethod
    def from_uri(cls, text: str) -> StoragePath:
        """Return the path for `text`, which is an absolute path or an `s3://` URI with an optional query string."""
        if not s3.is_uri(text):
            return cls(text)
        return cls(s3.strip_options(text), text.partition("?")[2])

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: Any) -> StoragePath:
        if self.is_local:
            return StoragePath(os.path.join(self.location, name))
        return StoragePath("s3://" + posixpath.normpath(f"{self._key}/{name}"), self.options)

    @property
    def uri(self) -> str:
        """The text that `from_uri` turns into this path, with the S3 options that `str` omits."""
        return f"{self.location}?{self.options}" if self.options else self.location

    @property
    def is_local(self) -> bool:
        return not s3.is_uri(self.location)

    @property
    def name(self) -> str:
        return posixpath.basename(self.location)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> StoragePath:
        return StoragePath(posixpath.dirname(self.location), self.options)

    @property
    def filesystem(self) -> fs.FileSystem:
        """The pyarrow filesystem, which attempts each request once."""
        return self._get_filesystem(max_attempts=1)

    @property
    def retrying_filesystem(self) -> fs.FileSystem:
        """The pyarrow filesystem for a library that makes its own requests. It retries transient S3 errors."""
        return self._get_filesystem(s3.MAX_REQUEST_ATTEMPTS)

    @property
    def _key(self) -> str:
        return self.location.removeprefix("s3://")

    def _get_filesystem(self, max_attempts: int) -> fs.FileSystem:
        if self.is_local:
            return LOCAL_FILESYSTEM
        bucket = self._key.partition("/")[0]
        return s3.get_filesystem(f"s3://{bucket}?{self.options}", max_attempts)

    def get_filesystem_path(self, name: str = "") -> str:
        """Return this path, or that of its child `name`, in the form that `filesystem` takes."""
        return f"{self._key.rstrip('/')}/{name}".rstrip("/")

    def get_relative_path(self, root: StoragePath) -> str:
        """Return this path relative to the directory `root`, or its name if it is not inside `root`."""
        prefix = root.location.rstrip("/") + "/"
        return self.location.removeprefix(prefix) if self.location.startswith(prefix) else self.name

    def exists(self) -> bool:
        return os.path.exists(self.location) if self.is_local else self._get_info().type != fs.FileType.NotFound

    def is_dir(self) -> bool:
        return os.path.isdir(self.location) if self.is_local else self._get_info().type == fs.FileType.Directory

    def stat(self) -> Any:
        return os.stat(self.location) if self.is_local else _to_stat_result(self._get_info())

    def _get_info(self) -> fs.FileInfo:
        return s3.call_with_retry(lambda: self.filesystem.get_file_info(self._key))

    def list_children(self) -> tuple[dict[str, Any], list[str]]:
        """Return each file's `stat` result by name, and the subdirectories' names. A missing directory has neither."""
        if not self.is_local:
            selector = fs.FileSelector(self._key, allow_not_found=True)
            infos = s3.call_with_retry(lambda: self.filesystem.get_file_info(selector))
            files = {info.base_name: _to_stat_result(info) for info in infos if info.is_file}
            return files, [info.base_name for info in infos if not info.is_file]
        entries = list(os.scandir(self.location)) if self.is_dir() else []
        files = {entry.name: entry.stat() for entry in entries if entry.is_file()}
        return files, [entry.name for entry in entries if entry.is_dir()]

    def open(self, mode: str = "rb", *_: Any, **__: Any) -> IO[bytes]:
        """Open this file for binary reading, whatever the arguments are."""
        if self.is_local:
            return open(self.location, "rb")
        return io.BufferedReader(self.retrying_filesystem.open_input_file(self._key), BUFFER_BYTES)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_text(self, *_: Any, **__: Any) -> str:
        return self.read_bytes().decode("utf-8-sig")

    def _send_request[Result](self, operation: str, request: Callable[[], Result]) -> Result:
        """Call `request` with retries. An OSError but FileNotFoundError becomes a StoreError naming `operation`."""
        try:
            return s3.call_with_retry(request)
        except FileNotFoundError:
            raise
        except OSError as error:
            if is_disk_full(error):
                raise StoreFullError(
                    f"cannot {operation} {self}: the disk is full. Free some space, for example with "
                    "`sensorimotor clean`; the same command then resumes."
                ) from None
            raise StoreError(
                f"cannot {operation} {self}: {error}. Once that is fixed, the same command resumes."
            ) from None

    def list_entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        """Return the files and subdirectories of this directory. A missing directory has none."""
        selector = fs.FileSelector(self.get_filesystem_path(), allow_not_found=True, recursive=recursive)
        with suppress(FileNotFoundError):  # Another job may be deleting the directory.
            return self._send_request("list", lambda: self.filesystem.get_file_info(selector))
        return []

    def list_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each file in this directory, by name."""
        return {entry.base_name: entry.size for entry in self.list_entries() if entry.is_file}

    def list_directories(self) -> list[str]:
        """Return the sorted names of this directory's subdirectories."""
        return sorted(entry.base_name for entry in self.list_entries() if entry.type == fs.FileType.Directory)

    def read_file(self, name: str, start: int = 0, size: int | None = None) -> pa.Buffer:
        """Return `size` bytes of the file `name` from the offset `start`, or with no `size` all that follow it."""

        def read_range() -> pa.Buffer:
            with self.filesystem.open_input_file(self.get_filesystem_path(name)) as file:
                file.seek(min(start, file.size()))
                return file.read_buffer(file.size() - file.tell() if size is None else size)

        return self._send_request("read", read_range)

    def write_file(self, name: str, data: Any) -> None:
        """Create or replace the file `name` atomically, with the bytes-like `data`."""
        write = self._write_and_rename if self.is_local else self._write_directly  # An S3 upload is already atomic.
        self._send_request("write to", lambda: write(name, data))

    def _write_directly(self, name: str, data: Any) -> None:
        with self.filesystem.open_output_stream(self.get_filesystem_path(name), compression=None) as file:
            file.write(data)

    def _write_and_rename(self, name: str, data: Any) -> None:
        temporary_name = f".{uuid.uuid4().hex}.tmp"
        self.filesystem.create_dir(self.get_filesystem_path())
        try:
            self._write_directly(temporary_name, data)
            self.filesystem.move(self.get_filesystem_path(temporary_name), self.get_filesystem_path(name))
        except BaseException:
            with suppress(OSError):
                self.delete_file(temporary_name)
            raise

    def delete_file(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        with suppress(FileNotFoundError):
            self._send_request("delete from", lambda: self.filesystem.delete_file(self.get_filesystem_path(name)))

    def delete_if_empty(self) -> None:
        """Delete this directory if it contains no file at any depth."""
        if not any(entry.is_file for entry in self.list_entries(recursive=True)):
            with suppress(FileNotFoundError):
                self._send_request("delete from", lambda: self.filesystem.delete_dir(self.get_filesystem_path()))

    def read_json(self, name: str) -> Any:
        """Return the parsed content of the file `name`, or None if it is missing or corrupt.

        An S3 read requests the size and then that many bytes, so a file that is replaced in between is returned
        truncated. The file is therefore corrupt only if two consecutive reads return the same invalid text.
        """
        previous_text = None
        with suppress(FileNotFoundError):
            while (text := self.read_file(name).to_pybytes()) != previous_text:
                with suppress(ValueError):
                    return json.loads(text)
                previous_text = text
        return None

    def write_json(self, name: str, value: Any) -> None:
        """Write `value` to the file `name` as JSON."""
        self.write_file(name, json.dumps(value, indent=1).encode())

    def write_data_file(self, stem: str, extension: str, data: Any, row_count: int | None = None) -> DataFile:
        """Write the bytes-like `data` as `stem`.CHECKSUM.`extension`, and return the file's manifest entry."""
        file = DataFile(f"{stem}.{compute_digest(data)}.{extension}", len(data), row_count)
        self.write_file(file.name, data)
        return file

    def read_data_file(self, file: DataFile) -> pa.Buffer:
        """Return the content of `file`. If it fails its checksum, delete it and raise CorruptFileError."""
        return self.read_data_range(file, 0, None, checksum=file.name.split(".")[1])

    def read_data_range(self, file: DataFile, start: int, size: int | None, checksum: str) -> pa.Buffer:
        """Return `size` bytes of `file` from `start`. Unless they match `checksum`, delete the file and raise."""
        with suppress(FileNotFoundError):
            data = self.read_file(file.name, start, size)
            if compute_digest(data) == checksum:
                return data
        self.delete_file(file.name)
        raise CorruptFileError(f"{self}/{file.name} is missing or corrupt")

    def write_table(self, stem: str, table: pa.Table) -> DataFile:
        """Write `table` as a Parquet data file, and return the file's manifest entry."""
        return self.write_data_file(stem, "parquet", encode_parquet(table), len(table))

    def read_table(self, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
        """Return `columns`, or all columns, of the Parquet data file `file`."""
        return decode_parquet(self.read_data_file(file), columns)

    def read_batches(self, file: DataFile, columns: Sequence[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of `file`, `batch_size` rows at a time, for a table too large to decode at once."""
        parquet_file = pq.ParquetFile(pa.BufferReader(self.read_data_file(file)))
        return parquet_file.iter_batches(batch_size, columns=columns, use_threads=False)

    def list_data_files(self) -> dict[str, DataFile]:
        """Return the data files in this directory by stem, to resume from. A truncated table is omitted."""
        files = {}
        for name, size in sorted(self.list_file_sizes().items()):
            if match := DATA_FILE_PATTERN.fullmatch(name):
                with suppress(CorruptFileError, FileNotFoundError):
                    row_count = self._read_row_count(name, size) if match["extension"] == "parquet" else None
                    files[match["stem"]] = DataFile(name, size, row_count)
        return files

    def _read_row_count(self, name: str, size: int) -> int:
        """Return the row count in the footer of the Parquet file `name`, which has `size` bytes.

        The footer is parsed from memory, so that a failed request cannot be mistaken for corruption.
        """
        trailer_offset = max(size - PARQUET_TRAILER_BYTES, 0)
        footer_size = int.from_bytes(self.read_file(name, trailer_offset, 4).to_pybytes(), "little")
        footer = self.read_file(name, max(trailer_offset - footer_size, 0))
        try:
            return pq.read_metadata(pa.BufferReader(footer)).num_rows
        except pa.ArrowInvalid, OSError:
            raise CorruptFileError(f"{self}/{name} is corrupt") from None


def open_store(location: str | Path) -> StoragePath:
    """Return the store at the path or `s3://` URI `location`. An invalid URI raises InputError."""
    location = str(location)
    if "://" not in location:
        return StoragePath(os.path.abspath(os.path.expanduser(location)))
    s3.check_uri(location, "the store")
    store = StoragePath.from_uri(location)
    try:
        s3.call_with_retry(lambda: store.filesystem)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot open the store {store}: {error}") from None
    return store


def encode_parquet(table: pa.Table) -> pa.Buffer:
    """Return `table` as Parquet. Integer columns are delta-encoded, which is smaller and faster than compression."""
    encodings = {field.name: "DELTA_BINARY_PACKED" for field in table.schema if pa.types.is_integer(field.type)}
    compression = "none" if len(encodings) == table.num_columns else "zstd"
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression=compression, use_dictionary=False, write_statistics=False, column_encoding=encodings
    )
    return sink.getvalue()


def decode_parquet(data: pa.Buffer, columns: Sequence[str] | None = None) -> pa.Table:
    """Return `columns`, or all columns, of the Parquet file in `data`."""
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def _to_stat_result(info: fs.FileInfo) -> Any:
    """Return the size and times of the S3 object `info`, under the attribute names of `os.stat_result`."""
    if not info.is_file:
        raise FileNotFoundError(2, "No such object", info.path)
    return SimpleNamespace(st_size=info.size, st_mtime_ns=info.mtime_ns, st_ctime_ns=info.mtime_ns)


class FileStatusCache:
    """Returns `stat` results from one listing of each S3 directory, instead of one request for each file."""

    def __init__(self) -> None:
        self._listings: dict[StoragePath, dict[str, Any]] = {}

    def get_status(self, file: StoragePath) -> Any:
        """Return the `stat` result of `file`, or None if there is no such file."""
        if file.is_local:
            return file.stat() if os.path.isfile(file.location) else None
        if file.parent not in self._listings:
            self._listings[file.parent] = file.parent.list_children()[0]
        return self._listings[file.parent].get(file.name)
