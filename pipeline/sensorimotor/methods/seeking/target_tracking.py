"""Conversion of an object's bounding boxes to a track of measurements, each a (bearing, log distance) pair."""

from collections.abc import Iterator

import numpy as np

from sensorimotor.methods.objects.frames.clips import CLASS_ID, HEIGHT, STEP, compute_box_centers
from sensorimotor_actors.episodes import Action, Mirror, Sense, Spec

SENSE_NAME = "thing"
"""The name of the measurement's sense, which is stored in models."""
NEAR_QUANTILE = 0.98
MAX_MEASUREMENT_CHANGE = 0.5
"""A measurement that differs from the previous one by this much in either component belongs to another instance."""
MAX_GAP_STEPS = 3
MIN_TRACK_DETECTIONS = 10


def build_spec(action: Action) -> Spec:
    """Return the spec whose only sense is the measurement, and whose action space is `action`."""
    mirror = Mirror(order=(0, 1), sign=(-1, 1))
    sense = Sense(name=SENSE_NAME, kind="float", shape=(2,), components=("bearing", "distance"), mirror=mirror)
    return Spec(senses=(sense,), action=action)


def compute_near_heights(boxes: np.ndarray, class_count: int) -> np.ndarray:
    """Return each class's box height at close range, which is the NEAR_QUANTILE of its heights in `boxes`."""
    class_heights = (boxes[boxes[:, CLASS_ID] == class_id, HEIGHT] for class_id in range(class_count))
    return np.array([np.quantile(heights, NEAR_QUANTILE) for heights in class_heights])


def compute_measurements(boxes: np.ndarray, frame_width: int, near_heights: np.ndarray) -> np.ndarray:
    """Return the (boxes, 2) bearing and log distance of `boxes`.

    The bearing runs from -1 at the frame's left edge to 1 at `frame_width`. The log distance is 0 for a box whose
    height is its class's entry in `near_heights`.
    """
    bearings = 2 * compute_box_centers(boxes)[:, 0] / frame_width - 1
    log_distances = np.log(near_heights[boxes[:, CLASS_ID]] / boxes[:, HEIGHT])
    return np.column_stack([bearings, log_distances])


def select_measurement(candidates: np.ndarray, previous: np.ndarray | None) -> np.ndarray | None:
    """Return the row of the (instances, 2) `candidates` that continues the `previous` measurement, or None.

    If `previous` is None, the nearest instance is selected.
    """
    if not len(candidates):
        return None
    if previous is None:
        return candidates[candidates[:, 1].argmin()]
    changes = np.abs(candidates - previous).max(axis=1)
    return candidates[changes.argmin()] if changes.min() < MAX_MEASUREMENT_CHANGE else None


def extract_tracks(boxes: np.ndarray, measurements: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first step and the (steps, 2) measurements of each track, with NaN at steps without a detection.

    `boxes` and their `measurements` belong to one episode and one class.
    """
    tracks: list[dict[int, np.ndarray]] = []
    last_step = -np.inf
    for step in np.unique(boxes[:, STEP]).tolist():
        previous = tracks[-1][int(last_step)] if step - last_step <= MAX_GAP_STEPS else None
        measurement = select_measurement(measurements[boxes[:, STEP] == step], previous)
        if measurement is not None:
            if previous is None:
                tracks.append({})
            tracks[-1][step] = measurement
            last_step = step
    for track in tracks:
        if len(track) >= MIN_TRACK_DETECTIONS:
            steps = range(min(track), max(track) + 1)
            yield steps[0], np.array([track.get(step, [np.nan, np.nan]) for step in steps])
