"""The embedding detector, on frames whose embeddings are generated from their layout."""

import numpy as np

from sensorimotor.features.backbone.embeddings import FrameEmbeddings, quantize_features
from sensorimotor.methods.objects.frames.clips import CLASS_ID, Clip, FrameDataset
from sensorimotor.methods.objects.frames.embeddings.detector import EmbeddingDetector
from sensorimotor.methods.objects.frames.embeddings.refinement import quantize_colors, refine_mask

PATCH_SIDE = 10
COLORS = np.array([[110, 110, 110], [220, 30, 30], [30, 30, 220]], np.uint8)
ATTENTION = np.array([0.5, 4, 4])


def build_clip(layouts):
    """Return the clip of `layouts` (frames, rows, columns), which hold each patch's index into COLORS."""
    features = np.eye(8)[layouts] + np.random.default_rng(0).normal(0, 0.05, (*layouts.shape, 8))
    embeddings = FrameEmbeddings(quantize_features(features), ATTENTION[layouts], np.zeros((len(layouts), 8)))
    frames = COLORS[layouts].repeat(PATCH_SIDE, axis=1).repeat(PATCH_SIDE, axis=2)
    return Clip.from_frames(frames)._replace(embeddings=embeddings)


def fit_detector(clip):
    return EmbeddingDetector.fit(FrameDataset.from_clip(clip), clip.frames)


def test_touching_objects_get_separate_boxes_and_classes():
    layouts = np.zeros((8, 10, 16), int)
    for step, layout in enumerate(layouts):
        layout[3:6, 2 + step : 5 + step] = 1
        layout[3:6, 5 + step : 8 + step] = 2
    clip = build_clip(layouts)
    boxes = EmbeddingDetector.from_arrays(fit_detector(clip).to_arrays()).detect(clip)
    assert np.bincount(boxes[:, CLASS_ID]).tolist() == [8, 8]
    np.testing.assert_allclose(sorted(boxes[:2, 2:].tolist()), [[20, 30, 30, 30], [50, 30, 30, 30]], atol=2)


def test_class_at_the_edge_is_an_object_only_if_it_moves():
    layouts = np.zeros((10, 10, 16), int)
    layouts[:, 7:, :3] = 1
    assert fit_detector(build_clip(layouts)) is None
    for step, layout in enumerate(layouts):
        layout[:3, step : step + 3] = 2
    assert fit_detector(build_clip(layouts)).class_count == 1


def test_box_shrinks_to_the_pixels_and_splits_at_a_gap():
    frame = np.full((100, 160, 3), COLORS[0])
    frame[34:56, 33:56] = frame[34:56, 64:87] = COLORS[1]
    mask = np.zeros((10, 16), bool)
    mask[3:6, 3:9] = True
    boxes = [box[:4] for box in refine_mask(quantize_colors(frame), mask)]
    np.testing.assert_allclose(boxes, [[33, 34, 23, 22], [64, 34, 23, 22]], atol=1)
