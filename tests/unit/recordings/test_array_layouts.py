"""The layouts of arrays that HDF5, npz and zarr share."""

import json

import h5py
import numpy as np
import pytest
from dataset_writers import (
    create_gray_frames,
    create_layout_arrays,
    create_ramp,
    encode_image,
    get_episode_lengths,
    get_episode_values,
    get_gray_levels,
    get_sense_names,
    get_terminal_rows,
    get_unused_streams,
    read_log,
    write_hdf5,
    write_hdf5_dataset,
    write_zarr,
)
from support import read_recording_notes

from sensorimotor import InputError
from sensorimotor.sources.recordings.formats.array_tree import source_table

WRITERS = {"log.hdf5": write_hdf5, "log.npz": lambda path, arrays: np.savez(path, **arrays), "log.zarr": write_zarr}
FLAT_ARRAYS = {"observations": create_ramp(30), "actions": create_ramp(30) / 7}


@pytest.mark.parametrize(
    ("layout", "file_name", "sense_names", "episode_lengths"),
    [
        ("robomimic", "log.hdf5", ["obs/camera", "obs/state"], [30] * 3),
        ("minari", "log.hdf5", ["observations"], [30] * 3),
        ("minari", "log.zarr", ["observations"], [30] * 3),
        ("d4rl", "log.hdf5", ["observations"], [30] * 3),
        ("d4rl", "log.npz", ["observations"], [30] * 3),
        ("aloha", "log.hdf5", ["observations/images/top", "observations/qpos"], [90]),
        ("aloha", "log.npz", ["observations/images/top", "observations/qpos"], [90]),
        ("replay_buffer", "log.zarr", ["img", "state"], [30] * 3),
    ],
)
def test_known_layout_needs_only_a_path(layout, sense_names, episode_lengths, file_name, tmp_path, monkeypatch):
    monkeypatch.setattr(source_table, "BATCH_BYTES", 200_000)
    WRITERS[file_name](tmp_path / file_name, create_layout_arrays(layout))
    output = read_log(tmp_path / file_name)
    steps = output.read_table("steps")
    assert get_sense_names(output) == sense_names
    assert get_episode_lengths(output) == episode_lengths
    assert steps[sense_names[-1]].to_pylist() == steps["action"].to_pylist() == create_ramp(90).tolist()
    assert steps["source_row"].to_pylist() == list(range(1, 91))
    if len(sense_names) == 2:
        assert get_gray_levels(output, sense_names[0]) == list(range(90))


@pytest.mark.parametrize(
    ("boundary_arrays", "episode_lengths"),
    [
        ({"terminals": np.isin(np.arange(30), [9, 29])[:, None]}, [10, 20]),
        ({"truncated": np.arange(30) == 9}, [10, 20]),
        ({"dones": np.isin(np.arange(30), [7, 8, 9, 28, 29]).astype(float)}, [10, 20]),
        ({"episode_starts": np.isin(np.arange(30), [0, 10])}, [10, 20]),
        ({"episode_ends": np.array([10, 25])}, [10, 15, 5]),
        ({"traj_lengths": np.array([10, 20])}, [10, 20]),
        ({"episode_id": np.arange(30) // 20}, [20, 10]),
        ({"timestamp": np.arange(30)[:, None] / 10 + 60 * (np.arange(30)[:, None] >= 10)}, [10, 20]),
    ],
)
def test_flat_arrays_are_split_at_episode_boundaries(boundary_arrays, episode_lengths, tmp_path):
    output = read_log(write_hdf5(tmp_path / "log.h5", FLAT_ARRAYS | boundary_arrays))
    assert get_episode_lengths(output) == episode_lengths


def test_episode_ends_beyond_the_arrays_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"episode_ends .* exceed the 30 rows"):
        read_log(write_hdf5(tmp_path / "log.h5", FLAT_ARRAYS | {"episode_ends": np.array([10, 45])}))


def test_an_observation_of_another_length_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"shape \(30, 2\) does not have one row for each of 10 steps"):
        read_log(write_hdf5(tmp_path / "log.h5", FLAT_ARRAYS | {"actions": create_ramp(10)}))


def test_axes_of_episodes_and_steps_are_unstacked(tmp_path):
    observations = np.arange(40 * 21 * 3, dtype=float).reshape(40, 21, 3)
    arrays = {"obs": observations, "actions": observations[:, :20, :2], "rewards": observations[:, :20, 0]}
    np.savez(tmp_path / "log.npz", **arrays)
    output = read_log(tmp_path / "log.npz")
    assert get_episode_lengths(output) == [20] * 40
    assert output.read_table("steps")["obs"].to_pylist() == observations[:, :20].reshape(-1, 3).tolist()


def test_an_axis_of_agents_is_flattened(tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 4, 2))
    output = read_log(write_hdf5(tmp_path / "log.h5", {"obs": values, "actions": values}))
    assert get_episode_lengths(output) == [30]
    assert output.info["spec"]["senses"][0]["shape"] == [8]


@pytest.mark.parametrize("group_format", ["rollout-{}", "{}", "lift/ep{}", "2027-01-0{}"])
def test_other_episode_group_names_are_recognized(group_format, tmp_path):
    arrays = {f"{group_format.format(n)}/{name}": values + n for n in (1, 2) for name, values in FLAT_ARRAYS.items()}
    assert get_episode_lengths(read_log(write_hdf5(tmp_path / "log.h5", arrays))) == [30, 30]


def test_mobile_aloha_action_includes_the_base(tmp_path):
    arrays = {"observations/qpos": create_ramp(30, 14), "action": create_ramp(30, 14), "base_action": -create_ramp(30)}
    output = read_log(write_hdf5(tmp_path / "episode_0.hdf5", arrays | {"compress_len": np.ones((1, 30))}))
    expected_names = [*(f"action{index}" for index in range(14)), "base_action0", "base_action1"]
    assert output.info["spec"]["action"]["names"] == expected_names
    assert output.read_table("steps")["action"][3].as_py() == [3] * 14 + [-3] * 2


@pytest.mark.parametrize("storage", ["fixed_string", "padded", "variable_length", "opaque"])
@pytest.mark.parametrize("image_format", ["jpeg", "png"])
def test_encoded_images_are_decoded(storage, image_format, tmp_path):
    encoded_images = [b"", *(encode_image(frame, image_format) for frame in create_gray_frames(range(8, 240, 8)))]
    values = np.array(encoded_images)
    if storage == "padded":
        values = values.view(np.uint8).reshape(30, -1)
    elif storage == "opaque":
        values = values.view(f"V{values.itemsize}")
    elif storage == "variable_length":
        values = np.array([np.frombuffer(data, np.uint8) for data in encoded_images], h5py.vlen_dtype(np.uint8))
    path = write_hdf5(tmp_path / "log.h5", {"observations/images/top": values, "action": create_ramp(30)})
    levels = get_gray_levels(read_log(path), "observations/images/top")
    assert levels[0] is None
    assert levels[1:] == pytest.approx(range(8, 240, 8), abs=1)


def test_float_images_from_0_to_1_are_scaled(tmp_path):
    frames = np.moveaxis(create_gray_frames(range(30)), -1, 1) / np.float32(255)
    output = read_log(write_hdf5(tmp_path / "log.h5", {"obs/rgb": frames, "action": create_ramp(30)}))
    assert get_gray_levels(output, "obs/rgb") == list(range(30))


def test_structured_big_endian_and_half_precision_arrays_are_read(tmp_path):
    state = np.zeros(30, [("speed", ">f4"), ("pose", "<f2", 3)])
    state["speed"] = np.arange(30)
    state["pose"] = create_ramp(30, 3)
    steps = read_log(write_hdf5(tmp_path / "log.h5", {"obs": state, "action": create_ramp(30)})).read_table("steps")
    assert steps["observation"].to_pylist() == list(range(30))
    assert steps["obs/pose"].to_pylist() == create_ramp(30, 3).tolist()


def test_minari_text_observation_is_the_task(tmp_path):
    arrays = {}
    for number, mission in enumerate(["go to the door", "go to the key"]):
        episode = {
            "observations/direction": np.arange(13) % 4,
            "observations/image": np.full((13, 7, 7, 3), number, np.uint8),
            "observations/mission": np.array([mission] * 13, h5py.string_dtype()),
            "actions": np.arange(12) % 3,
        }
        arrays |= {f"episode_{number}/{name}": values for name, values in episode.items()}
    path = write_hdf5(tmp_path / "main_data.hdf5", arrays)
    output = read_log(path)
    assert get_episode_lengths(output) == [12, 12]
    assert get_sense_names(output) == ["observation", "observations/image"]
    assert get_episode_values(output, "task") == ["go to the door", "go to the key"]


def test_episode_names_rewards_and_terminations_are_preserved(tmp_path):
    minari = write_hdf5_dataset(tmp_path / "minari.h5", "minari")
    assert read_log(minari).read_table("steps")["reward"].to_pylist() == list(range(90))
    assert get_terminal_rows(read_log(minari)) == [29, 59, 89]
    d4rl = write_hdf5_dataset(tmp_path / "d4rl.h5", "d4rl")
    assert get_terminal_rows(read_log(d4rl)) == [29]
    robomimic = write_hdf5_dataset(tmp_path / "robomimic.h5", "robomimic")
    assert get_episode_values(read_log(robomimic), "name") == ["demo_0", "demo_5", "demo_10"]
    aloha = write_hdf5_dataset(tmp_path / "episode_7.hdf5", "aloha")
    assert get_episode_values(read_log(aloha), "name") == ["episode_7"]


def test_task_text_comes_from_arrays_and_attributes(tmp_path):
    arrays = create_layout_arrays("robomimic") | {"data/demo_5/language_instruction": "wipe"}
    attributes = {
        "data": {"problem_info": json.dumps({"language_instruction": "lift"})},
        "data/demo_0": {"ep_meta": json.dumps({"lang": "open"})},
    }
    path = write_hdf5(tmp_path / "log.h5", arrays, attributes)
    assert get_episode_values(read_log(path), "task") == ["open", "wipe", "lift"]


def test_every_unused_array_is_listed(tmp_path):
    extra_arrays = {
        "data/demo_5/calibration": np.eye(3),
        "data/demo_0/obs/depth": np.ones((30, 20, 20), np.float32),
        "data/demo_7/actions": np.zeros((0, 2)),
        "mask/train": np.array([b"demo_0"]),
    }
    path = write_hdf5(tmp_path / "log.h5", create_layout_arrays("robomimic") | extra_arrays)
    expected_names = {"calibration", "obs/depth", "data/demo_7", "mask/train", "next_obs/state"}
    assert get_unused_streams(read_log(path)).keys() == expected_names


def test_observations_beyond_the_last_action_count_as_unchecked(tmp_path):
    arrays = create_layout_arrays("robomimic")
    arrays["data/demo_5/actions"] = create_ramp(18)
    arrays["data/demo_10/actions"] = create_ramp(0)
    (file,) = read_log(write_hdf5(tmp_path / "log.h5", arrays)).read_table("files").to_pylist()
    assert (file["row_count"], file["unchecked_row_count"]) == (48, 42)


def test_an_array_that_an_episode_lacks_is_missing_there(tmp_path):
    arrays = create_layout_arrays("robomimic")
    del arrays["data/demo_0/obs/camera"]
    arrays["data/demo_10/obs/state"] = create_ramp(11)
    output = read_log(write_hdf5(tmp_path / "log.h5", arrays))
    assert get_gray_levels(output, "obs/camera") == [None] * 30 + list(range(30, 90))
    assert output.read_table("steps")["obs/state"].to_pylist()[59:61] == [[59, 59], [None, None]]
    assert read_recording_notes(output)["episodes without a row of obs/state for each step"] == 1
