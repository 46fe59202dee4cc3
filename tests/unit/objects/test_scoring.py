"""The matching of discovered objects and detections to ground truth."""

import numpy as np
import pyarrow as pa
import pytest
from worlds import LabeledFrames

from sensorimotor.evaluation.detections import score_detections
from sensorimotor.evaluation.gridworld.scores import match_objects
from sensorimotor.methods.objects.frames.model import BOX_COLUMNS


def test_objects_are_matched_one_to_one():
    f1_scores, matches = match_objects(np.array([0, 0, 1, 1, -1]), np.array([0, 0, 0, -1, -1]), 2, 1)
    assert f1_scores.tolist() == [0.8, 0]
    assert matches.tolist() == [0, -1]


def test_detection_scores_count_duplicates_and_misses_but_not_unscored_objects():
    true_boxes = [(0, 0, 0, 0, 6, 8, True), (0, 1, 20, 0, 6, 8, False), (1, 1, 0, 0, 6, 8, True)]
    boxes = [(0, 0, 4, 0, 6, 8), (0, 0, 0, 1, 6, 8), (0, 1, 20, 0, 6, 8), (1, 1, 6, 0, 6, 8)]
    detections = pa.table(list(zip(*boxes, strict=True)), BOX_COLUMNS)
    scores = score_detections(detections, LabeledFrames.from_boxes([0], [], [], true_boxes).truth)
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((1 / 3, 1 / 2, 0.4))
