"""The step schema that every source writes, and its conversion between numpy and Arrow.

A row holds `episode`, `step`, `time`, one column per sense (an observed signal), and the `action` taken after that
observation. Optional columns are `action_label`, the `reward` and `terminated` that result from the row's action, and
`truth_*` columns that only evaluation may read. A missing value is null in Arrow and NaN in numpy.

`Spec` and its parts are stored as JSON in stage manifests and saved models. Each field's `alias` is its stored key,
which must not change even if the Python field is renamed. A new field needs a default, so that stored specs still load.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import ConfigDict, Field

from sensorimotor_actors.settings import Settings

Columns = dict[str, np.ndarray]
RESERVED_COLUMNS = (
    "run",
    "trial",
    "episode",
    "step",
    "time",
    "action",
    "action_label",
    "reward",
    "terminated",
    "source_file",
    "source_row",
)
SCAN_LENGTH_TOLERANCE = 0.1
"""The relative difference from a model's scan length within which a scan counts as coming from the same sensor."""
MIN_IMAGE_SIDE = 16
"""The minimum height and width of an image. A smaller grid, such as Minigrid's 7x7x3, holds symbols."""
PACKED_WORD_BITS = 63
"""The usable bits of a bit-packed int64, which exclude the sign bit."""


class _StoredRecord(Settings):
    """A record that is serialized under its fields' aliases."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)


class Mirror(_StoredRecord):
    """The left-right reflection of a vector: component `i` becomes `sign[i] * vector[order[i]]`."""

    order: tuple[int, ...] = Field(alias="order")
    sign: tuple[int, ...] = Field(alias="sign")


class Sense(_StoredRecord):
    """One observed signal, stored in the column `name`: an image, or a vector of floats or integers."""

    name: str = Field(alias="name")
    kind: Literal["image", "float", "integer"] = Field(alias="kind")
    shape: tuple[int, ...] = Field(alias="shape")
    """(height, width, 3) for an image, or (component_count,) for a vector."""
    components: tuple[str, ...] = Field(default=(), alias="components")
    """The names of a vector's components, or empty if they are unnamed."""
    bits: int | None = Field(default=None, alias="bits")
    """The bits per component if an integer vector is stored bit-packed by `pack_bits`."""
    categories: tuple[tuple[int, int], ...] = Field(default=(), alias="categories")
    """For categorical integers, the (first label, label count) of each component."""
    is_scan: bool = Field(default=False, alias="is_scan")
    """Whether the vector was logged as one list whose length may vary by SCAN_LENGTH_TOLERANCE."""
    mirror: Mirror | None = Field(default=None, alias="mirror")
    periods: tuple[float, ...] = Field(default=(), alias="periods")
    """The period at which each component wraps around, or 0 where it does not. Empty if no component wraps."""
    pixel_range: tuple[float, float] | None = Field(default=None, alias="pixel_range")
    """For a source whose images are not uint8, the pixel values that are stored as 0 and as 255."""
    stacked_frame_count: int = Field(default=1, alias="stacked_frame_count")
    """The number of frames that the source concatenates along an image's channel axis. Only the newest is stored."""


class Action(_StoredRecord):
    """The action space. A continuous action has one component per name; a named (discrete) action indexes `names`.

    A source with no actions has a continuous action with no names.
    """

    kind: Literal["continuous", "named"] = Field(alias="kind")
    names: tuple[str, ...] = Field(alias="names")
    low: tuple[float, ...] | None = Field(default=None, alias="low")
    high: tuple[float, ...] | None = Field(default=None, alias="high")
    """With `low`, the declared bounds. A component whose two bounds are equal is unbounded."""
    rest: tuple[float, ...] | None = Field(default=None, alias="rest")
    """The action in effect before an episode starts, if the source declares one."""
    mirror: Mirror | None = Field(default=None, alias="mirror")

    @property
    def declared_range(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The pair (`low`, `high`), or None if the source declares no bounds."""
        return (self.low, self.high) if self.low and self.high else None


class Spec(_StoredRecord):
    """The description of a source that learners may read. `action.mirror` is set only if the source is symmetric."""

    senses: tuple[Sense, ...] = Field(alias="senses")
    action: Action = Field(alias="action")
    first_test_episode: int | None = Field(default=None, alias="first_test_episode")
    """The first episode of the test set. If it is None, the learner chooses the test set."""
    rate: float | None = Field(default=None, alias="rate")
    """The number of steps per second, if the source has timestamps."""
    black_is_unseen: bool = Field(default=True, alias="black_is_unseen")
    """Whether an all-black image represents a missing image."""

    @property
    def has_images(self) -> bool:
        """Whether any sense is an image."""
        return any(sense.kind == "image" for sense in self.senses)


def are_integer_names(names: Iterable[str]) -> bool:
    """Return whether all discrete action `names` are integers, which users then pass in place of indices."""
    return all(re.fullmatch(r"-?\d+", name) for name in names)


def get_sense_column_name(name: str) -> str:
    """Return the column for the sense `name`, with the prefix `sense_` if the schema reserves `name`."""
    is_reserved = name.lower() in RESERVED_COLUMNS or name.lower().startswith("truth_")
    return f"sense_{name}" if is_reserved else name


def to_table(columns: Mapping[str, np.ndarray]) -> pa.Table:
    """Return `columns` as an Arrow table of scalars, fixed-size lists for vectors, and raw RGB bytes for images."""
    return pa.table({name: _to_arrow(np.ascontiguousarray(values)) for name, values in columns.items()})


def _to_arrow(values: np.ndarray) -> pa.Array:
    """Return the contiguous (rows, ...) array `values` as an Arrow array, in which NaN is null."""
    width = math.prod(values.shape[1:])
    if values.ndim == 4:
        return pa.Array.from_buffers(pa.binary(width), len(values), [None, pa.py_buffer(values.reshape(-1))])
    if values.dtype.kind == "f" and np.isnan(values).any():
        elements = pa.array(values.reshape(-1), from_pandas=True)
    elif values.dtype.kind in "iuf" and values.dtype.isnative:
        # `pa.array` imports pandas, which would slow the start of every simulator process.
        elements = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values)])
    else:
        elements = pa.array(values.reshape(-1))
    return elements if width == 1 else pa.FixedSizeListArray.from_arrays(elements, width)


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """Return a `column` written by `to_table` as an array of shape (rows, width)."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_fixed_size_binary(array.type):
        width = array.type.byte_width
        return np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width).reshape(-1, width)
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy(zero_copy_only=False).reshape(-1, array.type.list_size)
    return array.to_numpy(zero_copy_only=False)[:, None]


def decode_sense(stored_values: np.ndarray, sense: Sense) -> np.ndarray:
    """Return the (rows, width) `stored_values` of `sense` as an array of shape (rows, *sense.shape)."""
    if sense.bits:
        return unpack_bits(stored_values, sense.shape[0], sense.bits)
    return stored_values.reshape(-1, *sense.shape)


def pack_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Pack (..., components) `values` of `bits` bits into (..., words) int64, with component 0 in the lowest bits."""
    components_per_word = PACKED_WORD_BITS // bits
    component_count = values.shape[-1]
    words = np.zeros((*values.shape[:-1], math.ceil(component_count / components_per_word)), np.int64)
    for index in range(component_count):
        word_index, slot = divmod(index, components_per_word)
        words[..., word_index] |= values[..., index].astype(np.int64) << (slot * bits)
    return words


def unpack_bits(words: np.ndarray, component_count: int, bits: int) -> np.ndarray:
    """Return the (rows, component_count) uint8 values of `bits` bits that `pack_bits` stored in `words`."""
    components_per_word = PACKED_WORD_BITS // bits
    values = np.empty((len(words), component_count), np.uint8)
    for index in range(component_count):
        word_index, slot = divmod(index, components_per_word)
        values[:, index] = words[:, word_index] >> (slot * bits) & (2**bits - 1)
    return values


def compute_resampling_indices(lengths: np.ndarray, length: int) -> np.ndarray:
    """Return (..., length) nearest-neighbour indices that resample scans of the (...) `lengths` to `length`."""
    return ((np.arange(length) + 0.5) * lengths[..., None] / length).astype(int)


def is_image_array(shape: tuple[int, ...], dtype: np.dtype | None) -> bool:
    """Return whether an array of this `shape` and `dtype` is a uint8 image or a stack of them."""
    return dtype == np.uint8 and infer_image_layout(shape) is not None


def infer_image_layout(shape: tuple[int, ...]) -> tuple[int, bool] | None:
    """Return (leading stack axis count, whether channels come first) for an image's `shape`, or None for any other."""
    if len(shape) in (3, 4) and shape[-1] in (1, 3, 4) and min(shape[-3:-1]) >= MIN_IMAGE_SIDE:
        return len(shape) - 3, False
    if len(shape) not in (2, 3, 4) or min(shape[-2:]) < MIN_IMAGE_SIDE or max(shape[:-2], default=0) > MIN_IMAGE_SIDE:
        return None
    is_color = shape[-3:-2] == (3,)
    return len(shape) - (3 if is_color else 2), is_color


def extract_image(image: np.ndarray) -> np.ndarray:
    """Return the newest frame of `image` as (height, width[, channels]), whether its channels come first or last."""
    stack_axis_count, is_channels_first = infer_image_layout(image.shape) or (0, False)
    frame = image[(-1,) * stack_axis_count]
    return np.moveaxis(frame, 0, -1) if is_channels_first else frame


def move_channels_last(image: np.ndarray) -> np.ndarray:
    """Return the three-dimensional `image` as (height, width, channels). Its shorter outer axis holds the channels."""
    return np.moveaxis(image, 0, -1) if image.shape[0] < image.shape[-1] else image


def convert_source_image(image: np.ndarray, sense: Sense) -> np.ndarray:
    """Return the newest frame of a source's `image` as (height, width[, channels]), as `sense` describes it.

    An `image` that is not uint8 is scaled from `sense.pixel_range` to uint8, and its NaN pixels become 0. If `sense`
    has no `pixel_range`, or all pixels are NaN (a missing image), the dtype is unchanged.
    """
    if sense.stacked_frame_count > 1 and image.ndim == 3:
        image = move_channels_last(image)
        frame_channel_count, remainder = divmod(image.shape[-1], sense.stacked_frame_count)
        if remainder == 0 and image.shape[-1] != 3:  # three channels are one RGB frame, as in the stored steps
            image = image[..., -frame_channel_count:]
    image = extract_image(image)
    if sense.pixel_range is None or image.dtype == np.uint8 or np.isnan(image).all():
        return image
    low, high = sense.pixel_range
    fractions = np.nan_to_num((image - low) / (high - low)).clip(0, 1)
    return np.rint(255 * fractions).astype(np.uint8)


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a grayscale, RGB or RGBA uint8 `image` as (height, width, 3), resampled with a box filter."""
    from PIL import Image

    pil_image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if pil_image.mode == "RGBA":
        pil_image = pil_image.convert("RGB")
    return np.asarray(pil_image.resize((width, height), Image.Resampling.BOX).convert("RGB"))
