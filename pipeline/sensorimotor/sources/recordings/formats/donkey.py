"""Donkey Car tubs. Version 2 stores catalogs with one JSON record per line, and version 1 a file for each record."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.records import (
    EPISODE_NAME_COLUMN,
    ColumnSelection,
    FileFormat,
    RowBatch,
    SourceTable,
    get_natural_sort_key,
    normalize_name,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

IMAGE_TYPES = ("image_array", "image")
OBSERVATION_TYPES = (*IMAGE_TYPES, "float", "int", "vector", "list", "nparray")
DEPTH_TYPE = "gray16_array"
ACTION_NAME_PAIRS = (("user/angle", "user/throttle"), ("steering", "throttle"), ("angle", "throttle"))
PILOT_CONTROLS_BY_MODE = {"local": ("angle", "throttle"), "local_angle": ("angle",)}
"""The controls that the autopilot sets in each `user/mode`. The user's command is also logged, but is not applied."""
RECORD_FILE_PATTERN = re.compile(r"record_(\d+)\.json")
RECORD_FILES_PER_BATCH = 1000
TRUNCATED_RECORD_REASON = "truncated records"
Record = dict[str, Any]


@dataclass(frozen=True)
class _RecordBlock:
    """Consecutive records that are attributed to one file."""

    file: StoragePath
    records: Mapping[int, Record]  # By row number.
    dropped_rows: Mapping[str, int]


@dataclass(frozen=True)
class _Tub:
    """The description of a tub, from its manifest."""

    files: Sequence[StoragePath]
    input_types: Mapping[str, str]
    deleted_indices: frozenset[int]
    image_prefix: str  # The directory of the images, relative to the tub.
    read_blocks: Callable[[], Iterator[_RecordBlock]]


def is_tub_directory(directory: StoragePath, names: Sequence[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, is a tub of either version."""
    if "manifest.json" in names:
        return any(name.endswith(".catalog") for name in names)
    return "meta.json" in names and any(map(RECORD_FILE_PATTERN.fullmatch, names))


def open_tub(directory: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the table of the tub in `directory`."""
    names = [name for name in directory.list_children()[0] if not name.startswith(".")]
    is_version_2 = "manifest.json" in names
    manifest_path = directory / ("manifest.json" if is_version_2 else "meta.json")
    try:
        tub = _read_manifest_v2(manifest_path, names) if is_version_2 else _read_manifest_v1(manifest_path, names)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{manifest_path} does not describe a tub: {error}") from None
    input_types = tub.input_types
    action_names = next((list(pair) for pair in ACTION_NAME_PAIRS if input_types.keys() >= set(pair)), None)
    observation_names = [
        name
        for name, input_type in input_types.items()
        if input_type in OBSERVATION_TYPES and not name.startswith(("user/", "pilot/"))
    ]
    root = StoragePath.from_uri(settings.path)
    name_prefix = "" if directory.location == root.location.rstrip("/") else f"{directory.get_relative_path(root)}/"
    table = SourceTable(
        directory,
        [*input_types, "_index", "_session_id", "_timestamp_ms"],
        functools.partial(_read_batches, tub, name_prefix),
        tub.files,
        defaults={"observation": observation_names or None, "action": action_names, "time": "_timestamp_ms"},
        unusable_columns={name: images.DEPTH_IMAGE_REASON for name in input_types if input_types[name] == DEPTH_TYPE},
        consumed_columns=("_index", "_session_id", "user/mode", "pilot/angle", "pilot/throttle"),
    )
    return [table]


FORMAT = FileFormat("Donkey Car tubs", open_tub, matches_directory=is_tub_directory, allows_nested_recordings=True)


def _read_manifest_v2(manifest_path: StoragePath, names: Sequence[str]) -> _Tub:
    """Return the version 2 tub that has the files `names`. Its manifest has five lines of JSON."""
    inputs, types, _, _, catalogs = map(json.loads, manifest_path.read_text().strip().splitlines())
    catalog_names = {*catalogs["paths"], *(name for name in names if name.endswith(".catalog"))}
    catalog_paths = [manifest_path.parent / name for name in sorted(catalog_names, key=get_natural_sort_key)]
    return _Tub(
        [manifest_path, *catalog_paths],
        dict(zip(map(normalize_name, inputs), types, strict=True)),
        frozenset(catalogs["deleted_indexes"]),
        "images/",
        functools.partial(_read_catalogs, catalog_paths, catalogs.get("current_index", 0)),
    )


def _read_manifest_v1(manifest_path: StoragePath, names: Sequence[str]) -> _Tub:
    """Return the version 1 tub that has the files `names`."""
    manifest = json.loads(manifest_path.read_text())
    record_names = sorted(filter(RECORD_FILE_PATTERN.fullmatch, names), key=get_natural_sort_key)
    record_paths = [manifest_path.parent / name for name in record_names]
    return _Tub(
        [manifest_path, *record_paths],
        dict(zip(map(normalize_name, manifest["inputs"]), manifest["types"], strict=True)),
        frozenset(manifest.get("exclude", ())),
        "",
        functools.partial(_read_record_files, manifest_path, record_paths),
    )


def _read_catalogs(catalog_paths: Sequence[StoragePath], declared_count: int) -> Iterator[_RecordBlock]:
    """Yield the records of each catalog, by line number. The manifest declares `declared_count` records in all."""
    line_count = 0
    for path in catalog_paths:
        if not path.exists():
            raise InputError(f"{path} is listed in the tub's manifest, but is missing")
        lines = {row: line for row, line in enumerate(path.read_bytes().splitlines(), 1) if line.strip(b" \0")}
        records = {}
        for row, line in lines.items():
            record = _parse_record(line)
            if record is not None:
                records[row] = record
            elif row != max(lines) and b'"_index"' not in line[:20]:
                raise InputError(f"{path}, row {row}: the line is not a tub record; remove it")
        line_count += len(lines)
        dropped_rows = {TRUNCATED_RECORD_REASON: len(lines) - len(records)}
        if path == catalog_paths[-1]:
            dropped_rows["records that the manifest declares but the catalogs lack"] = declared_count - line_count
        yield _RecordBlock(path, records, dropped_rows)


def _read_record_files(manifest_path: StoragePath, record_paths: Sequence[StoragePath]) -> Iterator[_RecordBlock]:
    """Yield the records of a version 1 tub, attributed to `manifest_path`. A row's number is its record's index."""
    for paths in itertools.batched(record_paths, RECORD_FILES_PER_BATCH, strict=False):
        records = {}
        for path in paths:
            index = int(path.stem.removeprefix("record_"))
            record = _parse_record(path.read_bytes(), index)
            if record is not None:
                records[index] = {"_timestamp_ms": record.get("milliseconds"), **record}
        yield _RecordBlock(manifest_path, records, {TRUNCATED_RECORD_REASON: len(paths) - len(records)})


def _parse_record(text: bytes, default_index: int | None = None) -> Record | None:
    """Return the JSON object in `text` with normalized keys, or None if it is invalid or has no index."""
    try:
        record = {normalize_name(name): value for name, value in json.loads(text).items()}
    except ValueError, AttributeError:
        return None
    return record if isinstance(record.setdefault("_index", default_index), int) else None


def _read_batches(tub: _Tub, name_prefix: str, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield the records that are not deleted. A gap in their indices ends an episode, and a new session ends a trip.

    An episode's name is `name_prefix`, followed by the session and the index of its first record.
    """
    previous_record: Record = {"_index": -2}
    for block in tub.read_blocks():
        rows = [row for row, record in block.records.items() if record["_index"] not in tub.deleted_indices]
        records = [block.records[row] for row in rows]
        pilot_row_count = sum(map(_apply_pilot_command, records))
        columns = {name: _build_column(tub, block.file, name, records) for name in selection.columns}
        episode_names = [name_prefix + _format_record_name(record) for record in records]
        columns[EPISODE_NAME_COLUMN] = pa.array(episode_names, pa.string())
        pairs = list(itertools.pairwise([previous_record, *records]))
        deleted_count = len(block.records) - len(records)
        yield RowBatch(
            block.file,
            np.array(rows, int),
            columns,
            restarts=np.array([before.get("_session_id") != after.get("_session_id") for before, after in pairs], bool),
            breaks=np.array([before["_index"] + 1 != after["_index"] for before, after in pairs], bool),
            notes={"rows with the pilot's command": pilot_row_count},
            dropped_rows={reason: count for reason, count in block.dropped_rows.items() if count > 0},
            excluded_rows={"deleted records": deleted_count} if deleted_count else {},
        )
        if records:
            previous_record = records[-1]


def _format_record_name(record: Record) -> str:
    """Return SESSION/record_INDEX for `record`, without the session if it has none."""
    name = f"record_{record['_index']}"
    return f"{record['_session_id']}/{name}" if record.get("_session_id") else name


def _apply_pilot_command(record: Record) -> bool:
    """Replace the user's command in `record` with the autopilot's, where that was applied. Return whether it was."""
    controls = PILOT_CONTROLS_BY_MODE.get(str(record.get("user/mode")), ())
    for control in controls:
        record[f"user/{control}"] = record.get(f"pilot/{control}")
    return bool(controls)


def _build_column(tub: _Tub, file: StoragePath, name: str, records: Sequence[Record]) -> pa.Array:
    """Return the values of the input `name` in `records`, which come from `file`."""
    cells = [record.get(name) for record in records]
    if tub.input_types.get(name) in IMAGE_TYPES:
        return pa.array([f"{tub.image_prefix}{cell}" if cell else None for cell in cells], pa.string())
    try:
        column = pa.array(cells)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"{file}, column {name}: its values have different types: {error}") from None
    # A keyboard gives whole numbers, which would otherwise be taken for discrete actions.
    is_control = name.endswith(("angle", "steering", "throttle"))
    return column.cast(pa.float64()) if is_control and pa.types.is_integer(column.type) else column
