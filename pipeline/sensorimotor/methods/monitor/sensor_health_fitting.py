"""Learning, from training steps, for how long each channel may be missing or unchanged."""

from dataclasses import dataclass

import numpy as np
import torch

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.features.step_blocks import iterate_step_blocks
from sensorimotor.methods.monitor.sensor_health import MISSING, UNCHANGED, SensorHealth
from sensorimotor_actors.episodes import Spec

LIMIT_FACTOR = 2.5
LIMIT_MARGIN_STEPS = 3
"""A channel's limit is `LIMIT_FACTOR` times its longest normal stall, plus this."""
MIN_DISTINCT_VALUES = 10
"""A channel with fewer values in training is a state, such as a gear, and may stay unchanged for any time."""
DISTINCT_SAMPLE_SIZE = 10_000
MAX_FAULT_COUNT = 5
OUTLIER_FACTOR = 5
OUTLIER_MARGIN_STEPS = 10
"""A stall is an outlier if it is longer than `OUTLIER_FACTOR` times the channel's typical stall, plus this."""
MAX_FAULT_FRACTION = 0.5
MIN_WORKING_STEPS = 10
"""A column with fewer values than this in an average episode is a note, such as a setting in the first row."""
BLOCK_SIZE = 1_024


@dataclass(frozen=True)
class _Stalls:
    """The stalls of one kind in one channel: the last row of each, and its length in counted steps."""

    last_rows: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_running_lengths(cls, running_lengths: np.ndarray) -> _Stalls:
        """Return the stalls whose length so far, at each row, is `running_lengths`."""
        last_rows = np.flatnonzero(np.diff(running_lengths, append=0) < 0)
        return cls(last_rows, running_lengths[last_rows].astype(int))


@torch.inference_mode()
def fit_sensor_health(spec: Spec, batch: EpisodeBatch, is_single_channel: list[bool]) -> SensorHealth:
    """Return a health check whose limits come from `batch`, in which every row is in a span.

    A few isolated long stalls of a channel are taken as faults in the training data, and do not raise its limit.
    """
    health = SensorHealth(spec, is_single_channel)
    is_first = batch.get_start_mask()
    running_lengths = _count_stalls(health, batch)
    is_reset = running_lengths[:, UNCHANGED] == 0
    change_counts = (is_reset & (running_lengths[:, MISSING] == 0) & ~is_first[:, None]).sum(axis=0)
    can_freeze = change_counts >= MIN_DISTINCT_VALUES
    can_freeze[: health.sensor_count] &= ~_find_state_channels(batch, is_single_channel)

    is_frozen_fault = np.zeros(is_reset.shape, bool)
    has_long_stalls = np.zeros(len(can_freeze), bool)
    for channel in np.flatnonzero(can_freeze).tolist():
        stalls = _Stalls.from_running_lengths(running_lengths[:, UNCHANGED, channel])
        # Two changes in a row have a stall of length 0 between them.
        all_lengths = np.pad(stalls.lengths, (0, max(change_counts[channel] - len(stalls.lengths), 0)))
        is_fault = _find_frozen_faults(stalls, all_lengths, running_lengths[:, UNCHANGED, can_freeze])
        is_frozen_fault[stalls.last_rows[is_fault], channel] = True
        has_long_stalls[channel] = _are_outliers(stalls.lengths[~is_fault], np.median(all_lengths)).any()
    if has_long_stalls.sum() > 1:
        health.rests_when_parked = torch.from_numpy(has_long_stalls)
        running_lengths = _count_stalls(health, batch)

    limits = np.full((2, len(can_freeze)), np.inf, np.float32)
    for channel in range(health.sensor_count):
        gaps = _Stalls.from_running_lengths(running_lengths[:, MISSING, channel])
        if gaps.lengths.sum() < len(is_first):
            limits[MISSING, channel] = _compute_limit(gaps.lengths[~_find_dropout_faults(gaps, is_first)])
        if can_freeze[channel]:
            stalls = _Stalls.from_running_lengths(running_lengths[:, UNCHANGED, channel])
            limits[UNCHANGED, channel] = _compute_limit(stalls.lengths[~is_frozen_fault[stalls.last_rows, channel]])
    health.stall_limits = torch.from_numpy(limits)
    return health


def _find_state_channels(batch: EpisodeBatch, is_single_channel: list[bool]) -> np.ndarray:
    """Return, for each channel of the senses of `batch`, whether it is a column with few distinct values."""
    masks = []
    for values, is_single in zip(batch.observations, is_single_channel, strict=True):
        if is_single:
            masks.append(np.zeros(1, bool))
        else:
            sorted_values = np.sort(values[:: max(len(values) // DISTINCT_SAMPLE_SIZE, 1)], axis=0)
            distinct_counts = 1 + (sorted_values[1:] > sorted_values[:-1]).sum(axis=0)
            masks.append(distinct_counts < MIN_DISTINCT_VALUES)
    return np.concatenate(masks)


def _count_stalls(health: SensorHealth, batch: EpisodeBatch) -> np.ndarray:
    """Return the (rows, 2, channels) length of the stall that each row of `batch` is in."""
    state = health.create_initial_state()
    blocks = []
    for block in iterate_step_blocks(health.spec, batch, max_block_size=BLOCK_SIZE):
        state, stall_lengths = health.count_stalls(state, block)
        blocks.append(stall_lengths)
    return torch.cat(blocks).numpy()


def _compute_limit(normal_lengths: np.ndarray) -> float:
    return LIMIT_FACTOR * normal_lengths.max(initial=0) + LIMIT_MARGIN_STEPS


def _are_outliers(lengths: np.ndarray, typical_length: float) -> np.ndarray:
    return lengths > OUTLIER_FACTOR * typical_length + OUTLIER_MARGIN_STEPS


def _get_longest_common_length(lengths: np.ndarray) -> int:
    """Return the longest of `lengths` after the `MAX_FAULT_COUNT` longest are removed."""
    return np.sort(lengths)[:-MAX_FAULT_COUNT].max(initial=0)


def _find_dropout_faults(gaps: _Stalls, is_first: np.ndarray) -> np.ndarray:
    """Return which `gaps` are faults: the few that are far longer than the rest, unless the sensor only starts late.

    Gaps that cover most of the rows are normal, except one in which a working sensor stops until its episode ends.
    """
    is_at_start = is_first[gaps.last_rows + 1 - gaps.lengths]
    is_at_end = np.roll(is_first, -1)[gaps.last_rows]
    is_late_start = is_at_start & ~is_at_end
    is_fault = _are_outliers(gaps.lengths, _get_longest_common_length(gaps.lengths)) & ~is_late_start
    if gaps.lengths[is_fault].sum() <= MAX_FAULT_FRACTION * len(is_first):
        return is_fault
    has_worked = len(is_first) - gaps.lengths.sum() >= MIN_WORKING_STEPS * is_first.sum()
    return is_fault & is_at_end & ~is_at_start & has_worked


def _find_frozen_faults(stalls: _Stalls, all_lengths: np.ndarray, running_lengths: np.ndarray) -> np.ndarray:
    """Return which `stalls` are faults: the few outliers of a channel that otherwise changes at a steady rate.

    `all_lengths` includes the channel's stalls of length 0. `running_lengths` (rows, channels) is of every channel.
    A stall that another channel shares is no fault, because the robot was parked.
    """
    common_length = _get_longest_common_length(all_lengths)
    has_steady_rate = common_length <= _compute_limit(np.median(all_lengths, keepdims=True))
    is_fault = _are_outliers(stalls.lengths, common_length) & has_steady_rate
    for index in np.flatnonzero(is_fault):
        length = stalls.lengths[index]
        concurrent_lengths = running_lengths[stalls.last_rows[index] - length // 4]
        is_fault[index] = np.count_nonzero((concurrent_lengths > length / 3) & (concurrent_lengths < 3 * length)) == 1
    return is_fault & (stalls.lengths[is_fault].sum() <= MAX_FAULT_FRACTION * len(running_lengths))
