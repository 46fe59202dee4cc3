"""Measure the cost planner's return, with a model trained on random actions (docs/using-a-model.md).

python benchmarks/pendulum.py [--task Pendulum-v1] [--seed 0] [--episodes 10]

The task Reacher-v5 needs `pip install 'gymnasium[mujoco]'`.
"""

import argparse
import tempfile

import gymnasium
import numpy as np

import sensorimotor


def compute_pendulum_cost(observations, actions):
    """Return the (steps, plans) squared angle from the upright position, plus a penalty on the angular velocity."""
    cosine, sine, angular_velocity = np.moveaxis(observations["observation"], -1, 0)
    return np.arctan2(sine, cosine) ** 2 + 0.1 * angular_velocity**2


def compute_reacher_cost(observations, actions):
    """Return the (steps, plans) distance from the fingertip to the target, plus the squared torques."""
    return np.linalg.norm(observations["observation"][..., 8:10], axis=-1) + np.square(actions).sum(axis=-1)


TASKS = {"Pendulum-v1": (20_000, compute_pendulum_cost), "Reacher-v5": (5_000, compute_reacher_cost)}
"""The number of random training steps and the cost function of each task."""


def measure_mean_return(task, select_actions, seeds):
    """Return the mean return of `select_actions` on a batch of episodes of `task`, one for each of `seeds`."""
    environments = gymnasium.make_vec(task, len(seeds), vectorization_mode="sync")
    observations, _ = environments.reset(seed=seeds)
    returns = np.zeros(len(seeds))
    for _ in range(gymnasium.spec(task).max_episode_steps):
        observations, rewards, *_ = environments.step(select_actions(observations))
        returns += rewards
    return returns.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="Pendulum-v1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=10)
    options = parser.parse_args()
    step_count, compute_cost = TASKS[options.task]
    source = {"kind": "gymnasium", "id": options.task, "steps": step_count}
    with tempfile.TemporaryDirectory() as store:
        run = sensorimotor.run({"seed": options.seed, "source": source, "method": {"kind": "pga"}}, {}, store)
        model = run.model()
        print(*run.findings, sep="\n", flush=True)
    seeds = list(range(100 * options.seed, 100 * options.seed + options.episodes))
    planner_return = measure_mean_return(options.task, model.policy(cost=compute_cost).select_actions, seeds)
    zero_actions = np.zeros((len(seeds), len(model.spec.action.names)))
    zero_return = measure_mean_return(options.task, lambda observations: zero_actions, seeds)
    print(f"The mean return is {planner_return:.1f} for the planner, and {zero_return:.1f} for the zero action.")


if __name__ == "__main__":
    main()
