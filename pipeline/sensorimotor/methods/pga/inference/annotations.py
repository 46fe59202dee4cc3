"""The per-step outputs of a trained PGA."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Annotations:
    """A model's outputs for each step. All except `concept` depend only on that step and on earlier ones.

    Attributes:
        z: (steps, latent), the state of the first level.
        s: (steps, latent), the predicted discounted sum of the future changes of Z.
        surprise: (steps,), the anomaly score.
        predicted_action: (steps, components), or (steps,) indices of discrete actions.
        concept: (steps,), the index of each step's behavior.
        alarm: (steps,), true where `surprise` exceeds the threshold. It is None for a model that has no threshold.
    """

    z: np.ndarray
    s: np.ndarray
    surprise: np.ndarray
    predicted_action: np.ndarray
    concept: np.ndarray
    alarm: np.ndarray | None
