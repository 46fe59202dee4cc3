"""Tensor operations for observations and actions that may have missing values."""

import torch
from torch import Tensor


def center_observation(observation: Tensor) -> Tensor:
    """Return an image rescaled from [0, 1] to [-2, 2]. A vector is already standardized and is returned unchanged."""
    return (4 * observation).sub_(2) if _is_image(observation) else observation


def compute_component_mask(observation: Tensor) -> Tensor:
    """Return 1 for each component of `observation` that is not NaN. An image has no NaN, and gives the scalar 1."""
    return observation.new_ones(()) if _is_image(observation) else 1 - observation.isnan().float()


def replace_nan_with_zero(observation: Tensor) -> Tensor:
    """Return `observation` with 0 for each NaN. An image has no NaN, and is not copied."""
    return observation if _is_image(observation) else observation.nan_to_num()


def align_mask(mask: Tensor, values: Tensor) -> Tensor:
    """Return `mask`, which covers the leading dimensions of `values`, reshaped to broadcast against `values`."""
    return mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim))


def append_missing_flag(actions: Tensor) -> Tensor:
    """Return (..., n) `actions` as (..., n + 1): NaN becomes 0, and the last column is 1 for an action with NaN."""
    is_missing = actions.sum(-1, keepdim=True).isnan()
    return torch.cat([actions.nan_to_num(), is_missing.float()], -1)


def forward_fill(initial: Tensor, values: Tensor, valid_mask: Tensor) -> Tensor:
    """Return `initial` followed by the (steps, ...) `values`, repeating the previous value where `valid_mask` is 0."""
    filled_steps = [initial]
    for value, is_valid in zip(values, valid_mask.bool(), strict=True):
        filled_steps.append(torch.where(is_valid, value, filled_steps[-1]))
    return torch.stack(filled_steps)


def _is_image(observation: Tensor) -> bool:
    return observation.ndim >= 4
