"""Distances from normalized observations, recorded or predicted, to a goal observation."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

COMPARISON_SIZE = 16
"""The height and width, in pixels, at which images are compared."""
MAGNIFICATIONS = np.geomspace(1, 5, 14)
SQUARED_ERROR_OFFSET = 1e-5


class VectorGoal:
    """A goal of shape (agents, components). Components that are NaN are ignored."""

    DEFAULT_HORIZON = 20
    MIN_OVERSHOOT_STEPS = 1

    def __init__(self, goal: Tensor) -> None:
        self._goal = goal

    def compute_distance(self, vectors: Tensor) -> Tensor:
        """Return the (..., agents) root mean square difference between `vectors` and the goal."""
        return (vectors - self._goal).square().nanmean(-1).sqrt()

    def compute_rollout_distances(self, rollouts: Tensor) -> Tensor:
        """Return (steps, plans, agents) distances for (steps, plans, agents, components) `rollouts`."""
        return self.compute_distance(rollouts)


class ImageGoal:
    """A goal of shape (agents, 3, height, width).

    Predicted frames are accurate for only a few steps. However, a view from further along the optical axis resembles
    the magnified center of the current view, so magnifications of the last predicted frame approximate later frames.
    """

    DEFAULT_HORIZON = 4
    MIN_OVERSHOOT_STEPS = 3
    """The steps after the minimum distance that confirm an arrival. A small rotation also increases the distance."""

    def __init__(self, goal: Tensor) -> None:
        height, width = goal.shape[-2:]
        self._row_resampling = _create_resampling_matrices(height)
        self._column_resampling = _create_resampling_matrices(width)
        self._goal = self._magnify_images(goal, 0)

    def compute_distance(self, images: Tensor) -> Tensor:
        """Return the (..., agents) distances of (..., agents, 3, height, width) `images`. The goal itself gives 0."""
        return self._compute_dissimilarity(images, 0) - SQUARED_ERROR_OFFSET**0.25

    def compute_rollout_distances(self, rollouts: Tensor) -> Tensor:
        """Return (magnifications, plans, agents) distances for (steps, plans, agents, 3, height, width) `rollouts`."""
        return torch.stack([self._compute_dissimilarity(rollouts[-1], index) for index in range(len(MAGNIFICATIONS))])

    def _magnify_images(self, images: Tensor, magnification_index: int) -> Tensor:
        return self._row_resampling[magnification_index] @ images @ self._column_resampling[magnification_index].T

    def _compute_dissimilarity(self, images: Tensor, magnification_index: int) -> Tensor:
        """Return the mean square root of the color distances, a robust loss that discounts unpredictable pixels."""
        squared_errors = (self._magnify_images(images, magnification_index) - self._goal).square().sum(-3)
        return (squared_errors + SQUARED_ERROR_OFFSET).sqrt().sqrt().mean((-2, -1))


def _create_resampling_matrices(pixel_count: int) -> Tensor:
    """Return (magnifications, COMPARISON_SIZE, pixel_count) matrices that magnify a line's center and downsample it."""
    positions = torch.arange(pixel_count)
    center = (pixel_count - 1) / 2
    source_positions = center + (positions - center) / torch.tensor(MAGNIFICATIONS).float()[:, None]
    interpolation = (1 - (positions[:, None] - source_positions[:, None]).abs()).clamp(min=0)
    return functional.adaptive_avg_pool1d(interpolation, COMPARISON_SIZE).mT.contiguous()
