"""The simulated robot's task with a reward."""

import numpy as np

from sensorimotor_actors.robot.goal_env import EPISODE_STEPS, RobotGoalEnv


def test_steering_towards_the_observed_goal_reaches_it():
    with RobotGoalEnv() as environment:
        observation, _ = environment.reset(seed=0)
        assert np.hypot(*observation[:2]) > 0.5
        for _ in range(EPISODE_STEPS):
            forward, left = observation[:2]
            turn = np.arctan2(left, forward) / 2
            observation, reward, _, truncated, _ = environment.step(
                np.clip(2 * forward, 0, 1) + np.array([-turn, turn])
            )
    assert truncated
    assert reward > -0.2
