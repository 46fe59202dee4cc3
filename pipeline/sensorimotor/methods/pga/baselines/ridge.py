"""The linear baseline for control, which predicts the next action from the previous LAG_COUNT actions."""

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import RidgeClassifier

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.normalization import ContinuousActionNormalizer, Normalizer

LAG_COUNT = 8
MAX_TRAINING_STEPS = 100_000
IRLS_ITERATIONS = 20
MIN_RESIDUAL = 1e-3
L2_PENALTY = 1.0


def predict_actions(normalizer: Normalizer, training_batch: EpisodeBatch, test_batch: EpisodeBatch) -> np.ndarray:
    """Fit to `training_batch`, and return the actions for the rows of `test_batch` that do not start a span.

    No action within a span of either batch may be missing. With no training rows, it repeats the previous action.
    """
    training_history = _get_action_history(training_batch)
    test_history = _get_action_history(test_batch)
    if not len(training_history):
        return test_history[:, 0]
    labels = training_batch.actions[training_batch.get_row_indices(skip=1)]
    if isinstance(normalizer.action, ContinuousActionNormalizer):
        return _predict_continuous_actions(normalizer.action, training_history, labels, test_history)
    return _predict_discrete_actions(normalizer.action.size, training_history, labels, test_history)


def _get_action_history(batch: EpisodeBatch) -> np.ndarray:
    """Return the (rows, LAG_COUNT, ...) previous actions of the rows that do not start a span, the latest first.

    A history that reaches before its span is padded with the span's first action.
    """
    rows = batch.get_row_indices(skip=1)
    span_starts = batch.spans[np.searchsorted(batch.spans[:, 0], rows, side="right") - 1, 0]
    return batch.actions[np.maximum(rows[:, None] - 1 - np.arange(LAG_COUNT), span_starts[:, None])]


def _predict_continuous_actions(
    normalizer: ContinuousActionNormalizer, training_history: np.ndarray, labels: np.ndarray, test_history: np.ndarray
) -> np.ndarray:
    """Return (test rows, components) actions, from a regression of the change of action on the history.

    The regression minimizes the absolute error, as the control error does. Zero weights repeat the previous action.
    """
    training_history, labels, test_history = (
        normalizer.vector.encode(torch.from_numpy(actions)).numpy()
        for actions in (training_history, labels, test_history)
    )
    design_matrix = _build_design_matrix(training_history)
    changes = labels - training_history[:, 0]
    weights = np.column_stack([_fit_l1_regression(design_matrix, change) for change in changes.T])
    predicted_features = torch.from_numpy(test_history[:, 0] + _build_design_matrix(test_history) @ weights)
    return normalizer.vector.decode(predicted_features).clamp(normalizer.bounds[0], normalizer.bounds[1]).numpy()


def _build_design_matrix(history: np.ndarray) -> np.ndarray:
    """Return the flattened (rows, lags, components) `history`, with a column of ones for the intercept."""
    return np.column_stack([history.reshape(len(history), -1), np.ones(len(history))])


def _fit_l1_regression(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return weights from (rows, n) `features` to (rows,) `targets`, by iteratively reweighted ridge regression.

    The result is the iterate with the lowest absolute error. The first iterate is all zeros.
    """
    feature_count = features.shape[1]
    iterates = [np.zeros(feature_count)]
    row_weights = np.ones(len(targets))
    for _ in range(IRLS_ITERATIONS):
        weighted_features = features.T * row_weights
        gram_matrix = weighted_features @ features + L2_PENALTY * np.eye(feature_count)
        iterates.append(np.linalg.solve(gram_matrix, weighted_features @ targets))
        row_weights = 1 / np.abs(features @ iterates[-1] - targets).clip(MIN_RESIDUAL)
    return min(iterates, key=lambda weights: np.abs(features @ weights - targets).sum())


def _predict_discrete_actions(
    action_count: int, training_history: np.ndarray, labels: np.ndarray, test_history: np.ndarray
) -> np.ndarray:
    """Return (test rows,) action indices from a ridge classifier on the one-hot history.

    The previous action is returned instead if repeating it is at least as accurate on the training rows.
    """
    one_hot = sparse.eye_array(action_count, format="csr")
    training_features, test_features = (
        sparse.hstack([one_hot[actions] for actions in history.T]) for history in (training_history, test_history)
    )
    classifier = RidgeClassifier(alpha=L2_PENALTY).fit(training_features, labels)
    if classifier.score(training_features, labels) <= np.mean(training_history[:, 0] == labels):
        return test_history[:, 0]
    return classifier.predict(test_features)
