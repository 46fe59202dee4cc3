"""The record through which a method or an evaluation tells the report what each of its metrics means."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

FRACTION_RANGE = (0.0, 1.0)
NON_NEGATIVE_RANGE = (0.0, math.inf)


@dataclass(frozen=True)
class MetricDefinition:
    """The meaning of the metric `name`. A row `NAME:COMPONENT` of the `metrics` table is the same for one component.

    Attributes:
        description: a full sentence.
        mode: whether the highest or the lowest value is best, or None if neither is.
        baselines: for each baseline's label, the name of the metric that holds its value.
        settings: the dotted settings whose purpose is to change this metric. A sweep over one of them leads with it.
        value_range: the lowest and highest possible values, to which a plotted interval is clipped.
    """

    name: str
    description: str
    mode: Literal["max", "min"] | None = None
    baselines: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()
    value_range: tuple[float, float] = (-math.inf, math.inf)


def define_baselines(name: str, labels_by_suffix: Mapping[str, str]) -> dict[str, str]:
    """Return the `baselines` of the metric `name`, whose own metrics are `name` followed by each suffix."""
    return {label: name + suffix for suffix, label in labels_by_suffix.items()}
