"""The replay buffer's multi-step returns, and the conversion of actions for an environment."""

import numpy as np
import pytest
from gymnasium import spaces

from sensorimotor.methods.control.replay import ReplayBuffer
from sensorimotor_actors.episodes import Action, Sense, Spec, to_table
from sensorimotor_actors.gym_spaces import build_space_element

SPEC = Spec(senses=(Sense(name="x", kind="float", shape=(1,)),), action=Action(kind="named", names=("0", "1")))


@pytest.fixture
def replay():
    """A truncated episode of 5 steps and a terminated one of 2. Row i has the observation i and the reward 2**i."""
    buffer = ReplayBuffer(SPEC)
    columns = {
        "step": np.array([0, 1, 2, 3, 4, 0, 1]),
        "x": np.arange(7.0),
        "action": np.zeros(7, int),
        "reward": 2.0 ** np.arange(7),
        "terminated": np.arange(7) == 6,
    }
    buffer.append_steps(to_table(columns))
    return buffer


def test_last_row_of_a_truncated_episode_starts_no_transition(replay):
    assert replay.transition_rows.tolist() == [0, 1, 2, 3, 5, 6]


def test_returns_bootstrap_after_truncation_but_not_after_termination(replay):
    batch = replay.get_transitions(replay.transition_rows, gamma=0.5)
    assert batch.returns.tolist() == [3, 6, 8, 8, 64, 64]
    assert batch.bootstrap_discounts.tolist() == [0.125, 0.125, 0.25, 0.5, 0, 0]
    assert batch.bootstrap_observations[:4, 0].tolist() == [3, 4, 4, 4]


@pytest.mark.parametrize(
    ("rewards", "terminated", "expected"),
    [([-1.0, -1.0], False, False), ([-1.0, -1.0], True, True), ([0.0, 1.0], False, True)],
)
def test_learning_signal_needs_different_rewards_or_a_termination(rewards, terminated, expected):
    buffer = ReplayBuffer(SPEC)
    assert not buffer.has_learning_signal
    columns = {"step": np.arange(2), "x": np.zeros(2), "action": np.zeros(2, int), "reward": np.array(rewards)}
    buffer.append_steps(to_table(columns | {"terminated": np.array([False, terminated])}))
    assert buffer.has_learning_signal == expected


def test_flat_action_fills_a_nested_space():
    space = spaces.Tuple([spaces.Dict(gear=spaces.Discrete(3, start=1)), spaces.Box(-1, 1, (1, 2))])
    action = build_space_element(space, iter([2.6, 0.5, -7]))
    assert space.contains(action)
    assert action[0] == {"gear": 3}
    assert action[1].tolist() == [[0.5, -1]]
