"""Measure how much CPU time a search needs to reach the best result of 30 random trials (docs/search.md).

python benchmarks/search.py [--seeds 0 1 2]

Both run in this process, over the same ranges, on the same log of a pendulum and with the same stage cache. The time
excludes what they have in common: the imports, reading the log and the report.
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

import sensorimotor
from sensorimotor.experiment import publish
from sensorimotor.experiment.search_space import SearchSpace
from sensorimotor.experiment.tracker import TrialTracker

METRIC = "control_error"
RANDOM_TRIAL_COUNT = 30
MAX_SEARCH_TRIAL_COUNT = 1_000
METHOD = {"kind": "pga", "updates": 54, "batch": 16, "window": 3, "concepts": 2}
EPISODE_COUNT = 25
EPISODE_STEPS = 20
RANGES = {
    "method.gamma": {"uniform": [0.5, 0.98]},
    "method.learning_rate": {"log_uniform": [1e-4, 1e-1]},
    "method.hidden": {"log_uniform": [8, 128]},
}


class MeasurementCompleteError(Exception):
    """The search has reached its target, or has used its CPU time."""


def write_pendulum_log(path, seed):
    """Write the CSV log of a pendulum whose nonlinear controller follows a random target angle."""
    generator = np.random.default_rng(seed)
    rows = []
    for episode in range(EPISODE_COUNT):
        angle, velocity, target = generator.uniform(-2, 2, 3)
        for _ in range(EPISODE_STEPS):
            if generator.random() < 0.15:
                target = generator.uniform(-2, 2)
            torque = np.tanh(np.sin(target - angle) - 0.4 * velocity + 0.3 * np.sin(angle))
            rows.append([episode, angle, velocity, target, torque])
            velocity += 0.2 * (8 * torque - 3 * np.sin(angle)) + 0.3 * generator.normal()
            angle += 0.2 * velocity
    np.savetxt(path, rows, "%.5g", ",", header="episode,angle,velocity,target,torque", comments="")


def measure_trials(experiment, store, should_end=lambda seconds, value: False):
    """Run `experiment`, and return the cumulative CPU seconds and the metric, or None, at the end of each trial."""
    results = []
    close_trial = TrialTracker._close_trial
    start_seconds = time.process_time()

    def record_trial(tracker, trial):
        close_trial(tracker, trial)
        value = publish.read_trial_metrics(tracker.plan.store, trial.target_stages).get(METRIC)
        results.append((time.process_time() - start_seconds, value))
        if should_end(*results[-1]):
            raise MeasurementCompleteError

    with (
        mock.patch.object(TrialTracker, "_close_trial", record_trial),
        mock.patch.object(publish, "publish_run"),
        suppress(MeasurementCompleteError),
    ):
        sensorimotor.run(experiment, store=store, quiet=True)
    return results


def sample_methods(experiment):
    """Return RANDOM_TRIAL_COUNT `method` sections from RANGES. A sweep's `samples` would be equal for every seed."""
    space = SearchSpace(experiment | {"sweep": RANGES}, Path.cwd())
    generator = random.Random(experiment["seed"])
    samples = [space.sample_coordinates(generator) for _ in range(RANDOM_TRIAL_COUNT)]
    return [METHOD | {key.removeprefix("method."): value for key, value in sample.items()} for sample in samples]


def compare_searches(seed, directory):
    """Print a row for `seed`, and return the search's CPU time to the target as a fraction of random search's."""
    log_path = directory.with_name("pendulum.csv")
    write_pendulum_log(log_path, seed)
    columns = {"observation": ["angle", "velocity", "target"], "action": "torque", "episode": "episode"}
    source = {"kind": "recording", "path": str(log_path), **columns}
    experiment = {"seed": seed, "source": source, "method": METHOD, "compute": {"engine": "local"}}
    search = experiment | {"sweep": RANGES, "search": {"metric": METRIC, "mode": "min"}}
    # A short search reads the log, and performs the imports and the compilation.
    measure_trials(search | {"method": METHOD | {"updates": 3}, "search": search["search"] | {"trials": 2}}, directory)
    stores = [shutil.copytree(directory, directory.with_name(name)) for name in ("random", "search")]

    random_results = measure_trials(experiment | {"sweep": {"method": sample_methods(experiment)}}, stores[0])
    random_seconds = random_results[-1][0]
    target = min(value for _, value in random_results if value is not None)

    def has_reached_target(value):
        return value is not None and value <= target

    search["search"]["trials"] = MAX_SEARCH_TRIAL_COUNT
    results = measure_trials(
        search, stores[1], lambda seconds, value: has_reached_target(value) or seconds > random_seconds
    )
    search_seconds, last_value = results[-1]
    values = [value for _, value in results if value is not None]
    fraction = search_seconds / random_seconds if has_reached_target(last_value) else float("inf")
    cells = [seed, f"{target:.4f}", f"{random_seconds:.0f} s", f"{min(values):.4f}", f"{search_seconds:.0f} s"]
    cells += [f"{len(results)} ({len(results) - len(values)})", f"{fraction:.2f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return fraction


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    print("| Seed | Random: best | Random: CPU | Search: best | Search: CPU | Trials (stopped) | Fraction |")
    print("|---" * 7 + "|")
    fractions = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as directory:
            fractions.append(compare_searches(seed, Path(directory, "prepared")))
    print(f"The median fraction of random search's CPU time is {statistics.median(fractions):.2f}.")


if __name__ == "__main__":
    main()
