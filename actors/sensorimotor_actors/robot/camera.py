"""The camera and the expert policy's range finder, which both cast rays in the horizontal plane.

Every solid is a vertical prism and the camera is level, so one ray per image column determines that whole column.
"""

import numpy as np
from numba import njit

from sensorimotor_actors.robot.arena import HALF_LENGTH, HALF_WIDTH, HEIGHT, RED, ROUND, STRIPES, YAW, X, Y

FIELD_OF_VIEW = np.radians(100)
CAMERA_HEIGHT = 0.15
SKY_COLOR = (0.75, 0.85, 0.95)
RAY_ANGLES = np.linspace(FIELD_OF_VIEW / 2, -FIELD_OF_VIEW / 2, 21)
"""The angles of the range finder's rays, from left to right."""
NO_SOLID = -1
"""The segmentation label of the floor and the sky."""


@njit(inline="always")
def _intersect_ray(
    solid: np.ndarray, cos: float, sin: float, x: float, y: float, dx: float, dy: float
) -> tuple[float, float]:
    """Return `t` where the ray (x, y) + t (dx, dy) enters `solid` (infinite for a miss), and that face's brightness.

    `cos` and `sin` are those of the solid's yaw.
    """
    x, y = x - solid[X], y - solid[Y]
    half_length, half_width = solid[HALF_LENGTH], solid[HALF_WIDTH]
    if solid[ROUND]:
        a = dx * dx + dy * dy
        b = x * dx + y * dy
        discriminant = b * b - a * (x * x + y * y - half_length * half_length)
        if discriminant < 0 or b > 0:
            return np.inf, 0.0
        t = (-b - np.sqrt(discriminant)) / a
        normal_x, normal_y = (x + t * dx) / half_length, (y + t * dy) / half_length
    else:  # the slab method, in the box's coordinate frame
        local_dx, local_dy = cos * dx + sin * dy, cos * dy - sin * dx
        center_t_x, center_t_y = -(cos * x + sin * y) / local_dx, -(cos * y - sin * x) / local_dy
        entry_t_x, entry_t_y = center_t_x - half_length / abs(local_dx), center_t_y - half_width / abs(local_dy)
        t = max(entry_t_x, entry_t_y)
        if not 0 < t <= min(2 * center_t_x - entry_t_x, 2 * center_t_y - entry_t_y):
            return np.inf, 0.0
        if entry_t_x > entry_t_y:
            normal_x, normal_y = -np.sign(local_dx) * cos, -np.sign(local_dx) * sin
        else:
            normal_x, normal_y = np.sign(local_dy) * sin, -np.sign(local_dy) * cos
    return max(t, 1e-3), 0.8 + 0.2 * (0.8 * normal_x + 0.6 * normal_y)


@njit(cache=True, error_model="numpy")
def render_views(
    solids: np.ndarray, floor_colors: np.ndarray, poses: np.ndarray, image_size: int
) -> tuple[np.ndarray, ...]:
    """Render each robot's view of its zero-padded (robots, solids, 11) `solids` from the (robots, 3) `poses`.

    Returns (robots, size, size, 3) RGB images, the (robots, size, size) depths and solid indices, and the
    (robots, rays) ranges along RAY_ANGLES.
    """
    robot_count = len(poses)
    images = np.empty((robot_count, image_size, image_size, 3), np.uint8)
    depths = np.empty((robot_count, image_size, image_size), np.float32)
    segmentations = np.empty((robot_count, image_size, image_size), np.int8)
    ranges = np.full((robot_count, len(RAY_ANGLES)), np.inf)
    # The ray's slope at each pixel centre, which is upwards for a row and leftwards for a column.
    slopes = np.tan(FIELD_OF_VIEW / 2) * (1 - (2 * np.arange(image_size) + 1) / image_size)
    for robot in range(robot_count):
        x, y, heading = poses[robot]
        for row in range(image_size):
            is_floor = slopes[row] < 0
            depths[robot, row] = -CAMERA_HEIGHT / slopes[row] if is_floor else np.inf
            for channel in range(3):
                images[robot, row, :, channel] = 255 * (
                    floor_colors[robot, channel] if is_floor else SKY_COLOR[channel]
                )
        segmentations[robot] = NO_SOLID
        forward_x, forward_y = np.cos(heading), np.sin(heading)
        rays_x, rays_y = np.cos(heading + RAY_ANGLES), np.sin(heading + RAY_ANGLES)
        for solid_index in range(solids.shape[1]):
            solid = solids[robot, solid_index]
            if solid[HEIGHT] == 0:
                continue
            cos, sin = np.cos(solid[YAW]), np.sin(solid[YAW])
            for ray in range(len(RAY_ANGLES)):
                distance, _ = _intersect_ray(solid, cos, sin, x, y, rays_x[ray], rays_y[ray])
                ranges[robot, ray] = min(ranges[robot, ray], distance)
            for column in range(image_size):
                dx, dy = forward_x - slopes[column] * forward_y, forward_y + slopes[column] * forward_x
                depth, brightness = _intersect_ray(solid, cos, sin, x, y, dx, dy)
                for row in range(image_size if depth < np.inf else 0):
                    height = CAMERA_HEIGHT + depth * slopes[row]
                    if depth < depths[robot, row, column] and height <= solid[HEIGHT]:
                        depths[robot, row, column] = depth
                        segmentations[robot, row, column] = solid_index
                        band_brightness = brightness * (0.7 if int(2 * height * solid[STRIPES]) % 2 else 1.0)
                        for channel in range(3):
                            images[robot, row, column, channel] = 255 * band_brightness * solid[RED + channel]
    return images, depths, segmentations, ranges
