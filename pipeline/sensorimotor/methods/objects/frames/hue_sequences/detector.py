"""The hue sequence detector, which merges adjacent pixel columns that show a class's bands into boxes."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from sensorimotor.methods.objects.archive import Arrays
from sensorimotor.methods.objects.frames.clips import STEP, Clip, FrameDataset, PixelGrid, subsample_frames
from sensorimotor.methods.objects.frames.hue_sequences.hues import HuePalette, HueRuns, fit_palette
from sensorimotor.methods.objects.frames.hue_sequences.mining import MAX_BAND_COUNT, mine_sequences
from sensorimotor.methods.objects.frames.scene_statistics import is_rendered

PALETTE_FRAME_COUNT = 200
HEIGHT_TOLERANCE = 0.15
"""A band's height can differ from its expected height by this fraction, plus one pixel."""
MAX_COLUMN_GAP = 2
MIN_BOX_WIDTH = 2


@dataclass(frozen=True)
class HueSequenceDetector:
    """A `Detector` for upright banded objects in flat-shaded perspective scenes."""

    format_name: ClassVar[str] = "hue_sequences"
    uses_embeddings: ClassVar[bool] = False

    palette: HuePalette
    sequence_keys: np.ndarray  # (classes,)
    band_proportions: np.ndarray  # (classes, MAX_BAND_COUNT): heights over the inner bands' total, padded with 0

    @classmethod
    def fit(cls, dataset: FrameDataset, sample: np.ndarray) -> Self | None:
        """Mine the sequences in all of `dataset`. Fit the palette and the band proportions to the frames `sample`."""
        if not is_rendered(sample):
            return None
        palette = fit_palette(subsample_frames(sample, PALETTE_FRAME_COUNT))
        keys = mine_sequences(dataset, palette)
        runs = palette.encode_runs(sample)
        proportions = np.zeros((len(keys), MAX_BAND_COUNT))
        for class_id, key in enumerate(keys):
            _, heights = palette.find_occurrences(runs, key)
            if len(heights):
                inner_heights = heights[:, 1:-1].sum(axis=1)
                is_tall = inner_heights >= np.median(inner_heights)
                ratios = heights[is_tall] / inner_heights[is_tall, None]
                proportions[class_id, : heights.shape[1]] = np.median(ratios, axis=0)
        is_sampled = proportions.any(axis=1)
        return cls(palette, np.array(keys)[is_sampled], proportions[is_sampled]) if is_sampled.any() else None

    @property
    def class_count(self) -> int:
        return len(self.sequence_keys)

    def detect(self, clip: Clip) -> np.ndarray:
        """Return the box array of every class's instances in `clip`."""
        runs = self.palette.encode_runs(clip.frames)
        frame_width = clip.frames.shape[2]
        boxes = np.concatenate(
            [self._detect_class(runs, class_id, frame_width) for class_id in range(self.class_count)]
        )
        return boxes[np.argsort(boxes[:, STEP], kind="stable")]

    def _detect_class(self, runs: HueRuns, class_id: int, frame_width: int) -> np.ndarray:
        """Return the box array of the class `class_id` in `runs`."""
        starts, heights = self.palette.find_occurrences(runs, self.sequence_keys[class_id])
        inner_heights = heights[:, 1:-1].sum(axis=1)
        expected_heights = inner_heights[:, None] * np.trim_zeros(self.band_proportions[class_id])
        tolerances = 1 + HEIGHT_TOLERANCE * expected_heights
        is_match = (np.abs(heights - expected_heights) <= tolerances)[:, 1:-1].all(axis=1)
        if not is_match.any():
            return np.zeros((0, 6), int)
        # An outer band can merge with a surface of the same hue behind it, so its height is capped.
        capped_heights = np.where(heights > expected_heights + tolerances, expected_heights.round(), heights).astype(
            int
        )
        inner_tops = runs.tops[starts + 1]
        tops = (inner_tops - capped_heights[:, 0])[is_match]
        bottoms = (inner_tops + inner_heights + capped_heights[:, -1])[is_match]
        steps, columns = np.divmod(runs.columns[starts[is_match]], frame_width)
        return _merge_columns(steps, columns, tops, bottoms, class_id)

    def compute_outcomes(self, clip: Clip, step: int, positions: PixelGrid) -> np.ndarray:
        """Return the hue index of each pixel at `positions`."""
        return self.palette.quantize_pixels(clip.frames[step][positions])

    def to_arrays(self) -> Arrays:
        return {
            "palette": self.palette.chromaticities,
            "is_background": self.palette.is_background,
            "sequence_keys": self.sequence_keys,
            "band_proportions": self.band_proportions,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        palette = HuePalette(chromaticities=arrays["palette"], is_background=arrays["is_background"])
        return cls(palette, sequence_keys=arrays["sequence_keys"], band_proportions=arrays["band_proportions"])


def _merge_columns(
    steps: np.ndarray, columns: np.ndarray, tops: np.ndarray, bottoms: np.ndarray, class_id: int
) -> np.ndarray:
    """Return the box array of the groups of adjacent pixel `columns` with similar heights. Arguments are (matches,)."""
    heights = bottoms - tops
    is_height_jump = np.abs(np.diff(heights)) > 2 + HEIGHT_TOLERANCE * heights[1:]
    is_new_box = (np.diff(steps) > 0) | (np.diff(columns) > MAX_COLUMN_GAP) | is_height_jump
    starts = np.flatnonzero(np.append(True, is_new_box))
    box_tops = np.minimum.reduceat(tops, starts)
    box_heights = np.maximum.reduceat(bottoms, starts) - box_tops
    box_widths = np.maximum.reduceat(columns, starts) - columns[starts] + 1
    class_ids = np.full(len(starts), class_id)
    boxes = np.column_stack([steps[starts], class_ids, columns[starts], box_tops, box_widths, box_heights])
    return boxes[box_widths >= MIN_BOX_WIDTH]
