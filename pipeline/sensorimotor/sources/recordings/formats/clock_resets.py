"""Dividing a log's streams into segments at the resets of its clock, and removing corrupt timestamps.

Both are visible only in the order in which the messages were written, so they are found before any sorting by time.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MIN_JUMP_SECONDS = 0.25
"""A recorder with several threads writes messages out of order by less than this."""
MAX_OUTLIER_RUN = 3
"""At most this many consecutive timestamps count as corrupt. More are a segment of their own."""
MIN_ISOLATION_SECONDS = 10.0


@dataclass(frozen=True)
class MessageStream:
    """The messages that provide some columns. Its arrays have one element per message, in the order of writing."""

    seconds: np.ndarray
    positions: np.ndarray  # increasing, and comparable between the streams of one log
    is_command: bool = False


def split_at_resets(streams: Sequence[MessageStream], gap: float) -> list[list[np.ndarray]]:
    """Return, for each segment of the log and each of `streams`, the indices of its messages in time order.

    A stream's time must go back by more than `gap` of its intervals to count as a reset. A message with a corrupt
    timestamp is in no segment.
    """
    tolerances = [_compute_tolerance(stream.seconds, gap) for stream in streams]
    resets = [_find_resets(stream.seconds, tolerance) for stream, tolerance in zip(streams, tolerances, strict=True)]
    # Commands alone are weak evidence, since tools that add commands to a log append them out of order.
    candidates = [index for index, stream in enumerate(streams) if not stream.is_command] or [0]
    reference = max(candidates, key=lambda index: (len(resets[index]), len(streams[index].seconds)))
    reset_positions = [_locate_reset(streams, streams[reference], index) for index in resets[reference]]
    indices_by_stream = []
    for stream, stream_resets, tolerance in zip(streams, resets, tolerances, strict=True):
        # A stream with too few messages to show every reset is divided where the reference stream is.
        shows_all_resets = len(stream_resets) == len(reset_positions)
        boundaries = stream_resets if shows_all_resets else np.searchsorted(stream.positions, reset_positions)
        parts = np.split(np.arange(len(stream.seconds)), boundaries)
        indices_by_stream.append([_sort_valid_messages(stream.seconds, part, tolerance) for part in parts])
    return [_remove_isolated_messages(streams, segment) for segment in zip(*indices_by_stream, strict=True)]


def _compute_tolerance(seconds: np.ndarray, gap: float) -> float:
    """Return how many seconds a stream with the times `seconds` can be out of order without a reset or corruption."""
    intervals = np.diff(seconds)
    intervals = intervals[intervals > 0]
    return max(MIN_JUMP_SECONDS, gap * float(np.median(intervals)) if len(intervals) else 0)


def _find_outliers(seconds: np.ndarray, tolerance: float) -> np.ndarray:
    """Return a mask of the short runs in `seconds` that lie far outside the interval between their two neighbors."""
    is_outlier = np.zeros(len(seconds), bool)
    if not (np.diff(seconds) < -tolerance).any():
        return is_outlier
    # A run at either end has one neighbor, which is weaker evidence. NaN padding leaves those runs to the second pass.
    for padding, run_length in itertools.product((np.nan, np.inf), range(1, min(MAX_OUTLIER_RUN, len(seconds)) + 1)):
        padded = np.concatenate([[-padding], seconds, [padding]])
        windows = np.lib.stride_tricks.sliding_window_view(padded, run_length + 2)
        before = windows[:, :1]
        run = windows[:, 1:-1]
        after = windows[:, -1:]
        is_outside = (run < before - tolerance) | (run > after + tolerance)
        run_starts = np.flatnonzero((is_outside & (before <= after)).all(axis=1))
        # A run that borders a known outlier looks out of order only because of that outlier.
        borders_outlier = np.pad(is_outlier, 1)
        run_starts = run_starts[~(borders_outlier[run_starts] | borders_outlier[run_starts + run_length + 1])]
        is_outlier[run_starts[:, None] + np.arange(run_length)] = True
    return is_outlier


def _find_resets(seconds: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the index of each message at which `seconds` goes back by more than `tolerance` and continues there."""
    valid_indices = np.flatnonzero(~_find_outliers(seconds, tolerance))
    return valid_indices[1:][np.diff(seconds[valid_indices]) < -tolerance]


def _locate_reset(streams: Sequence[MessageStream], reference: MessageStream, index: int) -> float:
    """Return the position of the first message of any stream after the reset that `reference` shows at `index`."""
    first_position, last_position = reference.positions[index - 1 : index + 1]
    midpoint_seconds = reference.seconds[index - 1 : index + 1].mean()
    reset_position = last_position
    for stream in streams:
        start, stop = np.searchsorted(stream.positions, [first_position, last_position])
        is_after_reset = stream.seconds[start:stop] < midpoint_seconds
        reset_position = stream.positions[start:stop][is_after_reset].min(initial=reset_position)
    return reset_position


def _sort_valid_messages(seconds: np.ndarray, indices: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the `indices` whose `seconds` are not outliers, in time order."""
    indices = indices[~_find_outliers(seconds[indices], tolerance)]
    return indices[np.argsort(seconds[indices], kind="stable")]


def _remove_isolated_messages(streams: Sequence[MessageStream], segment: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return `segment` without a stream's first or last few messages if they are far from all the others.

    Such a timestamp is in order, so only its distance shows that it is corrupt: it is further from the rest of the
    segment than that rest is long. An early command is kept, because it stays in force.
    """
    inner = slice(MAX_OUTLIER_RUN, -MAX_OUTLIER_RUN)
    inner_times = [stream.seconds[indices[inner]] for stream, indices in zip(streams, segment, strict=True)]
    inner_times = [times for times in inner_times if len(times) > 2 * MAX_OUTLIER_RUN]
    if not inner_times:
        return list(segment)
    start = min(times[0] for times in inner_times)
    stop = max(times[-1] for times in inner_times)
    margin = max(stop - start, MIN_ISOLATION_SECONDS)
    filtered_segment = []
    for stream, indices in zip(streams, segment, strict=True):
        seconds = stream.seconds[indices]
        is_early = (seconds < start - margin) & (not stream.is_command)
        filtered_segment.append(indices[~is_early & (seconds <= stop + margin)])
    return filtered_segment
