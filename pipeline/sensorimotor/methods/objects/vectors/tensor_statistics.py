"""Statistics that are computed on one partition of the transition tensor at a time, to bound memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from sensorimotor.methods.objects.evidence import PairStatistics
from sensorimotor.methods.objects.vectors.tensor import TensorCells

# The columns of the accumulator in `_compute_pair_rows`, which are the last five fields of PairStatistics.
TRANSITION_COUNT, MODAL_COUNT, TRIAL_COUNT, REPEAT_COUNT, RETRY_COUNT = range(5)


class ModalTransitions(NamedTuple):
    """The most frequent next state of each state and action: T as a predictive model (Le Hir et al., §2.2.4).

    Every field has shape (rows,).
    """

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    transition_count: np.ndarray  # times that `next_state` followed
    trial_count: np.ndarray  # times that `action` was taken in `state`
    runner_up_count: np.ndarray  # times that the second most frequent next state followed

    @property
    def probability(self) -> np.ndarray:
        """The probability of `next_state`, with add-one smoothing so that a single observation does not give 1."""
        return self.transition_count / (self.trial_count + 1)


def concatenate_partitions[Statistics: (PairStatistics, ModalTransitions)](
    partitions: Sequence[Statistics],
) -> Statistics:
    """Return the field-wise concatenation of the statistics of several tensor `partitions`."""
    return type(partitions[0])(*map(np.concatenate, zip(*partitions, strict=True)))


def compute_pair_statistics(cells: TensorCells, state_count: int) -> PairStatistics:
    """Return the statistics of every pair of different states that has at least two transitions in `cells`."""
    return PairStatistics(*_compute_pair_rows(*cells, state_count).T)


def compute_modal_transitions(cells: TensorCells, frequencies: np.ndarray, is_member: np.ndarray) -> ModalTransitions:
    """Return the most frequent next state of each state and action in `cells`. State `frequencies` break ties.

    A transition that occurred once is included only if `is_member` (states,) is true for both of its states.
    Elsewhere such transitions are noise, and their number grows with the number of steps.
    """
    return ModalTransitions(*_compute_modal_rows(*cells, frequencies, is_member).T)


def count_internal_transitions(cells: TensorCells, labels: np.ndarray, group_count: int) -> np.ndarray:
    """Return the number of transitions that start and end in each group. `labels` is each state's group, or -1."""
    source_labels = labels[cells.state]
    is_internal = (source_labels >= 0) & (source_labels == labels[cells.next_state])
    return np.bincount(source_labels[is_internal], cells.transition_count[is_internal], group_count)


@njit(cache=True, nogil=True)
def _compute_pair_rows(
    states: np.ndarray, actions: np.ndarray, next_states: np.ndarray, counts: np.ndarray, state_count: int
) -> np.ndarray:
    """Return the fields of PairStatistics as the columns of a (pairs, 8) array, from the fields of TensorCells."""
    rows = np.empty((min(len(states), counts.sum() // 2), 8), np.int64)
    row_count = 0
    accumulator = np.zeros((state_count, 5), np.int64)  # one row per next state of the current state
    targets = np.empty(state_count, np.int64)  # the rows of `accumulator` that are in use
    start = 0
    while start < len(states):
        source = states[start]
        visit_count = 0
        target_count = 0
        while start < len(states) and states[start] == source:
            stop = _find_action_end(states, actions, start)
            trial_count = counts[start:stop].sum()
            for cell in range(start, stop):
                target = next_states[cell]
                count = counts[cell]
                if accumulator[target, TRANSITION_COUNT] == 0:
                    targets[target_count] = target
                    target_count += 1
                accumulator[target, TRANSITION_COUNT] += count
                # Ties go to the rarer action, so that the result does not depend on the action ids.
                modal_count = accumulator[target, MODAL_COUNT]
                if count > modal_count or (count == modal_count and trial_count < accumulator[target, TRIAL_COUNT]):
                    accumulator[target, MODAL_COUNT] = count
                    accumulator[target, TRIAL_COUNT] = trial_count
                accumulator[target, REPEAT_COUNT] += count * (count - 1)
                accumulator[target, RETRY_COUNT] += count * (trial_count - 1)
            visit_count += trial_count
            start = stop
        for target in targets[:target_count]:
            if accumulator[target, TRANSITION_COUNT] >= 2 and target != source:
                rows[row_count, :3] = np.int64(source), target, visit_count
                rows[row_count, 3:] = accumulator[target]
                row_count += 1
            for column in range(5):
                accumulator[target, column] = 0
    return rows[:row_count].copy()


@njit(inline="always")
def _find_action_end(states: np.ndarray, actions: np.ndarray, start: int) -> int:
    """Return the end (exclusive) of the run of cells that have the state and the action of the cell at `start`."""
    stop = start + 1
    while stop < len(states) and states[stop] == states[start] and actions[stop] == actions[start]:
        stop += 1
    return stop


@njit(cache=True, nogil=True)
def _compute_modal_rows(
    states: np.ndarray,
    actions: np.ndarray,
    next_states: np.ndarray,
    counts: np.ndarray,
    frequencies: np.ndarray,
    is_member: np.ndarray,
) -> np.ndarray:
    """Return the fields of ModalTransitions as the columns of a (rows, 6) array, from the fields of TensorCells."""
    rows = np.empty((len(states), 6), np.int64)
    row_count = 0
    start = 0
    while start < len(states):
        stop = _find_action_end(states, actions, start)
        trial_count = counts[start]
        mode = start
        runner_up_count = 0
        for cell in range(start + 1, stop):
            trial_count += counts[cell]
            runner_up_count = max(runner_up_count, min(counts[cell], counts[mode]))
            if (counts[cell], frequencies[next_states[cell]]) > (counts[mode], frequencies[next_states[mode]]):
                mode = cell
        if counts[mode] >= 2 or (is_member[states[mode]] and is_member[next_states[mode]]):
            rows[row_count, :3] = states[mode], actions[mode], next_states[mode]
            rows[row_count, 3:] = counts[mode], trial_count, runner_up_count
            row_count += 1
        start = stop
    return rows[:row_count].copy()
