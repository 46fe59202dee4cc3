"""A batch of robots with noisy sensors and actuators, as used by collection, evaluation and `RobotEnv`."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.robot import banded_objects, camera
from sensorimotor_actors.robot.arena import HEIGHT, Arena, X, Y
from sensorimotor_actors.robot.expert_policy import ExpertPolicy
from sensorimotor_actors.robot.physics import CONTROL_HZ, PhysicsWorld
from sensorimotor_actors.settings import RobotSettings


class Fleet:
    """One robot in each of `arenas`, with noise from `generator`. Call `read_sensors` and `apply_commands` in turn."""

    def __init__(self, settings: RobotSettings, arenas: Sequence[Arena], generator: np.random.Generator) -> None:
        self.settings = settings
        self.arenas = arenas
        self.generator = generator
        self.physics = PhysicsWorld(arenas)
        self._expert_policy = ExpertPolicy(len(arenas))
        max_solid_count = max(len(arena.solids) for arena in arenas)
        self.solids = np.stack(
            [np.pad(arena.solids, ((0, max_solid_count - len(arena.solids)), (0, 0))) for arena in arenas]
        )
        self._floor_colors = np.stack([arena.floor_color for arena in arenas])
        self.poses, self._velocities = self.physics.read_state()
        self._accelerations = np.zeros((len(arenas), 2))

    @classmethod
    def from_random_arenas(
        cls, settings: RobotSettings, robot_count: int, generator: np.random.Generator, test: bool
    ) -> Self:
        """Return `robot_count` robots in random arenas, with the test set's appearance and noise if `test`."""
        if test:
            settings = get_test_settings(settings)
        arenas = [banded_objects.sample_arena(settings, generator, test) for _ in range(robot_count)]
        return cls(settings, arenas, generator)

    def read_sensors(self) -> Columns:
        """Return the (robots, ...) observations, and update `expert_commands`, `expert_modes` and `segmentations`."""
        image_size = self.settings.camera_size
        images, depths, self.segmentations, ranges = camera.render_views(
            self.solids, self._floor_colors, self.poses, image_size
        )
        for index, arena in enumerate(self.arenas):
            if arena.band_hues is not None:
                buffers = images[index], depths[index], self.segmentations[index]
                banded_objects.apply_bands(*buffers, self.solids[index], arena.band_hues, self.poses[index])
        self.expert_commands, self.expert_modes = self._expert_policy(ranges)
        if self.settings.camera == "pybullet":
            views = [self.physics.render(index, pose, image_size) for index, pose in enumerate(self.poses)]
            images = np.stack([view[0] for view in views])
        accelerations = self.generator.normal(self._accelerations, self.settings.accelerometer_noise)
        return {"camera": images, "accelerometer": accelerations.astype(np.float32)}

    def apply_commands(self, commands: np.ndarray, is_jammed: np.ndarray | None = None) -> np.ndarray:
        """Simulate one step of the (robots, 2) wheel `commands`, and return them with the actuator noise added.

        Wheels marked in the (robots, 2) mask `is_jammed` are held still.
        """
        noisy_commands = np.clip(self.generator.normal(commands, self.settings.actuator_noise), -1, 1)
        self.physics.apply_commands(noisy_commands if is_jammed is None else noisy_commands * ~is_jammed)
        self.poses, velocities = self.physics.read_state()
        x, y = (velocities - self._velocities).T * CONTROL_HZ
        self._velocities = velocities
        cos, sin = np.cos(self.poses[:, 2]), np.sin(self.poses[:, 2])
        self._accelerations = np.column_stack([cos * x + sin * y, cos * y - sin * x])  # in each robot's frame
        return noisy_commands.astype(np.float32)

    def get_solids(self, robot_index: int) -> np.ndarray:
        """Return a copy of the (solids, 11) solids in the arena of robot `robot_index`, without padding."""
        solids = self.solids[robot_index]
        return solids[solids[:, HEIGHT] > 0]

    def move_obstacle(self, robot_index: int, solid_index: int, position: np.ndarray) -> None:
        """Move solid `solid_index` in the arena of robot `robot_index` to `position`."""
        self.solids[robot_index, solid_index, [X, Y]] = position
        self.physics.move_solid(robot_index, solid_index, self.solids[robot_index, solid_index])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.physics.close()


def get_test_settings(settings: RobotSettings) -> RobotSettings:
    """Return `settings` with the default noise and no disturbances, so that test results are comparable."""
    return settings.with_defaults(["actuator_noise", "accelerometer_noise"]).model_copy(update={"disturbed": 0})


def stack_steps(steps: Sequence[Columns]) -> Columns:
    """Stack `steps`, each a mapping of (robots, ...) arrays, into columns of shape (robots, steps, ...)."""
    return {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
