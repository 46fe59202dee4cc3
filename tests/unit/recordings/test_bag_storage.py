"""Bags in every storage layout that ROS writes, intact or left by an interrupted recorder."""

import shutil
import sqlite3
import sys
from compression import zstd
from contextlib import closing

import pytest
from logs import BagWriter, convert_to_log_time, write_rover_bag, write_rover_messages
from rosbags import rosbag2
from support import read_recording, read_recording_notes

from sensorimotor import InputError


@pytest.fixture
def read_output(tmp_path):
    return lambda path, **settings: read_recording(path, tmp_path / "store", **settings)


@pytest.fixture(scope="module")
def expected_scans(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    return get_scans(read_recording(write_rover_bag(directory / "rover.bag"), directory / "store"))


def get_scans(output):
    return output.read_table("steps")["scan"].to_pylist()


def get_file_reasons(output):
    files = output.read_table("files").to_pydict()
    return dict(zip(files["source_file"], files["reason"], strict=True))


def execute_sql(database_path, script):
    with closing(sqlite3.connect(database_path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("compression", ["NONE", "BZ2", "LZ4"])
def test_a_ros1_bag_is_read_whole_and_after_a_power_cut(compression, expected_scans, read_output, tmp_path):
    bag = BagWriter(tmp_path / "rover.bag")
    bag.writer.chunk_threshold = 20_000
    if compression != "NONE":
        bag.writer.set_compression(bag.writer.CompressionFormat[compression])
    with bag:
        write_rover_messages(bag)
        bag.writer.bio.flush()
        unfinished_bytes = (tmp_path / "rover.bag").read_bytes()
    assert get_scans(read_output(tmp_path / "rover.bag")) == expected_scans
    (tmp_path / "cut.bag.active").write_bytes(unfinished_bytes[: len(unfinished_bytes) * 3 // 4])
    output = read_output(tmp_path / "cut.bag.active")
    scans = get_scans(output)
    assert 20 < len(scans) < 60
    assert scans == expected_scans[: len(scans)]
    assert "interrupted" in get_file_reasons(output)["cut.bag.active"]


@pytest.mark.parametrize(
    ("storage", "mode"), [("sqlite3", "FILE"), ("sqlite3", "MESSAGE"), ("mcap", "FILE"), ("mcap", "STORAGE")]
)
def test_a_compressed_bag_is_read_with_or_without_metadata(storage, mode, expected_scans, read_output, tmp_path):
    bag = BagWriter(tmp_path / "rover", storage)
    bag.writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    with bag:
        write_rover_messages(bag)
    assert get_scans(read_output(tmp_path / "rover")) == expected_scans
    (tmp_path / "rover/metadata.yaml").unlink()
    (storage_file,) = (tmp_path / "rover").iterdir()
    assert get_scans(read_output(tmp_path / "rover")) == expected_scans
    assert get_scans(read_output(storage_file)) == expected_scans


@pytest.mark.parametrize("name", ["rover.db3", "rover.db3.zstd"])
def test_a_truncated_database_is_read_up_to_the_truncation(name, expected_scans, read_output, tmp_path):
    data = (write_rover_bag(tmp_path / "rover", "sqlite3") / "rover.db3").read_bytes()
    if name.endswith(".zstd"):
        data = zstd.compress(data)
    (tmp_path / name).write_bytes(data[: len(data) * 3 // 4])
    output = read_output(tmp_path / name)
    scans = get_scans(output)
    assert 10 < len(scans) < 60
    assert scans == expected_scans[: len(scans)]
    assert "corrupt" in get_file_reasons(output)[name]


def test_a_write_ahead_log_is_applied_and_no_original_changes(expected_scans, read_output, tmp_path):
    database_path = write_rover_bag(tmp_path / "rover", "sqlite3") / "rover.db3"
    late = f"timestamp >= {convert_to_log_time(3)}"
    execute_sql(
        database_path, f"CREATE TABLE late AS SELECT * FROM messages WHERE {late}; DELETE FROM messages WHERE {late}"
    )
    with closing(sqlite3.connect(database_path)) as recorder:
        recorder.executescript("PRAGMA journal_mode = WAL; INSERT INTO messages SELECT * FROM late")
        killed_bag = shutil.copytree(tmp_path / "rover", tmp_path / "killed", ignore=shutil.ignore_patterns("*.yaml"))
    original_files = {file: file.read_bytes() for file in killed_bag.iterdir()}
    assert get_scans(read_output(killed_bag)) == expected_scans
    assert {file: file.read_bytes() for file in killed_bag.iterdir()} == original_files


def test_uri_characters_in_a_path_are_literal(expected_scans, read_output, tmp_path):
    directory = write_rover_bag(tmp_path / "rover", "sqlite3").rename(tmp_path / "trial #2 at 50%3F?")
    assert get_scans(read_output(directory)) == expected_scans


@pytest.mark.parametrize("metadata", ["", "rosbag2_bagfile_information: {version: [", "rosbag2_bagfile_information: 9"])
def test_corrupt_metadata_is_not_needed(metadata, expected_scans, read_output, tmp_path):
    (write_rover_bag(tmp_path / "rover", "mcap") / "metadata.yaml").write_text(metadata)
    assert get_scans(read_output(tmp_path / "rover")) == expected_scans


def test_split_files_are_one_log_and_a_missing_one_is_an_error(expected_scans, read_output, tmp_path):
    directory = write_rover_bag(tmp_path / "rover", "sqlite3")
    for name, condition in {"rover_9.db3": ">=", "rover_10.db3": "<"}.items():
        shutil.copy(directory / "rover.db3", directory / name)
        execute_sql(directory / name, f"DELETE FROM messages WHERE timestamp {condition} {convert_to_log_time(3)}")
    (directory / "rover.db3").rename(directory / "backup.db3")
    metadata = "rosbag2_bagfile_information: {relative_file_paths: [rover/rover_9.db3, rover/rover_10.db3]}"
    (directory / "metadata.yaml").write_text(metadata)
    output = read_output(directory)
    assert get_scans(output) == expected_scans
    assert set(output.read_table("steps")["episode"].to_pylist()) == {0}
    assert "does not list" in get_file_reasons(output)["backup.db3"]
    (directory / "rover_10.db3").unlink()
    with pytest.raises(InputError, match=r"rover_10\.db3 is missing"):
        read_output(directory)


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE message_definitions SET encoding = '', encoded_message_definition = '' WHERE topic_type LIKE 'rig%'",
        "UPDATE message_definitions SET encoded_message_definition = 'other/Unknown part'",
        "UPDATE topics SET serialization_format = 'flatbuffer' WHERE name = '/status'",
        "UPDATE topics SET offered_qos_profiles = '- {history: what'; DROP TABLE message_definitions",
    ],
    ids=["empty-definition", "invalid-definitions", "other-encoding", "other-qos"],
)
def test_an_undecodable_topic_matters_only_if_it_is_selected(script, expected_scans, read_output, tmp_path):
    with BagWriter(tmp_path / "rover", "sqlite3", {"rig/msg/Status": "int32 code"}) as bag:
        write_rover_messages(bag)
        bag.write("/status", "rig/Status", 1)
    execute_sql(tmp_path / "rover/rover.db3", script)
    output = read_output(tmp_path / "rover")
    assert get_scans(output) == expected_scans
    assert "/status" in output.read_table("unused_streams")["name"].to_pylist()
    with pytest.raises(InputError, match="/status"):
        read_output(tmp_path / "rover", observation="/status")


@pytest.mark.parametrize("distribution", ["ROS2_HUMBLE", "ROS2_JAZZY"])
def test_a_bag_without_definitions_uses_those_of_its_distribution(distribution, read_output, tmp_path):
    with BagWriter(tmp_path / "sonar", "sqlite3", distribution=distribution) as bag:
        for tick in range(5):
            bag.write("/sonar", "sensor_msgs/Range", tick, range=1 + tick)
    execute_sql(tmp_path / "sonar/sonar.db3", "DROP TABLE message_definitions")
    steps = read_output(tmp_path / "sonar", observation="/sonar/range").read_table("steps")
    assert steps["sonar"].to_pylist() == [1, 2, 3, 4, 5]


def test_a_corrupt_message_is_null_and_counted(read_output, tmp_path):
    directory = write_rover_bag(tmp_path / "rover", "sqlite3")
    execute_sql(
        directory / "rover.db3", f"UPDATE messages SET data = x'0001' WHERE timestamp = {convert_to_log_time(0)}"
    )
    output = read_output(directory)
    assert get_scans(output)[0] == [None] * 30
    assert read_recording_notes(output)["masked messages that could not be decoded"] == 1


@pytest.mark.parametrize("name", ["log.bag", "log.mcap", "log.db3", "log.db3.zstd", "log.ulg"])
def test_a_file_of_another_format_is_named(name, read_output, tmp_path):
    (tmp_path / name).write_bytes(b"not what it says" * 20)
    with pytest.raises(InputError, match=f"{name} is not a readable"):
        read_output(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.bag", "rosbags", "ros"),
        ("a.mcap", "mcap", "mcap"),
        ("a.ulg", "pyulog", "px4"),
        ("a.bin", "pymavlink", "ardupilot"),
    ],
)
def test_a_missing_library_gives_its_install_command(name, module, extra, read_output, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(b"\xa3\x95\x80")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        read_output(tmp_path / name)
