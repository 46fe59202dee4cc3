"""Decoding of video frames by timestamp, with PyAV."""

import heapq
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra

SEEK_THRESHOLD_SECONDS = 3
"""Seeking is faster than decoding the frames in between if the next requested frame is further ahead than this."""
CONTAINER_OPTIONS = {"protocol_whitelist": "none"}
"""FFmpeg detects the format by content, and a playlist could otherwise make it open other files or URLs."""
TimedFrame = tuple[float, Any]
"""A presentation time in seconds from the start of the stream, and the `av.VideoFrame` at that time."""


@dataclass(frozen=True)
class FrameIndex:
    """The frames of a video stream."""

    times: np.ndarray
    """Presentation times in seconds from the start of the stream, in increasing order."""
    lost_frame_count: int
    """The number of frames that the container declares but lacks, or that have no distinct timestamp."""


@contextmanager
def open_video_stream(path: StoragePath) -> Iterator[Any]:
    """Yield the first video stream of the file at `path`. An FFmpeg error becomes an InputError that names the file."""
    require_extra("av", "video", f"reading {path}")
    import av

    try:
        with path.open() as file, av.open(file, "r", container_options=CONTAINER_OPTIONS) as container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
            if not streams:
                raise InputError(f"{path} is not a readable video: it has no video stream")
            if streams[0].codec_context is None:
                raise InputError(f"{path} is not a readable video: FFmpeg has no decoder for its codec")
            streams[0].codec_context.thread_count = 1  # A worker has one CPU.
            yield streams[0]
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a readable video: {error.strerror}") from None


def read_frame_index(stream: Any) -> FrameIndex:
    """Return the presentation times of the frames of `stream`, from its packets. No frame is decoded."""
    timestamps = []
    displayed_count = 0
    packet_count = 0
    end_timestamp = 0
    for packet in stream.container.demux(stream):
        packet_count += bool(packet.size)
        # A discarded packet is outside the edit list of a trimmed file, and is never displayed.
        if packet.size and not packet.is_discard:
            displayed_count += 1
            if packet.pts is not None:
                timestamps.append(packet.pts)
                end_timestamp = max(end_timestamp, packet.pts + (packet.duration or 0))
    ticks = np.unique(timestamps) - (stream.start_time or 0)
    times = ticks * stream.time_base.numerator / stream.time_base.denominator
    lost_frame_count = displayed_count - len(times)
    if len(times) > 1:
        interval = float(np.median(np.diff(times)))
        missing_seconds = _get_declared_end(stream) - float(end_timestamp * stream.time_base)
        # The declared frame count can include frames that are never displayed, so it applies only to a truncated file.
        if missing_seconds > 2 * interval:
            missing_count = stream.frames - packet_count if stream.frames else round(missing_seconds / interval)
            lost_frame_count += max(missing_count, 0)
    return FrameIndex(times, lost_frame_count)


def _get_declared_end(stream: Any) -> float:
    """Return the time in seconds at which the container's header says that `stream` ends, or 0 if it does not say."""
    if stream.container.format.name == "avi":  # FFmpeg scales the duration of a truncated AVI to its file size.
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    match = re.fullmatch(r"(\d+):(\d+):(\d+(\.\d+)?)", stream.metadata.get("DURATION", ""))  # Matroska's tag.
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]) if match else 0


def read_frames(
    path: StoragePath, references: Sequence[Mapping[str, Any]], size: tuple[int, int] | None
) -> list[np.ndarray | None]:
    """Return a uint8 (height, width, 3) image for each of `references`, or None where the frame is missing or corrupt.

    Each reference is a value of `images.VIDEO_FRAME_TYPE`. `size` is (height, width), or None for the original size.
    """
    require_extra("av", "video", f"reading {path}")
    import av

    frames: list[np.ndarray | None] = []
    reformatter = av.video.reformatter.VideoReformatter()
    with suppress(InputError, FileNotFoundError), open_video_stream(path) as stream:
        for frame in _find_frames(stream, references):
            frames.append(None if frame is None else _convert_to_rgb(frame, size, reformatter))
    return frames + [None] * (len(references) - len(frames))


def _convert_to_rgb(frame: Any, size: tuple[int, int] | None, reformatter: Any) -> np.ndarray:
    """Return `frame` as an RGB array of `size`, rotated as its display matrix specifies."""
    quarter_turns = round(frame.rotation / 90)
    height, width = frame.height, frame.width
    if size:
        height, width = size[::-1] if quarter_turns % 2 else size
    image = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()
    return np.rot90(image, quarter_turns) if quarter_turns else image


def _find_frames(stream: Any, references: Sequence[Mapping[str, Any]]) -> Iterator[Any]:
    """Yield the frame of `stream` that matches each of `references`, or None if no frame is within its tolerance."""
    timed_frames = _decode_frames(stream)
    frame = None
    frame_time = -math.inf
    previous_time = 0.0
    for reference in references:
        requested_time = reference["seconds"]
        min_time = requested_time - reference["tolerance"]
        max_time = requested_time + reference["tolerance"]
        if not previous_time <= requested_time <= previous_time + SEEK_THRESHOLD_SECONDS:
            timed_frames = _seek_before(stream, max_time)
            frame_time = -math.inf
        previous_time = requested_time
        while frame_time < min_time:
            frame_time, frame = next(timed_frames, (math.inf, None))
        yield frame if frame_time <= max_time else None


def _seek_before(stream: Any, seconds: float) -> Iterator[TimedFrame]:
    """Return the frames of `stream` from a keyframe at or before `seconds`.

    A seek in a container without an index, such as MPEG-TS, can land after the target. It is then repeated with
    exponential backoff, until the target is before the start of the stream.
    """
    backoff_seconds = 0.0
    while True:
        target = (stream.start_time or 0) + int((seconds - backoff_seconds) / stream.time_base)
        stream.container.seek(max(target, 0), stream=stream)
        timed_frames = _decode_frames(stream)
        first_frame = next(timed_frames, (math.inf, None))
        if first_frame[0] <= seconds or target <= 0:
            return itertools.chain([first_frame], timed_frames)
        backoff_seconds = max(2 * backoff_seconds, 1)


def _decode_frames(stream: Any) -> Iterator[TimedFrame]:
    """Yield the frames of `stream` from its current position. A packet that cannot be decoded is skipped."""
    import av

    start_timestamp = stream.start_time or 0
    # AVI stores no presentation times, so FFmpeg numbers H.264 packets in decoding order. The decoder emits frames in
    # presentation order, which makes each frame's timestamp the smallest one that is still pending.
    has_decoding_order = stream.container.format.name == "avi" and stream.codec_context.name in ("h264", "hevc")
    pending_timestamps: list[int] = []
    for packet in stream.container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            continue
        if has_decoding_order and packet.pts is not None:
            heapq.heappush(pending_timestamps, packet.pts)
        for frame in frames:
            timestamp = heapq.heappop(pending_timestamps) if pending_timestamps else frame.pts
            if timestamp is not None:
                yield float((timestamp - start_timestamp) * stream.time_base), None if frame.is_corrupt else frame
