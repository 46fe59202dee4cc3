"""Datasets and videos on S3, and the examples of docs/datasets-and-video.md."""

import re

import numpy as np
import pytest
import yaml
from dataset_writers import (
    create_gray_frames,
    create_layout_arrays,
    write_hdf5_dataset,
    write_lerobot_dataset,
    write_minari_dataset,
    write_tub,
    write_tub_v1,
    write_video,
    write_zarr,
)
from support import PROJECT_ROOT, read_recording

from sensorimotor.store.files import open_store

EXAMPLES = re.findall(r"```yaml\n(.*?)```", (PROJECT_ROOT / "docs/datasets-and-video.md").read_text(), re.DOTALL)
ROW_COUNTS = {
    "demos.hdf5": 90,
    "rollouts.npz": 90,
    "replay.zarr": 90,
    "door-v0": 24,
    "arm": 120,
    "mycar/data": 80,
    "clip.mp4": 60,
}


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    write_hdf5_dataset(directory / "demos.hdf5", "robomimic")
    np.savez(directory / "rollouts.npz", **create_layout_arrays("d4rl"))
    write_zarr(directory / "replay.zarr", create_layout_arrays("replay_buffer"))
    write_lerobot_dataset(directory / "arm")
    write_minari_dataset(directory / "door-v0")
    write_tub(directory / "mycar/data")
    write_tub_v1(directory / "tub")
    write_video(directory / "clip.mp4", create_gray_frames(range(60)))
    return directory


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split()[1])
def test_documented_example_reads_every_row(example, log_directory, tmp_path):
    settings = yaml.safe_load(example)["source"]
    name = settings.pop("path")
    assert len(read_recording(log_directory / name, tmp_path, **settings).read_table("steps")) == ROW_COUNTS[name]


def test_s3_gives_the_same_steps_as_a_local_disk(s3, log_directory, tmp_path):
    bucket = open_store(s3.create_bucket())
    for name in ("demos.hdf5", "rollouts.npz", "replay.zarr", "arm", "tub"):
        for path in (log_directory / name, *(log_directory / name).rglob("*")):
            if path.is_file():
                bucket.write_file(str(path.relative_to(log_directory)), path.read_bytes())
        remote_steps = read_recording((bucket / name).uri, tmp_path).read_table("steps")
        assert remote_steps == read_recording(log_directory / name, tmp_path).read_table("steps"), name
