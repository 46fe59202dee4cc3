"""A trained monitor as users call it: numpy in and out, in the source's own units, with no Ray."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.methods.monitor import onnx_export
from sensorimotor.methods.monitor.anomaly_scorer import AnomalyScorer
from sensorimotor.methods.monitor.behavior_signals import get_behavior_mask, select_behavior_signals
from sensorimotor.methods.monitor.camera.model import CameraModel, hold_camera_surprise
from sensorimotor.methods.monitor.camera.stream import CameraStream
from sensorimotor.methods.monitor.results import CrossValidatedScores, ScoredEpisode, find_alarms, list_span_slices
from sensorimotor.methods.monitor.segmentation.segmenter import Segmenter
from sensorimotor.methods.monitor.step_scorer import BlockScores, StepScorer
from sensorimotor.methods.monitor.streaming import StreamingDetector
from sensorimotor_actors.atomic_files import write_atomically
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

FORMAT_KEY = "monitor_format"
"""The entry that marks an archive as a monitor, and holds the version of its format."""
FORMAT_VERSION = 1


@dataclass(frozen=True)
class WorldModelFeatures:
    """What a world model adds for cameras: (rows, senses) squared errors in predicting each frame, and (rows, n) Z."""

    frame_errors: np.ndarray
    latents: np.ndarray


@dataclass(frozen=True)
class MonitorAnnotations:
    """The `surprise`, `alarm` and `concept` of each step of an episode, each of shape (steps,)."""

    surprise: np.ndarray
    alarm: np.ndarray
    concept: np.ndarray


class TrainedMonitor:
    """Anomaly detection and segmentation, fitted by a run of the `monitor` method. `Run.model()` returns one.

    Attributes:
        spec: the senses and the action that the monitor reads.
        false_alarm_rate: the fraction of normal steps that may be flagged.
        cameras: the model of the cameras' embeddings, or None if there is no backbone.
    """

    def __init__(
        self,
        scorer: StepScorer,
        segmenter: Segmenter,
        false_alarm_rate: float,
        segments_latents: bool = False,
        cameras: CameraModel | None = None,
    ) -> None:
        """With `segments_latents`, `segmenter` reads a world model's Z, because the source has only cameras."""
        self.spec = scorer.spec
        self.scorer = scorer.eval()
        self.segmenter = segmenter
        self.false_alarm_rate = false_alarm_rate
        self.segments_latents = segments_latents
        self.cameras = cameras

    @property
    def threshold(self) -> float:
        """The surprise above which a step is flagged."""
        return -math.log10(self.false_alarm_rate)

    @property
    def concept_descriptions(self) -> Sequence[str]:
        """The description of each concept, by its number."""
        return self.segmenter.descriptions

    def encode(self, observations: Observation, actions: Any = None) -> MonitorAnnotations:
        """Return the annotations of one episode, in which `actions[t]` is taken after `observations[t]`."""
        return self.annotate_episodes(self.parse_episode(observations, actions))

    def monitor(self, false_alarm_rate: float | None = None) -> StreamingDetector:
        """Return a callable that scores one step at a time. The default `false_alarm_rate` is that of the run."""
        return StreamingDetector(self.scorer, self.with_false_alarm_rate(false_alarm_rate).threshold, self.cameras)

    def save(self, path: str | Path) -> None:
        """Write the monitor to the file `path`, which `TrainedMonitor.load` reads."""
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the monitor that `save` wrote to `path`."""
        return cls.from_bytes(Path(path).read_bytes())

    def export(self, path: str | Path) -> None:
        """Write one step of the anomaly score to `path`, as an ONNX file. It does not contain the backbone."""
        write_atomically(path, self.to_onnx())

    def parse_episode(self, observations: Observation, actions: Any) -> EpisodeBatch:
        """Return one episode as a batch, with the camera model's score of every frame."""
        batch = user_inputs.parse_episode(self.spec, observations, actions)
        if self.cameras is None:
            return batch
        return replace(batch, camera_surprise=CameraStream(self.cameras, self.spec).score_observations(observations))

    def annotate_episodes(self, batch: EpisodeBatch, features: WorldModelFeatures | None = None) -> MonitorAnnotations:
        """Return the annotations of the rows in the spans of `batch`."""
        scores = self.score_steps(batch, features)
        surprise = scores.surprise.numpy()
        return MonitorAnnotations(surprise, surprise > self.threshold, self._label_concepts(batch, scores, features))

    def score_steps(self, batch: EpisodeBatch, features: WorldModelFeatures | None = None) -> BlockScores:
        """Return the scores of the rows in the spans of `batch`."""
        scores = self.scorer.score_batch(batch, features.frame_errors if features else None)
        if batch.camera_surprise is None:
            return scores
        assert isinstance(self.scorer, AnomalyScorer)
        return self.scorer.add_camera_surprise(scores, hold_camera_surprise(batch))

    @torch.inference_mode()
    def score_episodes(
        self,
        batch: EpisodeBatch,
        training_scores: Mapping[int, CrossValidatedScores] | None = None,
        features: WorldModelFeatures | None = None,
    ) -> list[ScoredEpisode]:
        """Return the result of each span of `batch`. `training_scores` replaces the detector's, by span index."""
        batch_scores = self.score_steps(batch, features)
        concepts = self._label_concepts(batch, batch_scores, features)
        episodes = []
        for span_index, rows in enumerate(list_span_slices(batch)):
            scores = batch_scores.select_rows(rows)
            cross_validated = (training_scores or {}).get(span_index)
            if cross_validated:
                scores = self._replace_detector_surprise(scores, torch.from_numpy(cross_validated.surprise))
            surprise = scores.surprise.numpy()
            is_flagged = surprise > self.threshold
            detector_result = cross_validated.result if cross_validated else None
            result = self.scorer.classify_episode(scores, self.false_alarm_rate, detector_result)
            if self.cameras and batch.camera_surprise is not None:
                camera_surprise = batch.camera_surprise[slice(*batch.spans[span_index])]
                result = self.cameras.revise_verdict(result, self.spec, camera_surprise, self.threshold)
            columns = {"surprise": surprise, "concept": concepts[rows], "alarm": is_flagged}
            episodes.append(ScoredEpisode(columns, find_alarms(self.scorer, scores, is_flagged), result, scores))
        return episodes

    def list_distinctive_signals(self, concept: int) -> list[int]:
        """Return the indices of the signals that distinguish `concept`, the clearest first."""
        if self.segments_latents:
            return []
        signal_indices = np.flatnonzero(get_behavior_mask(self.scorer.signal_infos))
        return signal_indices[self.segmenter.distinctive_signals[concept]].tolist()

    def count_far_values(self, batch: EpisodeBatch) -> Counter[str]:
        """Count, by column name, the values of `batch` that lie far outside the training range."""
        return self.scorer.count_far_values(batch)

    def with_false_alarm_rate(self, false_alarm_rate: float | None) -> Self:
        """Return the same monitor with another `false_alarm_rate`, or unchanged if that is None."""
        if false_alarm_rate is None:
            return self
        if not 0 < false_alarm_rate < 1:
            raise InputError(f"false_alarm_rate must be between 0 and 1, not {false_alarm_rate}")
        return type(self)(self.scorer, self.segmenter, false_alarm_rate, self.segments_latents, self.cameras)

    def to_onnx(self) -> bytes:
        """Return the contents of the file that `export` writes."""
        return onnx_export.export_scorer(self.scorer, self.threshold)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, without the spec. A PGA's file holds this too."""
        return {
            "scorer": self.scorer.to_dict(),
            "segmenter": self.segmenter.to_dict(),
            "false_alarm_rate": self.false_alarm_rate,
            "segments_latents": self.segments_latents,
            "cameras": self.cameras.to_dict() if self.cameras else None,
        }

    @classmethod
    def from_dict(cls, spec: Spec, stored: dict[str, Any]) -> Self:
        """Return the monitor for `spec` whose stored form is `stored`."""
        scorer = AnomalyScorer.from_dict(spec, stored["scorer"])
        segmenter = Segmenter.from_dict(stored["segmenter"])
        cameras = CameraModel.from_dict(stored["cameras"]) if stored["cameras"] else None
        return cls(scorer, segmenter, stored["false_alarm_rate"], stored["segments_latents"], cameras)

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes."""
        return serialize_archive({FORMAT_KEY: FORMAT_VERSION, "spec": self.spec.model_dump_json(), **self.to_dict()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the monitor whose file holds `data`."""
        stored = deserialize_archive(data)
        if FORMAT_KEY not in stored:
            raise InputError("this file is not a saved monitor; if it is a PGA, open it with TrainedPga.load")
        if stored[FORMAT_KEY] > FORMAT_VERSION:
            raise InputError(
                f"this monitor has format {stored[FORMAT_KEY]}, but this release reads up to format {FORMAT_VERSION}; "
                "upgrade sensorimotor"
            )
        return cls.from_dict(Spec.model_validate_json(stored["spec"]), stored)

    def _replace_detector_surprise(self, scores: BlockScores, detector_surprise: torch.Tensor) -> BlockScores:
        """Return `scores` as they are if the detector's surprise (rows,) is `detector_surprise`."""
        assert isinstance(self.scorer, AnomalyScorer)
        scores = scores._replace(
            surprise=self.scorer.combine_surprises(detector_surprise, scores.signals, scores.stall_surprise),
            detector_scores=scores.detector_scores._replace(surprise=detector_surprise),
        )
        if scores.camera_surprise is None:
            return scores
        return self.scorer.add_camera_surprise(scores, scores.camera_surprise.numpy())

    def _label_concepts(
        self, batch: EpisodeBatch, scores: BlockScores, features: WorldModelFeatures | None
    ) -> np.ndarray:
        """Return the concept of each row in the spans of `batch`."""
        if self.segments_latents:
            assert features
            return self.segmenter.label_steps(features.latents, batch.get_start_mask())
        signals = select_behavior_signals(self.scorer, batch, scores.signals.numpy())
        return self.segmenter.label_steps(signals, batch.get_start_mask())


def load_monitor(data: bytes) -> TrainedMonitor:
    """Return the monitor whose file holds `data`. Unlike a method, this function can be imported lazily."""
    return TrainedMonitor.from_bytes(data)
