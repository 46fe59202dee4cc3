"""A fitted monitor on a motor whose faults are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from motor import COLUMN_NAMES, create_spec, fit_monitor, score_episode, simulate_motor

from sensorimotor import InputError, TrainedMonitor
from sensorimotor.datasets.archive import serialize_archive

FAULTS = {
    "bias": lambda values: values + 2,
    "drift": lambda values: values + np.linspace(0, 4, len(values)),
    "frozen": lambda values: np.full(len(values), values[0]),
    "dropout": lambda values: np.full(len(values), np.nan),
}


@pytest.fixture(scope="module")
def monitor():
    spec = create_spec(COLUMN_NAMES, ("command",))
    return fit_monitor(spec, [simulate_motor(seed, 700) for seed in range(100, 112)])


@pytest.mark.parametrize("rate", [0.05, 0.01, 0.002])
def test_normal_steps_are_flagged_at_most_at_about_the_requested_rate(monitor, rate):
    surprise = monitor.encode(*simulate_motor(1, 10_000)).surprise
    assert rate / 10 < np.mean(surprise > -np.log10(rate)) < 2 * rate
    assert surprise[5_000:].mean() == pytest.approx(surprise[:5_000].mean(), rel=0.2)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("column", range(4))
def test_fault_is_detected_and_blamed_and_its_alarm_ends(monitor, fault, column):
    observations, commands = simulate_motor(2, 700)
    observations[200:300, column] = FAULTS[fault](observations[200:300, column])
    episode = score_episode(monitor, observations, commands)
    is_flagged = episode.columns["alarm"]
    assert is_flagged[270:300].mean() > 0.9
    assert is_flagged[370:500].mean() < 0.3
    assert is_flagged[500:].mean() < 0.05
    assert max(episode.alarms, key=lambda alarm: alarm.peak).blame[0] == COLUMN_NAMES[column]
    assert episode.result.status == "anomalous"


def test_normal_episode_is_normal(monitor):
    result = score_episode(monitor, *simulate_motor(2, 700)).result
    assert (result.status, result.blame) == ("normal", [])


def test_spike_is_flagged_at_its_step_and_changes_no_earlier_score(monitor):
    observations, commands = simulate_motor(2, 200)
    normal_surprise = monitor.encode(observations, commands).surprise
    observations[150, 0] += 2
    annotations = monitor.encode(observations, commands)
    assert annotations.alarm[150]
    assert annotations.surprise[:150] == pytest.approx(normal_surprise[:150], abs=1e-4)


def test_steps_before_the_first_command_are_scored(monitor):
    observations, commands = simulate_motor(2, 700)
    commands[:500] = np.nan
    assert monitor.encode(observations, commands).alarm.mean() < 0.05
    observations[200:300, 2] += 4
    assert monitor.encode(observations, commands).alarm[200:300].mean() > 0.9


def test_streaming_gives_the_batch_scores(monitor):
    observations, commands = simulate_motor(3, 80)
    observations[20:23, 1] = np.nan
    observations[50:, 2] += 3
    detector = monitor.monitor()
    for _ in range(2):
        verdicts = [detector(row, action) for row, action in zip(observations, [None, *commands[:-1]], strict=True)]
        detector.reset()
        expected = monitor.encode(observations, commands).surprise
        assert [verdict.surprise for verdict in verdicts] == pytest.approx(expected, abs=5e-3)
    assert verdicts[60].blame[0] == "heat"
    assert verdicts[10].blame == []
    detector(observations[0])
    with pytest.raises(InputError, match="give the action"):
        detector(observations[1])


def test_pandas_rows_are_matched_by_name(monitor):
    observations, commands = simulate_motor(3, 30)
    table = pd.DataFrame(np.column_stack([observations, commands]), columns=[*COLUMN_NAMES, "command"]).iloc[:, ::-1]
    expected = monitor.encode(observations, commands).surprise
    detector = monitor.monitor()
    rows = [row for _, row in table.iterrows()]
    streamed = [detector(row, previous_row).surprise for row, previous_row in zip(rows, [None, *rows], strict=False)]
    assert streamed == pytest.approx(expected, abs=5e-3)
    assert monitor.encode(table, table).surprise == pytest.approx(expected)
    with pytest.raises(InputError, match="lacks observation or its columns speed"):
        detector(rows[0].rename({"speed": "velocity"}), rows[0])


def test_largest_float_is_an_alarm_that_ends(monitor):
    observations, commands = simulate_motor(2, 900)
    observations[100, 0] = np.finfo("f").max
    observations[200, 1] = -np.finfo("d").max
    annotations = monitor.encode(observations, commands)
    assert np.isfinite(annotations.surprise).all()
    assert annotations.alarm[[100, 200]].all()
    assert annotations.alarm[700:].mean() < 0.1


def test_saved_monitor_gives_the_same_scores(monitor, tmp_path):
    monitor.save(tmp_path / "monitor.pt")
    episode = simulate_motor(4, 100)
    loaded = TrainedMonitor.load(tmp_path / "monitor.pt")
    assert loaded.encode(*episode).surprise.tolist() == monitor.encode(*episode).surprise.tolist()


def test_damaged_foreign_and_newer_files_are_refused(monitor):
    data = bytearray(monitor.to_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    with pytest.raises(InputError, match="damaged"):
        TrainedMonitor.from_bytes(bytes(data))
    with pytest.raises(InputError, match="not a saved monitor"):
        TrainedMonitor.from_bytes(serialize_archive({"weight": torch.zeros(2)}))
    with pytest.raises(InputError, match="format 99"):
        TrainedMonitor.from_bytes(serialize_archive({"monitor_format": 99}))
