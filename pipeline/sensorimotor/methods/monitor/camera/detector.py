"""The tests of one camera's frames: novel patches as in PatchCore (Roth et al.), lasting ones, and the texture."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sensorimotor.features.backbone.embeddings import FrameEmbeddings, GridShape, normalize_features
from sensorimotor.methods.monitor.anomaly.tails import SURPRISE_LEVELS

WORST_PATCH_FRACTION = 0.02
AVERAGED_FRAME_COUNT = 4
"""Dirt stays at one position while the scene moves, so each position's distances are averaged over this many frames."""


class FrameDistances(NamedTuple):
    """How far frames are from the training frames."""

    patches: np.ndarray  # (frames, rows, columns): each patch's cosine distance to its nearest normal patch
    texture: np.ndarray  # (frames,): the Mahalanobis distance

    @classmethod
    def concatenate(cls, parts: Iterable[FrameDistances]) -> FrameDistances:
        """Return the distances of all the frames of `parts`, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class FrameScores(NamedTuple):
    """The `surprise` (frames,) of frames, and their `heat_maps` (frames, rows, columns) of values from 0 to 1."""

    surprise: np.ndarray
    heat_maps: np.ndarray


@dataclass(frozen=True)
class CameraDetector:
    """Scores the frames of one camera against its training frames."""

    patch_bank: np.ndarray  # (patches, dimensions) int8: features of normal patches
    texture_mean: np.ndarray  # (dimensions,)
    texture_precision: np.ndarray  # (dimensions, dimensions)
    position_means: np.ndarray  # (rows, columns): of the patch distances of normal frames
    position_stds: np.ndarray  # (rows, columns)
    stride: np.ndarray  # (): the number of steps from one training frame to the next
    thresholds: np.ndarray  # (tests, levels): each test's statistic at each of SURPRISE_LEVELS
    heat_range: np.ndarray  # (2,): the standardized patch distances that a heat map shows as 0 and as 1

    @property
    def grid_shape(self) -> GridShape:
        """The patch grid on which frames must be embedded."""
        row_count, column_count = self.position_means.shape
        return row_count, column_count

    def compute_distances(self, embeddings: FrameEmbeddings) -> FrameDistances:
        """Return the distances of the frames that have `embeddings`."""
        patch_distances = compute_patch_distances(embeddings.patches, self._unit_bank)
        texture_distances = compute_texture_distances(embeddings.texture, self.texture_mean, self.texture_precision)
        return FrameDistances(patch_distances, texture_distances)

    def standardize_distances(self, distances: FrameDistances) -> np.ndarray:
        """Return the (frames, rows, columns) z-scores of the patch `distances` among normal ones at each position."""
        return (distances.patches - self.position_means) / self.position_stds

    def compute_statistics(self, distances: FrameDistances, episodes: np.ndarray, stride: int) -> np.ndarray:
        """Return the (tests, frames) statistics of frames of the sorted `episodes` that are `stride` steps apart."""
        # Averaged frames are at least as far apart as in training, because closer ones would be more alike.
        lags = np.arange(AVERAGED_FRAME_COUNT) * math.ceil(self.stride / stride)
        first_frames = np.searchsorted(episodes, episodes)
        averaged_frames = (np.arange(len(episodes)) - lags[:, None]).clip(first_frames)
        lasting_distances = self.standardize_distances(distances)[averaged_frames].mean(axis=0)
        patch_statistics = [_average_worst_patches(values) for values in (distances.patches, lasting_distances)]
        return np.stack([*patch_statistics, np.log1p(distances.texture)])

    def score_frames(self, distances: FrameDistances, episodes: np.ndarray, stride: int) -> FrameScores:
        """Return the scores of the frames with `distances`. The arguments are those of `compute_statistics`."""
        statistics = self.compute_statistics(distances, episodes, stride)
        surprises = [_interpolate_surprise(*test) for test in zip(statistics, self.thresholds, strict=True)]
        bonferroni_correction = math.log10(len(surprises))
        surprise = (np.max(surprises, axis=0) - bonferroni_correction).clip(0)
        heat_maps = ((self.standardize_distances(distances) - self.heat_range[0]) / np.ptp(self.heat_range)).clip(0, 1)
        return FrameScores(surprise.astype(np.float32), heat_maps.astype(np.float32))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. Its keys are the field names, which are therefore part of the saved format."""
        return {field.name: torch.tensor(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the detector whose stored form is `stored`."""
        return cls(**{name: values.numpy() for name, values in stored.items()})

    @cached_property
    def _unit_bank(self) -> np.ndarray:
        return normalize_features(self.patch_bank)


def compute_patch_distances(patches: np.ndarray, unit_bank: np.ndarray) -> np.ndarray:
    """Return the cosine distance from each of `patches` (frames, rows, columns, n) to its nearest of `unit_bank`."""
    similarities = [(normalize_features(frame).reshape(-1, frame.shape[-1]) @ unit_bank.T).max(1) for frame in patches]
    return 1 - np.reshape(similarities, patches.shape[:-1])


def compute_texture_distances(textures: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return the Mahalanobis distance of each of `textures` (frames, dimensions)."""
    deviations = textures - mean
    return np.sqrt(((deviations @ precision) * deviations).sum(axis=1).clip(0))


def _average_worst_patches(values: np.ndarray) -> np.ndarray:
    """Return each frame's mean of the highest WORST_PATCH_FRACTION of `values` (frames, rows, columns)."""
    sorted_values = np.sort(values.reshape(len(values), -1), axis=1)
    worst_count = math.ceil(WORST_PATCH_FRACTION * sorted_values.shape[1])
    return sorted_values[:, -worst_count:].mean(axis=1)


def _interpolate_surprise(statistics: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the surprise of `statistics`, which is linear between `thresholds` and beyond the last."""
    slope = (SURPRISE_LEVELS[-1] - SURPRISE_LEVELS[-2]) / (thresholds[-1] - thresholds[-2])
    return np.interp(statistics, thresholds, SURPRISE_LEVELS) + slope * (statistics - thresholds[-1]).clip(0)
