"""Decoders for the message encodings of a bag. ROS messages become dataclasses, and all others become dicts."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from compression import zstd
from typing import Any

from sensorimotor.sources.recordings.formats.bags.storage import Channel
from sensorimotor_actors.extras import require_extra

Parser = Callable[[bytes], Any]
ROS_ENCODINGS = ("ros1", "cdr")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ROS2_DISTRIBUTIONS = ("LATEST", "ROS2_HUMBLE", "ROS2_FOXY")
"""Standard types are looked up in these, in order. Some types, such as `Range`, differ between them."""
ACKERMANN_DEFINITIONS = {
    "ackermann_msgs/msg/AckermannDrive": (
        "float32 steering_angle\nfloat32 steering_angle_velocity\nfloat32 speed\nfloat32 acceleration\nfloat32 jerk"
    ),
    "ackermann_msgs/msg/AckermannDriveStamped": "std_msgs/Header header\nAckermannDrive drive",
}
"""These are not among the standard types of ROS, and bags from before ROS 2 Iron hold no definitions."""
IDL_SEPARATOR = "=" * 80 + "\n"
IDL_DIRECTIVE_PATTERN = re.compile(r"^[ \t]*#.*$", re.MULTILINE)
"""rosbags does not parse `#include`. It is not needed, since a schema contains the files that it includes."""
PROTOBUF_TIME_TYPES = ("google.protobuf.Timestamp", "google.protobuf.Duration")


class MessageDecoder:
    """Decodes the messages of one channel."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._parse: Parser | None = None

    def decode_payload(self, payload: bytes) -> Any:
        """Return the message in `payload`, or None if no definition decodes it."""
        message = _try_parser(self._parse, payload) if self._parse else None
        if message is not None:
            return message
        for parse in _iterate_parsers(self.channel):
            message = _try_parser(parse, payload)
            if message is not None:
                self._parse = parse
                return message
        return None


def get_type_name(channel: Channel) -> str:
    """Return the message type of `channel`, with a ROS 1 or IDL name in the ROS 2 form `package/msg/Type`."""
    if channel.message_encoding in ROS_ENCODINGS and channel.message_type.count("/") == 1:
        return channel.message_type.replace("/", "/msg/")
    return channel.message_type.replace("::", "/")


def explain_decoding_failure(channel: Channel) -> str:
    """Return the reason to report when no message of `channel` can be decoded."""
    if channel.message_encoding not in (*ROS_ENCODINGS, "protobuf", "json"):
        return f"its message encoding {channel.message_encoding!r} is not supported"
    return f"the bag has no definition that decodes {get_type_name(channel) or 'its messages'}"


def _try_parser(parse: Parser, payload: bytes) -> Any:
    try:
        return parse(payload)
    except Exception:  # parsers are generated from the bag's definitions, and raise many exception classes
        return None


def _iterate_parsers(channel: Channel) -> Iterator[Parser]:
    """Yield the parsers that may apply to `channel`, starting with the one for its own definition."""
    if channel.message_encoding == "json":
        yield json.loads
    elif channel.message_encoding == "protobuf":
        require_extra("mcap_protobuf", "mcap", f"reading the protobuf messages of {channel.topic}")
        if parser := _build_protobuf_parser(channel):
            yield parser
    elif channel.message_encoding in ROS_ENCODINGS:
        type_name = get_type_name(channel)
        parse = _parse_ros1 if channel.message_encoding == "ros1" else _parse_cdr
        if typestore := _build_typestore(type_name, channel.schema_encoding, channel.schema):
            yield functools.partial(parse, typestore, type_name)
        for distribution in ("ROS1_NOETIC",) if channel.message_encoding == "ros1" else ROS2_DISTRIBUTIONS:
            typestore = _load_standard_typestore(distribution)
            if type_name not in typestore.types:
                return
            yield functools.partial(parse, typestore, type_name)


def _parse_ros1(typestore: Any, type_name: str, payload: bytes) -> Any:
    return typestore.deserialize_ros1(payload, type_name)


def _parse_cdr(typestore: Any, type_name: str, payload: bytes) -> Any:
    # rosbag2 can compress each message. An uncompressed CDR message never starts with the zstd signature.
    if payload.startswith(ZSTD_MAGIC):
        payload = zstd.decompress(payload)
    return typestore.deserialize_cdr(payload, type_name)


@functools.cache
def _build_typestore(type_name: str, schema_encoding: str, schema: bytes) -> Any:
    """Return a rosbags type store for `schema` alone, so that it affects no other, or None if it is invalid."""
    from rosbags import typesys

    definition = schema.decode(errors="replace")
    typestore = typesys.get_typestore(typesys.Stores.EMPTY)
    try:
        if schema_encoding in ("ros1msg", "ros2msg"):
            typestore.register(typesys.get_types_from_msg(definition, type_name))
        elif schema_encoding in ("ros2idl", "omgidl"):
            sections = [section.split("\n", 1)[1] for section in definition.split(IDL_SEPARATOR)[1:]]
            types: dict[str, Any] = {}
            for section in sections or [definition]:
                types |= typesys.get_types_from_idl(IDL_DIRECTIVE_PATTERN.sub("", section))
            typestore.register(types)
    except Exception:  # rosbags parses the definition and executes generated code, which fail in many ways
        return None
    return typestore if schema and type_name in typestore.types else None


@functools.cache
def _load_standard_typestore(distribution: str) -> Any:
    """Return the rosbags type store of a ROS `distribution`, with the Ackermann types added."""
    from rosbags import typesys

    typestore = typesys.get_typestore(typesys.Stores[distribution])
    for type_name, definition in ACKERMANN_DEFINITIONS.items():
        typestore.register(typesys.get_types_from_msg(definition, type_name))
    return typestore


@functools.cache
def _build_protobuf_parser(channel: Channel) -> Parser | None:
    """Return a parser for the protobuf schema of `channel`, or None if the schema is invalid."""
    from mcap.records import Schema
    from mcap_protobuf.decoder import DecoderFactory

    schema = Schema(id=1, name=channel.message_type, encoding=channel.schema_encoding, data=channel.schema)
    try:
        parse = DecoderFactory().decoder_for(channel.message_encoding, schema)
    except Exception:  # the descriptor pool raises TypeError, KeyError or DecodeError
        return None
    return None if parse is None else lambda payload: _convert_protobuf(parse(payload))


def _convert_protobuf(message: Any) -> dict[str, Any]:
    """Return the fields of a protobuf `message` as a dict, without its timestamps.

    A field that tracks presence and is not set is omitted. Any other field that is not set has its default value,
    since the encoding omits zeros.
    """
    fields: dict[str, Any] = {}
    for descriptor in message.DESCRIPTOR.fields:
        value = getattr(message, descriptor.name)
        nested_type = descriptor.message_type
        if nested_type and nested_type.full_name in PROTOBUF_TIME_TYPES:
            continue
        if descriptor.has_presence and not message.HasField(descriptor.name):
            continue
        if nested_type and nested_type.GetOptions().map_entry:
            value = {str(key): _convert_protobuf_value(value[key]) for key in sorted(value)}
        elif descriptor.is_repeated:
            value = [_convert_protobuf(element) for element in value] if nested_type else list(value)
        else:
            value = _convert_protobuf_value(value)
        fields[descriptor.name] = value
    return fields


def _convert_protobuf_value(value: Any) -> Any:
    return _convert_protobuf(value) if hasattr(value, "DESCRIPTOR") else value
