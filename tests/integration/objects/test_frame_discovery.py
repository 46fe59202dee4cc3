"""Discovery in frames, scored against ground truth, and runs of its stages."""

import re

import numpy as np
import pytest
from support import PROJECT_ROOT, assert_tables_documented, read_stage_manifest, run_in_process
from worlds import generate_minigrid_frames, generate_sprite_frames

from sensorimotor import ObjectDiscovery, save_recording
from sensorimotor.evaluation.detections import score_detections

GOLDEN_OUTPUTS = {
    "objects": (
        3,
        "select sum((object + 1) * (evidence + links + share + copies + controlled)) from objects",
        3575.3206,
    ),
    "detections": (
        2,
        "select sum((object + 1) * (x + 3 * y + width * height) + step)::double from detections",
        266414.0,
    ),
}
"""For each stage: its version, a query on the run of `recording_run`, and the query's value."""


def fit_and_reload(dataset):
    return ObjectDiscovery.from_bytes(
        ObjectDiscovery().fit(dataset.frames, dataset.actions, dataset.episodes).to_bytes()
    )


@pytest.fixture(scope="module")
def recording():
    dataset = generate_sprite_frames(4, 500, class_count=2)
    return dataset.frames[:, :44], dataset.actions, dataset.episodes


@pytest.fixture(scope="module")
def recording_run(recording, tmp_path_factory):
    directory = tmp_path_factory.mktemp("frames")
    source = {"kind": "recording", "path": str(save_recording(directory / "log.parquet", *recording))}
    return run_in_process({"source": source, "method": {"kind": "objects"}}, {}, directory / "store")


@pytest.mark.parametrize(("background", "corruption"), [("changing", None), ("panning", "jpeg"), ("still", "noise")])
def test_textured_sprites_are_detected_classified_and_counted(background, corruption):
    model = fit_and_reload(generate_sprite_frames(4, 800, background, 3, corruption, episode_steps=40))
    test_set = generate_sprite_frames(4, 100, background, 3, corruption, is_test_set=True, episode_steps=10)
    scores = score_detections(model.detect(test_set.frames), test_set.truth)
    assert (model.n_objects_, model.verdict_) == (3, "objects")
    assert scores.f1 > 0.97
    assert scores.ami > 0.97
    player = model.objects_[scores.class_mapping[0]]
    distractor = model.objects_[scores.class_mapping[1]]
    assert player.controlled > 0.8
    assert distractor.controlled < 0.1
    assert distractor.copies > 1.2 > player.copies
    assert player.picture.shape[:2] == (test_set.truth["height"][0].as_py(), test_set.truth["width"][0].as_py())


@pytest.mark.parametrize(
    ("background", "texture_scale"), [("changing", 1), ("panning", 1), ("still", 1), ("panning", 2)]
)
def test_background_without_objects_has_nothing(background, texture_scale):
    dataset = generate_sprite_frames(6, 800, background, 0, texture_scale=texture_scale)
    model = fit_and_reload(dataset)
    assert (model.n_objects_, model.verdict_) == (0, "nothing")
    assert len(model.detect(dataset.frames[:5])) == 0


def test_minigrid_objects_are_detected_under_its_lighting():
    name = "MiniGrid-DoorKey-8x8-v0"
    model = fit_and_reload(generate_minigrid_frames(name, 0, 800, episode_steps=20))
    test_set = generate_minigrid_frames(name, 1, 200, episode_steps=20)
    scores = score_detections(model.detect(test_set.frames), test_set.truth)
    assert scores.f1 > 0.95
    assert scores.ami > 0.9
    player_index = np.argmax([object_class.controlled for object_class in model.objects_])
    assert player_index not in scores.class_mapping.values()


def test_run_uses_the_native_frame_size_and_agrees_with_the_estimator(recording, recording_run):
    expected = ObjectDiscovery().fit(*recording).detect(recording[0])
    detections = recording_run.sql("select episode * 100 + step as step, object, x, y, width, height from detections")
    assert detections.to_pydict() == expected.to_pydict()
    assert "Found 2 object classes in 500 frames." in recording_run.findings
    assert recording_run.model().n_objects_ == 2
    assert_tables_documented(recording_run)


def test_report_draws_classes_and_detections(recording_run):
    recording_run.report()
    assert {"objects.png", "detections.png"} <= set((recording_run.stored.directory / "figures").list_file_sizes())


@pytest.mark.parametrize("stage", GOLDEN_OUTPUTS)
def test_stage_output_changes_only_with_its_version(recording_run, stage):
    version, query, expected = GOLDEN_OUTPUTS[stage]
    assert read_stage_manifest(recording_run, stage)["version"] == version
    assert recording_run.sql(query)[0][0].as_py() == pytest.approx(expected, rel=1e-6)


def test_documented_environment_runs(tmp_path):
    page = (PROJECT_ROOT / "docs/frames.md").read_text()
    (tmp_path / "pixels.py").write_text(re.search(r"```python\n(# pixels.py\n.*?)```", page, re.DOTALL)[1])
    (tmp_path / "pixels.yaml").write_text(re.search(r"```yaml\n(# pixels.yaml\n.*?)```", page, re.DOTALL)[1])
    run = run_in_process(tmp_path / "pixels.yaml", {"source.steps": 700}, tmp_path / "store")
    assert run.metrics["objects_found"] == 3
    assert run.sql("select max(x) from detections")[0][0].as_py() > 32
