"""The action network φ^U of Olier et al., §II-B, which predicts U_{t+1} from (Z_t, S_t).

`state` is (..., input_size). Actions are (..., action_size), and are whitened if continuous and one-hot if discrete.
"""

import torch
from torch import Tensor, nn

from sensorimotor.methods.pga.model.layers import GaussianCoder, create_mlp
from sensorimotor.methods.pga.settings import ModelSettings

MIN_ACTION_STD = 0.05
LAPLACE_SCALE = 0.5


class GaussianActionHead(GaussianCoder):
    """The paper's φ^U: one Gaussian distribution over the next action."""

    def predict_action(self, state: Tensor, previous_action: Tensor) -> Tensor:
        """Return the mean action for `state`. `previous_action` is not used."""
        return self(state).mean

    def compute_nll(self, state: Tensor, previous_action: Tensor, label: Tensor) -> Tensor:
        """Return -log P(`label` | `state`), with the shape (...)."""
        return self(state).compute_nll(label).sum(-1)


class CategoricalActionHead(GaussianActionHead):
    """An action head for discrete actions, which interprets the Gaussian's means as logits."""

    def compute_nll(self, state: Tensor, previous_action: Tensor, label: Tensor) -> Tensor:
        """Return the cross-entropy of the one-hot `label`, with the shape (...)."""
        return -(label * self(state).mean.log_softmax(-1)).sum(-1)


class MixtureActionHead(nn.Module):
    """A mixture of Laplace distributions, for multimodal actions that one Gaussian would average.

    Each mode has a learned skip connection from the previous action. The first mode starts by repeating that action.
    """

    def __init__(self, input_size: int, hidden_size: int, action_size: int, mode_count: int) -> None:
        super().__init__()
        self.mode_count = mode_count
        self.layers = create_mlp(input_size, hidden_size, hidden_size)
        self.layers.append(nn.Linear(hidden_size, mode_count * (action_size + 1)))
        self.skip_weight = nn.Parameter(torch.eye(mode_count, 1).repeat(1, action_size))

    def forward(self, state: Tensor, previous_action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (..., modes, action_size) means of the modes and their (..., modes) log-probabilities."""
        outputs = self.layers(state).unflatten(-1, (self.mode_count, -1))
        means = outputs[..., 1:] + self.skip_weight * previous_action.nan_to_num()[..., None, :]
        return means, outputs[..., 0].log_softmax(-1)

    def predict_action(self, state: Tensor, previous_action: Tensor) -> Tensor:
        """Return the mean of the most probable mode."""
        means, log_probabilities = self(state, previous_action)
        mode_index = log_probabilities.argmax(-1)[..., None, None].expand_as(means[..., :1, :])
        return means.gather(-2, mode_index)[..., 0, :]

    def compute_nll(self, state: Tensor, previous_action: Tensor, label: Tensor) -> Tensor:
        """Return -log P(`label` | `state`) up to a constant, with the shape (...). The modes have a fixed scale."""
        means, log_probabilities = self(state, previous_action)
        distances = (means - label[..., None, :]).abs().sum(-1)
        return -(log_probabilities - distances / LAPLACE_SCALE).logsumexp(-1)


type ActionHead = GaussianActionHead | MixtureActionHead


def create_action_head(input_size: int, action_size: int, is_discrete: bool, settings: ModelSettings) -> ActionHead:
    """Return the action head for the action type and for `settings.control_modes`."""
    if is_discrete:
        return CategoricalActionHead(input_size, settings.hidden, action_size, MIN_ACTION_STD)
    if settings.control_modes:
        return MixtureActionHead(input_size, settings.hidden, action_size, settings.control_modes)
    return GaussianActionHead(input_size, settings.hidden, action_size, MIN_ACTION_STD)
