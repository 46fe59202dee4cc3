"""The wrapper around every task on a worker. It checks that the store is shared, and returns the result or error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

from sensorimotor.cluster import workarounds
from sensorimotor.store.failures import make_picklable_error
from sensorimotor.store.lease import Lease


@dataclass(frozen=True)
class TaskOutcome:
    """The `value` that a task returned on the node `node_id`, or the `error` that it raised."""

    node_id: str
    value: Any = None
    error: Exception | None = None


def get_node_id() -> str:
    """Return the last 8 hexadecimal digits of the id of this process's Ray node."""
    return ray.get_runtime_context().get_node_id()[-8:]


def run_task(lease: Lease, work: Callable[..., Any], *arguments: Any) -> TaskOutcome:
    """Call `work(*arguments)` for the job that holds `lease`.

    An exception is returned as a value, because each of Ray's libraries would wrap it differently, and also log it.
    """
    try:
        workarounds.reset_deleted_working_directory()
        lease.check_visible()
        return TaskOutcome(get_node_id(), work(*arguments))
    except Exception as error:
        return TaskOutcome(get_node_id(), error=make_picklable_error(error))
    finally:
        pa.default_memory_pool().release_unused()  # An idle worker would otherwise retain the memory.
