"""The rows of the `files` table, which accounts for every file under `source.path` and every row in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import pyarrow as pa

from sensorimotor.sources.recordings.records import RowBatch, get_natural_sort_key
from sensorimotor.store.files import StoragePath

FILES_SCHEMA = pa.schema(
    {
        "source_file": pa.string(),
        "status": pa.string(),
        "row_count": pa.int64(),
        "dropped_row_count": pa.int64(),
        "unchecked_row_count": pa.int64(),
        "reason": pa.string(),
    }
)


@dataclass(frozen=True)
class FileRecord:
    """What became of one file."""

    status: Literal["read", "skipped", "failed"] = "read"
    reason: str = ""
    is_unchecked: bool = False  # Whether an unknown number of its rows, perhaps all, went unchecked.
    row_count: int = 0
    dropped_rows: dict[str, int] = field(default_factory=dict)  # As in `RowBatch`.
    excluded_rows: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_batch(cls, batch: RowBatch) -> FileRecord:
        """Return the record that `batch` contributes to its file."""
        return cls(
            reason=batch.truncation_reason,
            is_unchecked=bool(batch.truncation_reason),
            row_count=len(batch.rows),
            dropped_rows=sum_counts(batch.dropped_rows),
            excluded_rows=sum_counts(batch.excluded_rows),
        )

    @classmethod
    def from_failure(cls, path: StoragePath, error: Exception | str) -> FileRecord:
        """Return the record of the file at `path`, which cannot be read because of `error`."""
        return cls("failed", format_reason(path, error), is_unchecked=True)

    def merge_outcome(self, other: FileRecord) -> FileRecord:
        """Return the record of a file with both outcomes. Being skipped yields to any other outcome."""
        if "skipped" in (self.status, other.status):
            return self if other.status == "skipped" and (self.status != "skipped" or self.is_unchecked) else other
        row_count = self.row_count + other.row_count
        is_failed = "failed" in (self.status, other.status) and not row_count
        return FileRecord(
            "failed" if is_failed else "read",
            self.reason or other.reason,
            self.is_unchecked or other.is_unchecked,
            row_count,
            sum_counts(self.dropped_rows, other.dropped_rows),
            sum_counts(self.excluded_rows, other.excluded_rows),
        )

    def as_skipped(self, reason: str, is_unchecked: bool) -> FileRecord:
        """Return the record of this file if none of its rows becomes a step, for `reason`."""
        return replace(self, status="skipped", reason=reason, is_unchecked=is_unchecked, row_count=0)


type FileRecords = dict[str, FileRecord]
"""Records by `source_file`."""


def sum_counts(*counts: Mapping[str, int]) -> dict[str, int]:
    """Return the sum of the mappings `counts` by key, without the keys whose sum is 0."""
    totals: dict[str, int] = {}
    for mapping in counts:
        for key, count in mapping.items():
            totals[key] = totals.get(key, 0) + int(count)
    return {key: total for key, total in totals.items() if total}


def get_source_name(path: StoragePath, root: StoragePath) -> str:
    """Return the `source_file` value of `path`: its path relative to `root`, as valid Unicode."""
    return path.get_relative_path(root).encode(errors="replace").decode()


def format_reason(path: StoragePath, error: Exception | str) -> str:
    """Return the first line of `error` without the leading `path`, which the file's record already states."""
    message = str(error).partition("\n")[0].removeprefix(str(path)).strip(",: ")
    if message.startswith(("is ", "has ", "cannot ", "lacks ", "does ")):
        message = f"it {message}"
    return message.encode(errors="replace").decode()


def merge_records(records: FileRecords, new_records: Iterable[tuple[str, FileRecord]]) -> None:
    """Merge each (source_file, record) pair of `new_records` into `records`."""
    for name, record in new_records:
        records[name] = records[name].merge_outcome(record) if name in records else record


def build_files_table(records: FileRecords) -> pa.Table:
    """Return the `files` table, with a row for each of `records` in natural order."""
    rows = []
    for name in sorted(records, key=get_natural_sort_key):
        record = records[name]
        omitted_rows = sum_counts(record.dropped_rows, record.excluded_rows)
        reasons = [record.reason, *(f"{reason}: {count:,}" for reason, count in omitted_rows.items())]
        rows.append(
            {
                "source_file": name,
                "status": record.status,
                "row_count": record.row_count,
                "dropped_row_count": sum(omitted_rows.values()),
                "unchecked_row_count": None if record.is_unchecked else sum(record.dropped_rows.values()),
                "reason": "; ".join(filter(None, reasons)) or None,
            }
        )
    return pa.Table.from_pylist(rows, FILES_SCHEMA)
