"""The public types for writing a method. docs/extending.md describes how to use them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from sensorimotor_actors.episodes import Spec


@dataclass(frozen=True)
class Episode:
    """One uninterrupted sequence of steps. Axis 0 of each array is the step, and a missing number is NaN."""

    number: int
    """The value of `episode` in the `steps` table."""
    observations: Mapping[str, np.ndarray]
    """Each observation by name: (steps, components) numbers, or (steps, height, width, 3) uint8 images."""
    actions: np.ndarray
    """The action taken after each observation: (steps, components) floats, or for discrete actions (steps,) indices
    into `spec.action.names`, with -1 for a missing one. A source without actions has zero components."""
    times: np.ndarray | None = None
    """The (steps,) timestamps in seconds, if the source has a clock."""
    rewards: np.ndarray | None = None
    """The (steps,) reward for each action, if the source has rewards."""
    is_test: bool = False
    """Whether the source reserves this episode for testing. Of the built-in sources, only the robot does."""

    def __len__(self) -> int:
        return len(self.actions)


class Episodes(Protocol):
    """A source's episodes, without ground truth. Each iteration reads them again, one file at a time."""

    @property
    def spec(self) -> Spec:
        """The name, kind and shape of each observation in `spec.senses`, and the action space in `spec.action`."""

    def __iter__(self) -> Iterator[Episode]:
        """Yield the episodes in the order of the `steps` table."""


@dataclass(frozen=True)
class FitResult:
    """The output of `Method.fit`."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    """Numbers by name, for the `metrics` table and the report. A value that is not finite is omitted."""
    tables: Mapping[str, Any] = field(default_factory=dict)
    """Result tables by name. Each is a dict of columns, a pandas DataFrame or a pyarrow Table."""
    model: Any = None
    """Any picklable object, which `run.model()` returns."""


class Method(Protocol):
    """A learning method. Its constructor's keyword parameters are its settings, so a dataclass is enough."""

    def fit(self, episodes: Episodes, seed: int) -> FitResult:
        """Learn from `episodes`, and return the results. All randomness must derive from `seed`."""
