"""Every workaround for Ray, each with its reason.

tests/integration/cluster/test_embedded_ray.py fails if a workaround that protects the user stops working.
"""

import logging
import os
import secrets
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import yaml

COMMON_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the whole working directory, including the results.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # The preemption watcher is a process whose output nothing reads.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # Tune's loggers would write to a temporary directory on the driver. TensorBoardLogger writes to the store.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    # Tune would handle Ctrl-C by returning normally.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "86400",
}
CLUSTER_ENVIRONMENT = {
    # This lists training runs in the dashboard, which an embedded Ray does not have.
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",
}
EMBEDDED_ENVIRONMENT = {
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # This is the only setting that binds Ray's servers to loopback. `_node_ip_address` does not.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Workers would start at nice 15, and get almost no CPU time beside another program.
    "RAY_worker_niceness": "0",
    # A worker would be stopped after one idle second, and the next stage would repeat all of its imports.
    "RAY_idle_worker_killing_time_threshold_ms": "120000",
    # Other users of the machine can connect to loopback. When it is given a token, Ray writes none to ~/.ray.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
}
ACTOR_RUNTIME_ENV = {"env_vars": {"SENSORIMOTOR_ACTOR": "1"}}
"""An actor's process exits with the actor. With its own runtime environment, it does not consume a warm task worker."""
ABORT_TIMEOUT_SECONDS = 3
"""A terminal also sends Ctrl-C to an embedded Ray, which then does not respond to an abort request."""
RAY_LOGGER_NAMES = ("ray", "ray.data", "ray.train", "ray.tune")
NodeTypes = dict[str, tuple[int, dict[str, float]]]
"""The maximum node count and the resources of each of an autoscaler's node types, by name."""


@contextmanager
def configure_ray(is_embedded: bool) -> Iterator[None]:
    """Set the environment variables that Ray and its processes read, and disable unused services if `is_embedded`."""
    environment = COMMON_ENVIRONMENT | (EMBEDDED_ENVIRONMENT if is_embedded else CLUSTER_ENVIRONMENT)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment))
        if is_embedded:
            # Ray may have been imported before RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER was set.
            stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # The API server queries the cloud metadata address, even with the dashboard and usage statistics disabled.
            stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
            # An embedded Ray neither autoscales nor forwards logs, and each monitor takes a second to start and stop.
            for method_name in ("start_monitor", "start_log_monitor"):
                stack.enter_context(mock.patch(f"ray._private.node.Node.{method_name}"))
        yield


@contextmanager
def kill_agents_with_driver() -> Iterator[None]:
    """Kill an embedded Ray's agents if this process is killed. They would otherwise outlive it by a minute."""
    import psutil
    from ray._private.worker import global_worker

    raylet = psutil.Process(global_worker.node.all_processes["raylet"][0].process.pid)
    agent_pids = [str(child.pid) for child in raylet.children() if "agent" in " ".join(child.cmdline()).lower()]
    command = ["sh", "-c", 'read -r _; kill -9 "$@"', "watchdog", *agent_pids]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


@contextmanager
def suppress_ray_logging() -> Iterator[None]:
    """Silence the console handlers and warnings of Ray's libraries. Their failures are also raised as exceptions."""
    handlers = {handler for name in RAY_LOGGER_NAMES for handler in logging.getLogger(name).handlers}
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray\b")
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # Nothing else disables retries.
        for handler in handlers:
            if not isinstance(handler, logging.FileHandler):
                stack.enter_context(mock.patch.object(handler, "level", logging.CRITICAL + 1))
        yield


def disable_data_budgets(data_context: Any) -> None:
    """Disable the resource budgets and progress bars of `data_context`. Our tasks are few and our blocks tiny."""
    data_context.op_resource_reservation_enabled = False
    data_context.enable_progress_bars = False
    data_context.print_on_execution_start = False


def fix_data_concurrency(cpu_count: int, on_step: Callable[[], None]) -> AbstractContextManager:
    """Let a dataset submit `cpu_count` tasks at once on a cluster of any size, and call `on_step` as it schedules.

    The pending tasks are then its only resource demand. By default, Ray Data starts one task at a time, and requests
    whole nodes of every type until three minutes after it ends.
    """
    from ray.data import ExecutionResources

    budget = ExecutionResources.for_limits(cpu=cpu_count)
    autoscaler = SimpleNamespace(
        try_trigger_scaling=on_step, on_executor_shutdown=lambda: None, get_total_resources=lambda: budget
    )
    factory_name = "ray.data._internal.execution.streaming_executor.create_cluster_autoscaler"
    return mock.patch(factory_name, return_value=autoscaler)


def allow_pending_trials(trial_count: int) -> AbstractContextManager:
    """Let Tune queue `trial_count` trials, which an autoscaler sees as demand. A custom searcher's default is one."""
    return mock.patch.dict(os.environ, TUNE_MAX_PENDING_TRIALS_PG=str(trial_count))


def reset_deleted_working_directory() -> None:
    """Change to the temporary directory if the working directory has been deleted.

    Nodes on one machine share a job's working directory, and each deletes it before unpacking its own copy.
    """
    try:
        os.getcwd()
    except FileNotFoundError:
        os.chdir(tempfile.gettempdir())


def is_head_process() -> bool:
    """Return whether this process started the Ray head that it is connected to. Ray has no public call for this."""
    from ray._private.worker import global_worker

    return bool(global_worker.node.head)


def read_autoscaler_node_types() -> NodeTypes | None:
    """Return the node types in the config of this cluster's autoscaler process. Ray has no public call for this.

    The result is empty if the head has no autoscaler, and None if that is unknown, as on a worker or under KubeRay.
    """
    import psutil
    import ray

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline", "cwd"]):
        arguments = process.info["cmdline"] or []
        options = dict(
            argument.split("=", 1) for argument in arguments if argument.startswith("--") and "=" in argument
        )
        is_monitor = any("autoscaler" in argument and argument.endswith("monitor.py") for argument in arguments)
        if not is_monitor or not options.get("--gcs-address", "").endswith(f":{port}"):
            continue
        if "--autoscaling-config" not in options:
            return {}
        with suppress(OSError, KeyError):
            path = Path(process.info["cwd"] or "", os.path.expanduser(options["--autoscaling-config"]))
            return _parse_node_types(yaml.safe_load(path.read_bytes()))
    return None


def _parse_node_types(config: dict[str, Any]) -> NodeTypes | None:
    """Return the node types in the autoscaler's `config`, or None if a worker type does not declare its CPUs."""
    cluster_limit = config.get("max_workers", 2)
    node_types = {}
    for name, node_type in config["available_node_types"].items():
        is_head = name == config["head_node_type"]
        worker_count = min(node_type.get("max_workers", 0 if is_head else cluster_limit), cluster_limit)
        resources = node_type.get("resources", {})
        if worker_count and "CPU" not in resources:
            return None
        node_types[name] = worker_count + is_head, resources
    return node_types


def describe_launch_failure() -> str:
    """Return a parenthetical clause that says why the autoscaler failed to start a node, or "" if it has not."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    with suppress(Exception):  # A cluster with the v1 autoscaler, or with none, has no status.
        for launch in get_cluster_status(ray.get_runtime_context().gcs_address, timeout=5).failed_launches:
            return f" (the autoscaler could not start a {launch.ray_node_type_name} node: {launch.details})"
    return ""


@contextmanager
def abort_on_interrupt(trainer: Any) -> Iterator[None]:
    """Abort the Ray Train `trainer` on Ctrl-C, and propagate the KeyboardInterrupt.

    Ray Train would replace the SIGINT handler permanently, exit with status 0, and leave its controller running.
    """
    import ray

    controllers: list[Any] = []
    trainer._register_sigint_handler = controllers.append
    try:
        yield
    except KeyboardInterrupt:
        for controller in controllers:  # A controller stops its workers, and then exits.
            with suppress(ray.exceptions.RayError):
                ray.get(controller.abort.remote(), timeout=ABORT_TIMEOUT_SECONDS)
        raise


def create_torch_config(directory: str, timeout_seconds: int) -> Any:
    """Return Ray Train's torch config. On an embedded Ray, the workers rendezvous through a file in `directory`.

    torch's default TCP rendezvous server would listen on every network interface.
    """
    import ray
    from ray.train.torch import config

    if not is_head_process():
        return config.TorchConfig(timeout_s=timeout_seconds)

    class FileRendezvousBackend(config._TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
            world_size = len(worker_group)
            url = f"file://{directory}/rendezvous"
            calls = [
                worker_group.execute_single_async(
                    rank, config._setup_torch_process_group, backend, rank, world_size, url, timeout_seconds
                )
                for rank in range(world_size)
            ]
            ray.get(calls)

    class FileRendezvousConfig(config.TorchConfig):
        backend_cls = property(lambda _: FileRendezvousBackend)

    return FileRendezvousConfig()
