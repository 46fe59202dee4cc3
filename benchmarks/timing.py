"""Time several implementations alternately, and print their medians as rows of a Markdown table."""

import argparse
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

TABLE_HEADER = "| Implementation | Wall time | CPU time | Peak memory | Relative time |\n|---|---|---|---|---|"
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.5


def get_private_memory_bytes():
    """Return the resident memory of this process and its descendants, without shared pages."""
    total_bytes = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            memory = process.memory_info()
            total_bytes += memory.rss - memory.shared
    return total_bytes


def get_busy_cpu_seconds():
    """Return the user, nice and system CPU time of the whole machine, which includes Ray's workers."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def measure_call(function):
    """Call `function`, and return its wall seconds, the machine's busy CPU seconds, and the peak memory in GB."""
    stop_event = threading.Event()
    memory_samples = [get_private_memory_bytes()]

    def sample_memory():
        while not stop_event.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
            memory_samples.append(get_private_memory_bytes())

    threading.Thread(target=sample_memory, daemon=True).start()
    start_cpu_seconds = get_busy_cpu_seconds()
    start_time = time.perf_counter()
    function()
    stop_event.set()
    return time.perf_counter() - start_time, get_busy_cpu_seconds() - start_cpu_seconds, max(memory_samples) / 1e9


def compare(repeats, scaled=None, **implementations):
    """Time each of `implementations` `repeats` times, and print a row for each.

    `scaled` maps the name of an implementation that does only part of the work to the factor for its times.
    """
    samples = [[measure_call(function) for function in implementations.values()] for _ in range(repeats)]
    medians = np.median(samples, axis=0)
    for index, name in enumerate(implementations):
        medians[index, :2] *= (scaled or {}).get(name, 1)
    for name, (wall_seconds, cpu_seconds, peak_gigabytes) in zip(implementations, medians, strict=True):
        times = f"{wall_seconds:.3g} s | {cpu_seconds:.3g} CPU s"
        print(f"| {name} | {times} | {peak_gigabytes:.2f} GB | {wall_seconds / medians[0, 0]:.2f}x |", flush=True)


def main(description, sections):
    """Call each of the functions `sections` that the command line names, with a temporary directory and `--repeats`."""
    sections_by_name = {section.__name__.removeprefix("benchmark_"): section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", default=list(sections_by_name), help=", ".join(sections_by_name))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.sections:
        print(f"\n{name}\n{TABLE_HEADER}")
        with tempfile.TemporaryDirectory() as directory:
            sections_by_name[name](Path(directory), options.repeats)
