"""Evaluation of detected bounding boxes against ground-truth boxes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_mutual_info_score

BOX = ("x", "y", "width", "height")
TRUTH_SCHEMA = pa.schema(dict.fromkeys(("step", "kind", *BOX), pa.int64()) | {"counts": pa.bool_()})
"""Ground-truth boxes. One whose `counts` is false, such as an occluded one, is neither a miss nor a true positive."""
INFEASIBLE_COST = 1e6
IGNORED_BOX_COST = 1e3


@dataclass(frozen=True)
class DetectionScores:
    """The scores of a set of detections."""

    f1: float
    ami: float  # the adjusted mutual information between true and detected classes, over the true positives
    precision: float
    recall: float
    class_mapping: dict[int, int]  # the most frequent detected class for each true class


def score_detections(detections: pa.Table, truth: pa.Table) -> DetectionScores:
    """Return the scores of `detections` against `truth`, with boxes paired by `match_detections`."""
    pairs = match_detections(detections, truth)
    is_required = truth["counts"].to_numpy()
    true_positives = pairs[is_required[pairs[:, 1]]]
    ignored_count = len(pairs) - len(true_positives)
    precision = len(true_positives) / max(len(detections) - ignored_count, 1)
    recall = len(true_positives) / max(is_required.sum(), 1)
    detected_classes = detections["object"].to_numpy()[true_positives[:, 0]]
    true_classes = truth["kind"].to_numpy()[true_positives[:, 1]]
    class_mapping = {
        int(true_class): int(np.bincount(detected_classes[true_classes == true_class]).argmax())
        for true_class in np.unique(true_classes)
    }
    return DetectionScores(
        f1=2 * precision * recall / (precision + recall) if len(true_positives) else 0.0,
        ami=adjusted_mutual_info_score(true_classes, detected_classes) if len(true_positives) else 0.0,
        precision=precision,
        recall=recall,
        class_mapping=class_mapping,
    )


def match_detections(detections: pa.Table, truth: pa.Table) -> np.ndarray:
    """Return (matches, 2) row indices into `detections` and `truth`, which must both be sorted by `step`.

    Matching is one to one, and prefers true boxes that count. A detection's centre must be within half of the true
    box's diagonal from that box's centre.
    """
    steps = detections["step"].to_numpy()
    true_steps = truth["step"].to_numpy()
    centers = _compute_centers(detections)
    true_centers = _compute_centers(truth)
    max_distances = np.hypot(truth["width"].to_numpy(), truth["height"].to_numpy()) / 2
    penalties = np.where(truth["counts"].to_numpy(), 0, IGNORED_BOX_COST)
    pairs = [np.zeros((0, 2), int)]
    for step in np.intersect1d(steps, true_steps):
        rows = np.arange(*np.searchsorted(steps, [step, step + 1]))
        true_rows = np.arange(*np.searchsorted(true_steps, [step, step + 1]))
        distances = np.linalg.norm(centers[rows, None] - true_centers[true_rows], axis=-1)
        costs = np.where(distances <= max_distances[true_rows], distances + penalties[true_rows], INFEASIBLE_COST)
        indices, true_indices = linear_sum_assignment(costs)
        is_feasible = costs[indices, true_indices] < INFEASIBLE_COST
        pairs.append(np.column_stack([rows[indices], true_rows[true_indices]])[is_feasible])
    return np.concatenate(pairs)


def _compute_centers(boxes: pa.Table) -> np.ndarray:
    """Return the (boxes, 2) x and y of the centres of `boxes`."""
    x, y, width, height = (boxes[name].to_numpy() for name in BOX)
    return np.column_stack([x + width / 2, y + height / 2])
