"""Determine how many workers a cluster can run, request them, and wait until they are available.

Ray does not report how far a cluster can scale. A stage therefore creates resource demand and waits, and an autoscaler
responds if there is one. Only a driver on the head node can read the autoscaler's config, and so fail early or request
fewer workers.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from sensorimotor.cluster import workarounds
from sensorimotor.experiment.config import Compute
from sensorimotor.store.stage import Stage
from sensorimotor_actors.errors import InputError

CPU_NODE_SELECTOR = {"reserved-for": "!gpu"}
"""Ray only prefers to keep CPU work off GPU nodes. This selector excludes nodes labelled `reserved-for: gpu`."""
RAY_RESOURCE_UNITS = 10_000
"""Ray counts each resource in whole multiples of the inverse of this."""
MAX_AUTOMATIC_WORKERS = 1_000
FIXED_CLUSTER_TIMEOUT_SECONDS = 60
"""The time to wait for a resource that no node has, on a cluster without an autoscaler."""
FIRST_LOG_DELAY_SECONDS = 3
LOG_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class WorkerResources:
    """The resources of one worker: a CPU, a node that matches `label_selector` and, if `gpu` is true, a GPU.

    `workers_per_gpu` such workers share that GPU.
    """

    gpu: bool
    label_selector: dict[str, str] = field(default_factory=dict)
    workers_per_gpu: int = 1

    @property
    def resource_name(self) -> str:
        """The Ray resource that limits the number of such workers."""
        return "GPU" if self.gpu else "CPU"

    @property
    def bundle(self) -> dict[str, float]:
        gpu_fraction = RAY_RESOURCE_UNITS // self.workers_per_gpu / RAY_RESOURCE_UNITS
        return {"CPU": 1, "GPU": gpu_fraction} if self.gpu else {"CPU": 1}

    @property
    def bundle_label_selector(self) -> list[dict[str, str]] | None:
        return [self.label_selector] if self.label_selector else None

    def create_placement_group(self) -> PlacementGroup:
        """Request the resources for one worker."""
        return placement_group([self.bundle], bundle_label_selector=self.bundle_label_selector)

    def count_slots(self) -> int:
        """Return how many such workers the live nodes can run, whether or not other work is using them."""
        nodes = [node for node in ray.nodes() if node["Alive"]]
        if self.label_selector:
            nodes = [node for node in nodes if node["Labels"].get("reserved-for") != "gpu"]
        return sum(self.count_node_slots(node["Resources"]) for node in nodes)

    def count_node_slots(self, node_resources: dict[str, float]) -> int:
        """Return how many such workers fit on a node with `node_resources`."""
        cpu_count = int(node_resources.get("CPU", 0))
        if not self.gpu:
            return cpu_count
        return min(cpu_count, int(node_resources.get("GPU", 0)) * self.workers_per_gpu)


class ClusterCapacity:
    """The workers that the connected cluster can provide, within the limits of the `compute` settings."""

    def __init__(self, compute: Compute, is_embedded: bool, log_message: Callable[[str], None]) -> None:
        """Raise InputError if the cluster is known to be unable to satisfy `compute`."""
        self.is_embedded = is_embedded
        self._compute = compute
        self._log_message = log_message
        self._node_types = {} if is_embedded else workarounds.read_autoscaler_node_types()
        self._unavailable_since: float | None = None
        self._next_log_time = 0.0
        self._next_check_time = 0.0
        cpu_node_resources = WorkerResources(gpu=False, label_selector=CPU_NODE_SELECTOR)
        has_only_gpu_nodes = bool(self._node_types) and not self._count_max_slots(cpu_node_resources)
        allows_gpu_nodes = is_embedded or (has_only_gpu_nodes and compute.gpu)
        self.cpu_resources = WorkerResources(gpu=False) if allows_gpu_nodes else cpu_node_resources
        self.training_resources = WorkerResources(gpu=True) if compute.gpu else self.cpu_resources
        self._check_settings()

    def get_trial_resources(self, stages: Iterable[Stage]) -> WorkerResources:
        """Return the resources of a sweep's trial that builds `stages`: part of a GPU only if one of them uses it."""
        if self._compute.gpu and any(stage.uses_gpu for stage in stages):
            return WorkerResources(gpu=True, workers_per_gpu=self._compute.trials_per_gpu)
        return self.cpu_resources

    def _check_settings(self) -> None:
        worker_limit = self._compute.workers
        if self.is_embedded and worker_limit != "auto" and worker_limit > self.cpu_resources.count_slots():
            raise InputError(
                f"compute.workers is {worker_limit}, but this machine has only {self.cpu_resources.count_slots()} CPUs"
            )
        for resources in (self.training_resources, self.cpu_resources):
            if (self.is_embedded or self._node_types) and not self.get_max_workers(resources):
                location = "on this machine" if self.is_embedded else "in the cluster, or on any node that it can add"
                gpu_setting = str(self._compute.gpu).lower()
                raise InputError(f"compute.gpu is {gpu_setting}, but there is no {resources.resource_name} {location}")

    @property
    def may_autoscale(self) -> bool:
        """False if the cluster is known to have no autoscaler. Nodes can still be added manually."""
        return self._node_types != {}

    def get_max_workers(self, resources: WorkerResources) -> int:
        """Return the maximum number of workers with `resources` to request.

        Requesting more CPUs than the CPU nodes have would make an autoscaler start GPU nodes.
        """
        worker_limit = MAX_AUTOMATIC_WORKERS if self._compute.workers == "auto" else self._compute.workers
        if self.is_embedded:
            return min(worker_limit, resources.count_slots())
        if self._node_types:
            return min(worker_limit, max(resources.count_slots(), self._count_max_slots(resources)))
        return worker_limit

    def _count_max_slots(self, resources: WorkerResources) -> int:
        """Return how many workers with `resources` fit when the autoscaler has started every node that it may."""
        total = 0
        for node_count, node_resources in (self._node_types or {}).values():
            if not resources.label_selector or not node_resources.get("GPU"):
                total += node_count * resources.count_node_slots(node_resources)
        return total

    def wait_for_workers(self, resources: WorkerResources, worker_count: int, grace_seconds: float = 0) -> int:
        """Request `worker_count` workers together, and return how many are available `grace_seconds` after the first.

        The reservations are released on return, so that the caller's tasks can take them.
        """
        worker_count = min(worker_count, self.get_max_workers(resources))
        if self.is_embedded:
            return worker_count
        start_time = time.monotonic()
        groups = [resources.create_placement_group() for _ in range(worker_count)]
        try:
            while not _wait_for_groups(groups, 1, timeout_seconds=1):
                self._check_timeout(resources, start_time)
            self._next_log_time = 0
            return _wait_for_groups(groups, worker_count, grace_seconds)
        finally:
            for group in groups:
                remove_placement_group(group)

    def check_availability(self, resources: WorkerResources) -> None:
        """Raise InputError once no node has had `resources` for the timeout. Call it often while tasks are pending."""
        now = time.monotonic()
        if self.is_embedded or now < self._next_check_time:
            return
        self._next_check_time = now + 1
        if resources.count_slots():
            self._unavailable_since = None
        else:
            self._unavailable_since = self._unavailable_since or now
            self._check_timeout(resources, self._unavailable_since)

    def _check_timeout(self, resources: WorkerResources, start_time: float) -> None:
        """Log why `resources` have been unavailable since `start_time`, or raise InputError after the timeout."""
        elapsed_seconds = time.monotonic() - start_time
        timeout_seconds = 60 * self._compute.wait_minutes
        name = resources.resource_name
        if resources.count_slots():
            cause = f"other work is using every {name}"
        elif self.may_autoscale:
            cause = f"no node has one yet{workarounds.describe_launch_failure()}"
        else:
            cause = "no node has one, and the cluster has no autoscaler"
            timeout_seconds = min(timeout_seconds, FIXED_CLUSTER_TIMEOUT_SECONDS)
        if elapsed_seconds > timeout_seconds:
            raise InputError(
                f"no {name} became available within {timeout_seconds:.0f} s: {cause}. Add a node, check `ray status`, "
                "or increase compute.wait_minutes; the same command then resumes."
            )
        if elapsed_seconds > FIRST_LOG_DELAY_SECONDS and time.monotonic() > self._next_log_time:
            self._next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
            remaining_seconds = math.ceil(timeout_seconds - elapsed_seconds)
            self._log_message(f"waiting for a {name} for up to {remaining_seconds} s: {cause}")


def is_ready(group: PlacementGroup) -> bool:
    """Return whether `group` has been scheduled. Unlike `PlacementGroup.ready`, this starts no worker process."""
    table: dict[str, Any] = ray.util.placement_group_table(group)
    return table["state"] == "CREATED"


def _wait_for_groups(groups: list[PlacementGroup], required_count: int, timeout_seconds: float) -> int:
    """Return how many of `groups` are ready, as soon as `required_count` are or after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while (ready_count := sum(map(is_ready, groups))) < required_count and time.monotonic() < deadline:
        time.sleep(0.05 + 0.001 * len(groups))
    return ready_count
