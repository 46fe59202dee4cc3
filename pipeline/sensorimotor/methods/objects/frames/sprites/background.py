"""Background subtraction for palette-based scenes, which segments the foreground of each frame into blobs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sensorimotor.methods.objects.frames.sprites.regions import (
    AREA,
    BLOB_AREA,
    BLOB_RIGHT,
    BOTTOM,
    COLOR,
    CONTRAST_PERIMETER,
    LEFT,
    PERIMETER,
    RIGHT,
    TOP,
    count_reference_matches,
    find_adjacent_parts,
    label_regions,
    measure_blobs,
    merge_parts,
)

MAX_PALETTE_SIZE = 255
MIN_PALETTE_COVERAGE = 0.995
"""The model applies only if this fraction of the pixels have exactly one of the palette's colors."""
REFERENCE_FRAME_COUNT = 96
SUFFICIENT_MODAL_FRACTION = 0.75
MIN_POSITION_GAIN = 0.15
MIN_STATIC_FRACTION = 0.9
"""A pixel is background if it has its current color in this fraction of the reference frames."""
MIN_STATIC_AREA_FRACTION = 0.15
"""MIN_STATIC_FRACTION for an area color, which is a color that forms large regions."""
MAX_REGION_SIDE_FRACTION = 0.35
"""A region is large, and therefore background, if it spans more than this fraction of the frame's longer side."""
MAX_TINT_CONTRAST_FRACTION = 0.35
MIN_LARGE_AREA_FRACTION = 0.3
MIN_PART_CONTRAST_FRACTION = 0.6
MIN_LINK_FRACTION = 0.4
"""Two colors are linked if this fraction of the regions of either color are adjacent to the other color."""
MIN_BLOB_AREA = 3


class Blobs(NamedTuple):
    """The foreground blobs in a sequence of frames, sorted by step."""

    steps: np.ndarray  # (blobs,)
    properties: np.ndarray  # (blobs, 7); see `regions.BLOB_LEFT`
    appearances: np.ndarray  # (blobs, 12); see `regions.OCCUPANCY_GRID_SIDE`

    def select_rows(self, mask: np.ndarray) -> Blobs:
        """Return the blobs where `mask` is true."""
        return Blobs(*(column[mask] for column in self))

    def to_boxes(self) -> np.ndarray:
        """Return the (blobs, 6) box array, with class 0 in every row."""
        top_left = self.properties[:, :BLOB_RIGHT]
        bottom_right = self.properties[:, BLOB_RIGHT:BLOB_AREA]
        return np.column_stack([self.steps, np.zeros_like(self.steps), top_left, bottom_right - top_left])


@dataclass(frozen=True)
class BackgroundModel:
    """The palette of a scene, its colors at each pixel, and the role of each color."""

    palette: np.ndarray  # (colors, 3)
    reference_codes: np.ndarray  # (height, width, reference frames) palette indices
    is_area_color: np.ndarray  # (colors,): the color forms large regions
    is_tint: np.ndarray  # (colors,): the color mostly follows the background's edges, as lighting does
    color_links: np.ndarray  # (colors, colors): regions of the two colors form one blob

    @cached_property
    def _lookup_table(self) -> np.ndarray:
        """The nearest palette index for each combination of the top 6 bits of the three channels."""
        table = np.zeros(2**18, np.uint8)
        cell_colors = np.indices((64, 64, 64), np.float32).reshape(3, -1).T * 4 + 2
        palette = self.palette.astype(np.float32)
        for rows in np.split(np.arange(len(cell_colors)), 16):
            table[rows] = (np.square(palette).sum(axis=1) - 2 * cell_colors[rows] @ palette.T).argmin(axis=1)
        return table

    @cached_property
    def _pixel_modes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's most frequent code, and whether its frequency reaches MIN_STATIC_FRACTION."""
        reference_count = self.reference_codes.shape[2]
        modal_codes = np.zeros(self.reference_codes.shape[:2], np.uint8)
        modal_counts = np.zeros(modal_codes.shape, np.int32)
        for index in range(reference_count):
            codes = self.reference_codes[..., index].copy()
            counts = count_reference_matches(codes, self.reference_codes, (codes != modal_codes) | (modal_counts == 0))
            modal_codes = np.where(counts > modal_counts, codes, modal_codes)
            modal_counts = np.maximum(counts, modal_counts)
        return modal_codes, modal_counts >= MIN_STATIC_FRACTION * reference_count

    @property
    def is_static(self) -> bool:
        """Whether most pixels have their modal color, or position predicts color better than one global color does."""
        modal_codes, _ = self._pixel_modes
        modal_fraction = (self.reference_codes == modal_codes[..., None]).mean()
        dominant_fraction = np.bincount(self.reference_codes.ravel()).max() / self.reference_codes.size
        return bool(modal_fraction > min(SUFFICIENT_MODAL_FRACTION, dominant_fraction + MIN_POSITION_GAIN))

    def quantize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return the index of the nearest palette color for each of the uint8 `pixels` (..., 3)."""
        top_bits = pixels >> 2
        keys = (top_bits[..., 0].astype(np.int32) << 6 | top_bits[..., 1]) << 6 | top_bits[..., 2]
        return self._lookup_table.take(keys)

    def segment_frame(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the label image and region array of `codes` (height, width), and which regions are sprite parts."""
        modal_codes, is_static = self._pixel_modes
        is_foreground = ~(is_static & (codes == modal_codes))
        is_ambiguous = is_foreground & self.is_area_color.take(codes)
        match_counts = count_reference_matches(codes, self.reference_codes, is_ambiguous)
        is_foreground &= match_counts < MIN_STATIC_AREA_FRACTION * self.reference_codes.shape[2]
        labels, regions = label_regions(codes, is_foreground, modal_codes)
        has_contrast = regions[:, CONTRAST_PERIMETER] >= MIN_PART_CONTRAST_FRACTION * regions[:, PERIMETER]
        has_background_color = (self.is_area_color | self.is_tint)[regions[:, COLOR]]
        return labels, regions, ~self.find_large_regions(regions) & (has_contrast | ~has_background_color)

    def find_large_regions(self, regions: np.ndarray) -> np.ndarray:
        """Return the mask of the `regions` (regions, 8) that exceed MAX_REGION_SIDE_FRACTION."""
        side_lengths = np.maximum(regions[:, RIGHT] - regions[:, LEFT], regions[:, BOTTOM] - regions[:, TOP])
        return side_lengths > MAX_REGION_SIDE_FRACTION * max(self.reference_codes.shape[:2])

    def extract_blobs(self, frames: np.ndarray) -> Blobs:
        """Return the foreground blobs of at least MIN_BLOB_AREA pixels in `frames` (frames, height, width, 3)."""
        frame_blobs = []
        for step, frame in enumerate(frames):
            codes = self.quantize_pixels(frame)
            labels, regions, is_part = self.segment_frame(codes)
            blob_indices = merge_parts(regions, is_part, find_adjacent_parts(labels, is_part), self.color_links)
            properties, appearances = measure_blobs(frame, codes, labels, regions, blob_indices)
            frame_blobs.append(Blobs(np.full(len(properties), step), properties, appearances))
        blobs = Blobs(*map(np.concatenate, zip(*frame_blobs, strict=True)))
        return blobs.select_rows(blobs.properties[:, BLOB_AREA] >= MIN_BLOB_AREA)


def fit_background(sample: np.ndarray) -> BackgroundModel | None:
    """Fit a model to `sample` (frames, height, width, 3). Return None without a small palette and a static layout."""
    palette, coverage = _extract_palette(sample)
    if coverage < MIN_PALETTE_COVERAGE:
        return None
    empty_color_mask = np.zeros(len(palette), bool)
    model = BackgroundModel(palette, np.zeros(()), empty_color_mask, empty_color_mask, np.eye(len(palette), dtype=bool))
    coded_frames = [model.quantize_pixels(frame) for frame in sample]
    reference_indices = np.linspace(0, len(sample) - 1, min(REFERENCE_FRAME_COUNT, len(sample))).astype(int)
    model = replace(model, reference_codes=np.stack([coded_frames[index] for index in reference_indices], axis=-1))
    if not model.is_static:
        return None
    model = _fit_color_roles(model, coded_frames)
    return replace(model, color_links=_compute_color_links(model, coded_frames))


def _extract_palette(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the most frequent exact colors in `sample`, as (colors, 3), and the fraction of pixels that they cover."""
    pixels = sample.reshape(-1, 3)
    run_starts = np.flatnonzero(np.append(True, (pixels[1:] != pixels[:-1]).any(axis=1)))
    _, first_runs, inverse = np.unique(pixels[run_starts] @ [2**16, 2**8, 1], return_index=True, return_inverse=True)
    counts = np.bincount(inverse, np.diff(run_starts, append=len(pixels)))
    top_indices = np.argsort(-counts, kind="stable")[:MAX_PALETTE_SIZE]
    return pixels[run_starts[first_runs[top_indices]]], counts[top_indices].sum() / len(pixels)


def _fit_color_roles(model: BackgroundModel, coded_frames: list[np.ndarray]) -> BackgroundModel:
    """Return `model` with `is_area_color` and `is_tint` estimated from the regions of `coded_frames`."""
    regions = np.concatenate([model.segment_frame(codes)[1] for codes in coded_frames])

    def sum_by_color(weights: np.ndarray) -> np.ndarray:
        return np.bincount(regions[:, COLOR], weights, len(model.palette))

    large_areas = sum_by_color(regions[:, AREA] * model.find_large_regions(regions))
    contrast_perimeters = sum_by_color(regions[:, CONTRAST_PERIMETER])
    return replace(
        model,
        is_area_color=large_areas > MIN_LARGE_AREA_FRACTION * sum_by_color(regions[:, AREA]),
        is_tint=contrast_perimeters <= MAX_TINT_CONTRAST_FRACTION * sum_by_color(regions[:, PERIMETER]),
    )


def _compute_color_links(model: BackgroundModel, coded_frames: list[np.ndarray]) -> np.ndarray:
    """Return the symmetric (colors, colors) mask of the colors that reach MIN_LINK_FRACTION in `coded_frames`."""
    color_count = len(model.palette)
    region_counts = np.zeros(color_count)
    adjacency_counts = np.zeros((color_count, color_count))
    for codes in coded_frames:
        labels, regions, is_part = model.segment_frame(codes)
        region_counts += np.bincount(regions[is_part, COLOR], minlength=color_count)
        pairs = find_adjacent_parts(labels, is_part)
        sources, targets = np.vstack([pairs, pairs[:, ::-1]]).T
        distinct_keys = np.unique(sources * color_count + regions[targets, COLOR])
        region_indices, neighbor_colors = np.divmod(distinct_keys, color_count)
        np.add.at(adjacency_counts, (regions[region_indices, COLOR], neighbor_colors), 1)
    is_linked = (adjacency_counts + MIN_LINK_FRACTION) / (region_counts[:, None] + 1) >= MIN_LINK_FRACTION
    return is_linked | is_linked.T | np.eye(color_count, dtype=bool)
