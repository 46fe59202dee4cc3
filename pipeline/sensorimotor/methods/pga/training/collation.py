"""Conversion of sampled windows to a flat list of tensors, which a CUDA graph needs, and then to a training batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sensorimotor.datasets.normalization import Normalizer
from sensorimotor.methods.pga.model.structures import TrainingBatch
from sensorimotor.methods.pga.training.sampler import Windows


def flatten_windows(windows: Windows) -> list[Tensor]:
    """Return the (steps, batch, ...) tensors of `windows`, in the order that `build_batch` expects."""
    masks = [windows.recorded_mask, windows.visible_mask, windows.action_mask, windows.label_mask]
    return [windows.noise, *masks, windows.previous_actions, windows.labels, *windows.observations]


def build_batch(tensors: Sequence[Tensor], normalizer: Normalizer) -> TrainingBatch:
    """Return the normalized batch for `tensors`, a result of `flatten_windows`."""
    noise, recorded_mask, visible_mask, action_mask, label_mask, previous_actions, labels, *observations = tensors
    return TrainingBatch(
        observations=normalizer.encode_observations(observations),
        recorded_mask=recorded_mask.float(),
        visible_mask=visible_mask.float(),
        actions=normalizer.action.encode(previous_actions).where(action_mask[..., None], torch.nan),
        labels=normalizer.action.encode(labels).nan_to_num(),
        label_mask=label_mask.float(),
        noise=noise,
    )
