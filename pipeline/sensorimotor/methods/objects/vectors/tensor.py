"""The transition tensor T of Le Hir et al., §2.2.1, stored sparsely as sorted integer keys with counts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from sensorimotor_actors.errors import InputError


class TensorCells(NamedTuple):
    """Non-zero cells of T, sorted by state, action and next state. Every field has shape (cells,).

    A partition of T that has one cell of a state has all cells of that state.
    """

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    transition_count: np.ndarray


TensorReader = Callable[[], Iterable[TensorCells]]
"""A function that starts a pass over T, which yields one partition at a time."""


@dataclass(frozen=True)
class KeyLayout:
    """The bit layout of a (state, action, next state) key. Keys have 32 bits if they fit, because those sort faster."""

    state_count: int
    action_count: int

    def __post_init__(self) -> None:
        if self.key_bits > 63:
            raise InputError(
                f"{self.state_count:,} states and {self.action_count:,} actions do not fit in a 63-bit key. Select "
                "fewer columns, or lower method.action_bins."
            )

    @property
    def state_bits(self) -> int:
        return (self.state_count - 1).bit_length()

    @property
    def action_bits(self) -> int:
        return (self.action_count - 1).bit_length()

    @property
    def key_bits(self) -> int:
        return 2 * self.state_bits + self.action_bits

    @property
    def dtype(self) -> type:
        return np.uint32 if self.key_bits <= 32 else np.int64

    def encode_transitions(self, states: np.ndarray, actions: np.ndarray, episodes: np.ndarray | None) -> np.ndarray:
        """Return one key per transition within an episode, from ids of shape (steps,).

        If `episodes` is None, all steps are one episode. Transitions with a negative (unknown) id are omitted.
        """
        keys: np.ndarray = np.empty(max(len(states) - 1, 0), self.dtype)
        _pack_keys(states, actions, self.state_bits, self.action_bits, keys)
        if min(states.min(), actions.min()) < 0:
            is_valid = (states[:-1] >= 0) & (actions[:-1] >= 0) & (states[1:] >= 0)
            return keys[is_valid if episodes is None else is_valid & (episodes[1:] == episodes[:-1])]
        return keys if episodes is None else keys[episodes[1:] == episodes[:-1]]

    def partition_keys(
        self, key_arrays: Sequence[np.ndarray], state_partitions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return all keys grouped by `state_partitions[state]`, and the groups' offsets, of shape (partitions + 1,)."""
        shift = self.state_bits + self.action_bits
        sizes = np.zeros(state_partitions.max() + 1, np.int64)
        for keys in key_arrays:
            _add_partition_sizes(keys, shift, state_partitions, sizes)
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        grouped_keys: np.ndarray = np.empty(offsets[-1], self.dtype)
        cursors = offsets[:-1].copy()
        for keys in key_arrays:
            _scatter_keys(keys, shift, state_partitions, cursors, grouped_keys)
        return grouped_keys, offsets

    def count_transitions(self, key_arrays: Sequence[np.ndarray]) -> TensorCells:
        """Return the cells of T (§2.2.1): the number of occurrences of each distinct key in `key_arrays`."""
        keys = np.concatenate(key_arrays)
        keys.sort()
        distinct_keys, counts = _run_length_encode(keys)
        state, action, next_state = _unpack_keys(distinct_keys, self.state_bits, self.action_bits)
        return TensorCells(state, action, next_state, counts)


def assign_state_partitions(frequencies: np.ndarray, partition_count: int) -> np.ndarray:
    """Return each state's partition: at most `partition_count` ranges of states with similar total `frequencies`."""
    preceding_counts = np.cumsum(frequencies) - frequencies
    partitions = (preceding_counts / frequencies.sum() * partition_count).astype(int)
    return np.unique(partitions, return_inverse=True)[1].astype(np.uint32)


@njit(cache=True, nogil=True)
def _pack_keys(states: np.ndarray, actions: np.ndarray, state_bits: int, action_bits: int, keys: np.ndarray) -> None:
    for step in range(len(keys)):
        keys[step] = ((np.int64(states[step]) << action_bits | actions[step]) << state_bits) | states[step + 1]


@njit(cache=True, nogil=True)
def _unpack_keys(keys: np.ndarray, state_bits: int, action_bits: int) -> np.ndarray:
    """Return the states, actions and next states of `keys`, as an array of shape (3, keys)."""
    fields = np.empty((3, len(keys)), np.int32)
    for index in range(len(keys)):
        key = np.int64(keys[index])
        fields[0, index] = key >> (state_bits + action_bits)
        fields[1, index] = (key >> state_bits) & ((1 << action_bits) - 1)
        fields[2, index] = key & ((1 << state_bits) - 1)
    return fields


@njit(cache=True, nogil=True)
def _add_partition_sizes(keys: np.ndarray, shift: int, state_partitions: np.ndarray, sizes: np.ndarray) -> None:
    for key in keys:
        sizes[state_partitions[np.uint64(key >> shift)]] += 1


@njit(cache=True, nogil=True)
def _scatter_keys(
    keys: np.ndarray, shift: int, state_partitions: np.ndarray, cursors: np.ndarray, output: np.ndarray
) -> None:
    """Write each of `keys` into `output` at its partition's entry in `cursors`, and advance that cursor."""
    for key in keys:
        partition = state_partitions[np.uint64(key >> shift)]
        output[np.uint64(cursors[partition])] = key
        cursors[partition] += 1


@njit(cache=True, nogil=True)
def _run_length_encode(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of the sorted array `keys`, which is overwritten, and their counts.

    The loop is branchless, because run lengths are too irregular for branch prediction.
    """
    counts = np.empty(len(keys), np.int64)
    run_index = -1
    run_length = 0
    previous_key = np.int64(-1)
    for index in range(len(keys)):
        key = np.int64(keys[index])
        is_new = key != previous_key
        run_index += is_new
        run_length = run_length * (1 - is_new) + 1
        keys[np.uint64(run_index)] = key
        counts[np.uint64(run_index)] = run_length
        previous_key = key
    return keys[: run_index + 1], counts[: run_index + 1]
