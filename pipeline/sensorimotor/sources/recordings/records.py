"""The records through which a file format presents a log: tables of rows in time order, read in batches."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

BATCH_BYTES = 32_000_000
METADATA_COLUMN_PATTERN = re.compile(
    r"^(unnamed.*|__index_level_\d+__|level_0|#|t|id|row|frame|step|episode|label)$"
    r"|(^|[^a-z])(index|idx|seq|stamp|timestamp|time|date|datetime|n?secs?|nanosec|frame_id|device_id|dt)($|[^a-z])"
    r"|covariance"
)
"""Matches the names of timestamps, indices and covariances, which are observations only if selected by name."""

# Optional keys of `RowBatch.columns`. The NUL prefix keeps them distinct from every column name in a file.
EPISODE_ID_COLUMN = "\0episode id"
"""The value of the `source.episode` column as text. The row reader adds it; formats do not."""
EPISODE_NAME_COLUMN = "\0episode name"
"""The log's own name for the episode, as text. An episode takes the value at its first row."""
TASK_COLUMN = "\0task"
"""The task description, as text. An episode takes the value at its first row."""
REWARD_COLUMN = "\0reward"
"""The reward for the row's action, as a number."""
TERMINATED_COLUMN = "\0terminated"
"""Whether the row's action reached a terminal state, as a boolean."""


class NoRowsError(InputError):
    """The file contains no steps. In a directory, it is skipped."""


class UnsupportedFormatError(InputError):
    """The file is a log in a format that is recognized but cannot be read."""

    @classmethod
    def for_format(cls, path: StoragePath, format_name: str) -> UnsupportedFormatError:
        """Return the error for the log at `path`, which is in the format `format_name`."""
        return cls(f"{path} is in the {format_name} format, which is not supported; export it as CSV or Parquet")


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read from a table, and the settings that align them on one clock.

    Every selected column exists in the table that receives the selection.
    """

    senses: tuple[str, ...]
    action: tuple[str, ...]
    settings: RecordingSettings
    clock: tuple[str, ...] = ()  # The columns of the first observation named.
    time: tuple[str, ...] = ()
    episode: str | None = None
    non_numeric_columns: frozenset[str] = frozenset()  # The selected columns that hold images or action names.
    model_rate: float | None = None  # The rate, in Hz, of the trained model that the rows are for.
    may_lack_clock: bool = False  # Whether a stream of that model is absent, and may have been its clock.
    use_original_size: bool = False  # Whether images keep their recorded size.
    image_rows: frozenset[int] | None = None  # If set, only the images of these rows are required.
    context_columns: Mapping[str, str] = field(default_factory=dict)  # From a key such as REWARD_COLUMN to a column.

    @property
    def image_shape(self) -> tuple[int, int] | None:
        """The height and width to resize images to, or None to keep their size."""
        return None if self.use_original_size else (self.settings.image_size, self.settings.image_size)

    @property
    def signals(self) -> list[str]:
        """The observation columns, followed by the action columns."""
        return list(dict.fromkeys([*self.senses, *self.action]))

    @property
    def columns(self) -> list[str]:
        """Every column that a batch must contain, without duplicates."""
        episode_columns = [self.episode] if self.episode else []
        return list(dict.fromkeys([*self.signals, *self.time, *episode_columns, *self.context_columns.values()]))


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of one file. A batch with no rows only carries counts."""

    file: StoragePath
    rows: np.ndarray  # Each row's number in `file`, from 1. In a bag, the number of its message on the clock topic.
    columns: Mapping[str, pa.Array]
    seconds: np.ndarray | None = None
    restarts: np.ndarray | None = None  # True where a row starts another trip.
    breaks: np.ndarray | None = None  # True where a row starts another episode of the same trip.
    interval: float | None = None  # Seconds between rows, if the reader knows it better than their median does.
    notes: Mapping[str, int] = field(default_factory=dict)  # Counts for the `recording` table.
    delimiter: str = ""
    # Rows of `file` that are not in the steps, by reason. Both are counted in the `files` table.
    dropped_rows: Mapping[str, int] = field(default_factory=dict)  # Lost or unreadable, and therefore unchecked.
    excluded_rows: Mapping[str, int] = field(default_factory=dict)  # Omitted by design, such as deleted records.
    truncation_reason: str = ""  # Set if an unknown number of rows of `file` cannot be read.

    def make_cell_error(self, index: int | np.integer, column: str, problem: str) -> InputError:
        """Return an error that names the file, the row at `index`, `column` and `problem`."""
        return InputError(f"{self.file}, row {self.rows[index]}, column {column}: {problem}")

    def take_rows(self, indices: np.ndarray) -> RowBatch:
        """Return a batch of the rows at `indices`, without this batch's counts."""
        return RowBatch(
            self.file,
            self.rows[indices],
            {name: column.take(indices) for name, column in self.columns.items()},
            None if self.seconds is None else self.seconds[indices],
            None if self.restarts is None else self.restarts[indices],
            None if self.breaks is None else self.breaks[indices],
            self.interval,
            delimiter=self.delimiter,
        )

    def without_rows(self) -> RowBatch:
        """Return a batch that carries only this batch's counts."""
        return replace(self, rows=np.array([], int), columns={}, seconds=None, restarts=None, breaks=None)


@dataclass(frozen=True)
class Topic:
    """Columns that are logged together, on their own clock."""

    columns: Sequence[str]
    default_columns: Sequence[str]  # The columns that are selected by naming the topic.
    summary: str  # The message type and rate, for listings.
    problem: str = ""  # Why the topic cannot be selected, if it cannot.


@dataclass(frozen=True)
class SourceTable:
    """One table of a log: its columns, what its format knows about them, and a function that reads them."""

    path: StoragePath
    columns: Sequence[str]
    read_batches: Callable[[ColumnSelection], Iterator[RowBatch]]
    files: Sequence[StoragePath]  # Every file that its rows come from, except images and videos.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # Source settings that the format implies.
    components: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Component names of each list column.
    topics: Mapping[str, Topic] = field(default_factory=dict)  # If not empty, batches arrive joined and timed.
    is_sense_per_topic: bool = False
    units: Mapping[str, str] = field(default_factory=dict)
    unusable_columns: Mapping[str, str] = field(default_factory=dict)  # Why each of these cannot be selected.
    notes: Mapping[str, int] = field(default_factory=dict)
    unused_streams: Mapping[str, str] = field(default_factory=dict)  # Why each stream is not a column or a topic.
    consumed_columns: Sequence[str] = ()  # Columns that the format interprets itself, so they are not unused.
    skipped_files: Mapping[StoragePath, str] = field(default_factory=dict)  # Unrelated files within the log, and why.
    failed_files: Mapping[StoragePath, str] = field(default_factory=dict)  # Parts of the log that cannot be read.
    is_plain: bool = False  # Whether the format gives columns no meaning, as in CSV, so that their names must.
    is_likely_log: bool = True  # False for prose or a short list, which is unrelated unless it has selected columns.
    start_time: float | None = None  # The time, in seconds, from which a player of the log counts.
    scan_angles: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # Degrees of the first and last beam.
    name: str = ""  # Distinguishes the tables of one file, such as the worksheets of a workbook.

    def __str__(self) -> str:
        return f"{self.path} ({self.name})" if self.name else str(self.path)


@dataclass(frozen=True)
class FileFormat:
    """A log format, recognized by a file's suffix, by a file's content or by the names in a directory."""

    name: str
    open: Callable[[StoragePath, RecordingSettings], list[SourceTable]]
    suffixes: tuple[str, ...] = ()  # The longest matching suffix among all formats wins.
    ambiguous_suffixes: tuple[str, ...] = ()  # Shared with unrelated files, so a file that fails to open is skipped.
    matches_file: Callable[[StoragePath], bool] | None = None  # A content test, which is tried before any suffix.
    matches_directory: Callable[[StoragePath, Sequence[str]], bool] | None = None  # Receives the directory's names.
    allows_nested_recordings: bool = False  # Whether the subdirectories of such a directory are searched too.
    is_fallback: bool = False  # Whether its files are read only if they are selected or no other log exists.


def normalize_name(name: str) -> str:
    """Return the column name `name` in the form used for comparison: NFKC, lower case, single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).strip().strip('"').lower().split())


def get_natural_sort_key(name: str) -> str:
    """Return a sort key for `name` that orders run2 before run10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
