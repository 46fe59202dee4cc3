"""Classification of stored arrays as numbers, text or images, and their conversion to Arrow columns."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.formats.array_tree.protocol import ArrayInfo, ArrayReference, ArrayTree
from sensorimotor_actors.episodes import extract_image, is_image_array

MAX_ROW_BYTES = 256_000_000
SAMPLE_ROW_COUNT = 8
IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF")
"""The first bytes of JPEG, PNG and WebP files."""
UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class ColumnType:
    """How the values of an array are interpreted."""

    content: Literal["numbers", "text", "image_paths", "encoded_images", "pixels", "unsupported"]
    info: ArrayInfo
    pixel_scale: float = 1
    """The factor that converts pixel values to the range from 0 to 255."""
    problem: str = ""
    """Why the content is unsupported."""
    sampled_row_bytes: int = 0
    """The size of the largest sampled row, if rows have a variable length."""

    @property
    def row_bytes(self) -> int:
        """The approximate memory that one row takes once it is read."""
        return max(self.info.row_bytes, self.sampled_row_bytes)


def infer_column_type(tree: ArrayTree, name: str, reference: ArrayReference) -> ColumnType:
    """Return the type of the column `name`. Rows are sampled from `tree` only if the shape and dtype are ambiguous."""
    info = reference.info
    if "depth" in name and len(info.shape) >= 3:
        return ColumnType("unsupported", info, problem=images.DEPTH_IMAGE_REASON)
    if info.row_bytes > MAX_ROW_BYTES:
        problem = f"each of its rows has {info.row_bytes:,} bytes, and the limit is {MAX_ROW_BYTES:,}"
        return ColumnType("unsupported", info, problem=problem)
    if is_image_array(info.shape[1:], UINT8) and info.dtype.kind in "uif":
        return _infer_pixel_type(tree, reference)
    if info.dtype.kind in "OSUTV" or (info.dtype == UINT8 and len(info.shape) == 2):
        sample = reference.read_rows(tree, 0, min(SAMPLE_ROW_COUNT, info.shape[0]))
        sampled_row_bytes = max(map(_get_cell_size, sample))
        return replace(_infer_variable_type(name, sample, info), sampled_row_bytes=sampled_row_bytes)
    if info.dtype.kind in "buifmM":
        return ColumnType("numbers", info)
    return ColumnType("unsupported", info, problem=f"values of type {info.dtype} are not supported")


def _infer_pixel_type(tree: ArrayTree, reference: ArrayReference) -> ColumnType:
    """Classify an array with the shape of images. Unless it is uint8, it must have 3 channels and a pixel range."""
    info = reference.info
    if info.dtype == UINT8:
        return ColumnType("pixels", info)
    if len(info.shape) >= 4 and 3 in (info.shape[-1], info.shape[-3]):
        rows = sorted({0, info.shape[0] // 2, info.shape[0] - 1})
        sample = np.concatenate([reference.read_rows(tree, row, row + 1) for row in rows])
        if sample.min() >= 0 and sample.max() <= 1 and info.dtype.kind == "f":
            return ColumnType("pixels", info, pixel_scale=255)
        if sample.min() >= 0 and sample.max() <= 255 and (sample == sample.round()).all():
            return ColumnType("pixels", info)
    return ColumnType("numbers", info)


def _infer_variable_type(name: str, sample: np.ndarray, info: ArrayInfo) -> ColumnType:
    """Classify an array of strings, bytes or variable-length sequences by the rows in `sample`."""
    if any(_get_bytes(cell).startswith(IMAGE_SIGNATURES) for cell in sample):
        if "depth" in name:
            return ColumnType("unsupported", info, problem=images.DEPTH_IMAGE_REASON)
        return ColumnType("encoded_images", info)
    if info.dtype == UINT8 or (sample.ndim == 1 and isinstance(sample[0], np.ndarray)):
        return ColumnType("numbers", info)
    if info.row_size != 1 or not isinstance(sample.flat[0], bytes | str):
        return ColumnType("unsupported", info, problem=f"values of type {info.dtype} are not supported")
    column = convert_to_text(sample)
    if images.is_image_column(column):
        return ColumnType("image_paths", info)
    return ColumnType("text", info)


def _get_cell_size(cell: Any) -> int:
    return len(cell) if isinstance(cell, bytes | str) else np.asarray(cell).nbytes


def _get_bytes(cell: Any) -> bytes:
    """Return the content of `cell` if it is a byte string or a uint8 array, or else no bytes."""
    if isinstance(cell, bytes):
        return bytes(cell)
    is_buffer = isinstance(cell, np.void) or (isinstance(cell, np.ndarray) and cell.dtype == UINT8)
    return cell.tobytes() if is_buffer else b""


def convert_to_text(values: np.ndarray) -> pa.Array:
    """Return `values`, which has one byte string or string in each row, as a string column."""
    cells = [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in values.reshape(-1)]
    return pa.array(cells, pa.string())


def convert_to_column(values: np.ndarray, column_type: ColumnType, image_size: images.ImageSize) -> pa.Array:
    """Return the (rows, ...) array `values` as an Arrow column. Raw pixels are resized to `image_size`."""
    if column_type.content == "pixels":
        frames = [_convert_to_uint8(extract_image(row), column_type.pixel_scale) for row in values]
        return images.build_pixel_column([images.resize_to_rgb(frame, image_size) for frame in frames], image_size)
    if column_type.content == "encoded_images":
        return pa.array([_get_bytes(cell) for cell in values], pa.large_binary())
    if column_type.content in ("text", "image_paths"):
        return convert_to_text(values)
    if values.dtype.kind == "O":
        return pa.array([_convert_to_native(cell) for cell in values])
    flat_values = pa.array(_convert_to_native(values))
    if values.ndim == 1:
        return flat_values
    return pa.FixedSizeListArray.from_arrays(flat_values, math.prod(values.shape[1:]))


def build_missing_column(row_count: int, column_type: ColumnType, image_size: images.ImageSize) -> pa.Array:
    """Return `row_count` missing values with the Arrow type that `convert_to_column` gives for `column_type`."""
    if column_type.content == "pixels":
        return images.build_pixel_column([None] * row_count, image_size)
    if column_type.content == "encoded_images":
        return pa.nulls(row_count, pa.large_binary())
    if column_type.content in ("text", "image_paths"):
        return pa.nulls(row_count, pa.string())
    values = np.full((row_count, *column_type.info.shape[1:]), np.nan, np.float32)
    return convert_to_column(values, column_type, image_size)


def _convert_to_uint8(image: np.ndarray, scale: float) -> np.ndarray:
    if image.dtype == UINT8:
        return image
    return np.clip(np.nan_to_num(image * scale).round(), 0, 255).astype(UINT8)


def _convert_to_native(values: np.ndarray) -> np.ndarray:
    """Return `values` flattened, in the native byte order, which is the only one that Arrow accepts."""
    return values.astype(values.dtype.newbyteorder("="), copy=False).reshape(-1)
