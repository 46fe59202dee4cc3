"""Choosing the logs to read for a trained model, and the files that each depends on, while opening few of them."""

import mimetypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from sensorimotor.sources.recordings.discovery import content_hash, topic_files
from sensorimotor.sources.recordings.discovery.file_search import Listing, Log
from sensorimotor.sources.recordings.discovery.model_layout import (
    ModelRequest,
    count_absent_components,
    resolve_model_layout,
)
from sensorimotor.sources.recordings.discovery.table_layout import TableLayout
from sensorimotor.sources.recordings.records import FileFormat, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import FileStatusCache, StoragePath


def find_model_logs(listing: Listing, request: ModelRequest) -> tuple[list[Log], list[list[StoragePath]]]:
    """Return the logs of `listing` to read for the model, and the files whose content identifies each.

    A log is opened only if it may refer to files that the listing does not attribute to it.
    """
    has_images = request.spec.has_images
    logs = [log for log in listing.logs if has_images or not log.file_format.is_fallback] or listing.logs
    logs = _merge_topic_files(logs, request)
    statuses = FileStatusCache()
    log_files = []
    for log in logs:
        files = [file for file in log.files if file == log.path or not is_media_file(file)]
        if has_images or len(logs) == 1:
            for layout in resolve_readable_layouts(log, request):
                files += layout.table.files
                for column in filter(None, layout.images.values()):
                    with suppress(Exception):  # Staging the log reports the error.
                        files += content_hash.list_image_files([layout], column, statuses) or []
        log_files.append(list(dict.fromkeys(files)))
    return logs, log_files


def is_media_file(path: StoragePath) -> bool:
    """Return whether the name of `path` is that of an image or a video."""
    return (mimetypes.guess_file_type(path.name)[0] or "").startswith(("image/", "video/"))


def resolve_readable_layouts(log: Log, request: ModelRequest) -> Iterator[TableLayout]:
    """Yield the layout of each table of `log` that matches the model. Staging reports why any other does not."""
    for table in _open_if_readable(log, request.settings):
        with suppress(Exception):
            yield resolve_model_layout(table, request)


def _open_if_readable(log: Log, settings: RecordingSettings) -> list[SourceTable]:
    with suppress(Exception):
        return log.open_tables(settings)
    return []


def _count_absent(table: SourceTable, request: ModelRequest) -> float:
    """Return how many of the model's components `table` lacks, or infinity if it does not match the model."""
    with suppress(Exception):
        return count_absent_components(resolve_model_layout(table, request))
    return float("inf")


def _merge_topic_files(logs: Sequence[Log], request: ModelRequest) -> list[Log]:
    """Return `logs`, with the files of a directory as one log if together they match the model better than alone."""
    if len(logs) == 1:
        return list(logs)
    tables = []
    min_absent_count = float("inf")
    for log in logs:
        for table in _open_if_readable(log, request.settings):
            absent_count = _count_absent(table, request)
            if not absent_count or (absent_count < float("inf") and not table.is_plain):
                return list(logs)
            min_absent_count = min(min_absent_count, absent_count)
            tables.append(table)
    merged_tables = topic_files.merge_by_directory(tables, request.settings)
    if not any(_count_absent(table, request) < min_absent_count for table in merged_tables):
        return list(logs)
    merged_files = {file for table in merged_tables for file in table.files}
    merged_logs = [
        Log(table.path, FileFormat("topic files", partial(_get_opened_table, table)), list(table.files))
        for table in merged_tables
    ]
    return merged_logs + [log for log in logs if log.path not in merged_files]


def _get_opened_table(table: SourceTable, path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    return [table]
