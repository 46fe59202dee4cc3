"""The interface of a causal anomaly scorer, which serves batch scoring, streaming and the ONNX export alike."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.features.signal_extraction import StepBlock
from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.features.step_blocks import iterate_step_blocks
from sensorimotor_actors.episodes import Spec

BLOCK_SIZE = 1_024
MIN_BLAME_FRACTION = 0.15
"""A column is blamed if its attribution is at least this fraction of the largest."""
MAX_BLAMED_COLUMNS = 5

EpisodeStatus = Literal["normal", "anomalous", "uncertain"]


class BlockScores(NamedTuple):
    """The scores of consecutive steps."""

    surprise: Tensor  # (rows,): the anomaly score, which is the largest of the detector's, a stall's and a camera's
    signals: Tensor  # (rows, signals)
    stall_surprise: Tensor  # (rows, channels)
    detector_scores: Any  # a NamedTuple of tensors that includes `surprise`, `attribution` and `expected`
    camera_surprise: Tensor | None = None  # (rows, senses), from a camera model

    def select_rows(self, rows: slice | np.ndarray) -> BlockScores:
        """Return the scores of `rows` alone."""
        detector_scores = self.detector_scores._make(values[rows] for values in self.detector_scores)
        cameras = None if self.camera_surprise is None else self.camera_surprise[rows]
        return BlockScores(self.surprise[rows], self.signals[rows], self.stall_surprise[rows], detector_scores, cameras)


@dataclass(frozen=True)
class EpisodeResult:
    """The verdict on one episode. A higher `score` is more anomalous, and `reason` explains the status."""

    score: float
    status: EpisodeStatus
    blame: list[str]
    reason: str


class StepScorer(nn.Module, ABC):
    """Scores each step from that step and those before it alone.

    Attributes:
        input_statistics: the training statistics of the columns as they are recorded.
        signal_infos: the description of each signal.
        attribution_columns: the column that each entry of `compute_attribution` blames.
        uses_frame_errors: whether the blocks need a world model's `frame_errors`.
    """

    spec: Spec
    input_statistics: DatasetStatistics
    signal_infos: list[SignalInfo]
    attribution_columns: list[str]
    uses_frame_errors: bool

    @abstractmethod
    def create_initial_state(self) -> list[Tensor]:
        """Return the state before an episode, which is all zeros."""

    @abstractmethod
    def forward(self, state: Sequence[Tensor], block: StepBlock) -> tuple[list[Tensor], BlockScores]:
        """Return the state after `block`, and the scores of its rows."""

    @abstractmethod
    def extract_action_signals(self, actions: Tensor) -> Tensor:
        """Return the (rows, action signals) signals of `actions`. They are the last of the signals."""

    @abstractmethod
    def compute_attribution(self, scores: BlockScores) -> np.ndarray:
        """Return how much each of `attribution_columns` contributes to all the rows of `scores` together."""

    @abstractmethod
    def classify_episode(
        self, scores: BlockScores, false_alarm_rate: float, detector_result: EpisodeResult | None = None
    ) -> EpisodeResult:
        """Return the verdict on the episode whose rows have `scores`.

        For a training episode, `detector_result` is the detector's cross-validated verdict.
        """

    @abstractmethod
    def count_far_values(self, batch: EpisodeBatch) -> Counter[str]:
        """Count, by column name, the values of `batch` that lie far outside the training range."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, without the spec."""

    def rank_contributing_columns(self, attribution: np.ndarray) -> list[str]:
        """Return the columns to blame, the likeliest first, from a value for each of `attribution_columns`."""
        order = np.argsort(-attribution, kind="stable")
        contributing = order[attribution[order] >= MIN_BLAME_FRACTION * attribution.max()]
        columns = dict.fromkeys(self.attribution_columns[index] for index in contributing)
        return list(columns)[:MAX_BLAMED_COLUMNS]

    @torch.inference_mode()
    @use_single_thread()
    def score_batch(self, batch: EpisodeBatch, frame_errors: np.ndarray | None = None) -> BlockScores:
        """Return the scores of the rows in the spans of `batch`. `frame_errors` is (those rows, senses)."""
        row_count = int(np.diff(batch.spans).sum())
        state = self.create_initial_state()
        outputs: list[Tensor] = []
        first_row = 0
        for block in iterate_step_blocks(self.spec, batch, frame_errors, BLOCK_SIZE):
            state, scores = self(state, block)
            block_outputs = [scores.surprise, scores.signals, scores.stall_surprise, *scores.detector_scores]
            outputs = outputs or [values.new_empty(row_count, *values.shape[1:]) for values in block_outputs]
            for output, values in zip(outputs, block_outputs, strict=True):
                output[first_row : first_row + len(values)] = values
            first_row += len(block.is_first)
        surprise, signals, stall_surprise, *detector_outputs = outputs
        return BlockScores(surprise, signals, stall_surprise, scores.detector_scores._make(detector_outputs))
