"""The generative model φ^X of Olier et al., §II-B: from the prior's state to the distribution of an observation.

Every decoder takes a (batch, input_size) `context` and the (batch, ...) `previous` value of its observation.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.layers import (
    DOWNSAMPLING_FACTOR,
    PAPER_CHANNEL_COUNTS,
    GaussianCoder,
    create_activation,
    create_mlp,
)
from sensorimotor.methods.pga.settings import ModelSettings

FLOW_GRID_SIZE = 8
FLOW_SCALE = 0.1


def create_decoder(shape: tuple[int, ...], input_size: int, settings: ModelSettings) -> nn.Module:
    """Return the decoder that `settings.predict` selects for an observation of the given `shape`."""
    predicts_change = settings.predict == "change"
    if len(shape) == 1:
        return VectorDecoder(shape[0], input_size, settings.hidden, settings.sense_floor, predicts_change)
    if predicts_change:
        return FlowDecoder(shape, input_size, settings.hidden, settings.sense_floor)
    return ImageDecoder(shape, input_size, settings.sense_floor)


def decode_autoregressively(decoder: nn.Module, contexts: Tensor, initial: Tensor) -> Tensor:
    """Return the decoder's means for (steps, batch, ...) `contexts`, feeding each mean back, starting at `initial`."""
    means = [initial]
    for context in contexts:
        means.append(decoder(context, means[-1]).mean)
    return torch.stack(means[1:])


class VectorDecoder(nn.Module):
    """The paper's φ^Xp, which predicts a vector or, with `predicts_change`, a residual on the previous vector."""

    def __init__(
        self, component_count: int, input_size: int, hidden_size: int, min_std: float, predicts_change: bool
    ) -> None:
        super().__init__()
        if predicts_change:
            input_size += component_count
        self.coder = GaussianCoder(input_size, hidden_size, component_count, min_std)
        self.skip_weight = nn.Parameter(torch.ones(component_count)) if predicts_change else None

    def forward(self, context: Tensor, previous: Tensor) -> Gaussian:
        """Return the distribution of the (batch, components) vector that follows `previous`."""
        if self.skip_weight is None:
            return self.coder(context)
        change, std = self.coder(context, previous)
        return Gaussian(self.skip_weight * previous + change, std)


class ImageDecoder(nn.Module):
    """The paper's φ^Xv: transposed convolutions with the channel counts of the paper's encoder in reverse order."""

    def __init__(self, shape: tuple[int, ...], input_size: int, min_std: float) -> None:
        super().__init__()
        self.min_std = min_std
        self.grid_shape = (shape[0] // DOWNSAMPLING_FACTOR, shape[1] // DOWNSAMPLING_FACTOR, PAPER_CHANNEL_COUNTS[-1])
        self.grid_projection = create_mlp(input_size, math.prod(self.grid_shape))
        self.layers = nn.Sequential()
        for input_channels, output_channels in pairwise(reversed(PAPER_CHANNEL_COUNTS)):
            upsampling = nn.ConvTranspose2d(input_channels, output_channels, 3, stride=2, padding=1, output_padding=1)
            self.layers.append(upsampling)
            self.layers.append(create_activation())
        self.layers.append(nn.Conv2d(PAPER_CHANNEL_COUNTS[0], 6, 3, padding=1))

    def forward(self, context: Tensor, previous: Tensor) -> Gaussian:
        """Return the distribution of a (batch, 3, height, width) image. `previous` is not used."""
        grid = self.grid_projection(context).view(-1, *self.grid_shape).permute(0, 3, 1, 2)
        mean, raw_std = self.layers(grid).chunk(2, 1)
        return Gaussian(mean + 0.5, functional.softplus(raw_std - 1) + self.min_std)


class FlowDecoder(nn.Module):
    """An image decoder that warps the previous image along a predicted low-resolution optical flow field.

    An error in the flow changes the image most at its edges, so the predicted std grows with the image gradient.
    """

    identity_grid: Tensor
    row_upsampling: Tensor
    column_upsampling: Tensor

    def __init__(self, shape: tuple[int, ...], input_size: int, hidden_size: int, min_std: float) -> None:
        super().__init__()
        self.min_std = min_std
        height, width, _ = shape
        output_layer = nn.Linear(hidden_size, 4 * FLOW_GRID_SIZE**2)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.layers = create_mlp(input_size, hidden_size).append(output_layer)
        identity_grid = functional.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False)
        self.register_buffer("identity_grid", identity_grid, persistent=False)
        self.register_buffer("row_upsampling", _create_upsampling_matrix(height), persistent=False)
        self.register_buffer("column_upsampling", _create_upsampling_matrix(width), persistent=False)

    def forward(self, context: Tensor, previous: Tensor) -> Gaussian:
        """Return the distribution of the (batch, 3, height, width) image that follows `previous`."""
        raw_flow, raw_std = self.layers(context).view(-1, 4, FLOW_GRID_SIZE, FLOW_GRID_SIZE).chunk(2, 1)
        coarse_field = torch.cat([FLOW_SCALE * raw_flow, functional.softplus(raw_std - 2)], 1)
        field = self.row_upsampling.T @ (coarse_field @ self.column_upsampling)
        flow, base_std, edge_gain = field.split([2, 1, 1], 1)
        grid = self.identity_grid + flow.permute(0, 2, 3, 1)
        mean = functional.grid_sample(previous, grid, padding_mode="border", align_corners=False)
        return Gaussian(mean, self.min_std + base_std + edge_gain * _compute_gradient_magnitude(mean.detach()))


def _create_upsampling_matrix(output_size: int) -> Tensor:
    """Return the (FLOW_GRID_SIZE, output_size) matrix of linear interpolation.

    The gradient of two matrix products is much cheaper than that of a bilinear `interpolate`.
    """
    identity = torch.eye(FLOW_GRID_SIZE)[None]
    return functional.interpolate(identity, output_size, mode="linear", align_corners=True)[0]


def _compute_gradient_magnitude(images: Tensor) -> Tensor:
    """Return the (batch, 1, height, width) L1 norm of the central differences of the channel sum of `images`."""
    intensity = functional.pad(images.sum(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
    horizontal_difference = intensity[..., 1:-1, 2:] - intensity[..., 1:-1, :-2]
    vertical_difference = intensity[..., 2:, 1:-1] - intensity[..., :-2, 1:-1]
    return horizontal_difference.abs() + vertical_difference.abs()
