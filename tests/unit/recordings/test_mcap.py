"""MCAP files from the `mcap` library's writer, in each message encoding and each layout."""

import base64
import json
import struct

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from logs import McapWriter, MessageSerializer
from mcap.writer import CompressionType, IndexType
from support import read_recording

PROTOBUF_DEFINITION = """
name: "rig.proto" syntax: "proto3"
message_type {
  name: "Wheel"
  field { name: "speed" number: 1 type: TYPE_DOUBLE }
  field { name: "currents" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "motor" number: 3 type: TYPE_MESSAGE type_name: "Motor" }
  field { name: "label" number: 4 type: TYPE_STRING }
}
message_type { name: "Motor" field { name: "isOn" number: 1 type: TYPE_BOOL } }
"""


def write_json_log(path, messages, **options):
    """Write `messages` at 10 Hz on the topic /wheel, and return `path`."""
    with McapWriter(path, **options) as log:
        log.add_channel("/wheel", "json")
        for tick, message in enumerate(messages):
            log.write("/wheel", tick / 10, json.dumps(message).encode())
    return path


def read_output(path):
    return read_recording(path, path.parent / "store")


def get_rows(output, sense="wheel"):
    return output.read_table("steps")[sense].to_pylist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": CompressionType.LZ4},
        {"use_chunking": False},
        {"index_types": IndexType.NONE},
        {"repeat_channels": False, "repeat_schemas": False, "use_statistics": False},
    ],
    ids=["zstd", "lz4", "no-chunks", "no-index", "no-summary"],
)
def test_each_layout_is_read_whole_and_after_a_power_cut(options, tmp_path):
    path = write_json_log(tmp_path / "a.mcap", [{"speed": tick / 2} for tick in range(200)], chunk_size=500, **options)
    expected = [tick / 2 for tick in range(200)]
    assert get_rows(read_output(path)) == expected
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    output = read_output(path)
    rows = get_rows(output)
    assert 80 < len(rows) < 200
    assert rows == expected[: len(rows)]
    assert "interrupted" in output.read_table("files")["reason"][0].as_py()


def test_a_corrupt_chunk_is_reported_and_the_others_are_read(tmp_path):
    messages = [{"speed": tick + 0.5} for tick in range(200)]
    path = write_json_log(tmp_path / "a.mcap", messages, chunk_size=500, compression=CompressionType.NONE)
    path.write_bytes(path.read_bytes().replace(b": 100.5", b": 999.5"))
    output = read_output(path)
    rows = get_rows(output)
    assert len(rows) == 200
    assert rows[100] is None
    assert 0 < rows.count(None) < 20
    assert "corrupt" in output.read_table("files")["reason"][0].as_py()


def test_json_gives_nested_numbers_and_omits_text_and_timestamps(tmp_path):
    message = {"timestamp": {"sec": 1}, "sentTime": 2, "mode": "auto", "Pose": {"x": 3}, "cells": [4, 5.5], "ok": True}
    output = read_output(write_json_log(tmp_path / "a.mcap", [message] * 3))
    assert output.info["spec"]["senses"][0]["components"] == [
        "/wheel/pose/x",
        "/wheel/cells0",
        "/wheel/cells1",
        "/wheel/ok",
    ]
    assert get_rows(output) == [[3, 4, 5.5, 1]] * 3


def test_an_omitted_json_field_holds_its_value_and_a_null_does_not(tmp_path):
    messages = [
        {"speed": None},
        {"speed": 1, "volts": 12},
        {"speed": None},
        {"speed": "fault", "volts": 11},
        {"speed": 4},
    ]
    rows = get_rows(read_output(write_json_log(tmp_path / "a.mcap", messages)))
    assert rows == [[None, None], [1, 12], [None, 12], [None, 11], [4, 11]]


def test_protobuf_messages_are_read_with_their_zeros(tmp_path):
    definition = text_format.Parse(PROTOBUF_DEFINITION, descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(definition)
    wheel_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Wheel"))
    schema = descriptor_pb2.FileDescriptorSet(file=[definition]).SerializeToString()
    with McapWriter(tmp_path / "a.mcap") as log:
        log.add_channel("/wheel", "protobuf", "Wheel", "protobuf", schema)
        for tick in range(3):
            message = wheel_class(speed=tick, currents=[1, 2], motor={"isOn": tick == 2} if tick else None)
            log.write("/wheel", tick, message.SerializeToString())
    assert get_rows(read_output(tmp_path / "a.mcap")) == [[0, 1, 2, None], [1, 1, 2, 0], [2, 1, 2, 1]]


def test_ros1_messages_are_read_beside_an_unknown_schema(tmp_path):
    serializer = MessageSerializer("ROS1_NOETIC")
    definition, _ = serializer.typestore.generate_msgdef("sensor_msgs/msg/Imu")
    with McapWriter(tmp_path / "a.mcap") as log:
        log.add_channel("/imu", "ros1", "sensor_msgs/Imu", "ros1msg", definition.encode())
        log.add_channel("/status", "cdr", "rig/msg/Status", "unknown", b"")
        for tick in range(3):
            log.write(
                "/imu", tick, serializer.serialize_message("sensor_msgs/msg/Imu", {"angular_velocity": {"x": tick}})
            )
            log.write("/status", tick, b"\x00\x01\x00\x00")
    output = read_output(tmp_path / "a.mcap")
    assert get_rows(output, "imu") == [[tick, 0, 0, 0, 0, 0] for tick in range(3)]
    assert "/status" in output.read_table("unused_streams")["name"].to_pylist()


def test_an_idl_schema_with_dependencies_is_read(tmp_path):
    sections = {
        "Wheel": '#include "Motor.idl"\nmodule rig { module msg { struct Wheel { rig::msg::Motor motor; }; }; };',
        "Motor": "module rig { module msg { struct Motor { double speed; }; }; };",
    }
    schema = "".join(f"{'=' * 80}\nIDL: rig/msg/{name}\n{text}\n" for name, text in sections.items())
    with McapWriter(tmp_path / "a.mcap") as log:
        log.add_channel("/wheel", "cdr", "rig/msg/Wheel", "ros2idl", schema.encode())
        for tick in range(3):
            log.write("/wheel", tick, b"\x00\x01\x00\x00" + struct.pack("<d", tick))
    assert get_rows(read_output(tmp_path / "a.mcap")) == [0, 1, 2]


def test_foxglove_images_and_scans_are_sensors(tmp_path):
    pixels = base64.b64encode(bytes([1, 2, 3]) * 64).decode()
    image = {"height": 8, "width": 8, "step": 24, "encoding": "rgb8", "data": pixels}
    with McapWriter(tmp_path / "a.mcap") as log:
        log.add_channel("/camera", "json", "foxglove.RawImage", "jsonschema", b"{}")
        log.add_channel("/scan", "json", "foxglove.LaserScan", "jsonschema", b"{}")
        for tick in range(3):
            log.write("/camera", tick, json.dumps(image).encode())
            log.write("/scan", tick, json.dumps({"start_angle": 1, "ranges": [tick, 2]}).encode())
    output = read_output(tmp_path / "a.mcap")
    assert get_rows(output, "camera")[0] == bytes([1, 2, 3]) * 1024
    assert get_rows(output, "scan") == [[0, 2], [1, 2], [2, 2]]
