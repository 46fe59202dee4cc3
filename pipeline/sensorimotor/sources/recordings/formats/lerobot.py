"""LeRobot datasets of versions 2.0 to 3, including GR00T's. A camera's video is a column of frame references."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.formats import parquet
from sensorimotor.sources.recordings.formats.lerobot_files import DataFile, find_data_files, flatten_scalars
from sensorimotor.sources.recordings.formats.lerobot_metadata import (
    DatasetMetadata,
    VideoSegment,
    read_dataset_metadata,
)
from sensorimotor.sources.recordings.records import (
    EPISODE_NAME_COLUMN,
    METADATA_COLUMN_PATTERN,
    REWARD_COLUMN,
    TASK_COLUMN,
    TERMINATED_COLUMN,
    ColumnSelection,
    FileFormat,
    RowBatch,
    SourceTable,
    normalize_name,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import FileStatusCache, StoragePath
from sensorimotor_actors.errors import InputError

SIGNAL_DTYPE_PREFIXES = ("float", "double", "int", "uint", "bool", "image", "video")
NON_OBSERVATION_PREFIXES = ("action", "next.", "annotation", "task", "reward", "is_", "done", "success")
INDEX_COLUMNS = ("episode_index", "frame_index", "index", "task_index")
CONTEXT_CANDIDATES = {
    REWARD_COLUMN: ("next.reward", "reward"),
    TERMINATED_COLUMN: ("next.terminated", "terminated", "is_terminal", "next.done", "done"),
    # GR00T's annotations are indices into the same list of tasks as task_index.
    TASK_COLUMN: (
        "annotation.human.action.task_description",
        "annotation.human.task_description",
        "task_index",
        "task",
    ),
}
"""The columns that can provide each context column of a batch, in order of preference."""
VideoSegments = Mapping[str, Mapping[int, VideoSegment | None]]
"""Video segments by camera name and episode_index."""


@dataclass(frozen=True)
class _DataFileLayout:
    """Everything that a worker needs to read one data file."""

    path: StoragePath
    video_segments: VideoSegments
    frames_per_second: float
    context_names: Mapping[str, str]
    tasks: Mapping[int, str]  # By task_index.
    episode_tasks: Mapping[int, str | None]  # By episode_index, for exactly the episodes that are read from the file.


def is_lerobot_directory(directory: StoragePath, names: Sequence[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, is the root of a LeRobot dataset."""
    return "meta" in names and (directory / "meta/info.json").exists()


def open_lerobot_dataset(directory: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return a table for each data file of the dataset in `directory`."""
    try:
        return _build_tables(read_dataset_metadata(directory))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{directory} is not a readable LeRobot dataset: {error!r}") from None


FORMAT = FileFormat("LeRobot datasets", open_lerobot_dataset, matches_directory=is_lerobot_directory)


def _build_tables(metadata: DatasetMetadata) -> list[SourceTable]:
    """Return a table for each data file. The first one also reports the files that are skipped or failed."""
    inventory = find_data_files(metadata)
    if not inventory.data_files:
        default_message = f"{metadata.directory} has no Parquet file with episodes under data/"
        raise InputError(next(iter(inventory.failed_files.values()), default_message))
    features = {normalize_name(key): feature for key, feature in metadata.info["features"].items()}
    episode_indices = [index for data_file in inventory.data_files for index in data_file.row_counts]
    video_segments = {
        normalize_name(key): {index: metadata.get_video_segment(key, index) for index in episode_indices}
        for key, feature in metadata.info["features"].items()
        if feature["dtype"] == "video"
    }
    stored_names = {name for data_file in inventory.data_files for name in data_file.column_types}
    absent_names = [name for name in features if name not in stored_names and name not in video_segments]
    unusable_columns = _find_unusable_features(metadata.directory, features, video_segments)
    defaults = _infer_defaults(features, {*unusable_columns, *absent_names})
    tables = []
    for data_file in inventory.data_files:
        layout = _build_layout(data_file, metadata, video_segments)
        table = SourceTable(
            data_file.path,
            list(dict.fromkeys([*data_file.column_types, *video_segments])),
            functools.partial(_read_batches, layout),
            [*metadata.files, data_file.path],
            defaults,
            metadata.components,
            unusable_columns=unusable_columns,
            unused_streams=dict.fromkeys(absent_names, "meta/info.json declares it, but no data file has it"),
            consumed_columns=[*INDEX_COLUMNS, *layout.context_names.values()],
        )
        tables.append(table)
    tables[0] = replace(tables[0], skipped_files=inventory.skipped_files, failed_files=inventory.failed_files)
    return tables


def _find_unusable_features(
    directory: StoragePath, features: Mapping[str, Any], video_segments: VideoSegments
) -> dict[str, str]:
    """Return the reason why each depth camera, and each camera without any video file, cannot be selected."""
    status_cache = FileStatusCache()
    reasons = {}
    for name, feature in features.items():
        video_info = feature.get("info") or feature.get("video_info") or {}
        is_depth = video_info.get("is_depth_map") or video_info.get("video.is_depth_map") or "depth" in name
        is_image = feature["dtype"] in ("video", "image") or len(feature.get("shape") or ()) >= 2
        if is_image and is_depth:
            reasons[name] = images.DEPTH_IMAGE_REASON
        elif name in video_segments:
            segments = filter(None, video_segments[name].values())
            paths = (StoragePath(segment.location, directory.options) for segment in segments)
            if not any(map(status_cache.get_status, paths)):
                reasons[name] = "its videos are missing"
    return reasons


def _infer_defaults(features: Mapping[str, Any], excluded_names: Collection[str]) -> dict[str, Any]:
    """Return the default source settings, from the numeric and image `features` that are not in `excluded_names`."""
    names = [
        name
        for name, feature in features.items()
        if feature["dtype"].startswith(SIGNAL_DTYPE_PREFIXES) and name not in excluded_names
    ]
    observation_names = [name for name in names if name.startswith("observation")] or [
        name
        for name in names
        if not name.startswith(NON_OBSERVATION_PREFIXES) and not METADATA_COLUMN_PATTERN.search(name)
    ]
    action_names = [name for name in names if name in ("action", "actions")]
    return {
        "observation": observation_names or None,
        "action": action_names or [name for name in names if name.startswith("action")],
        "time": "timestamp",
        "time_unit": "s",
        "episode": "episode_index",
    }


def _build_layout(data_file: DataFile, metadata: DatasetMetadata, video_segments: VideoSegments) -> _DataFileLayout:
    """Return the part of `metadata` and `video_segments` that concerns the episodes of `data_file`."""
    context_names = {}
    for key, candidates in CONTEXT_CANDIDATES.items():
        name = next((name for name in candidates if name in data_file.column_types), None)
        if name is not None:
            context_names[key] = name
    episode_tasks = {}
    for index in data_file.row_counts:
        task_texts = metadata.episodes.get(index, {}).get("tasks") or [None]
        episode_tasks[index] = task_texts if isinstance(task_texts, str) else task_texts[0]
    return _DataFileLayout(
        data_file.path,
        {name: {index: segments[index] for index in episode_tasks} for name, segments in video_segments.items()},
        metadata.info["fps"],
        context_names,
        metadata.tasks,
        {index: text if isinstance(text, str) else None for index, text in episode_tasks.items()},
    )


def _read_batches(layout: _DataFileLayout, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield the rows of the declared episodes in a data file."""
    scalar_names = {"episode_index", "timestamp", *layout.context_names.values()}
    stored_names = scalar_names.union(selection.columns).difference(layout.video_segments)
    for batch in parquet.read_columns(layout.path, sorted(stored_names)):
        is_declared = np.isin(flatten_scalars(batch.columns["episode_index"]), list(layout.episode_tasks))
        if not is_declared.all():
            dropped_rows = {"rows of episodes that meta/ does not list for this file": int((~is_declared).sum())}
            yield replace(batch.without_rows(), dropped_rows=dropped_rows)
            batch = batch.take_rows(np.flatnonzero(is_declared))
        if not len(batch.rows):
            continue
        scalars = {name: flatten_scalars(batch.columns[name]) for name in scalar_names}
        timestamps = scalars["timestamp"].to_numpy(zero_copy_only=False)
        episode_indices = scalars["episode_index"].to_pylist()
        columns = {**batch.columns, "episode_index": scalars["episode_index"], "timestamp": scalars["timestamp"]}
        for name in layout.video_segments.keys() & set(selection.columns):
            columns[name] = _build_frame_references(layout, name, episode_indices, timestamps)
        columns |= _build_context_columns(layout, scalars)
        yield replace(batch, columns=columns)


def _build_frame_references(
    layout: _DataFileLayout, name: str, episode_indices: Sequence[int], timestamps: np.ndarray
) -> pa.Array:
    """Return the frame of the camera `name` for each row, which is its timestamp into its episode's segment.

    A frame past the end of the segment belongs to the next episode, so its reference is null.
    """
    tolerance = 0.5 / layout.frames_per_second
    references: list[tuple[str, float, float] | None] = []
    for episode_index, timestamp in zip(episode_indices, timestamps.tolist(), strict=True):
        segment = layout.video_segments[name][episode_index]
        if segment is not None and segment.start + timestamp < segment.stop - tolerance:
            references.append((segment.location, segment.start + timestamp, tolerance))
        else:
            references.append(None)
    return pa.array(references, images.VIDEO_FRAME_TYPE)


def _build_context_columns(layout: _DataFileLayout, scalars: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the episode name, task text, reward and termination flag of each row, from the columns `scalars`."""
    columns = {
        EPISODE_NAME_COLUMN: scalars["episode_index"].cast(pa.string()),
        TASK_COLUMN: _look_up_text(scalars["episode_index"], layout.episode_tasks),
    }
    for key, name in layout.context_names.items():
        column = scalars[name]
        if key == TASK_COLUMN and pa.types.is_integer(column.type):
            columns[key] = pc.coalesce(_look_up_text(column, layout.tasks), columns[key])
        elif key == TASK_COLUMN and pa.types.is_string(column.type):
            columns[key] = pc.coalesce(column, columns[key])
        elif key != TASK_COLUMN and pa.types.is_primitive(column.type):
            columns[key] = column.cast(pa.float64() if key == REWARD_COLUMN else pa.bool_())
    return columns


def _look_up_text(indices: pa.Array, texts: Mapping[int, str | None]) -> pa.Array:
    """Return the entry of `texts` for each of `indices`, or null where there is none."""
    encoded = indices.dictionary_encode()
    return pa.array([texts.get(index) for index in encoded.dictionary.to_pylist()], pa.string()).take(encoded.indices)
