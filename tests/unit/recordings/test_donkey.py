"""Donkey Car tubs."""

import numpy as np
import pytest
from dataset_writers import (
    get_episode_lengths,
    get_episode_values,
    get_file_rows,
    get_gray_levels,
    read_log,
    write_tub,
    write_tub_v1,
)
from support import read_recording_notes


def test_a_tub_is_split_at_deleted_records_and_time_gaps(tmp_path):
    output = read_log(write_tub(tmp_path / "tub", deleted=[10, 11]))
    assert get_episode_lengths(output) == [10, 48, 20]
    assert output.info["spec"]["action"]["names"] == ["user/angle", "user/throttle"]
    assert get_file_rows(output)["catalog_0.catalog"]["dropped_row_count"] == 2


def test_episodes_in_six_catalogs_have_distinct_names(tmp_path):
    directory = write_tub(tmp_path / "tub", deleted=[13, 27], catalog_size=14)
    episode_names = get_episode_values(read_log(directory), "name")
    assert episode_names == ["a/record_0", "a/record_14", "a/record_28", "a/record_60"]


def test_the_action_is_the_command_that_was_applied(tmp_path):
    modes = {1: "local", 2: "local_angle"}
    pilot_command = {"pilot/angle": 0.7, "pilot/throttle": 0.9}
    write_tub(tmp_path / "tub", get_overrides=lambda index: pilot_command | {"user/mode": modes.get(index, "user")})
    actions = read_log(tmp_path / "tub").read_table("steps")["action"][:3].to_pylist()
    assert np.round(actions, 3).tolist() == [[-1, 0.5], [0.7, 0.9], [0.7, 0.5]]


def test_a_version_1_tub_inside_another_tub_is_read(tmp_path):
    write_tub_v1(write_tub(tmp_path / "data") / "tub_1")
    output = read_log(tmp_path / "data")
    assert get_episode_lengths(output) == [60, 20, 12]
    assert output.read_table("steps")["action"][-1].as_py() == pytest.approx([0.12, 0.3])


def test_a_truncated_catalog_and_a_lidar_of_varying_length_are_read(tmp_path):
    directory = write_tub(
        tmp_path / "tub",
        get_overrides=lambda index: {"lidar": list(range(20 + index % 3 // 2))},
        extra_inputs={"lidar": "list"},
    )
    (directory / "images/41_cam.jpg").write_bytes(b"")
    (directory / "catalog_1.catalog").write_bytes((directory / "catalog_1.catalog").read_bytes()[:-30])
    output = read_log(directory)
    assert get_episode_lengths(output) == [60, 19]
    assert get_gray_levels(output, "cam/image_array").index(None) == 41
    assert output.read_table("steps")["lidar"][2].as_py() == [*range(10), *range(11, 21)]
    assert get_file_rows(output)["catalog_1.catalog"]["dropped_row_count"] == 1
    assert read_recording_notes(output)["scans resampled to 20"] == 26
