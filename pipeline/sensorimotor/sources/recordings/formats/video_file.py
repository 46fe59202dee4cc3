"""Video files. Each frame is a row, with the columns `video` and `time`."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings import images, video
from sensorimotor.sources.recordings.records import (
    EPISODE_NAME_COLUMN,
    ColumnSelection,
    FileFormat,
    RowBatch,
    SourceTable,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".mjpeg", ".mjpg"),
)
TRANSPORT_PACKET_BYTES = 188
TRANSPORT_SYNC_BYTE = b"\x47"
BATCH_ROW_COUNT = 50_000
DEFAULT_SETTINGS = {"observation": ["video"], "action": [], "time": "time", "time_unit": "s"}


def open_video_file(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the table of the video at `path`.

    The file is not opened here, because a video beside another log is usually not read and needs no PyAV.
    """
    return [SourceTable(path, ["video", "time"], functools.partial(_read_batches, path), [path], DEFAULT_SETTINGS)]


def is_transport_stream(path: StoragePath) -> bool:
    """Return whether `path` is an MPEG transport stream. TypeScript files have the same suffix."""
    if path.suffix.lower() != ".ts":
        return False
    with path.open() as stream:
        return stream.read(3 * TRANSPORT_PACKET_BYTES)[::TRANSPORT_PACKET_BYTES] == 3 * TRANSPORT_SYNC_BYTE


FORMAT = FileFormat(
    "video", open_video_file, suffixes=VIDEO_SUFFIXES, matches_file=is_transport_stream, is_fallback=True
)


def _read_batches(path: StoragePath, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield a reference to each frame of the first video stream in `path`. No frame is decoded."""
    with video.open_video_stream(path) as stream:
        pixel_format = stream.codec_context.format
        if pixel_format and len(pixel_format.components) == 1 and pixel_format.components[0].bits > 8:
            raise InputError(f"{path} cannot be used: {images.DEPTH_IMAGE_REASON}")
        index = video.read_frame_index(stream)
        other_streams = [other for other in stream.container.streams if other.index != stream.index]
        notes = {
            f"skipped {other.type} stream {other.index} (only one video stream is read)": 1 for other in other_streams
        }
    times = index.times
    if not len(times):
        raise InputError(f"{path} is not a readable video: it has no frames with timestamps")
    # Half of the distance to the nearest neighbour identifies each frame, even at a variable frame rate.
    intervals = np.diff(times, prepend=times[0] - 1, append=times[-1] + 1)
    tolerances = np.minimum(intervals[:-1], intervals[1:]) / 2
    for start in range(0, len(times), BATCH_ROW_COUNT):
        rows = np.arange(start, min(start + BATCH_ROW_COUNT, len(times)))
        references = [pa.repeat(path.location, len(rows)), times[rows], tolerances[rows]]
        columns = {
            "video": pa.StructArray.from_arrays(references, type=images.VIDEO_FRAME_TYPE),
            "time": pa.array(times[rows]),
            EPISODE_NAME_COLUMN: pa.repeat(path.stem, len(rows)),
        }
        yield RowBatch(path, rows + 1, columns)
    dropped_rows = {"frames that are declared but absent, or have no timestamp of their own": index.lost_frame_count}
    yield RowBatch(
        path, np.array([], int), {}, notes=notes, dropped_rows=dropped_rows if index.lost_frame_count else {}
    )
