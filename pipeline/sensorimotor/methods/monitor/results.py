"""What a model makes of whole episodes, and the interface of a model that can score them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.monitor.camera.model import CameraModel
from sensorimotor.methods.monitor.step_scorer import BlockScores, EpisodeResult, StepScorer
from sensorimotor_actors.episodes import Spec

MAX_MERGED_GAP = 5
"""Flagged steps with at most this many other steps between them are one alarm."""


@dataclass(frozen=True)
class Alarm:
    """A run of flagged steps, from `start_step` to just before `end_step`, and its highest surprise."""

    start_step: int
    end_step: int
    peak: float
    blame: list[str]


@dataclass(frozen=True)
class ScoredEpisode:
    """One episode's columns of the `annotations` table, its alarms and its verdict.

    A PGA of format 1 has no alarms, so it has no `alarm` column and its `result` is None. `scores` holds every
    signal's scores, and is None too for an episode that was read from the cache.
    """

    columns: dict[str, np.ndarray]
    alarms: list[Alarm]
    result: EpisodeResult | None
    scores: BlockScores | None = None


@dataclass(frozen=True)
class CrossValidatedScores:
    """The detector's (steps,) surprise and its verdict for a training episode, from a fit that left the steps out."""

    surprise: np.ndarray
    result: EpisodeResult


class ScoringModel(Protocol):
    """A trained model that `apply` and `export` can use: a monitor, or a PGA with its monitor."""

    spec: Spec

    @property
    def scorer(self) -> StepScorer | None:
        """The anomaly scorer, or None if the model raises no alarms."""

    @property
    def cameras(self) -> CameraModel | None:
        """The model of the cameras' embeddings, or None if there is no backbone."""

    @property
    def false_alarm_rate(self) -> float | None:
        """The fraction of normal steps that may be flagged, or None if the model raises no alarms."""

    @property
    def concept_descriptions(self) -> Sequence[str] | None:
        """The description of each concept, if the model has them."""

    def list_distinctive_signals(self, concept: int) -> list[int]:
        """Return the indices of the signals that distinguish `concept`, the clearest first."""

    def score_steps(self, batch: EpisodeBatch) -> BlockScores:
        """Return the scores of the rows in the spans of `batch`. The model must have a scorer."""

    def score_episodes(
        self, batch: EpisodeBatch, training_scores: Mapping[int, CrossValidatedScores] | None = None
    ) -> list[ScoredEpisode]:
        """Return the result of each span of `batch`. `training_scores` replaces the detector's, by span index."""

    def count_far_values(self, batch: EpisodeBatch) -> Counter[str]:
        """Count, by column name, the values of `batch` that lie far outside the training range."""

    def with_false_alarm_rate(self, false_alarm_rate: float | None) -> Self:
        """Return the same model with another `false_alarm_rate`, or unchanged if that is None."""

    def to_bytes(self) -> bytes:
        """Return the contents of the model's file."""

    def to_onnx(self) -> bytes:
        """Return one step of the model as an ONNX file."""


def find_alarms(scorer: StepScorer, scores: BlockScores, is_flagged: np.ndarray) -> list[Alarm]:
    """Return the alarms of one episode, whose rows have `scores` and are flagged where `is_flagged` is true."""
    flagged_steps = np.flatnonzero(is_flagged)
    starts_alarm = np.diff(flagged_steps, prepend=-np.inf) > MAX_MERGED_GAP + 1
    alarms = []
    for steps in np.split(flagged_steps, np.flatnonzero(starts_alarm))[1:]:
        alarm_scores = scores.select_rows(steps)
        blame = scorer.rank_contributing_columns(scorer.compute_attribution(alarm_scores))
        alarms.append(Alarm(int(steps[0]), int(steps[-1]) + 1, float(alarm_scores.surprise.max()), blame))
    return alarms


def list_span_slices(batch: EpisodeBatch) -> list[slice]:
    """Return the positions of each span of `batch` among `batch.get_row_indices()`."""
    lengths = np.diff(batch.spans)[:, 0].tolist()
    stops = np.cumsum(lengths).tolist()
    return [slice(stop - length, stop) for length, stop in zip(lengths, stops, strict=True)]
