"""The `seek` preset from start to finish, with golden outputs for its stages."""

import pytest
from support import assert_tables_documented, read_stage_manifest, run_in_process

from sensorimotor import RobotEnv, Seeker

OVERRIDES = {
    "source.steps": 5_000,
    "source.things": 2,
    "source.camera_size": 64,
    "method.updates": 200,
    "method.trials": 5,
}


@pytest.fixture(scope="module")
def seek_run(tmp_path_factory):
    return run_in_process("seek", OVERRIDES, tmp_path_factory.mktemp("seek"))


def sum_final_gaps(run, driver):
    return run.sql(f"select sum(gap) from approaches where driver = '{driver}'")[0][0].as_py()


def test_stage_versions_match_the_golden_outputs(seek_run):
    expected_versions = {"sightings": 1, "seeker": 1, "scores": 1, "approaches": 1}
    assert {name: read_stage_manifest(seek_run, name)["version"] for name in expected_versions} == expected_versions


def test_tracks_match_golden_outputs(seek_run):
    tracks = seek_run.stored.load_stage_output(0, "sightings")
    assert len(tracks.read_table("steps")) == pytest.approx(3333, rel=0.03)
    assert seek_run.model().near_heights.tolist() == pytest.approx([51, 49], abs=1)


def test_detection_scores_match_golden_outputs(seek_run):
    expected_metrics = {
        "objects_found": 2,
        "detection_f1": 0.9858,
        "detection_ami": 1,
        "detection_f1_colours": 0.0493,
        "detection_ami_colours": 0.568,
    }
    assert {name: seek_run.metrics[name] for name in expected_metrics} == pytest.approx(expected_metrics, abs=0.02)


def test_approaches_match_golden_outputs(seek_run):
    assert sum_final_gaps(seek_run, "straight") == pytest.approx(0.721, rel=0.03)
    # Rounding changes the trained weights and the selected plans, so the planner's tolerance is wider.
    assert sum_final_gaps(seek_run, "planner") == pytest.approx(0.446, abs=0.25)
    assert seek_run.metrics["arrived"] >= 0.8


def test_saved_seeker_controls_the_environment(seek_run, tmp_path):
    seek_run.model().save(tmp_path / "seeker.npz")
    policy = Seeker.load(tmp_path / "seeker.npz").policy(1)
    with RobotEnv(things=2, camera_size=64) as env:
        observation, _ = env.reset(seed=0)
        assert policy(observation["camera"]) in env.action_space


def test_tables_are_documented(seek_run):
    assert_tables_documented(seek_run)
