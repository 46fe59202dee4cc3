"""The `control` method, from its preset to its trained model."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
from control_worlds import LedgeEnv, PointEnv
from support import run_in_process

from sensorimotor import InputError, TrainedController
from sensorimotor.methods.control.learner import Learner

SMALL_AGENT = {"method.hidden": 32, "method.batch": 64, "method.horizon": 2, "method.gamma": 0.8}
SHORT_ROUNDS = {"method.random_steps": 200, "method.round_steps": 200, "method.environments": 10}
POINT_TASK = SMALL_AGENT | SHORT_ROUNDS | {"source.id": "control_worlds:PointEnv", "source.steps": 790}
UNTRAINED_TASK = POINT_TASK | {"method.updates_per_step": 0.02, "method.evaluation_episodes": 1, "method.collectors": 2}


def get_final_position(policy):
    environment = PointEnv()
    observation, _ = environment.reset(seed=0)
    for _ in range(PointEnv.EPISODE_STEPS):
        observation, *_ = environment.step(policy(observation))
    return observation[0]


@pytest.fixture(scope="module")
def point_run(tmp_path_factory):
    return run_in_process("control", POINT_TASK, tmp_path_factory.mktemp("store"))


def test_loop_learns_a_continuous_task(point_run):
    metrics = point_run.metrics
    assert metrics["return"] > 0.3 * max(metrics["return_random"], metrics["return_zero"])
    assert get_final_position(point_run.model().policy()) == pytest.approx(0.5, abs=0.15)


def test_returns_match_the_stored_steps(point_run):
    assert len(point_run.table("steps")) == POINT_TASK["source.steps"]
    expected = point_run.sql("select sum(reward) as total from steps group by episode order by episode")["total"]
    training = point_run.sql("from returns where not is_evaluation order by episode")
    evaluation = point_run.sql("from returns where is_evaluation")
    assert training["return"].to_pylist() == pytest.approx(expected.to_pylist())
    assert training["environment_steps"][-1].as_py() == POINT_TASK["source.steps"]
    assert training["is_complete"].to_pylist() == [True] * 30 + [False] * 10
    assert len(evaluation) == 10
    assert np.mean(evaluation["return"].to_numpy()) == pytest.approx(point_run.metrics["return"])


def test_report_plots_the_returns(point_run):
    point_run.report()
    assert "returns.png" in (point_run.stored.directory / "figures").list_file_sizes()


def test_relabeled_model_solves_another_task(point_run):
    def compute_reward(observations, actions):
        return -np.abs(observations["observation"] + actions + 0.4)[:, 0]

    model = point_run.model()
    steps = point_run.table("steps")
    assert get_final_position(model.relabel(steps, compute_reward, 600).policy()) == pytest.approx(-0.4, abs=0.15)
    with pytest.raises(InputError, match="790 finite numbers"):
        model.relabel(steps, lambda observations, actions: 0)


def test_saved_and_exported_models_act_as_the_original(point_run, tmp_path, cli):
    model = point_run.model()
    model.save(tmp_path / "model.pt")
    assert TrainedController.load(tmp_path / "model.pt").policy()([0.4]) == model.policy()([0.4])
    cli("export", "--store", point_run.stored.store.uri, "--out", tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (action,) = session.run(["action"], {"observation": np.float32([0.4])})
    assert action == pytest.approx(model.policy(horizon=0)([0.4]), abs=1e-5)


def test_loop_learns_a_discrete_task_with_termination(tmp_path):
    overrides = {"source.id": "control_worlds:LedgeEnv", "source.steps": 400, "method.updates_per_step": 2}
    run = run_in_process("control", POINT_TASK | overrides, tmp_path)
    assert run.metrics["return"] == LedgeEnv.EPISODE_STEPS > 2 * run.metrics["return_random"]
    assert run.model().policy().select_actions({"cell": [0, 2]}).tolist() == [0, -1]
    session = onnxruntime.InferenceSession(run.model().to_onnx())
    assert session.run(["action"], {"cell": np.float32([2])}) == [-1]
    model = run.model().relabel(run.table("steps"), lambda observations, actions: -np.ones(len(actions)), 400)
    assert model.policy().select_actions({"cell": [0, 2]}).tolist() == [-1, 0]  # It now leaves as soon as it can.


def test_resumed_and_continued_runs_equal_an_uninterrupted_run(tmp_path):
    def run_task(store_name, step_count, interrupted_round=None):
        """Return the stored actions, and the number of rounds that this call trained."""
        original_function = Learner.run_updates

        def run_updates(*arguments):
            if spy.call_count == interrupted_round:
                raise KeyboardInterrupt
            return original_function(*arguments)

        with mock.patch.object(Learner, "run_updates", autospec=True, side_effect=run_updates) as spy:
            run = run_in_process("control", UNTRAINED_TASK | {"source.steps": step_count}, tmp_path / store_name)
        return run.sql("select action from steps order by episode, step"), spy.call_count

    expected_actions, round_count = run_task("uninterrupted", 1001)
    assert (len(expected_actions), round_count) == (1001, 3)
    with pytest.raises(KeyboardInterrupt):
        run_task("resumed", 1001, interrupted_round=2)
    assert run_task("resumed", 1001) == (expected_actions, 2)
    run_task("continued", 500)
    assert run_task("continued", 1001) == (expected_actions, 2)


def test_source_that_is_not_an_environment_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"source\.kind=gymnasium"):
        run_in_process({"source": {"kind": "gridworld"}, "method": {"kind": "control"}}, {}, tmp_path)
