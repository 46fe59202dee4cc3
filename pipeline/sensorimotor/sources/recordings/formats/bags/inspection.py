"""Finding the numeric fields of a bag's topics from their messages."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sensorimotor.sources.recordings.formats import ros_messages
from sensorimotor.sources.recordings.formats.bags import decoding, message_images
from sensorimotor.sources.recordings.formats.bags.bag import Bag, TopicIndex
from sensorimotor.sources.recordings.formats.ros_messages import FieldPath

SAMPLE_COUNT = 32
"""If a topic's first message does not show all its fields, this many are decoded, spread evenly over the topic."""
HEADER_STAMP_BYTES = 12
"""The bytes before the frame id of a message that starts with a header, in both ROS 1 and CDR."""
MAX_CACHED_PREFIXES = 16
UNDECODABLE = -1
FieldLengths = dict[FieldPath, int | None]


@dataclass(frozen=True)
class TopicSchema:
    """The fields of a topic, or the reason why it has none that can be read."""

    name: str  # as the bag spells it
    type_name: str
    standard_type: str
    is_ros: bool
    fields: FieldLengths = field(default_factory=dict)  # the length of each array field, or None for a scalar
    has_varying_fields: bool = False  # whether some messages lack some of the fields
    problem: str = ""
    scan_angles: tuple[float, float] | None = None  # of a laser scan's first and last beam, in degrees


@dataclass(frozen=True)
class FieldSets:
    """The distinct sets of fields among a topic's messages."""

    distinct: list[FieldLengths]
    indices: np.ndarray  # the index in `distinct` of each message, or UNDECODABLE


def inspect_topic(bag: Bag, name: str) -> TopicSchema:
    """Return the schema of the topic `name`, which must have a message."""
    index = bag.topics[name]
    channel = index.decoders[np.bincount(index.decoder_indices).argmax()].channel
    type_name = decoding.get_type_name(channel)
    is_ros = channel.message_encoding in decoding.ROS_ENCODINGS
    standard_type = ros_messages.get_standard_type(type_name, is_ros)
    identity = (name, type_name, standard_type, is_ros)
    messages = _decode_samples(bag, index, 1)
    if not messages or len(index.decoders) > 1 or not _shows_all_fields(messages[0], standard_type):
        messages = _decode_samples(bag, index, SAMPLE_COUNT)
    if not messages:
        return TopicSchema(*identity, problem=decoding.explain_decoding_failure(channel))
    if standard_type in ros_messages.IMAGE_TYPES:
        problem = message_images.find_image_problem(messages, standard_type)
        return TopicSchema(*identity, fields={} if problem else {(): None}, problem=problem)
    # Each publisher of joint states lists its own joints, and a JSON or protobuf message can omit any field.
    can_vary = standard_type == "JointState" or not (is_ros or standard_type)
    if can_vary:
        field_sets = find_field_sets(bag, index, standard_type).distinct
    else:
        field_sets = [ros_messages.find_numeric_fields(message, standard_type) for message in messages]
    fields = _merge_field_sets(field_sets)
    if standard_type == "JointState":
        order = sorted(fields, key=lambda path: ros_messages.JOINT_QUANTITIES.index(path[0]))
        fields = dict.fromkeys(order)
    has_varying_fields = can_vary and any(not fields.keys() <= field_set.keys() for field_set in field_sets)
    problem = "" if fields else "it has no numeric fields"
    scan_angles = _get_scan_angles(messages[0]) if standard_type == "LaserScan" else None
    return TopicSchema(*identity, fields, has_varying_fields, problem, scan_angles)


def _get_scan_angles(scan: Any) -> tuple[float, float] | None:
    """Return the angles of the first and last beam of the message `scan` in degrees, or None if it has none."""
    radians = np.array([ros_messages.get_field_value(scan, (name,)) for name in ("angle_min", "angle_max")], float)
    start, end = np.degrees(radians).tolist()
    return (start, end) if np.isfinite(radians).all() and start != end else None


def find_field_sets(bag: Bag, index: TopicIndex, standard_type: str) -> FieldSets:
    """Read every message in `index`, and return which fields each has."""
    set_indices: dict[tuple[Any, ...], int] = {}
    message_set_indices = np.full(len(index.positions), UNDECODABLE, np.int32)
    # Joint states of equal size that list the same names have the same fields, so most need not be decoded.
    prefixes_by_size: dict[int, dict[bytes, int]] = defaultdict(dict)
    for message_index, position in enumerate(map(int, index.positions)):
        payload = bag.read_payload(position)
        prefixes = prefixes_by_size[len(payload)]
        for prefix, set_index in prefixes.items():
            if payload.startswith(prefix, HEADER_STAMP_BYTES):
                message_set_indices[message_index] = set_index
                break
        else:
            message = index.get_decoder(message_index).decode_payload(payload)
            if message is None:
                continue
            fields = ros_messages.find_numeric_fields(message, standard_type)
            set_index = set_indices.setdefault(tuple(fields.items()), len(set_indices))
            message_set_indices[message_index] = set_index
            if standard_type == "JointState" and len(prefixes) < MAX_CACHED_PREFIXES:
                prefixes[_get_joint_name_prefix(payload, message.name)] = set_index
    return FieldSets([dict(items) for items in set_indices], message_set_indices)


def _get_joint_name_prefix(payload: bytes, joint_names: list[str]) -> bytes:
    """Return the bytes of a serialized `JointState` from its frame id to just after its last name.

    If the name cannot be located, as in a compressed message, the result extends to the end of `payload`.
    """
    last_name = joint_names[-1].encode() if joint_names else b""
    name_start = payload.rfind(last_name)
    if name_start < 0 or payload.startswith(decoding.ZSTD_MAGIC):
        return payload[HEADER_STAMP_BYTES:]
    return payload[HEADER_STAMP_BYTES : name_start + len(last_name) + 4]


def _decode_samples(bag: Bag, index: TopicIndex, count: int) -> list[Any]:
    """Return those of `count` evenly spread messages in `index` that can be decoded, starting with the first."""
    message_indices = np.unique(np.linspace(0, len(index.positions) - 1, count).astype(int))
    messages = (
        index.get_decoder(message_index).decode_payload(bag.read_payload(int(index.positions[message_index])))
        for message_index in message_indices
    )
    return [message for message in messages if message is not None]


def _shows_all_fields(message: Any, standard_type: str) -> bool:
    """Return whether `message` has no empty list or, if it is an image, whether it can be read."""
    if standard_type in ros_messages.IMAGE_TYPES:
        return not message_images.find_image_problem([message], standard_type)
    fields = ros_messages.find_numeric_fields(message, standard_type)
    return all(length != 0 for path, length in fields.items() if ros_messages.is_default_field(standard_type, path))


def _merge_field_sets(field_sets: list[FieldLengths]) -> FieldLengths:
    """Return the fields that have a value in any of `field_sets`, each with its most common length."""
    length_counts: dict[FieldPath, Counter[int | None]] = defaultdict(Counter)
    for field_set in field_sets:
        for path, length in field_set.items():
            length_counts[path].update([] if length == 0 else [length])
    return {path: counts.most_common(1)[0][0] for path, counts in length_counts.items() if counts}
