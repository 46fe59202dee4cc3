"""Template matching by a sequential probability ratio test, with non-maximum suppression."""

from dataclasses import dataclass

import numpy as np
from numba import njit

MATCH_THRESHOLD = 11.0
"""Two colors match if their squared Mahalanobis distance under the pixel noise is below this."""
MATCH_PROBABILITY = 0.92
"""The probability that a pixel of a true instance matches, which allows for occlusion."""
REJECT_THRESHOLD = -10.0
"""The log-likelihood ratio at which the test of a position stops early."""
DETECTION_MARGIN = 4.0
"""The default detection threshold is the log of the number of pixels in a frame plus this margin, in nats."""


@dataclass(frozen=True)
class Template:
    """The expected colors of an object's pixels."""

    offsets: np.ndarray  # (pixels, 2): y and x from the box's top left corner, shuffled so that tests end early
    colors: np.ndarray  # (pixels, 3)
    null_probabilities: np.ndarray  # (pixels,): the probability of a match where the object is absent
    whitening: np.ndarray  # (3, 3): the transform that whitens the pixel noise

    @property
    def size(self) -> np.ndarray:
        """The height and the width of the bounding box."""
        return self.offsets.max(axis=0) + 1

    @property
    def max_score(self) -> float:
        """The log-likelihood ratio of an instance whose pixels all match, in nats."""
        return float(np.log(MATCH_PROBABILITY / self.null_probabilities).sum())

    def find_instances(self, frames: np.ndarray, min_score: float | None = None) -> np.ndarray:
        """Return (instances, 3) rows of step, top and left where the log-likelihood ratio exceeds `min_score`."""
        if min_score is None:
            min_score = np.log(frames.shape[1] * frames.shape[2]) + DETECTION_MARGIN
        whitening = self.whitening.astype(np.float32)
        expected_colors = (self.colors @ whitening).astype(np.float32)
        match_scores = np.log(MATCH_PROBABILITY / self.null_probabilities)
        mismatch_scores = np.log((1 - MATCH_PROBABILITY) / (1 - self.null_probabilities))
        instances = [np.zeros((0, 3), int)]
        for step, frame in enumerate(frames):
            positions, scores = _score_positions(
                frame @ whitening, self.offsets, expected_colors, match_scores, mismatch_scores, self.size, min_score
            )
            maxima = _suppress_non_maxima(positions[np.argsort(-scores, kind="stable")], self.size)
            instances.append(np.column_stack([np.full(len(maxima), step), maxima]))
        return np.concatenate(instances)


@njit(cache=True, nogil=True)
def _score_positions(
    frame: np.ndarray,
    offsets: np.ndarray,
    expected_colors: np.ndarray,
    match_scores: np.ndarray,
    mismatch_scores: np.ndarray,
    box_size: np.ndarray,
    min_score: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (top, left) positions in the whitened `frame` that score above `min_score`, and their scores.

    A box can extend beyond the frame by a third of its `box_size`.
    """
    height, width = frame.shape[:2]
    positions = np.empty(((height + box_size[0]) * (width + box_size[1]), 2), np.int64)
    scores = np.empty(len(positions))
    position_count = 0
    for top in range(-(box_size[0] // 3), height - box_size[0] + box_size[0] // 3 + 1):
        for left in range(-(box_size[1] // 3), width - box_size[1] + box_size[1] // 3 + 1):
            score = 0.0
            for pixel in range(len(offsets)):
                y = top + offsets[pixel, 0]
                x = left + offsets[pixel, 1]
                if 0 <= y < height and 0 <= x < width:
                    distance = 0.0
                    for channel in range(3):
                        distance += (frame[y, x, channel] - expected_colors[pixel, channel]) ** 2
                    score += match_scores[pixel] if distance < MATCH_THRESHOLD else mismatch_scores[pixel]
                    if score < REJECT_THRESHOLD:
                        break
            if score > min_score:
                positions[position_count, 0], positions[position_count, 1] = top, left
                scores[position_count] = score
                position_count += 1
    return positions[:position_count], scores[:position_count]


@njit(cache=True, nogil=True)
def _suppress_non_maxima(positions: np.ndarray, box_size: np.ndarray) -> np.ndarray:
    """Return the `positions`, sorted by decreasing score, whose box no retained better box overlaps by half."""
    is_retained = np.ones(len(positions), np.bool_)
    for index in range(len(positions)):
        if not is_retained[index]:
            continue
        for other_index in range(index + 1, len(positions)):
            overlap = np.maximum(box_size - np.abs(positions[index] - positions[other_index]), 0)
            is_retained[other_index] &= 2 * overlap[0] * overlap[1] < box_size[0] * box_size[1]
    return positions[is_retained]
