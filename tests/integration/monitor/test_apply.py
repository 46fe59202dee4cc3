"""`run monitor` and `apply`, as users call them."""

import re
import shutil
from unittest import mock

import numpy as np
import onnxruntime
import pyarrow.csv
import pytest
from click.testing import CliRunner
from motor import SOURCE_SETTINGS, simulate_motor, write_motor_log
from support import PROJECT_ROOT, assert_tables_documented, run_in_process, skip_report

from sensorimotor import TrainedMonitor, open_run
from sensorimotor_jobs.cli import commands


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("motor")
    for seed in range(12):
        write_motor_log(directory / f"logs/{seed}.csv", *simulate_motor(100 + seed, 600))
    return run_in_process("monitor", {"source.path": directory / "logs"} | SOURCE_SETTINGS, directory / "store")


@pytest.fixture
def apply(training_run):
    """A function that runs `apply` with its arguments, and returns the exit status, the summary's lines and the run."""

    def run_apply(*arguments):
        store = training_run.stored.store.uri
        with skip_report():
            command = ["apply", *map(str, arguments), "--store", store]
            result = CliRunner().invoke(commands, command, catch_exceptions=False)
        return result.exit_code, result.stdout.splitlines(), open_run(store=store)

    return run_apply


def write_faulty_log(path):
    observations, commands = simulate_motor(4, 600)
    observations[300:400, 1] += 3
    return write_motor_log(path, observations, commands)


def test_training_run_has_no_world_model_and_documented_tables(training_run):
    assert set(training_run.manifest["trials"][0]["stages"]) == {"episodes", "model", "analysis", "review"}
    assert isinstance(training_run.model(), TrainedMonitor)
    assert training_run.table("episode_scores")["status"].to_pylist().count("normal") >= 10
    assert_tables_documented(training_run)


def test_normal_log_is_reported_as_normal_with_the_model_named(apply, training_run, tmp_path):
    path = write_motor_log(tmp_path / "normal.csv", *simulate_motor(2, 600))
    exit_status, lines, _ = apply(path, "--fail-on-anomaly")
    assert exit_status == 0
    assert lines[0].startswith("Nothing looks wrong")
    assert f"The model is that of the run {training_run.name}." in lines


def test_faulty_log_gets_a_verdict_an_alarm_and_exit_status_3(apply, tmp_path):
    write_motor_log(tmp_path / "logs/normal.csv", *simulate_motor(2, 600))
    write_faulty_log(tmp_path / "logs/faulty.csv")
    exit_status, lines, run = apply(tmp_path / "logs", "--fail-on-anomaly", "--out", tmp_path / "steps.csv")
    assert exit_status == 3
    assert lines[0].startswith("1 of 2 episodes is anomalous.")
    faulty, normal = run.sql("from episode_scores order by score desc").to_pylist()
    assert (faulty["source_file"], faulty["status"], faulty["blame"][0]) == ("faulty.csv", "anomalous", "current")
    assert (normal["source_file"], normal["status"], normal["step_count"]) == ("normal.csv", "normal", 600)
    alarm = run.sql("from alarms order by peak desc").to_pylist()[0]
    assert (alarm["start_step"], alarm["start_time"], alarm["blame"][0]) == (300, 130, "current")
    assert alarm["end_time"] == pytest.approx(100 + alarm["end_step"] / 10)
    assert len(pyarrow.csv.read_csv(tmp_path / "steps.csv")) == 1_200
    assert_tables_documented(run)
    for query in re.findall(r"```sql\n(.*?)```", (PROJECT_ROOT / "docs/alarms.md").read_text(), re.DOTALL):
        if " z " not in query:
            assert run.sql(query).column_names


def test_unreadable_file_is_reported_first_and_aborts_nothing(apply, tmp_path):
    write_motor_log(tmp_path / "logs/normal.csv", *simulate_motor(2, 600))
    (tmp_path / "logs/truncated.parquet").write_bytes(b"PAR1 cut short")
    exit_status, lines, run = apply(tmp_path / "logs", "--fail-on-anomaly")
    assert exit_status == 3
    assert "truncated.parquet" in lines[0]
    assert "Nothing looks wrong" not in lines[0]
    assert run.sql("select status from files order by source_file")["status"].to_pylist() == ["read", "failed"]


def test_absent_column_is_an_alarm(apply, tmp_path):
    path = write_motor_log(tmp_path / "log.csv", *simulate_motor(2, 600))
    pyarrow.csv.write_csv(pyarrow.csv.read_csv(path).drop_columns("heat"), path)
    _, _, run = apply(path)
    (episode,) = run.table("episode_scores").to_pylist()
    assert (episode["status"], episode["blame"][0], episode["step_count"]) == ("anomalous", "heat", 600)


def test_adding_a_log_scores_only_that_log_and_changes_no_other_result(apply, tmp_path):
    for seed in range(20, 23):
        write_motor_log(tmp_path / f"logs/{seed}.csv", *simulate_motor(seed, 300))
    query = "select source_file, score, status from episode_scores where source_file != '0.csv' order by all"
    first_run = apply(tmp_path / "logs")[2]
    write_motor_log(tmp_path / "logs/0.csv", *simulate_motor(23, 250))
    score_episodes = TrainedMonitor.score_episodes
    with mock.patch.object(TrainedMonitor, "score_episodes", autospec=True, side_effect=score_episodes) as spy:
        second_run = apply(tmp_path / "logs")[2]
    assert [len(call.args[1].actions) for call in spy.call_args_list] == [250]
    assert second_run.sql(query) == first_run.sql(query)

    store_directory = second_run.stored.store.location
    shutil.rmtree(f"{store_directory}/cache")
    score_alone = apply(tmp_path / "logs/21.csv")[2].sql(query)["score"][0].as_py()
    assert score_alone == pytest.approx(first_run.sql(query)["score"][1].as_py(), abs=1e-4)


def test_higher_false_alarm_rate_flags_more_steps(apply, tmp_path):
    path = write_motor_log(tmp_path / "log.csv", *simulate_motor(2, 600))
    default_fraction = apply(path)[2].metrics["flagged_share"]
    assert apply(path, "method.false_alarm_rate=0.2")[2].metrics["flagged_share"] > default_fraction + 0.05


def test_faulty_episode_ranks_first_in_an_unlabelled_training_set(tmp_path):
    for seed in range(8):
        write_motor_log(tmp_path / f"logs/{seed}.csv", *simulate_motor(seed + 10, 600))
    write_faulty_log(tmp_path / "logs/faulty.csv")
    run = run_in_process("monitor", {"source.path": tmp_path / "logs"} | SOURCE_SETTINGS, tmp_path / "store")
    first = run.sql("from episode_scores order by score desc").to_pylist()[0]
    assert (first["source_file"], first["status"]) == ("faulty.csv", "anomalous")
    assert run.sql("select max(peak) from alarms where source_file = 'faulty.csv'")[0][0].as_py() > 3


def test_exported_monitor_gives_the_same_surprise(training_run, cli, tmp_path):
    cli("export", "--store", training_run.stored.store.uri, "--out", tmp_path / "monitor.onnx")
    observations, commands = simulate_motor(3, 40)
    observations[10:20, 1] = np.nan
    observations[25:, 2] = observations[25, 2]
    session = onnxruntime.InferenceSession(tmp_path / "monitor.onnx")
    state = np.zeros(session.get_inputs()[-1].shape, np.float32)
    surprises = []
    for observation, last_action in zip(observations, [[np.nan], *commands], strict=False):
        inputs = {"observation": observation.astype(np.float32), "last_action": np.array(last_action), "state": state}
        surprise, state = session.run(None, inputs)
        surprises.append(surprise)
    assert surprises == pytest.approx(training_run.model().encode(observations, commands).surprise, abs=0.02)
