"""A test of a world model's error in predicting a frame, which detects a visual event within one step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from sensorimotor.features.signal_extraction import FRAME_ERROR_NAME
from sensorimotor.features.signal_info import SignalInfo

LOGISTIC_SLOPE = math.pi / math.sqrt(3)
"""A standardized log error is modeled by the logistic distribution of unit variance, which has this slope."""
STRONG_SURPRISE = 3.0
WEAK_EVIDENCE_SLOPE = 4.0
"""The detector's averages outlast a brief event, so below STRONG_SURPRISE its surprise falls this much faster."""


class FrameErrorTest:
    """Scores those of `signal_infos` that are frame errors. Without any, it changes nothing."""

    def __init__(self, signal_infos: Sequence[SignalInfo]) -> None:
        is_frame_error = [info.role == "camera" and info.label.endswith(FRAME_ERROR_NAME) for info in signal_infos]
        self._is_frame_error = torch.tensor(is_frame_error)
        self._has_frame_errors = any(is_frame_error)

    def compute_surprises(self, signals: Tensor) -> Tensor:
        """Return the surprise of each of `signals` (rows, n), which is 0 unless it is a recorded frame error."""
        surprises = functional.softplus(LOGISTIC_SLOPE * signals) / math.log(10)
        return torch.where(self._is_frame_error & ~signals.isnan(), surprises, 0.0)

    def combine_surprises(self, detector_surprise: Tensor, signals: Tensor) -> Tensor:
        """Return the surprise (rows,) from both `detector_surprise` (rows,) and the frame errors in `signals`."""
        if not self._has_frame_errors:
            return detector_surprise
        weakened_surprise = STRONG_SURPRISE + WEAK_EVIDENCE_SLOPE * (detector_surprise - STRONG_SURPRISE)
        return self.compute_surprises(signals).amax(-1).maximum(detector_surprise.minimum(weakened_surprise))
