"""Excel workbooks, written by openpyxl."""

import datetime

import numpy as np
import openpyxl
import pytest
from table_logs import read_column, read_coverage, read_episode_lengths, read_logs

from sensorimotor import InputError
from sensorimotor.store.steps import read_spec

HEADER = ["time", "obs_a", "action"]
START = datetime.datetime(2026, 1, 5, 8)


def write_workbook(path, **rows_by_worksheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_worksheet.items():
        worksheet = workbook.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    workbook.save(path)
    return path


def generate_rows(format_time, offset=0.25):
    return [[format_time(datetime.timedelta(seconds=row / 2)), row + offset, row % 3] for row in range(200)]


@pytest.mark.parametrize(
    "format_time",
    [
        lambda delta: START + delta,
        lambda delta: (START + delta).time(),
        lambda delta: delta,
        datetime.timedelta.total_seconds,
    ],
    ids=["date", "time of day", "duration", "seconds"],
)
def test_time_cells_of_each_type(format_time, tmp_path):
    output = read_logs(
        write_workbook(tmp_path / "rig.xlsx", log=[HEADER, *generate_rows(format_time)]), tmp_path / "store"
    )
    assert np.diff(read_column(output, "time")).tolist() == [0.5] * 199
    assert read_column(output, "observation").tolist() == (np.arange(200) + 0.25).tolist()
    assert read_spec(output).action.names == ("0", "1", "2")


def test_a_table_below_a_title_keeps_its_row_numbers(tmp_path):
    rows = [[None, *row] for row in [[], [], ["Rig 7"], HEADER, *generate_rows(datetime.timedelta.total_seconds)]]
    rows[6][2] = "#DIV/0!"
    output = read_logs(write_workbook(tmp_path / "rig.xlsx", log=rows), tmp_path / "store")
    assert read_column(output, "source_row").tolist() == list(range(5, 205))
    assert np.flatnonzero(np.isnan(read_column(output, "observation"))).tolist() == [2]


def test_each_worksheet_is_an_episode_or_is_listed_as_unused(tmp_path):
    path = write_workbook(
        tmp_path / "rig.xlsx",
        notes=[["operator", "site"], ["Ada", "north"]],
        monday=[HEADER, *generate_rows(datetime.timedelta.total_seconds)],
        tuesday=[HEADER, *generate_rows(datetime.timedelta.total_seconds, offset=0.5)],
        empty=[],
    )
    training_output = read_logs(path, tmp_path / "store")
    for output in (training_output, read_logs(path, tmp_path / "store", read_spec(training_output))):
        assert read_episode_lengths(output) == [200, 200]
        assert output.read_table("recorded_episodes")["name"].to_pylist() == ["monday", "tuesday"]
        assert set(output.read_table("unused_streams")["name"].to_pylist()) == {"notes", "empty"}
        assert read_coverage(output).is_complete


def test_a_damaged_workbook_is_named(tmp_path):
    path = write_workbook(tmp_path / "rig.xlsx", log=[HEADER, [0, 1, 2]])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"rig\.xlsx is not a readable workbook"):
        read_logs(path, tmp_path / "store")
