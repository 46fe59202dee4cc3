"""Quantization of pixels to hues, and run-length encoding of the hues down each pixel column."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

CHANNEL_LEVEL_COUNT = 32
"""A chromaticity is the three channels divided by the brightest, each quantized to this many levels."""
MAX_HUE_COUNT = 30
MIN_HUE_FRACTION = 1e-4
MAX_HUE_DISTANCE = 3
"""Two chromaticities are the same hue if no channel differs by more than this many levels."""
MIN_BACKGROUND_BORDER_FRACTION = 0.5
"""A hue is background, such as sky or floor, if over this fraction of its runs reach the top or bottom of the frame."""
KEY_BASE = MAX_HUE_COUNT + 1
"""A sequence key is an integer whose digits in this base are the hue indices plus 1, from top to bottom."""


class HueRuns(NamedTuple):
    """Vertical runs of one hue, sorted by frame, pixel column and row. Every field has shape (runs,)."""

    columns: np.ndarray  # step * frame width + x
    tops: np.ndarray
    heights: np.ndarray
    hues: np.ndarray


@dataclass(frozen=True)
class HuePalette:
    """The frequent hues of a scene."""

    chromaticities: np.ndarray  # (hues, 3)
    is_background: np.ndarray  # (hues,)

    @cached_property
    def _lookup_table(self) -> np.ndarray:
        """The nearest hue, in L1 distance, for each chromaticity index."""
        cells = np.indices((CHANNEL_LEVEL_COUNT,) * 3).reshape(3, -1).T
        return np.abs(cells[:, None] - self.chromaticities).sum(axis=-1).argmin(axis=1).astype(np.uint8)

    def quantize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return the hue index of each of `pixels` (..., 3)."""
        indices = _compute_chromaticity_indices(np.ascontiguousarray(pixels).reshape(-1, 3))
        return self._lookup_table.take(indices).reshape(pixels.shape[:-1])

    def encode_runs(self, frames: np.ndarray) -> HueRuns:
        """Return the vertical hue runs of `frames` (frames, height, width, 3)."""
        height = frames.shape[1]
        hues = self.quantize_pixels(frames).transpose(0, 2, 1).ravel()
        is_start = np.append(True, hues[1:] != hues[:-1])
        is_start[::height] = True
        starts = np.flatnonzero(is_start)
        columns, tops = np.divmod(starts, height)
        return HueRuns(columns, tops, np.diff(starts, append=len(hues)), hues[starts].astype(np.int64))

    def find_sequences(self, runs: HueRuns, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first run and the key of every sequence of `length` foreground `runs` within one pixel column."""
        window_count = max(len(runs.hues) - length + 1, 0)
        keys = np.zeros(window_count, np.int64)
        is_valid = runs.columns[:window_count] == runs.columns[length - 1 :]
        for offset in range(length):
            hues = runs.hues[offset : offset + window_count]
            keys = keys * KEY_BASE + hues + 1
            is_valid &= ~self.is_background[hues]
        return np.flatnonzero(is_valid), keys[is_valid]

    def find_occurrences(self, runs: HueRuns, key: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first run of each occurrence of the sequence `key` in `runs`, and (occurrences, bands) heights."""
        length = len(decode_key(key))
        starts, keys = self.find_sequences(runs, length)
        starts = starts[keys == key]
        return starts, runs.heights[starts[:, None] + np.arange(length)]


def decode_key(key: int) -> list[int]:
    """Return the digits of the sequence `key` in KEY_BASE, from the top band to the bottom band."""
    return [*decode_key(key // KEY_BASE), key % KEY_BASE] if key else []


def fit_palette(frames: np.ndarray) -> HuePalette:
    """Return the most frequent distinct hues in `frames` (frames, height, width, 3), with the background marked."""
    counts = np.bincount(_compute_chromaticity_indices(frames.reshape(-1, 3)))
    frequent_count = np.count_nonzero(counts > MIN_HUE_FRACTION * counts.sum())
    hues: list[np.ndarray] = []
    for index in np.argsort(-counts, kind="stable")[:frequent_count]:
        chromaticity = np.array(np.unravel_index(index, (CHANNEL_LEVEL_COUNT,) * 3))
        if all(np.abs(chromaticity - hue).max() > MAX_HUE_DISTANCE for hue in hues):
            hues.append(chromaticity)
    chromaticities = np.array(hues[:MAX_HUE_COUNT])
    runs = HuePalette(chromaticities, np.zeros(0, bool)).encode_runs(frames)
    is_at_border = (runs.tops == 0) | (runs.tops + runs.heights == frames.shape[1])
    border_counts = np.bincount(runs.hues, is_at_border, len(chromaticities))
    run_counts = np.bincount(runs.hues, minlength=len(chromaticities))
    return HuePalette(chromaticities, border_counts > MIN_BACKGROUND_BORDER_FRACTION * run_counts)


@njit(cache=True, nogil=True)
def _compute_chromaticity_indices(pixels: np.ndarray) -> np.ndarray:
    """Return the chromaticity of each of `pixels` (pixels, 3), as a flat index into the grid of channel levels."""
    indices = np.zeros(len(pixels), np.int32)
    for row in range(len(pixels)):
        gain = (CHANNEL_LEVEL_COUNT - 1) / (max(pixels[row, 0], pixels[row, 1], pixels[row, 2]) + 1.0)
        for channel in range(3):
            indices[row] = indices[row] * CHANNEL_LEVEL_COUNT + int((pixels[row, channel] + 1.0) * gain + 0.5)
    return indices
