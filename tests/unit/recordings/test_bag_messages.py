"""The values that are read from the messages of a bag."""

import io

import numpy as np
import pytest
from logs import START_TIME_SECONDS, BagWriter, write_rover_bag
from PIL import Image
from support import read_recording

from sensorimotor import InputError

STORAGES = ["ros1", "sqlite3", "mcap"]


def read_steps(path, **settings):
    return read_recording(path, path.parent / "store", **settings).read_table("steps").to_pydict()


def encode_png(color):
    buffer = io.BytesIO()
    Image.new("RGB", (64, 48), color).save(buffer, "png")
    return list(buffer.getvalue())


@pytest.mark.parametrize("storage", STORAGES)
def test_topics_are_joined_by_log_time(storage, tmp_path):
    output = read_recording(write_rover_bag(tmp_path / "rover.bag", storage), tmp_path / "store")
    steps = output.read_table("steps").to_pydict()
    seconds = np.array(steps["time"]) - START_TIME_SECONDS
    assert seconds == pytest.approx(np.arange(60) / 10, abs=1e-6)
    assert steps["source_row"] == list(range(1, 61))
    assert steps["scan"][3][:3] == [pytest.approx(1.3), None, 1]
    assert len(steps["scan"][5]) == 30
    assert [odometry[0] for odometry in steps["odom"][1:]] == pytest.approx(seconds[1:] - 0.01, abs=1e-6)
    assert output.info["spec"]["action"]["names"] == ["/cmd_vel/linear/x", "/cmd_vel/angular/z"]
    assert [action and action[1] for action in steps["action"][:7]] == [None, None, 0.25, 0.25, 0.45, 0.45, 0.65]


def test_fields_and_rate_can_be_selected(tmp_path):
    settings = {"observation": "/odom.twist.twist.linear.x", "action": "/cmd_vel/angular/z", "rate": 2}
    steps = read_steps(write_rover_bag(tmp_path / "rover.bag"), **settings)
    assert steps["odom"][:3] == [0.01, 0.51, 1.01]
    assert steps["action"][:3] == [0.45, 0.85, 1.45]


def test_standard_and_custom_messages_give_their_measurements(tmp_path):
    padded_pixels = ([30, 20, 10] * 30 + [0, 0]) * 20
    custom_types = {
        "ackermann_msgs/msg/AckermannDrive": "float32 steering_angle\nfloat32 speed\nfloat32 jerk",
        "rig/msg/Cell": "std_msgs/Header header\nfloat32 volts\nfloat64[2] currents\nfloat64[4] covariance\nstring id",
    }
    with BagWriter(tmp_path / "car", "mcap", custom_types) as bag:
        for tick in range(4):
            bag.write("/drive", "ackermann_msgs/AckermannDrive", tick, steering_angle=0.5, speed=tick, jerk=9)
            bag.write("/imu", "sensor_msgs/Imu", tick, linear_acceleration={"z": 9.75})
            order = slice(None, None, -1 if tick % 2 else 1)
            bag.write("/joints", "sensor_msgs/JointState", tick, name=["a", "b"][order], position=[1, 2][order])
            bag.write("/cell", "rig/Cell", tick, volts=12, currents=[1, tick])
            bag.write("/back", "sensor_msgs/CompressedImage", tick, format="png", data=encode_png((10, 20, 30)))
            bag.write("/depth", "sensor_msgs/Image", tick, height=1, width=1, step=2, encoding="16UC1", data=[0, 0])
            bag.write(
                "/front", "sensor_msgs/Image", tick, height=20, width=30, step=92, encoding="bgr8", data=padded_pixels
            )
    steps = read_steps(tmp_path / "car")
    assert steps["front"][-1] == steps["back"][-1] == bytes([10, 20, 30]) * 1024
    assert "depth" not in steps
    assert steps["imu"][-1] == [0, 0, 0, 0, 0, 9.75]
    assert steps["joints"] == [[1, 2]] * 4
    assert steps["action"][-1] == [0.5, 3]
    assert read_steps(tmp_path / "car", observation="/cell")["cell"][-1] == [12, 1, 3]


@pytest.mark.parametrize("storage", STORAGES)
def test_each_joint_holds_the_latest_value_from_its_publisher(storage, tmp_path):
    """The two grippers' messages have equal sizes, and the second gripper starts late."""
    with BagWriter(tmp_path / "arm.bag", storage) as bag:
        for tick in range(100):
            if tick % 4 == 0:
                bag.write("/joint_states", "sensor_msgs/JointState", tick / 50, name=["finger1"], position=[-tick])
            if tick % 4 == 1 and tick > 80:
                bag.write("/joint_states", "sensor_msgs/JointState", tick / 50, name=["finger2"], position=[7])
            arm = {"name": ["pan", "lift"], "position": [tick, 2], "velocity": [3, 4]}
            bag.write("/joint_states", "sensor_msgs/JointState", tick / 50 + 0.001, **arm)
    output = read_recording(tmp_path / "arm.bag", tmp_path / "store")
    names = [name.removeprefix("/joint_states/") for name in output.info["spec"]["senses"][0]["components"]]
    values = dict(zip(names, zip(*output.read_table("steps")["joint_states"].to_pylist(), strict=True), strict=True))
    assert len(names) == 6
    assert values["position/pan"] == tuple(range(100))
    assert values["position/finger1"] == tuple(-(tick // 4 * 4) for tick in range(100))
    assert values["position/finger2"] == (None,) * 81 + (7,) * 19
    assert values["velocity/lift"] == (4,) * 100


def test_capitalized_fields_are_read_and_constants_are_not(tmp_path):
    definition = "uint8 IDLE=0\nfloat32 V\nfloat32 currentA\nfloat32 v\nfloat32[2] Covariance"
    with BagWriter(tmp_path / "rig.bag", custom_types={"rig/msg/Motor": definition}) as bag:
        for tick in range(5):
            bag.write("/motor", "rig/Motor", tick, V=24, currentA=2, v=tick)
    output = read_recording(tmp_path / "rig.bag", tmp_path / "store")
    assert output.info["spec"]["senses"][0]["components"] == ["/motor/v_", "/motor/currenta", "/motor/v"]
    assert output.read_table("steps")["motor"][3].as_py() == [24, 2, 3]


@pytest.mark.parametrize(
    ("message_type", "valid_fields", "invalid_fields", "expected"),
    [
        ("Imu", {}, {"angular_velocity_covariance": [-1] + [0] * 8}, [None] * 3 + [0] * 3),
        ("Imu", {}, {"linear_acceleration_covariance": [-1] + [0] * 8}, [0] * 3 + [None] * 3),
        ("Imu", {}, {"orientation_covariance": [-1] + [0] * 8}, [0] * 6),
        ("NavSatFix", {"latitude": 48}, {"status": {"status": -1}}, [None] * 5),
        ("Range", {"range": 1, "max_range": 4}, {"range": 5, "max_range": 4}, [0, 0, 0, 4, None]),
    ],
)
def test_a_value_that_its_message_marks_invalid_is_null(message_type, valid_fields, invalid_fields, expected, tmp_path):
    with BagWriter(tmp_path / "log.bag") as bag:
        for tick in range(6):
            bag.write("/sensor", f"sensor_msgs/{message_type}", tick, **invalid_fields if tick < 3 else valid_fields)
    rows = read_steps(tmp_path / "log.bag")["sensor"]
    assert rows[:3] == [expected] * 3
    assert None not in rows[3]


@pytest.mark.parametrize("empty_count", [1, 70])
def test_sensors_whose_first_messages_are_empty_are_read(empty_count, tmp_path):
    image = {"height": 8, "width": 8, "step": 8, "encoding": "mono8", "data": [9] * 64}
    with BagWriter(tmp_path / "log.bag") as bag:
        for tick in range(100):
            is_empty = tick < empty_count
            bag.write("/scan", "sensor_msgs/LaserScan", tick, ranges=[] if is_empty else [2] * 20)
            bag.write("/camera", "sensor_msgs/Image", tick, **{} if is_empty else image)
    steps = read_steps(tmp_path / "log.bag")
    assert steps["scan"] == [[None] * 20] * empty_count + [[2] * 20] * (100 - empty_count)
    assert [pixels and pixels[0] for pixels in steps["camera"]] == [None] * empty_count + [9] * (100 - empty_count)


@pytest.mark.parametrize(
    ("encoding", "step", "data"),
    [
        ("nv12", 16, [50] * 128 + [200] * 128 + [128] * 128),
        ("nv21", 24, [50] * 128 + [200] * 128 + [128] * 128),
        ("nv12", 20, ([50] * 16 + [0] * 4) * 8 + ([200] * 16 + [0] * 4) * 8 + [128] * 160),
        ("yuv422_yuy2", 32, [50, 128] * 128 + [200, 128] * 128),
        ("8UC4", 64, [50, 50, 50, 0] * 128 + [200, 200, 200, 0] * 128),
    ],
    ids=["nv12", "step-includes-chroma", "padded-rows", "packed", "four-channels"],
)
def test_image_encodings_give_their_brightness(encoding, step, data, tmp_path):
    with BagWriter(tmp_path / "log.bag") as bag:
        for tick in range(3):
            bag.write(
                "/camera", "sensor_msgs/Image", tick, height=16, width=16, step=step, encoding=encoding, data=data
            )
    assert read_steps(tmp_path / "log.bag")["camera"][0] == bytes([50] * 1536 + [200] * 1536)


def test_every_unused_topic_is_listed(tmp_path):
    image = {"height": 8, "width": 8, "step": 8, "encoding": "mono8", "data": [9] * 64}
    with BagWriter(tmp_path / "log.bag") as bag:
        bag.writer.add_connection("/silent", "sensor_msgs/msg/Imu", typestore=bag.serializer.typestore)
        for tick in range(3):
            bag.write("/camera", "sensor_msgs/Image", tick, **image)
            bag.write("/camera/compressed", "sensor_msgs/CompressedImage", tick, format="png", data=encode_png("red"))
            bag.write("/camera/zstd", "sensor_msgs/CompressedImage", tick, format="zstd", data=[1, 2, 3])
            bag.write("/video", "sensor_msgs/CompressedImage", tick, format="h264", data=[0, 0, 0, 1])
            bag.write("/wrench", "geometry_msgs/WrenchStamped", tick)
            bag.write("/note", "std_msgs/String", tick, data="text")
    output = read_recording(tmp_path / "log.bag", tmp_path / "store")
    assert [sense["name"] for sense in output.info["spec"]["senses"]] == ["camera"]
    unused_topics = set(output.read_table("unused_streams")["name"].to_pylist())
    assert unused_topics == {"/silent", "/camera/compressed", "/camera/zstd", "/video", "/wrench", "/note"}


def test_an_ambiguous_command_is_refused_with_a_list_of_topics(tmp_path):
    with BagWriter(tmp_path / "log.bag") as bag:
        for tick in range(10):
            bag.write("/cmd_vel", "geometry_msgs/Twist", tick, linear={"x": tick / 2})
            bag.write("/teleop", "geometry_msgs/Twist", tick, linear={"x": tick / 2})
            bag.write("/imu", "sensor_msgs/Imu", tick)
    with pytest.raises(InputError, match=r'(?s)/imu: sensor_msgs/msg/Imu, 10 messages, 1 Hz.*action: \["/cmd_vel"\]'):
        read_steps(tmp_path / "log.bag")
    assert len(read_steps(tmp_path / "log.bag", action="/teleop")["time"]) == 10
