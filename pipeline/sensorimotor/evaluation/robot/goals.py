"""One task of the `goals` stage: the planner, the policy without a goal, or driving straight, on one fleet."""

from collections import defaultdict

import numpy as np

from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.evaluation.robot import tasks
from sensorimotor.evaluation.robot.tasks import DRAWN_TRIAL_COUNT, FleetTask, Tables
from sensorimotor.methods.pga.planning.goal_planner import GoalPlanner
from sensorimotor.methods.pga.trained import TrainedPga
from sensorimotor.runs.tables import encode_png
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.robot.fleet import Fleet, get_test_settings
from sensorimotor_actors.robot.goals import Goal, sample_goal
from sensorimotor_actors.robot.trials import Driver, run_driving_trial
from sensorimotor_actors.settings import RobotSettings

TRIAL_STEPS = 100
STRAIGHT_SPEED = 0.3
"""The wheel command that covers the mean distance of a goal in TRIAL_STEPS."""


def drive_straight(observations: Columns) -> np.ndarray:
    """Return the (robots, 2) commands of the baseline that ignores its `observations` and drives straight."""
    return np.full((len(observations["camera"]), 2), STRAIGHT_SPEED)


@use_single_thread()
def run_goal_task(analysis: StageOutput, source: RobotSettings, seed: int, task: FleetTask) -> Tables:
    """Run the goal trials of `task` with the model in `analysis`, and return their rows of the stage's tables."""
    model = TrainedPga.from_bytes(analysis.read_bytes("model"))
    goals = [sample_goal(np.random.default_rng([seed, 4, index]), source) for index in task.indices]
    planner = GoalPlanner(model.runner, {"camera": np.stack([goal.image for goal in goals])}, None)
    drivers: dict[str, Driver] = {
        "planner": planner.select_actions,
        "policy": model.policy().select_actions,
        "straight": drive_straight,
    }
    generator = np.random.default_rng([seed, 5, task.indices[0]])
    with Fleet(get_test_settings(source), [goal.arena for goal in goals], generator) as fleet:
        first_observation = {name: values[:1] for name, values in fleet.read_sensors().items()}
        trajectories = run_driving_trial(fleet, TRIAL_STEPS, drivers[task.driver], has_dropouts=False)
    rows = defaultdict(list)
    for robot_index, (goal_index, goal) in enumerate(zip(task.indices, goals, strict=True)):
        labels = {"driver": task.driver, "goal": goal_index}
        positions = trajectories["position"][robot_index]
        outcome = {
            "goal_x": goal.position[0],
            "goal_y": goal.position[1],
            "miss": np.linalg.norm(positions[-1] - goal.position),
            "contact": trajectories["contact"][robot_index].any(),
        }
        rows["goals"].append(labels | outcome)
        if goal_index < DRAWN_TRIAL_COUNT:
            rows["goal_paths"] += tasks.build_path_rows(labels, positions)
        if goal_index < DRAWN_TRIAL_COUNT and task.driver == "planner":
            rows["goal_arenas"] += tasks.build_solid_rows({"goal": goal_index}, goal.arena.solids)
        if goal_index == 0 and task.driver == "planner":
            rows["plans"] = _build_plan_rows(model, planner, first_observation, goal)
    return tasks.build_tables(rows)


def _build_plan_rows(model: TrainedPga, planner: GoalPlanner, observation: Columns, goal: Goal) -> list[dict]:
    """Return a row per plan of `planner`, with a PNG of `observation`, the predicted frames and the `goal` image."""
    rows = []
    for plan_index, plan in enumerate(planner.plans.unbind(1)):
        predicted_frames = model.imagine(observation, [], plan.numpy())["camera"]
        left, right = plan[0].tolist()
        image = np.hstack([observation["camera"][0], *predicted_frames, goal.image])
        rows.append({"plan": plan_index, "left": left, "right": right, "png": encode_png(image)})
    return rows
