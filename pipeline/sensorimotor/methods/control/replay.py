"""The replay buffer, which holds every collected step in memory."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sensorimotor.methods.control.encoding import TaskEncoder
from sensorimotor_actors.episodes import Columns, Spec, to_numpy

RETURN_STEPS = 3
"""The default number of recorded rewards in a critic's target, before it bootstraps."""


class Transitions(NamedTuple):
    """A batch of transitions, with encoded observations and actions, and rewards in the environment's units."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor  # 1 if the action terminated the episode, in which case `next_observations` is not valid
    next_observations: Tensor
    returns: Tensor  # the discounted sum of up to `return_steps` rewards
    bootstrap_observations: Tensor  # the observations after those rewards
    bootstrap_discounts: Tensor  # the weight of their values, which is 0 after a termination


class ReplayBuffer:
    """The rows of `steps` tables of `spec`, in order. Each table consists of whole episodes.

    An episode's final observation has no row, so the last row of a truncated episode starts no transition.
    """

    def __init__(self, spec: Spec, return_steps: int = RETURN_STEPS) -> None:
        self.return_steps = return_steps
        self._spec = spec
        self._encoder = TaskEncoder(spec)
        self.observations = torch.zeros(0, self._encoder.observation_size)
        self.actions = torch.zeros(0, self._encoder.action_size)
        self.rewards = torch.zeros(0)
        self.terminated = torch.zeros(0, dtype=torch.bool)
        self.has_successor = torch.zeros(0, dtype=torch.bool)
        self.transition_rows = torch.zeros(0, dtype=torch.int64)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def has_learning_signal(self) -> bool:
        """Whether two rewards differ or an episode has terminated. Until then, all actions have the same value."""
        return bool((self.rewards != self.rewards[:1]).any() or self.terminated.any())

    def append_steps(self, steps: pa.Table) -> None:
        """Append the rows of `steps`, which are sorted by episode and step."""
        observations = [torch.tensor(values) for values in read_observations(self._spec, steps).values()]
        actions = torch.tensor(read_actions(self._spec, steps))
        has_successor = np.append(np.diff(steps["step"].to_numpy()) == 1, False)
        self.observations = torch.cat([self.observations, self._encoder.encode_observations(observations)])
        self.actions = torch.cat([self.actions, self._encoder.encode_actions(actions)])
        self.rewards = torch.cat([self.rewards, torch.tensor(steps["reward"].to_numpy()).float()])
        self.terminated = torch.cat([self.terminated, torch.tensor(steps["terminated"].to_numpy())])
        self.has_successor = torch.cat([self.has_successor, torch.from_numpy(has_successor)])
        self.transition_rows = (self.has_successor | self.terminated).nonzero()[:, 0]

    def get_transitions(self, rows: Tensor, gamma: float) -> Transitions:
        """Return the transitions that start at `rows`, elements of `transition_rows`, with the discount `gamma`."""
        returns = torch.zeros(len(rows))
        discounts = torch.ones(len(rows))
        bootstrap_rows = rows
        for _ in range(self.return_steps):
            has_successor = self.has_successor[bootstrap_rows]
            is_terminal = self.terminated[bootstrap_rows]
            returns += discounts * self.rewards[bootstrap_rows] * (has_successor | is_terminal)
            discounts = (gamma * discounts).where(has_successor, discounts * ~is_terminal)
            bootstrap_rows = bootstrap_rows + has_successor
        return Transitions(
            observations=self.observations[rows],
            actions=self.actions[rows],
            rewards=self.rewards[rows],
            terminated=self.terminated[rows].float(),
            next_observations=self.observations[rows + self.has_successor[rows]],
            returns=returns,
            bootstrap_observations=self.observations[bootstrap_rows],
            bootstrap_discounts=discounts,
        )


def read_observations(spec: Spec, steps: pa.Table) -> Columns:
    """Return the (rows, components) values of each sense of `spec` in the table `steps`, by name."""
    return {sense.name: to_numpy(steps[sense.name]) for sense in spec.senses}


def read_actions(spec: Spec, steps: pa.Table) -> np.ndarray:
    """Return the (rows, components) continuous actions, or the (rows,) indices of discrete actions, in `steps`."""
    actions = to_numpy(steps["action"])
    return actions[:, 0] if spec.action.kind == "named" else actions
