"""A task with a reward for the simulated robot: driving to a goal position."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from sensorimotor_actors.robot.arena import sample_arena, sample_free_position
from sensorimotor_actors.robot.specification import require_pybullet

if TYPE_CHECKING:
    from sensorimotor_actors.robot.physics import PhysicsWorld

EPISODE_STEPS = 100
GOAL_CLEARANCE = 0.5
"""The minimum distance from the goal to a wall, in metres."""


class RobotGoalEnv(gymnasium.Env):
    """The robot in an empty arena, with a random start and goal. It needs the extra `robot`.

    The action is the two wheel speeds. The observation is the goal's position in metres and the robot's velocity in
    metres per second, both as (forward, left), followed by the turn in the last step in radians. The reward is the
    negative distance to the goal after the step. An episode is truncated after EPISODE_STEPS steps of 0.1 s.
    """

    def __init__(self) -> None:
        require_pybullet()
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float32)
        self._physics: PhysicsWorld | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """Sample a start pose and a goal, and return the first observation and an empty info."""
        from sensorimotor_actors.robot.physics import PhysicsWorld  # so that this module loads without PyBullet

        super().reset(seed=seed)
        self.close()
        arena = sample_arena(self.np_random, max_obstacles=0, test=False)
        goal = None
        while goal is None:
            goal = sample_free_position(self.np_random, arena.solids, GOAL_CLEARANCE)
        self._goal = goal
        self._heading = arena.start_pose[2]
        self._step_count = 0
        self._physics = PhysicsWorld([arena])
        return self._read_observation(self._physics), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Apply the (2,) wheel speeds `action` for 0.1 s, and return Gymnasium's five step results."""
        if self._physics is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        self._physics.apply_commands(np.clip(action, -1, 1)[None])
        self._step_count += 1
        observation = self._read_observation(self._physics)
        return observation, -float(np.hypot(*observation[:2])), False, self._step_count >= EPISODE_STEPS, {}

    def close(self) -> None:
        """Release the PyBullet client."""
        if self._physics is not None:
            self._physics.close()
            self._physics = None

    def _read_observation(self, physics: PhysicsWorld) -> np.ndarray:
        """Return the (5,) observation, and record the heading from which the next turn is measured."""
        (pose,), (velocity,) = physics.read_state()
        # A planar vector is a complex number, which a multiplication rotates into the robot's frame.
        rotation = np.exp(-1j * pose[2])
        goal_offset = complex(*(self._goal - pose[:2])) * rotation
        local_velocity = complex(*velocity) * rotation
        turn = np.angle(np.exp(1j * (pose[2] - self._heading)))
        self._heading = pose[2]
        return np.array(
            [goal_offset.real, goal_offset.imag, local_velocity.real, local_velocity.imag, turn], np.float32
        )
