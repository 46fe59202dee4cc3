"""Navigation goals: positions in test arenas, which the robot is given only as the image seen from there."""

from dataclasses import dataclass

import numpy as np

from sensorimotor_actors.robot import banded_objects
from sensorimotor_actors.robot.arena import Arena, compute_clearance
from sensorimotor_actors.robot.specification import BODY_RADIUS
from sensorimotor_actors.settings import RobotSettings

DISTANCE_RANGE = (1, 2)
MAX_BEARING = np.radians(30)
MIN_CLEARANCE = BODY_RADIUS + 0.1
"""The minimum distance from the straight path to a goal, including the goal, to any wall or obstacle."""


@dataclass(frozen=True)
class Goal:
    """A goal `position` in `arena`, and the camera's `image` at that position when facing away from the start."""

    arena: Arena
    position: np.ndarray
    image: np.ndarray


def sample_goal(generator: np.random.Generator, settings: RobotSettings) -> Goal:
    """Return a random goal that the robot can reach in a straight line, by rejection sampling of test arenas."""
    while True:
        arena = banded_objects.sample_arena(settings, generator, test=True)
        heading = arena.start_pose[2] + generator.uniform(-MAX_BEARING, MAX_BEARING)
        distances = np.linspace(0, generator.uniform(*DISTANCE_RANGE), 40)
        path = arena.start_pose[:2] + np.outer(distances, [np.cos(heading), np.sin(heading)])
        if compute_clearance(arena.solids, path).min() > MIN_CLEARANCE:
            image = banded_objects.render_frame(arena, np.array([*path[-1], heading]), settings.camera_size)
            return Goal(arena, path[-1], image)
