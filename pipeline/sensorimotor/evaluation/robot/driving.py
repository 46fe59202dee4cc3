"""The `driving` and `goals` stages, which run trials in test arenas in parallel and compute their metrics."""

from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from sensorimotor.evaluation.robot.tasks import plan_tasks, run_tasks, write_results
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import StageContext, StageOutput, StageResult
from sensorimotor_actors.settings import RobotSettings

if TYPE_CHECKING:
    from sensorimotor.evaluation.robot import goals, rollouts
else:
    goals = import_lazily("sensorimotor.evaluation.robot.goals")
    rollouts = import_lazily("sensorimotor.evaluation.robot.rollouts")

DRIVING_FLEET_SIZE = 25
GOAL_FLEET_SIZE = 5
GOAL_RADIUS = 0.25
"""The distance from a goal, in metres, within which a trial must end to reach it."""
GOAL_METRIC_SUFFIXES = {"planner": "", "policy": "_policy", "straight": "_straight"}
SUMMED_COLUMNS = ("steps", "collisions", "close_calls", "contact_steps", "stuck_steps", "distance")


def build_driving(
    context: StageContext,
    analysis: StageOutput,
    clone: StageOutput,
    source: RobotSettings,
    arena_count: int,
    step_count: int,
    seed: int,
) -> StageResult:
    """Build the `driving` stage, in which each driver runs for `step_count` steps in `arena_count` test arenas."""
    tasks = plan_tasks(["teacher", "pga", "cnn"], arena_count, DRIVING_FLEET_SIZE)
    tasks += plan_tasks(["pga", "cnn"], arena_count, DRIVING_FLEET_SIZE, has_blank_frames=True)
    tasks += plan_tasks(["events", "no_events"], arena_count, DRIVING_FLEET_SIZE)
    tables = run_tasks(context, partial(rollouts.run_driving_task, analysis, clone, source, step_count, seed), tasks)
    metrics = compute_driving_metrics(tables["driving"]) | compute_surprise_metrics(tables["events"])
    metrics["false_alarms"] = tables.pop("no_events")["alarm"].to_numpy().mean()
    return write_results(context, tables, metrics)


def build_goals(
    context: StageContext, analysis: StageOutput, source: RobotSettings, goal_count: int, seed: int
) -> StageResult:
    """Build the `goals` stage, in which the planner and its baselines each attempt `goal_count` goals."""
    tasks = plan_tasks(list(GOAL_METRIC_SUFFIXES), goal_count, GOAL_FLEET_SIZE)
    tables = run_tasks(context, partial(goals.run_goal_task, analysis, source, seed), tasks)
    return write_results(context, tables, compute_goal_metrics(tables["goals"]))


def compute_goal_metrics(trials: pa.Table) -> dict[str, float]:
    """Return each driver's fractions of the goal `trials` that reached the goal and that had a contact."""
    metrics = {}
    for driver, suffix in GOAL_METRIC_SUFFIXES.items():
        is_driver = trials["driver"].to_numpy() == driver
        metrics[f"goals_reached{suffix}"] = (trials["miss"].to_numpy()[is_driver] < GOAL_RADIUS).mean()
        metrics[f"goals_with_contact{suffix}"] = trials["contact"].to_numpy()[is_driver].mean()
    return metrics


def compute_driving_metrics(driving_table: pa.Table) -> dict[str, float]:
    """Return each driver's rates over all arenas in the `driving_table` table, with and without blank frames."""
    aggregations = [(name, "sum") for name in SUMMED_COLUMNS]
    totals = driving_table.group_by(["driver", "blank"], use_threads=False).aggregate(aggregations).to_pylist()
    expert_distance = next(row["distance_sum"] for row in totals if row["driver"] == "teacher")
    metrics = {}
    for row in totals:
        suffix = ("_blank" if row["blank"] else "") + ("" if row["driver"] == "pga" else f"_{row['driver']}")
        for event in ("collisions", "close_calls"):
            metrics[f"{event}_per_1000{suffix}"] = 1000 * row[f"{event}_sum"] / row["steps_sum"]
        metrics[f"contact_fraction{suffix}"] = row["contact_steps_sum"] / row["steps_sum"]
        metrics[f"stuck_fraction{suffix}"] = row["stuck_steps_sum"] / row["steps_sum"]
        metrics[f"distance_vs_teacher{suffix}"] = row["distance_sum"] / max(expert_distance, 1e-9)
    return metrics


def compute_surprise_metrics(events: pa.Table) -> dict[str, float]:
    """Return the AUROC of each score in the `events` table, for all injected events and for each event type."""
    from sklearn.metrics import roc_auc_score

    event_types = events["event"].to_numpy()
    has_event = event_types != "none"
    metrics = {}
    for column, score_suffix in (("surprise", ""), ("frame_difference", "_frame_difference"), ("linear", "_linear")):
        for excluded_type, type_suffix in (("", ""), ("jump", ":jam"), ("jam", ":jump")):
            is_included = event_types != excluded_type
            if has_event[is_included].any():
                auroc = roc_auc_score(has_event[is_included], events[column].to_numpy()[is_included])
                metrics[f"surprise_auroc{score_suffix}{type_suffix}"] = auroc
    return metrics
