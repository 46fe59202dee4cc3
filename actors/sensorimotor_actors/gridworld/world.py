"""One gridworld: its objects, the lookup tables from which the kernel renders them, and the sensor's noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sensorimotor_actors.episodes import PACKED_WORD_BITS, Columns, pack_bits, unpack_bits
from sensorimotor_actors.gridworld import kernel
from sensorimotor_actors.settings import GridworldSettings

FRINGE_DENSITY = 0.7
"""The probability that a pixel outside an object's solid core belongs to the object."""


class World:
    """The objects and the initial background that `seed` determines. All shards of a source use the same ones."""

    def __init__(self, settings: GridworldSettings, seed: int) -> None:
        self.settings = settings
        generator = np.random.default_rng([seed, 0])
        self._initial_key = generator.integers(2**64, dtype=np.uint64)
        self.shapes = _sample_objects(settings, generator)
        self.object_ids = np.arange(len(self.shapes)) * (not settings.identical)
        self._parameters = self._build_parameters()
        sensor_range = np.arange(settings.sensor_size)
        offsets = (sensor_range[:, None] * settings.world_size + sensor_range).ravel()
        word_size = PACKED_WORD_BITS // self._parameters.pixel_bits
        self._word_offsets = [offsets[start : start + word_size] for start in range(0, len(offsets), word_size)]
        self._views = self._build_view_table()

    def _build_parameters(self) -> kernel.Parameters:
        """Return the settings and the objects' sizes in the form that the kernel takes."""
        settings = self.settings
        value_probabilities = settings.background or [1 / settings.pixel_values] * settings.pixel_values
        object_sizes = np.array([shape.shape for shape in self.shapes], np.int64).reshape(-1, 2)
        probability_scale = 2**kernel.PROBABILITY_BITS
        return kernel.Parameters(
            p_env=round(settings.p_env * probability_scale),
            p_obj=round(settings.p_obj * probability_scale),
            p_abs=round(settings.p_abs * probability_scale),
            absence_per_step=settings.absence == "step",
            position_counts=settings.world_size + 1 - object_sizes,
            object_ids=self.object_ids,
            thresholds=np.minimum(np.cumsum(value_probabilities)[:-1] * 2**32, 2**32 - 1).astype(np.uint32),
            pixel_bits=settings.pixel_values.bit_length(),
        )

    def _build_view_table(self) -> np.ndarray:
        """Return the kernel's `views` for each word, of shape (words, objects, 4, 2 * size, 2 * size, 3)."""
        world_size = self.settings.world_size
        sensor_size = self.settings.sensor_size
        table = np.zeros((len(self._word_offsets), len(self.shapes), 4, 2 * world_size, 2 * world_size, 3), np.int64)
        for index, shape in enumerate(self.shapes):
            rows, columns = (slice(world_size - sensor_size + 1, world_size + length) for length in shape.shape)
            for quarter_turns in range(4 if self.settings.rotatable else 1):
                views = _compute_views(np.rot90(shape, quarter_turns), sensor_size, self._parameters.pixel_bits)
                table[:, index, quarter_turns, rows, columns] = views
        return table

    def sample_initial_state(self, generator: np.random.Generator) -> kernel.State:
        """Return a state with the initial background, and object positions sampled from `generator`."""
        scalars = np.array([generator.integers(2**64, dtype=np.uint64), self._initial_key, 0], np.uint64)
        is_present = generator.random(len(self.shapes)) >= self.settings.p_abs
        corners = generator.integers(self._parameters.position_counts)
        positions = np.column_stack([corners, is_present]).astype(np.int64)
        return kernel.State(scalars, positions, np.arange(len(self.shapes)))

    def observe_path(
        self, state: kernel.State, path: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Advance `state` along the (steps, 3) `path`. Return the stored patches, and their (steps,) labels.

        `generator` supplies the sensor's noise. Patches are bit-packed, unless Gaussian noise makes them floats.
        """
        settings = self.settings
        # Each word of a wide patch replays the same steps on a copy of `state`. Only the last word advances `state`.
        word_states = [kernel.State(*map(np.copy, state)) for _ in self._word_offsets[1:]] + [state]
        words = []
        for word_state, views, offsets in zip(word_states, self._views, self._word_offsets, strict=True):
            word, labels = kernel.advance_world(self._parameters, word_state, views, offsets, settings.world_size, path)
            words.append(word)
        patches = np.column_stack(words) if len(words) > 1 else words[0][:, None]
        if not (settings.p_misread or settings.gaussian_noise):
            return patches, labels
        pixels = unpack_bits(patches, settings.sensor_size**2, self._parameters.pixel_bits)
        is_misread = generator.random(pixels.shape, np.float32) < settings.p_misread
        value_shifts = generator.integers(1, settings.pixel_values, is_misread.sum())
        pixels[is_misread] = (pixels[is_misread] + value_shifts - 1) % settings.pixel_values + 1
        labels[is_misread.any(axis=1)] = kernel.MIXED
        if settings.gaussian_noise:
            return pixels + settings.gaussian_noise * generator.standard_normal(pixels.shape, np.float32), labels
        return pack_bits(pixels, self._parameters.pixel_bits), labels

    def simulate_episode(self, step_count: int, generator: np.random.Generator) -> Columns:
        """Return the columns of one episode of `step_count` steps under the paper's exploration policy."""
        seed = generator.integers(2**64, dtype=np.uint64)
        path, actions = kernel.sample_path(seed, step_count, self.settings.max_displacement, self.settings.rotatable)
        patches, labels = self.observe_path(self.sample_initial_state(generator), path, generator)
        return {"patch": patches, "action": actions, "truth_thing": labels}

    def render_background(self, key: np.uint64) -> np.ndarray:
        """Return the (world_size, world_size) pixel values of the background with this `key`."""
        world_size = self.settings.world_size
        key_low, key_high = np.uint32(key & np.uint64(2**32 - 1)), np.uint32(key >> 32)
        hashes = [kernel.hash_pixel(key_low, key_high, np.uint32(position)) for position in range(world_size**2)]
        return 1 + np.searchsorted(self._parameters.thresholds, hashes, side="right").reshape(world_size, world_size)


def _sample_objects(settings: GridworldSettings, generator: np.random.Generator) -> list[np.ndarray]:
    """Return each object as a (height, width) array of pixel values, which are 0 where it is transparent."""
    shapes = [_sample_shape(settings, generator) for _ in range(settings.n_objects)]
    if settings.identical:
        shapes = shapes[:1] * len(shapes)
    if settings.linked and shapes:
        height = max(len(shape) for shape in shapes)
        padded_shapes = [np.pad(shape, ((0, height - len(shape)), (0, 1))) for shape in shapes]
        shapes = [np.hstack(padded_shapes)[:, :-1]]
    if settings.rotatable:
        shapes = [np.pad(shape, [(0, max(shape.shape) - length) for length in shape.shape]) for shape in shapes]
    return shapes


def _sample_shape(settings: GridworldSettings, generator: np.random.Generator) -> np.ndarray:
    """Return the pixel values of one object, which is a solid square with a random contiguous fringe."""
    min_side, max_side = settings.object_size
    box_size = generator.integers(min_side, max_side + 1, 2)
    top, left = generator.integers(box_size - min_side + 1)
    mask = np.zeros(box_size, bool)
    mask[top : top + min_side, left : left + min_side] = True
    fringe = generator.random(box_size) < FRINGE_DENSITY
    for _ in range(2 * (max_side - min_side)):  # repeated dilation keeps the shape contiguous
        padded_mask = np.pad(mask, 1)
        has_neighbor = padded_mask[:-2, 1:-1] | padded_mask[2:, 1:-1] | padded_mask[1:-1, :-2] | padded_mask[1:-1, 2:]
        mask |= fringe & has_neighbor
    shape = generator.integers(1, settings.pixel_values + 1, box_size) * mask
    return shape[mask.any(axis=1)][:, mask.any(axis=0)]


def _compute_views(shape: np.ndarray, sensor_size: int, pixel_bits: int) -> np.ndarray:
    """Return (words, rows, columns, 3) packed pixels, mask and overlap type for each sensor position over `shape`."""
    windows = sliding_window_view(np.pad(shape, sensor_size - 1), (sensor_size, sensor_size))
    windows = windows.reshape(*windows.shape[:2], sensor_size**2)
    visible_counts = np.count_nonzero(windows, axis=-1)
    overlaps = np.select(
        [visible_counts == sensor_size**2, visible_counts == np.count_nonzero(shape), visible_counts > 0],
        [kernel.OBJECT_COVERS_SENSOR, kernel.OBJECT_INSIDE_SENSOR, kernel.PARTIAL_OVERLAP],
        kernel.NO_OVERLAP,
    )
    pixels = pack_bits(windows, pixel_bits)
    masks = pack_bits((windows > 0) * (2**pixel_bits - 1), pixel_bits)
    return np.stack(np.broadcast_arrays(pixels, masks, overlaps[..., None]), axis=-1).transpose(2, 0, 1, 3)
