"""Demonstrations by the expert policy, optionally with disturbances so that they include recovery from errors."""

import numpy as np

from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.robot.fleet import Fleet, stack_steps

SWERVE_PROBABILITY = 0.05
SWERVE_STD = 0.25
MAX_SWERVE_STEPS = 6
DELAY_PROBABILITY = 0.6
MAX_DELAY_STEPS = 14
DELAY_COOLDOWN_STEPS = 4
MIN_COMMAND_CHANGE = 0.3
"""A delay can start only when a wheel's command changes by more than this."""
MIN_FORWARD_COMMAND = 0.3
"""A delay can start only when the two previous wheel commands sum to more than this."""


class _Disturbance:
    """Random overrides of the expert's commands, for the robots marked in the (robots,) mask `is_disturbed`.

    A robot either swerves for a few steps, or repeats its previous command when the expert's changes. Both imitate the
    errors of a learner that copies its previous action.
    """

    def __init__(self, is_disturbed: np.ndarray, generator: np.random.Generator) -> None:
        self._is_disturbed = is_disturbed
        self._generator = generator
        self._remaining_steps = np.zeros(len(is_disturbed))  # negative values count the steps since an override ended
        self._override_commands = np.zeros((len(is_disturbed), 2))
        self._previous_commands = np.zeros((len(is_disturbed), 2))

    def override_commands(self, commands: np.ndarray) -> np.ndarray:
        """Advance by one step, and return the (robots, 2) expert `commands` with any active override applied."""
        robot_count = len(commands)
        samples = self._generator.random(robot_count)
        is_available = self._is_disturbed & (self._remaining_steps <= 0)
        starts_delay = (
            is_available
            & (samples < DELAY_PROBABILITY)
            & (np.abs(commands - self._previous_commands).max(axis=1) > MIN_COMMAND_CHANGE)
            & (self._previous_commands.sum(axis=1) > MIN_FORWARD_COMMAND)
            & (self._remaining_steps < -DELAY_COOLDOWN_STEPS)
        )
        starts_swerve = is_available & ~starts_delay & (samples < SWERVE_PROBABILITY)
        swerve_commands = commands + self._generator.normal(0, SWERVE_STD, (robot_count, 1)) * [-1, 1]
        self._override_commands[starts_delay] = self._previous_commands[starts_delay]
        self._override_commands[starts_swerve] = swerve_commands[starts_swerve]
        durations = self._generator.integers(1, np.where(starts_delay, MAX_DELAY_STEPS, MAX_SWERVE_STEPS) + 1)
        self._remaining_steps = np.where(starts_delay | starts_swerve, durations, self._remaining_steps)
        self._previous_commands = np.where(self._remaining_steps[:, None] > 0, self._override_commands, commands)
        self._remaining_steps -= 1
        return self._previous_commands


def collect_demonstrations(fleet: Fleet, step_count: int) -> Columns:
    """Drive `fleet` with the expert policy for `step_count` steps, and return columns of shape (robots, steps, ...).

    If `fleet.settings.disturbed` is above 0, the column `action_label` holds the expert's undisturbed commands.
    """
    is_disturbed = fleet.generator.random(len(fleet.poses)) < fleet.settings.disturbed
    disturbance = _Disturbance(is_disturbed, fleet.generator)
    rows = []
    for _ in range(step_count):
        row = fleet.read_sensors()
        row["truth_mode"] = fleet.expert_modes
        row["truth_pose"] = fleet.poses.astype(np.float32)
        commands = fleet.expert_commands
        if fleet.settings.disturbed:
            row["action_label"] = commands.astype(np.float32)
            commands = disturbance.override_commands(commands)
        row["action"] = fleet.apply_commands(commands)
        rows.append(row)
    return stack_steps(rows)
