"""ROS 1 bags, ROS 2 bags, and MCAP files with ROS, protobuf or JSON messages. No ROS installation is needed."""

import functools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import yaml

from sensorimotor.sources.recordings.column_matching import COMMAND_PATTERN
from sensorimotor.sources.recordings.formats import ros_messages, topic_rows
from sensorimotor.sources.recordings.formats.bags import reading
from sensorimotor.sources.recordings.formats.bags.bag import COMPRESSED_SUFFIX, find_journal_files, open_bag
from sensorimotor.sources.recordings.formats.bags.inspection import TopicSchema, inspect_topic
from sensorimotor.sources.recordings.formats.bags.reading import BagColumn
from sensorimotor.sources.recordings.records import (
    METADATA_COLUMN_PATTERN,
    FileFormat,
    NoRowsError,
    SourceTable,
    Topic,
    get_natural_sort_key,
    normalize_name,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath

ROS1_SUFFIXES = (".bag", ".bag.active")
ROS2_SUFFIXES = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
METADATA_FILE_NAME = "metadata.yaml"
SPLIT_SUFFIX_PATTERN = re.compile(r"_\d+\.(db3|mcap)$")
IMAGE_TRANSPORTS = ("compressed", "zstd", "theora", "ffmpeg")
"""`image_transport` republishes a camera's topic under each of these subtopics."""
INFRASTRUCTURE_PATTERN = re.compile(r"(^|/)(rosout|tf|clock|diagnostics|parameter_events|camera_info)($|_)")
"""Matches topics that have numeric fields but are not measurements."""


def open_tables(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the one table of the bag at `path`, which is a storage file or a ROS 2 bag's directory."""
    storage_files, skipped_files, failed_files = _list_storage_files(path) if path.is_dir() else ([path], {}, {})
    schemas: dict[str, TopicSchema] = {}
    topics: dict[str, Topic] = {}
    columns: dict[str, BagColumn] = {}
    message_counts = {}
    start_times = []
    unused_streams = {}
    with open_bag(path, storage_files) as bag:
        storage_files = list(bag.storages)
        failed_files |= {file: f"{file} is not a readable bag: {reason}" for file, reason in bag.failed_files.items()}
        # Of names that differ only in letter case, the one in lower case comes first and so keeps its name.
        for name, index in sorted(bag.topics.items(), key=lambda entry: (entry[0].lower(), entry[0].swapcase())):
            topic_name = _make_unique_name(name, topics)
            if not len(index.log_times):
                unused_streams[topic_name] = "it has no messages"
                continue
            schema = inspect_topic(bag, name)
            summary = f"{schema.type_name or 'no schema'}, {topic_rows.describe_messages(index.log_times / 1e9)}"
            schemas[topic_name] = schema
            topics[topic_name] = _add_topic_columns(topic_name, schema, summary, columns)
            message_counts[topic_name] = len(index.log_times)
            start_times.append(int(index.log_times.min()) / 1e9)
        corruption_note = next(filter(None, (storage.corruption_note for storage in bag.storages.values())), "")
    if not topics:
        raise NoRowsError(f"{path} has no messages" + (f": {corruption_note}" if corruption_note else ""))
    usable_types = {name: schema.standard_type for name, schema in schemas.items() if topics[name].default_columns}
    journal_files = [journal for file in storage_files for journal in find_journal_files(file)]
    metadata_files = [path / METADATA_FILE_NAME] if path.is_dir() else []
    table = SourceTable(
        path,
        list(columns),
        functools.partial(reading.read_batches, path, storage_files, columns),
        [*metadata_files, *journal_files, *storage_files],
        _choose_default_topics(usable_types, message_counts),
        topics=topics,
        is_sense_per_topic=True,
        unused_streams=unused_streams,
        skipped_files=skipped_files,
        failed_files=failed_files,
        start_time=min(start_times),
        scan_angles={
            column: schema.scan_angles
            for name, schema in schemas.items()
            if schema.scan_angles
            for column in topics[name].columns
        },
    )
    return [table]


def is_bag_directory(directory: StoragePath, names: Sequence[str]) -> bool:
    """Return whether a `directory` that contains `names` is a ROS 2 bag. Without metadata, each file is a bag."""
    return METADATA_FILE_NAME in names and any(name.endswith(ROS2_SUFFIXES) for name in names)


FORMAT = FileFormat(
    "ROS bags and MCAP",
    open_tables,
    suffixes=(*ROS1_SUFFIXES, *ROS2_SUFFIXES),
    matches_directory=is_bag_directory,
)


def _list_storage_files(
    directory: StoragePath,
) -> tuple[list[StoragePath], dict[StoragePath, str], dict[StoragePath, str]]:
    """Return the storage files of the bag in `directory` in order, those to skip and why, and those that it lacks.

    The metadata is used for nothing else, since it often disagrees with the storage files, which describe themselves.
    """
    names = [name for name in directory.list_children()[0] if name.endswith(ROS2_SUFFIXES) and name[0] != "."]
    stems = {name: name.removesuffix(COMPRESSED_SUFFIX) for name in sorted(names, key=get_natural_sort_key)}
    listed_stems = [name.removesuffix(COMPRESSED_SUFFIX) for name in _read_listed_names(directory)]
    if set(listed_stems).isdisjoint(stems.values()):  # the files were renamed
        listed_stems = list(stems.values())
    split_prefixes = {SPLIT_SUFFIX_PATTERN.sub("", stem) for stem in listed_stems}
    storage_files = []
    skipped_files = {}
    for name, stem in stems.items():
        if name != stem and stem in stems:
            skipped_files[directory / name] = f"a compressed copy of {stem}"
        elif SPLIT_SUFFIX_PATTERN.sub("", stem) not in split_prefixes:
            skipped_files[directory / name] = f"{METADATA_FILE_NAME} does not list it"
        else:
            storage_files.append(directory / name)
    missing_files = [directory / stem for stem in listed_stems if stem not in stems.values()]
    failed_files = {
        file: f"{file} is missing; restore it, or delete {METADATA_FILE_NAME} to read each file as a bag"
        for file in missing_files
    }
    return storage_files, skipped_files, failed_files


def _read_listed_names(directory: StoragePath) -> list[str]:
    """Return the names of the storage files in a bag's metadata, or none if the metadata is empty or corrupt."""
    with suppress(yaml.YAMLError, KeyError, TypeError):
        metadata = yaml.load((directory / METADATA_FILE_NAME).read_bytes(), yaml.CBaseLoader)
        return [PurePosixPath(name).name for name in metadata["rosbag2_bagfile_information"]["relative_file_paths"]]
    return []


def _make_unique_name(name: str, existing_names: Mapping[str, Any]) -> str:
    """Return `name` normalized, with underscores appended until it is not among `existing_names`."""
    name = normalize_name(name)
    while name in existing_names:
        name += "_"
    return name


def _add_topic_columns(topic_name: str, schema: TopicSchema, summary: str, columns: dict[str, BagColumn]) -> Topic:
    """Add a column for each field in `schema` to `columns`, and return the topic that describes them."""
    names_by_field = {}
    for field in sorted(schema.fields, key=lambda field: "/".join(field).swapcase()):
        names_by_field[field] = _make_unique_name("/".join([topic_name, *field]), columns)
        columns[names_by_field[field]] = BagColumn(schema, field)
    column_names = [names_by_field[field] for field in schema.fields]
    for name in column_names:  # restores the order of the message's fields
        columns[name] = columns.pop(name)
    default_names = [names_by_field[field] for field in schema.fields if _is_default_field(schema, field)]
    problem = schema.problem or ("" if default_names or not schema.standard_type else "its measurements are empty")
    return Topic(column_names, default_names, summary, problem)


def _is_default_field(schema: TopicSchema, field: ros_messages.FieldPath) -> bool:
    """Return whether the topic's name selects `field`. Outside ROS, only its name identifies a timestamp."""
    if not schema.is_ros and any(METADATA_COLUMN_PATTERN.search(_convert_to_snake_case(name)) for name in field):
        return False
    return ros_messages.is_default_field(schema.standard_type, field)


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _choose_default_topics(standard_types: Mapping[str, str], message_counts: Mapping[str, int]) -> dict[str, Any]:
    """Return the default `observation` and `action` settings, given the standard type of each usable topic.

    The observations are the topics of known sensors or, if there is none, all numeric topics, starting with the
    largest. The action is None if more than one topic could be the command.
    """
    topics_by_type: dict[str, list[str]] = {sensor_type: [] for sensor_type in ros_messages.SENSOR_TYPES}
    for name, standard_type in standard_types.items():
        topics_by_type.get(standard_type, []).append(name)
    cameras = [name for image_type in ros_messages.IMAGE_TYPES for name in topics_by_type[image_type]]
    copies = {f"{camera}/{transport}" for camera in cameras for transport in IMAGE_TRANSPORTS}
    sensors = [name for names in topics_by_type.values() for name in names if name not in copies]
    commands = [name for name, standard_type in standard_types.items() if standard_type in ros_messages.COMMAND_TYPES]
    possible_commands = [name for name in standard_types if COMMAND_PATTERN.search(name) and name not in sensors]
    if not sensors:
        sensors = [name for name in standard_types if name not in (*commands, *possible_commands)]
        sensors = [name for name in sensors if not INFRASTRUCTURE_PATTERN.search(name)]
        sensors.sort(key=lambda name: -message_counts[name])
    is_unambiguous = len(commands) == 1 or not (commands or possible_commands)
    return {"observation": sensors or None, "action": commands if is_unambiguous else None}
