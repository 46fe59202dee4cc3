"""The signals that segmentation reads: each step's numeric observations, and the action taken after them."""

from collections.abc import Sequence

import numpy as np
import torch

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.features.signal_info import SignalInfo, get_role_mask
from sensorimotor.methods.monitor.step_scorer import StepScorer


def get_behavior_mask(signal_infos: Sequence[SignalInfo]) -> np.ndarray:
    """Return which of `signal_infos` segmentation reads. Camera signals are read only if there are no others."""
    is_camera = get_role_mask(signal_infos, "camera")
    return is_camera if is_camera.all() else ~is_camera


@torch.inference_mode()
def select_behavior_signals(scorer: StepScorer, batch: EpisodeBatch, signals: np.ndarray) -> np.ndarray:
    """Return the signals that segmentation reads, from the (rows, signals) that `scorer` computed for `batch`.

    Each row of `signals` holds the action that led to it, which is replaced by the action that followed it.
    """
    behavior_signals = signals[:, get_behavior_mask(scorer.signal_infos)]
    action_signals = scorer.extract_action_signals(torch.from_numpy(batch.actions[batch.get_row_indices()])).numpy()
    behavior_signals[:, behavior_signals.shape[1] - action_signals.shape[1] :] = action_signals
    return behavior_signals
