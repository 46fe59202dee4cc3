"""The file format of a saved PGA."""

import json
import os

import numpy as np
import pytest
import torch
from pga_support import PAPER_SETTINGS, SMALL_SETTINGS, create_learner, flatten_parameters, generate_noise_episodes
from support import PROJECT_ROOT

from sensorimotor import InputError, TrainedPga
from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.serialization import deserialize_network, serialize_network

RELEASED_DIRECTORY = PROJECT_ROOT / "tests/released"


@pytest.fixture(scope="module")
def model_file():
    """A file in which no weight is zero, so that zeroing bytes always changes it."""
    network = create_learner(SMALL_SETTINGS)[0].network
    for parameter in network.parameters():
        parameter.detach().add_(0.1)
    return serialize_network(network, {})


@pytest.mark.parametrize(("settings", "network_class"), [({}, Pga), (PAPER_SETTINGS, Pga), ({}, BehaviorCloningPolicy)])
def test_round_trip_preserves_the_network_and_the_readout(settings, network_class):
    learner, get_sampler = create_learner(settings | SMALL_SETTINGS, network_class=network_class)
    learner.run_update(get_sampler)
    network, readout = deserialize_network(serialize_network(learner.network, {"rate": 0.5}), network_class)
    assert torch.equal(flatten_parameters(network), flatten_parameters(learner.network))
    assert (network.settings, network.statistics) == (learner.network.settings, learner.network.statistics)
    assert readout == {"rate": 0.5}


def test_stored_names_follow_the_schema(model_file):
    contents = deserialize_archive(model_file)
    assert (contents["format"], contents["version"]) == ("sensorimotor.pga", 3)
    assert set(contents) == {"format", "version", "spec", "statistics", "settings", "weights", "encoder", "readout"}
    assert {path.split(".")[0] for path in contents["weights"]} == {"first", "second", "target", "control"}
    assert set(json.loads(contents["spec"])) >= {"senses", "action", "first_test_episode", "rate", "black_is_unseen"}
    assert set(json.loads(contents["statistics"])) >= {"senses", "action", "whitening", "rest", "double_precision"}
    assert set(json.loads(contents["statistics"])["action"]) >= {"mean", "deviation", "low", "high", "periods"}


@pytest.mark.parametrize("is_format_1", [False, True])
def test_file_with_zeroed_bytes_is_rejected(model_file, is_format_1):
    data = (RELEASED_DIRECTORY / "0.3.0.pt").read_bytes() if is_format_1 else model_file
    for offset in np.linspace(0, len(data) - 4096, 12).astype(int):
        with pytest.raises(InputError, match="damaged"):
            deserialize_network(data[:offset] + bytes(4096) + data[offset + 4096 :], Pga)


@pytest.mark.parametrize(
    "contents",
    [
        {"layer.weight": torch.zeros(2)},
        {"version": 2, "state_dict": {}},
        {"version": "1.0"},
        {"spec": 1, "settings": "", "weights": 1, "concepts": 1},
        {"format": "sensorimotor.pga", "version": 3},
    ],
)
def test_torch_file_of_another_program_is_rejected(contents):
    with pytest.raises(InputError, match="not a saved PGA"):
        TrainedPga.from_bytes(serialize_archive(contents))


def test_newer_format_is_rejected(model_file):
    with pytest.raises(InputError, match=r"format 4.*Upgrade"):
        deserialize_network(serialize_archive(deserialize_archive(model_file) | {"version": 4}), Pga)


def test_model_file_cannot_execute_pickled_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(InputError, match="not a model"):
        TrainedPga.from_bytes(serialize_archive({"model": DirectoryCreator()}))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("0.1.0", [-0.10997, -0.12622, 0.02948, 0.21705, 0.24402, 0.25976, 54.25426]),
        ("0.2.0", [-0.05094, 0.36615, 0.21251, -0.54029, 0.71956, 0.69675, 925.73151]),
        ("0.3.0", [-0.04243, 0.3448, -0.14944, -0.22946, 0.6945, 0.65104, 925.84406]),  # s_to_control: false
    ],
)
def test_model_of_format_1_gives_the_outputs_of_its_release(release, expected):
    model = TrainedPga.load(RELEASED_DIRECTORY / f"{release}.pt")
    episodes = generate_noise_episodes(12)
    frames, accelerations = episodes.observations
    encoding = model.encode({"camera": frames, "accelerometer": accelerations}, episodes.actions)
    actual = [*encoding.z[-1, :2], *encoding.s[-1, :2], *encoding.predicted_action[-1], encoding.surprise[-1]]
    assert actual == pytest.approx(expected, rel=1e-3)
