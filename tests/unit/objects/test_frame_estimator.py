"""`ObjectDiscovery` on small frame inputs, and the detector protocol."""

import numpy as np
import pytest
from worlds import generate_banded_frames, generate_game_frames, generate_sprite_frames

from sensorimotor import InputError, ObjectDiscovery
from sensorimotor.methods.objects.frames import registry
from sensorimotor.methods.objects.frames.sprites.detector import SpriteDetector

BOX_COLUMNS = ["step", "x", "y", "width", "height"]


@pytest.fixture(scope="module")
def game():
    return generate_game_frames(400)


@pytest.fixture(scope="module")
def game_model(game):
    return ObjectDiscovery().fit(game.frames, game.actions)


def get_max_control_score(model):
    return max(object_class.controlled for object_class in model.objects_)


def test_animation_poses_are_one_class(game, game_model):
    detections = game_model.detect(game.frames)
    assert game_model.n_objects_ == 2
    assert detections.select(BOX_COLUMNS) == game.truth.select(BOX_COLUMNS)
    assert len(set(zip(detections["object"].to_pylist(), game.truth["kind"].to_pylist(), strict=True))) == 2


@pytest.mark.parametrize(
    ("mask", "color"),
    [(np.ones((7, 7), bool), (220, 40, 40)), (np.ones((8, 16), bool), 200), (np.eye(7, dtype=bool), 200)],
    ids=["color", "size", "shape"],
)
def test_unseen_blob_is_not_detected(game, game_model, mask, color):
    frames = game.frames[:4].copy()
    frames[:, 14 : 14 + mask.shape[0], 5 : 5 + mask.shape[1]][:, mask] = color
    assert len(game_model.model_.detector.background.extract_blobs(frames).steps) == 3 * len(frames)
    assert game_model.detect(frames) == game_model.detect(game.frames[:4])


def test_partly_occluded_sprite_is_detected(game, game_model):
    frames = game.frames[:4].copy()
    frames[:, 25:27] = 0
    assert len(game_model.detect(frames)) == 2 * len(frames)


def test_banded_objects_are_detected_at_every_scale():
    dataset = generate_banded_frames(300)
    model = ObjectDiscovery.from_bytes(ObjectDiscovery().fit(dataset.frames, None, dataset.episodes).to_bytes())
    detected_boxes = model.detect(dataset.frames).select(BOX_COLUMNS).to_pylist()
    true_boxes = dataset.truth.filter(dataset.truth["counts"]).select(BOX_COLUMNS).to_pylist()
    assert model.n_objects_ == 2
    assert all(box in detected_boxes for box in true_boxes)


@pytest.mark.parametrize("missing_value", [None, np.nan], ids=["discrete", "continuous"])
def test_missing_actions_do_not_lower_the_control_score(game, missing_value):
    actions = np.where(np.arange(len(game.actions)) % 10 < 4, missing_value, game.actions)
    assert get_max_control_score(ObjectDiscovery().fit(game.frames, actions)) > 0.8


def test_always_missing_action_column_is_ignored(game):
    empty_column = np.full(len(game.actions), np.nan)
    expected = get_max_control_score(ObjectDiscovery().fit(game.frames, game.actions.astype(float)))
    model = ObjectDiscovery().fit(game.frames, np.column_stack([empty_column, game.actions]))
    assert get_max_control_score(model) == pytest.approx(expected)
    assert get_max_control_score(ObjectDiscovery().fit(game.frames, empty_column)) == 0


def test_registered_detector_is_fitted_saved_and_loaded(game):
    class CustomDetector(SpriteDetector):
        format_name = "custom"

    registry.DETECTOR_TYPES.insert(0, CustomDetector)
    try:
        data = ObjectDiscovery().fit(game.frames).to_bytes()
        assert isinstance(ObjectDiscovery.from_bytes(data).model_.detector, CustomDetector)
    finally:
        registry.DETECTOR_TYPES.remove(CustomDetector)
    with pytest.raises(InputError, match="detector 'custom'"):
        ObjectDiscovery.from_bytes(data)


def test_few_frames_are_too_little_data():
    assert ObjectDiscovery().fit(generate_sprite_frames(0, 5).frames).verdict_ == "too little data"


def test_invalid_frames_are_rejected(game, game_model):
    frames = game.frames[:3]
    with pytest.raises(InputError, match="uint8"):
        ObjectDiscovery().fit(frames / 255)
    with pytest.raises(InputError, match="at least 16"):
        ObjectDiscovery().fit(frames[:, :8])
    with pytest.raises(InputError, match="one shape"):
        ObjectDiscovery().fit([frames[0], frames[1, :20]])
    with pytest.raises(InputError, match="fitted on frames of shape"):
        game_model.detect(frames[:, :20])
    with pytest.raises(InputError, match="use detect"):
        game_model.predict(frames)
