"""Matching of the Parquet files under data/ of a LeRobot dataset to the episodes that meta/ declares."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.formats import parquet
from sensorimotor.sources.recordings.formats.lerobot_metadata import DatasetMetadata, list_parquet_files
from sensorimotor.sources.recordings.records import METADATA_COLUMN_PATTERN, get_natural_sort_key, normalize_name
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError


@dataclass(frozen=True)
class DataFile:
    """A Parquet file that holds rows of the dataset."""

    path: StoragePath
    column_types: dict[str, pa.DataType]  # By normalized name.
    row_counts: dict[int, int]  # By episode_index, for the episodes that are read from this file.


@dataclass
class DataFileInventory:
    """Every Parquet file under data/, and every declared file that is missing, by outcome."""

    data_files: list[DataFile] = field(default_factory=list)
    skipped_files: dict[StoragePath, str] = field(default_factory=dict)
    failed_files: dict[StoragePath, str] = field(default_factory=dict)


def find_data_files(metadata: DatasetMetadata) -> DataFileInventory:
    """Return the files that hold the declared episodes, and the reasons why the others are not read.

    Files are matched by content, because the declared file indices can be stale. Declared files take precedence, so
    that a backup copy or an annotation table never replaces or duplicates an episode.
    """
    declared_paths = {index: metadata.get_data_path(index) for index in metadata.episodes}
    preferred_paths = set(declared_paths.values())
    paths = list_parquet_files(metadata.directory / "data")
    paths += [path for path in preferred_paths.difference(paths) if path.exists()]
    inventory = DataFileInventory()
    total_counts = Counter[int]()
    for path in sorted(paths, key=lambda path: path not in preferred_paths):
        try:
            data_file = _inspect_file(path, metadata, total_counts, path in preferred_paths, inventory)
        except InputError as error:
            is_required = path in preferred_paths or not metadata.is_version_2 or not metadata.episodes
            (inventory.failed_files if is_required else inventory.skipped_files)[path] = str(error)
            continue
        if isinstance(data_file, str):
            inventory.skipped_files[path] = data_file
        else:
            inventory.data_files.append(data_file)
            total_counts.update(data_file.row_counts)
    inventory.data_files.sort(key=lambda data_file: get_natural_sort_key(data_file.path.location))
    _check_row_counts(metadata, declared_paths, total_counts, inventory)
    return inventory


def _inspect_file(
    path: StoragePath,
    metadata: DatasetMetadata,
    total_counts: Counter[int],
    is_declared: bool,
    inventory: DataFileInventory,
) -> DataFile | str:
    """Return the file at `path` with the episodes that it adds to `total_counts`, or the reason to skip it."""
    with parquet.open_parquet_file(path) as reader:
        schema = reader.schema_arrow
        column_types = dict(zip(map(normalize_name, schema.names), schema.types, strict=True))
        has_indices = {"episode_index", "timestamp"} <= set(schema.names)
        if not has_indices or not (is_declared or _has_dataset_schema(column_types, metadata, inventory)):
            return "it does not have the columns of the dataset"
        indices = reader.read(["episode_index"], use_threads=False)["episode_index"].combine_chunks()
    row_counts = {}
    for entry in flatten_scalars(indices).value_counts().to_pylist():
        index = entry["values"]
        is_incomplete = index in metadata.episodes and total_counts[index] < metadata.episodes[index].get("length", 1)
        if is_incomplete or not metadata.episodes:
            row_counts[index] = entry["counts"]
    if not row_counts:
        return "meta/ does not list its episodes, or they are read from another file"
    return DataFile(path, column_types, row_counts)


def _has_dataset_schema(
    column_types: dict[str, pa.DataType], metadata: DatasetMetadata, inventory: DataFileInventory
) -> bool:
    """Return whether `column_types` has every feature of the first data file, or else at least one signal."""
    feature_names = {name for name in metadata.components if not METADATA_COLUMN_PATTERN.search(name)}
    if inventory.data_files:
        return feature_names.intersection(inventory.data_files[0].column_types) <= column_types.keys()
    return not feature_names.isdisjoint(column_types)


def flatten_scalars(column: pa.Array) -> pa.Array:
    """Return `column` with one scalar in each row. Some writers store a feature of shape [1] as a list."""
    if cell_parsing.is_list_column(column) and len(column.flatten()) == len(column):
        return column.flatten()
    return column


def _check_row_counts(
    metadata: DatasetMetadata,
    declared_paths: dict[int, StoragePath],
    total_counts: Counter[int],
    inventory: DataFileInventory,
) -> None:
    """Record a failure in `inventory` for each episode whose number of rows differs from the declared length."""
    readable_paths = {data_file.path for data_file in inventory.data_files}
    for index, record in metadata.episodes.items():
        row_count = total_counts[index]
        if row_count == record.get("length", row_count or None):
            continue
        paths = [data_file.path for data_file in inventory.data_files if row_count and index in data_file.row_counts]
        if not paths:
            # A file that is intact does not fail because of an episode that it has none of.
            paths = [metadata.files[0] if declared_paths[index] in readable_paths else declared_paths[index]]
        message = (
            f"{metadata.directory}: meta/ gives episode {index} {record.get('length', 'some')} rows, but data/ has "
            f"{row_count}; fetch what is missing, or remove that episode from the list"
        )
        for path in paths:
            inventory.skipped_files.pop(path, None)
            inventory.failed_files.setdefault(path, message)
    inventory.data_files = [file for file in inventory.data_files if file.path not in inventory.failed_files]
    declared_total = metadata.info.get("total_frames", total_counts.total())
    if not metadata.episodes and declared_total != total_counts.total():
        inventory.failed_files[metadata.files[0]] = (
            f"{metadata.directory}: meta/info.json declares {declared_total} rows, but data/ has "
            f"{total_counts.total()}; fetch what is missing, or correct total_frames"
        )
