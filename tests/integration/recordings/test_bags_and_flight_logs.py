"""The examples of docs/ros-and-flight-logs.md, and bags and flight logs on S3."""

import json
import re

import logs
import pytest
import yaml
from support import PROJECT_ROOT, read_recording

from sensorimotor.store.files import open_store

EXAMPLES = re.findall(r"```yaml\n(.*?)```", (PROJECT_ROOT / "docs/ros-and-flight-logs.md").read_text(), re.DOTALL)
EXPECTED_SENSES = {
    "bags": ["scan", "odom"],
    "rosbag2_monday": ["scan", "odom"],
    "rover.mcap": ["wheel"],
    "flight.ulg": ["sensor_combined"],
    "copter.bin": ["imu", "gps"],
}


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    """A directory with every log that the examples name."""
    directory = tmp_path_factory.mktemp("logs")
    logs.write_rover_bag(directory / "bags/one.bag")
    logs.write_rover_bag(directory / "bags/two", "sqlite3", speed=0.3)
    logs.write_rover_bag(directory / "rosbag2_monday", "mcap")
    logs.write_flight_log(directory / "flight.ulg")
    logs.write_copter_log(directory / "copter.bin")
    with logs.McapWriter(directory / "rover.mcap") as log:
        log.add_channel("/wheel", "json")
        for tick in range(20):
            log.write("/wheel", tick / 10, json.dumps({"speed": tick, "amps": 0.5}).encode())
    return directory


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.split()[1])
def test_each_documented_example_reads_its_senses(example, log_directory, tmp_path):
    source = yaml.safe_load(example)["source"]
    name = source.pop("path")
    output = read_recording(log_directory / name, tmp_path, **source)
    assert [sense["name"] for sense in output.info["spec"]["senses"]] == EXPECTED_SENSES[name]


def test_logs_on_s3_give_the_same_steps_as_on_disk(s3, log_directory, tmp_path):
    bucket = open_store(s3.create_bucket())
    for file in log_directory.rglob("*"):
        if file.is_file():
            bucket.write_file(str(file.relative_to(log_directory)), file.read_bytes())
    for name in EXPECTED_SENSES:
        remote_steps = read_recording(bucket.uri.replace("?", f"/{name}?"), tmp_path).read_table("steps")
        assert remote_steps == read_recording(log_directory / name, tmp_path).read_table("steps"), name
