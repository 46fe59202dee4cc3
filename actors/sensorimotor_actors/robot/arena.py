"""A square arena with walls, boxes and cylinders. Lengths are in metres, and the origin is the arena's centre."""

import colorsys
from dataclasses import dataclass

import numpy as np

HALF_SIDE = 2.5
WALL_COUNT = 4
WALL_HEIGHT = 0.5
WALL_HALF_THICKNESS = 0.1
MIN_GAP = 0.55
"""The minimum distance between two obstacles, or between an obstacle and a wall."""
START_MARGIN = MIN_GAP / 2
HUE_BIN_COUNT = 12
"""Training arenas take their hues from the even bins, and test arenas from the odd bins."""
CANDIDATE_COUNT = 100
"""The number of candidates in one round of rejection sampling."""

COLUMNS = ("x", "y", "yaw", "half_length", "half_width", "height", "round", "red", "green", "blue", "stripes")
X, Y, YAW, HALF_LENGTH, HALF_WIDTH, HEIGHT, ROUND, RED, GREEN, BLUE, STRIPES = range(len(COLUMNS))
"""The column indices of a solid. A round solid is a cylinder of radius HALF_LENGTH. STRIPES is stripes per metre."""


@dataclass(frozen=True)
class Arena:
    """The geometry and appearance of one arena. The last two fields are set only if it has banded objects."""

    solids: np.ndarray  # (solids, 11), with the walls first
    floor_color: np.ndarray  # (3,) RGB, from 0 to 1
    start_pose: np.ndarray  # (3,): the robot's x, y and heading
    class_ids: np.ndarray | None = None  # (solids,): each solid's object class, or -1
    band_hues: np.ndarray | None = None  # (solids, panels, bands): indices into the palette


def sample_arena(generator: np.random.Generator, max_obstacles: int, test: bool) -> Arena:
    """Return a random arena with at most `max_obstacles`. If `test`, its hues and stripes differ from training's."""
    solids = _build_walls(gray_level=generator.uniform(0.55, 0.8))
    for _ in range(generator.integers((max_obstacles + 1) // 2, max_obstacles + 1)):
        obstacle = _sample_obstacle(generator, test)
        position = sample_free_position(generator, np.array(solids), compute_radius(obstacle) + MIN_GAP)
        if position is not None:
            obstacle[[X, Y]] = position
            solids.append(obstacle)
    start_position = None
    while start_position is None:  # terminates, because obstacles are at least MIN_GAP from the walls
        start_position = sample_free_position(generator, np.array(solids), START_MARGIN)
    floor_color = generator.uniform(0.25, 0.35) * np.array([1.1, 1.0, 0.85])
    heading = generator.uniform(-np.pi, np.pi)
    return Arena(np.array(solids), floor_color, np.array([*start_position, heading]))


def _build_walls(gray_level: float) -> list[np.ndarray]:
    """Return the four walls as solids whose colour is `gray_level`, from 0 to 1."""
    distance = HALF_SIDE + WALL_HALF_THICKNESS
    dimensions = (WALL_HALF_THICKNESS, distance, WALL_HEIGHT)
    return [
        np.array([distance * np.cos(yaw), distance * np.sin(yaw), yaw, *dimensions, 0, *[gray_level] * 3, 0])
        for yaw in np.arange(WALL_COUNT) * np.pi / 2
    ]


def _sample_obstacle(generator: np.random.Generator, test: bool) -> np.ndarray:
    """Return a random box or cylinder at the origin, with the test set's appearance if `test`."""
    is_round = generator.random() < 0.5
    half_length, half_width = generator.uniform(0.12, 0.35, 2)
    hue = (2 * generator.integers(HUE_BIN_COUNT // 2) + test + generator.random()) / HUE_BIN_COUNT
    color = colorsys.hsv_to_rgb(hue, generator.uniform(0.5, 1), generator.uniform(0.55, 1))
    stripes = generator.choice([0, 4, 7] if test else [0, 3, 5, 8])
    yaw = generator.uniform(0, np.pi)
    height = generator.uniform(0.25, 0.6)
    dimensions = (half_length, half_length if is_round else half_width, height)
    return np.array([0, 0, yaw, *dimensions, is_round, *color, stripes])


def compute_radius(solids: np.ndarray) -> np.ndarray:
    """Return the (...) radii of the bounding circles of the (..., 11) `solids`."""
    return np.hypot(solids[..., HALF_LENGTH], solids[..., HALF_WIDTH] * (1 - solids[..., ROUND]))


def sample_free_position(
    generator: np.random.Generator, solids: np.ndarray, margin: float | np.ndarray
) -> np.ndarray | None:
    """Return a point at least `margin` from all `solids`, or None if none of CANDIDATE_COUNT random points is."""
    points = generator.uniform(-1, 1, (CANDIDATE_COUNT, 2)) * (HALF_SIDE - margin)
    free_points = points[compute_gaps(solids, points).min(axis=1) >= margin]
    return free_points[0] if len(free_points) else None


def compute_gaps(solids: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (points, solids) distances from `points` to each wall and to each obstacle's bounding circle."""
    obstacles = solids[WALL_COUNT:]
    obstacle_gaps = np.linalg.norm(points[:, None] - obstacles[:, [X, Y]], axis=-1) - compute_radius(obstacles)
    return np.hstack([HALF_SIDE - points, HALF_SIDE + points, obstacle_gaps])


def compute_clearance(solids: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the exact distance from each of the (points, 2) `points` to the nearest of `solids`."""
    # Each offset is a complex number, rotated into the solid's coordinate frame.
    offsets = (points[:, None] - solids[:, [X, Y]]) @ [1, 1j] * np.exp(-1j * solids[:, YAW])
    length_gaps = np.abs(offsets.real) - solids[:, HALF_LENGTH]
    width_gaps = np.abs(offsets.imag) - solids[:, HALF_WIDTH]
    box_distances = np.hypot(length_gaps.clip(0), width_gaps.clip(0))
    cylinder_distances = np.abs(offsets) - solids[:, HALF_LENGTH]
    return np.where(solids[:, ROUND], cylinder_distances, box_distances).min(axis=1)
