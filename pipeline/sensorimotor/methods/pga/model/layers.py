"""The basic layers and the encoders of Olier et al., §II-E. Images have the shape (batch, 3, height, width)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.methods.pga.model.gaussian import Gaussian

LEAKY_RELU_SLOPE = 0.1
PAPER_CHANNEL_COUNTS = (16, 32, 64, 128)
LIGHT_CHANNEL_COUNTS = (32, 48)
DOWNSAMPLING_FACTOR = 8
"""The factor by which every image encoder reduces the height and the width."""


def create_activation() -> nn.Module:
    """Return the in-place leaky ReLU that follows every hidden layer."""
    return nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True)


def create_mlp(*layer_sizes: int) -> nn.Sequential:
    """Return fully connected layers between consecutive `layer_sizes`, with an activation after every layer."""
    layers = nn.Sequential()
    for input_size, output_size in pairwise(layer_sizes):
        layers.append(nn.Linear(input_size, output_size))
        layers.append(create_activation())
    return layers


class GaussianCoder(nn.Module):
    """The paper's GaussCod (§II-E): `depth` fully connected layers, then a layer for the means and the stds."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int, min_std: float, depth: int = 2) -> None:
        super().__init__()
        self.min_std = min_std
        self.layers = create_mlp(input_size, *[hidden_size] * depth)
        self.layers.append(nn.Linear(hidden_size, 2 * output_size))

    def forward(self, *inputs: Tensor) -> Gaussian:
        """Return a (..., output_size) distribution for `inputs`, which are concatenated along the last dimension."""
        mean, raw_std = self.layers(torch.cat(inputs, -1)).chunk(2, -1)
        return Gaussian(mean, functional.softplus(raw_std - 1) + self.min_std)


def create_encoder(shape: tuple[int, ...], input_count: int, hidden_size: int, vision: str) -> nn.Module:
    """Return the paper's φ^Zv for an image `shape`, or φ^Zp for a vector `shape`, with (batch, hidden_size) outputs.

    The encoder takes `input_count` tensors of that shape, concatenated along dimension 1. `vision` selects the
    convolutions: "paper" or "light".
    """
    if len(shape) == 1:
        return create_mlp(input_count * shape[0], hidden_size, hidden_size, hidden_size)
    if vision == "paper":
        convolutions = _create_paper_convolutions(3 * input_count)
        channel_count = PAPER_CHANNEL_COUNTS[-1]
    else:
        convolutions = _create_light_convolutions(3 * input_count)
        channel_count = LIGHT_CHANNEL_COUNTS[-1]
    flattened_size = channel_count * shape[0] * shape[1] // DOWNSAMPLING_FACTOR**2
    return nn.Sequential(*convolutions, nn.Flatten(), *create_mlp(flattened_size, hidden_size))


def _create_paper_convolutions(input_channel_count: int) -> list[nn.Module]:
    """Return the paper's four 3x3 convolutions, of which the first three are followed by 2x2 max pooling."""
    layers: list[nn.Module] = []
    for input_channels, output_channels in pairwise((input_channel_count, *PAPER_CHANNEL_COUNTS)):
        layers.append(nn.Conv2d(input_channels, output_channels, 3, padding=1))
        # Max pooling commutes with the activation, which then processes a quarter of the values.
        layers.append(nn.Identity() if output_channels == PAPER_CHANNEL_COUNTS[-1] else nn.MaxPool2d(2))
        layers.append(create_activation())
    return layers


def _create_light_convolutions(input_channel_count: int) -> list[nn.Module]:
    """Return two strided convolutions with the same downsampling factor as the paper's four."""
    hidden_channels, output_channels = LIGHT_CHANNEL_COUNTS
    return [
        nn.Conv2d(input_channel_count, hidden_channels, 4, stride=4),
        create_activation(),
        nn.Conv2d(hidden_channels, output_channels, 3, stride=2, padding=1),
        create_activation(),
    ]
