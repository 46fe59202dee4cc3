"""The PGA's prediction errors one step at a time, as an input of streaming anomaly detection."""

import numpy as np

from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.model.structures import FilterState


class PredictionErrorStream:
    """An implementation of the monitor's `FrameErrorStream` protocol with the network of `runner`."""

    def __init__(self, runner: NetworkRunner) -> None:
        self._runner = runner
        self._state: FilterState | None = None

    def reset(self) -> None:
        """Clear the recurrent state, to start a new episode."""
        self._state = None

    def __call__(self, observations: list[np.ndarray], presence_mask: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the (1, observations) mean squared errors of one step, whose arrays have a leading axis of 1."""
        step_observations = [values[None] for values in observations]
        self._state, result = self._runner.advance_state(
            self._state, step_observations, presence_mask[None], actions[None]
        )
        return result.squared_errors[0]
