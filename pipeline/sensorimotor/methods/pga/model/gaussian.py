"""The diagonal Gaussian distribution that the PGA uses for its states and its predictions."""

from typing import NamedTuple

import torch
from torch import Tensor


class Gaussian(NamedTuple):
    """A Gaussian distribution with a diagonal covariance. `std` broadcasts to the shape of `mean`."""

    mean: Tensor
    std: Tensor

    def compute_nll(self, value: Tensor) -> Tensor:
        """Return the negative log-likelihood of each component of `value`, without the constant log(2π) / 2."""
        return 0.5 * ((value - self.mean) / self.std).square() + self.std.log()

    def compute_prediction_error(self, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the precision-weighted error ε = (μ - X) / σ of Olier et al., §II-B, and two summaries of it.

        `value` is X, of shape (batch, ...), and components where `mask` is 0 contribute nothing. The results are
        ε, of the shape of `value`; the (batch,) negative log-likelihood; and the (batch,) mean of ε², detached.
        """
        error = (self.mean - value) * (mask / self.std)
        energy = (error * error).flatten(1).mean(1)
        mean_log_std = (self.std.log() * mask).flatten(1).mean(1)
        nll = (0.5 * energy + mean_log_std) * value[0].numel()
        return error, nll, energy.detach()

    def compute_mse(self, value: Tensor, mask: Tensor) -> Tensor:
        """Return the (batch,) mean squared error of a (batch, ...) `value`, or NaN where the (batch,) `mask` is 0."""
        return (self.mean - value).square().flatten(1).mean(1).where(mask > 0, torch.nan)

    def compute_kl_divergence(self, prior: Gaussian) -> Tensor:
        """Return KL(self ‖ `prior`) for each component."""
        std_ratio = self.std / prior.std
        mean_distance = (self.mean - prior.mean) / prior.std
        return 0.5 * (std_ratio.square() + mean_distance.square() - 1) - std_ratio.log()

    def sample(self, noise: Tensor | None) -> Tensor:
        """Return the reparameterized sample μ + σ · `noise`, or μ if the standard normal `noise` is None."""
        return self.mean if noise is None else self.mean.addcmul(self.std, noise)
