"""`monitor` and `objects` with the real backbone, which is downloaded once, on generated camera frames."""

from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import assert_tables_documented, run_in_process, skip_report, write_csv

from sensorimotor import ObjectDiscovery, TrainedMonitor, open_run
from sensorimotor.evaluation.detections import BOX
from sensorimotor.features.backbone import embedding_cache
from sensorimotor.features.backbone.embedder import embed_frames
from sensorimotor.features.backbone.embeddings import normalize_features

FRAME_SHAPE = (80, 100, 3)
EPISODE_LENGTH = 30
BALL_RADIUS = 11
SOURCE_SETTINGS = {"source.observation": "camera", "source.action": [], "source.episode": "episode"}


def render_frames(seed, frame_count):
    """Return frames of a shaded red ball on a grainy gray floor, and the ball's (frames, 2) x and y."""
    generator = np.random.default_rng(seed)
    floor = 130 + ndimage.gaussian_filter(generator.normal(0, 40, (frame_count, *FRAME_SHAPE[:2], 1)), (0, 2, 2, 0))
    centers = generator.uniform((20, 20), (80, 60), (frame_count, 2))
    y, x = np.indices(FRAME_SHAPE[:2])
    distances = np.hypot(x - centers[:, :1, None], y - centers[:, 1:, None])[..., None] / BALL_RADIUS
    frames = np.where(distances < 1, np.array([230, 40, 30]) * (1 - 0.4 * distances**2), floor)
    return (frames + generator.normal(0, 1.5, frames.shape)).clip(0, 255).astype(np.uint8), centers


def write_log(directory, frames):
    directory.mkdir()
    names = [f"{index}.png" for index in range(len(frames))]
    for name, frame in zip(names, frames, strict=True):
        Image.fromarray(frame).save(directory / name)
    write_csv(directory / "log.csv", episode=np.arange(len(frames)) // EPISODE_LENGTH, camera=names)
    return directory / "log.csv"


@pytest.fixture(scope="module")
def training_set():
    return render_frames(0, 5 * EPISODE_LENGTH)


@pytest.fixture(scope="module")
def training_settings(training_set, tmp_path_factory):
    return {"source.path": write_log(tmp_path_factory.mktemp("camera") / "logs", training_set[0])} | SOURCE_SETTINGS


@pytest.fixture(scope="module")
def monitor_run(training_settings, tmp_path_factory):
    return run_in_process("monitor", training_settings, tmp_path_factory.mktemp("store"))


def test_sticker_on_the_lens_blames_the_camera_and_shows_in_the_heat_map(monitor_run, tmp_path):
    frames, _ = render_frames(1, 2 * EPISODE_LENGTH)
    frames[44:, :20, :20] = 100 + 60 * (np.indices((20, 20)).sum(0) // 4 % 2)[..., None]
    with skip_report():
        overrides = {"method.max_frames": 30, "compute.engine": "local"}
        annotations = monitor_run.apply(write_log(tmp_path / "new", frames), overrides)
    run = open_run(store=monitor_run.stored.store.uri)
    is_flagged = annotations["alarm"].to_numpy()
    assert is_flagged[44:].all()
    assert is_flagged[:44].mean() < 0.2
    verdict = run.table("episode_scores").to_pylist()[1]
    assert (verdict["status"], verdict["blame"]) == ("anomalous", ["camera"])
    assert run.table("camera_scores")["step"].to_pylist() == 2 * list(range(0, EPISODE_LENGTH, 2))
    heat_maps = run.sql("select heat_map from moments where episode = 1 and step >= 14")["heat_map"].to_pylist()
    assert np.array(heat_maps)[:, :2, :2].mean() > 0.8 > 2 * np.array(heat_maps)[:, 4:, 4:].mean()
    assert any("checked 30 frames: steps 0, 2, 4" in sentence for sentence in run.report())
    assert_tables_documented(run)

    monitor_run.model().save(tmp_path / "monitor.pt")
    detector = TrainedMonitor.load(tmp_path / "monitor.pt").monitor()
    verdicts = [detector(frame) for frame in frames[EPISODE_LENGTH:46]]
    assert verdicts[0].surprise == pytest.approx(annotations["surprise"][EPISODE_LENGTH].as_py(), abs=1e-3)
    assert [verdict.blame for verdict in verdicts[14:]] == [["camera"], ["camera"]]


def test_objects_reuses_the_embeddings_of_monitor_and_finds_the_ball(monitor_run, training_settings, training_set):
    frames, centers = training_set
    settings = training_settings | {"method.kind": "objects"}
    with mock.patch.object(embedding_cache, "embed_frames", side_effect=AssertionError("a frame is not cached")):
        run = run_in_process("recording", settings, monitor_run.stored.store.uri)
    detections = run.sql("from detections where object = 0").to_pandas()
    assert len(detections) > 0.8 * len(frames)
    boxes = detections[list(BOX)].to_numpy()
    expected_centers = centers[detections["episode"] * EPISODE_LENGTH + detections["step"]]
    assert np.median(np.abs(boxes[:, :2] + boxes[:, 2:] / 2 - expected_centers)) < 2

    model = ObjectDiscovery.from_bytes(run.model().to_bytes())
    stored_boxes = run.sql("select x, y, width, height from detections where episode = 0 and step < 3")
    assert model.detect(frames[:3]).select(BOX).to_pylist() == stored_boxes.to_pylist()


def test_int8_embeddings_are_close_to_float32_embeddings(monitor_run, training_set):
    backbone = monitor_run.model().cameras.backbone
    float_backbone = backbone.model_copy(update={"precision": "float32"})
    quantized, exact = (
        embed_frames(reference, training_set[0][:2], (8, 10)) for reference in (backbone, float_backbone)
    )
    assert (normalize_features(quantized.patches) * normalize_features(exact.patches)).sum(-1).mean() > 0.95
