"""Conversion between an environment's stored observations and actions, and the vectors that the networks take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.datasets.column_statistics import ColumnStatistics
from sensorimotor.datasets.normalization import VectorNormalizer, compute_input_limits
from sensorimotor_actors.episodes import Sense, Spec


class TaskEncoder(nn.Module):
    """The encoder of the observations and actions of `spec`. It does not depend on any data.

    An encoded continuous action has components from -1 to 1, and an encoded discrete action is a probability vector.
    """

    action_center: Tensor
    action_radius: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._sense_encoders = [_create_sense_encoder(sense) for sense in spec.senses]
        self._submodules = nn.ModuleList(self._sense_encoders)
        self.observation_size = sum(encoder.size for encoder in self._sense_encoders)
        self.action_size = len(spec.action.names)
        self.is_discrete = spec.action.kind == "named"
        low, high = torch.tensor(spec.action.declared_range or np.zeros((2, self.action_size))).float()
        is_unbounded = (low == 0) & (high == 0)
        self.register_buffer("action_center", (high + low) / 2, persistent=False)
        self.register_buffer("action_radius", ((high - low) / 2).masked_fill(is_unbounded, 1), persistent=False)

    def encode_observations(self, observations: Sequence[Tensor]) -> Tensor:
        """Return (..., observation_size) vectors for each sense's (..., components) values. Categories are one-hot."""
        pairs = zip(self._sense_encoders, observations, strict=True)
        return torch.cat([encoder.encode(values) for encoder, values in pairs], -1)

    def decode_observations(self, vectors: Tensor) -> list[Tensor]:
        """Return each sense's (..., components) values whose encoding is nearest to `vectors`."""
        parts = vectors.split([encoder.size for encoder in self._sense_encoders], -1)
        return [encoder.decode(part) for encoder, part in zip(self._sense_encoders, parts, strict=True)]

    def encode_actions(self, actions: Tensor) -> Tensor:
        """Return (rows, action_size) vectors for `actions`: (rows, components) values, or (rows,) indices."""
        if self.is_discrete:
            return functional.one_hot(actions, self.action_size).float()
        return ((actions.float() - self.action_center) / self.action_radius).nan_to_num()

    def decode_actions(self, vectors: Tensor) -> Tensor:
        """Return the valid action that is nearest to each of the (..., action_size) `vectors`."""
        if self.is_discrete:
            return vectors.argmax(-1)
        return self.action_center + self.action_radius * vectors.clamp(-1, 1)


def _create_sense_encoder(sense: Sense) -> VectorNormalizer:
    """Return a normalizer that one-hot encodes a categorical `sense`, and leaves any other unchanged."""
    (component_count,) = sense.shape
    statistics = ColumnStatistics(mean=(0,) * component_count, deviation=(1,) * component_count)
    return VectorNormalizer(statistics, compute_input_limits(statistics), sense.categories)
