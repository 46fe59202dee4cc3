"""The interface between a container of named arrays and the logic that reads it as episodes."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sensorimotor.store.files import StoragePath

MAX_BLOCK_BYTES = 2_000_000_000
"""The limit on data that can only be decoded as a whole, such as one chunk of an array."""


@dataclass(frozen=True, slots=True)
class ArrayInfo:
    """The shape and dtype of a stored array, or the reason why it cannot be read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    problem: str = ""
    is_blocking: bool = False
    """Whether `problem` is an error if the array is a default observation. Otherwise the array is listed as unused."""

    @classmethod
    def from_problem(cls, problem: str, is_blocking: bool = False) -> ArrayInfo:
        """Describe an array that cannot be read because of `problem`."""
        return cls((), np.dtype(np.void), problem, is_blocking)

    @property
    def row_size(self) -> int:
        """The number of elements in one row."""
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        """The size of one row in bytes."""
        return self.row_size * self.dtype.itemsize


class ArrayTree(Protocol):
    """An open container whose arrays are addressed by slash-separated paths."""

    def list_arrays(self) -> dict[str, ArrayInfo]:
        """Return every array in the container, by its path without a leading slash."""

    def list_file_sizes(self) -> dict[StoragePath, int]:
        """Return the size in bytes of each file that holds data of the arrays that `list_arrays` has returned."""

    def read_rows(self, array_path: str, start: int, stop: int) -> np.ndarray:
        """Return the rows from `start` up to `stop` of an array, each possibly flattened. A scalar is one row."""

    def read_attributes(self, group_path: str, names: Collection[str]) -> dict[str, Any]:
        """Return those of the attributes `names` that a group has. The path of the root group is the empty string."""


TreeOpener = Callable[[StoragePath], AbstractContextManager[ArrayTree]]
"""A picklable function that opens the container at a path, and raises InputError if it cannot be read."""


@dataclass(frozen=True, slots=True)
class ArrayReference:
    """The location of one column's values: an array, or a part of one."""

    array_path: str
    info: ArrayInfo
    """The shape and dtype of the referenced part."""
    field: str | None = None
    """The field, if the array has a structured dtype."""
    episode_index: int | None = None
    """The index along axis 0, if the array's axes are (episodes, steps, ...)."""

    def read_rows(self, tree: ArrayTree, start: int, stop: int) -> np.ndarray:
        """Return the rows from `start` up to `stop` of the referenced part, from `tree`."""
        if self.episode_index is None:
            values = tree.read_rows(self.array_path, start, stop)
        else:
            values = tree.read_rows(self.array_path, self.episode_index, self.episode_index + 1)[0, start:stop]
        if self.field is not None:
            values = values[self.field]
        return values.reshape(len(values), *self.info.shape[1:])


ArrayReferences = Mapping[str, ArrayReference]
"""References by column name, which is the normalized path of an array within its episode group."""
