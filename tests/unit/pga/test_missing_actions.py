"""Rows whose action is missing are neither imitated nor used to learn the effect of an action."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pga_support import CART_SPEC, build_cart_episodes, create_learner, simulate_cart

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.missing_actions import restrict_to_recorded_actions
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.training.collation import build_batch, flatten_windows
from sensorimotor_actors.episodes import Action

SETTINGS = {"hidden": 16, "batch": 1, "window": 6, "blanking": 0}


@pytest.fixture(params=["continuous", "discrete"])
def spec_and_episodes(request):
    """A cart's steps whose actions in rows 2 and 3 are missing."""
    episodes = build_cart_episodes(simulate_cart(100))
    if request.param == "continuous":
        episodes.actions[2:4] = np.nan
        return CART_SPEC, episodes
    actions = (episodes.actions[:, 0] > 0).astype(int)
    actions[2:4] = -1
    spec = CART_SPEC.model_copy(update={"action": Action(kind="named", names=("left", "right"))})
    return spec, replace(episodes, actions=actions, labels=actions)


def test_spans_are_split_at_missing_actions():
    actions = np.array([0, 1, -1, 1, 0, 0, 1, -1, 1, 1])
    batch = EpisodeBatch([], np.zeros((10, 0), bool), actions, actions, np.array([[0, 5], [5, 9]]))
    assert restrict_to_recorded_actions(batch).spans.tolist() == [[0, 2], [3, 5], [5, 7], [8, 9]]
    assert restrict_to_recorded_actions(replace(batch, actions=np.full(10, -1))).spans.shape == (0, 2)


@pytest.mark.parametrize("network_class", [Pga, BehaviorCloningPolicy])
def test_missing_actions_are_masked_in_training(spec_and_episodes, network_class):
    learner, get_sampler = create_learner(SETTINGS, *spec_and_episodes, network_class)
    network = learner.network
    windows = get_sampler(0, 0).sample_windows(np.array([0]), 1, np.random.default_rng(0))
    batch = build_batch(flatten_windows(windows), network.normalizer)
    assert batch.label_mask.flatten().tolist() == [1, 1, 0, 0, 1, 1]
    assert batch.actions[:, 0, 0].isnan().tolist() == [False, False, False, True, True, False]
    losses = network.compute_losses(batch)
    assert losses.isfinite().all()
    batch.labels[2:4] += 5
    assert torch.equal(network.compute_losses(batch), losses)


def test_missing_actions_give_finite_outputs(spec_and_episodes):
    spec, episodes = spec_and_episodes
    runner = NetworkRunner(create_learner(SETTINGS, spec, episodes)[0].network.eval())
    result = runner.encode_episodes(episodes)
    for values in (result.z, result.s, result.energy, result.predicted_action):
        assert np.isfinite(values).all()
