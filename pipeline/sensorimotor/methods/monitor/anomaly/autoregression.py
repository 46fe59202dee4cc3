"""A linear one-step predictor: a vector autoregression, in which observations also depend on the latest action."""

import torch
from torch import Tensor

from sensorimotor.methods.monitor.anomaly.buffers import BufferModule
from sensorimotor.methods.monitor.anomaly.folds import sum_leave_one_out

LAG_COUNT = 4
RIDGE_PENALTIES = (3.0, 100.0, 3_000.0, 100_000.0)
"""Cross-validation chooses one of these for each signal."""


class LinearPredictor(BufferModule):
    """Predicts each signal from the windows that `stack_windows` returns."""

    STORED_KEYS = {"weights": "weights", "biases": "biases"}
    weights: Tensor  # ((1 + LAG_COUNT) * n, n)
    biases: Tensor  # (n,)

    def forward(self, windows: Tensor) -> Tensor:
        """Return the prediction (rows, n) of each window's latest step."""
        return torch.addmm(self.biases, windows.flatten(1), self.weights)

    def propagate_variances(self, input_variances: Tensor) -> Tensor:
        """Return a bound (rows, n) on the predictions' variance, if each signal's lags have `input_variances`."""
        gains = self.weights.abs().unflatten(0, (1 + LAG_COUNT, -1)).sum(0)
        return input_variances @ gains.square()


def stack_windows(values: Tensor, previous_values: Tensor) -> Tensor:
    """Return (rows, 1 + LAG_COUNT, n): each row of `values` and the rows before it, the latest first.

    `previous_values` (LAG_COUNT, n) precede the block, the latest last.
    """
    extended = torch.cat([previous_values, values])
    return torch.stack([extended[LAG_COUNT - lag : len(extended) - lag] for lag in range(1 + LAG_COUNT)], 1)


def fit_linear_predictors(fold_windows: list[Tensor], is_action: Tensor) -> list[LinearPredictor]:
    """Return a predictor fitted without each fold of windows, and last one fitted on all.

    The ridge penalty shrinks towards each signal's own autoregression, which needs few rows however wide the table is.
    Actions are predicted from earlier steps alone, so a controller that compensates for a fault has a residual.
    """
    fold_grams = [_compute_gram(windows) for windows in fold_windows]
    grams = sum_leave_one_out(fold_grams)
    candidates = torch.stack([_solve_ridge(gram, is_action) for gram in grams])
    targets = torch.eye(len(grams[0]), len(is_action), dtype=torch.float64)
    errors = []
    for weights, gram in zip(candidates[:-1], fold_grams, strict=True):
        differences = weights - targets
        errors.append((gram @ differences * differences).sum(1))
    predictors = []
    for weights, validation_errors in zip(candidates, sum_leave_one_out(errors), strict=True):
        selected_weights = weights[validation_errors.argmin(0), :, torch.arange(len(is_action))].T
        predictors.append(LinearPredictor(weights=selected_weights[:-1], biases=selected_weights[-1]))
    return predictors


def _compute_gram(windows: Tensor) -> Tensor:
    """Return the Gram matrix of the flattened `windows`, with a last column of ones."""
    inputs = torch.cat([windows.flatten(1), torch.ones(len(windows), 1)], 1).double()
    return inputs.T @ inputs


def _solve_ridge(gram: Tensor, is_action: Tensor) -> Tensor:
    """Return the weights (penalties, inputs, n) for each of RIDGE_PENALTIES, with the bias as the last input."""
    signal_count = len(is_action)
    signal_indices = torch.arange(signal_count)[:, None]
    lag_indices = signal_indices + signal_count * torch.arange(1, 1 + LAG_COUNT)
    lag_grams = gram[lag_indices[:, :, None], lag_indices[:, None]] + RIDGE_PENALTIES[0] * torch.eye(LAG_COUNT)
    prior = torch.zeros(len(gram), signal_count, dtype=torch.float64)
    prior[lag_indices, signal_indices] = torch.linalg.solve(lag_grams, gram[lag_indices, signal_indices])
    correlations = gram[:, :signal_count] - gram @ prior

    # With the actions last, the Cholesky factor for the earlier steps is a leading block of the whole factor.
    earlier_inputs = torch.arange(signal_count, len(gram))
    inputs = torch.cat([earlier_inputs, is_action.nonzero()[:, 0]])
    is_excluded = (inputs < signal_count)[:, None] & is_action
    input_gram = gram[inputs[:, None], inputs]
    weights = prior.repeat(len(RIDGE_PENALTIES), 1, 1)
    for index, penalty in enumerate(RIDGE_PENALTIES):
        factor = torch.linalg.cholesky(input_gram + penalty * torch.eye(len(inputs)))
        projections = torch.linalg.solve_triangular(factor, correlations[inputs], upper=False)
        projections[is_excluded] = 0
        weights[index, inputs] += torch.linalg.solve_triangular(factor.T, projections, upper=True)
    return weights
