"""The interface through which a method that trains lets a search compare unfinished trials."""

import math
from collections.abc import Callable
from dataclasses import dataclass

RUNG_COUNT = 2
REDUCTION_FACTOR = 4
"""Each rung follows this many times the updates of the previous one, and about one trial in this many passes it."""


@dataclass(frozen=True)
class ValidationResult:
    """The `value` of the metric `name` for a partly trained model at `rung`, which counts from 0."""

    rung: int
    name: str
    value: float


@dataclass(frozen=True)
class ValidationRequest:
    """A request to call `report` at each rung. If the search stops the trial, that call raises an exception.

    The result is the metric `metric_name` if the method can estimate it during training. Otherwise it is an error of
    the method's choice, for which lower is better.
    """

    metric_name: str
    report: Callable[[ValidationResult], None]


def map_updates_to_rungs(max_updates: int) -> dict[int, int]:
    """Return the index of each rung by its update count, for a training run of `max_updates` updates."""
    return {math.ceil(max_updates / REDUCTION_FACTOR ** (RUNG_COUNT - rung)): rung for rung in range(RUNG_COUNT)}
