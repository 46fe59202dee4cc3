"""Compiled kernels for one palette-coded frame: its single-color regions, and the blobs that those regions form."""

import numpy as np
from numba import njit

NEIGHBOR_RADIUS = 2
"""Pixels up to this far apart are connected, because a sprite can have gaps."""
NO_LABEL = -1
COLOR, AREA, LEFT, TOP, RIGHT, BOTTOM, PERIMETER, CONTRAST_PERIMETER = range(8)
"""The columns of a region array. The contrast perimeter omits edges that the background has or the color crosses."""
BLOB_LEFT, BLOB_TOP, BLOB_RIGHT, BLOB_BOTTOM, BLOB_AREA, PIXEL_HASH, SILHOUETTE_HASH = range(7)
"""The columns of a blob array."""
OCCUPANCY_GRID_SIDE = 3
"""A blob's appearance is its mean color, then the fraction that it fills of each cell of a grid with this side."""


@njit(cache=True, nogil=True)
def count_reference_matches(codes: np.ndarray, reference_codes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return, for each pixel in `mask`, the number of reference frames in which it has its color in `codes`.

    `codes`, `mask` and the result have shape (height, width). `reference_codes` is (height, width, frames).
    """
    counts = np.zeros(codes.shape, np.int32)
    for y in range(codes.shape[0]):
        for x in range(codes.shape[1]):
            if mask[y, x]:
                for reference_code in reference_codes[y, x]:
                    counts[y, x] += reference_code == codes[y, x]
    return counts


@njit(cache=True, nogil=True)
def label_regions(
    codes: np.ndarray, is_foreground: np.ndarray, modal_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flood-fill the foreground of `codes` by color. Return the label image and the (regions, 8) region array.

    All arguments have shape (height, width). `modal_codes` has each pixel's most frequent color.
    """
    height, width = codes.shape
    labels = np.full(codes.shape, NO_LABEL, np.int32)
    regions = np.zeros((is_foreground.sum(), 8), np.int32)
    stack = np.empty((len(regions), 2), np.int64)
    region_count = 0
    for seed_y, seed_x in zip(*np.nonzero(is_foreground)):  # noqa: B905 (numba has no strict)
        if labels[seed_y, seed_x] != NO_LABEL:
            continue
        color = codes[seed_y, seed_x]
        region = regions[region_count]
        region[COLOR] = color
        region[LEFT] = width
        region[TOP] = height
        labels[seed_y, seed_x] = region_count
        stack[0, 0], stack[0, 1] = seed_y, seed_x
        stack_size = 1
        while stack_size:
            stack_size -= 1
            y, x = stack[stack_size]
            _add_pixel(region, codes, is_foreground, modal_codes, y, x)
            for neighbor_y in range(max(y - NEIGHBOR_RADIUS, 0), min(y + NEIGHBOR_RADIUS + 1, height)):
                for neighbor_x in range(max(x - NEIGHBOR_RADIUS, 0), min(x + NEIGHBOR_RADIUS + 1, width)):
                    if (
                        labels[neighbor_y, neighbor_x] == NO_LABEL
                        and is_foreground[neighbor_y, neighbor_x]
                        and codes[neighbor_y, neighbor_x] == color
                    ):
                        labels[neighbor_y, neighbor_x] = region_count
                        stack[stack_size, 0], stack[stack_size, 1] = neighbor_y, neighbor_x
                        stack_size += 1
        region_count += 1
    return labels, regions[:region_count]


@njit(inline="always")
def _add_pixel(
    region: np.ndarray, codes: np.ndarray, is_foreground: np.ndarray, modal_codes: np.ndarray, y: int, x: int
) -> None:
    """Add the pixel at (`y`, `x`) to the area, the bounding box and the perimeters of `region`."""
    region[AREA] += 1
    region[LEFT] = min(region[LEFT], x)
    region[RIGHT] = max(region[RIGHT], x + 1)
    region[TOP] = min(region[TOP], y)
    region[BOTTOM] = max(region[BOTTOM], y + 1)
    for neighbor_y, neighbor_x in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
        if not (0 <= neighbor_y < codes.shape[0] and 0 <= neighbor_x < codes.shape[1]):
            region[PERIMETER] += 1
        elif codes[neighbor_y, neighbor_x] != codes[y, x]:
            region[PERIMETER] += 1
            region[CONTRAST_PERIMETER] += modal_codes[neighbor_y, neighbor_x] == modal_codes[y, x] != codes[y, x]
        elif not is_foreground[neighbor_y, neighbor_x]:
            region[PERIMETER] += 1


@njit(cache=True, nogil=True)
def find_adjacent_parts(labels: np.ndarray, is_part: np.ndarray) -> np.ndarray:
    """Return the distinct (pairs, 2) of adjacent regions in the image `labels` for which `is_part` (regions,) holds."""
    height, width = labels.shape
    pair_set = {(np.int32(0), np.int32(0))}  # numba infers the element type from this entry
    pair_set.clear()
    for y in range(height):
        for x in range(width):
            label = labels[y, x]
            if label != NO_LABEL and is_part[label]:
                for neighbor_y in range(y, min(y + NEIGHBOR_RADIUS + 1, height)):
                    for neighbor_x in range(max(x - NEIGHBOR_RADIUS, 0), min(x + NEIGHBOR_RADIUS + 1, width)):
                        neighbor = labels[neighbor_y, neighbor_x]
                        if neighbor != NO_LABEL and neighbor != label and is_part[neighbor]:
                            pair_set.add((min(label, neighbor), max(label, neighbor)))
    pairs = np.empty((len(pair_set), 2), np.int64)
    for row, (first_index, second_index) in enumerate(pair_set):
        pairs[row, 0], pairs[row, 1] = first_index, second_index
    return pairs


@njit(cache=True, nogil=True)
def merge_parts(
    regions: np.ndarray, is_part: np.ndarray, adjacent_pairs: np.ndarray, color_links: np.ndarray
) -> np.ndarray:
    """Return each region's blob index, or NO_LABEL where `is_part` is false, by union-find.

    Two parts are merged if `color_links` links their colors, and they are adjacent or one box contains the other.
    """
    parents = np.arange(len(regions))
    parts = np.flatnonzero(is_part)
    for first_index, second_index in adjacent_pairs:
        if color_links[regions[first_index, COLOR], regions[second_index, COLOR]]:
            parents[_find_root(parents, first_index)] = _find_root(parents, second_index)
    for inner_index in parts:
        for outer_index in parts:
            inner_region = regions[inner_index]
            outer_region = regions[outer_index]
            if (
                outer_region[LEFT] < inner_region[LEFT] < inner_region[RIGHT] < outer_region[RIGHT]
                and outer_region[TOP] < inner_region[TOP] < inner_region[BOTTOM] < outer_region[BOTTOM]
                and color_links[inner_region[COLOR], outer_region[COLOR]]
            ):
                parents[_find_root(parents, inner_index)] = _find_root(parents, outer_index)
    blob_indices = np.full(len(regions), NO_LABEL)
    blob_count = 0
    for part in parts:
        root = _find_root(parents, part)
        if blob_indices[root] == NO_LABEL:
            blob_indices[root] = blob_count
            blob_count += 1
        blob_indices[part] = blob_indices[root]
    return blob_indices


@njit(inline="always")
def _find_root(parents: np.ndarray, region: int | np.integer) -> int | np.integer:
    while parents[region] != region:
        region = parents[region]
    return region


@njit(cache=True, nogil=True)
def measure_blobs(
    frame: np.ndarray, codes: np.ndarray, labels: np.ndarray, regions: np.ndarray, blob_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (blobs, 7) blob array and the (blobs, 12) appearances, given each region's entry in `blob_indices`."""
    grid_size = OCCUPANCY_GRID_SIDE
    blob_count = blob_indices.max() + 1 if len(blob_indices) else 0
    blobs = np.zeros((blob_count, 7), np.int64)
    blobs[:, :BLOB_RIGHT] = max(labels.shape)
    appearances = np.zeros((blob_count, 3 + grid_size**2))
    for region in np.flatnonzero(blob_indices != NO_LABEL):
        blob = blobs[blob_indices[region]]
        blob[:BLOB_RIGHT] = np.minimum(blob[:BLOB_RIGHT], regions[region, LEFT:RIGHT])
        blob[BLOB_RIGHT:BLOB_AREA] = np.maximum(blob[BLOB_RIGHT:BLOB_AREA], regions[region, RIGHT : BOTTOM + 1])
    for index in range(blob_count):
        left, top, right, bottom = blobs[index, :BLOB_AREA]
        area = 0
        pixel_hash = 0
        silhouette_hash = 0
        for y in range(top, bottom):
            for x in range(left, right):
                if labels[y, x] != NO_LABEL and blob_indices[labels[y, x]] == index:
                    area += 1
                    position_key = (y - top) * 4099 + x - left + 1
                    silhouette_hash = silhouette_hash * 1_000_003 + position_key
                    pixel_hash = (pixel_hash * 1_000_003 + position_key) * 257 + codes[y, x]
                    for channel in range(3):
                        appearances[index, channel] += frame[y, x, channel]
                    cell_row = (y - top) * grid_size // (bottom - top)
                    cell_column = (x - left) * grid_size // (right - left)
                    cell = cell_row * grid_size + cell_column
                    appearances[index, 3 + cell] += grid_size**2 / ((bottom - top) * (right - left))
        blobs[index, BLOB_AREA] = area
        blobs[index, PIXEL_HASH] = pixel_hash
        blobs[index, SILHOUETTE_HASH] = silhouette_hash
        appearances[index, :3] /= area
    return blobs, appearances
