"""Text tables as people and loggers save them."""

import bz2
import gzip
import lzma
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from support import read_recording_notes, write_csv
from table_logs import parse_suggested_source, read_column, read_episode_lengths, read_files, read_logs

from sensorimotor import InputError
from sensorimotor.sources.recordings import shard_writing
from sensorimotor.sources.recordings.discovery import content_hash
from sensorimotor.sources.recordings.formats import delimited, text_rows
from sensorimotor.store.steps import read_spec

CLEAN_TEXT = "time,left,right,move\n0.0,1.5,-2,go\n0.1,2.25,3,stop\n0.2,0.5,4,go\n1.2,7.0,5,go\n1.3,8.5,6,stop\n"
SETTINGS = {"observation": ["left", "right"], "action": "move", "time": "time"}
LINES = CLEAN_TEXT.splitlines()
EXPECTED_STEPS = {
    "episode": [0, 0, 0, 1, 1],
    "step": [0, 1, 2, 0, 1],
    "observation": [[1.5, -2], [2.25, 3], [0.5, 4], [7, 5], [8.5, 6]],
    "action": [0, 1, 0, 0, 1],
}
EQUIVALENT_TEXTS = {
    "clean": CLEAN_TEXT,
    "semicolons and decimal commas": CLEAN_TEXT.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_TEXT.replace(",", "\t"),
    "a BOM and CRLF": "\ufeff" + CLEAN_TEXT.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN_TEXT.replace("stop\n", "stop\n\n,,,\n  \n"),
    "a title": "Run 7, in the lab\nExported today,,,\n\n" + CLEAN_TEXT,
    "spaces and letter case": CLEAN_TEXT.replace(LINES[0], " Time ,LEFT,Right, Move").replace(",", ", "),
    "a delimiter after every row but the header": "\n".join([LINES[0], *(f"{line}," for line in LINES[1:])]),
    "a delimiter after the header alone": CLEAN_TEXT.replace("move", "move,"),
    "quotes": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in LINES),
    "an unnamed index and an empty last column": "".join(
        f"{index or ''},{line},\n" for index, line in enumerate(LINES)
    ),
    "ISO times": "\n".join([LINES[0], *(f"2024-01-31T12:00:0{line}".replace(",", "Z,", 1) for line in LINES[1:])]),
    **{
        f"dates as {start}": "\n".join([LINES[0], *(f"{start}{line}" for line in LINES[1:])])
        for start in ("31/01/2024 12:00:0", "1/31/2024 12:00:0", "01.02.2024 12:00:0", "31-Jan-2024 12:00:0", "12:00:0")
    },
    "spaces between the cells": CLEAN_TEXT.replace(",", "   "),
    "a units row": CLEAN_TEXT.replace("move\n", "move\ns,m,m,\n"),
    "a units row of dashes": CLEAN_TEXT.replace("move\n", "move\n,-,-,\n"),
    "comments": "# robot 7, in the lab\n" + CLEAN_TEXT.replace("stop\n", "stop\n# a note, a long one\n"),
    "numpy's savetxt": "# " + CLEAN_TEXT.replace(",", " "),
    "a header repeated after a restart": CLEAN_TEXT.replace("1.2,", f"{LINES[0]}\n0.0,").replace("1.3,", "0.1,"),
    "a last line that lacks cells": CLEAN_TEXT + "1.4,9",
    "a last line that ends in half a name": CLEAN_TEXT + "1.4,9.5,7,sto",
    "zeros after a power cut": CLEAN_TEXT + "\0" * 300,
    "an unclosed quote": "".join(
        f"{line},{note}\n" for line, note in zip(LINES, ["note", '"ok', *"abcd"], strict=True)
    ),
    "two stray quotes": "".join(
        f"{line},{note}\n" for line, note in zip(LINES, ["n", '"a', "b", 'c"', *"de"], strict=True)
    ),
    "a note of two lines among the numbers": "".join(
        line.replace(",", f",{note},", 1) + "\n" for line, note in zip(LINES, ["n", '"a\nb"', *"abcd"], strict=True)
    ),
    "a note of two lines": "".join(
        f"{line},{note}\n" for line, note in zip(LINES, ["n", '"a\nb"', *"abcd"], strict=True)
    ),
    "UTF-16": CLEAN_TEXT.encode("utf-16"),
    "Windows-1252": ("Mesuré à 20 °C\n" + CLEAN_TEXT).encode("cp1252"),
}
TEXTS_BY_ERROR = {
    "row 5, column right: 'oops' is not a number": "\n" + CLEAN_TEXT.replace(",4,", ",oops,"),
    "row 5: 3 values, where the table has 4": "Title\n" + CLEAN_TEXT.replace("0.2,0.5,", "0.2,"),
    "row 3, column right: the comma in '1,234' is ambiguous": CLEAN_TEXT.replace(",3,", ',"1,234",'),
    "differ only in letter case": CLEAN_TEXT.replace("4,go", "4,Go"),
    "two columns named 'left'": CLEAN_TEXT.replace("right", "Left"),
    "has no rows": LINES[0],
    "day or the month first": "\n".join([LINES[0], *(f"01/02/2024 12:00:0{line}" for line in LINES[1:])]),
}


def read_text(directory, text, **settings):
    """Write `text` as log.csv in `directory`, and read it with `settings` in addition to SETTINGS."""
    (directory / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_logs(directory / "log.csv", directory / "store", **SETTINGS | settings)


def assert_expected_steps(output):
    assert output.read_table("steps").select(list(EXPECTED_STEPS)).to_pydict() == EXPECTED_STEPS


@pytest.mark.parametrize("text", EQUIVALENT_TEXTS.values(), ids=EQUIVALENT_TEXTS)
def test_a_variant_reads_as_the_clean_file(text, tmp_path):
    assert_expected_steps(read_text(tmp_path, text))


@pytest.mark.parametrize(("message", "text"), TEXTS_BY_ERROR.items(), ids=range(len(TEXTS_BY_ERROR)))
def test_an_error_names_its_file_and_row(message, text, tmp_path):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read_text(tmp_path, text)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_table_is_read_unless_it_is_truncated(suffix, module, tmp_path):
    path = tmp_path / f"log.csv.{suffix}"
    path.write_bytes(module.compress(CLEAN_TEXT.encode()))
    assert_expected_steps(read_logs(path, tmp_path / "store", **SETTINGS))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="cannot be unpacked"):
        read_logs(path, tmp_path / "store", **SETTINGS)


@pytest.mark.parametrize(
    ("prefix", "filler", "message"),
    [("", "\0", "is not text"), (CLEAN_TEXT, "\0", "of NUL bytes"), (CLEAN_TEXT, "\n", "rows without data")],
    ids=["only NUL bytes", "NUL padding", "blank lines"],
)
def test_endless_padding_is_refused_before_its_end(prefix, filler, message, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_PADDING_LENGTH", 3_000_000)
    monkeypatch.setattr(text_rows, "MAX_BLANK_ROWS", 1_000)
    path = tmp_path / "log.csv.gz"
    # Reading as far as the corrupt end would give another error.
    path.write_bytes(gzip.compress(prefix.encode()) + gzip.compress(filler.encode() * 10**6) * 50 + b"corrupt")
    with pytest.raises(InputError, match=message):
        read_logs(path, tmp_path / "store", **SETTINGS)


def test_valid_utf8_is_not_taken_for_windows_1252(tmp_path):
    lines = [f"2026-03-04 10:15:{row:02d},north,{1200 + row}.62,0.{row},0.3,steady run" for row in range(40)]
    lines[25] = lines[25].replace(",0.25,", ",\u22120.859,")
    text = "\n".join(["time,trip,pressure,flow,valve,note", *lines])
    output = read_text(tmp_path, text, observation=["pressure", "flow"], action="valve")
    assert read_column(output, "observation")[25, 1] == -0.859


def test_missing_values_are_null_and_a_command_stays_in_force(tmp_path):
    text = "time,left,right,move\n0,1,1,\n1,NaN,2,go\n2,3,inf,\n,4,#N/A,stop\n4,5,5,go\n"
    output = read_text(tmp_path, text + "".join(f"{time},8,8,go\n" for time in range(5, 20)))
    steps = output.read_table("steps")[:5].to_pydict()
    assert steps["observation"] == [[1, 1], [None, 2], [3, None], [4, None], [5, 5]]
    assert steps["action"] == [None, 0, 0, 1, 0]
    assert steps["time"] == [0, 1, 2, None, 4]
    assert read_episode_lengths(output) == [20]
    assert read_recording_notes(output).items() >= {
        ("masked missing values in observation", 2),
        ("masked infinite values in observation", 1),
        ("rows with a missing action", 1),
        ("missing commands, for which the last stays in force", 1),
    }


def test_a_command_is_held_across_batches_but_not_across_trips(tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 12)
    text = "trip,x,a,b\n1,1,0.5,\n1,2,,\n1,3,,1.5\n1,4,,\n2,5,,\n2,6,2.5,\n"
    output = read_text(tmp_path, text, observation="x", action=["a", "b"], time=None, episode="trip")
    expected_actions = [[0.5, None], [0.5, None], [0.5, 1.5], [0.5, 1.5], [None, None], [2.5, None]]
    assert output.read_table("steps")["action"].to_pylist() == expected_actions


def test_a_truncated_line_is_counted_as_unchecked(tmp_path):
    record = read_files(read_text(tmp_path, CLEAN_TEXT + "1.4,9"))["log.csv"]
    assert (record["row_count"], record["dropped_row_count"], record["unchecked_row_count"]) == (5, 1, 1)
    assert record["reason"] == "lines that were cut short: 1"


def test_true_and_false_are_numbers_among_several_action_columns(tmp_path):
    path = write_csv(tmp_path / "log.csv", x=[1, 2, 3], steer=[0.5, 0.25, 0], brake=[True, False, True])
    output = read_logs(path, tmp_path / "store", observation="x", action=["steer", "brake"])
    assert read_column(output, "action").tolist() == [[0.5, 1], [0.25, 0], [0, 1]]


def test_brackets_in_a_pattern_are_literal_if_a_name_has_them(tmp_path):
    columns = {"g[0]": [1, 2], "g[1]": [3, 4], "g0": [5, 6], "s1": [7, 8], "s5": [9, 0]}
    path = write_csv(tmp_path / "log.csv", **columns)
    output = read_logs(path, tmp_path / "store", observation=["g[*]", "s[0-3]"], action=[])
    assert read_column(output, "observation").tolist() == [[1, 3, 7], [2, 4, 8]]
    assert output.read_table("unused_streams")["name"].to_pylist() == ["g0", "s5"]


def test_positions_select_the_columns_of_a_file_with_no_header(tmp_path):
    assert_expected_steps(read_text(tmp_path, "\n".join(LINES[1:]), observation="1..2", action=-1, time=0))


@pytest.mark.parametrize(
    ("text", "message"),
    [("0,45,action\n" + "0.5,0.7,go\n" * 30, "set source.header"), ("x;y;a\n1.001;2;0,1\n", "ambiguous")],
    ids=["header", "comma"],
)
def test_ambiguous_input_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, observation=[0, 1], action=2, time=None)


def test_the_error_for_missing_settings_suggests_a_working_config(tmp_path):
    with pytest.raises(InputError, match="Its columns are time, left, right, move") as error_info:
        read_text(tmp_path, CLEAN_TEXT, observation=None)
    source = parse_suggested_source(error_info.value)
    assert_expected_steps(read_logs(tmp_path / "log.csv", tmp_path / "store", **source))


def test_episode_names_tasks_rewards_and_terminations_are_kept(tmp_path):
    path = write_csv(
        tmp_path / "log.csv",
        episode=["b", "b", "a", "a"],
        task=["lift", "lift", "push", "push"],
        obs=[1, 2, 3, 4],
        reward=[0, 1.5, 0, -1],
        terminated=[False, True, False, False],
    )
    output = read_logs(path, tmp_path / "store")
    assert read_column(output, "reward").tolist() == [0, 1.5, 0, -1]
    assert output.read_table("steps")["terminated"].to_pylist() == [False, True, False, False]
    episodes = output.read_table("recorded_episodes").to_pydict()
    assert (episodes["name"], episodes["task"]) == (["b", "a"], ["lift", "push"])


def test_periods_are_assigned_by_name_or_pattern(tmp_path):
    path = write_csv(tmp_path / "log.csv", obs_Roll=[1, 2], obs_lift=[3, 4], obs_yaw=[5, 6])
    output = read_logs(path, tmp_path / "store", periods={"OBS_ROLL": 4096, "*yaw": 360})
    assert read_spec(output).senses[0].periods == (4096, 0, 360)
    with pytest.raises(InputError, match=r"source\.periods: 'pitch' matches no observation"):
        read_logs(path, tmp_path / "store", periods={"pitch": 360})


def test_a_large_file_streams_into_shards_of_whole_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 2_000)
    monkeypatch.setattr(shard_writing, "SHARD_BYTES", 10_000)
    text = "t,x,a\n"
    for row in range(3000):
        text += f"{row + row // 300 * 50},{2500.5 if row == 2500 else row},{row % 3}\n"
        text += " \n" if row % 70 == 0 else ""
    output = read_text(tmp_path, text, observation="x", action="a", time="t")
    steps = output.read_table("steps").to_pydict()
    shards = [output.directory.read_table(file) for file in output.list_files("steps")]
    assert steps["episode"] == [row // 300 for row in range(3000)]
    assert len(shards) > 3
    assert all(shard["step"][0].as_py() == 0 for shard in shards)
    lines = text.splitlines()
    assert [float(lines[row - 1].split(",")[1]) for row in steps["source_row"]] == steps["observation"]


@pytest.fixture
def read_image_table(tmp_path):
    """A function that reads a table of three images, two of which have another machine's paths."""
    (tmp_path / "IMG").mkdir()
    for level in (10, 20, 30):
        Image.new("RGB", (50, 40), (level,) * 3).save(tmp_path / "IMG" / f"{level}.png")
    text = "cam,a\nIMG/10.png,0.1\nC:\\Users\\someone\\IMG\\20.png,0.2\n/home/someone/data/IMG/30.png,0.3\n"
    return lambda: read_text(tmp_path, text, observation="cam", action="a", time=None)


def read_levels(output):
    return [image and image[0] for image in output.read_table("steps")["cam"].to_pylist()]


def test_a_changed_image_changes_the_stage_even_with_its_old_time(read_image_table, tmp_path, monkeypatch):
    monkeypatch.setattr(content_hash, "MIN_FILE_AGE_SECONDS", -1)
    first_output = read_image_table()
    assert read_levels(first_output) == [10, 20, 30]
    changed_path = tmp_path / "IMG/10.png"
    old_status = os.stat(changed_path)
    shutil.copyfile(tmp_path / "IMG/30.png", changed_path)
    os.utime(changed_path, ns=(old_status.st_atime_ns, old_status.st_mtime_ns))
    second_output = read_image_table()
    assert second_output.directory != first_output.directory
    assert np.frombuffer(second_output.read_table("steps")["cam"][0].as_py(), np.uint8).tolist() == [30] * 32 * 32 * 3


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"\x89PNG")], ids=["missing", "corrupt"])
def test_an_unreadable_image_is_null_unless_all_are(read_image_table, tmp_path, damage):
    damage(tmp_path / "IMG/20.png")
    output = read_image_table()
    assert read_levels(output) == [10, None, 30]
    assert read_recording_notes(output)["masked lost images in cam"] == 1
    damage(tmp_path / "IMG/10.png")
    damage(tmp_path / "IMG/30.png")
    with pytest.raises(InputError, match=r"leave it out of source\.observation"):
        read_image_table()
