"""Temporary seeding of torch's global random number generator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator with `seed`, and restore its state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
