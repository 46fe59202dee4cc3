"""Multivariate EWMA control charts (Lowry et al., 1992) on the residual features.

There are three charts: a short moving average, a long one, and the short one less the episode's own baseline. The last
is blind to an offset that lasts all episode, such as the wind on a flight, so it can detect a smaller change.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sensorimotor.methods.monitor.anomaly.buffers import BufferModule
from sensorimotor.methods.monitor.anomaly.folds import sum_leave_one_out
from sensorimotor.methods.monitor.anomaly.scans import compute_ewma, compute_total_weight

TIME_CONSTANTS = (4.0, 16.0, 64.0, 256.0)
"""In steps: of the gate for the short average, of the short and long averages, and of the baseline."""
CHART_NAMES = ("short", "long", "change")
CHART_TIME_CONSTANTS = (TIME_CONSTANTS[1], TIME_CONSTANTS[2], TIME_CONSTANTS[1])
GATE_INDICES = (0, 1, 0)
MIN_SHRINKAGE = 0.02
MIN_FEATURE_VARIANCE = 0.01
MIN_FOLD_VARIANCE_FRACTION = 0.25
"""A fold's variances are at least this fraction of the final ones, so that its distances stay comparable to theirs."""
GATE_RANGE = (0.25, 0.75)
"""A gate opens as the shorter average's projection onto the chart's average grows through these fractions of it."""
MIN_STATISTIC = 1e-2
COVARIANCE_STRIDE = 3


class ChartStatistics(NamedTuple):
    """The charts' output for a block of rows. A group is one of the first three features, joined to the last."""

    log_distances: Tensor  # (rows, charts, groups, 2): the squared distance of all signals, and of the worst one
    contributions: Tensor  # (rows, n): how far the distances would fall if each signal were corrected


class ControlCharts(BufferModule):
    """Measures the Mahalanobis distance of the features' moving averages from zero."""

    STORED_KEYS = {"precisions": "precisions", "mean_distances": "mean_distances", "max_age": "max_age"}
    precisions: Tensor  # (charts, groups, 2n, 2n)
    mean_distances: Tensor  # (charts, groups)
    max_age: Tensor  # (): the largest step index in training

    def create_initial_state(self) -> Tensor:
        """Return the moving averages before an episode's first step, (time constants, features * n)."""
        _, group_count, group_size, _ = self.precisions.shape
        return torch.zeros(len(TIME_CONSTANTS), (group_count + 1) * group_size // 2)

    def forward(self, state: Tensor, features: Tensor, ages: Tensor) -> tuple[Tensor, ChartStatistics]:
        """Return the next state and the statistics of `features` (rows, features, n)."""
        next_state, averages = _average_groups(state, features, ages, self.max_age)
        diagonals = (self.precisions * torch.eye(self.precisions.shape[-1])).sum(-1)
        typical_maximum = 2 * math.log(self.precisions.shape[-1])
        statistics = []
        total_contributions = torch.zeros(())
        for index, gate_index in enumerate(GATE_INDICES):
            gradients = averages[1 + index] @ self.precisions[index]
            distances = (gradients * averages[1 + index]).sum(-1).clamp(min=MIN_STATISTIC)
            # The excess over the typical distance counts only while a shorter average still agrees with this one, so
            # that the statistic falls soon after a fault ends.
            agreement = (gradients * averages[gate_index]).sum(-1) / distances
            gates = ((agreement - GATE_RANGE[0]) / (GATE_RANGE[1] - GATE_RANGE[0])).clamp(0.0, 1.0).square()
            contributions = gradients.square_().mul_(1 / diagonals[index, :, None])
            maxima = contributions.amax(-1)
            gated_distances = distances.minimum(self.mean_distances[index, :, None]).lerp(distances, gates)
            gated_maxima = maxima.clamp(max=typical_maximum).lerp(maxima, gates)
            statistics.append(torch.stack([gated_distances, gated_maxima], -1))
            total_contributions = total_contributions + contributions.mul_(gates[..., None]).sum(0)
        log_distances = (torch.stack(statistics) + MIN_STATISTIC).log().permute(2, 0, 1, 3)
        signal_contributions = total_contributions.unflatten(1, (2, -1)).sum(1)
        return next_state, ChartStatistics(log_distances, signal_contributions)


def fit_control_charts(fold_features: list[Tensor], fold_ages: list[Tensor]) -> list[ControlCharts]:
    """Return charts fitted without each fold of features (rows, features, n), and last charts fitted on all."""
    max_age = torch.cat(fold_ages).max()
    scatters = []
    sample_counts = []
    state = torch.zeros(len(TIME_CONSTANTS), fold_features[0][0].numel())
    for features, ages in zip(fold_features, fold_ages, strict=True):
        state, averages = _average_groups(state, features, ages, max_age)
        samples = averages[1:, :, ::COVARIANCE_STRIDE]
        scatters.append(samples.mT @ samples)
        sample_counts.append(torch.tensor(samples.shape[2]))
    # Every fold gets the final charts' shrinkage, so that its distances are on their scale.
    row_count = sum(map(len, fold_ages))
    covariances = sum_leave_one_out(scatters) / sum_leave_one_out(sample_counts)[:, None, None, None, None]
    variances = covariances.diagonal(dim1=-2, dim2=-1)
    variances.copy_(variances.maximum(MIN_FOLD_VARIANCE_FRACTION * variances[-1]))
    return [_create_charts(fold_covariances, row_count, max_age) for fold_covariances in covariances]


def _average_groups(state: Tensor, features: Tensor, ages: Tensor, max_age: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next state, and (1 + charts, groups, rows, 2n): the shortest average, and then each chart's.

    An average that starts from zero is scaled up to the variance that it will reach for white noise. Past `max_age` the
    scaling stops, so that an episode longer than any in training does not score higher for its length.
    """
    time_constants = torch.tensor(TIME_CONSTANTS)
    averages = compute_ewma(features.flatten(1), time_constants, ages, state)
    total_weights = compute_total_weight(ages + 1, time_constants[:, None])
    capped_weights = compute_total_weight(ages.minimum(max_age) + 1, time_constants[:, None])
    gains = (capped_weights / (2 - capped_weights)).sqrt() / total_weights
    # The baseline starts from a prior of zero that weighs as much as the short average's window.
    baseline_gain = 1 / (total_weights[-1] + TIME_CONSTANTS[1] / TIME_CONSTANTS[-1])
    scaled = averages * torch.cat([gains[:-1], baseline_gain[None]])[..., None]
    # The baseline may only reduce the short average, or the end of a fault would count as a second change.
    short = scaled[1]
    scaled[-1] = short - scaled[-1].maximum(short.clamp(max=0)).minimum(short.clamp(min=0))
    scaled = scaled.unflatten(2, features.shape[1:]).transpose(1, 2)
    # Magnitudes join every group, which conditions the other features on how noisy the signals are.
    groups = torch.cat([scaled[:, :-1], scaled[:, -1:].expand_as(scaled[:, :-1])], -1)
    return averages[:, -1], groups


def _create_charts(covariances: Tensor, row_count: int, max_age: Tensor) -> ControlCharts:
    """Return the charts for `covariances` (charts, groups, 2n, 2n), estimated from `row_count` rows.

    Each covariance is shrunk towards its diagonal, in proportion to its dimension over its independent samples.
    """
    dimension = covariances.shape[-1]
    time_constants = torch.tensor(CHART_TIME_CONSTANTS)[:, None, None]
    shrinkage = MIN_SHRINKAGE + dimension * time_constants / (2 * row_count)
    variances = covariances.diagonal(dim1=-2, dim2=-1)
    regularization = shrinkage * variances + MIN_FEATURE_VARIANCE / (2 * time_constants)
    regularized = (covariances + regularization.diag_embed()) / (1 + shrinkage[..., None])
    precisions = torch.cholesky_inverse(torch.linalg.cholesky(regularized))
    mean_distances = (precisions * covariances).sum((-2, -1))
    return ControlCharts(precisions=precisions, mean_distances=mean_distances, max_age=max_age)
