"""Converting each step into one row of standardised signals, from which anomalies and segments are computed."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from sensorimotor.datasets.column_statistics import ColumnStatistics, DatasetStatistics
from sensorimotor.datasets.episode_batch import list_component_names
from sensorimotor.datasets.normalization import DiscreteActionNormalizer, VectorNormalizer, compute_input_limits
from sensorimotor.features.column_types import ColumnTransform, ColumnTypes
from sensorimotor.features.image_statistics import IMAGE_STATISTIC_NAMES, compute_image_statistics
from sensorimotor.features.recurrence import shift_rows
from sensorimotor.features.signal_info import SignalInfo, qualify_shared_names
from sensorimotor.features.vector_signals import VectorSignals
from sensorimotor_actors.episodes import Sense, Spec

MAX_DISCRETE_ACTION_SIGNALS = 48
"""With more discrete actions than this, the action gives no signal."""
FRAME_ERROR_NAME = "log prediction error"
MIN_FRAME_ERROR = 1e-4


class StepBlock(NamedTuple):
    """Consecutive steps of any number of episodes, as tensors in the source's units."""

    observations: Sequence[Tensor]  # of each sense: (rows, *shape)
    presence_mask: Tensor  # (rows, senses)
    actions: Tensor  # (rows, components), or (rows,) indices; the action that led to each row
    frame_errors: Tensor  # (rows, senses): a world model's squared error in predicting each frame, or NaN
    is_first: Tensor  # (rows,): true where an episode starts


@dataclass(frozen=True)
class SenseScaling:
    """How the signals of one sense are computed, as learned from the training steps.

    Attributes:
        statistics: of a vector's columns after `column_types` is applied, or of a camera's measurements.
        column_types: the counters and quaternions of a vector.
        sector_count: the number of sectors that a vector is averaged into, or 0.
    """

    statistics: ColumnStatistics
    column_types: ColumnTypes
    sector_count: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "statistics": self.statistics.model_dump_json(),
            "column_types": self.column_types.to_dict(),
            "sector_count": self.sector_count,
        }

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> Self:
        """Return the scaling whose stored form is `stored_fields`."""
        statistics = ColumnStatistics.model_validate_json(stored_fields["statistics"])
        return cls(statistics, ColumnTypes.from_dict(stored_fields["column_types"]), stored_fields["sector_count"])


def measure_frames(frames: Tensor, frame_errors: Tensor | None) -> Tensor:
    """Return the (rows, measurements) image statistics of `frames`, then the log of `frame_errors` if it is given."""
    statistics = compute_image_statistics(frames)
    if frame_errors is None:
        return statistics
    return torch.cat([statistics, (frame_errors[:, None] + MIN_FRAME_ERROR).log()], -1)


class SignalExtractor(nn.Module):
    """Computes the signals of every sense of `spec`, then those of the action.

    `input_statistics` are those of the columns as recorded. With `uses_frame_errors`, each camera has one more
    signal, which is a world model's error in predicting the frame.
    """

    def __init__(
        self,
        spec: Spec,
        scalings: Sequence[SenseScaling],
        input_statistics: DatasetStatistics,
        uses_frame_errors: bool,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.scalings = scalings
        self.input_statistics = input_statistics
        self.uses_frame_errors = uses_frame_errors
        self.transforms: list[ColumnTransform] = []
        self.sense_signals = nn.ModuleList()
        signal_infos = []
        for sense, scaling in zip(spec.senses, scalings, strict=True):
            sense_signals = _create_sense_signals(sense, scaling)
            self.transforms.append(ColumnTransform(scaling.column_types, len(scaling.statistics.mean)))
            self.sense_signals.append(sense_signals)
            signal_infos += sense_signals.signal_infos
        self._transform_modules = nn.ModuleList(self.transforms)

        self.action_signals: nn.Module | None = None
        action_statistics = input_statistics.action
        if action_statistics and spec.action.names:
            limits = compute_input_limits(action_statistics, spec.action.declared_range)
            normalizer = VectorNormalizer(action_statistics, limits)
            self.action_signals = VectorSignals("action", spec.action.names, normalizer, action_statistics, "action")
            signal_infos += self.action_signals.signal_infos
        elif 0 < len(spec.action.names) <= MAX_DISCRETE_ACTION_SIGNALS:
            self.action_signals = _DiscreteActionSignals(len(spec.action.names))
            signal_infos += describe_discrete_actions(spec.action.names)
        self.signal_infos = qualify_shared_names(signal_infos)

    def create_initial_state(self) -> list[Tensor]:
        """Return the state before an episode. The state is the previous row of each vector sense."""
        return [torch.zeros(sense.shape, dtype=torch.float64) for sense in self.spec.senses if sense.kind != "image"]

    def forward(self, state: Sequence[Tensor], block: StepBlock) -> tuple[list[Tensor], Tensor]:
        """Return the next state, and the (rows, signals) float32 signals of `block` with NaN where missing."""
        next_state: list[Tensor] = []
        signals = []
        for index, sense in enumerate(self.spec.senses):
            values = block.observations[index]
            if sense.kind == "image":
                values = measure_frames(values, block.frame_errors[:, index] if self.uses_frame_errors else None)
            else:
                values = values.double()
                previous_values = shift_rows(values, state[len(next_state)])
                next_state.append(values[-1])
                values = self.transforms[index](values, previous_values.where(~block.is_first[:, None], torch.nan))
            signals.append(self.sense_signals[index](values).where(block.presence_mask[:, index, None], torch.nan))
        if self.action_signals is not None:
            signals.append(self.action_signals(block.actions))
        return next_state, torch.cat(signals, -1)

    def extract_action_signals(self, actions: Tensor) -> Tensor:
        """Return the (rows, action signals) signals of `actions` alone."""
        return torch.zeros(len(actions), 0) if self.action_signals is None else self.action_signals(actions)

    def list_transformed_columns(self) -> set[str]:
        """Return the names of the columns that their `ColumnTypes` replace."""
        names = set[str]()
        for sense, transform in zip(self.spec.senses, self.transforms, strict=True):
            if sense.kind != "image":
                names.update(itertools.compress(list_component_names(sense), transform.get_transformed_mask()))
        return names

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, without the spec."""
        return {
            "senses": [scaling.to_dict() for scaling in self.scalings],
            "input_statistics": self.input_statistics.model_dump_json(),
            "uses_frame_errors": self.uses_frame_errors,
        }

    @classmethod
    def from_dict(cls, spec: Spec, stored_fields: dict[str, Any]) -> Self:
        """Return the extractor for `spec` whose stored form is `stored_fields`."""
        scalings = [SenseScaling.from_dict(scaling) for scaling in stored_fields["senses"]]
        input_statistics = DatasetStatistics.model_validate_json(stored_fields["input_statistics"])
        return cls(spec, scalings, input_statistics, stored_fields["uses_frame_errors"])


def describe_discrete_actions(names: Sequence[str]) -> list[SignalInfo]:
    """Return the description of the indicator signal of each of the discrete actions `names`."""
    return [SignalInfo("action", f"action is {name}", "action", "action", is_indicator=True) for name in names]


def _create_sense_signals(sense: Sense, scaling: SenseScaling) -> VectorSignals:
    """Return the module that standardises the transformed columns of a vector, or the measurements of a camera."""
    statistics = scaling.statistics
    normalizer = VectorNormalizer(statistics, compute_input_limits(statistics), sense.categories)
    if sense.kind != "image":
        names = list_component_names(sense)
        counter_columns = scaling.column_types.counter_periods
        return VectorSignals(sense.name, names, normalizer, statistics, "sense", scaling.sector_count, counter_columns)
    labels = [f"{sense.name}: {name}" for name in (*IMAGE_STATISTIC_NAMES, FRAME_ERROR_NAME)]
    camera_signals = VectorSignals(sense.name, labels, normalizer, statistics, "camera")
    camera_signals.signal_infos = [replace(info, column=sense.name) for info in camera_signals.signal_infos]
    return camera_signals


class _DiscreteActionSignals(DiscreteActionNormalizer):
    """Computes one indicator for each discrete action. All are NaN where the action is missing."""

    def forward(self, actions: Tensor) -> Tensor:
        return self.encode(actions).where(actions[:, None] >= 0, torch.nan)
