"""A custom image encoder for the PGA: a small residual network. experiment.yaml selects it with `method.encoder`."""

from torch import Tensor, nn

CHANNEL_COUNT = 16
PATCH_SIZE = 4


class ResidualBlock(nn.Module):
    """Two convolutions with a skip connection. The output has the shape of the input."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channel_count, channel_count, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channel_count, channel_count, 3, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


def create_encoder(name: str, input_shape: tuple[int, ...]) -> nn.Module | None:
    """Return an encoder for a (channels, height, width) image, or None to keep the built-in encoder of a vector."""
    if len(input_shape) == 1:
        return None
    return nn.Sequential(
        nn.Conv2d(input_shape[0], CHANNEL_COUNT, PATCH_SIZE, stride=PATCH_SIZE),
        ResidualBlock(CHANNEL_COUNT),
        nn.ReLU(),
        nn.AvgPool2d(2),
    )
