"""Runs on a user's Gymnasium environment: cache invalidation, stored rewards, and float images."""

import importlib
import sys

import numpy as np
import pytest
from support import run_in_process

from sensorimotor.experiment.planning import plan_experiment

ENVIRONMENT_MODULE = """
import pathlib, gymnasium, numpy as np
from helper import SHAPE

class Env(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 10, SHAPE)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, scene=None):
        name = "weig" + "hts.txt"  # not a string literal, so only the audit hook can detect this file
        self.value = float(pathlib.Path(__file__).with_name(name).read_text())

    def reset(self, seed=None, options=None):
        self.step_count = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.step_count += 1
        return np.full(SHAPE, self.value, "f"), action / 2, self.step_count == 20, False, {}
"""
EXPERIMENT = """
source: {kind: gymnasium, id: 'custom_env:Env', steps: 200, options: {scene: scene.xml}}
method: {kind: pga, updates: 1, hidden: 16, window: 4}
"""
METADATA_PATH = "site/dependency-1.dist-info/METADATA"
FILES = {
    "experiment.yaml": EXPERIMENT,
    "custom_env.py": ENVIRONMENT_MODULE,
    "helper.py": "import dependency\nSHAPE = (2,)",
    "weights.txt": "1",
    "scene.xml": "<a/>",
    "site/dependency.py": "",
    "site/dependency-1.dist-info/top_level.txt": "dependency",
    METADATA_PATH: "Name: dependency\nVersion: 1.0\n",
}


@pytest.fixture
def experiment_path(tmp_path, monkeypatch):
    """Write FILES to `tmp_path`, and return the path of the experiment file."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "experiment.yaml"
    for name in ("custom_env", "helper", "dependency"):
        sys.modules.pop(name, None)


def compute_cache_key(experiment_path):
    return plan_experiment(experiment_path, {}, experiment_path.parent / "store").trials[0].episodes.path


def test_code_data_files_and_package_versions_are_part_of_the_cache_key(experiment_path, tmp_path):
    keys = [compute_cache_key(experiment_path)]
    assert compute_cache_key(experiment_path) == keys[0]
    changes = {
        "helper.py": FILES["helper.py"] + "  # edited",
        "weights.txt": "7",
        "scene.xml": "<b/>",
        METADATA_PATH: "Name: dependency\nVersion: 1.1\n",
    }
    for name, text in changes.items():
        (tmp_path / name).write_text(text)
        keys.append(compute_cache_key(experiment_path))
    assert len(set(keys)) == 5


def test_run_uses_edited_module_and_stores_float_frame_stacks_and_rewards(experiment_path, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("custom_env")  # as in a notebook, this process keeps the version from before the edit
    (tmp_path / "helper.py").write_text("SHAPE = (24, 24, 4)")
    (tmp_path / "weights.txt").write_text("2")
    run = run_in_process(experiment_path, {}, tmp_path / "store")
    steps = run.table("steps")
    assert steps["reward"].to_pylist() == [action / 2 for action in steps["action"].to_pylist()]
    assert steps["terminated"].to_pylist() == [step == 19 for step in steps["step"].to_pylist()]
    assert run.model().spec.senses[0].shape == (32, 32, 3)
    assert set(steps["observation"][0].as_py()) == {51}
    assert run.model().policy()(np.full((24, 24, 4), 2, np.float32)) in (0, 1)
