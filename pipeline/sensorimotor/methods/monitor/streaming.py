"""Anomaly scores one step at a time, as on a robot."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.episode_batch import get_missing_action
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.features.signal_extraction import StepBlock
from sensorimotor.methods.monitor.anomaly_scorer import AnomalyScorer
from sensorimotor.methods.monitor.camera.model import CameraModel
from sensorimotor.methods.monitor.camera.stream import CameraStream
from sensorimotor.methods.monitor.step_scorer import StepScorer
from sensorimotor_actors.errors import InputError


@dataclass(frozen=True)
class Verdict:
    """One step's `surprise`, whether it is an `alarm` and, if so, the columns to `blame`, the likeliest first."""

    surprise: float
    alarm: bool
    blame: list[str]


class FrameErrorStream(Protocol):
    """A world model that predicts each frame from the steps before it."""

    def reset(self) -> None:
        """Start a new episode."""

    def __call__(self, observations: list[np.ndarray], presence_mask: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the (1, senses) squared errors of one step. Each argument has a leading axis of length 1."""


class StreamingDetector:
    """Call it with each observation in turn and the action that led to it. Call `reset` between episodes."""

    def __init__(
        self,
        scorer: StepScorer,
        threshold: float,
        cameras: CameraModel | None = None,
        frame_errors: FrameErrorStream | None = None,
    ) -> None:
        self._scorer = scorer
        self._threshold = threshold
        self._cameras = cameras
        self._frame_errors = frame_errors
        self.reset()

    def reset(self) -> None:
        """Start a new episode."""
        self._is_first = True
        self._state = self._scorer.create_initial_state()
        self._camera_stream = CameraStream(self._cameras, self._scorer.spec) if self._cameras else None
        if self._frame_errors:
            self._frame_errors.reset()

    @torch.inference_mode()
    @use_single_thread()
    def __call__(self, observation: Observation, last_action: Any = None) -> Verdict:
        """Return the verdict on `observation`. `last_action` led to it, and is NaN if it is not known."""
        spec = self._scorer.spec
        sequence = user_inputs.wrap_as_sequence(spec, observation)
        observations, presence_mask = user_inputs.parse_observations(spec, sequence)
        actions = self._parse_last_action(last_action)
        frame_errors = np.full(presence_mask.shape, np.nan, np.float32)
        if self._frame_errors:
            frame_errors = self._frame_errors(observations, presence_mask, actions)
        block = StepBlock(
            observations=[torch.tensor(values) for values in observations],
            presence_mask=torch.tensor(presence_mask),
            actions=torch.tensor(actions),
            frame_errors=torch.tensor(frame_errors),
            is_first=torch.tensor([self._is_first]),
        )
        self._state, scores = self._scorer(self._state, block)
        self._is_first = False
        if self._camera_stream:
            assert isinstance(self._scorer, AnomalyScorer)
            scores = self._scorer.add_camera_surprise(scores, self._camera_stream.score_observations(sequence))

        surprise = scores.surprise.item()
        is_alarm = surprise > self._threshold
        blame = self._scorer.rank_contributing_columns(self._scorer.compute_attribution(scores)) if is_alarm else []
        return Verdict(surprise, is_alarm, blame)

    def _parse_last_action(self, last_action: Any) -> np.ndarray:
        """Return `last_action` with a leading axis of length 1. It may be None only at an episode's first step."""
        action = self._scorer.spec.action
        if last_action is not None:
            return user_inputs.parse_actions(action, [last_action], allow_missing=True)
        if action.names and not self._is_first:
            raise InputError(
                "after an episode's first step, give the action that led to each observation, or NaN if it is unknown"
            )
        is_discrete = action.kind == "named"
        return np.full(1 if is_discrete else (1, len(action.names)), get_missing_action(is_discrete))
