"""Time the reading of recordings beside plain scripts on the same libraries, for the table in docs/performance.md.

python benchmarks/reading.py [bags] [lerobot] [large_bag] [--repeats 3]
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import alternatives
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import compare, main

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dataset_writers import write_video
from logs import BagWriter
from support import OFFLINE_ENVIRONMENT, create_ray_builder, read_recording

import sensorimotor
from sensorimotor.experiment.planning import plan_experiment

CAMERA_KEY = "observation.images.top"
VECTOR_KEYS = ("observation.state", "action")
VIDEO_PATH_TEMPLATE = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def write_driving_bag(path, duration_seconds):
    """Write a bag with a lidar at 10 Hz, odometry at 50 Hz, an IMU at 100 Hz and commands at 20 Hz."""
    generator = np.random.default_rng(0)
    with BagWriter(path) as bag:
        for tick in range(100 * duration_seconds):
            seconds = tick / 100
            linear = {"x": np.cos(seconds)}
            angular = {"z": np.sin(seconds)}
            bag.write("/imu", "sensor_msgs/Imu", seconds, angular_velocity=angular)
            if tick % 2 == 0:
                bag.write("/odom", "nav_msgs/Odometry", seconds, twist={"twist": {"linear": linear}})
            if tick % 5 == 0:
                bag.write("/cmd_vel", "geometry_msgs/Twist", seconds, linear=linear, angular=angular)
            if tick % 10 == 0:
                bag.write("/scan", "sensor_msgs/LaserScan", seconds, ranges=generator.uniform(1, 9, 360), range_max=10)


def write_camera_bag(path, size_gigabytes):
    """Write a bag of raw 640 x 480 frames at 30 Hz, each with a command."""
    pixels = np.random.default_rng(0).integers(256, size=640 * 480 * 3, dtype=np.uint8)
    image_format = {"height": 480, "width": 640, "step": 1920, "encoding": "rgb8"}
    with BagWriter(path) as bag:
        for frame_index in range(int(size_gigabytes * 1e9 / pixels.size)):
            seconds = frame_index / 30
            bag.write("/cmd_vel", "geometry_msgs/Twist", seconds, linear={"x": np.sin(frame_index)})
            bag.write("/camera", "sensor_msgs/Image", seconds, data=np.roll(pixels, frame_index), **image_format)


def write_lerobot_dataset(directory, episode_count, frame_count):
    """Write a LeRobot 2.1 dataset whose 640 x 480 frames show a moving texture."""
    generator = np.random.default_rng(0)
    texture = generator.integers(256, size=(30, 40, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    features = {CAMERA_KEY: {"dtype": "video"}} | {key: {"dtype": "float32"} for key in VECTOR_KEYS}
    (directory / "meta").mkdir(parents=True)
    (directory / "data/chunk-000").mkdir(parents=True)
    info = {"codebase_version": "v2.1", "fps": 30, "features": features, "video_path": VIDEO_PATH_TEMPLATE}
    (directory / "meta/info.json").write_text(json.dumps(info))
    episode_lines = [json.dumps({"episode_index": index, "length": frame_count}) for index in range(episode_count)]
    (directory / "meta/episodes.jsonl").write_text("\n".join(episode_lines))
    frame_indices = np.arange(frame_count)
    for episode_index in range(episode_count):
        columns = {
            "timestamp": np.float32(frame_indices / 30),
            "frame_index": frame_indices,
            "episode_index": np.full(frame_count, episode_index),
        }
        columns |= {key: generator.normal(size=(frame_count, 6)).tolist() for key in VECTOR_KEYS}
        pq.write_table(pa.table(columns), directory / f"data/chunk-000/episode_{episode_index:06d}.parquet")
        frames = [np.roll(texture, 3 * frame_index + episode_index, 1) for frame_index in frame_indices]
        video_path = VIDEO_PATH_TEMPLATE.format(episode_chunk=0, video_key=CAMERA_KEY, episode_index=episode_index)
        write_video(directory / video_path, frames)


def read_on_two_workers(directory, source):
    """Read `source` into a new store in `directory`, on the running Ray. This includes planning and checksums."""
    with tempfile.TemporaryDirectory(dir=directory) as store:
        plan = plan_experiment({"source": {"kind": "recording", **source}, "method": {"kind": "pga"}}, {}, store)
        with create_ray_builder(plan.store, workers=2) as build_stages:
            build_stages(plan.trials[0].episodes)


def read_in_process(directory, path):
    """Read the recording at `path` into a new store in `directory`, without Ray."""
    with tempfile.TemporaryDirectory(dir=directory) as store:
        read_recording(path, store)


def compare_with_script(directory, repeat_count, source, script):
    """Time the reading of `source` against the function `script`, after one run that warms up Ray."""
    read_source = partial(read_on_two_workers, directory, source)
    with sensorimotor.session():
        read_source()
        compare(repeat_count, ours=read_source, plain_script=partial(script, Path(source["path"]), directory))


def benchmark_bags(directory, repeat_count):
    """Time 16 bags of 5 minutes, with four topics each."""
    for index in range(16):
        write_driving_bag(directory / f"bags/{index}.bag", duration_seconds=300 + index)
    source = {"path": str(directory / "bags"), "observation": ["/scan", "/odom", "/imu"], "action": "/cmd_vel"}
    compare_with_script(directory, repeat_count, source, alternatives.read_bags)


def benchmark_lerobot(directory, repeat_count):
    """Time a LeRobot dataset of 16 episodes with one camera."""
    write_lerobot_dataset(directory / "arm", episode_count=16, frame_count=450)
    compare_with_script(directory, repeat_count, {"path": str(directory / "arm")}, alternatives.read_lerobot)


def benchmark_large_bag(directory, repeat_count):
    """Time camera bags of three sizes, to show that memory does not grow with the size."""
    readers = {}
    for size_gigabytes in (0.5, 1, 2):
        path = directory / f"{size_gigabytes}.bag"
        write_camera_bag(path, size_gigabytes)
        readers[f"{size_gigabytes}_GB"] = partial(read_in_process, directory, path)
    compare(repeat_count, **readers)


SECTIONS = (benchmark_bags, benchmark_lerobot, benchmark_large_bag)

if __name__ == "__main__":
    os.environ.update(OFFLINE_ENVIRONMENT)
    main(__doc__, SECTIONS)
