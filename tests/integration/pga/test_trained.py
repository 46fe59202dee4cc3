"""A trained model of the simulated robot, and the metrics of its run."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import TINY_PGA, list_stage_files, run_in_process

from sensorimotor import InputError, RobotEnv, TrainedPga
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.inference.network_runner import load_network_runner
from sensorimotor.methods.pga.inference.policy import Policy
from sensorimotor_actors import rollout


@pytest.fixture(scope="module")
def held_out_episode(pga_run):
    """The observations and the actions of the run's only held-out episode."""
    rows = pga_run.sql("select camera, accelerometer, action from steps where episode = 10 order by step").to_pydict()
    frames = np.array([np.frombuffer(frame, np.uint8).reshape(32, 32, 3) for frame in rows["camera"]])
    return {"camera": frames, "accelerometer": np.array(rows["accelerometer"])}, np.array(rows["action"])


def replay_episode(policy, observations, actions):
    """Return the actions of `policy` for recorded `observations`, when it is told the recorded `actions`."""
    return np.array(
        [
            policy({name: values[step] for name, values in observations.items()}, actions[step - 1] if step else None)
            for step in range(len(actions))
        ]
    )


def test_policy_encoding_and_stored_annotations_agree(pga_run, held_out_episode):
    observations, actions = held_out_episode
    encoding = pga_run.model().encode(observations, actions)
    policy = pga_run.model().policy()
    for _ in range(2):
        replayed_actions = replay_episode(policy, observations, actions[:20])
        assert replayed_actions == pytest.approx(encoding.predicted_action[:20], abs=1e-4)
        policy.reset()
    stored_columns = pga_run.sql("select z, held_out from annotations where episode = 10 order by step").to_pydict()
    assert np.array(stored_columns["z"]) == pytest.approx(encoding.z, abs=1e-4)
    assert all(stored_columns["held_out"])


def test_every_baseline_and_test_is_reported(pga_run, held_out_episode):
    """Each expected value is computed from the run's tables or its saved models, without the metric functions."""
    observations, actions = held_out_episode
    encoding = pga_run.model().encode(observations, actions)
    cloning_weights = pga_run.stored.load_stage_output(0, "clone").read_bytes("weights")
    cloning_policy = Policy(load_network_runner(cloning_weights, BehaviorCloningPolicy))
    predictions = {
        "control_error": encoding.predicted_action[1:],
        "control_error_repeat_last": actions[:-1],
        "control_error_constant": np.median(actions[1:], axis=0),
        "control_error_cnn": replay_episode(cloning_policy, observations, actions)[1:],
    }
    expected = {name: np.abs(prediction - actions[1:]).mean() for name, prediction in predictions.items()}

    discounts = np.triu(0.9 ** (np.arange(249) - np.arange(249)[:, None]).clip(0))
    hindsight_s = (discounts @ np.diff(encoding.z, axis=0))[:221]  # 29 steps hold 95% of the discount weight.
    expected["anticipation_r2"] = 1 - np.square(encoding.s[:221] - hindsight_s).mean() / hindsight_s.var(axis=0).mean()
    correlation = pga_run.table("correlation").to_pydict()
    expected["lead_steps"] = -correlation["lag"][np.argmax(correlation["cross"])]

    def sum_driving(column, driver, blank="false"):
        query = f"select sum({column})::double from driving where driver = '{driver}' and blank = {blank}"
        return pga_run.sql(query)[0][0].as_py()

    step_count = sum_driving("steps", "pga")
    expected["collisions_per_1000_blank_cnn"] = 1000 * sum_driving("collisions", "cnn", "true") / step_count
    expected["close_calls_per_1000_teacher"] = 1000 * sum_driving("close_calls", "teacher") / step_count
    expected["stuck_fraction"] = sum_driving("stuck_steps", "pga") / step_count
    expected["distance_vs_teacher"] = sum_driving("distance", "pga") / sum_driving("distance", "teacher")
    events = pga_run.table("events").to_pydict()
    expected["surprise_auroc"] = roc_auc_score(np.array(events["event"]) != "none", events["surprise"])

    metrics = pga_run.metrics
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=2e-3, abs=1e-6)
    assert metrics["held_out_transitions"] == 249
    assert 0.7 < metrics["control_error_ridge"] / metrics["control_error_repeat_last"] < 1.5
    assert 0 < metrics["concept_nmi_z"] < 1
    assert 0 <= metrics["false_alarms"] < 1  # One arena of calibration data does not give the requested rate.


def test_report_has_every_figure(pga_run):
    pga_run.report()
    file_names = (pga_run.stored.directory / "figures").list_file_sizes()
    assert {"paths.png", "control.png", "imagined.png", "concepts.png", "view.gif"} <= set(file_names)


def test_none_nan_and_a_black_simulator_frame_are_all_missing(pga_run, held_out_episode):
    observations, actions = held_out_episode
    model = pga_run.model()
    frames = observations["camera"]

    def encode_with_last_frame(frame):
        return model.encode(
            {"camera": [*frames[:5], frame], "accelerometer": observations["accelerometer"][:6]}, actions[:6]
        ).z

    none_encoding = encode_with_last_frame(None)
    assert (encode_with_last_frame(np.nan) == none_encoding).all()
    assert (encode_with_last_frame(0 * frames[5]) == none_encoding).all()
    frame_encoding = encode_with_last_frame(frames[5])
    assert (frame_encoding[:5] == none_encoding[:5]).all()
    assert (frame_encoding[5] != none_encoding[5]).any()
    policy = model.policy()
    for observation in ({"camera": None, "accelerometer": [np.nan, None]}, None):
        assert np.isfinite(policy(observation)).all()


def test_policy_accepts_environment_observations_and_resizes_images(pga_run):
    policy = pga_run.model().policy()
    with RobotEnv(test=True) as environment:
        observation, _ = environment.reset(seed=0)
        action = policy(observation)
        assert action in environment.action_space
    enlarged_frame = observation["camera"].repeat(3, 0).repeat(2, 1)
    negative_stride_frame = observation["camera"][..., ::-1].copy()[..., ::-1]
    for frame in (enlarged_frame, negative_stride_frame):
        policy.reset()
        assert policy(observation | {"camera": frame}) == pytest.approx(action)
    with pytest.raises(InputError, match="accelerometer"):
        policy({"camera": observation["camera"]})


def test_model_is_saved_and_loaded_without_ray(pga_run, tmp_path):
    pga_run.model().save(tmp_path / "model.pt")
    assert TrainedPga.load(tmp_path / "model.pt").to_bytes() == pga_run.model().to_bytes()
    load_statement = f"sensorimotor.open_run(store={pga_run.stored.store.uri!r}).model().policy()"
    script = f"import sys, sensorimotor; {load_statement}; print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_learners_never_read_the_ground_truth(tmp_path, monkeypatch, pga_run):
    simulate_shard = rollout.simulate_shard

    def simulate_with_reversed_truth(*arguments):
        columns = simulate_shard(*arguments)
        return {name: values[::-1] if name.startswith("truth_") else values for name, values in columns.items()}

    monkeypatch.setattr(rollout, "simulate_shard", simulate_with_reversed_truth)
    modified_files = list_stage_files(run_in_process("pga", TINY_PGA, tmp_path))
    original_files = list_stage_files(pga_run)
    assert modified_files["episodes"] != original_files["episodes"]
    assert modified_files["model"] == original_files["model"]
    assert modified_files["analysis"] == original_files["analysis"]
