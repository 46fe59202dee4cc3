"""How accurately the PGA's state predicts a change of concept, with S and without it."""

from typing import NamedTuple

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.pga.inference.annotations import Annotations

FORECAST_STEPS = 5
MIN_CHANGE_COUNT = 30
COVARIANCE_SHRINKAGE = 0.01


class ForecastExamples(NamedTuple):
    """The inputs and the labels of the concept classifier."""

    states: np.ndarray  # (rows, 2 * latent): Z followed by S
    future_concepts: np.ndarray  # (rows,): the concept FORECAST_STEPS steps later
    is_change: np.ndarray  # (rows,): true where that differs from the current concept


def build_forecast_examples(batch: EpisodeBatch, annotations: Annotations) -> ForecastExamples:
    """Return the examples in `batch`, in which every row must be in a span, from its `annotations`."""
    rows = batch.get_row_indices(window=FORECAST_STEPS + 1)
    future_concepts = annotations.concept[rows + FORECAST_STEPS]
    states = np.hstack([annotations.z, annotations.s])[rows]
    return ForecastExamples(states, future_concepts, future_concepts != annotations.concept[rows])


def compute_forecast_metrics(training: ForecastExamples, test: ForecastExamples) -> dict[str, float]:
    """Return the accuracy of linear discriminant analysis on the `test` examples whose concept changes.

    The result is empty if there are too few changes, or if `training` has fewer than two concepts.
    """
    is_recurring = np.bincount(training.future_concepts)[training.future_concepts] > 1
    training_states = training.states[is_recurring]
    training_labels = training.future_concepts[is_recurring]
    if test.is_change.sum() < MIN_CHANGE_COUNT or len(np.unique(training_labels)) < 2:
        return {}
    test_states = test.states[test.is_change]
    test_labels = test.future_concepts[test.is_change]
    latent_size = training_states.shape[1] // 2
    metrics = {}
    for name, columns in (("concept_forecast", slice(None)), ("concept_forecast_z", slice(latent_size))):
        classifier = LinearDiscriminantAnalysis("lsqr", shrinkage=COVARIANCE_SHRINKAGE)
        classifier.fit(training_states[:, columns], training_labels)
        metrics[name] = classifier.score(test_states[:, columns], test_labels)
    return metrics
