"""The `Engine` that runs stages on Ray, with actors for simulation, Ray Data for mapping and Ray Train for training.

Ray's own retries are disabled: they are unlimited for a worker that runs out of memory, and do not name the input.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError

from sensorimotor.cluster import workarounds
from sensorimotor.cluster.capacity import ClusterCapacity, WorkerResources
from sensorimotor.cluster.remote import TaskOutcome, get_node_id, run_task
from sensorimotor.cluster.session import IDLE_ACTORS
from sensorimotor.store.engine import LocalEngine, TrainingContext
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.lease import Lease
from sensorimotor.store.progress import StatusCallback
from sensorimotor_actors import pool
from sensorimotor_actors.errors import MAX_WORKER_RESTARTS, create_worker_crash_error

if TYPE_CHECKING:
    from sensorimotor.cluster import train
else:
    train = import_lazily("sensorimotor.cluster.train")

MIN_AUTOSCALING_PARTS = 8

_remote_task = ray.remote(num_cpus=1, max_retries=0)(run_task)
# A process releases its GPU memory only when it exits.
_remote_gpu_task = ray.remote(num_cpus=1, num_gpus=1, max_retries=0, max_calls=1)(run_task)


class RayEngine:
    """Runs work for the job that holds `lease`, within `capacity`. `store.engine.Engine` documents its methods."""

    def __init__(self, capacity: ClusterCapacity, lease: Lease) -> None:
        self.capacity = capacity
        self.lease = lease
        self._resources = capacity.cpu_resources
        self._label_selector = capacity.cpu_resources.label_selector or None
        self._node_ids = set[str]()
        self._background_tasks: list[ray.ObjectRef] = []

    @property
    def worker_count(self) -> int:
        """On a cluster that may autoscale, twice its current size, so that work remains for the nodes that join."""
        slot_count = self._resources.count_slots()
        may_grow = self.capacity.may_autoscale or not slot_count
        part_count = max(2 * slot_count, MIN_AUTOSCALING_PARTS) if may_grow else slot_count
        return min(part_count, self.capacity.get_max_workers(self._resources))

    @property
    def device(self) -> str:
        return "cuda" if self.capacity.training_resources.gpu else "cpu"

    def map_on_actors[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item], fresh: bool = False
    ) -> Iterator[tuple[int, Result]]:
        if not items:
            return
        self.capacity.wait_for_workers(self._resources, len(items))
        outcomes = pool.map_on_actors(
            partial(run_task, self.lease, work),
            items,
            self.capacity.get_max_workers(self._resources),
            self._check_availability,
            None if fresh else IDLE_ACTORS.get(),
            runtime_env=workarounds.ACTOR_RUNTIME_ENV,
            label_selector=self._label_selector,
        )
        with closing(outcomes):  # Otherwise an exception's traceback would keep the actors alive.
            for index, outcome in outcomes:
                yield index, self._unwrap_outcome(outcome)

    def map[Item, Result](self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """If a worker crashes, the remaining items go to the actor pool, which counts the crashes of each item."""
        unfinished_indices = set(range(len(items)))
        with suppress(RayError):
            for index, outcome in self._map_with_ray_data(work, items):
                unfinished_indices.remove(index)
                yield index, self._unwrap_outcome(outcome)
        retry_indices = sorted(unfinished_indices)
        for position, result in self.map_on_actors(work, [items[index] for index in retry_indices], fresh=True):
            yield retry_indices[position], result

    def _map_with_ray_data[Item](
        self, work: Callable[[Item], Any], items: Sequence[Item]
    ) -> Iterator[tuple[int, TaskOutcome]]:
        """Map `work` with one block for each of `items`. A block holds only an index and a small result."""
        if not items:
            return
        import ray.data

        self.capacity.wait_for_workers(self._resources, len(items))
        concurrency = min(len(items), self.capacity.get_max_workers(self._resources))
        map_block = partial(_map_block, partial(run_task, self.lease, work), list(items))
        with (
            workarounds.suppress_ray_logging(),
            workarounds.fix_data_concurrency(concurrency, self._check_availability),
        ):
            indices = ray.data.from_items(
                [{"id": index} for index in range(len(items))], override_num_blocks=len(items)
            )
            workarounds.disable_data_budgets(indices.context)
            results = indices.map_batches(
                map_block,
                batch_size=None,
                batch_format="pyarrow",
                compute=ray.data.TaskPoolStrategy(size=concurrency),
                max_retries=0,
                label_selector=self._label_selector,
            )
            batch: Any
            for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for row in batch.to_pylist():
                    yield row["id"], pickle.loads(row["outcome"])

    def call[Result](self, work: Callable[[], Result]) -> Result:
        return self._call_on_worker(work, self._resources)

    def call_on_device[Result](self, work: Callable[[str], Result]) -> Result:
        """On an embedded Ray, GPU work runs in the driver, so that CUDA is initialized once for all stages."""
        if self.device == "cuda" and self.capacity.is_embedded:
            self._node_ids.add(get_node_id())
            return LocalEngine(self.device).call_on_device(work)
        return self._call_on_worker(partial(work, self.device), self.capacity.training_resources)

    def _call_on_worker[Result](self, work: Callable[[], Result], resources: WorkerResources) -> Result:
        """Call `work` in a task with `resources` after the background tasks, and again if its worker crashes."""
        while self._background_tasks:
            self._wait_for_task(self._background_tasks.pop(), self._resources)
        crash_count = 0
        while True:
            self.capacity.wait_for_workers(resources, 1)
            task = self._submit_task(work, resources)
            self._wait_for_task(task, resources)
            try:
                return self._unwrap_outcome(ray.get(task))
            except RayError as error:
                crash_count += 1
                if crash_count > MAX_WORKER_RESTARTS:
                    raise create_worker_crash_error("this stage's task", error) from None

    def call_in_background(self, work: Callable[[], object]) -> None:
        if min(self._resources.count_slots(), self.capacity.get_max_workers(self._resources)) > 1:
            self._background_tasks.append(self._submit_task(work, self._resources))

    def train(self, work: Callable[[TrainingContext], None], max_workers: int, report_status: StatusCallback) -> None:
        """A single worker on an embedded Ray trains in the driver, because Ray Train takes 10 s to start."""
        if self.device == "cuda":
            max_workers = min(max_workers, self.capacity.get_max_workers(self.capacity.training_resources))
        if max_workers == 1 and self.capacity.is_embedded:
            LocalEngine(self.device).train(work, max_workers, report_status)
            self._node_ids.add(get_node_id())
        else:
            self._node_ids.update(train.run_training(work, self.lease, self.capacity, max_workers, report_status))

    def pop_node_ids(self) -> list[str]:
        node_ids = sorted(self._node_ids)
        self._node_ids.clear()
        return node_ids

    def close(self) -> None:
        """Cancel the background tasks that are still running."""
        for task in self._background_tasks:
            if not _is_finished(task, timeout_seconds=0):
                ray.cancel(task, force=True)

    def _check_availability(self) -> None:
        self.capacity.check_availability(self._resources)

    def _submit_task(self, work: Callable[[], object], resources: WorkerResources) -> ray.ObjectRef:
        task = _remote_gpu_task if resources.gpu else _remote_task
        return task.options(label_selector=resources.label_selector or None).remote(self.lease, work)

    def _wait_for_task(self, task: ray.ObjectRef, resources: WorkerResources) -> None:
        """Wait for `task`, and cancel it only on an exception: Ray can crash if a task is cancelled as it completes."""
        try:
            while not _is_finished(task, timeout_seconds=1):
                self.capacity.check_availability(resources)
        except BaseException:
            ray.cancel(task, force=True)
            raise

    def _unwrap_outcome(self, outcome: TaskOutcome) -> Any:
        """Raise the error of `outcome`, or record its node and return its value."""
        if outcome.error:
            raise outcome.error
        self._node_ids.add(outcome.node_id)
        return outcome.value


def _is_finished(task: ray.ObjectRef, timeout_seconds: float) -> bool:
    finished_tasks, _ = ray.wait([task], timeout=timeout_seconds)
    return bool(finished_tasks)


def _map_block(work: Callable[[Any], TaskOutcome], items: list[Any], block: Any) -> Any:
    """Return the Arrow `block` of indices into `items`, with each item's pickled outcome as a further column."""
    outcomes = [pickle.dumps(work(items[index])) for index in block["id"].to_pylist()]
    return block.append_column("outcome", [outcomes])
