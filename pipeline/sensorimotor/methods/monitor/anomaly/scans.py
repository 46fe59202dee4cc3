"""Causal recurrences over a block of rows. Each gives the same result for any block size, down to one row.

A block holds consecutive steps of any number of episodes. `ages` (rows,) is each row's step index in its episode, so a
recurrence restarts wherever the age is 0.
"""

import torch
from torch import Tensor
from torch.nn import functional

CHUNK_ROW_COUNT = 32
MIN_LOG_WEIGHT = -30.0
"""Weights are clamped to the exponential of this value, because denormal floats are slow."""


def find_latest_index(mask: Tensor) -> Tensor:
    """Return, for each position along axis 0, the latest index at which `mask` is true, or -1 if there is none."""
    indices = torch.arange(len(mask)).reshape(-1, *[1] * (mask.ndim - 1))
    candidates = torch.where(mask, indices, -1)
    if len(mask) == 1:
        # ONNX has no cumulative maximum, and an exported single step needs none.
        return candidates
    return candidates.cummax(0).values


def compute_ages(is_first: Tensor, previous_step_count: Tensor) -> Tensor:
    """Return each row's step index in its episode, (rows,), given `previous_step_count` steps before the block."""
    indices = torch.arange(len(is_first))
    start_indices = find_latest_index(is_first)
    return torch.where(start_indices >= 0, (indices - start_indices).float(), indices + previous_step_count)


def fill_forward(values: Tensor, ages: Tensor, last_values: Tensor, last_gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Replace each non-finite entry of `values` (rows, n) by the latest finite one.

    `last_values` and `last_gaps` (n,) are the results for the row before the block. Returns the filled values and the
    gaps: the number of steps since each value was measured. A gap above the row's age means that the episode has no
    measurement yet, and the filled value is then meaningless.
    """
    is_known = values.isfinite()
    if len(values) > 1 and is_known.all():
        return values, torch.zeros_like(values)
    indices = torch.arange(len(values))[:, None]
    known_indices = find_latest_index(is_known)
    is_in_block = known_indices >= 0
    filled = torch.where(is_in_block, values.gather(0, known_indices.clamp(min=0)), last_values)
    gaps = torch.where(is_in_block, (indices - known_indices).float(), indices + 1 + last_gaps)
    return filled, gaps.minimum(ages[:, None] + 1)


def compute_ewma(values: Tensor, time_constants: Tensor, ages: Tensor, last_averages: Tensor) -> Tensor:
    """Return the exponentially weighted moving averages (EWMAs) of `values` (rows, n), as (scales, rows, n).

    `time_constants` (scales,) are in steps, and `last_averages` (scales, n) is the result for the row before the block.
    Each average starts from zero in each episode.
    """
    rates = 1 / time_constants[:, None, None]
    return _scan_decay(values * rates, (1 - rates).log(), ages, last_averages[:, None])


def compute_total_weight(step_counts: Tensor, time_constants: Tensor) -> Tensor:
    """Return the EWMA of a constant 1 after `step_counts` steps. The arguments broadcast against each other."""
    return 1 - (step_counts * (1 - 1 / time_constants).log()).clamp(min=MIN_LOG_WEIGHT).exp()


def _scan_decay(inputs: Tensor, log_decays: Tensor, ages: Tensor, initial: Tensor) -> Tensor:
    """Solve y[t] = decay * y[t - 1] + inputs[t] along axis 1, where `initial` (scales, 1, n) is y[-1].

    Each chunk of rows is one matrix product. The chunks' last rows follow a recurrence of the same form.
    """
    scale_count, row_count, column_count = inputs.shape
    chunk_length = min(row_count, CHUNK_ROW_COUNT)
    padding = -row_count % chunk_length
    if padding:
        inputs = functional.pad(inputs, (0, 0, 0, padding))
        ages = functional.pad(ages, (0, padding))
    chunks = inputs.reshape(scale_count, -1, chunk_length, column_count)
    chunk_ages = ages.reshape(-1, chunk_length, 1)

    # Column 0 of the weights applies to the row before the chunk.
    lags = (torch.arange(chunk_length)[:, None] - torch.arange(-1, chunk_length)).float()
    decays = (log_decays * lags.clamp(min=0)).clamp(min=MIN_LOG_WEIGHT).exp() * (lags >= 0)
    weights = decays[:, None] * (lags <= chunk_ages)
    sums = weights[..., 1:] @ chunks
    initial_values = initial
    if row_count > chunk_length:
        end_ages = (chunk_ages[:-1, -1, 0] / chunk_length).floor()
        chunk_ends = _scan_decay(sums[:, :-1, -1], log_decays * chunk_length, end_ages, initial)
        initial_values = torch.cat([initial, chunk_ends], 1)
    sums = sums.addcmul(weights[..., :1], initial_values[:, :, None])
    return sums.reshape(scale_count, -1, column_count)[:, :row_count]
