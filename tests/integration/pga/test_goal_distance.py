"""The distance to a goal image, on frames of the simulated robot's camera."""

import numpy as np
import torch

from sensorimotor.methods.pga.planning.goal_distance import ImageGoal
from sensorimotor_actors.robot.banded_objects import render_frame
from sensorimotor_actors.robot.goals import sample_goal
from sensorimotor_actors.settings import RobotSettings


def normalize_images(images):
    return torch.from_numpy(np.stack(images)).movedim(-1, -3) / 255


def test_distance_is_lowest_for_the_heading_towards_the_goal():
    heading_offsets = np.radians(np.arange(-30, 31, 10))
    heading_errors = []
    for seed in range(30):
        goal = sample_goal(np.random.default_rng(seed), RobotSettings())
        x, y, _ = goal.arena.start_pose
        goal_heading = np.arctan2(goal.position[1] - y, goal.position[0] - x)
        poses = [np.array([x, y, goal_heading + offset]) for offset in heading_offsets]
        frames = normalize_images([render_frame(goal.arena, pose, 32) for pose in poses])
        goal_image = normalize_images([goal.image])
        image_goal = ImageGoal(goal_image)
        best_index = image_goal.compute_rollout_distances(frames[None, :, None]).amin(0).argmin()
        heading_errors.append(abs(heading_offsets[best_index]))
        assert image_goal.compute_distance(goal_image).abs() < 1e-6 < image_goal.compute_distance(frames).min()
    assert np.mean(np.degrees(heading_errors) < 11) > 0.6  # A random choice would score 3/7.
