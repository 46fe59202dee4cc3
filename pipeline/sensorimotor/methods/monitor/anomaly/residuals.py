"""Residual features: four numbers for each signal and step, which average to zero in normal operation."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.methods.monitor.anomaly.autoregression import (
    LAG_COUNT,
    LinearPredictor,
    fit_linear_predictors,
    stack_windows,
)
from sensorimotor.methods.monitor.anomaly.buffers import BufferModule
from sensorimotor.methods.monitor.anomaly.folds import average_leave_one_out
from sensorimotor.methods.monitor.anomaly.history import History, compress_outliers
from sensorimotor.methods.monitor.anomaly.prototypes import (
    MIN_SCALE,
    PrototypeEstimate,
    PrototypePredictor,
    fit_prototypes,
)
from sensorimotor.methods.monitor.anomaly.scans import compute_ewma, compute_total_weight

FEATURE_NAMES = ("prototype residual", "linear residual", "low-frequency magnitude", "magnitude")
LOW_PASS_TIME_CONSTANT = 8.0
MAGNITUDE_FLOOR = 0.03
"""Added to an absolute residual before its logarithm is taken, in standard deviations."""
SPIKE_QUANTILE = 0.999
GAUSSIAN_SPIKE_SCALE = 3.3
"""That quantile of a Gaussian's absolute value, in standard deviations. No signal's scale is lower."""


class ResidualState(NamedTuple):
    """What `ResidualExtractor` carries from one block to the next."""

    recent_values: Tensor  # (LAG_COUNT, n)
    recent_variances: Tensor  # (LAG_COUNT, n): of the imputed values among them
    low_pass_residuals: Tensor  # (1, n)


class Residuals(NamedTuple):
    """The residuals of a block of rows."""

    features: Tensor  # (rows, features, n), in the order of FEATURE_NAMES
    weights: Tensor  # (rows, features, n): 1 for a valid feature, down to 0 for one that depends on missing values
    spikes: Tensor  # (rows, n): the weighted absolute linear residual, over its SPIKE_QUANTILE in training
    expected: Tensor  # (rows, n): the linear prediction, or `estimate` until an episode has LAG_COUNT steps
    estimate: PrototypeEstimate


class ResidualScales(BufferModule):
    """The per-signal constants that standardise the features."""

    STORED_KEYS = {"linear": "linear", "spikes": "spikes", "step_variances": "step_variances", "centers": "centers"}
    linear: Tensor  # (n,): the root mean square of the linear residual
    spikes: Tensor  # (n,): a high quantile of that residual, which is large for a signal that often jumps
    step_variances: Tensor  # (n,): the mean squared change in one step
    centers: Tensor  # (features, n)


class ResidualExtractor(nn.Module):
    """Compares each step with the two predictors."""

    def __init__(self, prototypes: PrototypePredictor, linear: LinearPredictor, scales: ResidualScales) -> None:
        super().__init__()
        self.prototypes = prototypes
        self.linear = linear
        self.scales = scales

    def create_initial_state(self) -> ResidualState:
        """Return the state before an episode's first step."""
        count = len(self.scales.linear)
        return ResidualState(torch.zeros(LAG_COUNT, count), torch.zeros(LAG_COUNT, count), torch.zeros(1, count))

    def forward(self, state: ResidualState, history: History) -> tuple[ResidualState, Residuals]:
        """Return the next state and the residuals of each row of `history`."""
        return self.compute_residuals(state, history, self.prototypes(history))

    def compute_residuals(
        self, state: ResidualState, history: History, estimate: PrototypeEstimate
    ) -> tuple[ResidualState, Residuals]:
        """Return the same as `forward`, given the prototypes' `estimate` for `history`."""
        values = _impute_values(history, estimate)
        predicted = self.linear(stack_windows(values, state.recent_values))
        has_lags = history.ages[:, None] >= LAG_COUNT

        # A held value is as uncertain as a random walk, and an unavailable one as the prototypes' estimate.
        held_variances = history.gaps * self.scales.step_variances
        variances = torch.where(history.is_available > 0, held_variances, estimate.scales.square())
        input_variances = stack_windows(variances, state.recent_variances).amax(1)
        inflation = self.linear.propagate_variances(input_variances) / self.scales.linear.square()
        linear_weights = history.is_known * has_lags / (1 + inflation)

        linear = (values - predicted) / self.scales.linear
        weighted_linear = linear * linear_weights
        time_constant = torch.tensor([LOW_PASS_TIME_CONSTANT])
        low_pass = compute_ewma(weighted_linear, time_constant, history.ages, state.low_pass_residuals)[0]
        # This factor gives the low-pass filter a gain of 1 for white noise, from its first input on.
        input_counts = (history.ages[:, None] + 1 - LAG_COUNT).clamp(min=1)
        total_weights = compute_total_weight(2 * input_counts, time_constant)
        low_pass_gain = ((2 * time_constant - 1) / total_weights).sqrt()
        uncentered = [
            compress_outliers((values - estimate.values) / estimate.scales),
            compress_outliers(linear),
            (low_pass.abs() * low_pass_gain + MAGNITUDE_FLOOR).log(),
            (linear.abs() + MAGNITUDE_FLOOR).log(),
        ]
        weights = torch.stack([history.is_known, linear_weights, linear_weights, linear_weights], 1)
        features = (torch.stack(uncentered, 1) - self.scales.centers) * weights
        next_state = ResidualState(
            recent_values=torch.cat([state.recent_values, values])[-LAG_COUNT:],
            recent_variances=torch.cat([state.recent_variances, variances])[-LAG_COUNT:],
            low_pass_residuals=low_pass[-1:],
        )
        expected = torch.where(has_lags, predicted, estimate.values)
        spikes = weighted_linear.abs() * (self.scales.linear / self.scales.spikes)
        return next_state, Residuals(features, weights, spikes, expected, estimate)

    def to_dict(self) -> dict[str, Any]:
        """Return the fitted tensors by their stored keys."""
        return {
            "prototypes": self.prototypes.to_dict(),
            "linear": self.linear.to_dict(),
            "scales": self.scales.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the extractor that `to_dict` described."""
        return cls(
            PrototypePredictor.from_dict(stored["prototypes"]),
            LinearPredictor.from_dict(stored["linear"]),
            ResidualScales.from_dict(stored["scales"]),
        )


def fit_residual_extractors(
    folds: list[History], is_action: Tensor, generator: np.random.Generator
) -> tuple[list[ResidualExtractor], list[Tensor]]:
    """Return an extractor fitted without each fold and last one fitted on all, and each fold's held-out features."""
    prototypes = fit_prototypes(folds, generator)
    estimates = [predictor(fold) for predictor, fold in zip(prototypes[:-1], folds, strict=True)]
    fold_windows = []
    fold_weights = []
    recent_values = torch.zeros(LAG_COUNT, len(is_action))
    for fold, estimate in zip(folds, estimates, strict=True):
        has_lags = fold.ages >= LAG_COUNT
        windows = stack_windows(_impute_values(fold, estimate), recent_values)
        recent_values = windows[-1, :LAG_COUNT].flip(0)
        fold_windows.append(windows[has_lags])
        fold_weights.append(fold.is_known[has_lags])
    linear = fit_linear_predictors(fold_windows, is_action)

    pairs = zip(linear[:-1], fold_windows, strict=True)
    errors = [(windows[:, 0] - predictor(windows)).abs() for predictor, windows in pairs]
    # The folds share these scales. A signal that moves in one fold alone would otherwise have none in that fold.
    variances = average_leave_one_out([fold_errors.square() for fold_errors in errors], fold_weights)[-1]
    linear_scales = variances.sqrt().clamp(min=MIN_SCALE)
    changes = [(windows[:, 0] - windows[:, 1]).square() for windows in fold_windows]
    shared_scales = {
        "linear": linear_scales,
        "spikes": _estimate_spike_scales(errors, fold_weights).maximum(GAUSSIAN_SPIKE_SCALE * linear_scales),
        "step_variances": average_leave_one_out(changes, fold_weights)[-1],
        "centers": torch.zeros(len(FEATURE_NAMES), len(is_action)),
    }
    predictor_pairs = zip(prototypes, linear, strict=True)
    extractors = [ResidualExtractor(*predictors, ResidualScales(**shared_scales)) for predictors in predictor_pairs]

    state = extractors[0].create_initial_state()
    residuals = []
    for extractor, fold, estimate in zip(extractors[:-1], folds, estimates, strict=True):
        state, fold_residuals = extractor.compute_residuals(state, fold, estimate)
        residuals.append(fold_residuals)
    uncentered = [fold.features / fold.weights.clamp(min=1e-12) for fold in residuals]
    centers = average_leave_one_out(uncentered, [fold.weights for fold in residuals])
    for extractor, extractor_centers in zip(extractors, centers, strict=True):
        extractor.scales.centers.copy_(extractor_centers)
    return extractors, [fold.features - centers[-1] * fold.weights for fold in residuals]


def _estimate_spike_scales(fold_errors: list[Tensor], fold_weights: list[Tensor]) -> Tensor:
    """Return (n,): the median over folds of each signal's SPIKE_QUANTILE, which a fault in one fold cannot raise."""
    quantiles = []
    for errors, weights in zip(fold_errors, fold_weights, strict=True):
        padded = torch.cat([errors * weights, torch.zeros(1, errors.shape[1])])
        quantiles.append(np.quantile(padded.numpy(), SPIKE_QUANTILE, axis=0))
    return torch.from_numpy(np.median(quantiles, axis=0)).float()


def _impute_values(history: History, estimate: PrototypeEstimate) -> Tensor:
    """Return the values of `history` (rows, n), with the prototypes' estimate for those that are unavailable."""
    return torch.where(history.is_available > 0, history.values, estimate.values)
