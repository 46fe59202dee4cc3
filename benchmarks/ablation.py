"""Revert each of the default PGA's differences from the paper, one at a time, and print a Markdown table of metrics.

python benchmarks/ablation.py [short] [full] [--store results] [--gpu]
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor_actors.robot import trials
from sensorimotor_actors.robot.fleet import Fleet
from sensorimotor_actors.settings import RobotSettings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import run_in_process

BASE_OVERRIDES = {"method.error": "senses", "method.updates": 2000, "method.patience": 0, "method.goal_trials": 0}
WITHOUT_S = "control without S"
"""The key of the one ablation that is not a setting: the action network receives zeros instead of S."""
METRIC_NAMES = [
    *("control_error", "collisions_per_1000", "collisions_per_1000_blank", "crowded_collisions", "crowded_close_calls"),
    *("stuck_fraction", "lead_steps", "anticipation_r2", "frame_rmse_1", "frame_rmse_5", "surprise_auroc"),
]
CROWDED_ARENA_COUNT = 100
CROWDED_STEP_COUNT = 1000


class Study(NamedTuple):
    """One table: the `overrides` of all its runs, the further overrides of each row, and the seeds to average."""

    overrides: dict
    ablations: list[dict]
    seeds: list[int]


STUDIES = {
    "short": Study(
        overrides={"method.updates": 600, "method.driving_steps": 300},
        ablations=[
            {},
            {"seed": 8},
            {"source.disturbed": 0},
            {"method.control_modes": 0},
            {"method.s_input": "senses"},
            {"method.observe": False},
            {"method.optimiser": "adam"},
            {"method.predict": "sense"},
            {"method.latent": 2},
            {"method.s_loss": "likelihood"},
            {"method.s_lambda": 0},
            {"method.vision": "paper"},
        ],
        seeds=[7],
    ),
    "full": Study(
        overrides={},
        ablations=[
            {},
            {"source.hard_starts": 0},
            {"method.s_lambda": 0},
            {"method.blanking": 0},
            {"method.mirror": False},
            {WITHOUT_S: True},
        ],
        seeds=[7, 8, 9],
    ),
}


@use_single_thread()
def count_crowded_events(model, seed):
    """Return the collisions and close calls of `model` among up to 12 obstacles, with intermittent camera dropouts."""
    generator = np.random.default_rng([seed, 12])
    with Fleet.from_random_arenas(RobotSettings(max_obstacles=12), CROWDED_ARENA_COUNT, generator, test=True) as fleet:
        trajectories = trials.run_driving_trial(
            fleet, CROWDED_STEP_COUNT, model.policy().select_actions, has_dropouts=True
        )
    solids = map(fleet.get_solids, range(CROWDED_ARENA_COUNT))
    scores = list(map(trials.score_trajectory, trajectories["position"], trajectories["contact"], solids, strict=True))
    return {f"crowded_{name}": sum(score[name] for score in scores) for name in ("collisions", "close_calls")}


def build_action_input_without_s(network, z, s):
    return torch.cat([z, torch.zeros_like(s)], -1)


def measure_run(store, use_gpu, overrides):
    """Run the `pga` preset with `overrides`, and return the values of METRIC_NAMES."""
    patch = nullcontext()
    if overrides.pop(WITHOUT_S, False):
        store = f"{store}/without-s"  # The patch does not change the cache keys.
        patch = mock.patch.object(Pga, "build_action_input", build_action_input_without_s)
    with patch:
        run = run_in_process("pga", BASE_OVERRIDES | {"compute.gpu": use_gpu} | overrides, store)
        metrics = run.metrics | count_crowded_events(run.model(), overrides["seed"])
    return [metrics[name] for name in METRIC_NAMES]


def print_study(study, pool, measure):
    """Run `measure` in `pool` for each ablation and seed of `study`, and print the means over the seeds."""
    results = [
        pool.map(measure, [study.overrides | {"seed": seed} | ablation for seed in study.seeds])
        for ablation in study.ablations
    ]
    print(f"\n| Change | {' | '.join(METRIC_NAMES)} |\n|{'---|' * (len(METRIC_NAMES) + 1)}")
    for ablation, seed_results in zip(study.ablations, results, strict=True):
        label = ", ".join(f"`{key.split('.')[-1]}: {str(value).lower()}`" for key, value in ablation.items())
        means = np.mean(list(seed_results), axis=0)
        print(f"| {label or 'none'} | {' | '.join(f'{mean:.3g}' for mean in means)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help="short, full, or both (the default)")
    parser.add_argument("--store", default="results")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in options.studies:
            print_study(STUDIES[name], pool, partial(measure_run, options.store, options.gpu))


if __name__ == "__main__":
    main()
