"""The robot as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.robot.specification import require_pybullet
from sensorimotor_actors.settings import RobotSettings

if TYPE_CHECKING:
    from sensorimotor_actors.robot.fleet import Fleet


class RobotEnv(gymnasium.Env):
    """The simulated robot as a Gymnasium environment. It needs the extra `robot`.

    Of the `robot` source's `settings`, it uses `max_obstacles`, the camera, the objects and the noise levels. Each
    `reset` samples a new arena, which has the test set's appearance and the default noise if `test` is true. The action
    is the two wheel speeds, and `info["teacher"]` is the expert policy's action. The reward is always 0, and episodes
    never end.
    """

    def __init__(self, test: bool = False, **settings: Any) -> None:
        require_pybullet()
        self.settings = RobotSettings(**settings)
        self._is_test = test
        self._fleet: Fleet | None = None
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gymnasium.spaces.Dict(
            camera=gymnasium.spaces.Box(0, 255, (self.settings.camera_size, self.settings.camera_size, 3), np.uint8),
            accelerometer=gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32),
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Columns, dict]:
        """Sample a new arena, and return the first observation and info."""
        from sensorimotor_actors.robot.fleet import Fleet  # imported here so that this module loads without PyBullet

        super().reset(seed=seed)
        self.close()
        self._fleet = Fleet.from_random_arenas(self.settings, 1, self.np_random, self._is_test)
        return _read_observation(self._fleet)

    def step(self, action: np.ndarray) -> tuple[Columns, float, bool, bool, dict]:
        """Apply the (2,) wheel speeds `action` for 0.1 s, and return Gymnasium's five step results."""
        if self._fleet is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        self._fleet.apply_commands(np.asarray(action)[None])
        observation, info = _read_observation(self._fleet)
        return observation, 0.0, False, False, info

    def close(self) -> None:
        """Release the PyBullet client."""
        if self._fleet is not None:
            self._fleet.physics.close()
            self._fleet = None


def _read_observation(fleet: Fleet) -> tuple[Columns, dict]:
    """Return the observation and info of the only robot in `fleet`."""
    observation = {name: values[0] for name, values in fleet.read_sensors().items()}
    info = {
        "teacher": fleet.expert_commands[0].astype(np.float32),
        "truth_pose": fleet.poses[0],
        "truth_contact": bool(fleet.physics.detect_contacts()[0]),
    }
    return observation, info
