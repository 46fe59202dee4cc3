"""Reading logs for a trained model: each is matched to the model by itself, fails alone, and is cached."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_csv
from table_logs import (
    ROVER_SETTINGS,
    erase_cells,
    generate_rover_columns,
    read_column,
    read_coverage,
    read_episode_lengths,
    read_files,
    read_logs,
    write_table_with_images,
)

from sensorimotor import InputError
from sensorimotor.sources.recordings.coverage import Coverage
from sensorimotor.sources.recordings.discovery.file_search import Log
from sensorimotor.store.steps import read_spec
from sensorimotor_actors.episodes import Action, Sense, Spec

ROVER_SPEC = Spec(
    senses=(Sense(name="observation", kind="float", shape=(3,), components=("speed", "volt", "gps")),),
    action=Action(kind="continuous", names=("throttle", "steer")),
    rate=20,
)


@pytest.fixture
def read_for_rover(tmp_path):
    """A function that reads a path for a model of the rover's logs."""
    return lambda path, **settings: read_logs(path, tmp_path / "store", ROVER_SPEC, **ROVER_SETTINGS | settings)


def test_the_steps_have_the_models_order_and_null_for_what_a_log_lacks(read_for_rover, tmp_path):
    columns = generate_rover_columns()
    path = write_csv(
        tmp_path / "log.csv", **{name: columns[name] for name in ("steer", "volt", "t", "speed")}, note=["ok"] * 200
    )
    output = read_for_rover(path, observation="*")
    speed, volt, gps = read_column(output, "observation").T
    throttle, steer = read_column(output, "action").T
    assert [speed.tolist(), volt.tolist(), steer.tolist()] == [columns[name] for name in ("speed", "volt", "steer")]
    assert np.isnan(gps).all()
    assert np.isnan(throttle).all()
    assert output.read_table("unused_streams")["name"].to_pylist() == ["note"]


@pytest.mark.parametrize("first_command_row", [150, 200])
def test_rows_before_the_first_command_are_kept(first_command_row, read_for_rover, tmp_path):
    columns = generate_rover_columns()
    erase_cells(columns, "steer", 0, first_command_row)
    throttle, steer = read_column(read_for_rover(write_csv(tmp_path / "log.csv", **columns)), "action").T
    assert throttle.tolist() == columns["throttle"]
    assert np.isnan(steer).tolist() == [row < first_command_row for row in range(200)]


def test_an_unreadable_file_fails_alone(read_for_rover, tmp_path):
    directory = tmp_path / "logs"
    text = write_csv(directory / "good.csv", **generate_rover_columns()).read_text()
    write_csv(directory / "slow.csv", **generate_rover_columns(rate=10))
    (directory / "headerless.csv").write_text(text.partition("\n")[2])
    (directory / "word.csv").write_text(text + "10,oops,1,1,1,1\n")
    (directory / "corrupt.parquet").write_bytes(b"not Parquet")
    (directory / "README.txt").write_text("These are Monday's logs.\nAsk at the desk.\n")
    output = read_for_rover(directory)
    files = read_files(output)
    expected_reasons = {
        "corrupt.parquet": "not a readable Parquet file",
        "headerless.csv": "has no header",
        "slow.csv": "rate is 10 Hz, but the model was trained at 20 Hz",
        "word.csv": "row 202, column speed: 'oops' is not a number",
    }
    assert {name for name, record in files.items() if record["status"] == "failed"} == expected_reasons.keys()
    assert all(reason in files[name]["reason"] for name, reason in expected_reasons.items())
    assert read_episode_lengths(output) == [200]
    assert read_coverage(output).describe_problems().startswith("4 of 5 logs were not checked")
    (directory / "good.csv").unlink()
    with pytest.raises(InputError, match=r"(?s)holds no recording that can be read.*word\.csv: row 202"):
        read_for_rover(directory)


def test_times_in_an_unstated_unit_are_refused(read_for_rover, tmp_path):
    path = write_csv(tmp_path / "log.csv", **generate_rover_columns(rate=0.02))
    with pytest.raises(InputError, match=r"source\.time_unit"):
        read_for_rover(path)
    assert read_episode_lengths(read_for_rover(path, time_unit="ms")) == [200]


def test_a_faster_log_is_resampled_to_the_models_rate(read_for_rover, tmp_path):
    columns = generate_rover_columns(500, rate=100)
    output = read_for_rover(write_csv(tmp_path / "log.csv", **columns))
    assert read_column(output, "observation")[:, 0].tolist() == columns["speed"][::5]
    assert read_column(output, "source_row")[:3].tolist() == [2, 7, 12]
    assert read_files(output)["log.csv"]["reason"] == "rows omitted by resampling to 20 Hz: 400"
    assert read_coverage(output).is_complete


def test_a_log_with_whole_second_times_keeps_every_row(read_for_rover, tmp_path):
    columns = generate_rover_columns()
    columns["t"] = list(map(int, columns["t"]))
    output = read_for_rover(write_csv(tmp_path / "log.csv", **columns))
    assert read_column(output, "observation")[:, 0].tolist() == columns["speed"]


def test_listed_columns_are_matched_by_position(read_for_rover, tmp_path):
    columns = generate_rover_columns()
    columns["battery"] = columns.pop("volt")
    path = write_csv(tmp_path / "log.csv", **columns)
    output = read_for_rover(path, observation=["gps", "battery", "speed"], by_position=["observation"], rate=20)
    assert read_column(output, "observation")[:, 1].tolist() == columns["battery"]
    with pytest.raises(InputError, match="the model needs volt, gps"):
        read_for_rover(path, observation="speed", by_position=["observation"])


def test_a_new_action_value_is_appended_to_the_names(tmp_path):
    training_path = write_csv(tmp_path / "old.csv", obs=range(6), action=[0, 25, 50] * 2)
    spec = read_spec(read_logs(training_path, tmp_path / "store"))
    path = write_csv(tmp_path / "new.csv", obs=range(4), action=[None, 60, 25, 60])
    output = read_logs(path, tmp_path / "store", spec)
    assert read_spec(output).action.names == ("0", "25", "50", "60")
    assert output.read_table("steps")["action"].to_pylist() == [None, 3, 1, 3]


def test_a_scan_is_resampled_but_another_list_must_have_the_models_length(tmp_path):
    def write_lists(name, scan_length, joint_count):
        columns = {"obs_scan": [list(range(scan_length))] * 3, "obs_joints": [list(range(joint_count))] * 3}
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    spec = read_spec(read_logs(write_lists("old.parquet", 100, 6), tmp_path / "store"))
    output = read_logs(write_lists("new.parquet", 103, 6), tmp_path / "store", spec)
    assert read_column(output, "obs_scan")[0, [0, 99]].tolist() == [0, 102]
    with pytest.raises(InputError, match="needs obs_joints with 6 values, but it has 7"):
        read_logs(write_lists("other.parquet", 100, 7), tmp_path / "store", spec)


def test_an_absent_camera_is_null(tmp_path):
    write_table_with_images(tmp_path / "logs")
    settings = {"observation": ["camera", "sonar_*"], "action": "steering"}
    spec = read_spec(read_logs(tmp_path / "logs", tmp_path / "store", **settings))
    write_csv(tmp_path / "logs/tuesday.csv", sonar_1=[1, 2], sonar_2=[3, 4], steering=[0.5, 0.5])
    output = read_logs(tmp_path / "logs", tmp_path / "store", spec, **settings)
    levels = [image and image[0] for image in output.read_table("steps")["camera"].to_pylist()]
    assert levels == [*range(1, 91), None, None]
    assert {record["status"] for record in read_files(output).values()} == {"read"}


def test_only_new_and_changed_logs_are_parsed_again(read_for_rover, tmp_path, monkeypatch):
    directory = tmp_path / "logs"
    for seed in range(5):
        write_csv(directory / f"{seed}.csv", **generate_rover_columns(seed=seed))
    read_for_rover(directory)
    write_csv(directory / "3.csv", **generate_rover_columns(seed=30))
    write_csv(directory / "5.csv", **generate_rover_columns(seed=5))
    opened_names = set()
    open_tables = Log.open_tables

    def record_opening(log, settings):
        opened_names.add(log.path.name)
        return open_tables(log, settings)

    monkeypatch.setattr(Log, "open_tables", record_opening)
    cached_output = read_for_rover(directory)
    assert opened_names == {"0.csv", "3.csv", "5.csv"}  # Planning opens the first log.
    for path in (tmp_path / "store/cache/parsed").glob("*.bin"):
        path.unlink()
    shutil.rmtree(tmp_path / "store/stages")
    assert read_for_rover(directory).files == cached_output.files


def test_coverage_of_a_store_without_the_accounting_tables():
    notes = pa.table({"what": ["files", "rows", "episodes", "skipped a.txt (empty)"], "count": [1, 5, 2, 1]})
    coverage = Coverage.from_tables({"recording": notes}.get)
    assert coverage.is_complete
    assert coverage.describe_problems() == ""
    assert coverage.describe_reading()[0] == "Read 5 rows in 2 episodes from 1 file."
    assert "skipped a.txt (empty)" in coverage.describe_reading()[1]


@pytest.mark.parametrize("is_sparse", [True, False])
@pytest.mark.parametrize(
    ("stalled_rows", "stalled_time"), [(slice(80, 200), 4), (slice(80, 200), 0), (slice(40, 140), 2)]
)
def test_a_stopped_clock_loses_no_row(is_sparse, stalled_rows, stalled_time, read_for_rover, tmp_path):
    columns = generate_rover_columns()
    columns["t"][stalled_rows] = [stalled_time] * len(columns["t"][stalled_rows])
    if not is_sparse:
        columns["gps"] = columns["volt"]
    output = read_for_rover(write_csv(tmp_path / "log.csv", **columns))
    assert read_column(output, "observation")[:, 0].tolist() == columns["speed"]
    assert read_episode_lengths(output) == [200]


def test_files_that_may_be_logs_are_read_or_count_as_unchecked(read_for_rover, tmp_path):
    directory = tmp_path / "logs"
    text = write_csv(directory / "run.csv", **generate_rover_columns()).read_text()
    write_csv(directory / "run.csv.1", **generate_rover_columns(seed=1))
    (directory / "corrupt.csv").write_bytes(np.random.default_rng(0).bytes(5_000))
    unchecked_names = ["next.csv.part", "run.jsonl", "run.jsonl.gz", "flight.tlog", "drive.bag.gz"]
    for name in [*unchecked_names, "run.csv.md5", "notes.md"]:
        (directory / name).write_text(text)
    files = read_files(read_for_rover(directory))
    assert {name for name, file in files.items() if file["row_count"]} == {"run.csv", "run.csv.1"}
    assert {name for name, file in files.items() if file["unchecked_row_count"] is None} == {
        "corrupt.csv",
        *unchecked_names,
    }
