"""Listing the logs under `source.path` without opening them. Every other file is recorded as skipped."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sensorimotor.sources.recordings.discovery import long_tables
from sensorimotor.sources.recordings.file_records import FileRecord, FileRecords, format_reason, get_source_name
from sensorimotor.sources.recordings.formats import (
    ardupilot,
    delimited,
    donkey,
    hdf5,
    lerobot,
    minari,
    npz,
    parquet,
    ros,
    ulog,
    video_file,
    workbook,
    zarr_store,
)
from sensorimotor.sources.recordings.records import (
    FileFormat,
    NoRowsError,
    SourceTable,
    UnsupportedFormatError,
    get_natural_sort_key,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import CACHE_DIRECTORY, StoragePath
from sensorimotor_actors.errors import InputError

FORMATS = (
    delimited.FORMAT,
    parquet.FORMAT,
    workbook.FORMAT,
    ros.FORMAT,
    ulog.FORMAT,
    ardupilot.FORMAT,
    hdf5.FORMAT,
    donkey.FORMAT,
    lerobot.FORMAT,
    minari.FORMAT,
    npz.FORMAT,
    zarr_store.FORMAT,
    video_file.FORMAT,
)
FORMAT_NAMES = ", ".join(file_format.name for file_format in FORMATS)
UNSUPPORTED_NAME_PATTERNS = {
    "MDF": re.compile(r"\.(mf4|mdf|mf4z)$"),
    "WPILOG": re.compile(r"\.wpilog(xz)?$"),
    "RLDS (TFRecord)": re.compile(r"\.(tfrecords?|array_record)(-\d+-of-\d+)?$"),
    "Lance": re.compile(r"\.lance$"),
}
UNREADABLE_DATA_SUFFIXES = (
    *(".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar"),
    *(".npy", ".mat", ".pkl", ".pickle", ".feather", ".arrow", ".jsonl", ".ndjson", ".sqlite", ".nc"),
    *(".tlog", ".tdms", ".blf", ".rrd"),
)
"""Files that may hold a log, but must be unpacked or exported first."""
ROTATION_PATTERN = re.compile(r"\.\d+(?=(\.gz)?$)")
"""The number that log rotation adds to a name, as in `run.csv.1` or `run.csv.2.gz`."""
WRAPPER_PATTERN = re.compile(r"\.(part|partial|tmp|active|crdownload|gz|bz2|xz|zst|zstd|lz4)$")
"""The last suffix of a log that is still being written, or that is compressed."""
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
STORE_DIRECTORIES = ("runs", "stages", "active", "hashes", CACHE_DIRECTORY)
HIDDEN_REASON = "hidden"
STORE_REASON = "part of a result store"
MAX_LISTED_FILES = 10


@dataclass(frozen=True)
class Log:
    """A file or directory in a known format."""

    path: StoragePath
    file_format: FileFormat
    files: list[StoragePath]  # The file itself, or the files within the directory.
    has_ambiguous_suffix: bool = False

    def __str__(self) -> str:
        return str(self.path)

    def open_tables(self, settings: RecordingSettings) -> list[SourceTable]:
        """Return the tables of this log, or raise InputError if it cannot be opened."""
        try:
            tables = self.file_format.open(self.path, settings)
            return [long_tables.pivot_if_long(table, settings) for table in tables]
        except OSError as error:
            raise InputError(f"{error.filename or self.path} cannot be read: {error.strerror or error}") from None

    def is_unrelated(self, error: Exception) -> bool:
        """Return whether `error`, raised when it was opened, shows that this file is not a log at all."""
        return self.has_ambiguous_suffix and isinstance(error, NoRowsError)


@dataclass
class Listing:
    """The logs under `root`, and a record for every file, which says what became of it if no table reads it."""

    root: StoragePath
    logs: list[Log] = field(default_factory=list)
    records: FileRecords = field(default_factory=dict)

    def skip_file(self, path: StoragePath, reason: str, is_unchecked: bool = False) -> None:
        self.records[get_source_name(path, self.root)] = FileRecord("skipped", reason, is_unchecked)

    def list_visible_names(self) -> list[str]:
        """Return the names of the files, except those that an editor or a run may add without the user's action."""
        return sorted(
            name for name, record in self.records.items() if record.reason not in (HIDDEN_REASON, STORE_REASON)
        )


def list_logs(root: StoragePath) -> Listing:
    """Return the logs at or under `root`, or raise InputError if there is none."""
    if not root.exists():
        raise InputError(f"source.path: {root} does not exist")
    listing = Listing(root)
    try:
        if root.is_dir():
            _search_directory(root, listing, set(), enclosing_log=None)
        else:
            listing.logs.append(Log(root, _identify_named_file(root), [root]))
            listing.skip_file(root, "it has no rows")
    except OSError as error:
        raise InputError(f"source.path: cannot read {error.filename or root}: {error.strerror or error}") from None
    if not listing.logs:
        raise create_no_logs_error(root, listing.records)
    return listing


def create_no_logs_error(root: StoragePath, records: FileRecords) -> InputError:
    """Return the error for the directory `root`, none of whose files, in `records`, can be read."""
    names = sorted(records, key=lambda name: not records[name].is_unchecked)[:MAX_LISTED_FILES]
    reasons = "".join(f"\n  {name}: {records[name].reason}" for name in names)
    return InputError(
        f"source.path: {root} holds no recording that can be read. The formats are {FORMAT_NAMES}{reasons}"
    )


def is_store_directory(directory: StoragePath, subdirectories: Collection[str]) -> bool:
    """Return whether `directory` is a result store, rather than a user's directory that happens to have `runs/`."""
    run_names = (directory / "runs").list_children()[1] if "runs" in subdirectories else ()
    for run_name in run_names:
        with suppress(OSError, ValueError, AttributeError):
            manifest = json.loads((directory / "runs" / run_name / "manifest.json").read_bytes())
            if manifest.keys() >= {"format", "evictable"}:
                return True
    return False


def _identify_named_file(path: StoragePath) -> FileFormat:
    """Return the format of a file that `source.path` names directly. An unknown suffix is read as a text table."""
    _check_supported(path)
    file_format, _ = _identify_file(path)
    if file_format is None and path.name.lower().endswith((*UNREADABLE_DATA_SUFFIXES, ".json")):
        raise InputError(
            f"source.path: {path} cannot be read as it is; unpack or export it. The formats are {FORMAT_NAMES}"
        )
    return file_format or delimited.FORMAT


def _check_supported(path: StoragePath) -> None:
    """Raise UnsupportedFormatError if the name of `path` is that of a log format that cannot be read."""
    name = path.name.lower()
    for format_name, pattern in UNSUPPORTED_NAME_PATTERNS.items():
        if pattern.search(name):
            raise UnsupportedFormatError.for_format(path, format_name)


def _identify_file(path: StoragePath) -> tuple[FileFormat | None, bool]:
    """Return the format of the file at `path`, if any, and whether only an ambiguous suffix identifies it."""
    for file_format in FORMATS:
        with suppress(OSError):  # Opening the log reports a file that cannot be read.
            if file_format.matches_file and file_format.matches_file(path):
                return file_format, False
    return _identify_name(ROTATION_PATTERN.sub("", path.name.lower()))


def _identify_name(name: str) -> tuple[FileFormat | None, bool]:
    """Return the format that the suffix of the lowercase `name` denotes, if any, and whether it is ambiguous."""
    for dot in re.finditer(r"\.", name):  # The longest suffix comes first.
        suffix = name[dot.start() :]
        for file_format in FORMATS:
            if suffix in file_format.suffixes or suffix in file_format.ambiguous_suffixes:
                return file_format, suffix not in file_format.suffixes
    return None, False


def _search_directory(directory: StoragePath, listing: Listing, visited: set[str], enclosing_log: Log | None) -> None:
    """Add the contents of `directory` to `listing`. Within an `enclosing_log`, every file belongs to that log."""
    identity = os.path.realpath(directory.location) if directory.is_local else directory.location
    if identity in visited:
        listing.skip_file(directory, "a link to a directory that is already read")
        return
    visited.add(identity)
    files, subdirectories = directory.list_children()
    names = sorted(
        [*files, *subdirectories],
        key=lambda name: (os.path.islink(directory.location + "/" + name), get_natural_sort_key(name)),
    )
    own_log = None if enclosing_log else _identify_directory(directory, names)
    if own_log:
        listing.logs.append(own_log)
    owner = enclosing_log or own_log
    subdirectory_owner = None if own_log and own_log.file_format.allows_nested_recordings else owner
    store_directories = STORE_DIRECTORIES if is_store_directory(directory, subdirectories) else ()
    for name in names:
        path = directory / name
        if name.startswith(HIDDEN_PREFIXES):
            listing.skip_file(path, HIDDEN_REASON)
        elif name in store_directories:
            listing.skip_file(path, STORE_REASON)
        elif name not in files:
            _search_subdirectory(path, listing, visited, subdirectory_owner)
        elif owner:
            owner.files.append(path)
            listing.skip_file(path, "not needed")
        else:
            _add_file(path, files[name].st_size, listing)


def _search_subdirectory(
    directory: StoragePath, listing: Listing, visited: set[str], enclosing_log: Log | None
) -> None:
    """Search `directory`, or record it as unchecked if it cannot be listed."""
    try:
        _search_directory(directory, listing, visited, enclosing_log)
    except PermissionError as error:
        listing.skip_file(directory, f"it cannot be listed: {error.strerror}", is_unchecked=True)


def _identify_directory(directory: StoragePath, names: Sequence[str]) -> Log | None:
    """Return the log that `directory`, which contains `names`, is as a whole, if it is one."""
    for file_format in FORMATS:
        if file_format.matches_directory and file_format.matches_directory(directory, names):
            return Log(directory, file_format, [])
    return None


def _may_hold_log(name: str) -> bool:
    """Return whether a file of no known format, with the lowercase `name`, is likely to hold a log."""
    inner_name = WRAPPER_PATTERN.sub("", name)
    inner_format, has_ambiguous_suffix = _identify_name(inner_name)
    is_wrapped_log = inner_format is not None and not has_ambiguous_suffix
    return is_wrapped_log or inner_name.endswith((*UNREADABLE_DATA_SUFFIXES, ".zip"))


def _add_file(path: StoragePath, size: int, listing: Listing) -> None:
    """Add the file at `path`, of `size` bytes, to `listing`."""
    try:
        _check_supported(path)
    except UnsupportedFormatError as error:
        listing.skip_file(path, format_reason(path, error), is_unchecked=True)
        return
    file_format, has_ambiguous_suffix = _identify_file(path)
    if file_format is None and _may_hold_log(path.name.lower()):
        listing.skip_file(path, "it must be completed, unpacked or exported first", is_unchecked=True)
    elif file_format is None:
        listing.skip_file(path, "not a format that is read")
    elif not size:
        listing.skip_file(path, "empty", is_unchecked=not has_ambiguous_suffix)
    else:
        listing.logs.append(Log(path, file_format, [path], has_ambiguous_suffix))
        listing.skip_file(path, "other logs are read instead" if file_format.is_fallback else "it has no rows")
