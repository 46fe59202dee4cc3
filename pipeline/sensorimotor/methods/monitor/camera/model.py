"""The detectors of all cameras of a source, with the backbone that they were fitted with."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.features.backbone.reference import BackboneReference
from sensorimotor.methods.monitor.camera.detector import CameraDetector
from sensorimotor.methods.monitor.step_scorer import MAX_BLAMED_COLUMNS, EpisodeResult
from sensorimotor_actors.episodes import Spec

LASTING_FRAME_COUNT = 5
"""A fault is lasting if the median surprise of this many consecutive checked frames is high."""


@dataclass(frozen=True)
class CameraModel:
    """`detectors` by camera name. `has_episode_folds` is whether they were calibrated across whole episodes."""

    backbone: BackboneReference
    detectors: dict[str, CameraDetector]
    has_episode_folds: bool

    def revise_verdict(
        self, result: EpisodeResult, spec: Spec, surprise: np.ndarray, threshold: float
    ) -> EpisodeResult:
        """Return an episode's `result`, made anomalous if its camera `surprise` (steps, senses) has a lasting fault."""
        excesses = [_compute_lasting_surprise(values[~np.isnan(values)]) - threshold for values in surprise.T]
        cameras = [spec.senses[index].name for index in np.argsort(excesses)[::-1] if excesses[index] > 0]
        if not cameras:
            return result
        blame = list(dict.fromkeys([*cameras, *result.blame]))[:MAX_BLAMED_COLUMNS]
        reason = f"Consecutive frames are unlike any in training: {', '.join(cameras)}."
        score = max(result.score, 0) + threshold + max(excesses)
        if result.status == "uncertain" and not self.has_episode_folds:
            return EpisodeResult(score, "uncertain", blame, f"{reason} {result.reason}")
        return EpisodeResult(score, "anomalous", blame, reason)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "backbone": self.backbone.model_dump(),
            "detectors": {name: detector.to_dict() for name, detector in self.detectors.items()},
            "has_episode_folds": self.has_episode_folds,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the model whose stored form is `stored`."""
        detectors = {name: CameraDetector.from_dict(detector) for name, detector in stored["detectors"].items()}
        return cls(BackboneReference.model_validate(stored["backbone"]), detectors, stored["has_episode_folds"])


def hold_camera_surprise(batch: EpisodeBatch) -> np.ndarray:
    """Return the (rows in spans, senses) camera surprise of `batch`. Unchecked frames repeat the last checked one."""
    assert batch.camera_surprise is not None
    surprise = batch.camera_surprise[batch.get_row_indices()]
    is_source = ~np.isnan(surprise) | batch.get_start_mask()[:, None]
    source_rows = np.maximum.accumulate(np.arange(len(surprise))[:, None] * is_source)
    is_present = batch.presence_mask[batch.get_row_indices()]
    return np.where(is_present, np.take_along_axis(surprise, source_rows, axis=0), np.nan)


def _compute_lasting_surprise(surprise: np.ndarray) -> float:
    """Return the highest running median of `surprise` (frames,), less a Bonferroni correction for its length."""
    if not len(surprise):
        return 0.0
    windows = np.lib.stride_tricks.sliding_window_view(surprise, min(LASTING_FRAME_COUNT, len(surprise)))
    return float(np.median(windows, axis=1).max()) - math.log10(len(surprise) / windows.shape[1])
