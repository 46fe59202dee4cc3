"""The description of a signal, which is one standardised number that is computed for every step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

SignalRole = Literal["sense", "sector", "camera", "action"]


@dataclass(frozen=True)
class SignalInfo:
    """What one signal is computed from.

    Attributes:
        column: the column that an alarm on this signal blames.
        label: the signal's name in plots and descriptions.
        role: "sense" for a column, "sector" for the mean of adjacent columns, "camera" or "action".
        sense_name: the sense that the signal belongs to, or "action".
        mean, std: the signal is `mean + std * signal` in the source's units.
        is_indicator: whether the signal is 1 for one category and 0 for the others.
    """

    column: str
    label: str
    role: SignalRole
    sense_name: str
    mean: float = 0
    std: float = 1
    is_indicator: bool = False


def get_role_mask(signal_infos: Sequence[SignalInfo], *roles: SignalRole) -> np.ndarray:
    """Return a boolean for each of `signal_infos`, which is true if it has one of `roles`."""
    return np.array([info.role in roles for info in signal_infos], bool)


def qualify_shared_names(signal_infos: Sequence[SignalInfo]) -> list[SignalInfo]:
    """Return `signal_infos`, with `SENSE/` before each column name that several senses or the action share."""
    owner_counts = Counter(column for column, _ in {(info.column, info.sense_name) for info in signal_infos})
    return [
        replace(info, column=f"{info.sense_name}/{info.column}", label=f"{info.sense_name}/{info.label}")
        if owner_counts[info.column] > 1
        else info
        for info in signal_infos
    ]
