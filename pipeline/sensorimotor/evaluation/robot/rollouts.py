"""One task of the `driving` stage: closed-loop driving, or anomaly scoring, on one fleet."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.evaluation.robot import tasks
from sensorimotor.evaluation.robot.tasks import DRAWN_TRIAL_COUNT, FleetTask, Tables
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.inference.network_runner import load_network_runner
from sensorimotor.methods.pga.inference.policy import Policy
from sensorimotor.methods.pga.trained import TrainedPga
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Columns, Spec
from sensorimotor_actors.robot import trials
from sensorimotor_actors.robot.demonstrations import collect_demonstrations
from sensorimotor_actors.robot.fleet import Fleet
from sensorimotor_actors.settings import RobotSettings

EVENT_STEPS = 250


@use_single_thread()
def run_driving_task(
    analysis: StageOutput, clone: StageOutput, source: RobotSettings, step_count: int, seed: int, task: FleetTask
) -> Tables:
    """Run the trials of `task` with the models in `analysis` and `clone`, and return their rows of the stage's tables.

    For the drivers `events` and `no_events`, the expert policy drives for EVENT_STEPS while the model scores the steps.
    """
    generator = np.random.default_rng([seed, 3, task.indices[0]])
    with Fleet.from_random_arenas(source, len(task.indices), generator, test=True) as fleet:
        if task.driver == "teacher":
            return _drive_fleet(fleet, step_count, None, task)
        if task.driver == "cnn":
            policy = Policy(load_network_runner(clone.read_bytes("weights"), BehaviorCloningPolicy))
            return _drive_fleet(fleet, step_count, policy.select_actions, task)
        model = TrainedPga.from_bytes(analysis.read_bytes("model"))
        if task.driver == "pga":
            return _drive_fleet(fleet, step_count, model.policy().select_actions, task)
        if task.driver == "events":
            return {"events": _score_events(model, trials.collect_event_steps(fleet, EVENT_STEPS))}
        batch = _build_episode_batch(model.spec, collect_demonstrations(fleet, EVENT_STEPS))
        return {"no_events": pa.table({"alarm": model.annotate_episodes(batch).alarm})}


def _drive_fleet(fleet: Fleet, step_count: int, driver: trials.Driver | None, task: FleetTask) -> Tables:
    """Drive `fleet` with `driver`, or the expert policy if it is None. Return `driving`, `paths` and `arenas` rows."""
    trajectories = trials.run_driving_trial(fleet, step_count, driver, task.has_blank_frames)
    rows = defaultdict(list)
    for robot_index, arena_index in enumerate(task.indices):
        labels = {"driver": task.driver, "blank": task.has_blank_frames, "arena": arena_index}
        positions = trajectories["position"][robot_index]
        has_contact = trajectories["contact"][robot_index]
        solids = fleet.get_solids(robot_index)
        rows["driving"].append(labels | trials.score_trajectory(positions, has_contact, solids))
        if arena_index < DRAWN_TRIAL_COUNT and not task.has_blank_frames:
            path_rows = tasks.build_path_rows(labels, positions)
            rows["paths"] += [row | {"contact": bool(has_contact[row["step"]])} for row in path_rows]
        if arena_index < DRAWN_TRIAL_COUNT and task.driver == "teacher":
            rows["arenas"] += tasks.build_solid_rows({"arena": arena_index}, solids)
    return tasks.build_tables(rows)


def _build_episode_batch(spec: Spec, columns: Columns) -> EpisodeBatch:
    """Return the (robots, steps, ...) `columns` as a batch of one episode per robot, with the senses in `spec`."""
    robot_count, step_count = columns["action"].shape[:2]
    senses = [np.concatenate(columns[sense.name]) for sense in spec.senses]
    actions = np.concatenate(columns["action"])
    spans = step_count * (np.arange(robot_count)[:, None] + [0, 1])
    return EpisodeBatch(senses, np.ones((len(actions), len(senses)), bool), actions, actions, spans)


def _score_events(model: TrainedPga, columns: Columns) -> pa.Table:
    """Return the event and each method's anomaly score for the (robots, steps, ...) `columns`, except at step 0."""
    time_major = {name: values.swapaxes(0, 1) for name, values in columns.items()}
    actions = time_major["action"]
    previous_actions = np.concatenate([np.zeros_like(actions[:1]), actions[:-1]])
    surprise = model.annotate_episodes(_build_episode_batch(model.spec, columns)).surprise.reshape(-1, len(actions)).T
    frame_changes = np.diff(time_major["camera"] / np.float32(255), axis=0)
    frame_differences = np.square(frame_changes).mean(axis=(2, 3, 4), dtype=float)
    residuals = _compute_acceleration_residuals(time_major["accelerometer"], previous_actions)
    scores = {
        "event": np.take(trials.EVENTS, time_major["truth_event"][1:]),
        "surprise": surprise[1:].astype(float),
        "frame_difference": frame_differences,
        "linear": np.maximum(frame_differences / frame_differences.mean(), residuals / residuals.mean()),
    }
    return pa.table({name: values.ravel() for name, values in scores.items()})


def _compute_acceleration_residuals(accelerations: np.ndarray, previous_actions: np.ndarray) -> np.ndarray:
    """Return the (steps - 1, robots) squared error of a linear model of the (steps, robots, 2) `accelerations`.

    The model's inputs are the previous acceleration and the last two `previous_actions`.
    """
    targets = accelerations[1:]
    inputs = np.concatenate(
        [accelerations[:-1], previous_actions[1:], previous_actions[:-1], np.ones_like(targets)], -1
    )
    weights = np.linalg.lstsq(inputs.reshape(-1, inputs.shape[-1]), targets.reshape(-1, targets.shape[-1]))[0]
    return np.square(inputs @ weights - targets).mean(-1, dtype=float)
