"""A golden output for every stage. If one changes on purpose, raise that stage's version, so that caches miss."""

import logs
import numpy as np
import pytest
from motor import SOURCE_SETTINGS, simulate_motor, write_motor_log
from support import read_stage_manifest, run_in_process

DISCOVERY_GOLDENS = [
    ("episodes", 1, "select sum(patch * (step % 7) + action)::bigint from steps", 211672584726),
    ("states", 3, "select count(distinct state) from counts", 19683),
    ("counts", 1, "select sum(state::bigint * action * count + next_state)::bigint from counts", 2454393497353),
    ("objects", 2, "select sum((object + 1) * state * count)::bigint from members", 335517483),
    ("scores", 2, "select round(value * 1e6) from metrics where name = 'object_f1'", 990707),
]
PGA_GOLDENS = [
    ("episodes", 2, "select sum(action[1] + abs(accelerometer[2])) from steps", 435.27),
    ("split", 4, "select sum(training_steps * (episode + 1))::bigint from episodes", 2200),
    ("model", 4, "select sum(control + senses) from training", 33.706),
    ("clone", 4, "select value from metrics where name = 'control_error_cnn'", 0.03696),
    ("analysis", 4, "select value from metrics where name = 'frame_rmse_5'", 0.07599),
    ("modes", 2, "select value from metrics where name = 'concept_nmi'", 0.47),
    ("driving", 4, "select sum(distance) from driving", 12.383),
    ("goals", 1, "select sum(miss) from goals where driver = 'straight'", 1.2318),
]
MONITOR_GOLDENS = [
    ("analysis", 4, "select sum(surprise) from annotations where source_file = 'normal.csv'", 312.816),
    ("analysis", 4, "select sum(surprise * (step % 7)) from annotations where source_file = 'offset.csv'", 5259.33),
    ("analysis", 4, "select sum(surprise * (step % 7)) from annotations where source_file = 'noisy.csv'", 2044.18),
    ("analysis", 4, "select sum(step) from annotations where alarm", 93709),
    ("analysis", 4, "select sum(start_step + 2 * end_step) from alarms", 11887),
    ("analysis", 4, "select sum(peak) from alarms", 56.2385),
    ("analysis", 4, "select sum(score * (episode + 1)) from episode_scores", 29.1988),
    ("analysis", 4, "select sum((end_step - start_step) * (concept + 1) * (episode + 1)) from segments", 3000),
    ("review", 3, "select sum(surprise * (step % 7)) from timeline", 8235.26),
    ("review", 3, "select sum(step * (number + 1)) from moments", 57510),
    ("review", 3, "select sum(abs(value - expected)) from traces", 448.167),
]


def assert_golden(run, stage_name, expected_version, query, expected_value, tolerance=0):
    assert read_stage_manifest(run, stage_name)["version"] == expected_version
    assert float(run.sql(query)[0][0].as_py()) == pytest.approx(expected_value, rel=tolerance)


@pytest.mark.parametrize("golden", DISCOVERY_GOLDENS, ids=lambda golden: golden[0])
def test_discovery_stage_gives_its_golden_output(objects_run, golden):
    assert_golden(objects_run, *golden)


@pytest.mark.parametrize("golden", PGA_GOLDENS, ids=lambda golden: golden[0])
def test_pga_stage_gives_its_golden_output(pga_run, golden):
    """The tolerances allow for the rounding of other processors."""
    assert_golden(pga_run, *golden, tolerance=0.25 if golden[0] == "modes" else 0.03)


def test_recording_gives_its_golden_steps(tmp_path):
    source = {"kind": "recording", "path": str(logs.write_rover_bag(tmp_path / "a.bag"))}
    run = run_in_process({"source": source, "method": {"kind": "pga", "updates": 1, "window": 4}}, {}, tmp_path)
    assert_golden(run, "episodes", 5, "select round(sum(scan[1] + odom[1] * action[2]), 2) from steps", 935.08)


def test_gymnasium_environment_gives_its_golden_steps(tmp_path):
    source = {"kind": "gymnasium", "id": "FrozenLake-v1", "steps": 500}
    run = run_in_process({"source": source, "method": {"kind": "objects"}}, {}, tmp_path)
    assert_golden(run, "episodes", 3, "select sum(observation * step + action)::int from steps", 7803)


@pytest.fixture(scope="module")
def apply_run(tmp_path_factory):
    """A run that scores three logs: a normal one, one with an offset in `current`, and one with noise in `speed`."""
    directory = tmp_path_factory.mktemp("golden")
    for seed in range(8):
        write_motor_log(directory / f"training/{seed}.csv", *simulate_motor(seed, 500))
    write_motor_log(directory / "new/normal.csv", *simulate_motor(20, 500))
    observations, commands = simulate_motor(21, 500)
    observations[200:300, 1] += 1
    write_motor_log(directory / "new/offset.csv", observations, commands)
    observations, commands = simulate_motor(22, 500)
    observations[350:400, 0] += 0.5 * np.random.default_rng(0).normal(size=50)
    write_motor_log(directory / "new/noisy.csv", observations, commands)
    run_in_process("monitor", {"source.path": directory / "training"} | SOURCE_SETTINGS, directory / "store")
    return run_in_process("apply", {"source.path": directory / "new"}, directory / "store")


@pytest.mark.parametrize("golden", MONITOR_GOLDENS, ids=lambda golden: golden[2])
def test_apply_stage_gives_its_golden_output(apply_run, golden):
    assert_golden(apply_run, *golden, tolerance=0.005)
