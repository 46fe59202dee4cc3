"""Runs of the `states`, `counts` and `objects` stages."""

import numpy as np
import pytest
from support import run_in_process
from worlds import simulate_gridworld

from sensorimotor import ObjectDiscovery, save_recording
from sensorimotor.methods.objects.vectors import counting


@pytest.mark.parametrize("preset", ["objects", "objects-paper"])
def test_stored_tensor_equals_a_numpy_oracle(preset, tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "ROWS_PER_PARTITION", 30_000)
    monkeypatch.setattr(counting, "MAX_ROWS_PER_GROUP", 50_000)
    run = run_in_process(preset, {"source.steps": 130_000, "source.shard_steps": 30_000}, tmp_path)
    steps = run.sql("select episode, patch, action from steps order by episode, step")
    episodes, patches, actions = (column.to_numpy() for column in steps.columns)
    codebook, _ = counting.read_codebooks(run.stored.load_stage_output(0, "states").read_bytes("codebooks"))
    states = codebook.ids[np.searchsorted(codebook.symbols[:, 0], patches)]
    transitions = np.column_stack([states[:-1], actions[:-1], states[1:]])[episodes[1:] == episodes[:-1]]
    expected = np.column_stack(np.unique(transitions, axis=0, return_counts=True))
    cells = run.sql("select state, action, next_state, count from counts order by all")
    assert np.array_equal(np.column_stack(cells.columns), expected)
    assert run.metrics["transitions"] == 130_000 - 5 == cells["count"].to_numpy().sum()


def test_empty_room_is_a_static_background(tmp_path):
    source = {"kind": "gymnasium", "id": "minigrid:MiniGrid-Empty-5x5-v0", "steps": 5_000}
    run = run_in_process({"source": source, "method": {"kind": "objects"}}, {}, tmp_path)
    assert run.model().n_objects_ == 0
    assert run.metrics["background_share"] > 0.5
    assert "static background" in run.findings[1]


def test_static_background_is_not_a_true_object(tmp_path):
    metrics = run_in_process("objects", {"source.p_env": 0}, tmp_path).metrics
    assert (metrics["objects_true"], metrics["objects_found"], metrics["success"]) == (2, 2, 1)


def test_run_and_estimator_agree_on_integral_floats(tmp_path):
    _, observations, actions, _ = simulate_gridworld(3e5)
    observations = (observations @ 4.0 ** np.arange(9))[:, None]
    actions = actions.astype(float)
    path = save_recording(tmp_path / "log.parquet", observations, actions)
    run = run_in_process("recording", {"source.path": path, "method.kind": "objects"}, tmp_path / "store")
    expected = ObjectDiscovery().fit_predict(observations, actions)
    assert expected.max() == 1
    assert np.array_equal(run.model().predict(observations), expected)


def test_drawings_match_the_true_objects(objects_run):
    rows = objects_run.table("drawings").to_pylist()

    def select_pixels(kind, index):
        return {
            (row["y"], row["x"]): row["value"] for row in rows if (row["kind"], row["true_object"]) == (kind, index)
        }

    for index in (0, 1):
        drawn_pixels = select_pixels("found", index)
        true_pixels = select_pixels("true", index)
        assert len(drawn_pixels) >= 20
        assert any(
            all(true_pixels.get((y + dy, x + dx)) == value for (y, x), value in drawn_pixels.items())
            for dy, dx in np.ndindex(3, 3)
        )


def test_paper_method_needs_motor_information(tmp_path):
    run = run_in_process("objects-paper", {"source.steps": 8e6, "sweep.method.motor": [True, False]}, tmp_path)
    counts = run.sql("select value from metrics where name in ('clusters', 'objects_found') order by trial, name")
    assert counts["value"].to_pylist() == [3, 2, 2, 0]
    run.report()
    assert {"cuts.png", "similarity.png"} <= set((run.stored.directory / "figures").list_file_sizes())


def test_receptive_field_shrinks_to_objects_smaller_than_the_sensor(tmp_path):
    overrides = {"source.sensor_size": 7, "source.object_size": [5, 6], "source.steps": 4e5}
    run = run_in_process("objects", overrides, tmp_path)
    used_columns = [index for index, use in enumerate(run.model().columns_) if use == "exact"]
    assert run.metrics["success"]
    assert used_columns == [7 * row + column for row in (2, 3, 4) for column in (2, 3, 4)]
