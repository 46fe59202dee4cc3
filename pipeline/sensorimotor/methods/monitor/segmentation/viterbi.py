"""The Viterbi algorithm for a hidden Markov model in which every change of state has the same cost."""

import math

import numpy as np


def decode_states(log_likelihoods: np.ndarray, switch_costs: np.ndarray) -> np.ndarray:
    """Return the (steps,) path that maximises the sum of the (steps, states) `log_likelihoods`, less its costs.

    `switch_costs[step]` is the cost of a change of state between `step - 1` and `step`, in nats.
    """
    step_count = len(log_likelihoods)
    totals = _compute_totals(log_likelihoods, switch_costs)
    best_states = totals.argmax(axis=1)

    # A state is entered at a step if switching from the best state scores at least as much as staying.
    is_entered = totals[:-1] <= -switch_costs[1:, None]
    entry_steps = np.zeros(totals.shape, np.int32)
    np.multiply(is_entered, np.arange(1, step_count, dtype=np.int32)[:, None], out=entry_steps[1:])
    np.maximum.accumulate(entry_steps, axis=0, out=entry_steps)

    path = np.empty(step_count, np.int64)
    stop = step_count
    while stop:
        state = best_states[stop - 1]
        start = entry_steps[stop - 1, state]
        path[start:stop] = state
        stop = start
    return path


def _compute_totals(log_likelihoods: np.ndarray, switch_costs: np.ndarray) -> np.ndarray:
    """Return the (steps, states) score of the best path to each state, relative to the best state of that step.

    A Python loop over all steps is slow, and so is importing a compiler. The recursion is linear in the max-plus
    semiring, so it runs as a parallel scan over chunks of steps, with three loops of about sqrt(steps) iterations.
    """
    step_count, state_count = log_likelihoods.shape
    chunk_length = math.isqrt(step_count) + 1
    chunk_count = step_count // chunk_length + 1
    totals = _split_into_chunks(log_likelihoods, chunk_count, chunk_length)
    chunk_costs = _split_into_chunks(switch_costs[:, None], chunk_count, chunk_length)

    # `transfers[end, start, chunk]` scores the best path through a chunk from state `start` to state `end`.
    identity = np.where(np.eye(state_count), 0, -np.inf)
    transfers = np.repeat(identity[:, :, None], chunk_count, axis=2)
    for emissions, costs in zip(totals, chunk_costs, strict=True):
        np.maximum(transfers, np.maximum.reduce(transfers) - costs, out=transfers)
        transfers += emissions[:, None]

    scores = np.zeros((state_count, chunk_count))
    for chunk in range(chunk_count - 1):
        scores[:, chunk + 1] = np.maximum.reduce(transfers[:, :, chunk] + scores[:, chunk], axis=1)
    scores -= scores.max(axis=0)

    for step_totals, costs in zip(totals, chunk_costs, strict=True):
        step_totals += np.maximum(scores, -costs)
        step_totals -= np.maximum.reduce(step_totals)
        scores = step_totals
    return totals.transpose(2, 0, 1).reshape(-1, state_count)[:step_count]


def _split_into_chunks(rows: np.ndarray, chunk_count: int, chunk_length: int) -> np.ndarray:
    """Return a copy of the (steps, columns) `rows` as (`chunk_length`, columns, `chunk_count`), padded with zeros."""
    padded = np.zeros((chunk_count * chunk_length, rows.shape[1]))
    padded[: len(rows)] = rows
    return padded.reshape(chunk_count, chunk_length, -1).transpose(1, 2, 0).copy()
