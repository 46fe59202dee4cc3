"""The gridworld's numba kernels. They are in one file because numba's cache ignores changes to callees in others.

The world is never rendered in full. A patch is a bit-packed integer, an object's contribution to it comes from a lookup
table, and a background pixel is a hash of its position and a key, so resampling the background only replaces the key.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

BACKGROUND = -1
"""The `truth_thing` label of a patch that shows only the background. Objects have their ids as labels."""
MIXED = -2
"""The `truth_thing` label of a patch that shows parts of more than one object, or of an object and the background."""
NO_OVERLAP, PARTIAL_OVERLAP, OBJECT_INSIDE_SENSOR, OBJECT_COVERS_SENSOR = range(4)
PROBABILITY_BITS = 21
BLOCK_STEPS = 1024
u32 = np.uint32
u64 = np.uint64


class Parameters(NamedTuple):
    """The constants of one world. Probabilities are integers, in units of 2**-PROBABILITY_BITS."""

    p_env: int
    p_obj: int
    p_abs: int
    absence_per_step: bool
    position_counts: np.ndarray  # (objects, 2): the number of rows and columns available to each object's corner
    object_ids: np.ndarray  # (objects,): each object's ground-truth label
    thresholds: np.ndarray  # (values - 1,) uint32: a background pixel is 1 plus the number that its hash reaches
    pixel_bits: int


class State(NamedTuple):
    """The variables of one world, which `advance_world` modifies in place."""

    scalars: np.ndarray  # (3,) uint64: the random counter, the background's key, and the number of quarter turns
    positions: np.ndarray  # (objects, 3): row, column, and 1 if the object is present
    depth_order: np.ndarray  # (objects,): object indices from the bottom to the top


@njit(inline="always")
def _advance_splitmix(counter: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the next `counter` and 64 random bits, by one step of SplitMix64."""
    counter += u64(0x9E3779B97F4A7C15)
    z = (counter ^ (counter >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return counter, z ^ (z >> u64(31))


@njit(inline="always")
def _extract_field(random_bits: np.uint64, index: int) -> np.int64:
    """Return field `index` (0 to 2) of `random_bits`, as an independent integer of PROBABILITY_BITS bits."""
    return np.int64(random_bits >> u64(index * PROBABILITY_BITS)) & (2**PROBABILITY_BITS - 1)


@njit(inline="always")
def hash_pixel(key_low: np.uint32, key_high: np.uint32, position: np.uint32) -> np.uint32:
    """Return 32 uniform bits for the pixel at `position`, under the background key's halves `key_low`, `key_high`."""
    value = u32(key_low + u32(position * u32(0x9E3779B1)))
    value = u32(u32(value ^ (value >> u32(16))) * u32(0x85EBCA6B))
    value = u32(u32(value ^ (value >> u32(13)) ^ key_high) * u32(0xC2B2AE35))
    return u32(u32(value ^ (value >> u32(16))) * u32(0x27D4EB2F))


@njit(cache=True, nogil=True)
def sample_path(seed: np.uint64, step_count: int, max_offset: int, rotatable: bool) -> tuple[np.ndarray, np.ndarray]:
    """Sample the paper's exploration policy, which moves to uniform positions from 0 to `max_offset`.

    Returns the (step_count, 3) row, column and rotation at the start of each step, and the (step_count,) actions.
    """
    path = np.empty((step_count + 1, 3), np.uint8)
    actions = np.empty(step_count, np.int32)
    offset_count = 2 * max_offset + 1
    counter = u64(seed)
    previous_row = np.int64(0)
    previous_column = np.int64(0)
    for step in range(step_count + 1):
        counter, random_bits = _advance_splitmix(counter)
        row = _extract_field(random_bits, 0) * (max_offset + 1) >> PROBABILITY_BITS
        column = _extract_field(random_bits, 1) * (max_offset + 1) >> PROBABILITY_BITS
        rotates = _extract_field(random_bits, 2) & rotatable
        path[step, 0], path[step, 1], path[step, 2] = row, column, rotates
        if step:
            row_index = rotates * offset_count + row - previous_row + max_offset
            actions[step - 1] = row_index * offset_count + column - previous_column + max_offset
        previous_row, previous_column = row, column
    return path[:step_count], actions


@njit(cache=True, nogil=True)
def advance_world(
    parameters: Parameters, state: State, views: np.ndarray, offsets: np.ndarray, world_size: int, path: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Advance `state` along the (steps, 3) `path`. Return one packed word of each patch, and each patch's label.

    `views[object, quarter_turns, row, column]` holds the word's pixels, its mask and the overlap type, for a sensor at
    that offset (plus `world_size`) from the object. `offsets` holds each pixel's flat offset from the sensor's corner.
    """
    patches = np.empty(len(path), np.int64)
    labels = np.empty(len(path), np.int8)
    key_lows = np.empty(BLOCK_STEPS, u32)
    key_highs = np.empty(BLOCK_STEPS, u32)
    corners = np.empty(BLOCK_STEPS, u32)
    hashes = np.empty(BLOCK_STEPS, u32)
    masks = np.empty(BLOCK_STEPS, np.int64)
    backgrounds = np.empty(BLOCK_STEPS, np.int64)
    # Reading these fields inside the loops would update their reference counts at every step.
    positions = state.positions
    depth_order = state.depth_order
    position_counts = parameters.position_counts
    object_ids = parameters.object_ids
    thresholds = parameters.thresholds
    counter, key, quarter_turns = state.scalars[0], state.scalars[1], state.scalars[2]
    for block_start in range(0, len(path), BLOCK_STEPS):
        block_size = min(BLOCK_STEPS, len(path) - block_start)
        for i in range(block_size):
            step = u64(block_start + i)  # unsigned indices avoid numba's check for negative ones
            row, column = np.int64(path[step, 0]), np.int64(path[step, 1])
            quarter_turns = (quarter_turns + u64(path[step, 2])) & u64(3)
            counter, random_bits = _advance_splitmix(counter)
            counter, new_key = _advance_splitmix(counter)
            key = new_key if _extract_field(random_bits, 0) < parameters.p_env else key

            # Move the objects, and permute their depth order with a Fisher-Yates shuffle.
            for index in range(len(depth_order)):
                counter, random_bits = _advance_splitmix(counter)
                is_moved = _extract_field(random_bits, 0) < parameters.p_obj
                if parameters.absence_per_step or is_moved:
                    positions[index, 2] = _extract_field(random_bits, 1) >= parameters.p_abs
                swap_index = u64(_extract_field(random_bits, 2) * (index + 1) >> PROBABILITY_BITS)
                depth_order[index] = depth_order[swap_index]
                depth_order[swap_index] = index
                if is_moved:
                    counter, random_bits = _advance_splitmix(counter)
                    positions[index, 0] = _extract_field(random_bits, 0) * position_counts[index, 0] >> PROBABILITY_BITS
                    positions[index, 1] = _extract_field(random_bits, 1) * position_counts[index, 1] >> PROBABILITY_BITS

            # Composite the objects from the bottom to the top, without branches.
            pixels = 0
            object_mask = 0
            label = BACKGROUND
            for depth in range(len(depth_order)):
                layer = u64(depth_order[depth])
                view_row = u64((row - positions[layer, 0] + world_size) * positions[layer, 2])  # row 0 is empty
                view_column = u64(column - positions[layer, 1] + world_size)
                mask = views[layer, quarter_turns, view_row, view_column, 1]
                overlap = views[layer, quarter_turns, view_row, view_column, 2]
                pixels = pixels & ~mask | views[layer, quarter_turns, view_row, view_column, 0]
                object_mask |= mask
                is_only_object = overlap + (label == BACKGROUND) >= OBJECT_COVERS_SENSOR
                label += (overlap != NO_OVERLAP) * (MIXED + is_only_object * (object_ids[layer] - MIXED) - label)
            patches[step] = pixels
            labels[step] = label
            masks[i] = object_mask
            key_lows[i], key_highs[i] = u32(key), u32(key >> u64(32))
            corners[i] = row * world_size + column

        # Fill in the background. The inner loops run over steps, so that they compile to vector instructions.
        backgrounds[:] = 0
        for pixel in range(len(offsets)):
            increment = 1 << (pixel * parameters.pixel_bits)
            offset = u32(offsets[pixel])
            for i in range(block_size):
                hashes[i] = hash_pixel(key_lows[i], key_highs[i], u32(corners[i] + offset))
                backgrounds[i] += increment
            for threshold in thresholds:
                for i in range(block_size):
                    backgrounds[i] += increment if hashes[i] >= threshold else 0
        block = patches[block_start : block_start + block_size]
        for i in range(block_size):
            block[i] |= backgrounds[i] & ~masks[i]
    state.scalars[0], state.scalars[1], state.scalars[2] = counter, key, quarter_turns
    return patches, labels
