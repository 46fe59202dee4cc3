"""Planning a search: its space, its errors, its identity and its best trial."""

import importlib.util
import random

import pytest

from sensorimotor import InputError
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.runs.search_records import SearchPoint, SearchRecord, TrialRecord

SEARCH = {"search.metric": "control_error", "search.mode": "min", "sweep.method.gamma": {"uniform": [0.5, 0.9]}}


@pytest.fixture
def plan_search(tmp_path):
    return lambda overrides: plan_experiment("pga", SEARCH | overrides, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"search.metric": "contol_error"}, "no metric contol_error. Did you mean control_error"),
        ({"search.metric": "object_f1"}, "no metric object_f1"),
        ({"search.mode": "best"}, "search.mode: should be 'max' or 'min'"),
        ({"search.trails": 5}, "search.trails: unknown key. Did you mean trials"),
        ({"search.trials": 1_001}, "search.trials: should be less than or equal to 1000"),
        ({"search": "fast"}, "search: must be a mapping"),
        ({"sweep": {"seed": [0, 1]}}, "nothing to search"),
        ({"sweep.seed": {"uniform": [0, 9]}}, "seed needs a list"),
        ({"sweep.method.gamma": {"uniform": [0.5, 1.5]}}, "method.gamma: should be less than 1"),
        ({"sweep.method.gamma": {"uniform": [0.5, 0.5]}}, "contains only 0.5"),
        ({"sweep.method.gamma": {"log_uniform": [0, 0.5]}}, "not a valid range"),
        ({"sweep.method.hidden": {"uniform": [8.2, 8.8]}}, "no valid value between 8.2 and 8.8"),
        ({"sweep.method.optimiser": {"uniform": [0, 1]}}, "is not a number"),
        ({"sweep.method.optimiser": ["adam", "sgd"]}, "method.optimiser: should be"),
    ],
)
def test_invalid_settings_are_refused_before_any_work(overrides, message, plan_search):
    with pytest.raises(InputError, match=message):
        plan_search(overrides)


def test_a_missing_optuna_gives_the_install_command(plan_search, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "optuna" else find_spec(name))
    with pytest.raises(InputError, match=r"pip install 'sensorimotor\[search\]'"):
        plan_search({})


def test_only_the_trial_count_and_compute_may_change_within_one_run(plan_search):
    name = plan_search({}).run_directory.name
    assert plan_search({"search.trials": 99, "compute.workers": 2}).run_directory.name == name
    changes = [{"search.mode": "max"}, {"method.hidden": 8}, {"sweep.seed": [0, 1]}]
    changes += [{"sweep.method.gamma": {"uniform": [0.5, 0.8]}}, {"sweep.method.gamma": {"log_uniform": [0.5, 0.9]}}]
    assert name not in [plan_search(change).run_directory.name for change in changes]


def test_samples_cover_the_integers_of_a_range(plan_search):
    space = plan_search({"sweep.method.hidden": {"log_uniform": [7.5, 10]}}).search.space
    generator = random.Random(0)
    points = [space.create_points(space.sample_coordinates(generator))[0] for _ in range(30)]
    assert {point.values["method.hidden"] for point in points} == {8, 9, 10}


def test_a_finite_space_yields_each_valid_point_once(plan_search):
    plan = plan_search({"sweep": {"method.batch": [6, 8], "method.micro_batches": [1, 2, 3], "seed": [4, 5]}})
    while trials := plan.search.add_point(plan.search.record.points[0].coordinates):
        plan.trials.extend(trials)
    assert [trial.number for trial in plan.trials] == list(range(10))
    assert [trial.point["seed"] for trial in plan.trials] == [4, 5] * 5
    combinations = {(trial.point["method.batch"], trial.point["method.micro_batches"]) for trial in plan.trials}
    assert combinations == {(6, 1), (6, 2), (6, 3), (8, 1), (8, 2)}


@pytest.mark.parametrize(("mode", "expected_trial"), [("max", 3), ("min", 1)])
def test_the_best_trial_belongs_to_the_point_with_the_best_mean(mode, expected_trial):
    values_by_point = [(10, 0), (6, 7), (99, None), (-99, None)]
    points = [
        SearchPoint({}, [TrialRecord(number, "done", value) for number, value in enumerate(values, 2 * index)])
        for index, values in enumerate(values_by_point)
    ]
    assert SearchRecord("score", mode, points).find_best_trial() == expected_trial
