"""Submit an experiment to a cluster through Ray Jobs, and stream the job's log."""

import functools
import itertools
import logging
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import ray
import requests
import yaml
from ray.job_submission import JobSubmissionClient

from sensorimotor.cluster import workarounds
from sensorimotor.cluster.session import TOKEN_HINT
from sensorimotor.experiment import loading
from sensorimotor.experiment.planning import list_user_modules
from sensorimotor.experiment.search_space import list_representative_points
from sensorimotor.sources.recordings.discovery.file_search import is_store_directory
from sensorimotor.store.files import StoragePath, open_store
from sensorimotor.store.user_code import PROJECT_PACKAGE_PATHS
from sensorimotor_actors.errors import InputError

MAX_UPLOAD_BYTES = 100_000_000
"""The request size limit of Ray's dashboard."""
RECONNECT_TIMEOUT_SECONDS = 300
REQUEST_TIMEOUT_SECONDS = 30
RESULT_PREFIX = "result: "
"""A job's log merges standard output and standard error, so the job marks standard output with this prefix."""
JOB_PACKAGE = "sensorimotor_job_files"
"""The user's files are uploaded as this package. Nodes on one machine would delete each other's `working_dir`."""
EXPERIMENT_FILE = "sensorimotor-experiment.yaml"
ENTRY_SCRIPT = f"""
import pathlib, sys
from sensorimotor_jobs.cli import main
sys.argv[1:1] = ["run", str(pathlib.Path(__file__).with_name({EXPERIMENT_FILE!r}))]
main()
"""


def submit_job(
    experiment: str,
    overrides: Mapping[str, Any],
    store: str,
    address: str,
    detach: bool,
    include: Sequence[Path],
    force: bool = False,
) -> int:
    """Submit `experiment` to the dashboard at `address`, and return the job's exit status, or 0 at once if `detach`.

    Only the modules that the experiment references and the paths `include` are uploaded. The user's code is not
    imported here, so its dependencies are needed only on the cluster.
    """
    data, base_directory = loading.load_experiment(experiment, overrides)
    experiments = [point.experiment for point in list_representative_points(data, base_directory)]
    store_uri = open_store(store).uri
    client = _connect_to_dashboard(address)
    included_paths = [path.resolve() for path in include]
    recording_path = getattr(experiments[0].source, "path", None)
    if recording_path and not {"source", "source.path"} & set(data.get("sweep", {})):
        data["source"]["path"] = _get_job_recording_path(recording_path, included_paths, base_directory)
    arguments = ["--store", store_uri, "--result-prefix", RESULT_PREFIX, *(["--force"] if force else [])]
    with tempfile.TemporaryDirectory() as temporary_directory:
        package_directory = Path(temporary_directory, JOB_PACKAGE)
        package_directory.mkdir()
        user_paths = [*list_user_modules(experiments, base_directory), *included_paths]
        _copy_user_files(user_paths, base_directory, package_directory, Path(store_uri))
        (package_directory / "__main__.py").write_text(ENTRY_SCRIPT)
        (package_directory / EXPERIMENT_FILE).write_text(yaml.safe_dump(data, sort_keys=False), "utf-8")
        modules = [str(path) for path in (*PROJECT_PACKAGE_PATHS, Path(__file__).parent, package_directory)]
        job_id = client.submit_job(
            entrypoint=shlex.join(["python", "-m", JOB_PACKAGE, *arguments]),
            runtime_env={"py_modules": modules, "env_vars": workarounds.COMMON_ENVIRONMENT},
        )
    if detach:
        click.echo(job_id)
        click.echo(f"To follow it, run: ray job logs --follow --address {shlex.quote(address)} {job_id}", err=True)
        return 0
    click.echo(f"Submitted the job {job_id}. Ctrl-C stops it.", err=True)
    try:
        return follow_job(client, job_id, address)
    except KeyboardInterrupt:
        client.stop_job(job_id)
        raise


def _connect_to_dashboard(address: str) -> JobSubmissionClient:
    """Return a client for the dashboard at the URL `address`, after checking that it runs this Ray release."""
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address must be the dashboard's URL, such as http://127.0.0.1:8265, not {address}")
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray gives these precedence over `address`.
        os.environ.pop(name, None)
    logging.disable(logging.INFO)
    try:
        requests.get(f"{address.rstrip('/')}/api/version", timeout=10)  # Ray's client has no timeout.
        client = JobSubmissionClient(address)
        cluster_version = client._do_request("GET", "/api/version").json()["ray_version"]
    except ray.exceptions.AuthenticationError:
        raise InputError(f"the cluster at {address} requires a valid token; {TOKEN_HINT}") from None
    except OSError, RuntimeError, ValueError, KeyError:
        hint = "check the port (8265 by default), and that `ray dashboard cluster.yaml` or another tunnel is running"
        raise InputError(f"no Ray dashboard responds at {address}; {hint}") from None
    if cluster_version.split(".")[:2] != ray.__version__.split(".")[:2]:
        raise InputError(
            f"the cluster runs Ray {cluster_version}, but this release needs {ray.__version__} on every node"
        )
    return client


def _get_job_recording_path(recording_path: str, included_paths: Sequence[Path], base_directory: Path) -> str:
    """Return `source.path` for the job: inside its package if one of `included_paths` contains it, else unchanged."""
    for included_path in included_paths:
        if Path(recording_path).is_relative_to(included_path):
            return str(_get_destination(Path(recording_path), included_path, base_directory))
    return recording_path


def _get_destination(path: Path, root: Path, base_directory: Path) -> Path:
    """Return the location of `path` relative to the job's package, when it is uploaded as `root` or inside it."""
    return path.relative_to(base_directory if root.is_relative_to(base_directory) else root.parent)


def _copy_user_files(roots: Sequence[Path], base_directory: Path, package_directory: Path, store_path: Path) -> None:
    """Copy the files and directories `roots` into `package_directory`, except hidden files and any store."""

    @functools.cache
    def is_store(directory: Path) -> bool:
        return directory == store_path or is_store_directory(StoragePath(str(directory)), os.listdir(directory))

    def should_upload(path: Path, root: Path) -> bool:
        is_hidden = any(part.startswith(".") or part == "__pycache__" for part in path.relative_to(root).parts)
        is_in_store = any(is_store(parent) for parent in path.parents if parent.is_relative_to(root))
        return path.is_file() and not is_hidden and not is_in_store

    destinations = {}
    for root in roots:
        for path in (root, *root.rglob("*")):
            if should_upload(path, root):
                destinations[path] = package_directory / _get_destination(path, root, base_directory)
    total_bytes = sum(path.stat().st_size for path in destinations)
    if total_bytes > MAX_UPLOAD_BYTES:
        raise InputError(
            f"the files to upload total {total_bytes / 1e6:.0f} MB, which exceeds the limit of "
            f"{MAX_UPLOAD_BYTES / 1e6:.0f} MB; put them on shared storage"
        )
    for path, destination in destinations.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, destination)


def follow_job(client: JobSubmissionClient, job_id: str, address: str) -> int:
    """Print the log of the job `job_id` as it grows, and return the job's exit status."""
    send_request = functools.partial(client._do_request, timeout=REQUEST_TIMEOUT_SECONDS)  # The default is no timeout.
    client._do_request = send_request  # type: ignore[method-assign]
    printed_length = 0
    while True:
        info, log = _fetch_job_state(client, job_id, address)
        complete_lines = log if info.status.is_terminal() else log[: log.rfind("\n") + 1]
        for line in complete_lines[printed_length:].splitlines():
            if "job_manager.py" not in line and not line.startswith("Running entrypoint for job"):
                click.echo(line.removeprefix(RESULT_PREFIX), err=not line.startswith(RESULT_PREFIX))
        printed_length = max(printed_length, len(complete_lines))
        if info.status.is_terminal():
            if info.driver_exit_code in (0, 1, 2):
                return info.driver_exit_code
            click.echo(f"error: the job ended with the status {info.status}: {info.message}", err=True)
            return 1
        time.sleep(0.5)


def _fetch_job_state(client: JobSubmissionClient, job_id: str, address: str) -> tuple[Any, str]:
    """Return the details and the log of the job `job_id`, retrying failed requests for RECONNECT_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
    for failure_count in itertools.count(1):
        with suppress(OSError, RuntimeError, ValueError):  # Ray's client raises RuntimeError for any HTTP error.
            return client.get_job_info(job_id), client.get_job_logs(job_id)
        if time.monotonic() > deadline:
            break
        if failure_count == 3:
            click.echo(f"{address} is not responding; retrying for up to {RECONNECT_TIMEOUT_SECONDS} s.", err=True)
        time.sleep(1)
    raise InputError(f"lost the connection to {address}; the job {job_id} may still be running")
