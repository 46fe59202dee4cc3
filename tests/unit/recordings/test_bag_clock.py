"""The rows of a bag whose streams stop, or whose clock is irregular."""

import numpy as np
import pytest
from logs import START_TIME_SECONDS, BagWriter
from support import read_recording

from sensorimotor.sources.recordings.formats.clock_resets import MessageStream, split_at_resets

STORAGES = ["ros1", "sqlite3", "mcap"]


def write_message(bag, topic, seconds, value):
    """Write a message on /scan, /imu or /cmd_vel whose first selected field is `value`."""
    if topic == "/scan":
        bag.write(topic, "sensor_msgs/LaserScan", seconds, ranges=[value, 1])
    elif topic == "/imu":
        bag.write(topic, "sensor_msgs/Imu", seconds, angular_velocity={"x": value})
    else:
        bag.write(topic, "geometry_msgs/Twist", seconds, linear={"x": value})


def read_steps(path):
    return read_recording(path, path.parent / "store").read_table("steps").to_pydict()


def get_first_values(steps, sense):
    return [row[0] for row in steps[sense]]


@pytest.mark.parametrize("seed", range(18))
def test_every_row_is_in_steps_or_counted_whichever_stream_stops(seed, tmp_path):
    generator = np.random.default_rng(seed)
    intervals = {"/scan": 0.1, "/imu": generator.choice([0.04, 0.1, 0.2]), "/cmd_vel": generator.choice([0.1, 0.25])}
    times = {topic: np.arange(generator.uniform(0, 0.04), 8, interval) for topic, interval in intervals.items()}
    silent_topic = list(times)[seed % 3]
    silence_start, silence_end = [(0, 3), (3, 6), (4, 9)][seed // 3 % 3] + generator.uniform(-0.5, 0, 2)
    times[silent_topic] = times[silent_topic][
        (times[silent_topic] < silence_start) | (times[silent_topic] > silence_end)
    ]
    messages = sorted((seconds, topic, index) for topic in times for index, seconds in enumerate(times[topic]))
    corrupt_indices = generator.choice(np.arange(5, 30, 5), generator.integers(3), replace=False).tolist()
    with BagWriter(tmp_path / "log.bag", generator.choice(STORAGES)) as bag:
        for seconds, topic, index in messages:
            is_corrupt = topic == "/scan" and index in corrupt_indices
            write_message(bag, topic, seconds + (1e6 if is_corrupt else 0), index + 0.5)
    output = read_recording(tmp_path / "log.bag", tmp_path / "store")
    steps = output.read_table("steps").to_pydict()
    files = output.read_table("files").to_pydict()

    scan_indices = {int(value) for value in get_first_values(steps, "scan") if value is not None}
    assert scan_indices == set(range(len(times["/scan"]))) - set(corrupt_indices)
    assert sum(filter(None, files["dropped_row_count"])) == len(corrupt_indices)
    row_seconds = np.array(steps["time"]) - START_TIME_SECONDS
    distances = np.abs(np.array([message[0] for message in messages])[:, None] - row_seconds).min(axis=1)
    assert distances.max() <= 4 * intervals["/scan"]
    assert set(steps["episode"]) == {0}
    if silent_topic != "/cmd_vel":
        is_stale = (row_seconds > silence_start + 4 * intervals[silent_topic]) & (row_seconds < silence_end)
        assert set(np.array(get_first_values(steps, silent_topic[1:]))[is_stale]) == {None}


def test_a_silent_sensor_is_null_but_a_command_stays_in_force(tmp_path):
    with BagWriter(tmp_path / "log.bag") as bag:
        write_message(bag, "/cmd_vel", -100, 0.5)
        for tick in range(30):
            write_message(bag, "/scan", tick, 1)
            if tick < 10:
                write_message(bag, "/imu", tick, 2)
    steps = read_steps(tmp_path / "log.bag")
    assert get_first_values(steps, "imu")[-30:] == [2] * 14 + [None] * 16
    assert steps["action"][-30:] == [0.5] * 30


@pytest.mark.parametrize("storage", STORAGES)
def test_a_reset_of_simulated_time_starts_an_episode(storage, tmp_path):
    """Each run has one command, so only the order of writing shows which run it belongs to."""
    with BagWriter(tmp_path / "log.bag", storage) as bag:
        for run_index in range(3):
            write_message(bag, "/cmd_vel", run_index / 100, run_index + 0.5)
            for tick in range(30):
                write_message(bag, "/scan", 0.03 + tick / 10, 100 * run_index + tick)
    steps = read_steps(tmp_path / "log.bag")
    assert np.bincount(steps["episode"]).tolist() == [30, 30, 30]
    assert get_first_values(steps, "scan") == [100 * run_index + tick for run_index in range(3) for tick in range(30)]
    assert steps["action"] == [0.5] * 30 + [1.5] * 30 + [2.5] * 30


def test_topics_written_one_after_another_are_not_a_reset(tmp_path):
    with BagWriter(tmp_path / "log.bag") as bag:
        for topic in ("/scan", "/imu"):
            for tick in range(30):
                write_message(bag, topic, tick / 10, tick)
    steps = read_steps(tmp_path / "log.bag")
    assert get_first_values(steps, "scan") == get_first_values(steps, "imu") == list(range(30))


def test_logging_in_bursts_keeps_one_episode(tmp_path):
    generator = np.random.default_rng(0)
    times = np.maximum.accumulate(np.arange(600) / 500 + 0.018 * (generator.random(600) < 0.05))
    with BagWriter(tmp_path / "log.bag") as bag:
        for tick, seconds in enumerate(times):
            write_message(bag, "/imu", seconds, tick)
    steps = read_steps(tmp_path / "log.bag")
    assert get_first_values(steps, "imu") == list(range(600))
    assert set(steps["episode"]) == {0}


@pytest.mark.parametrize(
    "corruptions",
    [
        {0: 0},
        {0: 1e9},
        {50: 0},
        {50: 1e9},
        {50: 103},
        {50: 1e9, 51: 1e9},
        {50: 0, 52: 1e9},
        {99: 0},
        {99: 1e9},
        {1: 0},
        {98: 1e9},
    ],
    ids=str,
)
def test_exactly_the_corrupt_timestamps_are_removed(corruptions):
    seconds = 100 + np.arange(100) / 10
    seconds[list(corruptions)] = list(corruptions.values())
    ((indices,),) = split_at_resets([MessageStream(seconds, np.arange(100))], gap=4)
    assert indices.tolist() == [index for index in range(100) if index not in corruptions]


def test_slightly_late_messages_are_sorted():
    seconds = np.arange(100) / 1000
    seconds[50:60] -= 0.02
    ((indices,),) = split_at_resets([MessageStream(seconds, np.arange(100))], gap=4)
    assert seconds[indices].tolist() == sorted(seconds)


@pytest.mark.parametrize("settings", [{}, {"rate": 10}])
@pytest.mark.parametrize(("scan_count", "expected_row_count"), [(40, 100), (90, 90)])
def test_rows_continue_if_the_only_selected_topic_stops_long_before_the_bag(
    scan_count, expected_row_count, settings, tmp_path
):
    with BagWriter(tmp_path / "log.bag") as bag:
        for tick in range(100):
            write_message(bag, "/imu", tick / 10 + 0.01, 2)
            if tick < scan_count:
                write_message(bag, "/scan", tick / 10, 1)
        write_message(bag, "/imu", 1e6, 2)
    output = read_recording(tmp_path / "log.bag", tmp_path / "store", observation="/scan", action=[], **settings)
    ranges = get_first_values(output.read_table("steps").to_pydict(), "scan")
    assert len(ranges) == pytest.approx(expected_row_count, abs=1)
    assert set(ranges[:scan_count]) == {1}
    assert set(ranges[scan_count + 5 :]) <= {None}
