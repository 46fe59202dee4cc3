"""The tensor records that the parts of the PGA exchange.

Sequences have the shape (steps, batch, ...), and values are normalized. An "observation" is one entry of
`Spec.senses`, such as a camera or a vector of joint angles.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class TrainingBatch(NamedTuple):
    """A batch of training windows."""

    observations: list[Tensor]  # NaN marks a missing component
    recorded_mask: Tensor  # (steps, batch, observations): 1 where the observation was recorded
    visible_mask: Tensor  # `recorded_mask` without the observations that are masked from the network
    actions: Tensor  # the paper's U_t, which led to the observations at step t; NaN where it is masked or missing
    labels: Tensor  # the action to imitate after each step
    label_mask: Tensor  # (steps, batch): 0 where the label is missing
    noise: Tensor  # (steps, batch, 2, latent): standard normal noise for the prior's and the posterior's samples


class FilterState(NamedTuple):
    """The recurrent state of the first level. It is all zeros before an episode."""

    z: Tensor  # (batch, latent)
    features: Tensor  # (batch, features)
    valid_mask: Tensor  # (batch, observations): 1 where `observations` holds the value of the previous step
    observations: list[Tensor]  # the latest value of each observation


class FilterTrace(NamedTuple):
    """The outputs of the first level along a sequence."""

    z: Tensor  # (..., latent): a posterior sample in training, and the posterior mean otherwise
    z_mean: Tensor  # (..., latent)
    features: Tensor  # (..., features): the encoded observations that the update network received
    visible_mask: Tensor  # (..., observations)


class PredictionErrors(NamedTuple):
    """The prediction errors of the first level along a sequence."""

    kl_divergence: Tensor  # (...): of the posterior of Z from its prior
    nll: Tensor  # (..., observations): the negative log-likelihood, summed over an observation's components
    energy: Tensor  # (..., observations): the mean square of the precision-weighted error
    mse: Tensor  # (..., observations): the mean squared error; NaN where there is no prediction, and 0 in training
    feature_mse: Tensor  # (...): the mean squared error of the predicted features; 0 with `error: senses`


class NetworkOutput(NamedTuple):
    """The outputs of a trained network for each step of a sequence."""

    z: Tensor  # (..., latent)
    s: Tensor  # (..., latent)
    energy: Tensor  # (...): the maximum of `PredictionErrors.energy` over the observations
    squared_errors: Tensor  # (..., observations): `PredictionErrors.mse`
    action: Tensor  # (..., action features): the next action, or the logits of a discrete action


def create_zero_state(
    shapes: Sequence[tuple[int, ...]], batch_size: int, latent_size: int, feature_count: int, device: torch.device
) -> FilterState:
    """Return the state before an episode, for observations whose `shapes` are (components,) or (height, width, 3)."""
    observations = []
    for shape in shapes:
        zeros = torch.zeros(batch_size, *shape, device=device)
        observations.append(zeros if len(shape) == 1 else zeros.movedim(-1, -3))
    return FilterState(
        z=torch.zeros(batch_size, latent_size, device=device),
        features=torch.zeros(batch_size, feature_count, device=device),
        valid_mask=torch.zeros(batch_size, len(shapes), device=device),
        observations=observations,
    )
