"""Staging one log for a trained model, and the cache of the results. A failure is returned, and not raised."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter

from sensorimotor.sources.recordings.discovery.file_search import Log
from sensorimotor.sources.recordings.discovery.model_layout import ModelRequest, NoSignalsError, resolve_model_layout
from sensorimotor.sources.recordings.file_records import (
    FileRecord,
    FileRecords,
    format_reason,
    get_source_name,
    merge_records,
)
from sensorimotor.sources.recordings.records import SourceTable
from sensorimotor.sources.recordings.staging import MAX_LABEL_COUNT, StagedTable, stage_table
from sensorimotor.store.files import StoragePath, StoreError
from sensorimotor_actors.errors import InputError


@dataclass
class StagedLog:
    """The result of reading one log for a model."""

    tables: list[StagedTable] = field(default_factory=list)
    records: FileRecords = field(default_factory=dict)  # Of the files that failed or were skipped.
    unused_tables: dict[str, str] = field(default_factory=dict)  # Why each named table is not read.
    linked_files: list[str] = field(default_factory=list)  # Files outside the log that its tables read.
    errors: list[str] = field(default_factory=list)


def stage_log(root: StoragePath, cache_directory: StoragePath, key: str, request: ModelRequest, log: Log) -> StagedLog:
    """Stage the tables of `log` in `cache_directory`, and cache the result under `key` if nothing failed."""
    result = StagedLog()
    tables = []
    try:
        tables = log.open_tables(request.settings)
    except Exception as error:
        _record_error(result, root, log.path, error, is_log=not log.is_unrelated(error))
    for table in tables:
        try:
            result.tables.append(_stage_model_table(root, cache_directory, key, request, table))
        except Exception as error:
            is_unrelated = isinstance(error, NoSignalsError) and (
                log.file_format.is_fallback or not table.is_likely_log
            )
            if table.name and isinstance(error, NoSignalsError) and len(tables) > 1:
                result.unused_tables[table.name] = "it has none of the model's observations"
                is_unrelated = True
            _record_error(result, root, table.path, error, is_log=not is_unrelated)
    if tables and not result.tables and len(result.unused_tables) == len(tables):
        _record_error(result, root, log.path, InputError(result.errors.pop()), is_log=True)
    external_files = {file for table in tables for file in table.files} - {log.path, *log.files}
    result.linked_files = sorted(get_source_name(file, root) for file in external_files)
    # The key does not cover linked files, and the cause of a failure may be temporary.
    is_self_contained = all(file.location.startswith(f"{log.path}/") for file in external_files)
    if is_self_contained and not any(record.status == "failed" for record in result.records.values()):
        cache_directory.write_file(f"{key}.json", _get_adapter().dump_json(result))
    return result


def load_cached_log(cache_directory: StoragePath, key: str, file_sizes: Mapping[str, int]) -> StagedLog | None:
    """Return the result cached under `key`, or None unless it and its parts are all among `file_sizes`."""
    if f"{key}.json" not in file_sizes:
        return None
    with suppress(FileNotFoundError, ValueError):
        result = _get_adapter().validate_json(cache_directory.read_file(f"{key}.json").to_pybytes())
        if all(file_sizes.get(part.data.name) == part.data.size for table in result.tables for part in table.parts):
            return result
    return None


@cache
def _get_adapter() -> TypeAdapter[StagedLog]:
    return TypeAdapter(StagedLog)


def _stage_model_table(
    root: StoragePath, directory: StoragePath, key: str, request: ModelRequest, table: SourceTable
) -> StagedTable:
    staged_table = stage_table(root, directory, key, resolve_model_layout(table, request))
    if request.spec.action.kind != "named":
        staged_table.labels.clear()
    elif len(staged_table.labels) > MAX_LABEL_COUNT:
        raise InputError(f"{table} has over {MAX_LABEL_COUNT:,} distinct actions, but the model's actions are named")
    return staged_table


def _record_error(result: StagedLog, root: StoragePath, path: StoragePath, error: Exception, is_log: bool) -> None:
    """Record in `result` that `error` prevented reading `path`, which failed if it `is_log`, or else is skipped.

    An error that is not the file's fault is raised again: one in the store, or an extra that is not installed.
    """
    if isinstance(error, StoreError) or (isinstance(error, InputError) and "pip install" in str(error)):
        raise error
    # A damaged file can make a format's library raise any exception.
    message = str(error) if isinstance(error, InputError) else f"{path} cannot be read: {error!r}"
    result.errors.append(message if str(path) in message else f"{path}: {message}")
    record = FileRecord.from_failure(path, message) if is_log else FileRecord("skipped", format_reason(path, message))
    merge_records(result.records, [(get_source_name(path, root), record)])
