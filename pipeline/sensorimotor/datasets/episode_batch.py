"""Steps held in memory. This is all that a learner is given, and it has no field for a simulator's ground truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sensorimotor_actors.episodes import Sense, Spec

MISSING_DISCRETE_ACTION = -1
BLOCK_VALUE_COUNT = 3_200_000
MIN_BLOCK_SIZE = 16
MAX_BLOCK_SIZE = 16_384


@dataclass(frozen=True)
class EpisodeBatch:
    """Rows in time order. A span is a range of consecutive rows of one episode, and nothing is learned across spans.

    Attributes:
        observations: an array of shape (rows, *shape) for each sense of the spec. NaN is a missing component.
        presence_mask: (rows, senses) booleans, true where the sense has any value.
        actions: (rows, components) floats with NaN where missing, or (rows,) indices of discrete actions with
            `MISSING_DISCRETE_ACTION` where missing. Row t holds the action taken after observation t.
        labels: the actions to imitate, which are the expert's commands if the source has them, and else `actions`.
        spans: (spans, 2) integers, the first row of each span and one past its last.
        camera_surprise: (rows, senses) scores of the frames that a monitor's camera model checked, and otherwise NaN.
            It is None if there is no such model.
    """

    observations: list[np.ndarray]
    presence_mask: np.ndarray
    actions: np.ndarray
    labels: np.ndarray
    spans: np.ndarray
    camera_surprise: np.ndarray | None = None

    def get_row_indices(self, skip: int = 0, window: int = 1) -> np.ndarray:
        """Return every row that is at least `skip` rows into its span, and from which `window` rows fit in the span."""
        first_rows = self.spans[:, 0] + skip
        row_counts = (self.spans[:, 1] - window + 1 - first_rows).clip(0)
        output_offsets = np.cumsum(row_counts) - row_counts
        return np.repeat(first_rows - output_offsets, row_counts) + np.arange(row_counts.sum())

    def get_start_mask(self) -> np.ndarray:
        """Return a boolean for each of `get_row_indices()`, which is true where the row starts a span."""
        return np.isin(self.get_row_indices(), self.spans[:, 0])

    def get_previous_actions(self) -> np.ndarray:
        """Return the action that led to each row. It is missing at the start of each span."""
        previous_actions = np.roll(self.actions, 1, axis=0)
        previous_actions[self.spans[:, 0]] = get_missing_action(is_discrete=self.actions.ndim == 1)
        return previous_actions

    def select_spans(self, spans: np.ndarray) -> Self:
        """Return a copy that holds only the rows of `spans`, an array of shape (spans, 2), with no rows between."""
        rows = replace(self, spans=spans).get_row_indices()
        stops = np.cumsum(spans[:, 1] - spans[:, 0])
        starts = np.append(0, stops[:-1])
        return type(self)(
            observations=[values[rows] for values in self.observations],
            presence_mask=self.presence_mask[rows],
            actions=self.actions[rows],
            labels=self.labels[rows],
            spans=np.column_stack([starts, stops]),
            camera_surprise=None if self.camera_surprise is None else self.camera_surprise[rows],
        )

    @classmethod
    def concatenate(cls, batches: Sequence[EpisodeBatch]) -> Self:
        """Return one batch with the rows and spans of all `batches`, in order, without `camera_surprise`."""
        row_offsets = np.cumsum([0, *(len(batch.actions) for batch in batches[:-1])])
        observations_by_sense = zip(*(batch.observations for batch in batches), strict=True)
        return cls(
            observations=[np.concatenate(arrays) for arrays in observations_by_sense],
            presence_mask=np.concatenate([batch.presence_mask for batch in batches]),
            actions=np.concatenate([batch.actions for batch in batches]),
            labels=np.concatenate([batch.labels for batch in batches]),
            spans=np.concatenate([batch.spans + offset for batch, offset in zip(batches, row_offsets, strict=True)]),
        )


def compute_block_size(spec: Spec) -> int:
    """Return how many steps of `spec` to give a network in one call, so that large images do not exhaust memory."""
    values_per_step = sum(math.prod(sense.shape) for sense in spec.senses)
    return int(np.clip(BLOCK_VALUE_COUNT // values_per_step, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE))


def list_component_names(sense: Sense) -> list[str]:
    """Return the name of each component of the vector `sense`. Unnamed components are numbered from 0."""
    return list(sense.components) or [f"{sense.name}{index}" for index in range(sense.shape[0])]


def get_missing_action(is_discrete: bool) -> float:
    """Return the value that stands for a missing action, such as the one before an episode's first step."""
    return MISSING_DISCRETE_ACTION if is_discrete else math.nan


def compute_presence_mask(spec: Spec, sense: Sense, values: np.ndarray) -> np.ndarray:
    """Return (rows,) booleans, true where `values` of shape (rows, *sense.shape) holds an observation."""
    flat_values = values.reshape(len(values), -1)
    if sense.kind != "image":
        return np.isfinite(flat_values).any(axis=1)
    if spec.black_is_unseen:
        return flat_values.max(axis=1, initial=0) > 0
    return np.ones(len(values), bool)
