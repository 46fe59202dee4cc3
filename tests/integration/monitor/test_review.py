"""The tables of the `review` stage, and the MCAP file that `apply` writes."""

import io
import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from unittest import mock

import dataset_writers
import jsonschema
import numpy as np
import pytest
from mcap.reader import make_reader
from motor import COLUMN_NAMES, SOURCE_SETTINGS, simulate_motor, write_motor_log
from PIL import Image
from support import PROJECT_ROOT, assert_tables_documented, run_in_process, skip_report, write_csv

from sensorimotor import InputError, TrainedMonitor, open_run


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("motor")
    for seed in range(6):
        write_motor_log(directory / f"logs/{seed}.csv", *simulate_motor(100 + seed, 500))
    return run_in_process("monitor", {"source.path": directory / "logs"} | SOURCE_SETTINGS, directory / "store")


def apply_model(training_run, path):
    settings = {"source.path": path, "method.run": training_run.name}
    return run_in_process("apply", settings, training_run.stored.store.uri)


def write_faulty_log(path, seed=4, step_count=600):
    observations, commands = simulate_motor(seed, step_count)
    observations[300:400, 1] += 5
    return write_motor_log(path, observations, commands)


def read_mcap(path):
    """Return the (log time, message) pairs of each topic, after validating each message against its schema."""
    messages = defaultdict(list)
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
            content = json.loads(message.data)
            jsonschema.Draft202012Validator(json.loads(schema.data)).validate(content)
            messages[channel.topic].append((message.log_time, content))
    return messages


def test_moments_show_the_original_frames(tmp_path):
    shades = np.random.default_rng(0).integers(20, 230, 200)
    for row, shade in enumerate(shades):
        Image.new("RGB", (90, 50), (shade,) * 3).save(tmp_path / f"{row}.png")
    image_names = [f"{row}.png" for row in range(200)]
    path = write_csv(tmp_path / "log.csv", image=image_names, turn=np.arange(200) // 40 % 2 - 0.5)
    source = {"source.path": path, "source.observation": "image", "source.action": "turn"}
    run = run_in_process("monitor", source | {"method.false_alarm_rate": 0.3}, tmp_path / "store")
    moments = run.table("moments").to_pylist()
    assert {moment["kind"] for moment in moments} == {"alarm", "concept", "episode"}
    for moment in moments:
        pixels = np.asarray(Image.open(io.BytesIO(moment["jpeg"])))
        assert pixels.shape == (50, 90, 3)
        assert pixels.mean() == pytest.approx(shades[moment["step"]], abs=2)
    assert_tables_documented(run)


def test_world_model_on_video_gives_frames_and_runs_the_manuals_queries(tmp_path):
    source = {"source.path": dataset_writers.write_lerobot_dataset(tmp_path / "log")}
    method = {"method.updates": 2, "method.hidden": 8, "method.false_alarm_rate": 0.5}
    run = run_in_process("recording", source | method, tmp_path / "store")
    assert run.table("moments")["jpeg"].null_count == 0
    assert any("prediction error" in signal for signal in run.table("signal_series")["signal"].to_pylist())
    queries = re.findall(r"```sql\n(.*?)```", (PROJECT_ROOT / "docs/alarms.md").read_text(), re.DOTALL)
    assert len(queries) >= 2
    assert all(run.sql(query).num_columns for query in queries)


def test_long_log_is_downsampled_but_keeps_its_peak_onset_and_values(training_run, tmp_path, monkeypatch):
    monkeypatch.setattr("sensorimotor.methods.monitor.scoring.review_sampling.MAX_TIMELINE_POINTS", 200)
    run = apply_model(training_run, write_faulty_log(tmp_path / "long.csv", step_count=3_000))
    timeline = run.table("timeline").to_pydict()
    strongest_alarm = run.sql("from alarms order by peak desc").to_pylist()[0]
    assert len(timeline["step"]) == 200
    assert max(timeline["surprise"]) == strongest_alarm["peak"]
    assert strongest_alarm["start_step"] in timeline["step"]
    series = run.sql("from signal_series where signal = 'speed'").to_pylist()[0]
    assert series["value"] == pytest.approx(simulate_motor(4, 3_000)[0][timeline["step"], 0], abs=1e-5)
    assert "current" in run.sql("from traces where kind = 'alarm' and number = 0")["signal"].to_pylist()


def test_each_log_is_scored_once_and_the_cache_does_not_change_the_tables(training_run, tmp_path):
    scored_step_counts = []
    score_steps = TrainedMonitor.score_steps

    def record_and_score_steps(model, batch, *arguments):
        scored_step_counts.append(len(batch.get_row_indices()))
        return score_steps(model, batch, *arguments)

    with mock.patch.object(TrainedMonitor, "score_steps", record_and_score_steps):
        for seed in (20, 21, 22):
            write_faulty_log(tmp_path / f"{seed}.csv", seed)
        apply_model(training_run, tmp_path)
        assert sum(scored_step_counts) == 3 * 600
        write_faulty_log(tmp_path / "23.csv", 23, step_count=450)
        run = apply_model(training_run, tmp_path)
        assert sum(scored_step_counts) == 3 * 600 + 450

    cached_series = run.table("signal_series").to_pydict()
    store_directory = training_run.stored.store.uri
    for directory in ("cache", run.manifest["trials"][0]["stages"]["review"], f"runs/{run.name}"):
        shutil.rmtree(f"{store_directory}/{directory}")
    rebuilt_series = apply_model(training_run, tmp_path).table("signal_series").to_pydict()
    assert rebuilt_series["signal"] == cached_series["signal"]
    assert rebuilt_series["value"] == cached_series["value"]


def test_page_of_a_monitor_is_written_without_importing_matplotlib_or_torch(training_run):
    script = (
        "import sys, sensorimotor; sensorimotor.open_run(*sys.argv[1:]).report(); "
        "assert not {'matplotlib', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, training_run.name, training_run.stored.store.uri], check=True)


@pytest.fixture
def write_results(training_run, cli):
    """A function that runs `apply` on a path with `--out`, and returns the run."""

    def apply_with_output(path, output_path, *overrides):
        store = training_run.stored.store.uri
        with skip_report():
            cli("apply", path, *overrides, "--run", training_run.name, "--out", output_path, "--store", store)
        return open_run(store=store)

    return apply_with_output


def test_mcap_file_holds_scores_alarms_and_segments_on_the_logs_clock(write_results, tmp_path):
    run = write_results(write_faulty_log(tmp_path / "log.csv"), tmp_path / "results.mcap")
    messages = read_mcap(tmp_path / "results.mcap")
    times, scores = zip(*messages["/sensorimotor/scores"], strict=True)
    assert list(times) == [100_000_000_000 + 100_000_000 * step for step in range(600)]
    assert [score["surprise"] for score in scores] == run.table("annotations")["surprise"].to_pylist()
    assert {score["threshold"] for score in scores} == {2}
    for name in ("alarms", "segments"):
        expected = [(round(row["start_time"] * 1e3), row["end_step"]) for row in run.table(name).to_pylist()]
        assert [(time // 10**6, message["end_step"]) for time, message in messages[f"/sensorimotor/{name}"]] == expected
    ((_, verdict),) = messages["/sensorimotor/episodes"]
    assert verdict["status"] == "anomalous"
    assert "current" in verdict["blame"]
    with pytest.raises(InputError, match="exists"):
        write_results(tmp_path / "log.csv", tmp_path / "results.mcap")


def test_logs_with_overlapping_clocks_get_their_own_mcap_topics(write_results, tmp_path):
    for seed in (30, 31):
        write_motor_log(tmp_path / f"logs/{seed}.csv", *simulate_motor(seed, 50))
    write_results(tmp_path / "logs", tmp_path / "results.mcap")
    messages = read_mcap(tmp_path / "results.mcap")
    for episode, name in enumerate(("30.csv", "31.csv")):
        assert [score["source_file"] for _, score in messages[f"/sensorimotor/episode_{episode}/scores"]] == [name] * 50


def test_log_with_negative_times_leaves_no_mcap_file(write_results, tmp_path):
    observations, commands = simulate_motor(32, 50)
    columns = dict(zip(COLUMN_NAMES, observations.T, strict=True))
    path = write_csv(tmp_path / "log.csv", t=np.arange(50) / 10 - 1, command=commands[:, 0], **columns)
    with pytest.raises(InputError, match=r"log\.csv has the time -1 s"):
        write_results(path, tmp_path / "results.mcap")
    assert list(tmp_path.iterdir()) == [path]
