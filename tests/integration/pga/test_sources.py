"""The PGA's pipeline on sources with unusual columns, actions or sizes."""

import numpy as np
import pytest
from pga_support import simulate_cart
from support import run_in_process, write_csv

from sensorimotor import InputError, save_recording
from sensorimotor.datasets.episode_dataset import EpisodeDataset

SHORT_TRAINING = {"method.updates": 4, "method.hidden": 16, "method.window": 4, "method.concepts": 2}
COLUMN_SETTINGS = {"source.observation": ["x", "goal"], "source.action": "push", "source.episode": "trip"}
CONTROL_METRICS = ("control_error", "control_error_repeat_last", "control_error_ridge")


def run_recording(directory, columns, overrides=None):
    settings = COLUMN_SETTINGS | SHORT_TRAINING | {"source.path": write_csv(directory / "log.csv", **columns)}
    return run_in_process("recording", settings | (overrides or {}), directory / "store")


@pytest.fixture(scope="module")
def reference_metrics(tmp_path_factory):
    return run_recording(tmp_path_factory.mktemp("reference"), simulate_cart(600)).metrics


def test_shifting_and_scaling_columns_changes_no_error_metric(reference_metrics, tmp_path):
    columns = simulate_cart(600)
    columns["x"] = (columns["x"] * 1e6).round().astype(int) + 470_000_000_000
    columns["goal"] = columns["goal"] * 1e-2 + 1500
    columns["push"] = columns["push"] * 500 - 4.7e8
    metrics = run_recording(tmp_path, columns).metrics
    for name in (*CONTROL_METRICS, "control_error_cnn", "vector_rmse_1", "vector_rmse_5"):
        assert metrics[name] == pytest.approx(reference_metrics[name], rel=0.01)


@pytest.mark.parametrize("column", ["push", "x"])
def test_sentinel_values_in_every_episode_barely_change_the_metrics(reference_metrics, column, tmp_path):
    columns = simulate_cart(600)
    columns[column][50::100] = -999
    metrics = run_recording(tmp_path, columns).metrics
    for name in CONTROL_METRICS:
        assert metrics[name] == pytest.approx(reference_metrics[name], rel=0.15)


def test_largest_float_is_not_treated_as_an_action_bound(tmp_path):
    (tmp_path / "unbounded.py").write_text(
        "import gymnasium as gym, numpy as np\n"
        "def make():\n"
        "    space = gym.spaces.Box(np.finfo('f').min, np.finfo('f').max, (1,))\n"
        "    return gym.wrappers.TransformAction(gym.make('Pendulum-v1'), lambda action: action, space)\n"
        "policy = lambda observation: [observation[2] / 4]"
    )
    source = "{kind: gymnasium, id: 'unbounded:make', policy: 'unbounded:policy', steps: 600}"
    (tmp_path / "experiment.yaml").write_text(f"source: {source}\nmethod: {{kind: pga}}")
    run = run_in_process(tmp_path / "experiment.yaml", SHORT_TRAINING, tmp_path / "store")
    assert 0.01 < run.metrics["control_error_repeat_last"] < 1
    assert 0.01 < run.metrics["control_error"] < 1


def test_angle_wraparound_is_not_a_discontinuity(tmp_path):
    turn_rates = np.random.default_rng(0).normal(8, 3, 1000)
    headings = np.cumsum(turn_rates) % 360 - 180
    columns = {"x": headings, "goal": turn_rates, "push": np.roll(headings, -1), "trip": np.arange(1000) // 100}
    run = run_recording(tmp_path, columns)
    scores = run.model().encode(np.column_stack([headings, turn_rates]), columns["push"]).surprise
    is_wraparound = np.diff(headings, prepend=0) < -180
    assert scores[is_wraparound].mean() < 2 * scores[~is_wraparound].mean()
    assert run.metrics["control_error_repeat_last"] == pytest.approx(8 / 180, rel=0.1)
    predicted_heading = run.model().imagine([[170, 8], [178, 8]], [178], [-174])["observation"][0, 0]
    assert abs(predicted_heading) > 150


def test_categorical_observation_is_one_hot_encoded_and_predicted_as_a_category(tmp_path):
    source = {"kind": "gymnasium", "id": "FrozenLake-v1", "steps": 600}
    model = run_in_process({"source": source, "method": {"kind": "pga"}}, SHORT_TRAINING, tmp_path).model()
    assert model.network.normalizer.shapes == [(16,)]
    assert model.imagine([4], [], [0])["observation"].item() in range(16)


def test_random_actions_are_predicted_beside_baselines_and_not_imitated(tmp_path):
    source = {"kind": "gymnasium", "id": "Pendulum-v1", "steps": 1000}
    run = run_in_process({"source": source, "method": {"kind": "pga", "hidden": 32, "updates": 60}}, {}, tmp_path)
    for suffix in ("", "_mlp", "_linear"):
        assert run.metrics[f"vector_rmse_1{suffix}"] < 0.9 * run.metrics["vector_rmse_1_repeat_last"]
        assert run.metrics[f"vector_rmse_20{suffix}"] > run.metrics[f"vector_rmse_1{suffix}"]
    assert "control_error" not in run.metrics
    assert "clone" not in run.stored.trials[0]["stages"]
    assert run.findings[0].startswith("The 1-step prediction")


def test_source_without_actions_is_predicted_and_has_no_control_metrics(tmp_path):
    phases = np.arange(1500) / 2
    path = save_recording(tmp_path / "log.parquet", np.column_stack([np.sin(phases), np.cos(phases)]), None)
    overrides = {"method.updates": 100, "method.hidden": 32, "method.batch": 64, "source.path": path}
    run = run_in_process("recording", SHORT_TRAINING | overrides, tmp_path / "store")
    assert run.metrics["vector_rmse_1"] < 0.5 * run.metrics["vector_rmse_1_repeat_last"]
    names = [*run.metrics, *run.apply(path).column_names]
    assert not [name for name in names if "control" in name or "action" in name]
    assert len(run.model().encode([[0, 1], [0.5, 0.9]]).z) == 2
    with pytest.raises(InputError, match="no policy"):
        run.model().policy()


def test_log_without_consecutive_recorded_actions_has_no_control_error(tmp_path):
    columns = simulate_cart(500)
    columns["push"][np.arange(500) % 100 < 99] = np.nan
    run = run_recording(tmp_path, columns)
    assert run.metrics["held_out_transitions"] == 0
    assert "control_error" not in run.metrics


def test_black_frame_in_a_recording_is_not_a_missing_frame(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(100, 16, 16, 3), dtype=np.uint8)
    path = save_recording(tmp_path / "log.parquet", frames, None)
    model = run_in_process("recording", SHORT_TRAINING | {"source.path": path}, tmp_path / "store").model()
    black_frame_encoding = model.encode([frames[0], 0 * frames[0]])
    missing_frame_encoding = model.encode([frames[0], None])
    assert black_frame_encoding.surprise[1] > model.encode(frames[:2]).surprise[1]
    assert (black_frame_encoding.z[1] != missing_frame_encoding.z[1]).any()


def test_episodes_of_one_trip_are_held_out_together(tmp_path):
    columns = simulate_cart(1000)
    columns["t"] = np.arange(1000) + 50 * (np.arange(1000) // 25)
    run = run_recording(tmp_path, columns, {"source.time": "t"})
    held_out_fractions = run.sql(
        "select avg(held_out::int) from annotations join steps using (episode, step) group by (source_row - 2) // 100"
    )
    assert len(run.table("episodes")) == 40
    assert sorted(held_out_fractions[0].to_pylist()) == [0] * 8 + [1] * 2


def test_samples_and_metrics_cover_a_log_of_several_chunks(tmp_path, monkeypatch):
    """The action is constant until after the ridge baseline's sample size, and alternates from there on."""
    monkeypatch.setattr("sensorimotor.datasets.episode_dataset.CHUNK_BYTES", 300_000)
    monkeypatch.setattr("sensorimotor.methods.pga.baselines.ridge.MAX_TRAINING_STEPS", 5_000)
    steps = np.arange(8_000)
    is_late = steps >= 5_250
    actions = np.where(is_late, 0.5 - steps % 2, 0.25)
    observations = np.column_stack([is_late * 5.0, np.sin(steps)])
    (tmp_path / "logs").mkdir()
    for index, rows in enumerate(np.split(steps, 4)):
        save_recording(tmp_path / f"logs/{index}.parquet", observations[rows], actions[rows], rows // 200)
    run = run_in_process("recording", SHORT_TRAINING | {"source.path": tmp_path / "logs"}, tmp_path / "store")
    assert run.metrics["held_out_transitions"] == 8 * 199
    assert run.metrics["control_error_ridge"] < 0.02
    dataset = EpisodeDataset.from_split(*(run.stored.load_stage_output(0, name) for name in ("episodes", "split")))
    sample = dataset.load_sample("training", 4_000)
    assert np.mean(sample.observations[0][:, 0] > 4) == pytest.approx(is_late.mean(), abs=0.12)
