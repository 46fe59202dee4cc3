"""The examples of docs/your-data.md and docs/csv-and-spreadsheets.md, and trained models on tables."""

import re
import shlex

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
from support import PROJECT_ROOT, run_in_process, skip_report, write_csv
from table_logs import read_logs, write_table_with_images

import sensorimotor
from sensorimotor import InputError
from sensorimotor.experiment.planning import plan_experiment

GENERAL_PAGE = (PROJECT_ROOT / "docs/your-data.md").read_text()
TABLES_PAGE = (PROJECT_ROOT / "docs/csv-and-spreadsheets.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", TABLES_PAGE, re.DOTALL)
TINY_MODEL = {"method.updates": 3, "method.hidden": 8, "method.window": 4}


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A directory with every log that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    rows = np.arange(100)
    write_table_with_images(directory / "logs")
    write_csv(directory / "pump.csv", t=rows, pressure=np.sin(rows), flow=np.cos(rows))
    write_csv(directory / "export/scan.csv", **{"%time": rows, "field.ranges0": np.sin(rows)})
    write_csv(directory / "export/cmd_vel.csv", **{"%time": rows[::2], "field.angular.z": np.sin(rows[::2])})
    write_csv(
        directory / "signals.csv", Timestamp=rows.repeat(2), Key=["speed", "throttle"] * 100, Value=np.sin(range(200))
    )
    wall_lines = [f"{'0.5,' * 23}{row % 7}.5,{'left' if row % 7 < 3 else 'ahead'}\n" for row in range(200)]
    (directory / "wall.csv").write_text("".join(wall_lines))
    workbook = openpyxl.Workbook()
    workbook.active.append(["time", "pressure", "flow", "valve"])
    for row in np.column_stack([rows, np.sin(rows), np.cos(rows), rows % 5 / 4]).tolist():
        workbook.active.append(row)
    workbook.save(directory / "rig.xlsx")
    return directory


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split()[1])
def test_the_experiment_files_are_valid_and_read_every_file(example, example_directory, tmp_path):
    (example_directory / "example.yaml").write_text(example)
    settings = plan_experiment(example_directory / "example.yaml", {}, tmp_path).trials[0].experiment.source
    output = read_logs(store_directory=tmp_path, **settings.model_dump())
    assert len(output.read_table("steps")) >= 90
    assert set(output.read_table("files")["status"].to_pylist()) == {"read"}


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_experiment = sensorimotor.run
    monkeypatch.setattr(
        sensorimotor, "run", lambda name, overrides: run_experiment(name, overrides | TINY_MODEL), False
    )
    variables = {}
    with skip_report():
        exec(re.search(r"```python\n(.*?)```", GENERAL_PAGE, re.DOTALL)[1], variables)
    assert variables["run"].table("recorded_episodes")["step_count"].to_pylist() == [40] * 5


def test_the_apply_command_matches_columns_and_named_actions_by_name(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(200)
    columns = {
        "x1": rows % 7 + 0.5,
        "x2": rows % 4 + 0.5,
        "do": ["abc"[row % 3] if row >= 40 else "bc"[row % 2] for row in rows],
    }
    write_csv(tmp_path / "old.csv", **columns)
    write_csv(tmp_path / "new.csv", **{name.upper(): values[:40] for name, values in reversed(columns.items())})
    settings = {"source.path": "old.csv", "source.observation": "x*", "source.action": "do"}
    run = run_in_process("monitor", settings, "results")
    with skip_report():
        expected_scores = run.apply("old.csv")["surprise"].to_pylist()[:40]
        cli(*shlex.split(re.search(r"^sensorimotor (apply .*)", GENERAL_PAGE, re.MULTILINE)[1]))
    assert max(expected_scores) > 0
    assert pq.read_table("annotations.parquet")["surprise"].to_pylist() == pytest.approx(expected_scores, abs=1e-4)
    with pytest.raises(InputError, match="the model needs x2"):
        run.apply("new.csv", {"source.observation": "x1"})


def test_a_trial_is_applied_with_its_own_columns_and_rate(tmp_path):
    def write_log(name, rate):
        ticks = np.arange(10 * rate) * 10 // rate
        times = np.arange(10 * rate) / rate
        return write_csv(tmp_path / name, t=times, p=ticks % 7 + 0.5, q=ticks % 4 * 10 + 0.5, do=ticks % 3 - 1)

    settings = {"source.path": write_log("log.csv", 10), "source.action": "do", "source.time": "t"}
    run = run_in_process(
        "recording", settings | {"sweep.source.observation": ["p", "q"]} | TINY_MODEL, tmp_path / "store"
    )
    with skip_report():
        scores = run.apply(write_log("fast.csv", 50), trial=1)["surprise"].to_pylist()[:9]
    ticks = np.arange(9)
    assert max(scores) > 0
    assert run.model(1).encode(ticks % 4 * 10 + 0.5, ticks % 3 - 1).surprise == pytest.approx(scores, abs=1e-4)


def test_gridworld_steps_exported_to_csv_give_the_same_objects(objects_run, cli, tmp_path):
    query = "select episode, patch, action from steps order by episode, step"
    path = tmp_path / "steps.csv"
    path.write_text(cli("sql", query, "--format", "csv", "--store", objects_run.stored.store.uri))
    source = {"kind": "recording", "path": str(path), "observation": "patch", "action": "action", "episode": "episode"}
    run = run_in_process({"source": source, "method": {"kind": "objects"}}, {}, tmp_path / "store")
    members_query = "select object, state, count from members order by all"
    assert run.metrics["objects_found"] == 2
    assert run.sql(members_query) == objects_run.sql(members_query)


@pytest.mark.parametrize(
    ("source", "method"),
    [
        ({"kind": "gridworld", "steps": 400}, "pga"),
        ({"kind": "robot", "steps": 320, "test_steps": 100}, "objects"),
        ({"kind": "robot", "steps": 320, "test_steps": 100}, "objects-paper"),
    ],
    ids=["gridworld-pga", "robot-objects", "robot-objects-paper"],
)
def test_each_simulator_runs_with_the_other_papers_method(source, method, tmp_path):
    overrides = TINY_MODEL | {"method.driving_arenas": 0} if method == "pga" else {}
    assert run_in_process({"source": source, "method": {"kind": method}}, overrides, tmp_path).findings


def test_a_dry_run_refuses_the_papers_method_on_images_alone(example_directory, tmp_path, cli):
    settings = [f"source.path={example_directory / 'logs'}", "source.observation=camera", "source.action=steering"]
    with pytest.raises(InputError, match="only images"):
        cli("run", "recording", *settings, "method.kind=objects-paper", "--store", tmp_path, "--dry-run")
