"""The anomaly scorer that a run fits: signals, a statistical detector, and a check for dead and frozen sensors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets import range_check
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.features.signal_extraction import SignalExtractor, StepBlock
from sensorimotor.features.signal_info import get_role_mask
from sensorimotor.methods.monitor.anomaly.detector import AnomalyDetector
from sensorimotor.methods.monitor.anomaly.episodes import EpisodeModel, EpisodeVerdict
from sensorimotor.methods.monitor.frame_errors import FrameErrorTest
from sensorimotor.methods.monitor.sensor_health import SensorHealth, has_long_or_final_stall
from sensorimotor.methods.monitor.step_scorer import MAX_BLAMED_COLUMNS, BlockScores, EpisodeResult, StepScorer
from sensorimotor_actors.episodes import Spec

STALL_ATTRIBUTION_WEIGHT = 10
"""A stalled sensor also disturbs the predictions of the others, so it is blamed before them."""
IMAGE_STATISTICS_DISCOUNT = 2 / 3
"""Image statistics also change from place to place. Beside a backbone, they need three times the surprise."""


class AnomalyScorer(StepScorer):
    """Scores the signals of `extractor` with `detector`, whole episodes with `episode_model`, stalls with `health`."""

    def __init__(
        self, extractor: SignalExtractor, health: SensorHealth, detector: AnomalyDetector, episode_model: EpisodeModel
    ) -> None:
        super().__init__()
        self.extractor = extractor
        self.health = health
        self.detector = detector
        self.episode_model = episode_model
        self.spec = extractor.spec
        self.input_statistics = extractor.input_statistics
        self.signal_infos = extractor.signal_infos
        self.attribution_columns = [*(info.column for info in self.signal_infos), *health.channel_names]
        self.attribution_columns += [sense.name for sense in self.spec.senses if sense.kind == "image"]
        self.uses_frame_errors = extractor.uses_frame_errors
        self.frame_error_test = FrameErrorTest(self.signal_infos)
        self._extractor_state_length = len(extractor.create_initial_state())
        self._detector_state_type = type(detector.create_initial_state())

    def create_initial_state(self) -> list[Tensor]:
        modules = (self.extractor, self.detector, self.health)
        return [tensor for module in modules for tensor in module.create_initial_state()]

    def forward(self, state: Sequence[Tensor], block: StepBlock) -> tuple[list[Tensor], BlockScores]:
        detector_start = self._extractor_state_length
        health_start = detector_start + len(self._detector_state_type._fields)
        extractor_state, signals = self.extractor(state[:detector_start], block)
        detector_state = self._detector_state_type(*state[detector_start:health_start])
        detector_state, detector_scores = self.detector(detector_state, signals, block.is_first)
        health_state, stall_surprise = self.health(state[health_start:], block)
        surprise = self.combine_surprises(detector_scores.surprise, signals, stall_surprise)
        next_state = [*extractor_state, *detector_state, *health_state]
        return next_state, BlockScores(surprise, signals, stall_surprise, detector_scores)

    def extract_action_signals(self, actions: Tensor) -> Tensor:
        return self.extractor.extract_action_signals(actions)

    def compute_attribution(self, scores: BlockScores) -> np.ndarray:
        attribution = scores.detector_scores.attribution
        relative_attribution = attribution / attribution.amax(-1, keepdim=True).clamp(min=1e-12)
        signal_totals = scores.detector_scores.surprise @ relative_attribution
        frame_surprises = self.frame_error_test.compute_surprises(scores.signals)
        is_decisive = frame_surprises > scores.detector_scores.surprise[:, None]
        signal_totals = signal_totals + (frame_surprises * is_decisive).sum(0)
        stall_totals = STALL_ATTRIBUTION_WEIGHT * scores.stall_surprise.sum(0)
        camera_totals = torch.zeros(len(self.spec.senses))
        if scores.camera_surprise is not None:
            camera_totals = scores.camera_surprise.where(scores.camera_surprise >= scores.surprise[:, None], 0).sum(0)
        is_camera = torch.tensor([sense.kind == "image" for sense in self.spec.senses])
        return torch.cat([signal_totals, stall_totals, camera_totals[is_camera]]).numpy()

    def add_camera_surprise(self, scores: BlockScores, camera_surprise: np.ndarray) -> BlockScores:
        """Return `scores` combined with a camera model's `camera_surprise` (rows, senses), which is NaN if unchecked.

        Where a camera is checked, the part of the detector's surprise that comes from its signals is discounted.
        """
        cameras = torch.from_numpy(camera_surprise)
        sense_indices = {sense.name: index for index, sense in enumerate(self.spec.senses)}
        signal_senses = [sense_indices[info.sense_name] if info.role == "camera" else 0 for info in self.signal_infos]
        is_checked = ~cameras.isnan()[:, signal_senses] & torch.from_numpy(get_role_mask(self.signal_infos, "camera"))
        attribution = scores.detector_scores.attribution
        checked_fraction = (attribution * is_checked).sum(-1) / attribution.sum(-1).clamp(min=1e-12)
        detector_surprise = scores.detector_scores.surprise * (1 - IMAGE_STATISTICS_DISCOUNT * checked_fraction)
        surprise = self.combine_surprises(detector_surprise, scores.signals, scores.stall_surprise)
        return scores._replace(surprise=surprise.maximum(cameras.nan_to_num().amax(-1)), camera_surprise=cameras)

    def combine_surprises(self, detector_surprise: Tensor, signals: Tensor, stall_surprise: Tensor) -> Tensor:
        """Return each step's surprise (rows,), from the detector's, the frame errors in `signals` and the stalls."""
        return self.frame_error_test.combine_surprises(detector_surprise, signals).maximum(stall_surprise.amax(-1))

    def classify_episode(
        self, scores: BlockScores, false_alarm_rate: float, detector_result: EpisodeResult | None = None
    ) -> EpisodeResult:
        if detector_result is None:
            detector_scores = scores.detector_scores._make(values.numpy() for values in scores.detector_scores)
            verdict = self.episode_model.score_episode(scores.signals.numpy(), detector_scores, false_alarm_rate)
            detector_result = self.describe_verdict(verdict)
        stall_totals = scores.stall_surprise.sum(0).numpy()
        if not stall_totals.any():
            return detector_result
        channels = np.argsort(-stall_totals, kind="stable")[: np.count_nonzero(stall_totals)]
        stalled_columns = [self.health.channel_names[channel] for channel in channels[:MAX_BLAMED_COLUMNS]]
        blame = list(dict.fromkeys([*stalled_columns, *detector_result.blame]))[:MAX_BLAMED_COLUMNS]
        reason = f"A sensor was missing or unchanged for far longer than in training: {', '.join(stalled_columns)}."
        score = detector_result.score + float(scores.stall_surprise.max())
        is_undertrained = self.episode_model.required_step_count > self.episode_model.training_step_count
        if (
            is_undertrained
            and detector_result.status == "uncertain"
            and not has_long_or_final_stall(scores.stall_surprise)
        ):
            # A short training log may lack the brief stalls that are normal for this robot.
            return EpisodeResult(score, "uncertain", blame, f"{reason} {detector_result.reason}")
        return EpisodeResult(score, "anomalous", blame, reason)

    def describe_verdict(self, verdict: EpisodeVerdict) -> EpisodeResult:
        """Return the detector's `verdict` with its attribution as column names. A normal episode blames none."""
        blame = [] if verdict.status == "normal" else self.rank_contributing_columns(np.asarray(verdict.attribution))
        return EpisodeResult(float(verdict.score), verdict.status, blame, verdict.reason)

    def count_far_values(self, batch: EpisodeBatch) -> Counter[str]:
        transformed_columns = self.extractor.list_transformed_columns()
        return range_check.count_far_values(self.spec, self.input_statistics, batch, transformed_columns)

    def to_dict(self) -> dict[str, Any]:
        return {
            "signals": self.extractor.to_dict(),
            "sensor_health": self.health.to_dict(),
            "detector": self.detector.to_dict(),
            "episode_model": self.episode_model.to_dict(),
        }

    @classmethod
    def from_dict(cls, spec: Spec, stored: dict[str, Any]) -> Self:
        """Return the scorer for `spec` whose stored form is `stored`."""
        return cls(
            SignalExtractor.from_dict(spec, stored["signals"]),
            SensorHealth.from_dict(spec, stored["sensor_health"]),
            AnomalyDetector.from_dict(stored["detector"]),
            EpisodeModel.from_dict(stored["episode_model"]),
        )
