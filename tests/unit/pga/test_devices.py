"""The code that runs on a GPU. It is tested on the CPU and on torch's meta device, whose tensors have no values."""

import numpy as np
import pytest
import torch
from pga_support import (
    PAPER_SETTINGS,
    ROBOT_SPEC,
    SMALL_SETTINGS,
    create_learner,
    generate_noise_episodes,
    parametrize_architectures,
)
from torch import nn

from sensorimotor import InputError
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.methods.pga.training.collation import flatten_windows
from sensorimotor.methods.pga.training.deferred_gradients import DeferredGradients
from sensorimotor.methods.pga.training.muon import orthogonalize_in_batches, orthogonalize_matrix
from sensorimotor.methods.pga.training.sampler import WindowSampler

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
parametrize_networks = pytest.mark.parametrize(
    ("network_class", "settings"),
    [(Pga, {}), (Pga, PAPER_SETTINGS), (BehaviorCloningPolicy, {})],
    ids=["default", "paper", "cloning"],
)


def sample_tensors(device):
    sampler = WindowSampler(ROBOT_SPEC, generate_noise_episodes(), ModelSettings(hidden_actions=0.5), device)
    return flatten_windows(sampler.sample_windows(sampler.start_rows, 8, np.random.default_rng(0)))


def assert_gradients_match_autograd(compute_loss, parameters):
    expected = torch.autograd.grad(compute_loss(), parameters, materialize_grads=True)
    with DeferredGradients() as deferred_gradients:
        loss = compute_loss()
    for gradient, expected_gradient in zip(
        deferred_gradients.compute_gradients(loss, parameters), expected, strict=True
    ):
        assert (gradient - expected_gradient).norm() <= 1e-3 * expected_gradient.norm() + 1e-6


def test_windows_are_gathered_and_mirrored_on_the_device():
    for tensor, expected in zip(sample_tensors("meta"), sample_tensors("cpu"), strict=True):
        assert tensor.is_meta
        assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)


@parametrize_networks
def test_an_update_reads_no_tensor_value_so_that_a_cuda_graph_can_capture_it(network_class, settings):
    settings = settings | SMALL_SETTINGS | {"window": 3}
    learner, get_sampler = create_learner(settings, network_class=network_class, device="meta")
    learner._adam.step = lambda learning_rate: None  # torch's fused Adam rejects the meta device.
    learner.run_update(get_sampler)
    assert learner.update_count == 1
    assert all(parameter.grad.is_meta for group in learner.network.get_parameter_groups() for parameter in group)


@parametrize_architectures
def test_deferred_gradients_match_autograd(settings):
    learner, get_sampler = create_learner(settings | SMALL_SETTINGS)
    tensors = learner.sample_tensors(get_sampler, 0, [0])
    parameters = [parameter for group in learner.network.get_parameter_groups() for parameter in group]
    assert_gradients_match_autograd(lambda: learner.compute_losses(*tensors).sum(), parameters)


def test_deferred_gradients_support_tied_frozen_and_unused_layers():
    tied_layer, frozen_layer, unused_layer = (nn.Linear(3, 3) for _ in range(3))
    frozen_layer.requires_grad_(False)

    def compute_loss():
        state = torch.ones(2, 3)
        for _ in range(4):
            state = frozen_layer(tied_layer(state).tanh_()) @ tied_layer.weight
            unused_layer(state)
        return state.sum()

    assert_gradients_match_autograd(compute_loss, [*tied_layer.parameters(), *unused_layer.parameters()])


def test_batched_orthogonalization_matches_that_of_each_matrix():
    generator = torch.Generator().manual_seed(0)
    matrices = [scale * torch.randn(8, 40, generator=generator) for scale in (1e-3, 1e3)]
    matrices += [torch.randn(16, 600, generator=generator), torch.zeros(8, 8)]
    for result, matrix in zip(orthogonalize_in_batches(matrices), matrices, strict=True):
        expected = orthogonalize_matrix(matrix)
        assert (result - expected).norm() <= 0.1 * expected.norm()


@parametrize_networks
def test_inference_uses_only_tensors_on_the_device(network_class, settings, monkeypatch):
    network = create_learner(settings | SMALL_SETTINGS, network_class=network_class)[0].network.eval()
    runner = NetworkRunner(network).copy_to_device("meta")
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.zeros(tensor.shape, dtype=tensor.dtype))
    episodes = generate_noise_episodes(4)
    assert runner.encode_episodes(episodes).predicted_action.shape == (4, 2)
    assert not runner.network.normalizer.action.rest.is_meta


def test_a_missing_gpu_is_reported(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="torch finds no GPU"):
        NetworkRunner(create_learner(SMALL_SETTINGS)[0].network).copy_to_device("cuda")


@requires_gpu
def test_gpu_samples_the_same_windows_as_the_cpu():
    for tensor, expected in zip(sample_tensors("cuda"), sample_tensors("cpu"), strict=True):
        assert torch.equal(tensor.cpu(), expected)


@requires_gpu
@parametrize_networks
def test_gpu_inference_matches_the_cpu(network_class, settings):
    runner = NetworkRunner(create_learner(settings | SMALL_SETTINGS, network_class=network_class)[0].network.eval())
    episodes = generate_noise_episodes()
    result = runner.copy_to_device("cuda").encode_episodes(episodes)
    for name, expected in vars(runner.encode_episodes(episodes)).items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=0.01, atol=0.01)


@requires_gpu
def test_gpu_divergence_raises_an_error():
    learner, get_sampler = create_learner(SMALL_SETTINGS | {"learning_rate": 1e12}, device="cuda")
    with pytest.raises(FloatingPointError, match="diverged"):
        for _ in range(40):
            learner.run_update(get_sampler)
