"""The PGA's equations, and the invariants of its networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pga_support import (
    ROBOT_SPEC,
    SMALL_SETTINGS,
    create_learner,
    flatten_parameters,
    generate_noise_episodes,
    parametrize_architectures,
)

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.metrics.anticipation import compute_hindsight_s
from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.training.adam import Adam
from sensorimotor.methods.pga.training.collation import build_batch
from sensorimotor_actors.episodes import Action, Sense, Spec

GOLDEN_LOSSES = {"default": [4.186, 0.03732, 18.07, -7.218], "paper": [-1.252, 0.007935, 69.39, -2.46]}
parametrize_network_classes = pytest.mark.parametrize("network_class", [Pga, BehaviorCloningPolicy])


def run_filter(network, observations, visible_mask, actions):
    """Return the final state and the trace of the first level for one sequence, without sampling noise."""
    visible_mask = visible_mask.float()
    zero_noise = torch.zeros(len(actions), 1, 2, 1)
    initial_state = network.create_initial_state(1)
    return network.first_level(initial_state, observations, visible_mask, visible_mask, actions, zero_noise)[:2]


@parametrize_architectures
def test_target_network_is_synchronized_every_k_updates(settings):
    learner, get_sampler = create_learner(settings | SMALL_SETTINGS)
    network = learner.network
    for update_count in range(1, 5):
        previous_target = flatten_parameters(network.target_network)
        learner.run_update(get_sampler)
        target = flatten_parameters(network.target_network)
        is_sync_update = update_count % SMALL_SETTINGS["target_every"] == 0
        assert torch.equal(target, flatten_parameters(network.second_level)) == is_sync_update
        assert torch.equal(target, previous_target) != is_sync_update


@parametrize_architectures
def test_outputs_are_causal(settings):
    learner, get_sampler = create_learner(settings | SMALL_SETTINGS)
    learner.run_update(get_sampler)
    runner = NetworkRunner(learner.network.eval())
    episodes = replace(generate_noise_episodes(12), spans=np.array([[0, 12]]))
    original_output = runner.encode_episodes(episodes)
    frames, accelerations = episodes.observations
    frames[7:] = 255 - frames[7:]
    accelerations[7:] *= -1
    episodes.actions[6:] *= -1  # Action 6 is executed after observation 6.
    modified_output = runner.encode_episodes(episodes)
    for name in ("z", "s", "energy", "predicted_action"):
        assert (getattr(original_output, name)[:7] == getattr(modified_output, name)[:7]).all()
        assert (getattr(original_output, name)[7] != getattr(modified_output, name)[7]).any()


@pytest.mark.parametrize(
    "overrides", [{"s_input": "senses", "s_loss": "likelihood", "s_lambda": 0}, {}], ids=["paper", "default"]
)
def test_s_converges_to_the_fixed_point_of_equation_4(overrides):
    """For a Z that cycles through four values, the solution is (I - γP)⁻¹ ΔZ, where P is the cycle's permutation."""
    spec = Spec(senses=(Sense(name="phase", kind="float", shape=(4,)),), action=Action(kind="named", names=("go",)))
    phases = np.arange(400) % 4
    actions = np.zeros(400, int)
    spans = np.array([[0, 400]])
    episodes = EpisodeBatch([np.eye(4, dtype="f")[phases]], np.ones((400, 1), bool), actions, actions, spans)
    settings = {"gamma": 0.8, "latent": 1, "hidden": 32, "blanking": 0, "state_floor": 0.2, "target_every": 5}
    network = create_learner(settings | overrides, spec, episodes)[0].network
    observations = [torch.eye(4)[phases[:9], None]]
    z = torch.tensor([0.0, 1, 3, 1])
    _, trace = run_filter(network, observations, torch.ones(9, 1, 1), torch.ones(9, 1, 1))
    trace = trace._replace(z_mean=z[phases[:9], None, None], features=observations[0].repeat(1, 1, 4))
    expert_mask = torch.ones(8, 1, 1, dtype=torch.bool)
    if network.settings.s_lambda:  # A disturbed last transition must not affect the λ-return.
        trace.z_mean[-1] = 50
        expert_mask[-1] = False
    optimizer = Adam(list(network.second_level.parameters()))
    for update_count in range(1, 451):
        network.zero_grad()
        s = network.second_level(observations, trace)
        network.compute_second_level_loss(s, observations, trace, expert_mask).backward()
        optimizer.step(torch.tensor(6e-3 * (1 - update_count / 460)))
        network.sync_target_network(update_count)
    permutation = np.roll(np.eye(4), 1, axis=1)
    expected = np.linalg.solve(np.eye(4) - 0.8 * permutation, permutation @ z.numpy() - z.numpy())
    assert network.second_level(observations, trace).mean[:4].flatten().tolist() == pytest.approx(expected, abs=0.06)
    hindsight_s, _ = compute_hindsight_s(z.numpy()[phases, None], spans, 0.8)
    assert hindsight_s[:4, 0] == pytest.approx(expected, abs=1e-4)


@parametrize_architectures
def test_losses_match_the_golden_values(settings):
    """If these change on purpose, raise the version of the model stage in pga/stages.py."""
    learner, get_sampler = create_learner(settings | SMALL_SETTINGS)
    for _ in range(3):
        learner.run_update(get_sampler)
    assert learner.loss_history[-1] == pytest.approx(GOLDEN_LOSSES["paper" if settings else "default"], rel=0.01)


def test_gaussian_matches_torch_distributions():
    posterior = Gaussian(torch.tensor([0.3]), torch.tensor([0.5]))
    prior = Gaussian(torch.tensor([-1.0]), torch.tensor([2.0]))
    torch_posterior = torch.distributions.Normal(*posterior)
    expected_divergence = torch.distributions.kl_divergence(torch_posterior, torch.distributions.Normal(*prior))
    expected_nll = -torch_posterior.log_prob(prior.mean) - np.log(2 * np.pi) / 2
    assert torch.allclose(posterior.compute_kl_divergence(prior), expected_divergence)
    assert torch.allclose(posterior.compute_nll(prior.mean), expected_nll)


def test_unrecorded_frame_is_not_a_prediction_target():
    episodes = generate_noise_episodes()
    episodes.presence_mask[:, 0] = False
    learner, get_sampler = create_learner(SMALL_SETTINGS | {"vector_weight": 0, "feature_weight": 0}, episodes=episodes)
    assert learner.compute_losses(*learner.sample_tensors(get_sampler, 0, [0]))[0] == 0


def test_second_level_ignores_a_masked_camera():
    learner, get_sampler = create_learner(SMALL_SETTINGS | {"s_input": "senses"})
    network = learner.network
    windows = get_sampler(0, 0).sample_windows(np.array([0]), 1, np.random.default_rng(0))
    frames, accelerations = network.normalizer.encode_observations(windows.observations)
    visible_mask = torch.tensor([False, True]).expand(4, 1, 2)
    _, trace = run_filter(network, [frames, accelerations], visible_mask, torch.zeros(4, 1, 2))
    original_output = network.second_level([frames, accelerations], trace)
    inverted_output = network.second_level([1 - frames, accelerations], trace)
    assert torch.equal(original_output.mean, inverted_output.mean)


def test_observation_filter_imputes_a_missing_component_with_its_prediction():
    spec = Spec(senses=(Sense(name="x", kind="float", shape=(2,)),), action=ROBOT_SPEC.action)
    episodes = generate_noise_episodes()
    episodes = replace(episodes, observations=episodes.observations[1:], presence_mask=episodes.presence_mask[:, 1:])
    episodes.observations[0][::2, 0] = np.nan
    learner, get_sampler = create_learner(SMALL_SETTINGS | {"blanking": 0, "error": "senses"}, spec, episodes)
    learner.run_update(get_sampler)
    assert np.isfinite(learner.loss_history).all()
    values = torch.tensor([[[0.3, 0.1]], [[np.nan, 0.2]]])
    state, trace = run_filter(learner.network, [values], torch.ones(2, 1, 1), torch.zeros(2, 1, 2))
    imputed_values = torch.stack([values[0], state.observations[0]])
    _, imputed_trace = run_filter(learner.network, [imputed_values], torch.ones(2, 1, 1), torch.zeros(2, 1, 2))
    assert imputed_values[1, 0, 1].item() == pytest.approx(0.2)
    assert torch.allclose(trace.z, imputed_trace.z, atol=1e-5)


@parametrize_network_classes
def test_whole_sequence_equals_stepwise_inference(network_class):
    network = create_learner(SMALL_SETTINGS, network_class=network_class)[0].network.eval()
    episodes = generate_noise_episodes(12)
    episodes.observations[1][[2, 3, 7], 0] = np.nan
    observations = network.normalizer.encode_observations([values[:, None] for values in episodes.observations])
    generator = torch.Generator().manual_seed(0)
    visible_mask = torch.rand(12, 1, 2, generator=generator).gt(0.3).float()
    actions = torch.randn(12, 1, 2, generator=generator)
    state = network.create_initial_state(1)
    _, sequence_output = network(state, observations, visible_mask, actions)
    for step in range(12):
        step_observations = [values[step, None] for values in observations]
        state, step_output = network(state, step_observations, visible_mask[step, None], actions[step, None])
        for step_values, sequence_values in zip(step_output, sequence_output, strict=True):
            assert torch.allclose(step_values[0], sequence_values[step], atol=1e-4, rtol=1e-3, equal_nan=True)


@parametrize_network_classes
def test_masked_frames_do_not_affect_the_imitation_loss(network_class):
    settings = SMALL_SETTINGS | {"hidden_actions": 1}
    learner, get_sampler = create_learner(settings, network_class=network_class)
    network = learner.network
    batch = build_batch(learner.sample_tensors(get_sampler, 0, [0]), network.normalizer)
    assert batch.actions.isnan().all()
    batch.visible_mask[1:3, :, 0] = 0
    original_losses = network.compute_losses(batch)
    batch.observations[0][1:3] = 1 - batch.observations[0][1:3]
    index = network.LOSS_NAMES.index("control")
    assert network.compute_losses(batch)[index] == original_losses[index]
