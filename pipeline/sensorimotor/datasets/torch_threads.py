"""The thread settings with which torch runs on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

DENORMAL_FLOAT = 1e-40


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch on one thread, with denormals flushed to zero, and restore both settings afterwards.

    The order of a threaded sum depends on the machine, and on a busy machine the threads only wait for each other.
    Denormal arithmetic is very slow.
    """
    thread_count = torch.get_num_threads()
    was_flushing_denormals = not torch.tensor(DENORMAL_FLOAT).mul(1).item()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(was_flushing_denormals)
