"""A store that release 0.4.0 wrote. Its figures and its baselines' weights were removed to keep the archive small."""

import re
import shutil
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from support import PROJECT_ROOT, list_stage_files, run_in_process, write_csv

from sensorimotor import InputError, open_run

EXPECTED_ROW_COUNTS = {
    "objects": {"counts": 3958, "drawings": 32, "members": 4, "metrics": 12, "objects": 1, "steps": 4000},
    "robot": {
        "annotations": 220,
        "arenas": 11,
        "driving": 5,
        "events": 249,
        "frames": 151,
        "metrics": 60,
        "steps": 220,
    },
    "log": {"annotations": 200, "concepts": 5, "metrics": 11, "recording": 6, "steps": 200, "training": 30},
}


@pytest.fixture
def store(tmp_path):
    with tarfile.open(PROJECT_ROOT / "tests/released/0.4.0-store.tar.xz") as archive:
        archive.extractall(tmp_path / "store", filter="data")
    return tmp_path / "store"


def extract_numbers(findings):
    return set(re.findall(r"\d+(?:[.,]\d+)*", " ".join(findings)))


def list_step_files(run):
    """Return the names of the step files of `run`, which contain their checksums."""
    return [file.name for file in run.stored.load_stage_output(0, "episodes").files]


def evict_steps(run, store):
    shutil.rmtree(store / run.manifest["trials"][0]["stages"]["episodes"])


@pytest.mark.parametrize("run_name", EXPECTED_ROW_COUNTS)
def test_tables_open_and_a_new_report_has_the_stored_figures(run_name, store, cli):
    run = open_run(run_name, store)
    row_counts = {table_name: len(run.table(table_name)) for table_name in run.tables}
    assert row_counts.items() >= EXPECTED_ROW_COUNTS[run_name].items()
    stored_numbers = extract_numbers(run.findings)
    assert extract_numbers(run.report()) >= stored_numbers
    assert run.name in cli("ls", "--store", store)
    assert cli("clean", "--store", store) == "There is nothing to delete.\n"


@pytest.mark.parametrize("run_name", ["objects", "robot"])
def test_evicted_steps_are_rebuilt_bit_for_bit(run_name, store):
    run = open_run(run_name, store)
    expected_files = list_step_files(run)
    evict_steps(run, store)
    assert len(run.table("steps")) == EXPECTED_ROW_COUNTS[run_name]["steps"]
    assert list_step_files(run) == expected_files


def test_steps_of_release_0_3_are_rebuilt_without_hard_starts(store, tmp_path):
    run = open_run("robot", store)
    config = yaml.safe_load(run.config_text)
    experiment = {"source": config["source"] | {"hard_starts": 0}, "method": {"kind": "objects"}}
    expected_run = run_in_process(experiment, {}, tmp_path)
    del config["source"]["hard_starts"]
    run.stored.directory.write_file("config.yaml", yaml.safe_dump(config).encode())
    run.stored.directory.write_json("manifest.json", run.manifest | {"versions": {"sensorimotor": "0.3.0"}})
    evict_steps(run, store)
    assert list_step_files(open_run("robot", store)) == list_stage_files(expected_run)["episodes"]


def test_camera_pga_gives_its_stored_outputs_and_has_no_monitor(store):
    run = open_run("robot", store)
    steps = run.sql("from steps join annotations using (episode, step) where episode = 3 order by step").to_pydict()
    images = [np.frombuffer(image, np.uint8).reshape(32, 32, 3) for image in steps["camera"]]
    encoding = run.model().encode({"camera": images, "accelerometer": steps["accelerometer"]}, steps["action"])
    for name in ("z", "s", "surprise", "predicted_action", "concept"):
        assert getattr(encoding, name) == pytest.approx(np.array(steps[name]), rel=1e-3, abs=1e-4), name
    with pytest.raises(InputError, match="has no alarms"):
        run.model().monitor()


def test_numeric_pga_gives_its_stored_outputs_through_apply(store, tmp_path):
    run = open_run("log", store)
    rows = run.sql("from steps join annotations using (episode, step) where not held_out order by step").to_pydict()
    x, y = np.transpose(rows["observation"])
    annotations = run.apply(write_csv(tmp_path / "log.csv", t=np.arange(160) / 10, y=y, x=x, steer=rows["action"]))
    assert annotations["surprise"].to_pylist() == pytest.approx(rows["surprise"], rel=1e-3, abs=1e-4)
    assert annotations["concept"].to_pylist() == rows["concept"]
    assert annotations["alarm"].null_count == 160
    assert "raises no alarms" in open_run("apply", store).findings[0]


def test_discovery_model_recognizes_its_stored_members(store):
    run = open_run("objects", store)
    members = pq.read_table(f"{run.path}/members.parquet")["observation"].to_pylist()
    assert run.model().predict(members).tolist() == [0] * 4
