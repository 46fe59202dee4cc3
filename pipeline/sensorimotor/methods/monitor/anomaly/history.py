"""The part of scoring that has no fitted parameters: gap filling, and each step's recent context."""

from typing import NamedTuple

import torch
from torch import Tensor

from sensorimotor.methods.monitor.anomaly.scans import compute_ages, compute_ewma, fill_forward

CONTEXT_TIME_CONSTANTS = (4.0, 16.0)
MAX_HOLD_STEP_COUNT = 8
"""A missing signal keeps its last value for this many steps. After that it is unavailable."""
LINEAR_RANGE = 2.0
"""Values are compressed logarithmically beyond about this many units, so that one outlier cannot dominate a sum."""
MAX_MAGNITUDE = 1e4


class HistoryState(NamedTuple):
    """What `encode_history` carries from one block to the next."""

    step_count: Tensor  # (1,)
    last_values: Tensor  # (n,)
    gaps: Tensor  # (n,)
    context_averages: Tensor  # (scales, 2n): of the compressed values, and of their availability


class History(NamedTuple):
    """A block of signals, prepared for the predictors."""

    ages: Tensor  # (rows,): the step index in the episode
    values: Tensor  # (rows, n): the latest measurement, or 0 where unavailable
    gaps: Tensor  # (rows, n): steps since that measurement
    is_known: Tensor  # (rows, n): 1.0 where measured at this step
    is_available: Tensor  # (rows, n): 1.0 where measured in the last MAX_HOLD_STEP_COUNT steps of the episode
    context: Tensor  # (rows, 1 + scales, n): the compressed values and their moving averages, or 0 where unavailable


def compress_outliers(values: Tensor) -> Tensor:
    """Return asinh(values / LINEAR_RANGE), which is linear near 0 and logarithmic in the tails."""
    # This form is several times faster than torch.asinh, which is not vectorised.
    magnitudes = values.abs() / LINEAR_RANGE
    return values.sign() * (magnitudes + (magnitudes.square() + 1).sqrt()).log()


def create_history_state(signal_count: int) -> HistoryState:
    """Return the state before an episode's first step."""
    return HistoryState(
        step_count=torch.zeros(1),
        last_values=torch.zeros(signal_count),
        gaps=torch.zeros(signal_count),
        context_averages=torch.zeros(len(CONTEXT_TIME_CONSTANTS), 2 * signal_count),
    )


def encode_history(state: HistoryState, signals: Tensor, is_first: Tensor) -> tuple[HistoryState, History]:
    """Return the next state and the history of `signals` (rows, n), in which a non-finite value is missing."""
    ages = compute_ages(is_first, state.step_count)
    filled, gaps = fill_forward(signals, ages, state.last_values, state.gaps)
    is_available = (gaps <= ages[:, None].clamp(max=MAX_HOLD_STEP_COUNT)).float()
    values = filled.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE) * is_available
    compressed = compress_outliers(values)
    time_constants = torch.tensor(CONTEXT_TIME_CONSTANTS)
    averages = compute_ewma(torch.cat([compressed, is_available], 1), time_constants, ages, state.context_averages)
    sums, weights = averages.chunk(2, -1)
    means = sums / weights.clamp(min=1e-3) * is_available
    context = torch.stack([compressed, *means], 1)
    next_state = HistoryState(ages[-1:] + 1, filled[-1], gaps[-1], averages[:, -1])
    return next_state, History(ages, values, gaps, (gaps == 0).float(), is_available, context)
