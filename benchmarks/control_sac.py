"""Measure Stable-Baselines3's SAC on a task of control.py, against its CPU time (docs/control.md).

python benchmarks/control_sac.py TASK --seconds 100 200 [--seed 0]

SAC has the `control` method's number of environments, batch size, updates per step and random steps, and otherwise its
own defaults. It is evaluated after each CPU time in `--seconds`. It needs `pip install stable-baselines3`.
"""

import argparse
import time
from functools import partial

import torch
from control import create_task_environment, evaluate_policy
from dm_control_env import ACTION_REPEAT, DmControlEnv
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sensorimotor.methods.control.settings import ControlSettings

STEPS_BETWEEN_TIME_CHECKS = 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--seconds", type=float, nargs="+", required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    settings = ControlSettings()
    environments = DummyVecEnv([partial(create_task_environment, options.task)] * settings.environments)
    action_repeat = ACTION_REPEAT if isinstance(environments.envs[0], DmControlEnv) else 1
    model = SAC(
        "MlpPolicy",
        environments,
        batch_size=settings.batch,
        gradient_steps=round(settings.updates_per_step * settings.environments),
        learning_starts=settings.random_steps,
        seed=options.seed,
        device="cpu",
    )
    cpu_seconds = 0.0
    for time_limit in options.seconds:
        while cpu_seconds < time_limit:
            start_time = time.process_time()
            model.learn(STEPS_BETWEEN_TIME_CHECKS, reset_num_timesteps=False)
            cpu_seconds += time.process_time() - start_time
        mean_return = evaluate_policy(options.task, lambda batch: model.predict(batch, deterministic=True)[0])
        step_count = model.num_timesteps * action_repeat
        print(
            f"{options.task}, SAC, {step_count:,} steps: return {mean_return:.1f}, {cpu_seconds:.0f} CPU s", flush=True
        )


if __name__ == "__main__":
    main()
