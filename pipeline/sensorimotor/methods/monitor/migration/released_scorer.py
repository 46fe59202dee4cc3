"""The signals and the episode verdict of PGA format 2, and the reader of its monitors."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.datasets import range_check
from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.datasets.episode_batch import EpisodeBatch, list_component_names
from sensorimotor.datasets.normalization import ContinuousActionNormalizer, Normalizer, VectorNormalizer
from sensorimotor.features.signal_extraction import StepBlock, describe_discrete_actions
from sensorimotor.features.signal_info import SignalInfo, get_role_mask
from sensorimotor.features.vector_signals import VectorSignals
from sensorimotor.methods.monitor.migration.released_detector import ReleasedDetector, ReleasedState
from sensorimotor.methods.monitor.migration.released_segmenter import load_released_segmenter
from sensorimotor.methods.monitor.step_scorer import BlockScores, EpisodeResult, StepScorer
from sensorimotor.methods.monitor.trained import TrainedMonitor
from sensorimotor_actors.episodes import Spec

DETECTOR_KEY = "monitor"
"""The entry of a PGA's readout that holds a detector of format 2."""
SECTOR_COUNT = 32
MAX_SCAN_WIDTH = 48
MAX_VECTOR_WIDTH = 256
MAX_DISCRETE_ACTION_SIGNALS = 48
PIXEL_STD = 0.1
MIN_FRAME_ERROR = 1e-4
MIN_SIGNIFICANT_PEAK = 4
MAX_SIGNIFICANT_PEAK = 6
CHANCE_FACTOR = 3
CHANCE_STEPS = 50
"""A normal episode may have `CHANCE_FACTOR` times the expected number of flagged steps, and this many more."""


def load_released_monitor(spec: Spec, statistics: DatasetStatistics, stored: dict[str, Any]) -> TrainedMonitor:
    """Return the monitor of a PGA with `spec` and `statistics`, from its `stored` readout."""
    detector = stored["scorer"][DETECTOR_KEY] if "scorer" in stored else stored[DETECTOR_KEY]
    scorer = ReleasedScorer(spec, statistics, ReleasedDetector(detector))
    segments_latents = bool(get_role_mask(scorer.signal_infos, "camera").all())
    segmenter = load_released_segmenter(stored["segmenter"])
    return TrainedMonitor(scorer, segmenter, stored["false_alarm_rate"], segments_latents)


def is_released_monitor(stored: dict[str, Any]) -> bool:
    """Return whether the `stored` readout has a detector of format 2, as released or as saved again since."""
    return DETECTOR_KEY in stored.get("scorer", stored)


class ReleasedScorer(StepScorer):
    """Scores steps as release 0.5.0 did. A camera gives its brightness, its contrast and the PGA's frame error."""

    def __init__(self, spec: Spec, statistics: DatasetStatistics, detector: ReleasedDetector) -> None:
        super().__init__()
        self.spec = spec
        self.input_statistics = statistics
        self.detector = detector
        self.uses_frame_errors = spec.has_images
        normalizer = Normalizer(spec, statistics)
        self.action_normalizer = normalizer.action
        self.vector_signals = nn.ModuleDict()
        self.signal_infos = []
        for index, (sense, sense_normalizer) in enumerate(zip(spec.senses, normalizer.observations, strict=True)):
            if not isinstance(sense_normalizer, VectorNormalizer):
                self.signal_infos += _describe_camera(sense.name)
                continue
            is_wide = sense_normalizer.size > (MAX_SCAN_WIDTH if sense.is_scan else MAX_VECTOR_WIDTH)
            names = list_component_names(sense)
            sector_count = SECTOR_COUNT if is_wide else 0
            signals = VectorSignals(
                sense.name, names, sense_normalizer, statistics.senses[sense.name], "sense", sector_count
            )
            self.vector_signals[str(index)] = signals
            self.signal_infos += signals.signal_infos

        if isinstance(normalizer.action, ContinuousActionNormalizer):
            assert statistics.action
            signals = VectorSignals("action", spec.action.names, normalizer.action.vector, statistics.action, "action")
            self.signal_infos += signals.signal_infos
        elif normalizer.action.size <= MAX_DISCRETE_ACTION_SIGNALS:
            self.signal_infos += describe_discrete_actions(spec.action.names)
        self.attribution_columns = [info.column for info in self.signal_infos]

    def create_initial_state(self) -> list[Tensor]:
        return list(self.detector.create_initial_state())

    def forward(self, state: Sequence[Tensor], block: StepBlock) -> tuple[list[Tensor], BlockScores]:
        groups = []
        for index, values in enumerate(block.observations):
            if str(index) in self.vector_signals:
                sense_signals = self.vector_signals[str(index)](values)
            else:
                sense_signals = _compute_camera_signals(values, block.frame_errors[:, index])
            groups.append(sense_signals.where(block.presence_mask[:, index, None], torch.nan))
        signals = torch.cat([*groups, self.extract_action_signals(block.actions)], -1)
        next_state, scores = self.detector(ReleasedState(*state), signals, block.is_first)
        return list(next_state), BlockScores(scores.surprise, signals, signals[:, :0], scores)

    def extract_action_signals(self, actions: Tensor) -> Tensor:
        encoded = self.action_normalizer.encode(actions)
        if isinstance(self.action_normalizer, ContinuousActionNormalizer):
            return encoded @ self.action_normalizer.unwhitening
        return encoded if self.action_normalizer.size <= MAX_DISCRETE_ACTION_SIGNALS else encoded[:, :0]

    def compute_attribution(self, scores: BlockScores) -> np.ndarray:
        return scores.detector_scores.attribution.sum(0).numpy()

    def classify_episode(
        self, scores: BlockScores, false_alarm_rate: float, detector_result: EpisodeResult | None = None
    ) -> EpisodeResult:
        """An episode is anomalous if its peak, or its number of flagged steps, is more than chance explains."""
        surprise = scores.surprise.numpy()
        is_flagged = surprise > -math.log10(false_alarm_rate)
        peak = float(surprise.max())
        significant_peak = np.clip(math.log10(10 * len(surprise)), MIN_SIGNIFICANT_PEAK, MAX_SIGNIFICANT_PEAK)
        chance_count = CHANCE_FACTOR * false_alarm_rate * len(surprise) + CHANCE_STEPS
        reason = f"The highest surprise is {peak:.1f}, and {is_flagged.mean():.1%} of the steps are flagged."
        if not is_flagged.any() or (peak <= significant_peak and is_flagged.sum() <= chance_count):
            return EpisodeResult(peak, "normal", [], reason)
        blame = self.rank_contributing_columns(self.compute_attribution(scores.select_rows(is_flagged)))
        return EpisodeResult(peak, "anomalous", blame, reason)

    def count_far_values(self, batch: EpisodeBatch) -> Counter[str]:
        return range_check.count_far_values(self.spec, self.input_statistics, batch)

    def to_dict(self) -> dict[str, Any]:
        return {DETECTOR_KEY: self.detector.to_dict()}


def _compute_camera_signals(frames: Tensor, frame_errors: Tensor) -> Tensor:
    """Return the (rows, 3) brightness, contrast and log prediction error of uint8 `frames`."""
    pixels = frames.flatten(1).float() / 255
    brightness = pixels.mean(1)
    contrast = (pixels - brightness[:, None]).abs().mean(1)
    return torch.stack([brightness / PIXEL_STD, contrast / PIXEL_STD, (frame_errors + MIN_FRAME_ERROR).log()], -1)


def _describe_camera(name: str) -> list[SignalInfo]:
    return [
        SignalInfo(name, f"{name}: brightness", "camera", name, std=PIXEL_STD),
        SignalInfo(name, f"{name}: contrast", "camera", name, std=PIXEL_STD),
        SignalInfo(name, f"{name}: log prediction error", "camera", name),
    ]
