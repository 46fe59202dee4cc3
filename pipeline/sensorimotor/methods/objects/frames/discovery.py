"""Fitting of a frame model. A detector proposes classes; the significance test and the verdict are common to all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from sensorimotor.methods.objects.evidence import Verdict
from sensorimotor.methods.objects.frames import saccades, tracking
from sensorimotor.methods.objects.frames.clips import (
    CLASS_ID,
    STEP,
    Clip,
    DatasetSample,
    EmbeddedDataset,
    FrameDataset,
    PartialAggregate,
    X,
    Y,
    check_frame_shape,
    subsample_frames,
)
from sensorimotor.methods.objects.frames.detector import Detector
from sensorimotor.methods.objects.frames.model import FrameModel, ObjectClass
from sensorimotor.methods.objects.frames.registry import DETECTOR_TYPES
from sensorimotor.methods.objects.frames.scene_statistics import is_smooth
from sensorimotor.methods.objects.settings import ObjectsSettings

MIN_CONCLUSIVE_FRAME_COUNT = 300
GRID_SAMPLE_FRAME_COUNT = 300
TESTED_INSTANCE_COUNT = 60
"""The approximate number of instances per class on which the significance test runs."""
MIN_MEDOID_SIMILARITY_RATIO = 0.98


class _Instance(NamedTuple):
    """One detection that is sampled for the significance test."""

    class_id: int
    position: tuple[int, ...]  # episode, x and y
    outcomes: np.ndarray  # (rows, columns) codes on the saccade grid
    picture: np.ndarray  # (height, width, 3)


class _Candidate(NamedTuple):
    """A fitted detector, and its significant classes by id."""

    detector: Detector
    classes: dict[int, ObjectClass]

    def compute_evidence_rate(self) -> float:
        """Return the evidence for the instances in an average frame: how much of a frame the classes explain."""
        return sum(
            object_class.share * object_class.copies * object_class.evidence / object_class.support
            for object_class in self.classes.values()
        )


@threadpool_limits.wrap(1)
def discover_objects(
    dataset: FrameDataset, settings: ObjectsSettings, seed: int, embedded: EmbeddedDataset | None = None
) -> FrameModel:
    """Return the model of the detector in DETECTOR_TYPES whose classes have the most evidence in `dataset`.

    A detector that uses embeddings is fitted to `embedded`, which is a subset of `dataset`, or not at all without it.
    """
    check_frame_shape(*dataset.frame_shape)
    sample = dataset.collect_sample()
    candidates = []
    for detector_type in DETECTOR_TYPES:
        if not detector_type.uses_embeddings:
            candidates += _fit_candidate(detector_type, dataset, sample, settings)
        elif embedded:
            candidates += _fit_candidate(detector_type, embedded.dataset, sample, settings)

    parameters = settings.model_dump(exclude={"kind"}) | {"random_state": seed}
    frame_shape = (*dataset.frame_shape, 3)
    has_enough_frames = dataset.frame_count >= MIN_CONCLUSIVE_FRAME_COUNT
    if not candidates:
        # In a smooth scene no patch of pixels recurs exactly, so only embeddings can show that it is empty.
        is_conclusive = has_enough_frames and (embedded is not None or not is_smooth(sample.frames))
        verdict: Verdict = "nothing" if is_conclusive else "too little data"
        return FrameModel(frame_shape, None, np.zeros(0, int), [], verdict, parameters)
    detector, classes = max(candidates, key=_Candidate.compute_evidence_rate)
    order = sorted(classes, key=lambda class_id: -classes[class_id].share * classes[class_id].copies)
    class_labels = np.full(detector.class_count, -1)
    class_labels[order] = np.arange(len(order))
    objects = [classes[class_id] for class_id in order]
    verdict = "objects" if has_enough_frames else "too little data"
    backbone = embedded.backbone if embedded and detector.uses_embeddings else None
    return FrameModel(frame_shape, detector, class_labels, objects, verdict, parameters, backbone)


def _fit_candidate(
    detector_type: type[Detector], dataset: FrameDataset, sample: DatasetSample, settings: ObjectsSettings
) -> list[_Candidate]:
    """Return the candidate of `detector_type` fitted to `dataset`, or nothing if it has no significant class."""
    detector = detector_type.fit(dataset, sample.frames)
    if detector is None:
        return []
    classes = {
        class_id: object_class
        for class_id, object_class in _evaluate_classes(dataset, detector, sample)
        if object_class.is_significant(settings.alpha, settings.min_reliability)
    }
    return [_Candidate(detector, classes)] if classes else []


def _evaluate_classes(
    dataset: FrameDataset, detector: Detector, sample: DatasetSample
) -> Iterator[tuple[int, ObjectClass]]:
    """Yield the id and the statistics of each class of `detector` that has a link, from one pass over `dataset`."""
    boxes = np.zeros((0, 6), int)  # The sample has no embeddings, so a detector that uses them gets the default grid.
    if not detector.uses_embeddings:
        boxes = detector.detect(Clip.from_frames(subsample_frames(sample.frames, GRID_SAMPLE_FRAME_COUNT)))
    grid_shapes = [
        saccades.choose_grid_shape(boxes[boxes[:, CLASS_ID] == class_id]) for class_id in range(detector.class_count)
    ]
    aggregate_clip = partial(_aggregate_clip, detector, grid_shapes, dataset.frame_count, sample.action_mask)
    instance_counts, frame_counts, motion_moments, instances = dataset.map_reduce(aggregate_clip)
    position_count = dataset.frame_count * math.prod(dataset.frame_shape)
    for class_id in np.flatnonzero(instance_counts).tolist():
        # Repeated detections at one position are not independent samples.
        instances_by_position = {instance.position: instance for instance in instances if instance.class_id == class_id}
        outcomes = np.stack([instance.outcomes for instance in instances_by_position.values()])
        statistics = saccades.compute_class_evidence(outcomes, position_count / instance_counts[class_id])
        if statistics is None:
            continue
        object_class = ObjectClass.from_statistics(
            replace(statistics, copies=float(instance_counts[class_id] / frame_counts[class_id])),
            picture=_select_picture([instance.picture for instance in instances_by_position.values()], outcomes),
            controlled=tracking.compute_control_score(motion_moments[class_id]),
            share=float(frame_counts[class_id] / dataset.frame_count),
        )
        yield class_id, object_class


def _select_picture(pictures: Sequence[np.ndarray], outcomes: np.ndarray) -> np.ndarray:
    """Return the largest of the `pictures` whose `outcomes` (instances, rows, columns) are close to the medoid's."""
    box_outcomes = saccades.crop_margin(outcomes)
    similarities = np.array([(box_outcomes == codes).sum() for codes in box_outcomes])
    candidates = np.flatnonzero(similarities >= MIN_MEDOID_SIMILARITY_RATIO * similarities.max())
    return max((pictures[index] for index in candidates.tolist()), key=np.size)


def _aggregate_clip(
    detector: Detector,
    grid_shapes: list[tuple[int, int]],
    dataset_frame_count: int,
    action_mask: np.ndarray,
    clip: Clip,
) -> PartialAggregate:
    """Return per-class instance counts, frame counts and motion moments for `clip`, and a list of sampled instances."""
    boxes = detector.detect(clip)
    class_count = detector.class_count
    quota = math.ceil(TESTED_INSTANCE_COUNT * len(clip.frames) / dataset_frame_count)
    instances = []
    for class_id, grid_shape in enumerate(grid_shapes):
        class_boxes = boxes[boxes[:, CLASS_ID] == class_id]
        positions = np.column_stack([clip.episodes[class_boxes[:, STEP]], class_boxes[:, [X, Y]]])
        rows = np.unique(positions, axis=0, return_index=True)[1]
        for row in rows[:: max(len(rows) // quota, 1)][:quota]:
            step, _, x, y, width, height = class_boxes[row]
            grid_positions = saccades.compute_grid_positions(clip.frames.shape[1:], class_boxes[row], grid_shape)
            outcomes = detector.compute_outcomes(clip, step, grid_positions)
            picture = clip.frames[step, y : y + height, x : x + width].copy()
            instances.append(_Instance(class_id, tuple(positions[row]), outcomes, picture))
    instance_counts = np.bincount(boxes[:, CLASS_ID], minlength=class_count)
    frame_counts = np.bincount(np.unique(boxes[:, [STEP, CLASS_ID]], axis=0)[:, 1], minlength=class_count)
    motion_moments = tracking.compute_motion_moments(boxes, clip, class_count, action_mask)
    return instance_counts, frame_counts, motion_moments, instances
