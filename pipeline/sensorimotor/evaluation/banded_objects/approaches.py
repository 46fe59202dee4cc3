"""The `approaches` stage, in which the robot must drive up to an object of a requested class in test arenas."""

from collections import defaultdict
from functools import partial

import numpy as np

from sensorimotor.evaluation.banded_objects.scores import MIN_BOX_HEIGHT, is_clearly_visible
from sensorimotor.evaluation.robot import tasks
from sensorimotor.evaluation.robot.goals import TRIAL_STEPS, drive_straight
from sensorimotor.evaluation.robot.tasks import DRAWN_TRIAL_COUNT, FleetTask, Tables
from sensorimotor.methods.seeking.seeker import Seeker
from sensorimotor.store.stage import StageContext, StageOutput, StageResult
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.robot import banded_objects
from sensorimotor_actors.robot.arena import RED, Arena, compute_clearance
from sensorimotor_actors.robot.fleet import Fleet, get_test_settings
from sensorimotor_actors.robot.specification import BODY_RADIUS
from sensorimotor_actors.robot.trials import Driver, run_driving_trial
from sensorimotor_actors.settings import RobotSettings

FLEET_SIZE = 10
MAX_ARRIVAL_GAP = 0.25
"""The maximum distance between the chassis and the object, in metres, at the end of a successful trial."""
MIN_START_GAP = 0.5
MAX_SAMPLING_ATTEMPTS = 2_000
METRIC_SUFFIXES = {"planner": "", "straight": "_straight"}


def build_approaches(
    context: StageContext, seeker: StageOutput, scores: StageOutput, source: RobotSettings, trial_count: int, seed: int
) -> StageResult:
    """Build the `approaches` stage, in which the model in `seeker` and a baseline each run `trial_count` trials."""
    run_task = partial(_run_approach_task, seeker, scores.info["partners"], source, seed)
    tables = tasks.run_tasks(context, run_task, tasks.plan_tasks(list(METRIC_SUFFIXES), trial_count, FLEET_SIZE))
    trials = tables["approaches"]
    metrics = {}
    for driver, suffix in METRIC_SUFFIXES.items():
        is_driver = trials["driver"].to_numpy() == driver
        metrics[f"arrived{suffix}"] = (trials["gap"].to_numpy()[is_driver] < MAX_ARRIVAL_GAP).mean()
        metrics[f"approaches_with_contact{suffix}"] = trials["contact"].to_numpy()[is_driver].mean()
    return tasks.write_results(context, tables, metrics)


def _run_approach_task(
    seeker: StageOutput, class_mapping: list[int | None], source: RobotSettings, seed: int, task: FleetTask
) -> Tables:
    """Run the trials of `task`, and return their rows of the stage's tables.

    `class_mapping` holds the discovered class to request for each true class. Class 0 replaces an undiscovered one.
    """
    targets = [_sample_target(source, np.random.default_rng([seed, 7, index])) for index in task.indices]
    requested_classes = [class_mapping[class_id] or 0 for _, class_id in targets]
    policy = Seeker.from_bytes(seeker.read_bytes("model")).policy(requested_classes)
    drivers: dict[str, Driver] = {
        "planner": lambda observations: policy.select_actions(observations["camera"]),
        "straight": drive_straight,
    }
    generator = np.random.default_rng([seed, 8, task.indices[0]])
    with Fleet(get_test_settings(source), [arena for arena, _ in targets], generator) as fleet:
        trajectories = run_driving_trial(fleet, TRIAL_STEPS, drivers[task.driver], has_dropouts=False)
    rows = defaultdict(list)
    for robot_index, (trial_index, (arena, class_id)) in enumerate(zip(task.indices, targets, strict=True)):
        labels = {"driver": task.driver, "approach": trial_index}
        positions = trajectories["position"][robot_index]
        outcome = {
            "kind": class_id,
            "gap": _compute_gap(arena, class_id, positions[-1]),
            "contact": trajectories["contact"][robot_index].any(),
        }
        rows["approaches"].append(labels | outcome)
        if trial_index < DRAWN_TRIAL_COUNT:
            rows["approach_paths"] += tasks.build_path_rows(labels, positions)
        if trial_index < DRAWN_TRIAL_COUNT and task.driver == "planner":
            rows["approach_arenas"] += _build_arena_rows(trial_index, arena, class_id)
    return tasks.build_tables(rows)


def _sample_target(source: RobotSettings, generator: np.random.Generator) -> tuple[Arena, int]:
    """Return a test arena, and an object class that is clearly visible from its start and beyond MIN_START_GAP."""
    for _ in range(MAX_SAMPLING_ATTEMPTS):
        arena = banded_objects.sample_arena(source, generator, test=True)
        segmentation = banded_objects.render_segmentation(arena.solids, arena.start_pose, source.camera_size)
        for box in banded_objects.compute_boxes(arena, arena.start_pose, segmentation):
            if is_clearly_visible(box) and _compute_gap(arena, box.class_id, arena.start_pose[:2]) > MIN_START_GAP:
                return arena, int(box.class_id)
    raise InputError(
        f"source.camera_size: at {source.camera_size} pixels, no object is {MIN_BOX_HEIGHT} pixels tall from "
        f"{MIN_START_GAP} m away; use a larger camera"
    )


def _compute_gap(arena: Arena, class_id: int, position: np.ndarray) -> float:
    """Return the distance from a chassis at `position` to the nearest object of class `class_id` in `arena`."""
    return float(compute_clearance(arena.solids[arena.class_ids == class_id], position[None])[0] - BODY_RADIUS)


def _build_arena_rows(trial_index: int, arena: Arena, class_id: int) -> list[dict]:
    """Return the solids of `arena` as rows, without their colours (all white). `asked` marks the class `class_id`."""
    assert arena.class_ids is not None
    shape_rows = tasks.build_solid_rows({}, arena.solids[:, :RED])
    return [
        {"approach": trial_index, "asked": solid_class_id == class_id} | row
        for solid_class_id, row in zip(arena.class_ids, shape_rows, strict=True)
    ]
