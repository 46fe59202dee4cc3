"""The second level of Olier et al., §II-C: S, the discounted sum of the future changes of Z."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.layers import GaussianCoder, create_encoder
from sensorimotor.methods.pga.model.masking import align_mask, center_observation
from sensorimotor.methods.pga.model.structures import FilterTrace
from sensorimotor.methods.pga.settings import ModelSettings

SQUARED_LOSS_WEIGHT = 8


class SecondLevel(nn.Module):
    """The paper's φ^s. Its input is the first level's state or, with `s_input: senses`, the observations."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], feature_count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.uses_filter_state = settings.s_input == "state"
        if self.uses_filter_state:
            self.input_indices = []
            input_size = feature_count + settings.latent
        else:
            image_indices = [index for index, shape in enumerate(shapes) if len(shape) == 3]
            self.input_indices = image_indices or list(range(len(shapes)))
            input_size = len(self.input_indices) * settings.hidden
        self.encoders = nn.ModuleList(
            create_encoder(shapes[index], 1, settings.hidden, settings.vision) for index in self.input_indices
        )
        self.coder = GaussianCoder(input_size, settings.hidden, settings.latent, settings.state_floor)

    def forward(self, observations: Sequence[Tensor], trace: FilterTrace) -> Gaussian:
        """Return the (steps, batch, latent) distribution S_t ~ φ^s(X_t), or S_t ~ φ^s(F_t, Z_t) - Z_t."""
        if self.uses_filter_state:
            z = trace.z_mean.detach()
            future_z, std = self.coder(trace.features, z)
            return Gaussian(future_z - z, std)
        features = []
        for index, encoder in zip(self.input_indices, self.encoders, strict=True):
            values = observations[index]
            visible_values = values.nan_to_num() * align_mask(trace.visible_mask[..., index], values)
            encoding = encoder(center_observation(visible_values.flatten(0, 1)))
            features.append(encoding.unflatten(0, trace.z.shape[:2]))
        return self.coder(*features)


@torch.no_grad()
def compute_td_target(z: Tensor, s_target: Tensor, expert_mask: Tensor, gamma: float, td_lambda: float) -> Tensor:
    """Return the right-hand side of equation 4, ΔZ_t + γ S'_{t+1}, or its TD(λ) return if `td_lambda` is not 0.

    `z` and the target network's output `s_target` are (steps, batch, latent), and the result has one step fewer.
    The λ-return is truncated where the (steps - 1, batch, 1) `expert_mask` is false. The result has no gradient,
    because a gradient through ΔZ would train Z to be constant.
    """
    next_s = s_target[1:]
    target = z.diff(dim=0) + gamma * next_s
    if td_lambda:
        for step in reversed(range(len(target) - 1)):
            target[step] += gamma * td_lambda * expert_mask[step + 1] * (target[step + 1] - next_s[step])
    return target


def compute_td_loss(s: Gaussian, target: Tensor, expert_mask: Tensor, is_squared: bool) -> Tensor:
    """Return the mean of -log P(`target` | S_t), the second level's loss in §II-D.

    `s` is (steps, batch, latent), and `target` has one step fewer. Transitions where `expert_mask` is false are
    excluded, so that S does not learn to predict injected disturbances. With `is_squared`, each term is weighted by
    the variance of S, which gives the mean the gradient of a squared error.
    """
    s = Gaussian(s.mean[:-1], s.std[:-1])
    weight = SQUARED_LOSS_WEIGHT * s.std.detach().square() if is_squared else 1
    return (expert_mask * weight * s.compute_nll(target)).sum(-1).mean()
