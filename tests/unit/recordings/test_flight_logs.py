"""PX4 and ArduPilot flight logs."""

import numpy as np
import pytest
from logs import write_copter_log, write_dataflash, write_flight_log, write_ulog
from pymavlink import DFReader
from support import read_recording, write_csv

TIMESTAMPS = 20 * 10**6 + 4000 * np.arange(500)
GYROSCOPE = {"timestamp": TIMESTAMPS, "gyro_rad": np.float32(np.arange(1000).reshape(500, 2))}


def read_output(path, **settings):
    return read_recording(path, path.parent / "store", **settings)


def read_steps(path, **settings):
    return read_output(path, **settings).read_table("steps").to_pydict()


def build_command(*values):
    """Return the fields of a ULog topic that commands `values` at 50 Hz."""
    return {"timestamp": TIMESTAMPS[::5], "control": np.float32([values] * 100)}


def test_px4_rows_are_on_the_sensor_clock(tmp_path):
    steps = read_steps(write_flight_log(tmp_path / "flight.ulg"))
    assert steps["time"] == pytest.approx(1 + np.arange(300) / 100)
    assert steps["sensor_combined"][7][0] == 7
    assert steps["action"][7] == pytest.approx([5, np.cos(5)])


@pytest.mark.parametrize(
    "topics",
    [
        ("actuator_motors", "actuator_servos", "actuator_outputs"),
        ("actuator_controls_0", "actuator_controls_1", "actuator_motors"),
        ("actuator_outputs", ("actuator_outputs", 1), "actuator_armed"),
    ],
    ids=["plane", "vtol", "outputs"],
)
def test_the_px4_action_covers_every_actuator(topics, tmp_path):
    commands = dict(
        zip(topics, [build_command(1, np.nan, np.nan), build_command(2, 3, 4), build_command(9)], strict=True)
    )
    output = read_output(write_ulog(tmp_path / "flight.ulg", {"sensor_combined": GYROSCOPE} | commands))
    assert output.read_table("steps")["action"][0].as_py() == [1, 2, 3, 4]
    assert topics[2] in output.read_table("unused_streams")["name"].to_pylist()


@pytest.mark.parametrize(("corrupt_index", "timestamp"), [(0, 0), (250, 2**62), (499, 2**62)])
def test_a_corrupt_px4_timestamp_is_dropped_and_counted(corrupt_index, timestamp, tmp_path):
    timestamps = TIMESTAMPS.copy()
    timestamps[corrupt_index] = timestamp
    topics = {"sensor_combined": GYROSCOPE | {"timestamp": timestamps}, "actuator_motors": build_command(1, 2)}
    output = read_output(write_ulog(tmp_path / "flight.ulg", topics))
    assert output.read_table("steps")["episode"].to_pylist() == [0] * 499
    assert output.read_table("files")["dropped_row_count"].to_pylist() == [1]
    assert len(read_steps(tmp_path / "flight.ulg", rate=50)["time"]) == pytest.approx(100, abs=1)


def test_px4_values_that_are_marked_invalid_are_null(tmp_path):
    is_valid = np.arange(500) >= 100
    ones = np.ones(500, np.float32)
    accelerometer = {
        "accelerometer_timestamp_relative": np.int32(np.where(is_valid, 0, 2**31 - 1)),
        "accelerometer_m_s2": ones,
    }
    topics = {
        "sensor_combined": GYROSCOPE | accelerometer,
        "sensor_gps": {"timestamp": TIMESTAMPS, "fix_type": np.uint8(3 * is_valid), "latitude_deg": ones},
    }
    steps = read_steps(write_ulog(tmp_path / "flight.ulg", topics), observation="sensor_*", action=[])
    assert steps["sensor_combined"][99:101] == [[198, 199, None], [200, 201, 1]]
    assert steps["sensor_gps"][99:101] == [[0, None], [3, 1]]


def test_a_px4_sensor_that_is_never_valid_stays_constant(tmp_path):
    barometer = {"baro_timestamp_relative": np.full(500, 2**31 - 1, np.int32), "baro_alt_meter": np.zeros(500, "f")}
    steps = read_steps(write_ulog(tmp_path / "flight.ulg", {"sensor_combined": GYROSCOPE | barometer}), action=[])
    assert steps["sensor_combined"][1] == [2, 3, 0]


def test_px4_rows_continue_after_the_sensor_stops(tmp_path):
    gyroscope = {field: values[:250] for field, values in GYROSCOPE.items()}
    topics = {"sensor_combined": gyroscope, "actuator_motors": build_command(1, 2)}
    steps = read_steps(write_ulog(tmp_path / "flight.ulg", topics))
    assert len(steps["time"]) == pytest.approx(500, abs=5)
    assert steps["sensor_combined"][-1] == [None, None]


@pytest.mark.parametrize("name", ["flight.log", "00000001.BIN"])
def test_ardupilot_gives_each_imu_and_the_servo_outputs(name, tmp_path):
    output = read_output(write_copter_log(tmp_path / name))
    steps = output.read_table("steps").to_pydict()
    assert steps["imu"] == [[tick / 4, -9.75] for tick in range(200)]
    assert steps["imu_1"] == [[tick / 4, -8.75] for tick in range(200)]
    assert output.info["spec"]["action"]["names"] == ["rcou.c1", "rcou.c2"]
    assert steps["action"][9] == [1008, 1501]
    assert "gps" in output.read_table("unused_streams")["name"].to_pylist()
    assert not output.read_table("files")["reason"][0].as_py()
    positions = read_steps(tmp_path / name, observation=["gps.lat", "gps.alt"])["gps"]
    assert positions == [[None, None]] * 20 + [[-35.1234567, 584.25]] * 20


def test_ardupilot_values_equal_those_of_pymavlink(tmp_path):
    field_types = "QbBhHiIfdgcCeELq"
    names = [f"F{index}" for index in range(1, len(field_types))]
    formats = {"ALL": (field_types, ",".join(["TimeUS", *names]))}
    path = write_dataflash(
        tmp_path / "a.bin", formats, [("ALL", 1000 * tick, *range(tick, tick + 15)) for tick in range(5)]
    )
    with DFReader.DFReader_binary(str(path)) as reader:
        messages = iter(lambda: reader.recv_match(type="ALL"), None)
        expected = [[getattr(message, name) for name in names] for message in messages]
    assert read_steps(path, observation="all", action=[])["all"] == expected


@pytest.mark.parametrize("name", ["flight.log", "flight.bin"])
def test_the_ardupilot_instance_field_is_the_one_that_the_log_marks(name, tmp_path):
    formats = {"XKF1": ("QBf", "TimeUS,C,Roll"), "FMTU": ("QBNN", "TimeUS,FmtType,UnitIds,MultIds")}
    messages = [("XKF1", 1000 * tick, core, core + 0.5) for tick in range(3) for core in range(2)]
    path = write_dataflash(tmp_path / name, formats, [("FMTU", 0, 1, "s#d", "F-0"), *messages])
    steps = read_steps(path, observation="xkf1*", action=[])
    assert steps["xkf1"] == [0.5] * 3
    assert steps["xkf1_1"] == [1.5] * 3


def test_an_ardupilot_log_in_milliseconds_is_read(tmp_path):
    formats = {"IMU": ("If", "TimeMS,GyrX"), "IMU2": ("If", "TimeMS,GyrX"), "RCOU": ("Ihh", "TimeMS,Ch1,Ch2")}
    messages = [
        message
        for tick in range(3)
        for message in [("IMU", 20 * tick, 1), ("IMU2", 20 * tick, 2), ("RCOU", 20 * tick, 3, 4)]
    ]
    steps = read_steps(write_dataflash(tmp_path / "flight.bin", formats, messages))
    assert steps["time"] == [0, 0.02, 0.04]
    assert steps["imu2"] == [2] * 3


@pytest.mark.parametrize("name", ["flight.log", "flight.bin"])
def test_reading_resumes_after_corrupt_bytes_in_an_ardupilot_log(name, tmp_path):
    path = write_copter_log(tmp_path / name)
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] + b"\xa3\x95\xf0, \xff" * 40 + data[middle + 200 : -5])
    output = read_output(path)
    steps = output.read_table("steps").to_pydict()
    assert 190 < len(steps["imu"]) <= 200
    assert steps["imu"][-1] == [199 / 4, -9.75]
    assert "skipped" in output.read_table("files")["reason"][0].as_py()


def test_other_log_and_bin_files_are_not_ardupilot_logs(tmp_path):
    write_csv(tmp_path / "logs/table.log", obs=[1, 2, 3], action=[0.5, 0.5, 1])
    (tmp_path / "logs/firmware.bin").write_bytes(bytes(range(256)))
    files = read_output(tmp_path / "logs").read_table("files").to_pydict()
    assert dict(zip(files["source_file"], files["status"], strict=True)) == {
        "table.log": "read",
        "firmware.bin": "skipped",
    }
