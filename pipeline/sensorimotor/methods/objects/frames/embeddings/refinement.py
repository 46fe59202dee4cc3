"""Refinement of a mask of patches into boxes of pixels, with a color model as in GrabCut (Rother et al.)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

COLOR_LEVEL_COUNT = 8
MARGIN_PATCHES = 1.5
"""The colors of the surroundings are taken up to this far outside the mask's box."""
MAX_PRIOR = 0.55
"""Patches near an object resemble it, so being inside the mask is only weak evidence for a pixel."""
MIN_FRAGMENT_FRACTION = 0.1
"""A connected set of pixels is noise if it is smaller than this fraction of the largest."""
MIN_INSTANCE_FRACTION = 0.3
MIN_GAP_PATCHES = 0.5
"""Sets of pixels that are this far apart are separate instances."""


class RefinedBox(NamedTuple):
    """A box in pixels. `contrast` is the mean probability, given its color, that one of its pixels is in the mask."""

    x: int
    y: int
    width: int
    height: int
    contrast: float


def quantize_colors(pixels: np.ndarray) -> np.ndarray:
    """Return a code for each of the uint8 `pixels` (..., 3). Dark colors get finer levels."""
    levels = (np.sqrt(np.arange(256) / 256) * COLOR_LEVEL_COUNT).astype(np.int16)[pixels]
    return (levels[..., 0] * COLOR_LEVEL_COUNT + levels[..., 1]) * COLOR_LEVEL_COUNT + levels[..., 2]


def refine_mask(colors: np.ndarray, mask: np.ndarray) -> Iterator[RefinedBox]:
    """Yield the boxes of the instances in the patches `mask` (rows, columns) of a frame.

    `colors` (height, width) is the frame after `quantize_colors`.
    """
    row_slice, row_weights = _compute_window(mask.any(axis=1), colors.shape[0])
    column_slice, column_weights = _compute_window(mask.any(axis=0), colors.shape[1])
    window = colors[row_slice, column_slice].astype(np.intp)
    coverage = row_weights @ mask.astype(np.float32) @ column_weights.T
    inside_counts = np.bincount(window.ravel(), coverage.ravel())
    likelihoods = ((inside_counts + coverage.mean()) / (np.bincount(window.ravel()) + 1)).astype(np.float32)[window]
    prior = coverage.clip(max=MAX_PRIOR)
    posterior = likelihoods * prior / (likelihoods * prior + (1 - likelihoods) * (1 - prior) + 1e-9)
    is_object = _remove_small_components(ndimage.uniform_filter(posterior, 3) > 0.5)

    gap = int(MIN_GAP_PATCHES * colors.shape[0] / mask.shape[0]) | 1
    instance_labels = ndimage.label(ndimage.maximum_filter(is_object, gap))[0] * is_object
    sizes = np.bincount(instance_labels.ravel())[1:]
    likelihood_totals = np.bincount(instance_labels.ravel(), likelihoods.ravel())[1:]
    for (rows, columns), size, total in zip(
        ndimage.find_objects(instance_labels), sizes, likelihood_totals, strict=True
    ):
        if size >= MIN_INSTANCE_FRACTION * sizes.max():
            x = column_slice.start + columns.start
            y = row_slice.start + rows.start
            yield RefinedBox(x, y, columns.stop - columns.start, rows.stop - rows.start, total / size)


def _compute_window(is_occupied: np.ndarray, pixel_count: int) -> tuple[slice, np.ndarray]:
    """Return the pixels around the patches `is_occupied` on one axis, and their (pixels, patches) linear weights."""
    patch_count = len(is_occupied)
    patch_side = pixel_count / patch_count
    occupied = np.flatnonzero(is_occupied)
    start = max(int((occupied[0] - MARGIN_PATCHES) * patch_side), 0)
    stop = min(int((occupied[-1] + 1 + MARGIN_PATCHES) * patch_side), pixel_count)
    positions = ((np.arange(start, stop) + 0.5) / patch_side - 0.5).clip(0, patch_count - 1)
    weights = (1 - np.abs(positions[:, None] - np.arange(patch_count))).clip(0)
    return slice(start, stop), weights.astype(np.float32)


def _remove_small_components(mask: np.ndarray) -> np.ndarray:
    """Return `mask` without its connected components below MIN_FRAGMENT_FRACTION of the largest."""
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels.ravel(), mask.ravel())
    return mask & (sizes >= MIN_FRAGMENT_FRACTION * sizes.max())[labels]
