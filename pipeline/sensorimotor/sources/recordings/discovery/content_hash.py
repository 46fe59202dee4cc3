"""Content hashes of a recording's files, which key its stage and its cached rows."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import xxhash

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.discovery.table_layout import TableLayout
from sensorimotor.store.files import FileStatusCache, StoragePath, compute_digest
from sensorimotor_actors.errors import InputError

MIN_FILE_AGE_SECONDS = 2
"""A hash is cached only for a file of this age, since two changes within one clock tick have the same signature."""
UNREADABLE = "unreadable"


@dataclass(frozen=True)
class FileHashes:
    """The state of some files when a run was planned."""

    root: StoragePath
    hashes: dict[StoragePath, str]
    signatures: dict[StoragePath, str]  # Each file's size and times.
    sizes: dict[StoragePath, int]

    def compute_identity(self, files: Iterable[StoragePath], other_names: Iterable[str] = ()) -> str:
        """Return a hash of `other_names`, and of the relative paths and the contents of `files`."""
        lines = [*(file.get_relative_path(self.root) + self.hashes[file] for file in files), *other_names]
        return compute_digest("\n".join(lines).encode(errors="surrogateescape"))

    def count_bytes(self, files: Iterable[StoragePath]) -> int:
        return sum(self.sizes[file] for file in files)

    def list_changed_files(self, files: Iterable[StoragePath]) -> list[StoragePath]:
        """Return those `files` that have changed since they were hashed."""
        statuses = FileStatusCache()
        return [file for file in files if _format_signature(statuses.get_status(file)) != self.signatures[file]]


def hash_files(files: Iterable[StoragePath], root: StoragePath, store: StoragePath) -> FileHashes:
    """Return the hashes of `files`, which belong to the recording at `root`.

    A local file's hash is cached in `store` by its signature. An object on S3 is identified by its signature alone.
    """
    cache_directory = store / "hashes"
    cache_name = f"{compute_digest(root.location.encode(errors='surrogateescape'))}.json"
    cached_hashes: dict[str, str] = {}
    with suppress(OSError):
        cached_hashes = cache_directory.read_json(cache_name) or {}
    statuses = FileStatusCache()
    result = FileHashes(root, {}, {}, {})
    cacheable_hashes = {}
    for file in dict.fromkeys(files):
        status = statuses.get_status(file)
        signature = _format_signature(status)
        result.signatures[file] = signature
        result.sizes[file] = status.st_size if status else 0
        result.hashes[file] = signature
        if status and file.is_local:
            cache_key = f"{file}:{signature}"
            result.hashes[file] = cached_hashes.get(cache_key) or _hash_file(file)
            is_settled = time.time_ns() - status.st_ctime_ns > MIN_FILE_AGE_SECONDS * 1e9
            if is_settled and result.hashes[file] != UNREADABLE:
                cacheable_hashes[cache_key] = result.hashes[file]
    if cacheable_hashes != cached_hashes:
        with suppress(OSError):  # Acquiring the lease reports a store that cannot be written.
            cache_directory.write_json(cache_name, cacheable_hashes)
    return result


def list_image_files(
    layouts: Sequence[TableLayout], column: str, statuses: FileStatusCache
) -> list[StoragePath] | None:
    """Return the existing files that the image `column` of `layouts` refers to, or None if it embeds its images."""
    files = []
    for layout in layouts:
        selection = replace(layout.selection, senses=(column,), clock=(column,), action=(), model_rate=None)
        for batch in layout.table.read_batches(selection):
            if not len(batch.rows):
                continue
            if not images.is_file_reference_column(batch.columns[column]):
                return None
            files += images.resolve_image_paths(batch, column, statuses)[1]
    return files


def list_training_files(layouts: Sequence[TableLayout]) -> list[StoragePath]:
    """Return every file that the selected columns of `layouts` come from. Some images may be missing, but not all."""
    files = [file for layout in layouts for file in layout.table.files]
    statuses = FileStatusCache()
    for column in filter(None, layouts[0].images.values()):
        image_files = list_image_files(layouts, column, statuses)
        if image_files == []:
            raise InputError(
                f"{layouts[0]}, column {column}: every image or video that it names is missing; "
                "fetch them, or leave it out of source.observation"
            )
        files += image_files or []
    return list(dict.fromkeys(files))


def _format_signature(status: Any) -> str:
    """Return a file's size and times as text. The change time reveals an edit whose modification time was reset."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if status else "missing"


def _hash_file(file: StoragePath) -> str:
    try:
        with file.open() as stream:
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]
    except OSError:
        return UNREADABLE  # Reading its rows reports the cause.
