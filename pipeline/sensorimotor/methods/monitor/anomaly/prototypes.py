"""Kernel regression on prototypes: what each signal reads, and how much it varies, in similar training situations.

A prototype is a k-means centroid of training contexts. Unlike a one-step predictor, this one does not follow a lasting
fault, because it only returns values that occurred in training.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sensorimotor.methods.monitor.anomaly.buffers import BufferModule
from sensorimotor.methods.monitor.anomaly.folds import average_leave_one_out
from sensorimotor.methods.monitor.anomaly.history import History
from sensorimotor.methods.monitor.anomaly.scans import MIN_LOG_WEIGHT

PROTOTYPES_PER_FOLD = 128
KMEANS_ITERATION_COUNT = 2
RELATIVE_BANDWIDTH = 0.15
"""A prototype's weight falls by a factor of e when its squared distance exceeds the smallest by this fraction."""
MIN_SQUARED_DISTANCE = 1e-2
MIN_SCALE = 1e-3
LOCAL_SCALE_FLOOR = 0.3
"""A local scale is at least this fraction of the signal's mean absolute residual."""


class PrototypeEstimate(NamedTuple):
    """The kernel regression's output for a block of rows."""

    values: Tensor  # (rows, n)
    scales: Tensor  # (rows, n): the typical absolute residual
    log_distances: Tensor  # (rows,): of the squared distance to the nearest prototype


class PrototypePredictor(BufferModule):
    """Estimates the signals from the prototypes that are nearest to each row's context."""

    STORED_KEYS = {"contexts": "contexts", "values": "values", "log_scales": "log_scales"}
    contexts: Tensor  # (prototypes, context rows, n)
    values: Tensor  # (prototypes, n)
    log_scales: Tensor  # (prototypes, n)

    def forward(self, history: History) -> PrototypeEstimate:
        """Return the estimate for each row. Distances count only the signals that are available."""
        queries = history.context.flatten(1)
        inputs = torch.cat([queries, history.is_available], 1)
        coefficients = torch.cat([2 * self.contexts.flatten(1), -self.contexts.square().sum(1)], 1)
        similarities = inputs @ coefficients.T
        max_similarities = similarities.amax(1, keepdim=True)
        nearest_distances = (queries.square().sum(1, keepdim=True) - max_similarities).clamp(min=MIN_SQUARED_DISTANCE)
        # In-place operations halve the time, because this is the largest array in the detector.
        weights = similarities.sub_(max_similarities).mul_(1 / (RELATIVE_BANDWIDTH * nearest_distances))
        weights = weights.clamp_(min=MIN_LOG_WEIGHT).exp_()
        outputs = weights @ torch.cat([self.values, self.log_scales], 1) / weights.sum(1, keepdim=True)
        values, log_scales = outputs.chunk(2, 1)
        return PrototypeEstimate(values, log_scales.exp(), nearest_distances[:, 0].log())


def fit_prototypes(folds: list[History], generator: np.random.Generator) -> list[PrototypePredictor]:
    """Return a predictor fitted without each of the `folds`, and last one fitted on all."""
    assignments = [_cluster_contexts(fold.context.flatten(1), generator) for fold in folds]
    fold_indices = torch.cat([torch.full((int(labels.max()) + 1,), index) for index, labels in enumerate(assignments)])

    def average_clusters(fold_values: list[Tensor], fold_weights: list[Tensor]) -> Tensor:
        return torch.cat(list(map(_average_by_label, fold_values, fold_weights, assignments, strict=True)))

    availability = [fold.is_available for fold in folds]
    contexts = average_clusters([fold.context for fold in folds], [weights[:, None] for weights in availability])
    values = average_clusters([fold.values for fold in folds], availability)

    def create_predictor(excluded_fold: int, log_scales: Tensor) -> PrototypePredictor:
        mask = fold_indices != excluded_fold
        return PrototypePredictor(contexts=contexts[mask], values=values[mask], log_scales=log_scales[mask])

    errors = []
    for index, fold in enumerate(folds):
        estimate = create_predictor(index, torch.zeros_like(values))(fold)
        errors.append((fold.values - estimate.values).abs())
    mean_errors = average_leave_one_out(errors, availability)[-1].clamp(min=MIN_SCALE)
    log_errors = [(fold_errors + LOCAL_SCALE_FLOOR * mean_errors).log() for fold_errors in errors]
    log_scales = average_clusters(log_errors, availability).maximum((LOCAL_SCALE_FLOOR * mean_errors).log())
    return [create_predictor(index, log_scales) for index in range(len(folds) + 1)]


def _cluster_contexts(contexts: Tensor, generator: np.random.Generator) -> Tensor:
    """Return k-means labels (rows,) for `contexts` (rows, features), numbered from 0 with no empty cluster."""
    centroids = contexts[generator.permutation(len(contexts))[:PROTOTYPES_PER_FOLD]]
    for _ in range(KMEANS_ITERATION_COUNT):
        distances = torch.addmm(centroids.square().sum(1), contexts, centroids.T, alpha=-2)
        labels = distances.argmin(1).unique(return_inverse=True)[1]
        centroids = _average_by_label(contexts, torch.ones(len(contexts), 1), labels)
    return labels


def _average_by_label(values: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """Return the weighted mean of the rows of `values` for each label, or 0 where the weights sum to 0."""
    label_count = int(labels.max()) + 1
    totals = torch.zeros(label_count, *values.shape[1:]).index_add_(0, labels, values * weights)
    weight_totals = torch.zeros(label_count, *weights.shape[1:]).index_add_(0, labels, weights)
    return totals / weight_totals.clamp(min=1)
