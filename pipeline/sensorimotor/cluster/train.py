"""Run data-parallel training on Ray Train.

The learner writes its own checkpoints to the store, because a checkpoint reported to Ray just before a crash can be
lost, and because a sweep's trials train without Ray Train. When a worker is lost or another becomes available, the
process group is restarted with as many workers as the cluster then provides.
"""

import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import ray
import ray.train
from ray.exceptions import RayError
from ray.train.torch import TorchTrainer
from ray.train.v2.api.config import FailureConfig, ScalingConfig
from ray.util.placement_group import PlacementGroup, remove_placement_group

from sensorimotor.cluster import workarounds
from sensorimotor.cluster.capacity import ClusterCapacity, WorkerResources, is_ready
from sensorimotor.cluster.remote import get_node_id
from sensorimotor.store.engine import TrainingContext
from sensorimotor.store.failures import USER_FACING_ERRORS, ProcessGroupError
from sensorimotor.store.lease import Lease, run_periodically
from sensorimotor.store.progress import StatusCallback, TaskStatus
from sensorimotor_actors.errors import MAX_WORKER_RESTARTS, InputError, WorkerError, create_worker_crash_error

COLLECTIVE_TIMEOUT_SECONDS = 300
"""The time that a worker waits for an unresponsive peer, which may still be loading its data."""
AUTOSCALING_GRACE_SECONDS = 30
FIXED_CLUSTER_GRACE_SECONDS = 3
GPU_ERROR_PATTERN = re.compile(
    r"doesn.t have NCCL built in|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|no GPUs found"
)
"""The errors that torch raises while Ray Train creates the process group, before the training function runs."""
STATUS_FILE = "status.json"
"""The file in the lease directory that holds the latest status of rank 0."""
RESTART_FILE = "regroup"
"""The file in the lease directory by which the driver tells rank 0 that a larger group can start."""
NODE_FILE_PREFIX = "node-"


def run_training(
    work: Callable[[TrainingContext], None],
    lease: Lease,
    capacity: ClusterCapacity,
    max_workers: int,
    report_status: StatusCallback,
) -> list[str]:
    """Run `work` on a group of up to `max_workers` workers until it completes, and return the ids of their nodes."""
    resources = capacity.training_resources
    grace_seconds = AUTOSCALING_GRACE_SECONDS if capacity.may_autoscale else FIXED_CLUSTER_GRACE_SECONDS
    crash_count = 0
    while True:
        lease.directory.delete_file(RESTART_FILE)
        world_size = capacity.wait_for_workers(resources, max_workers, grace_seconds)
        is_undersized = world_size < min(max_workers, capacity.get_max_workers(resources))
        monitor = _GroupMonitor(lease, resources, report_status, is_undersized)
        try:
            with run_periodically(1, monitor.poll_group):
                _run_group(work, lease, resources, world_size)
            file_names = lease.directory.list_file_sizes()
            return [name.removeprefix(NODE_FILE_PREFIX) for name in file_names if name.startswith(NODE_FILE_PREFIX)]
        except (ray.train.TrainingFailedError, RayError) as failure:
            _raise_unless_worker_lost(failure)
            if not monitor.has_requested_restart:
                crash_count += 1
            if crash_count > MAX_WORKER_RESTARTS:
                raise create_worker_crash_error("training", failure) from None
        finally:
            monitor.close()
        time.sleep(1)


def _raise_unless_worker_lost(failure: Exception) -> None:
    """Raise the cause of `failure` unless it is a lost worker, which is the only failure that a restart can fix."""
    if match := GPU_ERROR_PATTERN.search(str(failure)):
        raise InputError(f"compute.gpu is true, but torch cannot use this node's GPU: {match[0]}") from None
    for cause in getattr(failure, "worker_failures", {}).values():
        if isinstance(cause, USER_FACING_ERRORS):
            raise cause from None
        if not isinstance(cause, RayError | ProcessGroupError) and not hasattr(cause, "health_check_failure"):
            raise WorkerError(str(failure)) from None


class _GroupMonitor:
    """Runs on the driver. It forwards the group's status, and requests one more worker if the group `is_undersized`."""

    def __init__(
        self, lease: Lease, resources: WorkerResources, report_status: StatusCallback, is_undersized: bool
    ) -> None:
        self._directory = lease.directory
        self._resources = resources
        self._report_status = report_status
        self._is_undersized = is_undersized
        self._last_status: TaskStatus | None = None
        self._reservation: PlacementGroup | None = None
        self.has_requested_restart = False

    def poll_group(self) -> None:
        """Forward the latest status, and request a restart once another worker is available."""
        if not self._forward_status():
            return  # The group has not started, so a reservation would compete with it for resources.
        if self._is_undersized and self._reservation is None:
            self._reservation = self._resources.create_placement_group()
        if self._reservation and not self.has_requested_restart and is_ready(self._reservation):
            self.has_requested_restart = True
            self._directory.write_file(RESTART_FILE, b"")

    def close(self) -> None:
        """Release the reservation, and forward the final status."""
        if self._reservation:
            remove_placement_group(self._reservation)
        self._forward_status()
        self._directory.delete_file(STATUS_FILE)

    def _forward_status(self) -> bool:
        """Report the status of rank 0 if it has changed, and return whether there is one."""
        fields = self._directory.read_json(STATUS_FILE)
        if fields and TaskStatus(**fields) != self._last_status:
            self._last_status = TaskStatus(**fields)
            self._report_status(self._last_status)
        return bool(fields)


def _run_group(
    work: Callable[[TrainingContext], None], lease: Lease, resources: WorkerResources, world_size: int
) -> None:
    """Run `work` once on `world_size` workers, with Ray Train's own retries disabled."""
    scaling_config = ScalingConfig(
        num_workers=world_size,
        use_gpu=resources.gpu,
        resources_per_worker=resources.bundle,
        label_selector=resources.label_selector or None,
    )
    failure_config = FailureConfig(max_failures=0, controller_failure_limit=0)
    with tempfile.TemporaryDirectory() as directory, workarounds.suppress_ray_logging():
        trainer = TorchTrainer(
            partial(_run_worker, work, lease),
            torch_config=workarounds.create_torch_config(directory, COLLECTIVE_TIMEOUT_SECONDS),
            scaling_config=scaling_config,
            run_config=ray.train.RunConfig(name="model", storage_path=directory, failure_config=failure_config),
        )
        with workarounds.abort_on_interrupt(trainer):
            trainer.fit()


def _run_worker(work: Callable[[TrainingContext], None], lease: Lease) -> None:
    """Call `work` with this Ray Train worker's context. Rank 0 ends the group when the driver requests a restart."""
    lease.check_visible()
    lease.directory.write_file(NODE_FILE_PREFIX + get_node_id(), b"")
    ray_context = ray.train.get_context()
    rank = ray_context.get_world_rank()

    def report_status(status: TaskStatus) -> None:
        ray.train.report({"update": status.done, **status.metrics})
        if rank == 0:
            lease.directory.write_json(STATUS_FILE, asdict(status))
            if status.done < status.total and RESTART_FILE in lease.directory.list_file_sizes():
                raise ProcessGroupError("another worker can join the group")

    work(TrainingContext(rank, ray_context.get_world_size(), str(ray.train.torch.get_device()), report_status))
