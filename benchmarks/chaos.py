"""Kill workers, nodes and drivers at random times, and compare each result with that of an undisturbed run.

    python benchmarks/chaos.py [--kills 50]
    unshare -n python benchmarks/chaos.py --namespaces      (as root, with iproute2)

Each run is disrupted once for each type of worker, while such a worker is busy, so that the kills cover all its stages.
With --namespaces, each worker node has its own network stack and /tmp, and the store is on a local S3 server.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from local_cluster import LocalCluster, filter_by_command_line, kill_processes, list_process_tree
from mock_s3 import MockS3Server
from support import (
    AWS_ENVIRONMENT,
    OFFLINE_ENVIRONMENT,
    TINY_PGA,
    format_overrides,
    list_stage_files,
    run_in_process,
    start_command,
)

from sensorimotor import open_run

EXPERIMENTS = [
    ("objects", {"source.steps": 6e6, "source.shard_steps": 1e5}),
    ("pga", TINY_PGA | {"method.updates": 100}),
    ("objects", {"source.steps": 2e6, "sweep.source.n_objects": [1, 2, 3, 4]}),
]
WORKER_TITLES = ("ray::SimulatorActor", "MapBatches", "ray::run_task", "RayTrainWorker", "ray::ImplicitFunc")
DRIVER_TIMEOUT_SECONDS = 1_800
TARGET_WEIGHTS = {"worker": 4, "node": 2, "driver": 1}
HEAD_ADDRESS = "10.77.0.1"


def run_shell(command):
    subprocess.run(command, shell=True, check=True)


def create_bridge():
    """Create the network bridge, with HEAD_ADDRESS, to which each node's namespace is attached."""
    run_shell(f"ip link set lo up && ip link add bridge type bridge && ip addr add {HEAD_ADDRESS}/24 dev bridge")
    run_shell("ip link set bridge up")


def create_namespace(number, exit_stack):
    """Create the namespace of the node `number`, and return its address and the command prefix that enters it."""
    name = f"sm{os.getpid()}-{number}"
    address = f"10.77.0.{number + 2}"
    run_shell(f"ip netns add {name} && ip link add v{number} type veth peer name eth0 netns {name}")
    exit_stack.callback(run_shell, f"ip netns delete {name}")
    run_shell(f"ip link set v{number} master bridge up && ip -n {name} addr add {address}/24 dev eth0")
    run_shell(f"ip -n {name} link set lo up && ip -n {name} link set eth0 up")
    script = 'cd / && mount -t tmpfs none /tmp && mkdir "$HOME"'
    script += ' && echo "provider: {type: local}" >"$HOME/ray_bootstrap_config.yaml" && exec "$@"'
    return address, ["ip", "netns", "exec", name, "env", "GLOO_SOCKET_IFNAME=eth0", "sh", "-c", script, "node"]


class FaultInjector:
    """Runs experiments on `cluster` while killing its processes. `add_node` replaces a killed node."""

    def __init__(self, cluster, add_node):
        self._cluster = cluster
        self._add_node = add_node
        self._generator = random.Random(0)
        self.kill_counts = Counter()

    def run_experiment(self, arguments):
        """Run the command `arguments` to completion, and restart its driver if that is killed."""
        remaining_titles = list(WORKER_TITLES)
        while True:
            driver = start_command(*arguments, "--address", self._cluster.address, env=self._cluster.environment)
            deadline = time.monotonic() + DRIVER_TIMEOUT_SECONDS
            while driver.poll() is None:
                if time.monotonic() > deadline:
                    driver.kill()
                    raise TimeoutError(driver.stdout.read())
                time.sleep(self._generator.uniform(0.5, 6))
                if driver.poll() is None:
                    self._disrupt_busy_worker(driver, remaining_titles)
            if driver.returncode != -signal.SIGKILL:
                assert driver.returncode == 0, driver.stdout.read()
                return

    def _disrupt_busy_worker(self, driver, remaining_titles):
        """If a worker has one of `remaining_titles`, remove that title, and kill the worker, its node or `driver`."""
        candidates = [
            (title, node, worker)
            for node in self._cluster.nodes
            for title in remaining_titles
            for worker in filter_by_command_line(list_process_tree(node.pid), title)
        ]
        if not candidates:
            return
        title, node, worker = self._generator.choice(candidates)
        remaining_titles.remove(title)
        (target,) = self._generator.choices(list(TARGET_WEIGHTS), TARGET_WEIGHTS.values())
        print(f"Killing a {target} during {title}.", flush=True)
        if target == "worker":
            kill_processes([worker])
        elif target == "node":
            self._cluster.kill_node(node)
            self._add_node()
        else:
            driver.kill()
        self.kill_counts[target] += 1


def run_experiments(injector, store, reference_store, kill_count):
    """Run EXPERIMENTS in turn until each has run and `kill_count` processes have been killed, and check each result."""
    for seed, (preset, overrides) in enumerate(itertools.cycle(EXPERIMENTS)):
        if injector.kill_counts.total() >= kill_count and seed >= len(EXPERIMENTS):
            return
        seeded_overrides = overrides | {"seed": seed}
        injector.run_experiment(["run", preset, *format_overrides(seeded_overrides), "--store", store])
        run = open_run(store=store)
        reference_run = run_in_process(preset, seeded_overrides, reference_store)
        for trial in range(len(reference_run.manifest["trials"])):
            assert list_stage_files(run, trial) == list_stage_files(reference_run, trial)
        print(f"{run.name} is identical to the undisturbed run. Kills so far: {dict(injector.kill_counts)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--namespaces", action="store_true")
    options = parser.parse_args()
    os.environ.update(AWS_ENVIRONMENT | OFFLINE_ENVIRONMENT)
    node_numbers = itertools.count()
    with ExitStack() as exit_stack:
        directory = exit_stack.enter_context(tempfile.TemporaryDirectory())
        if options.namespaces:
            create_bridge()
            s3_server = MockS3Server(HEAD_ADDRESS)
            s3_server.start()
            store = s3_server.create_bucket()
            cluster = exit_stack.enter_context(LocalCluster(HEAD_ADDRESS, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1"))
        else:
            store = f"{directory}/shared"
            cluster = exit_stack.enter_context(LocalCluster())

        def add_node():
            if options.namespaces:
                cluster.add_node(*create_namespace(next(node_numbers), exit_stack))
            else:
                cluster.add_node()

        add_node()
        add_node()
        run_experiments(FaultInjector(cluster, add_node), store, f"{directory}/reference", options.kills)


if __name__ == "__main__":
    main()
