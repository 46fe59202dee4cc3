"""LeRobot and GR00T datasets."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_writers import (
    get_episode_lengths,
    get_episode_values,
    get_file_rows,
    get_gray_levels,
    get_sense_names,
    get_terminal_rows,
    get_unused_streams,
    open_tables,
    read_log,
    write_lerobot_dataset,
)

from sensorimotor import InputError
from sensorimotor.sources.recordings.formats import lerobot

NO_CAMERA = (None, "observation.state", "action")
ROW_INDEX = np.arange(120)


def update_info(directory, **fields):
    path = directory / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_every_row_has_its_own_frame(version, tmp_path):
    output = read_log(write_lerobot_dataset(tmp_path / "arm", version))
    assert get_episode_lengths(output) == [40] * 3
    assert output.info["spec"]["action"]["names"] == ["pan", "lift"]
    assert get_gray_levels(output, "observation.images.top") == pytest.approx(2 * ROW_INDEX, abs=3)
    assert "its videos are missing" in get_unused_streams(output)["observation.images.wrist"]


def test_a_short_video_does_not_use_frames_of_the_next_episode(tmp_path):
    output = read_log(write_lerobot_dataset(tmp_path / "arm", missing_frame_count=3), observation="*.top")
    levels = get_gray_levels(output, "observation.images.top")
    assert levels[37:40] == [None] * 3
    assert levels[40] == pytest.approx(80, abs=3)


def test_other_feature_names_and_depth(tmp_path):
    directory = write_lerobot_dataset(tmp_path / "arm", keys=("image", "state", "actions"))
    assert get_sense_names(read_log(directory)) == ["image", "state"]
    features = json.loads((directory / "meta/info.json").read_text())["features"]
    update_info(directory, features=features | {"image": {"dtype": "video", "info": {"is_depth_map": True}}})
    assert "it is depth" in get_unused_streams(read_log(directory))["image"]
    with pytest.raises(InputError, match=r"image in .* it is depth"):
        read_log(directory, observation="image")


def test_non_numeric_and_absent_features_are_listed(tmp_path):
    columns = {"language_persistent": [[{"role": "assistant", "content": "pick"}]] * 120}
    features = {"language_persistent": {"dtype": "language"}, "force": {"dtype": "float32"}}
    directory = write_lerobot_dataset(
        tmp_path / "arm", keys=(None, "state", "actions"), columns=columns, features=features
    )
    output = read_log(directory)
    assert get_episode_lengths(output) == [40] * 3
    assert get_sense_names(output) == ["state"]
    assert "language_persistent" in get_unused_streams(output)
    assert "no data file has it" in get_unused_streams(output)["force"]


def test_a_second_take_is_a_separate_episode(tmp_path):
    frame_indices = np.concatenate([np.arange(40), np.arange(15), np.arange(25), np.arange(40)])
    columns = {"timestamp": np.float32(frame_indices / 30), "frame_index": frame_indices}
    output = read_log(write_lerobot_dataset(tmp_path / "arm", "v2.1", NO_CAMERA, columns=columns))
    assert get_episode_lengths(output) == [40, 15, 25, 40]
    assert get_episode_values(output, "name") == ["0", "1", "1", "2"]


def test_datasets_with_different_joint_orders_are_aligned_by_name(tmp_path):
    positions = {"pan": -50, "lift": 10, "grip": 80}
    for day, names in enumerate([["pan", "lift", "grip"], ["grip", "pan", "lift"]]):
        values = (np.array([positions[name] for name in names]) + np.sin(ROW_INDEX + day)[:, None]).tolist()
        columns = dict.fromkeys(NO_CAMERA[1:], values)
        features = dict.fromkeys(NO_CAMERA[1:], {"dtype": "float32", "names": names})  # noqa: RUF024
        write_lerobot_dataset(tmp_path / f"sets/day{day}", "v2.1", NO_CAMERA, columns=columns, features=features)
    steps = read_log(tmp_path / "sets").read_table("steps")
    assert len(steps) == 240
    for name in NO_CAMERA[1:]:
        assert np.abs(np.array(steps[name].to_pylist()) - list(positions.values())).max() <= 1


def test_undeclared_parquet_files_are_skipped(tmp_path):
    directory = write_lerobot_dataset(tmp_path / "arm", "v2.1", NO_CAMERA)
    first_episode = pq.read_table(directory / "data/chunk-000/episode_000000.parquet")
    extra_tables = {
        "data/annotations.parquet": first_episode.select(["episode_index", "timestamp"]),
        "data/chunk-000/calibration.parquet": pa.table({"gain": [1.5]}),
        "data/backup/episode_000000.parquet": first_episode,
        "data/chunk-000/episode_000003.parquet": first_episode.set_column(2, "episode_index", [[3] * 40]),
    }
    (directory / "data/backup").mkdir()
    for name, table in extra_tables.items():
        pq.write_table(table, directory / name)
    output = read_log(directory)
    assert get_episode_lengths(output) == [40] * 3
    assert [get_file_rows(output)[name]["status"] for name in extra_tables] == ["skipped"] * 4


def test_rows_of_an_undeclared_episode_are_counted(tmp_path):
    directory = write_lerobot_dataset(tmp_path / "arm", keys=NO_CAMERA)
    listing = directory / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(listing).take([0, 2]), listing)
    output = read_log(directory)
    assert get_episode_lengths(output) == [40, 40]
    assert get_file_rows(output)["data/chunk-000/file-000.parquet"]["dropped_row_count"] == 40


def test_row_counts_are_checked_against_the_metadata(tmp_path):
    directory = write_lerobot_dataset(tmp_path / "arm", keys=NO_CAMERA)
    path = directory / "data/chunk-000/file-001.parquet"
    pq.write_table(pq.read_table(path)[:25], path)
    with pytest.raises(InputError, match="episode 2 40 rows, but data/ has 25"):
        read_log(directory)


def test_a_corrupt_or_missing_episode_file_fails_alone(tmp_path):
    directory = write_lerobot_dataset(tmp_path / "arm", "v2.1", NO_CAMERA)
    (directory / "data/chunk-000/episode_000000.parquet").write_bytes(b"PAR1")
    (directory / "data/chunk-000/episode_000002.parquet").unlink()
    (table,) = open_tables(lerobot.FORMAT, directory)
    assert table.path.name == "episode_000001.parquet"
    assert [path.name for path in table.failed_files] == ["episode_000000.parquet", "episode_000002.parquet"]


def test_lance_storage_is_rejected_by_name(tmp_path):
    directory = write_lerobot_dataset(tmp_path / "arm", keys=NO_CAMERA)
    shutil.rmtree(directory / "data")
    update_info(directory, storage_format="lance")
    with pytest.raises(InputError, match=r"Lance storage.* not supported"):
        read_log(directory)


@pytest.mark.parametrize("task_column", ["jsonl", "task", "__index_level_0__"])
def test_names_tasks_rewards_and_terminations_are_preserved(task_column, tmp_path):
    columns = {"task_index": ROW_INDEX // 80, "next.reward": ROW_INDEX[:, None].tolist(), "next.done": ROW_INDEX == 39}
    version = "v2.1" if task_column == "jsonl" else "v3.0"
    directory = write_lerobot_dataset(tmp_path / "arm", version, NO_CAMERA, columns=columns)
    if task_column == "jsonl":
        records = [{"task_index": 1, "task": "stack"}, {"task_index": 0, "task": "pick"}]
        (directory / "meta/tasks.jsonl").write_text("\n".join(map(json.dumps, records)))
    else:
        pq.write_table(
            pa.table({"task_index": [1, 0], task_column: ["stack", "pick"]}), directory / "meta/tasks.parquet"
        )
    output = read_log(directory)
    assert get_episode_values(output, "name") == ["0", "1", "2"]
    assert get_episode_values(output, "task") == ["pick", "pick", "stack"]
    assert output.read_table("steps")["reward"].to_pylist() == ROW_INDEX.tolist()
    assert get_terminal_rows(output) == [39]


@pytest.mark.parametrize(
    ("declared_names", "expected_names"),
    [
        (None, ["arm_0", "arm_1", "gripper"]),
        (["motor_0", "motor_1", "motor_2"], ["arm_0", "arm_1", "gripper"]),
        ([["pan", "lift", "grip"]], ["pan", "lift", "grip"]),
        ({"lift": 1, "pan": 0, "grip": 2}, ["pan", "lift", "grip"]),
    ],
)
def test_gr00t_modality_replaces_placeholder_names(declared_names, expected_names, tmp_path):
    columns = {"observation.state": np.ones((120, 3)).tolist()}
    features = {"observation.state": {"dtype": "float32", "shape": [3], "names": declared_names}}
    directory = write_lerobot_dataset(tmp_path / "arm", "v2.0", NO_CAMERA, columns=columns, features=features)
    groups = {"gripper": {"start": 2, "end": 3}, "arm": {"start": 0, "end": 2}}
    (directory / "meta/modality.json").write_text(json.dumps({"state": groups}))
    assert read_log(directory).info["spec"]["senses"][0]["components"] == expected_names
