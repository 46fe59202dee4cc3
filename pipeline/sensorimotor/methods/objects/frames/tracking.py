"""Matching of instances between consecutive frames, and regression of their motion on the agent's actions."""

import numpy as np
from numba import njit

from sensorimotor.methods.objects.frames.clips import (
    CLASS_ID,
    HEIGHT,
    MISSING_ACTION,
    STEP,
    WIDTH,
    Clip,
    compute_box_centers,
)

MIN_MATCH_RADIUS = 12
ONE_HOT_WIDTH = 64
"""Discrete actions are one-hot encoded modulo this width."""
MOTION_COLUMN_COUNT = 5
"""The regression targets are the displacement in x and y, the distance moved, and the position in x and y."""
MIN_DISPLACEMENT_COUNT = 30
SHRINKAGE_PER_COEFFICIENT = 5


def match_consecutive_boxes(
    boxes: np.ndarray, episodes: np.ndarray, min_radius: float = MIN_MATCH_RADIUS
) -> np.ndarray:
    """Return the (pairs, 2) rows of same-class `boxes` in consecutive frames that are mutual nearest neighbors.

    `episodes` has shape (frames,). A box moves by at most its longer side, or `min_radius` pixels if that is more.
    """
    radii = boxes[:, [WIDTH, HEIGHT]].max(axis=1, initial=0).clip(min_radius).astype(float)
    frame_starts = np.searchsorted(boxes[:, STEP], np.arange(len(episodes) + 1))
    continuation_mask = episodes[1:] == episodes[:-1]
    successors = _match_mutual_neighbors(
        compute_box_centers(boxes), radii, boxes[:, CLASS_ID].copy(), frame_starts, continuation_mask
    )
    rows = np.flatnonzero(successors >= 0)
    return np.column_stack([rows, successors[rows]])


@njit(cache=True, nogil=True)
def _match_mutual_neighbors(
    centers: np.ndarray,
    radii: np.ndarray,
    class_ids: np.ndarray,
    frame_starts: np.ndarray,
    continuation_mask: np.ndarray,
) -> np.ndarray:
    """Return the row of each box's mutual nearest neighbor in the next frame, or -1."""
    successors = np.full(len(centers), -1)
    predecessors = np.full(len(centers), -1)
    successor_distances = radii.copy()
    predecessor_distances = radii.copy()
    for step in np.flatnonzero(continuation_mask):
        for source in range(frame_starts[step], frame_starts[step + 1]):
            for target in range(frame_starts[step + 1], frame_starts[step + 2]):
                if class_ids[source] != class_ids[target]:
                    continue
                distance = np.hypot(centers[source, 0] - centers[target, 0], centers[source, 1] - centers[target, 1])
                if distance <= successor_distances[source]:
                    successor_distances[source] = distance
                    successors[source] = target
                if distance <= predecessor_distances[target]:
                    predecessor_distances[target] = distance
                    predecessors[target] = source
    for source in range(len(centers)):
        if successors[source] >= 0 and predecessors[successors[source]] != source:
            successors[source] = -1
    return successors


def compute_motion_moments(boxes: np.ndarray, clip: Clip, class_count: int, action_mask: np.ndarray) -> np.ndarray:
    """Return each class's Gram matrix for the regression of motion on actions, as (class_count, columns, columns).

    The columns are a constant, the action, the previous action and the motion. Continuous actions use the components
    in `action_mask`. A displacement is omitted if either of its two actions is missing.
    """
    if clip.actions.ndim == 1:
        actions = np.eye(ONE_HOT_WIDTH)[clip.actions % ONE_HOT_WIDTH]
        actions[clip.actions == MISSING_ACTION] = np.nan
    else:
        actions = clip.actions[:, action_mask]
    sources, targets = match_consecutive_boxes(boxes, clip.episodes).T
    steps = boxes[sources, STEP]
    displacements = compute_box_centers(boxes[targets]) - compute_box_centers(boxes[sources])
    distances = np.hypot(*displacements.T)
    # A continuous action can be a position command, as an arm's joint angles are. A discrete one cannot.
    positions = compute_box_centers(boxes[targets]) if clip.actions.ndim > 1 else np.zeros_like(displacements)
    regressors = [np.ones(len(steps)), actions[steps], actions[(steps - 1).clip(0)]]
    rows = np.column_stack([*regressors, displacements, distances, positions])
    is_complete = np.isfinite(rows).all(axis=1)
    moments = np.zeros((class_count, rows.shape[1], rows.shape[1]))
    for class_id in range(class_count):
        class_rows = rows[is_complete & (boxes[sources, CLASS_ID] == class_id)]
        moments[class_id] = class_rows.T @ class_rows
    return moments


def compute_control_score(moments: np.ndarray) -> float:
    """Return the highest adjusted R² among the motion columns, from one class's `compute_motion_moments`.

    The score is shrunk toward 0 for a class with few displacements, which can all come from one or two tracks.
    """
    sample_count = moments[0, 0]
    has_actions = len(moments) > 1 + MOTION_COLUMN_COUNT
    if sample_count < MIN_DISPLACEMENT_COUNT or not has_actions:
        return 0.0
    scatter = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / sample_count
    norms = np.sqrt(scatter.diagonal().clip(1e-9))
    correlations = scatter / np.outer(norms, norms)
    action_correlations = correlations[:-MOTION_COLUMN_COUNT, :-MOTION_COLUMN_COUNT]
    cross_correlations = correlations[:-MOTION_COLUMN_COUNT, -MOTION_COLUMN_COUNT:]
    coefficients, _, rank, _ = np.linalg.lstsq(action_correlations, cross_correlations, rcond=1e-9)
    r_squared = (coefficients * cross_correlations).sum(axis=0).max()
    adjusted_r_squared = 1 - (1 - r_squared) * (sample_count - 1) / max(sample_count - 1 - rank, 1e-9)
    return float(np.clip(adjusted_r_squared, 0, 1) * sample_count / (sample_count + SHRINKAGE_PER_COEFFICIENT * rank))
