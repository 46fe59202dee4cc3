"""The gridworld as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from sensorimotor_actors.episodes import decode_sense
from sensorimotor_actors.gridworld.specification import build_move_table, build_spec
from sensorimotor_actors.gridworld.world import World
from sensorimotor_actors.settings import GridworldSettings


class GridworldEnv(gymnasium.Env):
    """The gridworld as a Gymnasium environment, which takes the `settings` of the `gridworld` source.

    `world_seed` determines the objects, and the seed passed to `reset` determines everything else. A move is clipped
    at the edge of the world. The reward is always 0, and episodes never end.
    """

    def __init__(self, world_seed: int = 0, **settings: Any) -> None:
        self.settings = GridworldSettings(**settings)
        self.world = World(self.settings, world_seed)
        self._move_table = build_move_table(self.settings)
        (self._sense,) = build_spec(self.settings).senses
        self.action_space = gymnasium.spaces.Discrete(len(self._move_table))
        if self.settings.gaussian_noise:
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._sense.shape, np.float32)
        else:
            self.observation_space = gymnasium.spaces.Box(1, self.settings.pixel_values, self._sense.shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """Sample the positions of the objects and the sensor, and return the first observation and info."""
        super().reset(seed=seed)
        self.state = self.world.sample_initial_state(self.np_random)
        self.position = self.np_random.integers(self.settings.max_displacement + 1, size=2)
        return self._advance_world(rotates=0)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Apply the move with the index `action`, and return Gymnasium's five step results."""
        *offset, rotates = self._move_table[action]
        self.position = np.clip(self.position + offset, 0, self.settings.max_displacement)
        observation, info = self._advance_world(rotates)
        return observation, 0.0, False, False, info

    def explore(self) -> int:
        """Return an action of the paper's exploration policy, which moves to a uniformly random position."""
        max_offset = self.settings.max_displacement
        row_index, column_index = self.np_random.integers(max_offset + 1, size=2) - self.position + max_offset
        rotates = self.np_random.integers(1 + self.settings.rotatable)
        return int(rotates * self.settings.move_count + row_index * (2 * max_offset + 1) + column_index)

    def _advance_world(self, rotates: int) -> tuple[np.ndarray, dict]:
        """Advance the world by one step, rotating the objects if `rotates` is 1. Return the observation and info."""
        path = np.array([[*self.position, rotates]], np.uint8)
        patches, labels = self.world.observe_path(self.state, path, self.np_random)
        return decode_sense(patches, self._sense)[0], {"truth_thing": int(labels[0])}
