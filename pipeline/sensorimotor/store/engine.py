"""The `Engine` interface, through which a stage runs its work, and its single-process implementation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from threadpoolctl import threadpool_limits

from sensorimotor.store.isolation import map_in_subprocess
from sensorimotor.store.progress import StatusCallback
from sensorimotor.store.validation import ValidationRequest


@dataclass(frozen=True)
class TrainingContext:
    """A training worker's rank in its process group, its torch device, and its progress callback."""

    rank: int
    world_size: int
    device: str
    report: StatusCallback  # Every worker must call it at the same updates, because Ray Train uses it as a barrier.
    validation: ValidationRequest | None = None  # A search sets it for a trial that it may stop early.


class Engine(Protocol):
    """Runs a stage's work. A `work` function may run more than once and on any node, so it must be idempotent."""

    @property
    def worker_count(self) -> int:
        """The number of parts into which a stage should split its work."""

    @property
    def device(self) -> str:
        """The type of torch device on which `train` and `call_on_device` run their work: `cpu` or `cuda`."""

    def map_on_actors[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item], fresh: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Call `work` on each of `items` in the actor pool, and yield (index, result) pairs in any order.

        With `fresh`, the processes are new and are not reused, so they import the current version of a user's code.
        """

    def map[Item, Result](self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """Call `work` on each of `items` with Ray Data, and yield (index, result) pairs in any order."""

    def call[Result](self, work: Callable[[], Result]) -> Result:
        """Call `work` on one worker and return its result, so that the driver does not load step data."""

    def call_on_device[Result](self, work: Callable[[str], Result]) -> Result:
        """Call `work(device)` on one worker that has that device, and return its result."""

    def call_in_background(self, work: Callable[[], object]) -> None:
        """Start `work` on an idle worker, if there is one. The next `call` waits for it and ignores its errors."""

    def train(self, work: Callable[[TrainingContext], None], max_workers: int, report_status: StatusCallback) -> None:
        """Call `work` on each of up to `max_workers` Ray Train workers, which share a torch process group."""

    def pop_node_ids(self) -> list[str]:
        """Return the ids of the nodes that have run work since the previous call."""


@dataclass(frozen=True)
class LocalEngine:
    """The `Engine` that runs all work sequentially without Ray: for a small run, and inside a sweep's trial."""

    device: str = "cpu"
    node_id: str = "local"
    worker_count: int = 1
    validation: ValidationRequest | None = None

    def map_on_actors[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item], fresh: bool = False
    ) -> Iterator[tuple[int, Result]]:
        return enumerate(map_in_subprocess(work, items)) if fresh else self.map(work, items)

    def map[Item, Result](self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        return enumerate(map(work, items))

    def call[Result](self, work: Callable[[], Result]) -> Result:
        # A Ray worker has one thread, and the thread count changes the rounding of a parallel sum.
        with threadpool_limits(1):
            return work()

    def call_on_device[Result](self, work: Callable[[str], Result]) -> Result:
        return self.call(partial(work, self.device))

    def call_in_background(self, work: Callable[[], object]) -> None:
        """Do nothing, because this engine has no idle worker."""

    def train(self, work: Callable[[TrainingContext], None], max_workers: int, report_status: StatusCallback) -> None:
        work(
            TrainingContext(rank=0, world_size=1, device=self.device, report=report_status, validation=self.validation)
        )

    def pop_node_ids(self) -> list[str]:
        return [self.node_id]


def split_into_batches[Item](items: Sequence[Item], batch_count: int) -> list[Sequence[Item]]:
    """Split `items` into at most `batch_count` non-empty contiguous slices, whose lengths differ by at most one."""
    batch_count = min(batch_count, len(items))
    return [
        items[len(items) * index // batch_count : len(items) * (index + 1) // batch_count]
        for index in range(batch_count)
    ]
