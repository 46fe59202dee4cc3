"""The network that predicts the change of numeric observations, in the PGA and in the `control` method."""

from torch import Tensor, nn
from torch.nn import functional

MAX_INPUT = 10.0
"""The limit on the magnitude of a standardized input. It keeps a long open-loop prediction finite."""


class DynamicsNetwork(nn.Module):
    """An MLP with `depth` hidden layers, added to a linear model. Its initial output is 0."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int, depth: int) -> None:
        super().__init__()
        self.input_layer = nn.Linear(input_size, hidden_size)
        self.hidden_layers = nn.ModuleList(nn.Linear(hidden_size, hidden_size) for _ in range(depth - 1))
        self.output_layer = nn.Linear(hidden_size, output_size)
        self.linear_model = nn.Linear(input_size, output_size, bias=False)
        for parameter in (*self.output_layer.parameters(), self.linear_model.weight):
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (..., output_size) prediction and the last hidden layer for (..., input_size) `inputs`."""
        inputs = inputs.clamp(-MAX_INPUT, MAX_INPUT)
        hidden = functional.silu(self.input_layer(inputs))
        for layer in self.hidden_layers:
            hidden = functional.silu(layer(hidden))
        return self.output_layer(hidden) + self.linear_model(inputs), hidden


def invert_scale(scale: Tensor) -> Tensor:
    """Return 1 / `scale`, or 0 where `scale` is 0, so that a constant component is standardized to 0."""
    return scale.reciprocal().where(scale > 0, 0)
