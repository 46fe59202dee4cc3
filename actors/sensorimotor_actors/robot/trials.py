"""Trials for a trained model in test arenas: closed-loop driving, and episodes with injected anomalies."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.robot.arena import WALL_COUNT, X, Y, compute_clearance, compute_radius, sample_free_position
from sensorimotor_actors.robot.fleet import Fleet, stack_steps
from sensorimotor_actors.robot.specification import BODY_RADIUS

Driver = Callable[[Columns], np.ndarray]
"""A function from a fleet's (robots, ...) observations to its (robots, 2) commands."""

BLANK_PERIOD = 20
BLANK_STEPS = 5
DEBOUNCE_STEPS = 10
CLOSE_CALL_DISTANCE = 0.05
STUCK_STEPS = 100
STUCK_RADIUS = 0.2
EVENT_PERIOD = 25
JAM_STEPS = 5
EVENTS = ("none", "jam", "jump")


def run_driving_trial(fleet: Fleet, step_count: int, driver: Driver | None, has_dropouts: bool) -> Columns:
    """Drive `fleet` for `step_count` steps. Return the (robots, steps, ...) columns `position` and `contact`.

    If `driver` is None, the expert drives. If `has_dropouts`, the last BLANK_STEPS of every BLANK_PERIOD are black.
    """
    rows = []
    for step in range(step_count):
        observations = fleet.read_sensors()
        if has_dropouts and step % BLANK_PERIOD >= BLANK_PERIOD - BLANK_STEPS:
            observations["camera"][:] = 0
        fleet.apply_commands(fleet.expert_commands if driver is None else driver(observations))
        rows.append({"position": fleet.poses[:, :2], "contact": fleet.physics.detect_contacts()})
    return stack_steps(rows)


def score_trajectory(positions: np.ndarray, has_contact: np.ndarray, solids: np.ndarray) -> dict[str, float]:
    """Return the driving totals for one robot's (steps, 2) `positions` and (steps,) `has_contact` among `solids`.

    A collision is a contact after DEBOUNCE_STEPS without one. A close call is counted in the same way, from gaps
    under CLOSE_CALL_DISTANCE. A robot is stuck while it stays within STUCK_RADIUS for STUCK_STEPS.
    """
    is_stuck = np.zeros(len(positions), bool)
    if len(positions) >= STUCK_STEPS:
        windows = sliding_window_view(positions, STUCK_STEPS, axis=0)
        max_displacements = np.linalg.norm(windows - windows[..., :1], axis=1).max(axis=1)
        for start in np.flatnonzero(max_displacements < STUCK_RADIUS):
            is_stuck[start : start + STUCK_STEPS] = True
    return {
        "steps": len(positions),
        "collisions": _count_onsets(has_contact),
        "close_calls": _count_onsets(compute_clearance(solids, positions) < BODY_RADIUS + CLOSE_CALL_DISTANCE),
        "contact_steps": int(has_contact.sum()),
        "stuck_steps": int(is_stuck.sum()),
        "distance": float(np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()),
    }


def _count_onsets(mask: np.ndarray) -> int:
    """Return the number of true elements in `mask` that have no true element in the preceding DEBOUNCE_STEPS."""
    return int(np.sum(np.diff(np.flatnonzero(mask), prepend=-DEBOUNCE_STEPS - 1) > DEBOUNCE_STEPS))


def collect_event_steps(fleet: Fleet, step_count: int) -> Columns:
    """Drive `fleet` with the expert policy and inject anomalies. Return columns of shape (robots, step_count, ...).

    Every EVENT_PERIOD steps, either a wheel jams for JAM_STEPS or the most visible obstacle jumps to another position.
    `truth_event` indexes EVENTS, and marks each observation that directly follows an event.
    """
    robot_count = len(fleet.poses)
    events = np.zeros(robot_count, np.int8)
    is_jammed = np.zeros((robot_count, 2), bool)
    rows = []
    for step in range(1, step_count + 1):
        row = fleet.read_sensors() | {"truth_event": events}
        has_jump = np.zeros(robot_count, bool)
        if step % EVENT_PERIOD == 0:
            for robot_index in range(robot_count):
                if fleet.generator.random() < 0.5:
                    is_jammed[robot_index, fleet.generator.integers(2)] = True
                else:
                    has_jump[robot_index] = _relocate_visible_obstacle(fleet, robot_index)
        elif step % EVENT_PERIOD == JAM_STEPS:
            is_jammed[:] = False
        row["action"] = fleet.apply_commands(fleet.expert_commands, is_jammed)
        rows.append(row)
        events = (is_jammed.any(axis=1) * EVENTS.index("jam") + has_jump * EVENTS.index("jump")).astype(np.int8)
    return stack_steps(rows)


def _relocate_visible_obstacle(fleet: Fleet, robot_index: int) -> bool:
    """Move the obstacle with the most pixels in the view of robot `robot_index`. Return whether one was moved."""
    segmentation = fleet.segmentations[robot_index]
    obstacle_pixels = segmentation[segmentation >= WALL_COUNT]
    if not len(obstacle_pixels):
        return False
    solid_index = int(np.bincount(obstacle_pixels).argmax())
    solids = fleet.get_solids(robot_index)
    margin = compute_radius(solids[solid_index]) + 2 * BODY_RADIUS
    solids[solid_index, [X, Y]] = fleet.poses[robot_index, :2]  # keeps the new position clear of the robot
    position = sample_free_position(fleet.generator, solids, margin)
    if position is None:
        return False
    fleet.move_obstacle(robot_index, solid_index, position)
    return True
