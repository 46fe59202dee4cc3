"""Files that release 0.5.0 wrote must give the outputs that it gave. Each `*-outputs.npz` holds inputs and outputs."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from sensorimotor import ObjectDiscovery, Seeker, TrainedPga, open_run

RELEASE_DIRECTORY = Path(__file__).parents[2] / "released/0.5.0"
ROW_COUNTS = {
    "log": {"alarms": 1, "annotations": 900, "concepts": 11, "metrics": 49, "segments": 129, "steps": 900},
    "apply": {"alarms": 2, "annotations": 300, "moments": 35, "timeline": 300, "traces": 3717},
    "objects": {"counts": 7997, "metrics": 26, "steps": 8000, "trials": 2},
    "robot": {"annotations": 325, "frames": 166, "metrics": 57, "steps": 325},
}


def load_outputs(name):
    with np.load(RELEASE_DIRECTORY / f"{name}-outputs.npz") as arrays:
        return dict(arrays)


def load_discovery_model(name):
    return ObjectDiscovery.from_bytes((RELEASE_DIRECTORY / f"{name}.npz").read_bytes())


def get_observations(outputs):
    return {name.removeprefix("input_"): values for name, values in outputs.items() if name.startswith("input_")}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


@pytest.fixture
def store(tmp_path):
    with tarfile.open(RELEASE_DIRECTORY / "store.tar.xz") as archive:
        archive.extractall(tmp_path / "store", filter="data")
    return tmp_path / "store"


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", ["numeric-pga", "camera-pga"])
def test_pga_encodes_an_episode_as_released(name, is_saved_again, tmp_path):
    expected = load_outputs(name)
    model = TrainedPga.load(RELEASE_DIRECTORY / f"{name}.pt")
    if is_saved_again:
        model.save(tmp_path / "model.pt")
        model = TrainedPga.load(tmp_path / "model.pt")
    annotations = model.encode(get_observations(expected), expected["actions"])
    for column in ("z", "s", "surprise", "predicted_action"):
        assert_close(getattr(annotations, column), expected[column])
    assert annotations.alarm.tolist() == expected["alarm"].tolist()
    assert annotations.concept.tolist() == expected["concept"].tolist()


@pytest.mark.parametrize("name", ["numeric-pga", "camera-pga"])
def test_pga_streams_acts_and_imagines_as_released(name):
    expected = load_outputs(name)
    model = TrainedPga.load(RELEASE_DIRECTORY / f"{name}.pt")
    observations = get_observations(expected)
    actions = expected["actions"]
    steps = [{sense: values[step] for sense, values in observations.items()} for step in range(len(actions))]

    monitor = model.monitor()
    verdicts = [monitor(step, last_action) for step, last_action in zip(steps, [None, *actions[:-1]], strict=True)]
    assert_close([verdict.surprise for verdict in verdicts], expected["streamed_surprise"])
    assert [",".join(verdict.blame) for verdict in verdicts] == expected["streamed_blame"].tolist()

    policy = model.policy()
    assert_close([policy(step) for step in steps[:20]], expected["policy_actions"])

    history = {sense: values[:10] for sense, values in observations.items()}
    for sense, values in model.imagine(history, actions[:10], actions[9:13]).items():
        tolerance = 1 if values.dtype == np.uint8 else 2e-3
        np.testing.assert_allclose(values.astype(float), expected[f"imagined_{sense}"], atol=tolerance)


def test_vector_discovery_model_predicts_as_released():
    expected = load_outputs("vector-discovery")
    model = load_discovery_model("vector-discovery")
    next_observations, probabilities = model.predict_next(expected["observations"], expected["actions"])
    assert model.predict(expected["observations"]).tolist() == expected["objects"].tolist()
    assert next_observations.tolist() == expected["next_observations"].tolist()
    assert_close(probabilities, expected["probabilities"])
    assert_close([discovered.evidence for discovered in model.objects_], expected["evidence"])


@pytest.mark.parametrize("detector", ["sprites", "patterns", "bands"])
def test_frame_model_detects_as_released(detector):
    expected = load_outputs(f"{detector}-discovery")
    released_model = load_discovery_model(f"{detector}-discovery")
    for model in (released_model, ObjectDiscovery.from_bytes(released_model.to_bytes())):
        detections = model.detect(expected["frames"])
        assert np.column_stack(detections.columns).tolist() == expected["detections"].tolist()
        assert_close([object_class.evidence for object_class in model.objects_], expected["evidence"])
        assert_close([object_class.controlled for object_class in model.objects_], expected["controlled"])


def test_seeker_acts_as_released():
    expected = load_outputs("seeker")
    policy = Seeker.load(RELEASE_DIRECTORY / "seeker.npz").policy(int(expected["object_class"]))
    # Rounding can reorder two plans of nearly equal cost, and later steps start from the plan that won.
    assert_close(policy(expected["frames"][0]), expected["actions"][0])


@pytest.mark.parametrize("name", ROW_COUNTS)
def test_store_opens_whole_and_its_report_is_drawn_again(name, store):
    run = open_run(name, store)
    row_counts = {table: len(run.table(table)) for table in run.tables}
    assert row_counts.items() >= ROW_COUNTS[name].items()
    assert run.report()
    assert Path(run.report_path).stat().st_size > 10_000


def test_stored_model_scores_a_log_as_released(store):
    expected = open_run("apply", store).table("annotations")
    actual = open_run("log", store).apply(RELEASE_DIRECTORY / "faulty-log.csv")
    for column in ("surprise", "z", "s", "predicted_action"):
        assert_close(actual[column].to_pylist(), expected[column].to_pylist())
    for column in ("alarm", "concept"):
        assert actual[column].to_pylist() == expected[column].to_pylist()
