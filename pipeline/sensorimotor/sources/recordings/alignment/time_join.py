"""An as-of join of streams with different rates, computed from their timestamps alone, in seconds.

A row holds the latest message of each observation stream, never a later one, and the command in force just before
the next row. Rows continue for as long as any stream does, so the failure of one stream removes no row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sensorimotor.sources.recordings.records import ColumnSelection
from sensorimotor_actors.errors import InputError

MISSING = -1
RATE_TOLERANCE = 0.1
"""Two rates that differ by less than this fraction are treated as equal."""
MAX_SLOWDOWN = 1.25
"""A log whose interval exceeds a model's by more than this factor is refused."""
MAX_RATE_RATIO = 500
"""A log is not resampled by more than this factor, since a wrong time unit is then the likely cause."""
MAX_ROW_COUNT = 50_000_000
MAX_JITTER_SECONDS = 0.1
"""A recorder can stall for this long without losing messages, so a shorter silence is not a gap."""
MIN_MESSAGES_FOR_RATE = 5
MAX_STALL_SECONDS = 0.5
MAX_STALL_RATIO = 10
"""An interval beyond both limits is a pause in the recording, and does not count towards its rate."""
MIN_BLOCK_COUNT = 5
MAX_BLOCK_LENGTH = 100
ROUNDING_SECONDS = 1e-6


@dataclass(frozen=True)
class JoinResult:
    """The rows of a join. Every array has one element for each row."""

    seconds: np.ndarray
    source_indices: dict[str, np.ndarray]  # For each stream, the index of the row's message, or MISSING.
    origins: np.ndarray  # The index of the latest clock message, however old, or MISSING before the first.
    interval: float  # Seconds between rows; infinite if unknown.
    notes: dict[str, int]


def compute_typical_interval(times: np.ndarray) -> float:
    """Return the typical number of seconds between the timestamps `times`, or infinity if there is none."""
    return summarize_intervals(np.diff(times))


def summarize_intervals(intervals: np.ndarray) -> float:
    """Return the median of the positive `intervals`, which are in time order, or infinity if there is none.

    If messages were logged in bursts, the median is too short. The median of the means over blocks of consecutive
    intervals is then returned, since a stall and the burst that follows it cancel within a block.
    """
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return np.inf
    median = float(np.median(intervals))
    intervals = intervals[intervals <= max(MAX_STALL_SECONDS, MAX_STALL_RATIO * median)]
    if len(intervals) < MAX_BLOCK_LENGTH:
        return median
    block_length = min(len(intervals) // MIN_BLOCK_COUNT, MAX_BLOCK_LENGTH)
    blocks = intervals[: len(intervals) // block_length * block_length].reshape(-1, block_length)
    block_interval = float(np.median(blocks.mean(axis=1)))
    # Late messages are followed by short intervals, whereas lost messages leave the median correct.
    has_bursts = np.quantile(intervals, 0.05) < median / 2 or block_interval > 2 * median
    return block_interval if has_bursts and not is_same_interval(block_interval, median) else median


def compute_gap_threshold(interval: float, gap: float) -> float:
    """Return the seconds after which a stream with the typical `interval` is silent, given `source.gap`."""
    return max(gap * interval, MAX_JITTER_SECONDS)


def is_same_interval(interval: float, reference: float) -> bool:
    """Return whether `interval` is finite and within RATE_TOLERANCE of `reference`."""
    return bool(np.isfinite(interval) and abs(interval / reference - 1) <= RATE_TOLERANCE)


def get_target_rate(selection: ColumnSelection, interval: float) -> float | None:
    """Return the rate in Hz to resample a clock with the typical `interval` to, or None to keep its own rows.

    Raises InputError if the log is slower than the model that it is read for: repeated rows would look like a fault.
    """
    rate = selection.settings.rate or selection.model_rate
    if not rate or not np.isfinite(interval):
        return rate
    if not 1 / MAX_RATE_RATIO < rate * interval < MAX_RATE_RATIO:
        raise InputError(
            f"the log has {1 / interval:.4g} rows a second, which is too far from the required {rate:.4g}; "
            "if its times are in another unit, set source.time_unit"
        )
    if selection.settings.rate:
        return rate
    if 1 - RATE_TOLERANCE <= rate * interval <= MAX_SLOWDOWN:
        return None
    if rate * interval > 1 and not selection.may_lack_clock:
        raise InputError(
            f"the log's rate is {1 / interval:.4g} Hz, but the model was trained at {rate:.4g} Hz; "
            f"train a model with source.rate={1 / interval:.4g}, or set source.time_unit if the unit is wrong"
        )
    return rate


def join_times(
    clock: np.ndarray,
    senses: Mapping[str, np.ndarray],
    commands: Mapping[str, np.ndarray],
    rate: float | None,
    gap: float,
) -> JoinResult:
    """Return the rows that join the streams `senses` and `commands`, each a sorted array of timestamps.

    Rows fall on the timestamps `clock`, or `rate` times a second if `rate` is set. While the clock is silent and
    another stream is not, rows continue at the clock's rate. Any array may be empty. An observation is MISSING once
    it is `gap` of its typical intervals old, and a command is MISSING before its first message.
    """
    streams = [*senses.values(), *commands.values()]
    reference = next((times for times in (clock, *streams) if len(times) > 1), clock)
    interval = 1 / rate if rate else compute_typical_interval(reference)
    if rate:
        seconds = _build_resampled_times(reference, streams, interval, gap)
    elif np.isfinite(interval):
        seconds = _fill_silences(reference, streams, interval, gap)
    else:
        seconds = reference
    source_indices = {name: _find_latest_messages(times, seconds, gap, interval) for name, times in senses.items()}
    origins = np.searchsorted(clock, seconds, side="right") - 1
    if not rate and reference is clock:
        # Clock messages that have equal timestamps each keep their own row.
        is_clock_row = np.isin(seconds, clock)
        origins[is_clock_row] = np.arange(len(clock))
        for name, times in senses.items():
            if times is clock:
                source_indices[name][is_clock_row] = origins[is_clock_row]
    next_seconds = np.append(seconds[1:], np.inf)
    is_before_gap = next_seconds - seconds > compute_gap_threshold(interval, gap)
    next_seconds = np.where(is_before_gap, seconds + interval, next_seconds)
    for name, times in commands.items():
        before_next_row = np.searchsorted(times, next_seconds - ROUNDING_SECONDS, side="left") - 1
        source_indices[name] = np.maximum(before_next_row, np.searchsorted(times, seconds, side="right") - 1)
    notes = {
        "rows joined on one clock": len(seconds),
        "rows added while the clock stream was silent": 0 if rate else len(seconds) - len(clock),
    }
    return JoinResult(seconds, source_indices, origins, interval, notes)


def find_active_spans(streams: Sequence[np.ndarray], row_interval: float, gap: float) -> np.ndarray:
    """Return the (span_count, 2) start and end times of the disjoint spans in which any of `streams` is active."""
    spans = [np.empty((0, 2))]
    for times in filter(len, streams):
        interval = compute_typical_interval(times) if len(times) >= MIN_MESSAGES_FOR_RATE else row_interval
        threshold = compute_gap_threshold(max(interval, row_interval), gap)
        gap_indices = np.flatnonzero(np.diff(times) > threshold)
        spans.append(np.column_stack([times[np.append(0, gap_indices + 1)], times[np.append(gap_indices, -1)]]))
    all_spans = np.concatenate(spans)
    if not len(all_spans):
        return all_spans
    starts, ends = all_spans[np.argsort(all_spans[:, 0])].T
    ends = np.maximum.accumulate(ends)
    gap_indices = np.flatnonzero(starts[1:] - ends[:-1] > compute_gap_threshold(row_interval, gap))
    return np.column_stack([starts[np.append(0, gap_indices + 1)], ends[np.append(gap_indices, -1)]])


def build_grid(spans: np.ndarray, origins: np.ndarray | float, interval: float) -> np.ndarray:
    """Return the times `origins + k * interval`, for integers k, that lie within the (span_count, 2) `spans`."""
    first_ticks = np.ceil((spans[:, 0] - origins - ROUNDING_SECONDS) / interval)
    last_ticks = np.floor((spans[:, 1] - origins + ROUNDING_SECONDS) / interval)
    counts = (last_ticks - first_ticks + 1).clip(0)
    if counts.sum() > MAX_ROW_COUNT:
        raise InputError(
            f"source.rate: {1 / interval:g} rows a second would make {counts.sum():,.0f} rows from one log, "
            f"and the limit is {MAX_ROW_COUNT:,}"
        )
    counts = counts.astype(int)
    ticks = np.arange(counts.sum()) + np.repeat(first_ticks - (np.cumsum(counts) - counts), counts)
    return np.repeat(np.broadcast_to(origins, len(spans)), counts) + ticks * interval


def _snap_to_messages(grid: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return `grid`, with each time that precedes one of `times` only by rounding error moved onto that time."""
    indices = np.searchsorted(times, grid + ROUNDING_SECONDS, side="right") - 1
    return np.maximum(grid, np.append(times, -np.inf)[indices])


def _build_resampled_times(clock: np.ndarray, streams: Sequence[np.ndarray], interval: float, gap: float) -> np.ndarray:
    """Return row times `interval` apart, in phase with the start of `clock`, wherever a stream is active."""
    spans = find_active_spans([clock, *streams], interval, gap)
    if not len(spans):
        return np.empty(0)
    origin = clock[0] if len(clock) else spans[0, 0]
    grid = build_grid(spans, origin, interval)
    if len(clock):
        # Streams never start at the same instant, and a short lead of another stream is not a silent clock.
        lead_seconds = clock[0] - spans[0, 0]
        if lead_seconds <= compute_gap_threshold(interval, gap):
            grid = grid[grid >= clock[0]]
    return _snap_to_messages(grid, clock)


def _fill_silences(clock: np.ndarray, streams: Sequence[np.ndarray], interval: float, gap: float) -> np.ndarray:
    """Return the times of `clock`, and further rows wherever it is silent while another of `streams` is active.

    A stream with the clock's own rate provides those rows if there is one. Otherwise they are evenly spaced.
    """
    other_streams = [times for times in streams if times is not clock and len(times)]
    if not other_streams:
        return clock
    spans = find_active_spans([clock, *other_streams], interval, gap)
    extent = (spans[0, 0], spans[-1, 1])
    seconds = clock
    for times in other_streams:
        silences = _find_silences(seconds, extent, interval, gap)
        if not len(silences):
            return seconds
        if is_same_interval(compute_typical_interval(times), interval):
            seconds = np.sort(np.append(seconds, times[_is_within_spans(times, silences)]))
    grids = [seconds]
    for start, end in _find_silences(seconds, extent, interval, gap):
        origin = start - interval / 2 if np.isfinite(start) else end + interval / 2
        grids.append(build_grid(spans.clip(start, end)[(spans[:, 1] > start) & (spans[:, 0] < end)], origin, interval))
    return np.sort(np.concatenate(grids))


def _find_silences(times: np.ndarray, extent: tuple[float, float], interval: float, gap: float) -> np.ndarray:
    """Return the (silence_count, 2) spans of `extent` in which `times` is silent, less half an interval at each end.

    A span that precedes the first of `times`, or follows the last, is unbounded on that side.
    """
    is_silent = np.diff(times, prepend=extent[0], append=extent[1]) > compute_gap_threshold(interval, gap)
    starts = np.append(-np.inf, times + interval / 2)
    ends = np.append(times - interval / 2, np.inf)
    return np.column_stack([starts[is_silent], ends[is_silent]])


def _is_within_spans(times: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return which of `times` lie within the sorted, disjoint (span_count, 2) `spans`."""
    return np.searchsorted(spans.ravel(), times) % 2 == 1


def _find_latest_messages(times: np.ndarray, seconds: np.ndarray, gap: float, row_interval: float) -> np.ndarray:
    """Return, for each row time in `seconds`, the index of the latest of `times`, or MISSING if that is stale."""
    if not len(times):
        return np.full(len(seconds), MISSING)
    indices = np.searchsorted(times, seconds, side="right") - 1
    interval = compute_typical_interval(times)
    max_age = compute_gap_threshold(interval if np.isfinite(interval) else row_interval, gap)
    return np.where((indices >= 0) & (seconds - times[indices] <= max_age), indices, MISSING)
