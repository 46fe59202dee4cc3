"""A user's own encoder inside the PGA's networks."""

import sys

import pytest
import torch
from pga_support import SMALL_SETTINGS, create_learner, flatten_parameters, parametrize_architectures

from sensorimotor import InputError
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.model.user_encoder import UserEncoder
from sensorimotor.methods.pga.serialization import read_saved_network, restore_network, serialize_network
from sensorimotor.store.user_code import UserCode
from sensorimotor_actors.errors import WorkerError

MODULE_SOURCE = """
from torch import nn

class Encoder(nn.Module):
    def __init__(self, channel_count, scale=1):
        super().__init__()
        self.frozen = nn.Conv2d(channel_count, 4, 8, stride=8).requires_grad_(False)
        self.head = nn.Sequential(nn.BatchNorm1d(64), nn.Dropout(0.2), nn.Linear(64, 8))
        self.scale = scale

    def forward(self, images):
        return self.scale * self.head(self.frozen(images).view(len(images), -1))

def create(name, shape):
    return Encoder(shape[0]) if name == "camera" else None

def create_rescaled(name, shape):
    return Encoder(shape[0], scale=2) if name == "camera" else None

def create_flattening(name, shape):
    return nn.Flatten()

def create_nothing(name, shape):
    return None

def create_string(name, shape):
    return "resnet"

def create_unbatched(name, shape):
    return nn.Flatten(0)

def create_failing(name, shape):
    return 1 / 0
"""


@pytest.fixture
def locate_factory(tmp_path, monkeypatch):
    """A function from the name of a factory in MODULE_SOURCE to its UserCode."""
    (tmp_path / "test_encoders.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name: UserCode(reference=f"test_encoders:{name}", setting_name="method.encoder")
    sys.modules.pop("test_encoders", None)


def create_user_learner(encoder_code, settings=None):
    return create_learner((settings or {}) | SMALL_SETTINGS | {"encoder": str(encoder_code)}, encoder_code=encoder_code)


@parametrize_architectures
def test_encoder_is_trained_except_for_its_frozen_parameters(settings, locate_factory):
    learner, get_sampler = create_user_learner(locate_factory("create"), settings)
    (encoder,) = [module.user_module for module in learner.network.modules() if isinstance(module, UserEncoder)]
    initial_frozen = flatten_parameters(encoder.frozen)
    initial_head = flatten_parameters(encoder.head)
    learner.run_update(get_sampler)
    assert torch.equal(flatten_parameters(encoder.frozen), initial_frozen)
    assert not torch.equal(flatten_parameters(encoder.head), initial_head)


@use_single_thread()
def test_training_with_dropout_is_reproducible(locate_factory):
    first_learner, get_sampler = create_user_learner(locate_factory("create"))
    second_learner, _ = create_user_learner(locate_factory("create"))
    for learner in (first_learner, first_learner, second_learner, second_learner):
        learner.run_update(get_sampler)
    assert first_learner.loss_history == second_learner.loss_history


def test_restoring_requires_an_encoder_that_computes_the_same_features(locate_factory):
    learner, get_sampler = create_user_learner(locate_factory("create"))
    learner.run_update(get_sampler)
    saved_network = read_saved_network(serialize_network(learner.network, {}))
    restored_network = restore_network(saved_network, Pga, locate_factory("create"))
    assert torch.equal(flatten_parameters(restored_network), flatten_parameters(learner.network))
    with pytest.raises(InputError, match="computes other features"):
        restore_network(saved_network, Pga, locate_factory("create_rescaled"))
    with pytest.raises(InputError, match="do not fit the encoder"):
        restore_network(saved_network, Pga, locate_factory("create_flattening"))


@pytest.mark.parametrize(
    ("factory_name", "error_class", "message"),
    [
        ("create_nothing", InputError, "returned None for all"),
        ("create_string", InputError, "returned a str"),
        ("create_unbatched", InputError, r"must return a float32 tensor of shape \(batch, features\)"),
        ("create_failing", WorkerError, r'(?s)test_encoders.py", line \d+, in create_failing.*ZeroDivisionError'),
    ],
)
def test_invalid_factory_is_reported(locate_factory, factory_name, error_class, message):
    with pytest.raises(error_class, match=message):
        create_user_learner(locate_factory(factory_name))
