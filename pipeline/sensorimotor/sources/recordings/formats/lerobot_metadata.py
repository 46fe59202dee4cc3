"""The files under meta/ of a LeRobot dataset: its features, episodes, tasks and video locations."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sensorimotor.sources.recordings.formats import parquet
from sensorimotor.sources.recordings.records import UnsupportedFormatError, get_natural_sort_key, normalize_name
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

MODALITY_DEFAULT_KEYS = {"state": "observation.state", "action": "action"}
"""The feature that each section of GR00T's modality.json describes, unless an entry has an `original_key`."""
EPISODE_FIELD_PREFIXES = ("episode_index", "length", "tasks", "data/", "videos/")
"""The fields of an episode record that are read. The others are statistics, which can be large."""


@dataclass(frozen=True)
class VideoSegment:
    """The interval of a video file, in seconds, that holds one episode."""

    location: str
    start: float = 0
    stop: float = math.inf


@dataclass(frozen=True)
class DatasetMetadata:
    """The content of a dataset's meta/ directory."""

    directory: StoragePath
    info: Mapping[str, Any]
    episodes: Mapping[int, Mapping[str, Any]]  # By episode_index. Empty if the dataset does not list its episodes.
    tasks: Mapping[int, str]  # By task_index.
    components: Mapping[str, Sequence[str]]  # The component names of each feature, by normalized name.
    files: Sequence[StoragePath]

    @property
    def is_version_2(self) -> bool:
        return self.info["codebase_version"].startswith("v2")

    def get_data_path(self, episode_index: int) -> StoragePath:
        """Return the file that is declared to hold the rows of an episode. In version 3, this can be stale."""
        if self.is_version_2:
            chunk_index = episode_index // self.info.get("chunks_size", 1000)
            standard_path = f"data/chunk-{chunk_index:03d}/episode_{episode_index:06d}.parquet"
            return self._resolve_template("data_path", standard_path, episode_index)
        record = self.episodes[episode_index]
        chunk_index = int(record.get("data/chunk_index") or 0)
        file_index = int(record.get("data/file_index") or 0)
        template = self.info.get("data_path") or "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        return self.directory / template.format(chunk_index=chunk_index, file_index=file_index)

    def get_video_segment(self, video_key: str, episode_index: int) -> VideoSegment | None:
        """Return the segment of the camera `video_key` for an episode, or None if no video is declared for it."""
        if self.is_version_2:
            chunk_index = episode_index // self.info.get("chunks_size", 1000)
            standard_path = f"videos/chunk-{chunk_index:03d}/{video_key}/episode_{episode_index:06d}.mp4"
            return VideoSegment(self._resolve_template("video_path", standard_path, episode_index, video_key).location)
        record = self.episodes.get(episode_index, {})
        prefix = f"videos/{video_key}/"
        if record.get(f"{prefix}file_index") is None:
            return None
        relative_path = self.info["video_path"].format(
            video_key=video_key,
            chunk_index=int(record[f"{prefix}chunk_index"]),
            file_index=int(record[f"{prefix}file_index"]),
        )
        location = (self.directory / relative_path).location
        return VideoSegment(
            location, record[f"{prefix}from_timestamp"], record.get(f"{prefix}to_timestamp") or math.inf
        )

    def _resolve_template(self, key: str, standard_path: str, episode_index: int, video_key: str = "") -> StoragePath:
        """Return the version 2 path that the template `info[key]` gives, or `standard_path` if it does not exist.

        Some converters declare a template that their own files do not follow.
        """
        chunk_index = episode_index // self.info.get("chunks_size", 1000)
        template = self.info.get(key) or ""
        relative_path = template.format(video_key=video_key, episode_chunk=chunk_index, episode_index=episode_index)
        if relative_path not in ("", standard_path) and (self.directory / relative_path).exists():
            return self.directory / relative_path
        return self.directory / standard_path


def read_dataset_metadata(directory: StoragePath) -> DatasetMetadata:
    """Return the metadata of the dataset in `directory`, or raise InputError if its version is not supported."""
    info_path = directory / "meta/info.json"
    info = json.loads(info_path.read_text())
    storage_format = str(info.get("storage_format") or "parquet")
    if any(name.endswith(".lance") for name in directory.list_children()[1]) and not (directory / "data").exists():
        storage_format = "lance"
    if storage_format.lower() != "parquet":
        raise UnsupportedFormatError.for_format(directory, f"LeRobot {storage_format.capitalize()} storage")
    version = info["codebase_version"]
    if not version.startswith(("v2", "v3")):
        raise InputError(f"{directory} is LeRobot {version}, and only versions 2.0 to 3 are supported; convert it")
    meta_names = (directory / "meta").list_children()[0]
    if version.startswith("v2"):
        episode_files = [directory / "meta/episodes.jsonl"] if "episodes.jsonl" in meta_names else []
    else:
        episode_files = list_parquet_files(directory / "meta/episodes")
    episode_records = [record for file in episode_files for record in _read_records(file, EPISODE_FIELD_PREFIXES)]
    task_files = [directory / "meta" / name for name in ("tasks.jsonl", "tasks.parquet") if name in meta_names]
    modality_files = [directory / "meta/modality.json"] if "modality.json" in meta_names else []
    modality = json.loads(modality_files[0].read_text()) if modality_files else {}
    return DatasetMetadata(
        directory,
        info,
        {record["episode_index"]: record for record in episode_records},
        _read_tasks(task_files),
        _build_component_names(info["features"], modality),
        [info_path, *episode_files, *task_files, *modality_files],
    )


def list_parquet_files(directory: StoragePath) -> list[StoragePath]:
    """Return the Parquet files under `directory` that are not hidden, in natural order."""
    file_names, directory_names = directory.list_children()
    files = [directory / name for name in file_names if name.endswith(".parquet") and not name.startswith(".")]
    for name in directory_names:
        if not name.startswith("."):
            files += list_parquet_files(directory / name)
    return sorted(files, key=lambda file: get_natural_sort_key(file.location))


def _read_records(file: StoragePath, field_prefixes: tuple[str, ...] = ("",)) -> list[dict[str, Any]]:
    """Return the records of a JSON Lines or Parquet `file`, with the fields that start with `field_prefixes`."""
    if file.suffix == ".parquet":
        with parquet.open_parquet_file(file) as reader:
            names = [name for name in reader.schema_arrow.names if name.startswith(field_prefixes)]
            return reader.read(names, use_threads=False).to_pylist()
    records = (json.loads(line) for line in file.read_bytes().splitlines() if line.strip())
    return [{name: value for name, value in record.items() if name.startswith(field_prefixes)} for record in records]


def _read_tasks(task_files: Sequence[StoragePath]) -> dict[int, str]:
    """Return the text of each task by its index. Version 3 stores the text as a pandas index, which may be unnamed."""
    tasks = {}
    for file in task_files:
        for record in _read_records(file):
            text = record.get("task", record.get("__index_level_0__"))
            if isinstance(text, str) and "task_index" in record:
                tasks[record["task_index"]] = text
    return tasks


def _build_component_names(features: Mapping[str, Any], modality: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the component names of each feature. The groups of `modality` replace names that only count."""
    components = {normalize_name(key): _flatten_names(feature.get("names")) for key, feature in features.items()}
    modality_names: dict[str, dict[int, str]] = {}
    for section, default_key in MODALITY_DEFAULT_KEYS.items():
        for group_name, entry in (modality.get(section) or {}).items():
            names = modality_names.setdefault(normalize_name(entry.get("original_key") or default_key), {})
            indices = range(entry.get("start", 0), entry.get("end", 0))
            for offset, index in enumerate(indices):
                names.setdefault(index, group_name if len(indices) == 1 else f"{group_name}_{offset}")
    for key, feature in features.items():
        name = normalize_name(key)
        if modality_names.get(name) and _are_placeholders(components[name]):
            width = math.prod(feature["shape"]) if feature.get("shape") else max(modality_names[name]) + 1
            components[name] = [modality_names[name].get(index, f"{name}{index}") for index in range(width)]
    return components


def _flatten_names(names: Any) -> list[str]:
    """Return a feature's `names` as a flat list.

    Writers use a list, a list in a list, lists in a mapping ({"motors": [...]}), or a mapping from name to index.
    """
    if isinstance(names, Mapping) and all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    if isinstance(names, Mapping):
        return _flatten_names(list(names.values()))
    if isinstance(names, list):
        return [name for entry in names for name in _flatten_names(entry)]
    return [] if names is None else [str(names)]


def _are_placeholders(names: Sequence[str]) -> bool:
    """Return whether `names` is empty, or differs only in a trailing number, as motor_0 and motor_1 do."""
    return len({re.sub(r"\d+$", "", name) for name in names}) <= 1
