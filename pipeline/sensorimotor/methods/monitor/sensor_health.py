"""Detecting dead and frozen sensors, column by column, however many columns there are.

A channel is one column of a vector or of the action, or a whole camera or range scan. It is stalled while it is
missing or unchanged, and a stall that is longer than the channel's limit is an alarm.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from sensorimotor.datasets.episode_batch import list_component_names
from sensorimotor.features.recurrence import scan_linear_recurrence, shift_rows
from sensorimotor.features.signal_extraction import StepBlock
from sensorimotor.features.signal_info import SignalInfo, qualify_shared_names
from sensorimotor_actors.episodes import Spec

MISSING = 0
UNCHANGED = 1
"""The two kinds of stall, as indices of the axis of length 2 in stall lengths and limits."""
STALL_SURPRISE = 6.0
"""The surprise of a stall that has just passed its limit. It grows with the logarithm of the stall's length."""
LONG_STALL_RATIO = 10
"""A stall is long if it lasts this many times its limit."""


def has_long_or_final_stall(stall_surprise: Tensor) -> bool:
    """Return whether an episode with the (rows, channels) `stall_surprise` has a long stall, or ends in a stall."""
    return bool(stall_surprise[-1].any() or stall_surprise.max() >= STALL_SURPRISE + math.log(LONG_STALL_RATIO))


class SensorHealth(nn.Module):
    """Counts how long each channel of `spec` has been stalled, and scores that against its limits.

    `is_single_channel` says, for each sense, whether the whole sense is one channel.

    Attributes:
        stall_limits: (2, channels) longest normal stalls, in steps. A channel with no limit has infinity.
        rests_when_parked: (channels,) booleans. An unchanged step of such a channel counts only if another such
            channel changes, so a parked robot has no frozen sensor.
    """

    stall_limits: Tensor
    rests_when_parked: Tensor

    def __init__(self, spec: Spec, is_single_channel: Sequence[bool]) -> None:
        super().__init__()
        self.spec = spec
        self.is_single_channel = list(is_single_channel)
        channel_infos = []
        for sense, is_single in zip(spec.senses, is_single_channel, strict=True):
            names = [sense.name] if is_single else list_component_names(sense)
            channel_infos += [SignalInfo(name, name, "sense", sense.name) for name in names]
        self.sensor_count = len(channel_infos)
        action_names = ["action"] if spec.action.kind == "named" else spec.action.names
        channel_infos += [SignalInfo(name, name, "action", "action") for name in action_names]
        self.channel_names = [info.column for info in qualify_shared_names(channel_infos)]
        self.register_buffer("stall_limits", torch.full((2, len(channel_infos)), torch.inf))
        self.register_buffer("rests_when_parked", torch.zeros(len(channel_infos), dtype=torch.bool))

    def create_initial_state(self) -> list[Tensor]:
        """Return the state before an episode: the stall lengths, then the previous row of each sense and the action."""
        dtypes = [torch.float32 if sense.kind == "image" else torch.float64 for sense in self.spec.senses]
        previous_rows = [
            torch.zeros(s.shape, dtype=dtype).flatten() for s, dtype in zip(self.spec.senses, dtypes, strict=True)
        ]
        if action_width := len(self.channel_names) - self.sensor_count:
            previous_rows.append(torch.zeros(action_width, dtype=torch.float64))
        return [torch.zeros(self.stall_limits.shape), *previous_rows]

    def forward(self, state: Sequence[Tensor], block: StepBlock) -> tuple[list[Tensor], Tensor]:
        """Return the next state, and the (rows, channels) surprise of `block`, which is 0 within the limits."""
        next_state, stall_lengths = self.count_stalls(state, block)
        excess = (stall_lengths / self.stall_limits).amax(1)
        return next_state, torch.where(excess > 1, STALL_SURPRISE + excess.clamp(min=1).log(), 0)

    def count_stalls(self, state: Sequence[Tensor], block: StepBlock) -> tuple[list[Tensor], Tensor]:
        """Return the next state, and the (rows, 2, channels) length of the stall that each row of `block` is in."""
        last_rows = []
        missing_masks = []
        changed_masks = []
        equal_masks = []
        for index, previous_row in enumerate(state[1:]):
            values, is_missing = self._get_channel_values(block, index)
            values = values.to(previous_row.dtype)
            previous_values = shift_rows(values, previous_row)
            has_changed = (values - previous_values).abs() > 0
            is_equal = values == previous_values
            if is_missing.shape[1] < values.shape[1]:
                has_changed = has_changed.any(1, keepdim=True)
                is_equal = is_equal.any(1, keepdim=True) & ~has_changed
            last_rows.append(values[-1])
            missing_masks.append(is_missing)
            changed_masks.append(has_changed)
            equal_masks.append(is_equal)

        continues = ~block.is_first[:, None]
        is_missing = torch.cat(missing_masks, 1)
        has_changed = torch.cat(changed_masks, 1) & continues
        is_moving = (has_changed & self.rests_when_parked).any(1, keepdim=True)
        is_unchanged = torch.cat(equal_masks, 1) & continues & (is_moving | ~self.rests_when_parked)
        decay = torch.stack([is_missing & continues, ~has_changed & continues], 1).float()
        increment = torch.stack([is_missing, is_unchanged], 1).float()
        stall_lengths = scan_linear_recurrence(decay, increment, state[0])
        return [stall_lengths[-1], *last_rows], stall_lengths

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, without the spec."""
        return {
            "is_single_channel": self.is_single_channel,
            "stall_limits": self.stall_limits,
            "rests_when_parked": self.rests_when_parked,
        }

    @classmethod
    def from_dict(cls, spec: Spec, stored: dict[str, Any]) -> Self:
        """Return the health check for `spec` whose stored form is `stored`."""
        health = cls(spec, stored["is_single_channel"])
        health.stall_limits = stored["stall_limits"]
        health.rests_when_parked = stored["rests_when_parked"]
        return health

    def _get_channel_values(self, block: StepBlock, index: int) -> tuple[Tensor, Tensor]:
        """Return the (rows, values) of the sense `index`, or of the action after the last sense, and which are missing.

        The mask of missing values has one column if the sense is a single channel.
        """
        if index == len(self.spec.senses):
            values = block.actions.double()
            if values.ndim == 1:
                values = values.where(values >= 0, torch.nan)[:, None]
            return values, values.isnan()
        is_present = block.presence_mask[:, index, None]
        values = block.observations[index].flatten(1)
        values = values.float() if self.spec.senses[index].kind == "image" else values.double()
        values = values.where(is_present, torch.nan)
        return values, ~is_present if self.is_single_channel[index] else values.isnan()
