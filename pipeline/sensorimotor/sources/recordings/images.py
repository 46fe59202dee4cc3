"""Image columns of a recording: file paths, encoded bytes, references to video frames, or raw RGB pixels."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath

import numpy as np
import pyarrow as pa
from PIL import Image

from sensorimotor.sources.recordings import video
from sensorimotor.sources.recordings.records import RowBatch
from sensorimotor.store.files import FileStatusCache, StoragePath
from sensorimotor_actors.episodes import resize_image
from sensorimotor_actors.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
VIDEO_FRAME_TYPE = pa.struct({"video": pa.string(), "seconds": pa.float64(), "tolerance": pa.float64()})
"""A reference to the frame of the file `video` whose presentation time is within `tolerance` of `seconds`."""
DEPTH_IMAGE_REASON = "it is depth, or has more than 8 bits per channel, and only 8-bit images are supported"
DRAFT_MARGIN = 4
"""A JPEG is decoded at a reduced resolution, which is at least this many times the requested size."""
PATH_SAMPLE_COUNT = 100
"""The number of distinct values that are checked for an image suffix, to classify a text column."""
ImageSize = tuple[int, int] | None
"""A height and a width in pixels, or None to keep the original size of each image."""


def is_image_column(column: pa.Array) -> bool:
    """Return whether `column` holds image paths, encoded images, video frame references or raw pixels."""
    if pa.types.is_string(column.type):
        sample = column.drop_null().unique()[:PATH_SAMPLE_COUNT].to_pylist()
        return any(value.lower().endswith(IMAGE_SUFFIXES) for value in sample)
    if pa.types.is_fixed_size_binary(column.type):
        return True
    return column.type in (pa.binary(), pa.large_binary(), VIDEO_FRAME_TYPE)


def is_file_reference_column(column: pa.Array) -> bool:
    """Return whether the image column `column` refers to other files, instead of holding the image data."""
    return column.type in (pa.string(), VIDEO_FRAME_TYPE)


def build_pixel_column(images: Sequence[np.ndarray | None], size: ImageSize) -> pa.Array:
    """Return a column of `images`, which are uint8 (height, width, 3) arrays or None.

    If `size` is set, every image must have that size, and the column holds raw RGB bytes. Otherwise the sizes may
    differ, and each image is stored as PPM, which records its size.
    """
    if size is None:
        return pa.array([None if image is None else _encode_ppm(image) for image in images], pa.large_binary())
    height, width = size
    return pa.array([None if image is None else image.tobytes() for image in images], pa.binary(3 * height * width))


def _encode_ppm(image: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "ppm")
    return buffer.getvalue()


def resize_to_rgb(image: np.ndarray, size: ImageSize) -> np.ndarray:
    """Return the greyscale, RGB or RGBA uint8 `image` as a (height, width, 3) array of `size`."""
    return resize_image(image, *(size or image.shape[:2]))


def resolve_image_paths(
    batch: RowBatch, name: str, status_cache: FileStatusCache
) -> tuple[pa.Array, list[StoragePath]]:
    """Return the image column `name` of `batch`, and the existing files that it refers to.

    In the returned column, image paths are absolute, and are null where the file does not exist.
    """
    column = batch.columns[name]
    if column.type == VIDEO_FRAME_TYPE:
        locations = column.drop_null().field("video").unique().to_pylist()
        video_paths = [StoragePath(location, batch.file.options) for location in locations]
        return column, [path for path in video_paths if status_cache.get_status(path)]
    if column.type == pa.binary():
        return column.cast(pa.large_binary()), []
    if not pa.types.is_string(column.type):
        return column, []
    directory = batch.file.parent
    paths = []
    for logged_path in column.to_pylist():
        candidates = _generate_candidate_paths(logged_path, directory)
        paths.append(next(filter(status_cache.get_status, candidates), None))
    resolved_column = pa.array([None if path is None else path.location for path in paths], pa.string())
    return resolved_column, [path for path in paths if path is not None]


def _generate_candidate_paths(logged_path: str | None, directory: StoragePath) -> Iterator[StoragePath]:
    """Yield the paths that `logged_path` may refer to, in order of preference.

    An absolute path may come from another machine, so its suffixes are also tried under `directory`, longest first.
    """
    if not logged_path:
        return
    yield directory / logged_path.replace("\\", "/")
    path = PureWindowsPath(logged_path)
    if path.anchor:
        for start in range(1, len(path.parts)):
            yield directory / "/".join(path.parts[start:])


def decode_image_column(column: pa.Array, size: tuple[int, int], file: StoragePath, name: str) -> pa.Array:
    """Return the image column `name` of `file` as raw RGB of `size`, with null for a missing or corrupt image."""
    if pa.types.is_fixed_size_binary(column.type):
        return column
    return build_pixel_column(read_images(column, size, file, name), size)


def read_images(column: pa.Array, size: ImageSize, file: StoragePath, name: str) -> list[np.ndarray | None]:
    """Return a uint8 (height, width, 3) array for each row of `column`, or None for a missing or corrupt image.

    `column` holds encoded images, resolved paths or video frame references, and is the column `name` of `file`.
    """
    if column.type == VIDEO_FRAME_TYPE:
        return _read_video_frames(column, size, file)
    images: list[np.ndarray | None] = []
    for cell in column:
        value = cell.as_py()
        data = StoragePath(value, file.options).read_bytes() if isinstance(value, str) else value
        try:
            images.append(decode_image(data, size) if data else None)
        except InputError as error:
            raise InputError(f"{file}, column {name}: {error}; remove it from source.observation") from None
    return images


def _read_video_frames(column: pa.Array, size: ImageSize, file: StoragePath) -> list[np.ndarray | None]:
    """Decode the frame references in `column`, opening a video once for each run of consecutive rows."""
    frames: list[np.ndarray | None] = []
    for location, group in itertools.groupby(column.to_pylist(), lambda reference: reference and reference["video"]):
        references = list(group)
        if location:
            frames += video.read_frames(StoragePath(location, file.options), references, size)
        else:
            frames += [None] * len(references)
    return frames


def decode_image(data: bytes, size: ImageSize) -> np.ndarray | None:
    """Return the encoded image `data` as a uint8 (height, width, 3) array of `size`, or None if it is corrupt."""
    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.mode.startswith(("I", "F")):
                raise InputError(DEPTH_IMAGE_REASON)
            if size:
                image.draft("RGB", (DRAFT_MARGIN * size[1], DRAFT_MARGIN * size[0]))
            return resize_to_rgb(np.asarray(image.convert("RGB")), size)
    except Image.DecompressionBombError as error:
        raise InputError(str(error)) from None
    except OSError, SyntaxError:
        return None
