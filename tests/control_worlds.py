"""Small Gymnasium environments for the tests of the `control` method."""

import gymnasium
import numpy as np
from gymnasium import spaces


class PointEnv(gymnasium.Env):
    """A point on a line, which the action moves. The reward is the negative distance from 0.5 after the move."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-0.2, 0.2, (1,))
    EPISODE_STEPS = 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 1)
        self.step_count = 0
        return self.position.astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position = np.clip(self.position + action, -1, 1)
        self.step_count += 1
        reward = -abs(self.position[0] - 0.5)
        return self.position.astype(np.float32), reward, False, self.step_count == self.EPISODE_STEPS, {}


class LedgeEnv(gymnasium.Env):
    """A walk on 3 cells by the actions -1 and 0 (left and right), with a reward of 1 per step. Leaving terminates."""

    observation_space = spaces.Dict(cell=spaces.Discrete(3))
    action_space = spaces.Discrete(2, start=-1)
    EPISODE_STEPS = 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 1
        self.step_count = 0
        return {"cell": self.cell}, {}

    def step(self, action):
        self.cell += {-1: -1, 0: 1}[action]
        self.step_count += 1
        terminated = not 0 <= self.cell <= 2
        return {"cell": min(max(self.cell, 0), 2)}, 1.0, terminated, self.step_count == self.EPISODE_STEPS, {}
