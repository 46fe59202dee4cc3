"""Running episodes in a batch of environments, on a simulator actor."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from sensorimotor.methods.control.agent import deserialize_agent
from sensorimotor.methods.control.networks import AgentNetworks, use_single_core
from sensorimotor.methods.control.planning import plan_actions
from sensorimotor.store.steps import EnvironmentReference
from sensorimotor.store.user_code import reload_changed_modules
from sensorimotor_actors.environment import EnvironmentCollector
from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.errors import InputError

type Behavior = Literal["random", "zero", "noise", "policy", "planner", "exploration"]
"""How actions are selected. `policy` does not plan, `exploration` adds noise to the planner's actions, and `noise` is
that noise alone, with a std of 1. Unlike the noise, `random` actions are uniform and independent."""

MAX_EXPLORATION_NOISE = 0.3
"""The maximum of an episode's noise level: a std for continuous actions, and twice a probability for discrete ones."""
NOISE_DURATION_EXPONENT = 2.0
"""The exponent of the zeta distribution of the number of steps for which a sample of noise is held.

White noise averages out in a system with inertia, and heavy-tailed durations suit any time scale (Dabney et al., 2021).
"""
MAX_NOISE_DURATION = 30


@dataclass(frozen=True)
class CollectionJob:
    """A request for episodes. Its result depends only on these fields, if the environment is deterministic."""

    behavior: Behavior
    seed: tuple[int, ...]
    environment_count: int
    min_steps: int = 0
    """An environment starts a further episode while fewer steps than this have been taken."""
    max_steps: float = np.inf
    """All running episodes are truncated when this many steps have been taken."""

    def __str__(self) -> str:
        return f"the collection of episodes with the seed {self.seed}"


class CollectedEpisode(NamedTuple):
    """The `steps` columns of an episode, and whether it ended before the job's `max_steps` truncated it."""

    columns: Columns
    is_complete: bool


class RunningEpisode:
    """An episode in the environment of `collector`, with its seed and its noise level drawn from `generator`."""

    def __init__(self, collector: EnvironmentCollector, generator: np.random.Generator) -> None:
        self.collector = collector
        self.noise_level = generator.uniform(0, MAX_EXPLORATION_NOISE)
        self.noise = _generate_noise(len(collector.spec.action.names), generator)
        self.observation = collector.encode_observation(collector.env.reset(seed=int(generator.integers(2**31)))[0])
        self.rows: list[dict[str, Any]] = []

    def apply_action(self, action: np.ndarray) -> bool:
        """Step the environment with `action`, in its stored form, and return whether the episode has ended."""
        environment_action = self.collector.decode_action(action)
        row = {"step": np.int32(len(self.rows)), **self.observation}
        row["action"] = self.collector.encode_action(environment_action)
        observation, reward, terminated, truncated, _ = self.collector.env.step(environment_action)
        rewards = np.asarray(reward, float).ravel()
        if len(rewards) != 1 or not np.isfinite(rewards[0]):
            raise InputError(
                f"source.id: {self.collector.settings.id} returned the reward {reward!r}. "
                "The control method needs one finite number."
            )
        self.rows.append(row | {"reward": rewards[0], "terminated": bool(terminated)})
        self.observation = self.collector.encode_observation(observation)
        return bool(terminated or truncated)

    def to_columns(self) -> Columns:
        """Return the episode's rows as columns of the `steps` table, without `episode`."""
        return {name: np.array([row[name] for row in self.rows]) for name in self.rows[0]}


def _generate_noise(action_size: int, generator: np.random.Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Yield (action_size,) standard normal noise and a uniform sample from 0 to 1, each repeated for a duration."""
    while True:
        duration = min(generator.zipf(NOISE_DURATION_EXPONENT), MAX_NOISE_DURATION)
        yield from repeat((generator.standard_normal(action_size), generator.random()), duration)


@torch.inference_mode()
def _select_actions(
    networks: AgentNetworks, episodes: list[RunningEpisode], behavior: Behavior, generator: torch.Generator
) -> np.ndarray:
    """Return the next action of each of `episodes`, in its stored form."""
    agent = networks.agent
    encoder = agent.encoder
    shape = (len(episodes), encoder.action_size)
    if behavior == "random":
        return encoder.decode_actions(2 * torch.rand(shape, generator=generator) - 1).numpy()
    if behavior == "zero":
        return np.zeros(len(episodes), int) if encoder.is_discrete else np.zeros(shape, np.float32)
    noise, uniform_samples = map(np.array, zip(*(next(episode.noise) for episode in episodes), strict=True))
    if behavior == "noise":
        return encoder.decode_actions(torch.from_numpy(noise).float()).numpy()
    observations = [
        torch.from_numpy(np.stack([episode.observation[sense.name] for episode in episodes]))
        for sense in agent.spec.senses
    ]
    horizon = 0 if behavior == "policy" else agent.settings.horizon
    actions = plan_actions(networks, encoder.encode_observations(observations), horizon, generator)
    if behavior == "exploration":
        noise_levels = np.array([[episode.noise_level] for episode in episodes])
        if encoder.is_discrete:
            actions = np.where(uniform_samples[:, None] < noise_levels / 2, noise, actions)
        else:
            actions = actions + noise_levels * noise
    return encoder.decode_actions(torch.from_numpy(actions).float()).numpy()


@use_single_core()
def collect_episodes(
    environment: EnvironmentReference, agent_file: bytes, job: CollectionJob
) -> list[CollectedEpisode]:
    """Return the episodes of `job`, in the order in which they started.

    `agent_file` is a result of `serialize_agent`.
    """
    agent = deserialize_agent(agent_file)
    networks = AgentNetworks(agent)
    reload_changed_modules(environment.settings.id, environment.dependency_hash, environment.module_directory)
    episode_generator = np.random.default_rng(job.seed)
    action_generator = torch.Generator().manual_seed(int(episode_generator.integers(2**63)))
    with ExitStack() as stack:
        running_episodes = []
        for _ in range(job.environment_count):
            collector = EnvironmentCollector(environment.settings, str(environment.module_directory))
            stack.enter_context(collector.env)
            running_episodes.append(RunningEpisode(collector, episode_generator))
        episodes = running_episodes.copy()
        step_count = 0
        while running_episodes and step_count < job.max_steps:
            actions = _select_actions(networks, running_episodes, job.behavior, action_generator)
            ended_episodes = []
            for episode, action in zip(running_episodes, actions, strict=True):
                if step_count < job.max_steps:
                    step_count += 1
                    if episode.apply_action(action) or len(episode.rows) == agent.settings.max_episode_steps:
                        ended_episodes.append(episode)
            for episode in ended_episodes:
                running_episodes.remove(episode)
                if step_count < job.min_steps:
                    episodes.append(RunningEpisode(episode.collector, episode_generator))
                    running_episodes.append(episodes[-1])
    return [
        CollectedEpisode(episode.to_columns(), episode not in running_episodes) for episode in episodes if episode.rows
    ]
