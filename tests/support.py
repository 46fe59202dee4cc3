"""Helpers that the tests and the benchmarks share, for running experiments and inspecting their results."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import sensorimotor
from sensorimotor.experiment.config import Compute
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.lease import acquire_lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import build_missing_stages, build_stage

PROJECT_ROOT = Path(__file__).parents[1]
CLI_COMMAND = [sys.executable, "-m", "sensorimotor_jobs"]
TIMEOUT_SECONDS = 600
"""It only ends a test that hangs, so it is far longer than any step takes on a slow machine."""
TINY_PGA = {
    "source.steps": 400,
    "source.test_steps": 250,
    "method.updates": 12,
    "method.batch": 4,
    "method.micro_batches": 2,
    "method.window": 6,
    "method.hidden": 16,
    "method.driving_arenas": 0,
}
TINY_OBJECTS = {"source.steps": 3_000, "source.shard_steps": 1_000}
OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": "true",
}
"""These variables keep Ray and the AWS SDK on loopback."""
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "AKIATESTTESTTESTTEST",
    "AWS_SECRET_ACCESS_KEY": "not-to-be-seen",
    "AWS_REGION": "us-east-1",
}


def format_overrides(overrides):
    """Return the dict `overrides` as KEY=VALUE command-line arguments."""
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in overrides.items()]


def run_command(*arguments, timeout=TIMEOUT_SECONDS, **options):
    """Run the `sensorimotor` command with `arguments` in a subprocess, and return its CompletedProcess."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def start_command(*arguments, **options):
    """Start the `sensorimotor` command with `arguments` in a new session. Both output streams go to its `stdout`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell's background job ignores SIGINT. A child inherits an ignored signal, but not a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([*CLI_COMMAND, *map(str, arguments)], start_new_session=True, **pipes, **options)


def run_in_process(experiment, overrides, store, **options):
    """Run `experiment` without Ray, figures or the HTML page. `run.report()` draws them if a test needs them."""
    with skip_report():
        return sensorimotor.run(experiment, {"compute.engine": "local"} | overrides, store, quiet=True, **options)


def skip_report():
    """Return a context manager in which this process's runs compute their findings, but draw no figures or page."""
    from sensorimotor.report import page

    return mock.patch.object(page, "write_report", page.list_findings)


def read_recording(path, store, **settings):
    """Build the `episodes` stage of the recording at `path` with the source `settings`, and return its output."""
    source = {"kind": "recording", "path": str(path), **settings}
    plan = plan_experiment({"source": source, "method": {"kind": "pga"}}, {}, store)
    stage = plan.trials[0].episodes
    with acquire_lease(plan.store, []) as lease:
        return build_stage(stage, plan.store / stage.path, lease, LocalEngine(), Progress(quiet=True))


def create_ray_engine(lease, workers="auto"):
    """Return an engine with at most `workers` workers on the embedded Ray that this process has started."""
    from sensorimotor.cluster.capacity import ClusterCapacity
    from sensorimotor.cluster.engine import RayEngine

    return RayEngine(ClusterCapacity(Compute(workers=workers), is_embedded=True, log_message=print), lease)


@contextlib.contextmanager
def create_ray_builder(store, workers):
    """Yield a function that builds its arguments, which are stages, in `store` with `workers` Ray workers."""
    with acquire_lease(store, []) as lease:
        engine = create_ray_engine(lease, workers)
        yield lambda *stages: build_missing_stages(stages, lease, engine, Progress(quiet=True))


def read_recording_notes(source):
    """Return the `recording` table of `source`, which is a stage's output or a run, as a dict of counts."""
    table = source.table("recording") if isinstance(source, sensorimotor.Run) else source.read_table("recording")
    return dict(zip(table["what"].to_pylist(), table["count"].to_pylist(), strict=True))


def write_csv(path, **columns):
    """Write `columns` to the CSV file `path`, with None as an empty cell, and return `path`."""
    lines = [",".join(columns)]
    for row in zip(*columns.values(), strict=True):
        lines.append(",".join("" if value is None else str(value) for value in row))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, ""]))
    return path


def list_stage_files(run, trial=0):
    """Return the data file names of each stage of `trial`. They contain checksums, so equal names mean equal data."""
    stage_names = run.manifest["trials"][trial]["stages"]
    return {name: [file["name"] for file in read_stage_manifest(run, name, trial)["files"]] for name in stage_names}


def read_stage_manifest(run, stage_name, trial=0):
    """Return the manifest of the stage `stage_name` in `trial` of `run`."""
    return (run.stored.store / run.manifest["trials"][trial]["stages"][stage_name]).read_json("manifest.json")


def assert_tables_documented(run):
    """Assert that docs/tables.md lists every table of `run` with all of its columns."""
    lines = (PROJECT_ROOT / "docs/tables.md").read_text().splitlines()
    for table_name in set(run.tables) - {"steps"}:
        row = next(line for line in lines if line.startswith(f"| `{table_name}` "))
        column_names = set(run.table(table_name).column_names) - {"run", "trial"}
        assert all(f"`{name}`" in row for name in column_names), row


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` until it returns a true value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.1)
    return result


def find_free_port():
    """Return a TCP port that is currently unused on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
