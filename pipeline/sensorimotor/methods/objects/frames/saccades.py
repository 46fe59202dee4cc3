"""The significance test for an object class in frames: the link test of vectors, with saccades as the actions.

A saccade is a pixel offset relative to an instance's box, and its outcome is the detector's state for that pixel.
"""

import math

import numpy as np

from sensorimotor.methods.objects.evidence import (
    DiscoveredObject,
    PairStatistics,
    compute_evidence,
    compute_link_scores,
)
from sensorimotor.methods.objects.frames.clips import HEIGHT, WIDTH, PixelGrid, X, Y

MAX_GRID_SIDE = 12
"""The maximum number of saccades along one side of a box."""
GRID_MARGIN = 8
"""The number of saccades by which the grid extends beyond each side of the box."""


def choose_grid_shape(boxes: np.ndarray) -> tuple[int, int]:
    """Return the (rows, columns) of the saccade grid inside a box, from the median size of one class's `boxes`."""
    median_size = np.median(boxes[:, [HEIGHT, WIDTH]], axis=0) if len(boxes) else np.full(2, MAX_GRID_SIDE / 2)
    row_count, column_count = median_size.clip(max=MAX_GRID_SIDE).astype(int).tolist()
    return row_count, column_count


def compute_grid_positions(frame_shape: tuple[int, ...], box: np.ndarray, grid_shape: tuple[int, int]) -> PixelGrid:
    """Return the pixels of a grid of `grid_shape` over `box`, plus GRID_MARGIN on each side.

    Coordinates wrap around a frame of `frame_shape`.
    """

    def compute_coordinates(cell_count: int, start: int, length: int, frame_size: int) -> np.ndarray:
        cell_centers = np.arange(-GRID_MARGIN, cell_count + GRID_MARGIN) + 0.5
        return (start + cell_centers * length / cell_count).astype(int) % frame_size

    rows = compute_coordinates(grid_shape[0], box[Y], box[HEIGHT], frame_shape[0])
    columns = compute_coordinates(grid_shape[1], box[X], box[WIDTH], frame_shape[1])
    return np.ix_(rows, columns)


def crop_margin(outcomes: np.ndarray) -> np.ndarray:
    """Return the part of `outcomes` (instances, rows, columns) that lies inside the box."""
    return outcomes[:, GRID_MARGIN:-GRID_MARGIN, GRID_MARGIN:-GRID_MARGIN]


def compute_class_evidence(outcomes: np.ndarray, positions_per_instance: float) -> DiscoveredObject | None:
    """Return the evidence for a class from its `outcomes` (instances, rows, columns), or None if it has no link.

    A saccade inside the box is a link if its modal outcome is significantly more frequent there than over the whole
    grid. The evidence is corrected for selecting each instance among `positions_per_instance` pixel positions.
    """
    instance_count = len(outcomes)
    box_outcomes = crop_margin(outcomes).reshape(instance_count, -1)
    code_count = outcomes.max() + 1
    histograms = np.array([np.bincount(codes, minlength=code_count) for codes in box_outcomes.T])
    modal_codes = histograms.argmax(axis=1)
    modal_counts = histograms.max(axis=1)
    pairs = PairStatistics(
        state=np.zeros_like(modal_counts),
        next_state=modal_codes,
        visit_count=np.full_like(modal_counts, outcomes.size),
        transition_count=np.bincount(outcomes.ravel())[modal_codes],
        modal_count=modal_counts,
        trial_count=np.full_like(modal_counts, instance_count),
        repeat_count=modal_counts * (modal_counts - 1),
        retry_count=modal_counts * (instance_count - 1),
    )
    link_scores = compute_link_scores(pairs)
    if not link_scores.any():
        return None
    selection_cost = instance_count * math.log(positions_per_instance)
    return compute_evidence(np.flatnonzero(link_scores), pairs, link_scores, selection_cost)
