"""DeepMind Control tasks as Gymnasium environments, for the benchmarks of the `control` method.

pip install --no-deps dm_control dm-env dm-tree absl-py attrs lxml wrapt && pip install mujoco

`--no-deps` omits labmaze, which has no build for Python 3.14 and which these tasks do not use.
"""

import os

import gymnasium
import numpy as np

ACTION_REPEAT = 2
DOMAIN_NAMES = {"cup": "ball_in_cup"}


class DmControlEnv(gymnasium.Env):
    """The task `name`, such as "walker-walk". One step repeats its action ACTION_REPEAT times and sums the rewards."""

    def __init__(self, name):
        os.environ.setdefault("MUJOCO_GL", "off")
        from dm_control import suite

        domain_name, task_name = name.split("-")
        self.environment = suite.load(DOMAIN_NAMES.get(domain_name, domain_name), task_name)
        action_spec = self.environment.action_spec()
        size = sum(int(np.prod(spec.shape)) for spec in self.environment.observation_spec().values())
        self.action_space = gymnasium.spaces.Box(action_spec.minimum, action_spec.maximum, action_spec.shape, float)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.environment.task.random.seed(self.np_random.integers(2**31))
        return flatten_observation(self.environment.reset()), {}

    def step(self, action):
        time_steps = [self.environment.step(action) for _ in range(ACTION_REPEAT)]
        reward = sum(time_step.reward for time_step in time_steps)
        return flatten_observation(time_steps[-1]), reward, False, time_steps[-1].last(), {}


def flatten_observation(time_step):
    return np.concatenate([np.ravel(values) for values in time_step.observation.values()])
