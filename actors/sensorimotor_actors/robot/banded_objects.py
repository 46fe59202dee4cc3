"""The objects of Le Hir et al. in the robot's arena: solids that only their pattern distinguishes from the rest.

Walls, obstacles and objects all have horizontal bands from one palette. Each wall panel and each obstacle has a random
pattern. All instances of an object class have the same pattern and shape, in every arena.
"""

import colorsys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import njit

from sensorimotor_actors.robot import arena as geometry
from sensorimotor_actors.robot import camera
from sensorimotor_actors.robot.arena import HALF_LENGTH, HALF_SIDE, HEIGHT, RED, ROUND, WALL_COUNT, YAW, Arena, X, Y
from sensorimotor_actors.settings import RobotSettings

PALETTE = np.array([colorsys.hsv_to_rgb(hue / 6, 0.75, 0.95) for hue in range(6)])
BAND_COUNT = 5
PANEL_COUNT = 6
OBJECT_PROBABILITY = 0.5
"""The probability that an obstacle is replaced by an object."""
HALF_SIDE_RANGE = (0.12, 0.15)
HEIGHT_RANGE = (0.35, 0.55)
NO_CLASS = -1


class ObjectBox(NamedTuple):
    """The ground-truth bounding box of an object in a frame, in pixels."""

    class_id: int
    x: int
    y: int
    width: int
    height: int
    visible_fraction: float  # the fraction that is inside the field of view and not occluded


def sample_arena(settings: RobotSettings, generator: np.random.Generator, test: bool) -> Arena:
    """Return a random arena, which has banded objects if `settings.things` is above 0. `test` selects a test arena."""
    arena = geometry.sample_arena(generator, settings.max_obstacles, test)
    if not settings.things:
        return arena
    class_patterns, class_shapes = _sample_classes(settings.things, settings.things_seed or 0)
    solids = arena.solids.copy()
    is_wall = np.arange(len(solids)) < WALL_COUNT
    is_object = (generator.random(len(solids)) < OBJECT_PROBABILITY) & ~is_wall
    class_ids = np.where(is_object, generator.integers(settings.things, size=len(solids)), NO_CLASS)
    band_hues = _sample_patterns(generator, (len(solids), PANEL_COUNT))
    band_hues[~is_wall] = band_hues[~is_wall, :1]
    band_hues[is_object] = class_patterns[class_ids[is_object], None]
    solids[is_object, HALF_LENGTH : ROUND + 1] = class_shapes[class_ids[is_object]]
    solids[:, RED:] = 1, 1, 1, 0  # white without stripes, so that the camera renders only the shading
    return replace(arena, solids=solids, class_ids=class_ids, band_hues=band_hues)


def _sample_classes(class_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (class_count, bands) hues, and the (class_count, 4) solid columns from HALF_LENGTH to ROUND."""
    generator = np.random.default_rng([seed, 0])
    patterns = _sample_patterns(generator, (class_count,))
    half_sides = generator.uniform(*HALF_SIDE_RANGE, class_count)
    heights = generator.uniform(*HEIGHT_RANGE, class_count)
    is_round = generator.random(class_count) < 0.5
    return patterns, np.column_stack([half_sides, half_sides, heights, is_round])


def _sample_patterns(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return (*shape, BAND_COUNT) random indices into PALETTE, in which adjacent bands differ."""
    hue_increments = generator.integers(1, len(PALETTE), (*shape, BAND_COUNT))
    hue_increments[..., 0] = generator.integers(len(PALETTE), size=shape)
    return hue_increments.cumsum(axis=-1) % len(PALETTE)


def render_frame(arena: Arena, pose: np.ndarray, image_size: int) -> np.ndarray:
    """Return the (size, size, 3) image of `arena` from the (3,) `pose`."""
    images, depths, segmentations, _ = camera.render_views(
        arena.solids[None], arena.floor_color[None], pose[None], image_size
    )
    if arena.band_hues is not None:
        apply_bands(images[0], depths[0], segmentations[0], arena.solids, arena.band_hues, pose)
    return images[0]


def render_segmentation(solids: np.ndarray, pose: np.ndarray, image_size: int) -> np.ndarray:
    """Return the (size, size) index into `solids` at each pixel of the view from `pose`."""
    _, _, segmentations, _ = camera.render_views(solids[None], np.zeros((1, 3)), pose[None], image_size)
    return segmentations[0]


@njit(cache=True)
def apply_bands(
    image: np.ndarray,
    depths: np.ndarray,
    segmentation: np.ndarray,
    solids: np.ndarray,
    band_hues: np.ndarray,
    pose: np.ndarray,
) -> None:
    """Colour the white `solids` in `image` with `band_hues`, in place. The first three arrays are seen from `pose`."""
    image_size = len(image)
    slopes = np.tan(camera.FIELD_OF_VIEW / 2) * (1 - (2 * np.arange(image_size) + 1) / image_size)
    for column in range(image_size):
        for row in range(image_size):
            index = segmentation[row, column]
            if index != camera.NO_SOLID:
                solid = solids[index]
                depth = depths[row, column]
                relative_yaw = pose[2] - solid[YAW]
                lateral_offset = pose[1] * np.cos(solid[YAW]) - pose[0] * np.sin(solid[YAW])
                lateral_offset += depth * (np.sin(relative_yaw) + slopes[column] * np.cos(relative_yaw))
                panel = min(max(int((lateral_offset / (2 * HALF_SIDE) + 0.5) * PANEL_COUNT), 0), PANEL_COUNT - 1)
                relative_height = (camera.CAMERA_HEIGHT + depth * slopes[row]) / solid[HEIGHT]
                band = min(max(int(relative_height * BAND_COUNT), 0), BAND_COUNT - 1)
                hue = band_hues[index, panel, band]
                for channel in range(3):
                    image[row, column, channel] = image[row, column, channel] * PALETTE[hue, channel]


def compute_boxes(arena: Arena, pose: np.ndarray, segmentation: np.ndarray) -> list[ObjectBox]:
    """Return the box of each object in `segmentation`, which is the (size, size) view of `arena` from `pose`."""
    assert arena.class_ids is not None
    boxes = []
    for index in np.flatnonzero(arena.class_ids != NO_CLASS):
        ys, xs = np.nonzero(segmentation == index)
        if len(ys):
            unoccluded_area = (render_segmentation(arena.solids[[index]], pose, len(segmentation)) == 0).sum()
            visible_fraction = len(ys) / unoccluded_area * _compute_fraction_in_view(arena.solids[index], pose)
            width, height = int(np.ptp(xs)) + 1, int(np.ptp(ys)) + 1
            boxes.append(ObjectBox(arena.class_ids[index], xs.min(), ys.min(), width, height, visible_fraction))
    return boxes


def _compute_fraction_in_view(solid: np.ndarray, pose: np.ndarray) -> float:
    """Return the fraction of the angle subtended by `solid` that lies in the field of view from `pose`."""
    offset = (solid[[X, Y]] - pose[:2]) @ [1, 1j] * np.exp(-1j * pose[2])
    half_angle = np.arcsin(min(solid[HALF_LENGTH] / abs(offset), 1))
    return float(np.clip((camera.FIELD_OF_VIEW / 2 - abs(np.angle(offset)) + half_angle) / (2 * half_angle), 0, 1))
