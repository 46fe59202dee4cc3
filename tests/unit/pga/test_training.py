"""The learner, its sampler, its optimizers and its schedule."""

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

from sensorimotor import InputError
from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.methods.pga.training.chunk_scheduling import apportion_slots
from sensorimotor.methods.pga.training.muon import orthogonalize_matrix
from sensorimotor.methods.pga.training.sampler import WindowSampler
from sensorimotor.methods.pga.training.schedule import Schedule


def copy_checkpoint(source, destination):
    destination.load_state_dict(deserialize_archive(serialize_archive(source.state_dict())))


@use_single_thread()
def test_resuming_from_a_checkpoint_gives_the_same_weights():
    reference_learner, get_sampler = create_learner(SMALL_SETTINGS)
    resumed_learner, _ = create_learner(SMALL_SETTINGS)
    for _ in range(4):
        reference_learner.run_update(get_sampler)
    copy_checkpoint(reference_learner, resumed_learner)
    for _ in range(3):
        reference_learner.run_update(get_sampler)
        resumed_learner.run_update(get_sampler)
    assert torch.equal(flatten_parameters(reference_learner.network), flatten_parameters(resumed_learner.network))
    assert reference_learner.loss_history == resumed_learner.loss_history


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@parametrize_architectures
def test_gpu_matches_the_cpu_and_exchanges_checkpoints_with_it(settings):
    # At the full learning rate, such a small batch amplifies rounding differences.
    settings = settings | SMALL_SETTINGS | {"learning_rate": 5e-4}
    cpu_learner, get_sampler = create_learner(settings)
    gpu_learner, get_gpu_sampler = create_learner(settings, device="cuda")
    resumed_learner, _ = create_learner(settings, device="cuda")
    learners = [cpu_learner, gpu_learner]
    for update in range(12):
        if update == 6:
            copy_checkpoint(cpu_learner, resumed_learner)
            learners.append(resumed_learner)
        for learner in learners:
            learner.run_update(get_sampler if learner is cpu_learner else get_gpu_sampler)
    for learner in (gpu_learner, resumed_learner):
        np.testing.assert_allclose(learner.loss_history, cpu_learner.loss_history, rtol=0.01, atol=0.05)
    copy_checkpoint(gpu_learner, cpu_learner)
    cpu_learner.run_update(get_sampler)
    assert len(cpu_learner.loss_history) == 13
    assert np.isfinite(cpu_learner.loss_history).all()


def test_divergence_raises_an_error():
    learner, get_sampler = create_learner(SMALL_SETTINGS | {"learning_rate": 1e12})
    with pytest.raises(FloatingPointError, match="diverged"):
        for _ in range(10):
            learner.run_update(get_sampler)


@parametrize_architectures
def test_combined_micro_batches_give_the_mean_of_their_losses(settings):
    episodes = generate_noise_episodes()
    disturbances = np.random.default_rng(1).exponential(size=(40, 1)).astype("f") ** 3
    episodes = replace(episodes, labels=episodes.actions + disturbances)
    learner, get_sampler = create_learner(settings | SMALL_SETTINGS, episodes=episodes)
    for update in range(3):
        first, second, combined = (
            learner.compute_losses(*learner.sample_tensors(get_sampler, update, micro_batches))
            for micro_batches in ([0], [1], [0, 1])
        )
        assert torch.allclose(combined, (first + second) / 2, rtol=1e-4, atol=1e-4)


def test_windows_stay_within_an_episode_and_are_mirrored_as_declared():
    episodes = generate_noise_episodes()
    episodes.observations[1][:] = np.column_stack([np.arange(40), np.ones(40)])
    sampler = WindowSampler(ROBOT_SPEC, episodes, ModelSettings(window=8, blanking=0))
    windows = sampler.sample_windows(sampler.start_rows, 200, np.random.default_rng(0))
    frames, accelerations = (values.numpy() for values in windows.observations)
    rows = accelerations[..., 0].astype(int)
    is_mirrored = accelerations[0, :, 1] < 0
    mirrored_rows = rows[:, is_mirrored]
    assert (rows[0] // 20 == rows[-1] // 20).all()
    assert 70 < is_mirrored.sum() < 130
    assert (windows.labels.numpy()[:, is_mirrored] == episodes.actions[mirrored_rows][..., ::-1]).all()
    assert (frames[:, is_mirrored] == episodes.observations[0][mirrored_rows][..., ::-1, :]).all()
    assert (windows.previous_actions[1:] == windows.labels[:-1]).all()


def test_window_longer_than_every_episode_is_rejected():
    with pytest.raises(InputError, match=r"method\.window is 21, but the longest training episode has 20 steps"):
        WindowSampler(ROBOT_SPEC, generate_noise_episodes(), ModelSettings(window=21))


def test_validation_rows_are_in_no_training_window():
    sampler = WindowSampler(ROBOT_SPEC, generate_noise_episodes(400), ModelSettings(window=4))
    validation_rows = set((sampler.validation_start_rows[:, None] + range(4)).flat)
    training_rows = set((sampler.training_start_rows[:, None] + range(4)).flat)
    assert not validation_rows & training_rows
    assert (len(validation_rows), len(training_rows)) == (32, 368)


def test_cooldown_starts_when_no_loss_term_improves():
    schedule = Schedule(max_updates=1000, patience=50)
    validation_losses = [[9, 9], [5, 5], [5, 4], [6, 3], [7, 3], [8, 4]]
    for update, losses in zip(range(25, 175, 25), validation_losses, strict=True):
        assert schedule.is_validating(update)
        schedule.record_validation(update, losses)
    assert schedule.total_updates == 225
    assert not schedule.is_validating(175)
    assert schedule.compute_rate_factor(150) == pytest.approx(3 * schedule.compute_rate_factor(200))


def test_orthogonalization_keeps_singular_vectors_and_equalizes_singular_values():
    random_matrix = torch.randn(32, 48, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(random_matrix, full_matrices=False)
    ill_conditioned = left * torch.logspace(0, -1.5, 32) @ right
    in_singular_basis = left.T @ orthogonalize_matrix(ill_conditioned) @ right.T
    singular_values = in_singular_basis.diag()
    assert (in_singular_basis - singular_values.diag()).abs().max() < 1e-3
    assert (singular_values - 1).abs().max() < 0.35


def test_chunks_get_slots_in_proportion_to_their_windows():
    assert apportion_slots(np.array([5, 5]), 6) == [0, 1, 0, 1, 0, 1]
    assert np.bincount(apportion_slots(np.array([6000, 3000, 1000, 20]), 40), minlength=4).tolist() == [24, 12, 4, 0]
