"""A user's method from end to end, without Ray."""

import re
import shutil

import pytest
from support import PROJECT_ROOT, run_in_process, write_csv

from sensorimotor import InputError, open_run
from sensorimotor.experiment import loading, sweep
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.methods.user.inspection import describe_method
from sensorimotor_actors.errors import WorkerError

METHOD_SOURCE = """
import pathlib
from dataclasses import dataclass
from typing import Literal

from offsets import OFFSET
from sensorimotor import FitResult

UNIT = pathlib.Path(__file__).with_name("unit.txt").read_text()

@dataclass
class Total:
    value: float

    def describe(self):
        return f"{self.value + OFFSET:g} {UNIT}"

@dataclass
class Summation:
    scale: float
    count: int = 3
    sign: Literal["plus", "minus"] = "plus"
    indices: tuple[int, ...] = ()
    weights_path: str = ""

    def fit(self, episodes, seed):
        print("printing is harmless")
        if self.count == 0:
            raise KeyError("the user's error")
        total = self.scale * sum(episode.observations["x"].sum() for episode in episodes)
        return FitResult({"total": total + OFFSET}, {"draws": {"seed": [seed] * self.count}}, Total(total))
"""
EXPERIMENT_SOURCE = """
source: {kind: recording, path: log.csv, observation: {x: [x]}, action: u}
method: {kind: "summation:Summation", scale: 1}
"""


def write_project(directory):
    """Write a user's method, its helper module, a log whose column `x` sums to 450, and an experiment file."""
    write_csv(directory / "log.csv", x=[step % 10 for step in range(100)], u=[step / 100 for step in range(100)])
    (directory / "summation.py").write_text(METHOD_SOURCE)
    (directory / "offsets.py").write_text("OFFSET = 0")
    (directory / "unit.txt").write_text("m")
    (directory / "experiment.yaml").write_text(EXPERIMENT_SOURCE)
    return directory / "experiment.yaml"


@pytest.fixture(scope="module")
def expand_sweep(tmp_path_factory):
    """A function that returns the experiment's sweep points, given overrides. It imports the method only once."""
    path = write_project(tmp_path_factory.mktemp("project"))
    description = describe_method("summation:Summation", path.parent)
    return lambda overrides: sweep.expand_sweep(*loading.load_experiment(path, overrides), lambda _: description)


def test_a_sweep_is_reported_queried_and_opened_after_the_code_is_deleted(tmp_path, cli):
    path = write_project(tmp_path / "project")
    run_in_process(path, {"sweep.method.scale": ["1e-1", 2], "seed": 5}, tmp_path / "store")
    shutil.rmtree(tmp_path / "project")
    run = open_run(store=tmp_path / "store")
    totals = run.sql('select "method.scale", value from trials join metrics using (trial) order by trial')
    assert totals.to_pydict() == {"method.scale": [0.1, 2], "value": [45, 900]}
    assert run.table("draws")["seed"].to_pylist() == [5] * 6
    assert run.model(1).describe() == "900 m"
    assert "With scale 2: The method summation:Summation reports total = 900." in run.report()
    assert list((run.stored.directory / "figures").list_file_sizes()) == ["sweep-1.png"]
    assert "method.scale=swept" in cli("ls", "--store", tmp_path / "store")


def test_the_key_depends_on_the_code_and_its_files_but_not_on_their_location(tmp_path):
    def get_fit_path(directory):
        plan = plan_experiment(
            directory / "experiment.yaml", {"method.weights_path": "weights.txt"}, tmp_path / "store"
        )
        return plan.trials[0].target_stages[0].path

    write_project(tmp_path / "project")
    (tmp_path / "project/weights.txt").write_text("1")
    shutil.copytree(tmp_path / "project", tmp_path / "copy")
    paths = [get_fit_path(tmp_path / "copy"), get_fit_path(tmp_path / "project")]
    for name, text in {"offsets.py": "OFFSET = 10", "weights.txt": "2"}.items():
        (tmp_path / "project" / name).write_text(text)
        paths.append(get_fit_path(tmp_path / "project"))
    assert paths[0] == paths[1]
    assert len(set(paths)) == 3


def test_an_exception_is_raised_with_only_the_users_frames(tmp_path):
    with pytest.raises(WorkerError) as error_info:
        run_in_process(write_project(tmp_path), {"method.count": 0}, tmp_path / "store")
    _, frame, _, exception = str(error_info.value).splitlines()
    assert frame.startswith(f'  File "{tmp_path}/summation.py"')
    assert exception == 'KeyError: "the user\'s error"'


def test_code_that_is_edited_after_planning_is_not_cached_under_the_old_key(tmp_path, monkeypatch):
    def edit_code(plan, address):
        (tmp_path / "offsets.py").write_text("OFFSET = 10")

    monkeypatch.setattr("sensorimotor.cluster.backend.check_backend", edit_code)
    with pytest.raises(InputError, match="edited during the run"):
        run_in_process(write_project(tmp_path), {}, tmp_path / "store")


def test_settings_are_parsed_and_completed_with_their_defaults(expand_sweep):
    (point,) = expand_sweep({"method.scale": "1e-3", "method.indices": ["1e3", 2]})
    expected_arguments = {"scale": 0.001, "count": 3, "sign": "plus", "indices": [1000, 2], "weights_path": ""}
    assert point.experiment.method.arguments == expected_arguments


def test_samples_for_an_integer_setting_are_rounded(expand_sweep):
    points = expand_sweep({"sweep.method.count": {"uniform": [1, 3], "samples": 20}})
    assert sorted(point.values["method.count"] for point in points) == [1, 2, 3]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method.scael": 1}, "method.scael: unknown key. Did you mean scale"),
        ({"method.count": 2.5}, "method.count: 2.5 is not of type 'integer'"),
        ({"method.sign": "up"}, "method.sign: 'up' is not one of"),
        ({"method": {"kind": "summation:Summation"}}, "method.scale: is required"),
    ],
    ids=str,
)
def test_an_invalid_setting_is_refused_before_any_work(overrides, message, expand_sweep):
    with pytest.raises(InputError, match=message):
        expand_sweep(overrides)


def test_the_example_in_the_manual_runs(tmp_path):
    manual = (PROJECT_ROOT / "docs/extending.md").read_text()
    (tmp_path / "smoothing.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    (tmp_path / "smoothing.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    run = run_in_process(tmp_path / "smoothing.yaml", {}, tmp_path / "store")
    assert len(run.table("errors")) == 10
    assert run.model().tolist() == [1 / 9] * 9


def test_the_key_depends_on_the_files_in_a_directory_that_a_setting_names(tmp_path):
    write_project(tmp_path)
    (tmp_path / "weights").mkdir()
    stage_paths = set()
    for text in ("1", "2"):
        (tmp_path / "weights/first.txt").write_text(text)
        plan = plan_experiment(tmp_path / "experiment.yaml", {"method.weights_path": "weights"}, tmp_path / "store")
        stage_paths.add(plan.trials[0].target_stages[0].path)
    assert len(stage_paths) == 2
