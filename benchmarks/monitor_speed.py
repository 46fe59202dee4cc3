"""Time the monitor beside release 0.5.0: `python benchmarks/monitor_speed.py SECTION --release DIR [--labelled DIR]`.

`--release` is a checkout of release 0.5.0, which is run with this environment's libraries. `--labelled` holds
alfa/train.parquet and alfa/test.parquet.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

PROJECT_ROOT = Path(__file__).parents[1]
LONG_EPISODE_ROWS = 1_000_000
RELEASE_EPISODE_ROWS = 20_000
"""Release 0.5.0 scores a shorter episode, because it is slow and its time is linear in the rows."""
FLEET_SIZE = 1_000
TIME_ENCODING = """
import sys, time
import numpy as np, sensorimotor
model = sensorimotor.open_run(store=sys.argv[1]).model()
rows = np.load(sys.argv[2])[: int(sys.argv[3])]
model.encode(rows[:100])
start = time.process_time()
model.encode(rows)
print(len(rows) / (time.process_time() - start))
"""


def run_python(checkout, *arguments):
    """Run Python on the source in `checkout`, and return its output, its wall seconds and its CPU seconds."""
    source_path = os.pathsep.join(str(checkout / name) for name in ("actors", "pipeline", "jobs"))
    start_time = time.perf_counter()
    start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": source_path}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds
    return result.stdout, time.perf_counter() - start_time, cpu_seconds


def time_command(checkout, store, *arguments):
    """Return the wall seconds and the CPU seconds of one `sensorimotor` command."""
    return np.array(run_python(checkout, "-m", "sensorimotor_jobs", *arguments, "--store", store)[1:])


def create_noise(seed, row_count, column_count):
    """Return stationary AR(1) noise of shape (`row_count`, `column_count`)."""
    return lfilter([0.44], [1, -0.9], np.random.default_rng(seed).normal(size=(row_count, column_count)), axis=0)


def write_log(path, values):
    path.parent.mkdir(exist_ok=True)
    table = pd.DataFrame(values).add_prefix("sense_")
    table.assign(time=np.arange(len(values)) / 20).to_csv(path, index=False, float_format="%.4f")


def benchmark_commands(options, directory):
    """Train on `alfa` and apply to its test flights, with each release's own preset."""
    for checkout, preset in ((PROJECT_ROOT, "monitor"), (options.release, "recording")):
        store = directory / preset
        seconds = time_command(checkout, store, "run", preset, f"source.path={options.labelled}/alfa/train.parquet")
        seconds += time_command(checkout, store, "apply", options.labelled / "alfa/test.parquet")
        print(f"run {preset} and apply: {seconds[0]:.1f} s, {seconds[1]:.1f} CPU s", flush=True)


def benchmark_long_episode(options, directory):
    """Score one episode of 30 columns on one core."""
    write_log(directory / "training.csv", create_noise(0, 20_000, 30))
    np.save(directory / "episode.npy", create_noise(1, LONG_EPISODE_ROWS, 30))
    releases = ((PROJECT_ROOT, "monitor", LONG_EPISODE_ROWS), (options.release, "recording", RELEASE_EPISODE_ROWS))
    for checkout, preset, row_count in releases:
        store = directory / preset
        overrides = ["method.updates=10"] if preset == "recording" else []
        time_command(checkout, store, "run", preset, f"source.path={directory}/training.csv", *overrides)
        output, *_ = run_python(checkout, "-c", TIME_ENCODING, store, directory / "episode.npy", row_count)
        print(f"{preset}: {float(output):,.0f} rows in each CPU second", flush=True)


def benchmark_fleet(options, directory):
    """Apply to FLEET_SIZE logs of 600 rows and 10 columns, then again after one more is added."""
    for seed in range(20):
        write_log(directory / f"training/{seed}.csv", create_noise(seed, 600, 10))
    for seed in range(FLEET_SIZE):
        write_log(directory / f"fleet/{seed}.csv", create_noise(100 + seed, 600, 10))
    store = directory / "store"
    time_command(PROJECT_ROOT, store, "run", "monitor", f"source.path={directory}/training")
    first_seconds = time_command(PROJECT_ROOT, store, "apply", directory / "fleet")
    write_log(directory / "fleet/added.csv", create_noise(99, 600, 10))
    second_seconds = time_command(PROJECT_ROOT, store, "apply", directory / "fleet")
    print(f"first apply: {first_seconds[0]:.1f} s; after adding a log: {second_seconds[0]:.1f} s")


def main():
    sections = {"commands": benchmark_commands, "long_episode": benchmark_long_episode, "fleet": benchmark_fleet}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--labelled", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        sections[options.section](options, Path(directory))


if __name__ == "__main__":
    main()
