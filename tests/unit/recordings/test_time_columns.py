"""Time columns: their notations and units, and clocks that are coarse, reset or out of order."""

import datetime

import numpy as np
import pytest
from support import read_recording_notes, write_csv
from table_logs import parse_suggested_source, read_column, read_coverage, read_episode_lengths, read_logs

from sensorimotor import InputError
from sensorimotor.sources.recordings.formats import text_rows
from sensorimotor.store.steps import read_spec


@pytest.fixture
def read_times(tmp_path):
    """A function that reads a table with the given times, whose one observation is the row's index."""

    def read_table(times, name="time", **settings):
        path = write_csv(tmp_path / "log.csv", **{name: times}, x=range(len(times)))
        return read_logs(path, tmp_path / "store", observation="x", action=[], time=name, **settings)

    return read_table


@pytest.mark.parametrize(
    ("name", "first_time", "interval", "settings", "expected_seconds"),
    [
        ("time_ms", 0, 100, {}, 0.1),
        ("Time (us)", 0, 100_000, {}, 0.1),
        ("Time [min]", 0, 0.5, {}, 30),
        ("t", 1_700_000_000_000, 100, {}, 1_700_000_000.1),
        ("%time", 17 * 10**17, 10**8, {}, 1_700_000_000.1),
        ("t", 0, 100, {"time_unit": "ms"}, 0.1),
        ("times", 0, 100, {}, 100),
        ("times", 46_000, 0.001, {}, 46_000.001),
    ],
)
def test_time_is_converted_to_seconds(name, first_time, interval, settings, expected_seconds, read_times):
    output = read_times([first_time + row * interval for row in range(3)], name, **settings)
    assert read_column(output, "time")[1] == pytest.approx(expected_seconds, abs=1e-6)
    assert any("no unit" in note for note in read_recording_notes(output)) == (name == "times")


@pytest.mark.parametrize("interval", [0.05, 1, 60])
def test_spreadsheet_serial_days_are_recognized(interval, read_times):
    output = read_times([f"{46_100.5 + row * interval / 86_400:.8f}" for row in range(60)])
    start = datetime.datetime(2026, 3, 19, 12, tzinfo=datetime.UTC).timestamp()
    assert read_column(output, "time") == pytest.approx(start + interval * np.arange(60), abs=1e-5, rel=0)


def test_minutes_and_seconds_continue_across_the_hour(read_times, monkeypatch):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 500)
    seconds = 3570 + np.arange(300) / 5
    output = read_times([f"{int(time // 60) % 60:02d}:{time % 60:04.1f}" for time in seconds])
    assert read_column(output, "time") == pytest.approx(seconds)
    assert read_episode_lengths(output) == [300]


@pytest.mark.parametrize(
    ("times", "settings", "expected_seconds"),
    [
        (["12:59 PM", "1:00 PM", "1:01 pm"], {}, [46_740, 46_800, 46_860]),
        (["11:59 PM", "12:00 AM"], {}, [86_340, 86_400]),
        (["13:00", "13:01"], {"time_unit": "min"}, [46_800, 46_860]),
        (["13:00", "13:01"], {"time_unit": "s"}, [780, 781]),
        (["45:00", "45:01"], {}, [2700, 2701]),
        (["59:59", "1:00:00", "1:00:01"], {}, [3599, 3600, 3601]),
    ],
)
def test_times_of_day(times, settings, expected_seconds, read_times):
    assert read_column(read_times(times, **settings), "time").tolist() == expected_seconds


def test_two_fields_that_may_be_hours_or_minutes_are_refused(read_times):
    with pytest.raises(InputError, match=r"row 2, column time: '13:00' is ambiguous; set source\.time_unit"):
        read_times(["13:00", "13:01", "13:02"])


@pytest.mark.parametrize(("date_name", "time_name"), [("Date", "Time"), ("Day", "Clock")])
def test_date_and_time_columns_are_suggested_and_combined(date_name, time_name, tmp_path):
    start = datetime.datetime(2026, 4, 18, 23, 59, 30, tzinfo=datetime.UTC)
    times = [start + datetime.timedelta(seconds=row / 5) for row in range(300)]
    path = write_csv(
        tmp_path / "radio.csv",
        **{date_name: [time.date() for time in times]},
        **{time_name: [time.time().isoformat("milliseconds") for time in times]},
        Volts=np.linspace(12, 11, 300),
        Throttle=np.linspace(0.5, 9, 300),
    )
    with pytest.raises(InputError) as error_info:
        read_logs(path, tmp_path / "store")
    source = parse_suggested_source(error_info.value)
    for time_columns in (source["time"], [time_name, date_name]):
        output = read_logs(path, tmp_path / "store", **source | {"time": time_columns})
        assert read_column(output, "time") - start.timestamp() == pytest.approx(np.arange(300) / 5, abs=1e-5)


def test_seconds_and_nanoseconds_form_one_clock(tmp_path):
    ticks = [*range(20), *range(35, 55)]
    lines = [f"{1_700_000_000 + tick // 50},{tick % 50 * 20_000_000},odom,{tick}.5,0.25" for tick in ticks]
    (tmp_path / "odom.csv").write_text("\n".join(lines))
    output = read_logs(tmp_path / "odom.csv", tmp_path / "store", observation=3, action=4, time=[0, 1])
    assert read_episode_lengths(output) == [20, 20]


@pytest.mark.parametrize("rate", [10, 2.5])
def test_a_coarse_clock_is_spread_over_its_rows(rate, read_times):
    true_times = (3 + np.arange(200)) / rate
    output = read_times(true_times.astype(int))
    times = read_column(output, "time")
    assert read_spec(output).rate == pytest.approx(rate, rel=0.01)
    assert (np.diff(times) > 0).all()
    assert times == pytest.approx(true_times, abs=1 / rate)
    assert read_episode_lengths(output) == [200]


def test_a_clock_that_is_set_back_starts_an_episode(read_times):
    output = read_times([*range(0, 10_800, 60), *range(7200, 14_400, 60)])
    assert read_episode_lengths(output) == [180, 120]
    assert read_recording_notes(output)["splits where the clock was set back"] == 1
    assert read_coverage(output).describe_problems() == ""


def test_a_late_row_is_moved_into_order(read_times):
    times = np.arange(300) / 10
    times[150] = 14.88
    output = read_times(times)
    assert read_column(output, "observation")[148:152].tolist() == [148, 150, 149, 151]
    assert read_episode_lengths(output) == [300]
    assert read_recording_notes(output)["late rows moved into time order"] == 1


@pytest.mark.parametrize("corrupt_time", [0, 1e12])
def test_one_corrupt_time_is_null_and_splits_nothing(corrupt_time, read_times):
    times = 100 + np.arange(50.0)
    times[20] = corrupt_time
    output = read_times(times)
    assert np.flatnonzero(np.isnan(read_column(output, "time"))).tolist() == [20]
    assert read_episode_lengths(output) == [50]


def test_a_newest_first_table_is_reversed(read_times, monkeypatch):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 500)
    output = read_times(np.arange(300)[::-1] / 10)
    assert read_column(output, "observation").tolist() == list(range(299, -1, -1))
    assert read_column(output, "source_row")[0] == 301
    assert read_recording_notes(output)["rows reversed from newest-first order"] == 300


def test_a_shuffled_table_is_refused(read_times):
    with pytest.raises(InputError, match=r"log\.csv, row \d+, column time: time runs backwards"):
        read_times(np.random.default_rng(0).permutation(100))


def test_logging_stalls_split_no_episode(read_times):
    times = np.arange(1500) / 500
    for stall_start in range(10, 1490, 22):
        times[stall_start : stall_start + 8] = times[stall_start + 7] + np.arange(8) * 1e-5
    output = read_times(times)
    assert read_episode_lengths(output) == [1500]
    assert read_spec(output).rate == pytest.approx(500, rel=0.05)


def test_frequent_pauses_do_not_lower_the_rate(read_times):
    rows = np.arange(500)
    output = read_times(rows / 10 + rows // 25 * 10)
    assert read_episode_lengths(output) == [25] * 20
    assert read_spec(output).rate == 10


def test_a_gap_is_reported_as_an_outage(read_times):
    output = read_times([*range(20), *range(39, 60)])
    assert output.read_table("outages").to_pylist() == [{"source_file": "log.csv", "start_time": 19, "end_time": 39}]
    assert read_coverage(output).is_complete
    assert "an outage of 20 s" in read_coverage(output).describe_problems()


@pytest.mark.parametrize("block_length", [1, 10])
def test_interleaved_robots_are_separate_episodes(block_length, tmp_path):
    rows = [
        (time, robot)
        for block_start in range(0, 200, block_length)
        for robot in (1, 2, 3)
        for time in range(block_start, block_start + block_length)
    ]
    times, robots = np.array(rows).T
    path = write_csv(
        tmp_path / "fleet.csv", time=times, robot=[f"r{robot}" for robot in robots], obs=1000 * robots + times
    )
    output = read_logs(path, tmp_path / "store", episode="robot")
    assert read_column(output, "observation").tolist() == [
        1000 * robot + time for robot in (1, 2, 3) for time in range(200)
    ]
    assert read_episode_lengths(output) == [200, 200, 200]
    assert output.read_table("recorded_episodes")["name"].to_pylist() == ["r1", "r2", "r3"]
