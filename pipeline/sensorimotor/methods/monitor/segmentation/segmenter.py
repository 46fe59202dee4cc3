"""The segmenter: a sticky hidden Markov model that assigns a concept to each step of a log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.methods.monitor.segmentation.descriptions import describe_concepts
from sensorimotor.methods.monitor.segmentation.gaussians import Gaussians, decode_steps
from sensorimotor.methods.monitor.segmentation.search import search_time_scales
from sensorimotor.methods.monitor.segmentation.step_features import (
    FeatureTransform,
    center_signals,
    fit_feature_transform,
)


@dataclass(frozen=True)
class Segmenter:
    """Labels each step from the steps before and after it in the same episode.

    Attributes:
        transform: the mapping from signals to features.
        states: the emission distribution of each concept, the most frequent in training first.
        switch_cost: the cost in nats of a change of concept. It equals the time scale in steps.
        descriptions: a text description of each concept.
        distinctive_signals: the indices of the signals that distinguish each concept, the most distinctive first.
    """

    transform: FeatureTransform
    states: Gaussians
    switch_cost: int
    descriptions: list[str]
    distinctive_signals: list[list[int]]

    def label_steps(self, signals: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        """Return the concept of each row of the (steps, signals) `signals`. `is_first` marks the episode starts."""
        features = self.transform.compute_features(signals, is_first)
        return decode_steps(self.states, features, is_first, self.switch_cost)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. Its keys are part of the format of saved models."""
        return {
            "signal_means": self.transform.signal_means.tolist(),
            "projection": self.transform.projection.tolist(),
            "difference_stds": self.transform.difference_stds.tolist(),
            "state_means": self.states.means.tolist(),
            "state_covariances": self.states.covariances.tolist(),
            "switch_cost": self.switch_cost,
            "descriptions": self.descriptions,
            "distinctive_signals": self.distinctive_signals,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the segmenter whose stored form is `stored`."""
        transform = FeatureTransform(
            np.array(stored["signal_means"]), np.array(stored["projection"]), np.array(stored["difference_stds"])
        )
        states = Gaussians(np.array(stored["state_means"]), np.array(stored["state_covariances"]))
        return cls(transform, states, stored["switch_cost"], stored["descriptions"], stored["distinctive_signals"])


def fit_segmenter(
    signals: np.ndarray, is_first: np.ndarray, signal_infos: Sequence[SignalInfo], concept_count: int | None
) -> Segmenter:
    """Return a segmenter fitted to the (steps, signals) `signals`, in which NaN is a missing value.

    `is_first` marks the first step of each episode. Without a `concept_count`, the data decide the number of concepts.
    """
    # The matrices are small, so more threads only add overhead.
    with threadpool_limits(1):
        transform = fit_feature_transform(signals, is_first, signal_infos)
        features = transform.compute_features(signals, is_first)
        candidate = search_time_scales(features, is_first, concept_count)
        states = candidate.estimate_gaussians()
        switch_cost = candidate.blocks.window_length
        labels = decode_steps(states, features, is_first, switch_cost)

    step_counts = np.bincount(labels)
    states_by_frequency = np.argsort(-step_counts, kind="stable")
    concepts = np.argsort(states_by_frequency)[labels]
    states = states.select_states(states_by_frequency[: np.count_nonzero(step_counts)])
    centered = center_signals(signals, transform.signal_means, is_first)
    descriptions, distinctive_signals = describe_concepts(centered, transform.signal_means, concepts, signal_infos)
    return Segmenter(transform, states, switch_cost, descriptions, distinctive_signals)
