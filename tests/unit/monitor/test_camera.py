"""The camera model, on generated embeddings."""

import numpy as np
import pytest

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.features.backbone.embeddings import FrameEmbeddings, quantize_features
from sensorimotor.features.backbone.reference import BackboneReference
from sensorimotor.methods.monitor.camera.fitting import fit_camera_detector
from sensorimotor.methods.monitor.camera.model import CameraModel, hold_camera_surprise
from sensorimotor.methods.monitor.step_scorer import EpisodeResult
from sensorimotor_actors.episodes import Action, Sense, Spec

DIMENSION_COUNT = 16
THRESHOLD = 2
SPEC = Spec(senses=[Sense(name="front", kind="image", shape=(32, 32, 3))], action=Action(kind="continuous", names=[]))


def generate_embeddings(seed, frame_count):
    """Return embeddings whose patches are noisy copies of the first four axes."""
    generator = np.random.default_rng(seed)
    features = np.eye(DIMENSION_COUNT)[generator.integers(4, size=(frame_count, 4, 5))]
    features += generator.normal(0, 0.1, features.shape)
    texture = generator.normal(size=(frame_count, DIMENSION_COUNT)).astype(np.float32)
    return FrameEmbeddings(quantize_features(features), np.ones((frame_count, 4, 5)), texture)


def score_frames(detector, embeddings):
    return detector.score_frames(detector.compute_distances(embeddings), np.zeros(len(embeddings), int), stride=1)


@pytest.fixture(scope="module")
def detector():
    embeddings = generate_embeddings(0, 400)
    return fit_camera_detector(lambda: iter([embeddings]), np.arange(400) // 100, stride=1, seed=0)[0]


def test_new_normal_frames_are_rarely_flagged(detector):
    assert (score_frames(detector, generate_embeddings(1, 500)).surprise > THRESHOLD).mean() < 0.03


def test_unfamiliar_patch_is_flagged_and_is_the_peak_of_the_heat_map(detector):
    embeddings = generate_embeddings(2, 10)
    embeddings.patches[:, 1, 3] = 127 * np.eye(DIMENSION_COUNT)[9]
    scores = score_frames(detector, embeddings)
    assert (scores.surprise > THRESHOLD).all()
    assert (scores.heat_maps[:, 1, 3] == 1).all()
    assert scores.heat_maps.mean() < 0.1


def test_faint_patch_is_flagged_only_if_it_stays_at_one_position(detector):
    distances = detector.compute_distances(generate_embeddings(5, 20))
    faint_distance = detector.position_means.mean() + 3.3 * detector.position_stds.mean()
    flagged_fractions = []
    for columns in (np.arange(20) % 5, 0):
        patches = distances.patches.copy()
        patches[np.arange(20), 0, columns] = faint_distance
        scores = detector.score_frames(distances._replace(patches=patches), np.zeros(20, int), stride=1)
        flagged_fractions.append((scores.surprise[4:] > THRESHOLD).mean())
    assert flagged_fractions[0] < 0.2 < 0.9 < flagged_fractions[1]


def test_shifted_texture_is_flagged(detector):
    embeddings = generate_embeddings(3, 10)
    embeddings.texture[:] += 3
    assert (score_frames(detector, embeddings).surprise > THRESHOLD).all()


def test_training_frames_are_scored_without_their_own_episode():
    embeddings = generate_embeddings(4, 400)
    embeddings.patches[-10:, 0, 0] = 127 * np.eye(DIMENSION_COUNT)[9]
    _, scores = fit_camera_detector(lambda: iter([embeddings]), np.arange(400) // 100, stride=1, seed=0)
    assert (scores.surprise[-10:] > THRESHOLD).all()


def test_lasting_fault_makes_an_episode_anomalous_but_one_frame_does_not(detector):
    backbone = BackboneReference(name="a", revision="b", precision="int8")
    model = CameraModel.from_dict(CameraModel(backbone, {"front": detector}, has_episode_folds=True).to_dict())
    normal = EpisodeResult(0.0, "normal", [], "")
    surprise = np.zeros((100, 1))
    surprise[1::2] = np.nan
    surprise[50] = 9
    assert model.revise_verdict(normal, SPEC, surprise, THRESHOLD) == normal
    surprise[50:60:2] = 9
    verdict = model.revise_verdict(normal, SPEC, surprise, THRESHOLD)
    assert (verdict.status, verdict.blame) == ("anomalous", ["front"])


def test_unchecked_frame_repeats_the_last_checked_frame_of_its_episode():
    surprise = np.array([[1], [np.nan], [5], [np.nan], [np.nan], [2]])
    actions = np.zeros((6, 0))
    batch = EpisodeBatch([], np.ones((6, 1), bool), actions, actions, np.array([[0, 4], [4, 6]]), surprise)
    np.testing.assert_array_equal(hold_camera_surprise(batch)[:, 0], [1, 1, 5, 5, np.nan, 2])
