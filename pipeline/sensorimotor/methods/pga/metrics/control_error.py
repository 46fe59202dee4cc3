"""The control error of Olier et al., §IV-B, for the PGA and for its baselines.

`statistics` are the column statistics of the training actions, or None for discrete actions.
"""

from collections.abc import Mapping

import numpy as np

from sensorimotor.datasets.column_statistics import ColumnStatistics, remove_outliers
from sensorimotor.datasets.normalization import compute_input_limits
from sensorimotor_actors.episodes import Action

SHARP_CHANGE_THRESHOLD = 0.3


def compute_control_metrics(
    predictions: Mapping[str, np.ndarray],
    true_actions: np.ndarray,
    action_spec: Action,
    statistics: ColumnStatistics | None,
) -> dict[str, float]:
    """Return the `control_error` metrics of `predictions` against the `true_actions` actions.

    `predictions` maps each metric name suffix to a controller's actions, and must contain "" and "_repeat_last".
    Most steps barely change the action, so the steps with a sharp change are also scored separately.
    """
    is_scored = ~find_outlier_actions(true_actions, action_spec, statistics)
    is_scored &= ~find_outlier_actions(predictions["_repeat_last"], action_spec, statistics)
    errors_by_suffix = {
        suffix: compute_errors(predicted_actions[is_scored], true_actions[is_scored], action_spec, statistics)
        for suffix, predicted_actions in predictions.items()
    }
    is_varying_component = ~np.isnan(errors_by_suffix[""]).all(axis=0)
    metrics = {"held_out_transitions": float(is_scored.sum())}
    if not is_varying_component.any():
        return metrics
    is_sharp_change = errors_by_suffix["_repeat_last"][:, is_varying_component].max(axis=1) > SHARP_CHANGE_THRESHOLD
    for suffix, errors in errors_by_suffix.items():
        metrics[f"control_error{suffix}"] = errors[:, is_varying_component].mean()
        if is_sharp_change.any():
            metrics[f"control_error_sharp{suffix}"] = errors[is_sharp_change][:, is_varying_component].mean()
        if errors.shape[1] > 1:
            for name, mean_error in zip(action_spec.names, errors.mean(axis=0), strict=True):
                metrics[f"control_error{suffix}:{name}"] = mean_error
    return metrics


def compute_errors(
    predicted_actions: np.ndarray, true_actions: np.ndarray, action_spec: Action, statistics: ColumnStatistics | None
) -> np.ndarray:
    """Return (steps, components) absolute errors divided by the half ranges, or (steps, 1) misclassifications.

    The error of an angle is the angular distance. A component that was constant in training gives NaN.
    """
    if statistics is None:
        return (predicted_actions != true_actions)[:, None].astype(float)
    differences = np.abs(predicted_actions.astype(float) - true_actions)
    for column in np.flatnonzero(statistics.periods):
        period = statistics.periods[column]
        wrapped_differences = differences[:, column] % period
        differences[:, column] = np.minimum(wrapped_differences, period - wrapped_differences)
    half_ranges = compute_half_ranges(action_spec, statistics)
    return differences / np.where(half_ranges > 0, half_ranges, np.nan)


def compute_half_ranges(action_spec: Action, statistics: ColumnStatistics) -> np.ndarray:
    """Return half of each component's declared range or, if it declares none, of its training range."""
    training_ranges = np.subtract(statistics.high or (), statistics.low or ())
    declared_ranges = np.zeros(len(training_ranges))
    if action_spec.declared_range:
        low, high = action_spec.declared_range
        declared_ranges = np.subtract(high, low)
    return np.where(declared_ranges > 0, declared_ranges, training_ranges) / 2


def predict_constant_action(true_actions: np.ndarray) -> np.ndarray:
    """Return, for every step, the constant that minimizes the error on `true_actions`: its mode, or its median."""
    constant_action = np.bincount(true_actions).argmax() if true_actions.ndim == 1 else np.median(true_actions, axis=0)
    return np.broadcast_to(constant_action, true_actions.shape)


def find_outlier_actions(actions: np.ndarray, action_spec: Action, statistics: ColumnStatistics | None) -> np.ndarray:
    """Return a (steps,) mask of the `actions` that are outliers both to training and to the other `actions`.

    An example is the sentinel value -999 for a failed reading.
    """
    if statistics is None:
        return np.zeros(len(actions), bool)
    input_low, input_high = compute_input_limits(statistics, action_spec.declared_range)
    inlier_low, inlier_high = np.array([remove_outliers(np.sort(column))[[0, -1]] for column in actions.T]).T
    is_outlier = (actions < np.minimum(input_low, inlier_low)) | (actions > np.maximum(input_high, inlier_high))
    return is_outlier.any(axis=1)
