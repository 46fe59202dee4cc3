"""The controller that the PGA imitates. It spins away from near obstacles, and otherwise steers towards open space."""

import numpy as np

from sensorimotor_actors.robot.camera import RAY_ANGLES

SPIN_START_DISTANCE = 0.4
SPIN_STOP_DISTANCE = 0.8
LANE_HALF_WIDTH = 0.22
"""A point within this distance of the line straight ahead blocks the robot's path."""
MAX_RANGE = 2.5
MAX_SPEED = 0.7
SPIN_SPEED = 0.5
STEERING_GAIN = 0.25
VEER_THRESHOLD = 0.05


class ExpertPolicy:
    """A controller for `robot_count` robots, which uses only ranges within the camera's field of view."""

    def __init__(self, robot_count: int) -> None:
        self._spin_directions = np.zeros(robot_count)  # 1 for left, -1 for right, 0 if not spinning

    def __call__(self, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (robots, 2) wheel commands and (robots,) indices into MODES, for the (robots, rays) `ranges`."""
        ranges = np.minimum(ranges, MAX_RANGE)
        is_in_lane = np.abs(ranges * np.sin(RAY_ANGLES)) < LANE_HALF_WIDTH
        free_distances = np.where(is_in_lane, ranges, MAX_RANGE).min(axis=1)
        weights = ranges**2
        bearings = (weights * RAY_ANGLES).sum(axis=1) / weights.sum(axis=1)
        new_spins = np.where(bearings >= 0, 1, -1) * (free_distances < SPIN_START_DISTANCE)
        continued_spins = self._spin_directions * (free_distances < SPIN_STOP_DISTANCE)
        self._spin_directions = np.where(self._spin_directions == 0, new_spins, continued_spins)
        is_spinning = self._spin_directions != 0
        speeds = np.where(is_spinning, 0, MAX_SPEED * np.clip(free_distances, 0.5, 1))
        turn_speeds = np.where(is_spinning, SPIN_SPEED * self._spin_directions, STEERING_GAIN * bearings)
        # In MODES, each right-hand mode follows its left-hand one.
        modes = np.where(is_spinning, 3, np.abs(turn_speeds) > VEER_THRESHOLD) + (turn_speeds < -VEER_THRESHOLD)
        return np.column_stack([speeds - turn_speeds, speeds + turn_speeds]), modes.astype(np.int8)
