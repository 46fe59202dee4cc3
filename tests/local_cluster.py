"""Ray clusters whose nodes are processes on this machine, and helpers for inspecting and killing those processes."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import yaml
from support import OFFLINE_ENVIRONMENT, TIMEOUT_SECONDS, find_free_port, wait_until

RAY_COMMAND_SCRIPT = """
import types, ray.scripts.scripts as cli
cli.ray_constants = types.SimpleNamespace(**vars(cli.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
cli.main()
"""
"""The `ray` command, patched to add a node although OFFLINE_ENVIRONMENT binds every server to loopback."""
HEALTH_CHECK_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 6,
}
"""With these settings, Ray detects a killed node in 3 s instead of 15 s or more."""
STARTUP_TIMEOUTS = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": str(TIMEOUT_SECONDS),
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(TIMEOUT_SECONDS),
    "RAY_raylet_start_wait_time_s": str(TIMEOUT_SECONDS),
}
"""With Ray's defaults of 30 to 60 s, the dashboard or a node fails to start on a busy machine."""
OBJECT_STORE_BYTES = 100_000_000


def list_process_tree(pid):
    """Return the process `pid` and its descendants, or an empty list if it has exited."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def get_command_line(process):
    """Return the command line of `process`, or "" if it has exited."""
    with contextlib.suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def filter_by_command_line(processes, text):
    """Return those of `processes` whose command line contains `text`."""
    return [process for process in processes if text in get_command_line(process)]


def kill_processes(processes):
    """Send SIGKILL to each of `processes` that is still running."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class LocalCluster:
    """A head with no CPUs, to which workers with one CPU each can be added. It uses token authentication.

    Ray's dashboard queries the cloud metadata address unless its home directory has a bootstrap config, so the cluster
    has a temporary home directory with one. `command_prefix` precedes the command that starts the head.
    """

    def __init__(self, host="127.0.0.1", command_prefix=(), **environment):
        self._temporary_directory = tempfile.TemporaryDirectory(dir="/tmp", prefix="ray", ignore_cleanup_errors=True)
        self.home_directory = Path(self._temporary_directory.name)
        (self.home_directory / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        port = find_free_port()
        dashboard_port = find_free_port()
        self.address = f"{host}:{port}"
        self.url = f"http://127.0.0.1:{dashboard_port}"
        self.nodes = []
        self._started_count = 0
        self.environment = {
            **os.environ,
            **OFFLINE_ENVIRONMENT,
            **STARTUP_TIMEOUTS,
            "HOME": str(self.home_directory),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": str(self.home_directory),
            "RAY_worker_niceness": "0",
            **environment,
        }
        head_options = [
            "--head",
            "--num-cpus=0",
            f"--port={port}",
            f"--dashboard-port={dashboard_port}",
            f"--ray-client-server-port={find_free_port()}",
            f"--system-config={json.dumps(HEALTH_CHECK_CONFIG)}",
            *self._prepare_head_options(),
        ]
        self.head = self._start_node(host, command_prefix, head_options)

    def _prepare_head_options(self):
        """Return further options for the head's `ray start`."""
        return []

    def add_node(self, host="127.0.0.1", command_prefix=()):
        """Start a worker node with one CPU on `host`, and wait until it has joined."""
        self.nodes.append(self._start_node(host, command_prefix, [f"--address={self.address}", "--num-cpus=1"]))

    def _start_node(self, host, command_prefix, options):
        self._started_count += 1
        log_path = self.home_directory / f"node{self._started_count}.log"
        command = [
            *command_prefix,
            *(sys.executable, "-u", "-c", RAY_COMMAND_SCRIPT, "start", "--block"),
            f"--node-ip-address={host}",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
            f"--dashboard-agent-listen-port={find_free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            *options,
        ]
        environment = self.environment | {"PYTHONUNBUFFERED": "1"}
        with log_path.open("w") as log:
            node = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=self.home_directory)
        wait_until(lambda: "Ray runtime started" in log_path.read_text() or node.poll() is not None)
        assert node.poll() is None, log_path.read_text()
        return node

    def list_worker_processes(self):
        """Return every process of every worker node."""
        return [process for node in self.nodes for process in list_process_tree(node.pid)]

    def kill_node(self, node):
        """Kill every process of `node`."""
        self.nodes.remove(node)
        kill_processes(list_process_tree(node.pid))
        node.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.nodes.append(self.head)
        for node in list(self.nodes):
            self.kill_node(node)
        self._temporary_directory.cleanup()


class AutoscalingCluster(LocalCluster):
    """A head with Ray's autoscaler, which may start `cpu_nodes` CPU nodes and `gpu_nodes` nodes that declare a GPU."""

    HEAD_NODE_ID = "f" * 51 + "00000"

    def __init__(self, cpu_nodes=2, gpu_nodes=0, gpu_labels=None):
        resources = {"CPU": 1, "object_store_memory": OBJECT_STORE_BYTES}
        self._node_types = {
            "ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0},
            "cpu": {"resources": resources, "max_workers": cpu_nodes},
            "gpu": {"resources": resources | {"GPU": 1}, "max_workers": gpu_nodes, "labels": gpu_labels or {}},
        }
        super().__init__(
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=self.HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=self.HEAD_NODE_ID,
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            AUTOSCALER_METRIC_PORT=str(find_free_port()),
        )

    def _prepare_head_options(self):
        """Write the autoscaler's config, and return the option that names it."""
        provider = {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "head_node_id": self.HEAD_NODE_ID,
            "gcs_address": self.address,
        }
        flags = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
        phases = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        config = {
            "cluster_name": "test",
            "max_workers": 8,
            "idle_timeout_minutes": 0.2,
            "upscaling_speed": 4.0,
            "provider": provider | dict.fromkeys(flags, True),
            "available_node_types": {name: node | {"node_config": {}} for name, node in self._node_types.items()},
            "head_node_type": "ray.head.default",
            "cluster_synced_files": [],
            **{f"{phase}_commands": [] for phase in phases},
            **{name: {} for name in ("auth", "docker", "file_mounts")},
        }
        path = self.home_directory / "autoscaler.yaml"
        path.write_text(yaml.safe_dump(config))
        return [f"--autoscaling-config={path}"]

    def count_worker_nodes(self):
        """Return the number of running raylets other than the head's."""
        command_lines = map(get_command_line, list_process_tree(self.head.pid))
        return sum("raylet/raylet " in line and "--head" not in line.split() for line in command_lines)

    def count_gpu_launches(self):
        """Return how many times the autoscaler has started GPU nodes."""
        log = (self.home_directory / "ray/session_latest/logs/monitor.log").read_text()
        return len(re.findall(r"Adding \d+ node\(s\) of type gpu", log))
