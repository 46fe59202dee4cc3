"""The pattern detector, which fits a template around each candidate patch that no earlier template covers."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
from scipy.cluster.vq import vq

from sensorimotor.methods.objects.archive import Arrays
from sensorimotor.methods.objects.frames.clips import STEP, Clip, FrameDataset, PixelGrid
from sensorimotor.methods.objects.frames.patterns.patches import (
    MIN_CONTEXT_COUNT,
    PATCH_ID_COUNT,
    PATCH_SIDE,
    compute_patch_ids,
    count_patches,
    fit_binarizer,
    rank_candidate_patches,
)
from sensorimotor.methods.objects.frames.patterns.template_fitting import FrameSample, fit_template
from sensorimotor.methods.objects.frames.patterns.templates import MATCH_THRESHOLD, Template

PIXEL_PAIR_COUNT = 2_000
MAX_ATTEMPT_COUNT = 300
MAX_TEMPLATE_COUNT = 64
MAX_PALETTE_SIZE = 255


@dataclass(frozen=True)
class PatternDetector:
    """A `Detector` for rigid textured objects, with one template per class."""

    format_name: ClassVar[str] = "patterns"
    uses_embeddings: ClassVar[bool] = False

    templates: list[Template]

    @classmethod
    def fit(cls, dataset: FrameDataset, sample: np.ndarray) -> Self | None:
        """Rank the patches over all of `dataset`, and fit templates to their occurrences in the frames `sample`."""
        pixel_pairs = _sample_pixel_pairs(sample)
        binarizer = fit_binarizer(pixel_pairs)
        if binarizer is None:
            return None
        candidates = rank_candidate_patches(binarizer, *dataset.map_reduce(partial(count_patches, binarizer)))
        templates = _fit_templates(FrameSample(sample, binarizer, pixel_pairs), candidates)
        return cls(templates) if templates else None

    @property
    def class_count(self) -> int:
        return len(self.templates)

    def detect(self, clip: Clip) -> np.ndarray:
        """Return the box array of every template's instances in `clip`, with boxes clipped to the frame."""
        height, width = clip.frames.shape[1:3]
        box_arrays = []
        for class_id, template in enumerate(self.templates):
            steps, tops, lefts = template.find_instances(clip.frames).T
            corners = np.column_stack([lefts, tops])
            top_left = corners.clip(0)
            bottom_right = (corners + template.size[::-1]).clip(max=(width, height))
            class_ids = np.full(len(steps), class_id)
            box_arrays.append(np.column_stack([steps, class_ids, top_left, bottom_right - top_left]))
        boxes = np.concatenate(box_arrays)
        return boxes[np.argsort(boxes[:, STEP], kind="stable")]

    def compute_outcomes(self, clip: Clip, step: int, positions: PixelGrid) -> np.ndarray:
        """Return the index of the nearest template color for each pixel at `positions`."""
        pixels = clip.frames[step][positions]
        whitened_pixels = pixels.reshape(-1, 3) @ self.templates[0].whitening
        return vq(whitened_pixels, self._whitened_palette)[0].reshape(pixels.shape[:-1])

    @cached_property
    def _whitened_palette(self) -> np.ndarray:
        """The whitened template colors, without those that match an earlier one."""
        colors = np.concatenate([template.colors for template in self.templates]) @ self.templates[0].whitening
        palette: list[np.ndarray] = []
        for color in colors:
            if all(np.square(color - entry).sum() > MATCH_THRESHOLD for entry in palette):
                palette.append(color)
        return np.array(palette[:MAX_PALETTE_SIZE])

    def to_arrays(self) -> Arrays:
        arrays = {"template_count": np.array(len(self.templates))}
        for index, template in enumerate(self.templates):
            arrays[f"{index}/offsets"] = template.offsets
            arrays[f"{index}/colors"] = template.colors
            arrays[f"{index}/null_probabilities"] = template.null_probabilities
            arrays[f"{index}/whitening"] = template.whitening
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        templates = [
            Template(
                offsets=arrays[f"{index}/offsets"],
                colors=arrays[f"{index}/colors"],
                null_probabilities=arrays[f"{index}/null_probabilities"],
                whitening=arrays[f"{index}/whitening"],
            )
            for index in range(int(arrays["template_count"]))
        ]
        return cls(templates)


def _sample_pixel_pairs(frames: np.ndarray) -> np.ndarray:
    """Return random pixels of `frames` with their right neighbors, of shape (PIXEL_PAIR_COUNT, 2, 3)."""
    rng = np.random.default_rng(0)
    steps, rows, columns = (rng.integers(max(length - 1, 1), size=PIXEL_PAIR_COUNT) for length in frames.shape[:3])
    return np.stack([frames[steps, rows, columns], frames[steps, rows, columns + 1]], axis=1).astype(np.float32)


def _fit_templates(sample: FrameSample, candidates: np.ndarray) -> list[Template]:
    """Fit a template to each patch id in `candidates`, unless earlier templates cover most of its occurrences."""
    patch_ids = compute_patch_ids(sample.binarizer.binarize_pixels(sample.frames))
    sorted_positions = np.argsort(patch_ids, axis=None, kind="stable")
    id_starts = np.append(0, np.cumsum(np.bincount(patch_ids.ravel(), minlength=PATCH_ID_COUNT)))
    is_covered = np.zeros(patch_ids.shape, bool)
    templates: list[Template] = []
    attempt_count = 0
    for patch_id in candidates:
        occurrences = sorted_positions[id_starts[patch_id] : id_starts[patch_id + 1]]
        uncovered_positions = occurrences[~is_covered.ravel()[occurrences]]
        if len(uncovered_positions) < max(MIN_CONTEXT_COUNT, len(occurrences) / 2):
            continue
        coordinates = np.column_stack(np.unravel_index(uncovered_positions, patch_ids.shape))
        template = fit_template(sample, coordinates, templates)
        if template is not None:
            templates.append(template)
            height, width = template.size
            for step, top, left in template.find_instances(sample.frames):
                rows = slice(max(top - PATCH_SIDE + 1, 0), top + height)
                columns = slice(max(left - PATCH_SIDE + 1, 0), left + width)
                is_covered[step, rows, columns] = True
        attempt_count += 1
        if attempt_count == MAX_ATTEMPT_COUNT or len(templates) == MAX_TEMPLATE_COUNT:
            break
    return templates
