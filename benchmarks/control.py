"""Measure the return of the `control` method, and its CPU time (docs/control.md).

python benchmarks/control.py TASK [TASK ...] --steps 50000 [100000 ...] [--seeds 0 1 2] [--horizon 0] [--store DIR]

A task is `robot`, a Gymnasium id such as Pendulum-v1, or a DeepMind Control task such as walker-walk, whose steps are
counted before its action repeat (see dm_control_env.py). Each step count continues the run of the one before it.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections import defaultdict

import numpy as np
from dm_control_env import ACTION_REPEAT

import sensorimotor
from sensorimotor_actors.environment import create_environment
from sensorimotor_actors.settings import GymnasiumSettings

EVALUATION_SEEDS = range(1_000_000, 1_000_010)


def build_source(task, step_count):
    """Return the `source` settings for `step_count` steps of `task`."""
    if task == "robot":
        return {"id": "sensorimotor_actors.robot.goal_env:RobotGoalEnv", "steps": step_count}
    if re.search(r"-v\d+$", task):
        return {"id": task, "steps": step_count}
    return {"id": "dm_control_env:DmControlEnv", "options": {"name": task}, "steps": step_count // ACTION_REPEAT}


def create_task_environment(task):
    return create_environment(GymnasiumSettings(**build_source(task, ACTION_REPEAT)))


def train_controller(task, step_count, seed, store, horizon=None):
    """Return the `control` run of `task`. Its own evaluation is minimal, because `evaluate_policy` replaces it."""
    overrides = {f"source.{name}": value for name, value in build_source(task, step_count).items()}
    overrides |= {"seed": seed, "method.evaluation_episodes": 1, "compute.engine": "local"}
    if horizon is not None:
        overrides["method.horizon"] = horizon
    return sensorimotor.run("control", overrides, store, quiet=True)


def evaluate_policy(task, select_actions, compute_rewards=None):
    """Return the mean return over EVALUATION_SEEDS of `select_actions`, which maps a batch of observations to actions.

    `compute_rewards`, a function of that batch, replaces the rewards of `task`.
    """
    environments = [create_task_environment(task) for _ in EVALUATION_SEEDS]
    observations = [
        environment.reset(seed=seed)[0] for environment, seed in zip(environments, EVALUATION_SEEDS, strict=True)
    ]
    total_reward = 0.0
    while environments:
        batch = np.array(observations)
        results = [
            environment.step(action) for environment, action in zip(environments, select_actions(batch), strict=True)
        ]
        total_reward += sum(compute_rewards(batch) if compute_rewards else (result[1] for result in results))
        running_indices = [index for index, result in enumerate(results) if not any(result[2:4])]
        environments = [environments[index] for index in running_indices]
        observations = [results[index][0] for index in running_indices]
    return total_reward / len(EVALUATION_SEEDS)


def measure_task(task, options, store):
    """Print the return and the cumulative CPU time for each seed and step count of `options`, and the medians."""
    returns = defaultdict(list)
    for seed in options.seeds:
        cpu_seconds = 0.0
        for step_count in options.steps:
            start_time = time.process_time()
            run = train_controller(task, step_count, seed, store, options.horizon)
            cpu_seconds += time.process_time() - start_time
            returns[step_count].append(evaluate_policy(task, run.model().policy().select_actions))
            summary = f"return {returns[step_count][-1]:.1f}, {cpu_seconds:.0f} CPU s"
            print(f"{task}, seed {seed}, {step_count:,} steps: {summary}", flush=True)
    for step_count, values in returns.items():
        print(f"{task}, {step_count:,} steps: the median return is {statistics.median(values):.1f}.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--steps", type=int, nargs="+", default=[10_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--horizon", type=int, help="The planner's horizon. 0 trains no world model.")
    parser.add_argument("--store", help="The store that keeps the runs. By default, they are deleted.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_store:
        for task in options.tasks:
            measure_task(task, options, options.store or temporary_store)


if __name__ == "__main__":
    main()
