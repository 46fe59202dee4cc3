"""Streams with different rates, joined on one clock."""

import numpy as np
import pytest
from hypothesis import given, strategies
from support import read_recording_notes, write_csv
from table_logs import (
    ROVER_SETTINGS,
    erase_cells,
    generate_rover_columns,
    read_column,
    read_coverage,
    read_episode_lengths,
    read_files,
    read_logs,
)

from sensorimotor import InputError
from sensorimotor.sources.recordings.alignment.time_join import MISSING, join_times
from sensorimotor.sources.recordings.formats import text_rows
from sensorimotor.store.steps import read_spec

TIMES = strategies.lists(strategies.integers(0, 400), max_size=40).map(lambda ticks: np.sort(ticks) / 100)
RATES = strategies.sampled_from([None, 3.0, 10.0, 70.0])


@given(TIMES, TIMES, TIMES, RATES, strategies.sampled_from([0, 1.7e9]))
def test_a_row_never_holds_a_later_message(clock, sense, command, rate, origin):
    senses = {"clock": clock + origin, "sense": sense + origin}
    command = command + origin
    result = join_times(senses["clock"], senses, {"command": command}, rate, gap=4)
    assert (np.diff(result.seconds) >= 0).all()
    for row, row_time in enumerate(result.seconds):
        for name, times in senses.items():
            pick = result.source_indices[name][row]
            assert pick == MISSING or times[pick] == times[times <= row_time].max()
        pick = result.source_indices["command"][row]
        assert pick >= (command <= row_time).sum() - 1
        assert pick == MISSING or command[pick] <= row_time or (command[pick] < result.seconds[row + 1 :]).all()


def test_the_action_is_the_command_in_force_just_before_the_next_row():
    clock = np.array([-1.0, 0, 1, 2, 3, 30, 31])
    result = join_times(clock, {"clock": clock}, {"command": np.array([0.5, 1.2, 1.9, 3, 3.5, 29.5])}, None, gap=4)
    assert result.seconds.tolist() == clock.tolist()
    assert result.source_indices["command"].tolist() == [MISSING, 0, 2, 2, 4, 5, 5]


@pytest.mark.parametrize("rate", [None, 10])
@pytest.mark.parametrize("other_rate", [2, 10, 50])
@pytest.mark.parametrize("silence", [(0, 40), (30, 70), (60, 101)], ids=["starts late", "pauses", "stops"])
def test_rows_continue_while_the_clock_is_silent(silence, other_rate, rate):
    ticks = np.arange(101)
    clock = np.delete(ticks, slice(*silence)) / 10
    other = np.arange(10 * other_rate + 1) / other_rate
    result = join_times(clock, {"clock": clock, "other": other}, {}, rate, gap=4)
    assert result.seconds == pytest.approx(ticks / 10)
    assert (result.source_indices["other"] != MISSING).all()
    assert (result.source_indices["clock"][silence[0] + 5 : silence[1]] == MISSING).all()


@pytest.mark.parametrize("rate", [None, 10])
def test_no_row_is_invented_while_every_stream_is_silent(rate):
    clock = np.r_[0:30, 10**9 : 10**9 + 30] / 10
    assert join_times(clock, {"clock": clock, "other": clock + 0.01}, {}, rate, gap=4).seconds == pytest.approx(clock)


def test_a_sparse_table_is_on_the_clock_of_its_first_observation(tmp_path):
    ticks = [tick for tick in range(200) if tick % 4 == 0 or tick % 10 == 1]
    path = write_csv(
        tmp_path / "log.csv",
        t=[tick / 100 for tick in ticks],
        imu=[tick if tick % 4 == 0 else None for tick in ticks],
        cmd=[tick + 0.5 if tick % 10 == 1 else None for tick in ticks],
    )
    output = read_logs(path, tmp_path / "store", observation="imu", action="cmd", time="t")
    assert read_column(output, "observation").tolist() == list(range(0, 200, 4))
    assert read_column(output, "action")[:6].tolist() == [1.5, 1.5, 11.5, 11.5, 11.5, 21.5]
    assert read_files(output)["log.csv"]["reason"] == "rows merged onto one clock: 20"
    assert read_coverage(output).is_complete


@pytest.mark.parametrize("first_empty_row", [0, 1, 70])
def test_a_table_keeps_its_rows_when_its_first_observation_stops(first_empty_row, tmp_path):
    columns = generate_rover_columns()
    erase_cells(columns, "speed", first_empty_row)
    output = read_logs(write_csv(tmp_path / "log.csv", **columns), tmp_path / "store", **ROVER_SETTINGS)
    speed, volt, gps = read_column(output, "observation").T
    assert volt.tolist() == columns["volt"]
    assert np.isnan(speed[first_empty_row + 4 :]).all()
    assert gps.tolist() == np.repeat(columns["gps"][::20], 20).tolist()


def test_a_table_keeps_its_rows_when_its_time_column_stops(tmp_path):
    columns = generate_rover_columns()
    erase_cells(columns, "t", 100)
    output = read_logs(write_csv(tmp_path / "log.csv", **columns), tmp_path / "store", **ROVER_SETTINGS)
    assert read_column(output, "time") == pytest.approx(np.arange(200) / 20)
    assert read_recording_notes(output)["rows with no time, for which it was estimated"] == 100


def test_a_value_logged_on_change_is_held_but_a_periodic_one_expires(tmp_path):
    columns = generate_rover_columns(600)
    erase_cells(columns, "gps", 200)
    change_rows = [0, 8, 12, 19, 30, 37, 67, 100, 117, 118, 250, 590]
    gears = {row: index % 3 + 1 for index, row in enumerate(change_rows)}
    path = write_csv(tmp_path / "log.csv", **columns, gear=map(gears.get, range(600)), mode=[7] + [None] * 599)
    output = read_logs(path, tmp_path / "store", **ROVER_SETTINGS | {"observation": ["gear", "mode", "gps", "volt"]})
    gear, mode, gps, _ = read_column(output, "observation").T
    assert gear.tolist() == np.repeat(list(gears.values()), np.diff([*change_rows, 600])).tolist()
    assert (mode == 7).all()
    assert np.isnan(gps[270:]).all()


def test_resampling_sums_the_rewards_and_keeps_the_episode_names(tmp_path):
    rows = np.arange(40)
    columns = {"time": rows % 20 / 10, "episode": rows // 20 + 5, "obs": rows, "reward": [1] * 40}
    path = write_csv(tmp_path / "log.csv", **columns, terminated=rows == 19)
    output = read_logs(path, tmp_path / "store", rate=2)
    assert read_column(output, "observation").tolist() == list(range(0, 40, 5))
    assert read_column(output, "reward").tolist() == [5] * 8
    assert np.flatnonzero(read_column(output, "terminated")).tolist() == [3]
    assert output.read_table("recorded_episodes")["name"].to_pylist() == ["5", "6"]


def test_a_rate_far_from_the_logs_is_refused_with_the_time_unit(tmp_path):
    path = write_csv(tmp_path / "log.csv", time=range(0, 5000, 50), obs=range(100))
    with pytest.raises(InputError, match=r"log\.csv: .*source\.time_unit"):
        read_logs(path, tmp_path / "store", rate=20)


def test_topic_files_are_joined_within_their_directory(tmp_path):
    for day, start in (("monday", 0), ("tuesday", 100)):
        write_csv(
            tmp_path / day / "scan.csv", t=start + np.arange(10) + 0.1, seq=range(10), range=start + np.arange(10)
        )
        write_csv(tmp_path / day / "cmd.csv", t=start + np.arange(40) / 4, seq=range(40), speed=np.arange(40) / 4)
    settings = {"observation": "range", "action": "speed", "time": 0}
    output = read_logs(tmp_path, tmp_path / ".store", **settings)
    steps = output.read_table("steps").to_pydict()
    assert read_episode_lengths(output) == [10, 10]
    assert steps["observation"][9:11] == [9, 100]
    assert steps["action"][:2] == [1, 2]
    assert steps["source_file"][-1] == "tuesday/scan.csv"
    assert read_recording_notes(output)["files joined"] == 4
    model_output = read_logs(tmp_path, tmp_path / ".store", read_spec(output), **settings)
    assert model_output.read_table("steps").to_pydict() == steps


@pytest.mark.parametrize("stagger", [0, 0.002])
def test_a_long_table_has_a_column_for_each_key(stagger, tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 1_000)
    keys = ["/Drive/Left", "/Drive/Right", "/Power/Volts"]
    lines = ["Timestamp,Key,Value", "0,/Mode,auto"]
    for row in range(200):
        lines += [f"{row / 50 - stagger * index:.3f},{key},{1000 * index + row}.5" for index, key in enumerate(keys)]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    output = read_logs(tmp_path / "list.csv", tmp_path / "store")
    assert read_spec(output).senses[0].components == tuple(key.lower() for key in keys)
    assert read_column(output, "observation").tolist() == (np.arange(200)[:, None] + [0.5, 1000.5, 2000.5]).tolist()
    assert output.read_table("unused_streams")["name"].to_pylist() == ["/mode"]


@pytest.mark.parametrize("seed", range(60))
def test_each_row_is_a_step_or_is_counted_whichever_column_stops(seed, tmp_path):
    generator = np.random.default_rng(seed)
    row_count = 240
    columns = generate_rover_columns(row_count, seed)
    if generator.random() < 0.4:  # The observations are logged in turns.
        columns["speed"][1::2] = columns["volt"][::2] = [None] * (row_count // 2)
    stopped_names = generator.choice(list(columns), generator.integers(1, 4), replace=False)
    for name in stopped_names:
        start = generator.choice([0, generator.integers(row_count)])
        erase_cells(columns, name, start, generator.choice([row_count, generator.integers(start, row_count)]))
    path = write_csv(tmp_path / "log.csv", **columns, row=range(row_count))
    observation = generator.permutation(["speed", "volt", "gps"]).tolist() + ["row"] * (seed % 2)
    settings = ROVER_SETTINGS | {"observation": observation, "rate": 5 if seed % 5 == 0 else None}
    if not any(columns["t"]):
        settings |= {"time": None, "rate": None}
    output = read_logs(path, tmp_path / "store", **settings)
    source_rows = read_column(output, "source_row")
    record = read_files(output)["log.csv"]
    assert len(set(source_rows)) == len(source_rows) == record["row_count"]
    assert record["row_count"] + record["dropped_row_count"] == row_count
    # A row that has a value and lies over 5 steps from every step is reported as unchecked.
    has_value = np.any([[value is not None for value in columns[name]] for name in ("speed", "volt")], axis=0)
    distances = np.abs(np.arange(row_count)[:, None] + 2 - source_rows).min(axis=1)
    assert (has_value & (distances > 5 * np.median(np.diff(source_rows)))).sum() <= record["unchecked_row_count"]


def test_a_setpoint_with_few_irregular_changes_is_held(tmp_path):
    setpoints = {0: 1.5, 30: 2.25, 100: 0.75}
    rows = range(400)
    columns = {"time": np.arange(400) / 10, "obs_level": np.sin(rows), "obs_target": list(map(setpoints.get, rows))}
    output = read_logs(write_csv(tmp_path / "log.csv", **columns), tmp_path / "store")
    assert read_column(output, "observation")[100:, 1].tolist() == [0.75] * 300


@pytest.mark.parametrize("header", ["ts,signal,val", "time,metric_name,metric_value", "seconds,pid,value"])
def test_a_long_table_is_recognized_by_common_column_names(header, tmp_path):
    lines = [f"{row / 10},{key},{row}.5" for row in range(20) for key in ("amps", "volt")]
    (tmp_path / "log.csv").write_text("\n".join([header, *lines, ""]))
    output = read_logs(tmp_path / "log.csv", tmp_path / "store")
    assert read_column(output, "observation").shape == (20, 2)
