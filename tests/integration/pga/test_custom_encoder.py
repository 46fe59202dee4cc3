"""The example in examples/custom_encoder, from training to export."""

import shutil
import sys

import numpy as np
import onnxruntime
import pytest
from support import PROJECT_ROOT, run_in_process

from sensorimotor import InputError, TrainedPga, save_recording
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.store.stage import find_missing_stages

REFERENCE = "residual_encoder:create_encoder"
FRAMES = np.random.default_rng(0).integers(256, size=(120, 16, 16, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A copy of the example, with a short camera log. The example's module is unloaded afterwards."""
    directory = shutil.copytree(PROJECT_ROOT / "examples/custom_encoder", tmp_path_factory.mktemp("example") / "copy")
    save_recording(directory / "log.parquet", FRAMES, FRAMES[:, 0, 0, :1] / 255)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", list(sys.path))
        yield directory
    sys.modules.pop("residual_encoder", None)


@pytest.fixture(scope="module")
def overrides(directory):
    source = {"source.kind": "recording", "source.path": directory / "log.parquet", "source.image_size": 16}
    return source | {"method.updates": 4, "method.batch": 4, "method.window": 4, "method.concepts": 2}


@pytest.fixture(scope="module")
def example_run(directory, overrides):
    return run_in_process(directory / "experiment.yaml", overrides, directory / "store")


@pytest.fixture
def unimported(directory, monkeypatch):
    """Make the example's module unknown to this process, as it is to a new one."""
    monkeypatch.delitem(sys.modules, "residual_encoder", raising=False)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(directory)])


def test_model_of_a_run_is_applied_and_exported(example_run, directory, unimported, tmp_path):
    assert len(example_run.apply(directory / "log.parquet")) == len(FRAMES)
    model = example_run.model()
    assert "ResidualBlock" in str(model.network)
    model.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = np.zeros(session.get_inputs()[-1].shape, np.float32)
    policy = model.policy()
    for frame in FRAMES[:3]:
        action, _, state = session.run(None, {model.spec.senses[0].name: frame, "state": state})
        assert action == pytest.approx(policy(frame), abs=1e-3)


def test_apply_finds_an_encoder_that_moved_beside_its_experiment(example_run, directory, unimported, tmp_path):
    module_path = (directory / "residual_encoder.py").move_into(tmp_path)
    (tmp_path / "apply.yaml").write_text("base: apply")
    settings = {"source.path": directory / "log.parquet", "method.run": example_run.name}
    try:
        apply_run = run_in_process(tmp_path / "apply.yaml", settings, directory / "store")
    finally:
        module_path.move_into(directory)
        sys.modules.pop("residual_encoder", None)
    assert len(apply_run.table("annotations")) == len(FRAMES)


def test_model_file_imports_its_encoder_only_on_request(example_run, directory, tmp_path, monkeypatch):
    model_path = tmp_path / "model.pt"
    example_run.model().save(model_path)
    expected_action = example_run.model().policy()(FRAMES[0])
    assert str(directory).encode() not in model_path.read_bytes()
    del sys.modules["residual_encoder"]
    monkeypatch.chdir(directory)
    with pytest.raises(InputError, match=f"encoder='{REFERENCE}'"):
        TrainedPga.load(model_path)
    warm_start_overrides = {"source.path": directory / "log.parquet", "method.start_from": str(model_path)}
    with pytest.raises(InputError, match=f"method.encoder={REFERENCE}"):
        run_in_process("recording", warm_start_overrides, tmp_path / "store")
    assert "residual_encoder" not in sys.modules
    assert TrainedPga.load(model_path, encoder=REFERENCE).policy()(FRAMES[0]) == pytest.approx(expected_action)


def test_editing_the_encoder_rebuilds_only_the_stages_that_use_it(example_run, directory, overrides, tmp_path):
    edited_directory = shutil.copytree(directory, tmp_path / "edited", ignore=shutil.ignore_patterns("store"))
    with (edited_directory / "residual_encoder.py").open("a") as file:
        file.write("# An edit.\n")
    plan = plan_experiment(edited_directory / "experiment.yaml", overrides, directory / "store")
    missing_stages = find_missing_stages(plan.store, plan.trials[0].target_stages)
    missing_names = {stage.name for stage in missing_stages}
    assert missing_names >= {"model", "clone", "analysis"}
    assert not missing_names & {"episodes", "split"}
