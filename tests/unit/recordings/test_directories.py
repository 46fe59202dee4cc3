"""Every file under `source.path` is read once, or has its reason in the `files` table."""

import gzip
import json
import shutil

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read_recording_notes, write_csv
from table_logs import (
    parse_suggested_source,
    read_column,
    read_coverage,
    read_episode_lengths,
    read_files,
    read_logs,
    write_table_with_images,
)

from sensorimotor import InputError


@pytest.fixture
def log_directory(tmp_path):
    write_csv(tmp_path / "logs/a.csv", x=[1, 2, 3], a=[0.5, 0.5, 0.25])
    return tmp_path / "logs"


def read_directory(directory):
    return read_logs(directory, directory.parent / "store", observation="x", action="a")


def test_a_link_or_a_copy_is_read_once(log_directory):
    (log_directory / "latest.csv").symlink_to("a.csv")
    (log_directory / "loop").symlink_to(log_directory)
    shutil.copy(log_directory / "a.csv", log_directory / "b.csv")
    (log_directory / "c.csv.gz").write_bytes(gzip.compress((log_directory / "a.csv").read_bytes()))
    output = read_directory(log_directory)
    assert output.read_table("steps")["source_file"].to_pylist() == ["a.csv"] * 3
    assert {read_files(output)[name]["reason"] for name in ("latest.csv", "b.csv", "c.csv.gz")} == {"a copy of a.csv"}
    assert read_coverage(output).is_complete


def test_every_log_in_a_tree_is_read(log_directory):
    (log_directory / "b.csv.gz").write_bytes(gzip.compress(b"x,a\n4,0.5\n5,0.5\n"))
    (log_directory / "c.txt").write_text("x a\n6 0.5\n7 0.5\n")
    write_csv(log_directory / "sub/runs/1/a.csv", x=[8, 9], a=[0.5, 0.5])
    (log_directory / "sub/runs/1/manifest.json").write_text('{"robot": 7}')
    output = read_directory(log_directory)
    assert read_column(output, "observation").tolist() == list(range(1, 10))
    assert output.read_table("steps")["source_file"][-1].as_py() == "sub/runs/1/a.csv"


def test_unrelated_files_are_listed_and_leave_the_recording_complete(log_directory):
    (log_directory / "README.txt").write_text("These are Monday's logs.\nAsk at desk 3.\n")
    (log_directory / "map.pdf").write_bytes(b"%PDF")
    write_csv(log_directory / "device.csv", property=["version"], value=[1])
    write_csv(log_directory / "results/stages/steps.csv", x=[7, 8], a=[0.5, 0.5])
    (log_directory / "results/runs/1").mkdir(parents=True)
    (log_directory / "results/runs/1/manifest.json").write_text(json.dumps({"format": 1, "evictable": []}))
    output = read_directory(log_directory)
    statuses = {name: record["status"] for name, record in read_files(output).items()}
    skipped_names = ["README.txt", "map.pdf", "device.csv", "results/runs", "results/stages"]
    assert statuses == {"a.csv": "read", **dict.fromkeys(skipped_names, "skipped")}
    assert read_coverage(output).is_complete
    assert "map.pdf (not a format that is read)" in " ".join(read_coverage(output).describe_reading())


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.csv", b""), ("b.csv", b"x,a\n"), ("b.txt", b"4,0.5\n5,0.5\n"), ("b.mf4", b"MDF     "), ("b.tar.gz", b"\x1f")],
    ids=["empty", "only a header", "no header", "unsupported", "archive"],
)
def test_a_skipped_log_makes_the_recording_incomplete(name, content, log_directory):
    (log_directory / name).write_bytes(content)
    coverage = read_coverage(read_directory(log_directory))
    assert not coverage.is_complete
    assert coverage.describe_problems().startswith(f"1 of 2 logs was not checked ({name}: ")


def test_the_images_of_a_table_count_as_read(tmp_path):
    write_table_with_images(tmp_path / "logs")
    files = read_files(read_logs(tmp_path / "logs", tmp_path / "store", observation="camera", action="steering"))
    assert len(files) == 91
    assert {record["status"] for record in files.values()} == {"read"}


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("drive.mf4", b"MDF     4.10", "MDF"),
        ("drive.dat", b"MDF     3.30\0\0", "MDF"),
        ("match.wpilog", b"WPILOG\0\1", "WPILOG"),
        ("arm/1.0.0/arm-train.tfrecord-00000-of-00002", b"\1\0", "RLDS"),
        ("frames.lance/data/0.lance", b"LANC", "Lance"),
    ],
)
def test_an_unsupported_format_is_named(name, content, format_name, tmp_path):
    path = tmp_path / "logs" / name
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    for source_path in (path, tmp_path / "logs"):
        with pytest.raises(InputError, match=f"in the {format_name}.* format, which is not supported"):
            read_logs(source_path, tmp_path / "store")


def test_training_refuses_a_log_that_lacks_one_column(log_directory):
    write_csv(log_directory / "b.csv", x=[4, 5], other=[0.5, 0.5])
    with pytest.raises(InputError, match=r"b\.csv lacks a"):
        read_directory(log_directory)


def test_files_may_differ_in_rate_but_not_in_width(tmp_path):
    directory = tmp_path / "logs/active"
    directory.mkdir(parents=True)
    for name, interval, row_count in (("fast", 2, 90), ("slow", 10, 30)):
        (directory / f"{name}.csv").write_text("".join(f"{row * interval},0.5,0.25\n" for row in range(row_count)))
    settings = {"time": 0, "observation": 1, "action": -1}
    assert read_episode_lengths(read_logs(directory.parent, tmp_path / "store", **settings)) == [90, 30]
    (directory / "wide.csv").write_text("0,0.5,9,0.25\n")
    with pytest.raises(InputError, match=r"wide\.csv has 4 columns"):
        read_logs(directory.parent, tmp_path / "store", **settings)


def test_episodes_are_split_at_files_and_ids(tmp_path):
    directory = tmp_path / "logs"
    directory.mkdir()
    (directory / "run2.csv").write_text("trip,x,a\nA,1,0.5\nA,2,0.5\n\nB,3,0.5\n")
    pq.write_table(pa.table({"a": [0.5, 0.5], "X": [4, 5], "trip": [7, 7]}), directory / "run10.parquet")
    (directory / "._run2.csv").write_bytes(b"\0\5\26\7")
    output = read_logs(directory, tmp_path / "store", observation="*", action="a", episode="trip")
    steps = output.read_table("steps").to_pydict()
    assert steps["episode"] == [0, 0, 1, 2, 2]
    assert steps["observation"] == [1, 2, 3, 4, 5]
    assert steps["source_row"] == [2, 3, 5, 1, 2]
    assert [read_recording_notes(output)[note] for note in ("files", "episodes", "skipped blank rows")] == [2, 3, 1]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_pandas_index_is_neither_an_observation_nor_the_action(suffix, tmp_path):
    frame = pandas.DataFrame({"sonar": [1.5, 2.5, 3.5], "steer": [0.5, 0.25, 0.0]}, index=[0, 2, 7])
    path = tmp_path / f"log.{suffix}"
    getattr(frame, f"to_{suffix}")(path)
    with pytest.raises(InputError) as error_info:
        read_logs(path, tmp_path / "store")
    suggested_source = parse_suggested_source(error_info.value)
    for source in (suggested_source, suggested_source | {"observation": "*"}):
        output = read_logs(path, tmp_path / "store", **source)
        assert read_column(output, "observation").tolist() == [1.5, 2.5, 3.5]
        assert read_column(output, "action").tolist() == [0.5, 0.25, 0]
