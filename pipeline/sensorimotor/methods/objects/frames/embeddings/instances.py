"""Instances of region classes in a frame, and the test of which classes are objects."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sensorimotor.methods.objects.frames.embeddings.refinement import (
    RefinedBox,
    quantize_colors,
    refine_mask,
)
from sensorimotor.methods.objects.frames.embeddings.regions import segment_patches

CLASS_SIMILARITY = 0.5
"""The cosine similarity above which patches form a region, regions form a class, and a region has a class."""
PART_SIMILARITY = 0.65
"""Detection classifies finer regions than fitting clusters, which separates a small object from what it touches."""
MIN_PATCH_COUNT = 3
MAX_SPAN = 0.9
"""A box that spans over this fraction of the frame's width or height is a wall, a floor or a horizon."""
MIN_INSTANCE_CONTRAST = 0.55
MIN_CLASS_CONTRAST = 0.62
MIN_ATTENTION = 0.7
MIN_FRAME_COUNT = 5
CLIPPED_MIN_CONTRAST = 0.8
CLIPPED_MIN_ATTENTION = 2.0
CLIPPED_MIN_MOTION = 0.1
"""The standard deviation of a class's position, as a fraction of the frame, above which it moves."""


class Instance(NamedTuple):
    """One connected occurrence of a region class."""

    class_id: int
    box: RefinedBox
    patch_count: int
    attention: float


def find_instances(
    frame: np.ndarray, patches: np.ndarray, attention: np.ndarray, prototypes: np.ndarray, class_ids: Collection[int]
) -> Iterator[Instance]:
    """Yield the instances of `class_ids` in `frame`, whose embeddings are `patches` and `attention`.

    Each region takes the class of the most similar of `prototypes` (classes, dimensions).
    """
    regions = segment_patches(patches, PART_SIMILARITY)
    similarities = regions.features @ prototypes.T
    region_classes = np.where(similarities.max(axis=1) > CLASS_SIMILARITY, similarities.argmax(axis=1), -1)
    patch_classes = region_classes[regions.labels]
    colors = quantize_colors(frame)
    for class_id in sorted(set(region_classes.tolist()).intersection(class_ids)):
        components, component_count = ndimage.label(patch_classes == class_id)
        for component in range(1, component_count + 1):
            mask = components == component
            if mask.sum() >= MIN_PATCH_COUNT:
                for box in refine_mask(colors, mask):
                    yield Instance(class_id, box, int(mask.sum()), float(attention[mask].mean()))


def is_spanning(box: RefinedBox, frame_shape: tuple[int, ...]) -> bool:
    """Return whether `box` spans over MAX_SPAN of either side of a frame of `frame_shape`."""
    return box.height > MAX_SPAN * frame_shape[0] or box.width > MAX_SPAN * frame_shape[1]


def is_object_class(instances: list[Instance], frame_shape: tuple[int, ...]) -> bool:
    """Return whether the `instances` of one class, in frames of `frame_shape`, are an object and not scenery.

    An object recurs, differs in color from its surroundings, draws the backbone's attention, and lies inside the frame.
    A class that the frame's edge mostly clips, as it does a robot's arm, must stand out much more, and must move.
    """
    if len(instances) < MIN_FRAME_COUNT:
        return False
    boxes = np.array([instance.box for instance in instances])
    frame_size = np.array([frame_shape[1], frame_shape[0]])
    corners = boxes[:, :2]
    sizes = boxes[:, 2:4]
    contrast = np.median(boxes[:, 4])
    attention = np.mean([instance.attention for instance in instances])
    is_clipped = ((corners <= 1) | (corners + sizes >= frame_size - 1)).any(axis=1)
    if is_clipped.mean() < 0.5:
        return bool(contrast > MIN_CLASS_CONTRAST and attention > MIN_ATTENTION)
    motion = np.linalg.norm(((corners + sizes / 2) / frame_size).std(axis=0))
    return bool(contrast > CLIPPED_MIN_CONTRAST and attention > CLIPPED_MIN_ATTENTION and motion > CLIPPED_MIN_MOTION)
