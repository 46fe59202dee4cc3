"""Small datasets and learners for the PGA's tests."""

import numpy as np
import pytest
import torch

from sensorimotor.datasets.dataset_statistics import compute_dataset_statistics
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.experiment.loading import load_experiment
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.model.network import create_network
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.settings import ModelSettings, PgaSettings
from sensorimotor.methods.pga.training.distributed import ProcessGroup
from sensorimotor.methods.pga.training.learner import Learner
from sensorimotor.methods.pga.training.sampler import WindowSampler
from sensorimotor_actors.episodes import Action, Sense, Spec
from sensorimotor_actors.robot.specification import build_spec
from sensorimotor_actors.settings import RobotSettings

ROBOT_SPEC = build_spec(RobotSettings())
CART_SPEC = Spec(
    senses=(Sense(name="observation", kind="float", shape=(2,), components=("x", "goal")),),
    action=Action(kind="continuous", names=("push",)),
)
PAPER_SETTINGS = PgaSettings(**load_experiment("pga-paper", {})[0]["method"]).model.model_dump()
SMALL_SETTINGS = {"hidden": 16, "batch": 4, "window": 4, "micro_batches": 2, "updates": 50, "target_every": 3}
parametrize_architectures = pytest.mark.parametrize("settings", [{}, PAPER_SETTINGS], ids=["default", "paper"])


def generate_noise_episodes(row_count=40):
    """Return two episodes of random frames, accelerations and actions for ROBOT_SPEC."""
    generator = np.random.default_rng(0)
    frames = generator.integers(256, size=(row_count, 32, 32, 3), dtype=np.uint8)
    accelerations = generator.normal(size=(row_count, 2)).astype("f")
    actions = generator.uniform(-1, 1, (row_count, 2)).astype("f")
    spans = np.array([[0, row_count // 2], [row_count // 2, row_count]])
    return EpisodeBatch([frames, accelerations], np.ones((row_count, 2), bool), actions, actions, spans)


def simulate_cart(step_count=2000, seed=0):
    """Return the columns of a cart that moves by half of `push`, a noisy proportional controller for a random goal."""
    generator = np.random.default_rng(seed)
    position = 0.0
    goal = 0.0
    rows = []
    for step in range(step_count):
        if generator.random() < 0.3:
            goal = generator.uniform(-1, 1)
        push = 0.6 * (goal - position) + generator.normal(0, 0.03)
        rows.append((position, goal, push, step // 100))
        position += 0.5 * push
    return dict(zip(("x", "goal", "push", "trip"), np.array(rows).T, strict=True))


def build_cart_episodes(columns):
    """Return a batch for CART_SPEC with episodes of 100 steps, from columns like those of `simulate_cart`."""
    observations = np.column_stack([columns["x"], columns["goal"]])
    actions = columns["push"][:, None]
    spans = np.arange(0, len(actions), 100)[:, None] + [0, 100]
    return EpisodeBatch([observations], np.ones((len(actions), 1), bool), actions, actions, spans)


def create_learner(settings, spec=ROBOT_SPEC, episodes=None, network_class=Pga, device="cpu", encoder_code=None):
    """Return a learner for the `settings` dictionary, and the sampler provider for its updates."""
    settings = ModelSettings(**settings)
    episodes = episodes or generate_noise_episodes()
    sampler = WindowSampler(spec, episodes, settings, device)
    network = create_network(network_class, spec, compute_dataset_statistics(spec, episodes), settings, 0, encoder_code)
    return Learner(network, 0, ProcessGroup(device=device)), lambda update, micro_batch: sampler


@use_single_thread()
def run_training(learner, get_sampler):
    """Train until the learner's schedule ends, and return a runner for the trained network."""
    while learner.update_count < learner.schedule.total_updates:
        learner.run_update(get_sampler)
    return NetworkRunner(learner.network.eval())


def flatten_parameters(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
