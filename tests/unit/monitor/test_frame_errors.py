"""The test of a world model's frame errors."""

import math

import pytest
import torch

from sensorimotor.features.signal_extraction import FRAME_ERROR_NAME
from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.methods.monitor.frame_errors import FrameErrorTest

SPEED = SignalInfo("speed", "speed", "sense", "observation")
FRAME_ERROR = SignalInfo("camera", f"camera: {FRAME_ERROR_NAME}", "camera", "camera")


def test_one_large_frame_error_is_flagged_and_a_missing_one_is_not():
    signals = torch.tensor([[0.0, 0.0], [0.0, 4.0], [9.0, torch.nan], [0.0, 0.0]])
    detector_surprise = torch.tensor([1.0, 0.0, 0.0, 5.0])
    surprise = FrameErrorTest([SPEED, FRAME_ERROR]).combine_surprises(detector_surprise, signals)
    assert surprise[1] > 2
    assert surprise[[0, 2, 3]].tolist() == pytest.approx([math.log10(2), 0, 5])


def test_surprise_is_unchanged_without_a_frame_error():
    assert FrameErrorTest([SPEED]).combine_surprises(torch.ones(1), torch.full((1, 1), 9.0)).tolist() == [1]
