"""Binary patches, and the ranking of those that recur in more distinct contexts than chance allows.

A patch is 4 x 4 pixels, each thresholded to light or dark so that it tolerates noise. Its id is those 16 bits.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from sensorimotor.methods.objects.frames.clips import Clip, PartialAggregate

PATCH_SIDE = 4
PATCH_ID_COUNT = 2 ** (PATCH_SIDE * PATCH_SIDE)
CONTEXT_OFFSETS = np.array([(dy, dx) for dy in (-12, 0, 12) for dx in (-12, 0, 12) if dy or dx])
"""Pixel offsets that lie outside any small object, and therefore sample a patch's context."""
MIN_EXCESS_RATIO = 1.5
MIN_CONTEXT_COUNT = 20


@dataclass(frozen=True)
class Binarizer:
    """Classifies pixels as light or dark, by a `threshold` on their projection onto the RGB vector `axis`."""

    axis: np.ndarray
    threshold: float
    light_fraction: float

    def binarize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return whether each of `pixels` (..., 3) is light."""
        return pixels @ self.axis > self.threshold

    def standardize_bits(self, is_light: np.ndarray) -> np.ndarray:
        """Return `is_light` scaled to zero mean and unit variance under `light_fraction`."""
        return (is_light - self.light_fraction) / np.sqrt(self.light_fraction * (1 - self.light_fraction))


def fit_binarizer(pixel_pairs: np.ndarray) -> Binarizer | None:
    """Fit Otsu's threshold on the principal axis of the differences within `pixel_pairs` (pairs, 2, 3).

    Return None if the threshold separates no values.
    """
    differences = pixel_pairs[:, 0] - pixel_pairs[:, 1]
    axis = np.linalg.eigh(differences.T @ differences)[1][:, -1]
    values = np.sort(pixel_pairs[:, 0] @ axis)
    dark_counts = np.arange(1, len(values))
    between_class_variances = np.square(np.cumsum(values - values.mean())[:-1]) / (dark_counts * dark_counts[::-1])
    split = between_class_variances.argmax() + 1
    if values[split - 1] == values[split]:
        return None
    threshold = (values[:split].mean() + values[split:].mean()) / 2
    return Binarizer(axis, threshold, light_fraction=1 - split / len(values))


def compute_patch_ids(is_light: np.ndarray) -> np.ndarray:
    """Return the id of every patch of `is_light` (frames, height, width), indexed by the patch's top left pixel."""
    height, width = np.array(is_light.shape[1:]) - PATCH_SIDE + 1
    patch_ids = np.zeros((len(is_light), height, width), np.uint16)
    for bit, (y, x) in enumerate(np.ndindex(PATCH_SIDE, PATCH_SIDE)):
        patch_ids |= is_light[:, y : y + height, x : x + width] * np.uint16(1 << bit)
    return patch_ids


def count_patches(binarizer: Binarizer, clip: Clip) -> PartialAggregate:
    """Return the count of each patch id in `clip`, and its (ids, offsets) counts of light pixels at CONTEXT_OFFSETS."""
    is_light = binarizer.binarize_pixels(clip.frames)
    patch_ids = compute_patch_ids(is_light)
    return np.bincount(patch_ids.ravel(), minlength=PATCH_ID_COUNT), _count_light_context(patch_ids, is_light)


@njit(cache=True, nogil=True)
def _count_light_context(patch_ids: np.ndarray, is_light: np.ndarray) -> np.ndarray:
    """Return how often each patch id had a light pixel at each of CONTEXT_OFFSETS, which wrap around the frame."""
    counts = np.zeros((PATCH_ID_COUNT, len(CONTEXT_OFFSETS)), np.int64)
    height, width = is_light.shape[1:]
    for step, y, x in np.ndindex(patch_ids.shape):
        for offset in range(len(CONTEXT_OFFSETS)):
            context_y = (y + CONTEXT_OFFSETS[offset, 0]) % height
            context_x = (x + CONTEXT_OFFSETS[offset, 1]) % width
            counts[patch_ids[step, y, x], offset] += is_light[step, context_y, context_x]
    return counts


def rank_candidate_patches(binarizer: Binarizer, patch_counts: np.ndarray, light_counts: np.ndarray) -> np.ndarray:
    """Return the ids of the patches whose number of contexts exceeds chance by MIN_EXCESS_RATIO, highest ratio first.

    `patch_counts` and `light_counts` are from `count_patches`. The standardized mean of a context pixel over n
    distinct contexts has variance 1 / n, which gives an estimate of n.
    """
    context_means = binarizer.standardize_bits(light_counts / patch_counts.clip(1)[:, None])
    context_counts = np.minimum(1 / (np.square(context_means).mean(axis=1) + 1e-12), patch_counts)
    light_bits = np.bitwise_count(np.arange(PATCH_ID_COUNT))
    dark_bits = PATCH_SIDE * PATCH_SIDE - light_bits
    null_probabilities = binarizer.light_fraction**light_bits * (1 - binarizer.light_fraction) ** dark_bits
    excess_ratios = context_counts / (null_probabilities * context_counts.sum() + MIN_CONTEXT_COUNT / 2)
    return np.argsort(-excess_ratios, kind="stable")[: np.count_nonzero(excess_ratios > MIN_EXCESS_RATIO)]
