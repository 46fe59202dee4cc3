"""Reading a dataset for a model that was trained on fewer components, or on placeholder names."""

import json

from dataset_writers import create_ramp, read_log, write_hdf5, write_lerobot_dataset

from sensorimotor.sources.recordings import stages
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.files import open_store
from sensorimotor.store.lease import acquire_lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import build_stage
from sensorimotor_actors.episodes import Spec


def read_for_model(path, training_output):
    """Return the steps of the log at `path`, read for a model with the spec of `training_output`."""
    store = open_store(path.parent / ".apply")
    settings = RecordingSettings(path=str(path))
    recording = stages.inspect_recording(settings, path.parent, store)
    stage = stages.plan_steps(settings, recording, 0, Spec.model_validate(training_output.info["spec"])).stage
    with acquire_lease(store, []) as lease:
        return build_stage(stage, store / stage.path, lease, LocalEngine(), Progress(quiet=True)).read_table("steps")


def test_a_model_of_the_arms_alone_applies_to_mobile_aloha(tmp_path):
    arrays = {"observations/qpos": create_ramp(30, 14), "action": create_ramp(30, 14) / 2}
    training_output = read_log(write_hdf5(tmp_path / "static.hdf5", arrays))
    path = write_hdf5(tmp_path / "mobile.hdf5", arrays | {"base_action": -create_ramp(30)})
    assert read_for_model(path, training_output)["action"].to_pylist() == arrays["action"].tolist()


def test_a_model_with_placeholder_names_applies_to_a_gr00t_dataset(tmp_path):
    names = ("observation.state", "action")
    features = {name: {"dtype": "float32", "shape": [2], "names": ["motor_0", "motor_1"]} for name in names}
    directory = write_lerobot_dataset(tmp_path / "arm", "v2.0", (None, *names), features=features)
    training_output = read_log(directory)
    groups = {"wrist": {"start": 0, "end": 1}, "gripper": {"start": 1, "end": 2}}
    (directory / "meta/modality.json").write_text(json.dumps({"state": groups, "action": groups}))
    steps = read_for_model(directory, training_output)
    assert steps.select(names) == training_output.read_table("steps").select(names)
