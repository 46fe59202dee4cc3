"""Searches over a tiny PGA, in this process."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml
from scipy import stats
from support import TIMEOUT_SECONDS, list_stage_files, run_in_process, write_csv

from sensorimotor import InputError, open_run
from sensorimotor.cluster import search_algorithms
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.experiment.search_plan import extends_declared_metric
from sensorimotor.experiment.search_space import Dimension
from sensorimotor.methods.monitor.scoring.apply_method import find_stored_model
from sensorimotor.runs.search_records import SearchPoint, SearchRecord, TrialRecord
from sensorimotor.store.validation import ValidationResult
from sensorimotor_jobs.options import print_run_summary

SELF_KILLING_SCRIPT = """
import os, signal, sys
import sensorimotor
from sensorimotor.experiment.search import SearchTracker

record_validation = SearchTracker.record_validation

def kill_in_third_point(tracker, trial, result):
    if trial.number == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    record_validation(tracker, trial, result)

SearchTracker.record_validation = kill_in_third_point
sensorimotor.run(sys.argv[1], {"compute.engine": "local"}, sys.argv[2])
"""


@pytest.fixture(scope="module")
def experiment_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    positions = np.random.default_rng(0).normal(size=200)
    write_csv(directory / "log.csv", x=positions, u=np.tanh(positions), episode=np.arange(200) // 20)
    experiment = {
        "source": {"kind": "recording", "path": "log.csv", "observation": "x", "action": "u", "episode": "episode"},
        "method": {"kind": "pga", "updates": 9, "hidden": 8, "batch": 4, "window": 4, "concepts": 2, "history": 0},
        "sweep": {"method.learning_rate": {"log_uniform": [1e-4, 1e-1]}, "seed": [0, 1]},
        "search": {"metric": "control_error", "mode": "min", "trials": 5},
    }
    (directory / "search.yaml").write_text(yaml.safe_dump(experiment))
    return directory / "search.yaml"


@pytest.fixture(scope="module")
def search_run(experiment_path):
    return run_in_process(experiment_path, {}, experiment_path.parent / "results")


def read_trial_rows(run):
    return run.table("trials").to_pylist()


def read_manifest_times(store):
    return {path: path.stat().st_mtime_ns for path in store.glob("stages/*/*/manifest.json")}


def test_poor_points_are_stopped_with_all_their_seeds_and_do_not_fail(search_run):
    statuses = [row["status"] for row in read_trial_rows(search_run)]
    assert len(statuses) == 10
    assert set(statuses) == {"done", "stopped"}
    assert statuses[::2] == statuses[1::2]
    assert search_run.stored.status == "done"
    assert not search_run.failures
    finished_trials = [trial for trial, status in enumerate(statuses) if status == "done"]
    assert search_run.sql("select distinct trial from annotations order by 1")["trial"].to_pylist() == finished_trials
    with pytest.raises(InputError, match="did not finish"):
        search_run.model(statuses.index("stopped"))


def test_the_best_trial_is_printed_and_is_the_default_model(search_run, capsys):
    best_row = search_run.sql("from summary where name = 'control_error' order by mean").to_pylist()[0]
    learning_rate = best_row["method.learning_rate"]
    assert read_trial_rows(search_run)[search_run.best_trial]["method.learning_rate"] == learning_rate
    assert search_run.metrics["control_error"] == pytest.approx(best_row["mean"])
    assert search_run.model().to_bytes() == search_run.model(search_run.best_trial).to_bytes()
    assert find_stored_model(search_run.stored.store, None, None).trial == search_run.best_trial
    print_run_summary(search_run)
    expected_line = f"The best trial is {search_run.best_trial}, with method.learning_rate={learning_rate}."
    assert expected_line in capsys.readouterr().out
    assert f"The control error on held-out steps is {100 * best_row['mean']:.3g}" in " ".join(search_run.findings)
    assert " ".join(search_run.findings).count("The control error on held-out steps is") == 1


def test_the_summary_has_student_t_intervals_over_seeds(search_run):
    values = search_run.sql("select value from metrics where name = 'control_error' and trial < 2")["value"].to_numpy()
    row = search_run.sql("from summary where name = 'control_error'").to_pylist()[0]
    assert list(row) == ["run", "method.learning_rate", "name", "mean", "std", "ci_low", "ci_high", "seed_count"]
    assert row["seed_count"] == 2
    assert row["std"] == pytest.approx(values.std(ddof=1))
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(stats.t.interval(0.95, 1, values.mean(), stats.sem(values)))


def test_every_metric_is_declared_so_that_a_search_accepts_it(search_run, experiment_path):
    trial = plan_experiment(experiment_path, {}, search_run.stored.store.uri).trials[0]
    assert not [name for name in search_run.metrics if not extends_declared_metric(name, trial.list_declared_metrics())]


def test_a_finished_search_is_cached_and_more_trials_continue_it(search_run, experiment_path, tmp_path):
    store = shutil.copytree(experiment_path.parent / "results", tmp_path / "results")
    manifest_times = read_manifest_times(store)
    assert read_trial_rows(run_in_process(experiment_path, {}, store)) == read_trial_rows(search_run)
    assert read_manifest_times(store) == manifest_times
    continued_rows = read_trial_rows(run_in_process(experiment_path, {"search.trials": 6}, store))
    assert len(continued_rows) == 12
    assert continued_rows[:10] == read_trial_rows(search_run)
    assert read_manifest_times(store).items() >= manifest_times.items()


def test_force_rebuilds_the_same_points(search_run, experiment_path, tmp_path):
    store = shutil.copytree(experiment_path.parent / "results", tmp_path / "results")
    manifest_times = read_manifest_times(store)
    forced_run = run_in_process(experiment_path, {}, store, force=True)
    assert read_trial_rows(forced_run) == read_trial_rows(search_run)
    assert read_manifest_times(store).keys() == manifest_times.keys()
    assert not read_manifest_times(store).items() & manifest_times.items()


def test_a_killed_search_resumes_to_the_same_result(search_run, experiment_path, tmp_path):
    command = [sys.executable, "-c", SELF_KILLING_SCRIPT, experiment_path, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert open_run(store=tmp_path).stored.status == "unfinished"
    manifest_times = read_manifest_times(tmp_path)
    resumed_run = run_in_process(experiment_path, {}, tmp_path)
    assert read_manifest_times(tmp_path).items() >= manifest_times.items()
    assert read_trial_rows(resumed_run) == read_trial_rows(search_run)
    assert resumed_run.best_trial == search_run.best_trial


def test_validation_does_not_change_the_trained_model(search_run, experiment_path, tmp_path):
    overrides = {"search": None, **search_run.manifest["trials"][0]["point"]}
    plain_run = run_in_process(experiment_path, overrides, tmp_path)
    assert plain_run.best_trial is None
    assert list_stage_files(plain_run)["model"] == list_stage_files(search_run)["model"]
    assert plain_run.table("summary")["ci_low"].null_count == len(plain_run.metrics)


def test_a_diverged_trial_is_stopped_and_has_no_model(experiment_path, tmp_path):
    run = run_in_process(experiment_path, {"sweep.method.learning_rate": [1e30]}, tmp_path)
    assert [row["status"] for row in read_trial_rows(run)] == ["stopped", "stopped"]
    with pytest.raises(InputError, match="no best trial"):
        run.model()


def test_an_unknown_component_ends_the_search_after_one_trial(experiment_path, tmp_path):
    with pytest.raises(InputError, match="no metric control_error:steering"):
        run_in_process(experiment_path, {"search.metric": "control_error:steering"}, tmp_path)
    assert len(list(tmp_path.glob("stages/model/*"))) == 1
    with pytest.raises(InputError, match="there is no run"):
        open_run(store=tmp_path)


@pytest.mark.parametrize("metric", ["anticipation_r2", "vector_rmse_1"])
def test_training_reports_the_searched_metric(metric, experiment_path, tmp_path):
    overrides = {"search.metric": metric, "search.trials": 1, "seed": 0, "method.gamma": 0.5, "source.episode": None}
    (point,) = run_in_process(experiment_path, overrides, tmp_path).stored.search.points
    assert [(result.rung, result.name) for result in point.validation_results] == [(0, metric), (1, metric)]


@pytest.mark.parametrize(("mode", "optimum"), [("max", 1), ("min", 0)])
def test_proposals_concentrate_near_the_optimum(mode, optimum):
    dimensions = {"x": Dimension(0, 1, is_integer=False), "y": Dimension(0, 1, is_ordered=False, choices="ab")}
    record = SearchRecord("score", mode)
    for number in range(25):
        coordinates = search_algorithms.suggest_coordinates(dimensions, record, seed=number)
        record.points.append(SearchPoint(coordinates, [TrialRecord(number, "done", coordinates["x"])]))
    assert np.median([abs(point.objective - optimum) for point in record.points[-10:]]) < 0.2


@pytest.mark.parametrize(("name", "expected_stops"), [("score", [True, False]), ("error", [False, True])])
def test_asha_follows_the_mode_only_for_the_searched_metric(name, expected_stops):
    points = [SearchPoint({}, [], [ValidationResult(0, name, value)]) for value in (1, 2, 3)]
    record = SearchRecord("score", "max", points)
    results = [ValidationResult(0, name, value) for value in (0, 4)]
    assert [
        search_algorithms.should_stop_trial(record, SearchPoint({}, []), result) for result in results
    ] == expected_stops
