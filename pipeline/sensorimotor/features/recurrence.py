"""First-order linear recurrences over rows, computed for a whole block at once."""

import torch
from torch import Tensor


def scan_linear_recurrence(decay: Tensor, increment: Tensor, initial: Tensor) -> Tensor:
    """Return y, where y[t] = decay[t] * y[t - 1] + increment[t] along axis 0 and y[-1] is `initial`.

    It is a parallel prefix scan. For a single row it has no loop, so that case can be exported to ONNX.
    """
    totals = torch.cat([increment[:1] + decay[:1] * initial, increment[1:]])
    stride = 1
    while stride < len(totals):
        totals[stride:] += decay[stride:] * totals[:-stride]
        decay = torch.cat([decay[:stride], decay[stride:] * decay[:-stride]])
        stride *= 2
    return totals


def shift_rows(values: Tensor, previous_row: Tensor) -> Tensor:
    """Return the predecessor of each row of `values`, where `previous_row` precedes the first."""
    return torch.cat([previous_row[None], values[:-1]])
