"""The encoders of `error: features`, which compute F_t = encoder(X_t, X_t - X_{t-1}) for all steps in parallel.

An encoder's `forward` takes the (batch, ...) `previous` value of its observation, the (steps, batch, ...) `values`,
and two (steps, batch) masks: `recorded_mask`, and `change_mask`, which is 0 where the previous step was not visible.
It returns (steps, batch, feature_count) features, and the forward-filled values, which start with `previous`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.methods.pga.model.layers import (
    DOWNSAMPLING_FACTOR,
    LEAKY_RELU_SLOPE,
    LIGHT_CHANNEL_COUNTS,
    create_mlp,
)
from sensorimotor.methods.pga.model.masking import align_mask, compute_component_mask, forward_fill
from sensorimotor.methods.pga.model.structures import FilterState
from sensorimotor.methods.pga.model.user_encoder import UserEncoder

PATCH_SIZE = 4
PATCH_VALUE_COUNT = 3 * PATCH_SIZE**2
PATCHES_PER_BLOCK = 4


class ExtractedFeatures(NamedTuple):
    """The features of all observations along a sequence."""

    features: Tensor  # (steps, batch, features): 0 for an observation that is not visible
    feature_mask: Tensor  # (steps, batch, features): 1 for the features of a visible observation
    filled_observations: list[Tensor]  # (steps + 1, batch, ...): forward-filled, starting with the state's values


class VectorEncoder(nn.Module):
    """An MLP on a vector, its change from the previous step, and an indicator of its missing components."""

    def __init__(self, shape: tuple[int, ...], feature_count: int) -> None:
        super().__init__()
        self.layers = create_mlp(3 * shape[0], feature_count, feature_count)

    def forward(
        self, previous: Tensor, values: Tensor, recorded_mask: Tensor, change_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the forward-filled values of (steps, batch, components) `values`."""
        component_mask = compute_component_mask(values)
        filled_values = forward_fill(previous, values, recorded_mask[..., None] * component_mask)
        change = (filled_values[1:] - filled_values[:-1]) * change_mask[..., None]
        return self.layers(torch.cat([change, filled_values[1:], component_mask - 1], -1)), filled_values


class ImageEncoder(nn.Module):
    """Two convolutions with non-overlapping kernels on an image and its change from the previous step.

    They are implemented as matrix products, which are much faster on a CPU.
    """

    def __init__(self, shape: tuple[int, ...], feature_count: int) -> None:
        super().__init__()
        patch_channels, block_channels = LIGHT_CHANNEL_COUNTS
        self.patch_projection = nn.Linear(PATCH_VALUE_COUNT, patch_channels)
        self.change_projection = nn.Linear(PATCH_VALUE_COUNT, patch_channels, bias=False)
        self.block_projection = create_mlp(PATCHES_PER_BLOCK * patch_channels, block_channels)
        self.image_projection = create_mlp(
            block_channels * shape[0] * shape[1] // DOWNSAMPLING_FACTOR**2, feature_count
        )

    def forward(
        self, previous: Tensor, values: Tensor, recorded_mask: Tensor, change_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the forward-filled values of (steps, batch, 3, height, width) `values`."""
        valid_mask = align_mask(recorded_mask, values)
        filled_values = forward_fill(previous.movedim(-3, -1), values.movedim(-3, -1), valid_mask)
        patches = _extract_patches(filled_values).mul_(4).sub_(2)
        change = (patches[1:] - patches[:-1]).mul_(align_mask(change_mask, patches))
        patch_features = self.patch_projection(patches[1:].flatten(0, -2))
        patch_features.addmm_(change.flatten(0, -2), self.change_projection.weight.T)
        functional.leaky_relu_(patch_features, LEAKY_RELU_SLOPE)
        block_features = self.block_projection(patch_features.view(-1, PATCHES_PER_BLOCK * LIGHT_CHANNEL_COUNTS[0]))
        features = self.image_projection(block_features.view(*values.shape[:2], -1))
        return features, filled_values.movedim(-1, -3)


class UserFeatureEncoder(nn.Module):
    """A user's encoder, followed by one layer on its output and on that output's change from the previous step."""

    def __init__(self, user_encoder: UserEncoder, feature_count: int) -> None:
        super().__init__()
        self.user_encoder = user_encoder
        self.layers = create_mlp(2 * user_encoder.output_size, feature_count)

    def forward(
        self, previous: Tensor, values: Tensor, recorded_mask: Tensor, change_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the forward-filled values of a (steps, batch, ...) vector or image."""
        valid_mask = align_mask(recorded_mask, values) * compute_component_mask(values)
        filled_values = forward_fill(previous, values, valid_mask)
        encoding = self.user_encoder(filled_values.flatten(0, 1)).unflatten(0, filled_values.shape[:2])
        change = (encoding[1:] - encoding[:-1]) * change_mask[..., None]
        return self.layers(torch.cat([change, encoding[1:]], -1)), filled_values


class FeatureExtractor(nn.Module):
    """One encoder for each observation in `shapes`: the entry of `user_encoders`, or a built-in one if that is None."""

    def __init__(
        self, shapes: Sequence[tuple[int, ...]], hidden_size: int, user_encoders: Sequence[UserEncoder | None]
    ) -> None:
        super().__init__()
        self.features_per_observation = max(hidden_size // 2, 2)
        self.feature_count = len(shapes) * self.features_per_observation
        self.encoders = nn.ModuleList()
        for shape, user_encoder in zip(shapes, user_encoders, strict=True):
            if user_encoder:
                self.encoders.append(UserFeatureEncoder(user_encoder, self.features_per_observation))
            elif len(shape) == 1:
                self.encoders.append(VectorEncoder(shape, self.features_per_observation))
            else:
                self.encoders.append(ImageEncoder(shape, self.features_per_observation))

    def forward(
        self, state: FilterState, observations: Sequence[Tensor], recorded_mask: Tensor, visible_mask: Tensor
    ) -> ExtractedFeatures:
        """Return the layer-normalized features of (steps, batch, ...) `observations` that follow `state`.

        `recorded_mask` and `visible_mask` have the shape (steps, batch, observations).
        """
        change_mask = torch.cat([state.valid_mask[None], visible_mask[:-1]])
        features = []
        filled_observations = []
        for index, encoder in enumerate(self.encoders):
            encoding, filled_values = encoder(
                state.observations[index], observations[index], recorded_mask[..., index], change_mask[..., index]
            )
            features.append(functional.layer_norm(encoding, [self.features_per_observation]))
            filled_observations.append(filled_values)
        feature_mask = visible_mask[..., None].expand(-1, -1, -1, self.features_per_observation).flatten(2)
        return ExtractedFeatures(torch.cat(features, -1) * feature_mask, feature_mask, filled_observations)


def _extract_patches(images: Tensor) -> Tensor:
    """Return a (steps, batch, patches, values) copy of (steps, batch, height, width, 3) `images`.

    The four patches of each 2x2 block are consecutive.
    """
    step_count, batch_size, height, width, _ = images.shape
    block_rows = height // (2 * PATCH_SIZE)
    block_columns = width // (2 * PATCH_SIZE)
    blocks = images.reshape(step_count * batch_size, block_rows, 2, PATCH_SIZE, block_columns, 2, 3 * PATCH_SIZE)
    patches = blocks.permute(0, 1, 4, 2, 5, 3, 6).clone(memory_format=torch.contiguous_format)
    return patches.view(step_count, batch_size, -1, PATCH_VALUE_COUNT)
