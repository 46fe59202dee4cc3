"""Matching of discovered objects to true objects by their per-step labels."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def match_objects(
    true_labels: np.ndarray, predicted_labels: np.ndarray, true_count: int, predicted_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Match true and predicted objects one to one, maximizing the total F1 of their (steps,) labels.

    A negative label means no object. Returns the (true_count,) F1 scores, and each true object's match or -1.
    """
    confusion = np.zeros((true_count + 1, predicted_count + 1))  # the last row and column count "no object"
    np.add.at(confusion, (np.maximum(true_labels, -1), np.maximum(predicted_labels, -1)), 1)
    label_totals = confusion.sum(axis=1)[:-1, None] + confusion.sum(axis=0)[None, :-1]
    pair_f1 = 2 * confusion[:-1, :-1] / np.maximum(label_totals, 1)
    rows, columns = linear_sum_assignment(pair_f1, maximize=True)
    f1_scores = np.zeros(true_count)
    f1_scores[rows] = pair_f1[rows, columns]
    matches = np.full(true_count, -1)
    matches[rows] = np.where(pair_f1[rows, columns] > 0, columns, -1)
    return f1_scores, matches
