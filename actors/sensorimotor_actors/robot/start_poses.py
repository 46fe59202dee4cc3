"""Start poses of training episodes. From random poses, the expert policy heads for open space and sees mostly walls."""

from dataclasses import replace

import numpy as np

from sensorimotor_actors.robot import banded_objects
from sensorimotor_actors.robot.arena import (
    CANDIDATE_COUNT,
    HALF_SIDE,
    START_MARGIN,
    WALL_COUNT,
    Arena,
    X,
    Y,
    compute_gaps,
    compute_radius,
)
from sensorimotor_actors.robot.fleet import Fleet
from sensorimotor_actors.settings import RobotSettings

CORNER_PROBABILITY = 0.25
CORNER_CANDIDATE_COUNT = 1500
APPROACH_DISTANCE_RANGE = (0.5, 1.1)
"""The initial distance from the obstacle in metres, which the robot can cover in an episode of 40 steps."""
MAX_MISS_DISTANCE = 0.25
"""A course that passes an obstacle at this distance leaves it just outside the expert policy's lane."""


def create_training_fleet(settings: RobotSettings, robot_count: int, generator: np.random.Generator) -> Fleet:
    """Return `robot_count` robots in training arenas. The fraction `settings.hard_starts` starts near obstacles."""
    arenas = [banded_objects.sample_arena(settings, generator, test=False) for _ in range(robot_count)]
    for index, arena in enumerate(arenas):
        if settings.hard_starts and len(arena.solids) > WALL_COUNT and generator.random() < settings.hard_starts:
            sample_pose = _sample_corner_pose if generator.random() < CORNER_PROBABILITY else _sample_approach_pose
            arenas[index] = replace(arena, start_pose=sample_pose(arena, generator))
    return Fleet(settings, arenas, generator)


def _sample_approach_pose(arena: Arena, generator: np.random.Generator) -> np.ndarray:
    """Return a pose that faces an obstacle in `arena` or just misses it.

    Without such poses, a learner clips corners and collides with thin obstacles.
    """
    targets = generator.choice(arena.solids[WALL_COUNT:], CANDIDATE_COUNT)
    radii = compute_radius(targets)
    bearings = generator.uniform(-np.pi, np.pi, CANDIDATE_COUNT)
    distances = radii + generator.uniform(*APPROACH_DISTANCE_RANGE, CANDIDATE_COUNT)
    points = targets[:, [X, Y]] - distances[:, None] * np.column_stack([np.cos(bearings), np.sin(bearings)])
    max_deviations = np.arcsin((radii + MAX_MISS_DISTANCE) / distances)
    headings = bearings + generator.uniform(-1, 1, CANDIDATE_COUNT) * max_deviations
    poses = np.column_stack([points, headings])[compute_gaps(arena.solids, points).min(axis=1) >= START_MARGIN]
    return poses[0] if len(poses) else arena.start_pose


def _sample_corner_pose(arena: Arena, generator: np.random.Generator) -> np.ndarray:
    """Return the free pose in `arena` that minimizes the distance to the third nearest solid.

    Such poses provide examples of the expert policy's longer spins, from which the PGA's second level learns.
    """
    points = np.vstack([arena.start_pose[:2], generator.uniform(-HALF_SIDE, HALF_SIDE, (CORNER_CANDIDATE_COUNT, 2))])
    sorted_gaps = np.sort(compute_gaps(arena.solids, points))
    third_gaps = np.where(sorted_gaps[:, 0] >= START_MARGIN, sorted_gaps[:, 2], np.inf)
    return np.append(points[third_gaps.argmin()], arena.start_pose[2])
