"""Exported models, run by onnxruntime in a process that imports neither this project nor torch."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import PROJECT_ROOT, run_in_process, write_csv

from sensorimotor import InputError, RobotEnv, TrainedPga

INFERENCE_SCRIPT = """
import pickle, sys
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
state = np.zeros(session.get_inputs()[-1].shape, np.float32)
results = []
for inputs in pickle.load(sys.stdin.buffer):
    *outputs, state = session.run(None, {**inputs, "state": state})
    results.append(outputs)
assert not {"sensorimotor", "torch"} & set(sys.modules)
pickle.dump(results, sys.stdout.buffer)
"""


def assert_export_matches_model(model, path, observations, last_actions=None):
    """Compare the outputs of the ONNX file `path` with those of `model`. `last_actions` maps steps to overrides."""
    last_actions = last_actions or {}
    inputs = [dict(observation) for observation in observations]
    for step, last_action in last_actions.items():
        inputs[step]["last_action"] = last_action
    command = [sys.executable, "-c", INFERENCE_SCRIPT, path]
    process = subprocess.run(command, input=pickle.dumps(inputs), capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    *exported_actions, exported_scores = map(np.array, zip(*pickle.loads(process.stdout), strict=True))
    actions = None
    if model.spec.action.names:
        policy = model.policy()
        overrides = {step: last_action.tolist() for step, last_action in last_actions.items()}
        actions = [policy(observation, overrides.get(step)) for step, observation in enumerate(observations)]
        assert exported_actions[0] == pytest.approx(np.array(actions), abs=1e-3)
        for step, last_action in overrides.items():
            actions[step - 1] = last_action
    columns = {name: [observation[name] for observation in observations] for name in observations[0]}
    assert exported_scores == pytest.approx(model.encode(columns, actions).surprise, rel=0.01, abs=1e-3)
    assert exported_scores.std() > 0
    assert b"site-packages" not in path.read_bytes()


@pytest.fixture(scope="module")
def robot_observations():
    """Ten observations of the simulated robot, with a missing frame and a missing component."""
    with RobotEnv() as environment:
        observations = [environment.reset(seed=0)[0]]
        observations += [environment.step(np.array([0.2, 0.8]))[0] for _ in range(9)]
    observations[4]["camera"][:] = 0
    observations[6]["accelerometer"][0] = np.nan
    return observations


def test_command_exports_the_robot_policy(pga_run, cli, robot_observations, tmp_path):
    path = tmp_path / "policy.onnx"
    arguments = ["export", "--store", pga_run.stored.store.uri, "--run", pga_run.name, "--out", path]
    cli(*arguments)
    assert_export_matches_model(pga_run.model(), path, robot_observations, {3: np.array([0.1, 0.5], "f")})
    with pytest.raises(InputError, match="exists"):
        cli(*arguments)


def test_model_of_format_1_is_exported(robot_observations, tmp_path):
    model = TrainedPga.load(PROJECT_ROOT / "tests/released/0.3.0.pt")
    model.export(tmp_path / "policy.onnx")
    assert_export_matches_model(model, tmp_path / "policy.onnx", robot_observations)


@pytest.mark.parametrize(
    ("action", "last_actions", "history"),
    [("gear", {3: np.array(-1, "f")}, 0), ("course", {3: np.array([200.0])}, 4), ([], {}, 0)],
)
def test_recording_model_is_exported_with_its_angles_and_offsets(action, last_actions, history, tmp_path):
    steps = np.arange(400)
    headings = steps * 8.3 % 360
    columns = {
        "heading": headings,
        "ticks": 470_000_000 + steps % 7,
        "gear": steps % 3 - 1,
        "course": (headings + 9) % 360,
    }
    overrides = {
        "source.path": write_csv(tmp_path / "log.csv", **columns),
        "source.observation": ["heading", "ticks"],
        "source.action": action,
        "method.history": history,
        "method.updates": 4,
        "method.hidden": 16,
        "method.concepts": 2,
    }
    model = run_in_process("recording", overrides, tmp_path / "store").model()
    model.export(tmp_path / "log.onnx")
    rows = np.column_stack([columns["heading"], columns["ticks"]])[:10]
    rows[5, 0] = np.inf
    assert_export_matches_model(model, tmp_path / "log.onnx", [{"observation": row} for row in rows], last_actions)
