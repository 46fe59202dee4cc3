"""Writers of small robot learning datasets and videos, and helpers that read them back."""

import io
import json
from fractions import Fraction

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from PIL import Image
from support import read_recording

from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath

QUALITY_OPTIONS = {"libx264": {"crf": "5"}, "libvpx": {"crf": "5", "qmin": "1", "qmax": "5"}}
LEROBOT_V2_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
LEROBOT_V3_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def create_gray_frames(levels):
    """Return a uniform 48x64 RGB frame for each gray level in `levels`."""
    return np.array([np.full((48, 64, 3), level, np.uint8) for level in levels])


def encode_image(frame, image_format="jpeg"):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, image_format)
    return buffer.getvalue()


def create_ramp(row_count, width=2, start=0):
    """Return a float32 (row_count, width) array in which every value is `start` plus its row index."""
    return np.repeat(np.arange(start, start + row_count, dtype=np.float32)[:, None], width, axis=1)


def write_video(path, frames, rate=30, codec="libx264", milliseconds=None, rotation=0, container_options=None):
    """Write `frames` at a constant `rate`, or at the presentation times `milliseconds`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", container_options=container_options) as container:
        height, width, _ = frames[0].shape
        options = {"g": "25"} | QUALITY_OPTIONS.get(codec, {"qmin": "1", "qmax": "2"})
        stream = container.add_stream(codec, rate, options, width=width, height=height)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image)
            if milliseconds is not None:
                frame.pts = milliseconds[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_tub(directory, deleted=(), get_overrides=lambda index: {}, extra_inputs=(), catalog_size=40):
    """Write a version 2 tub of 80 records at 20 Hz, with a pause after 60. `extra_inputs` maps names to types."""
    (directory / "images").mkdir(parents=True)
    types = {"cam/image_array": "image_array", "user/angle": "float", "user/throttle": "float", "user/mode": "str"}
    types |= dict(extra_inputs)
    catalog_names = [f"catalog_{number}.catalog" for number in range(-(-80 // catalog_size))]
    manifest = [list(types), list(types.values()), {}, {}, {"paths": catalog_names, "deleted_indexes": list(deleted)}]
    (directory / "manifest.json").write_text("\n".join(map(json.dumps, manifest)))
    for index in range(80):
        if index not in deleted:
            Image.new("RGB", (160, 120), (3 * index, 9, 9)).save(directory / f"images/{index}_cam.jpg")
        record = {"_index": index, "_session_id": "a", "_timestamp_ms": 50 * index + (900 if index >= 60 else 0)}
        record |= dict(zip(types, [f"{index}_cam.jpg", index % 3 - 1, 0.5, "user"], strict=False))
        with (directory / catalog_names[index // catalog_size]).open("a") as file:
            print(json.dumps(record | get_overrides(index)), file=file)
    return directory


def write_tub_v1(directory):
    """Write a version 1 tub of 12 records."""
    directory.mkdir(parents=True)
    inputs = ["cam/image_array", "user/angle", "user/throttle"]
    (directory / "meta.json").write_text(json.dumps({"inputs": inputs, "types": ["image_array", "float", "float"]}))
    for index in range(1, 13):
        Image.new("RGB", (160, 120), (index, 9, 9)).save(directory / f"{index}_cam.jpg")
        record = dict(zip(inputs, [f"{index}_cam.jpg", index / 100, 0.3], strict=True)) | {"milliseconds": 50 * index}
        (directory / f"record_{index}.json").write_text(json.dumps(record))
    return directory


def write_lerobot_dataset(
    directory,
    version="v3.0",
    keys=("observation.images.top", "observation.state", "action"),
    missing_frame_count=0,
    columns=(),
    features=(),
):
    """Write three episodes of 40 rows. `keys` name the camera, or None for no camera, the state and the action.

    A frame's gray level is twice its row index, and the first video lacks its last `missing_frame_count` frames. The
    camera `wrist` has no video. In version 3, the last episode's data file index is stale. `columns` and `features`
    add to or replace the defaults.
    """
    camera, state, action = keys
    all_features = {name: {"dtype": "video"} for name in (camera, "observation.images.wrist") if camera}
    all_features |= {state: {"dtype": "float32"}, action: {"dtype": "float32", "names": {"motors": ["pan", "lift"]}}}
    info = {"codebase_version": version, "fps": 30, "features": all_features | dict(features)}
    index = np.arange(120)
    vectors = np.column_stack([np.sin(index), np.cos(index)]).tolist()
    indices = {"timestamp": np.float32(index % 40 / 30), "frame_index": index % 40, "episode_index": index // 40}
    table = pa.table(indices | {action: vectors, state: vectors} | dict(columns))
    clips = [create_gray_frames(2 * rows) for rows in (index[: 40 - missing_frame_count], index[40:80], index[80:])]
    episodes = [{"episode_index": number, "length": 40} for number in range(3)]
    (directory / "meta").mkdir(parents=True)
    (directory / "data/chunk-000").mkdir(parents=True)
    if version == "v3.0":
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = LEROBOT_V3_VIDEO_PATH
        _write_lerobot_v3_files(directory, table, episodes, camera, clips)
    else:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = LEROBOT_V2_VIDEO_PATH
        (directory / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
        for number, clip in enumerate(clips):
            pq.write_table(table.slice(40 * number, 40), directory / f"data/chunk-000/episode_{number:06d}.parquet")
            if camera:
                write_video(directory / f"videos/chunk-000/{camera}/episode_{number:06d}.mp4", clip)
    (directory / "meta/info.json").write_text(json.dumps(info))
    return directory


def _write_lerobot_v3_files(directory, table, episodes, camera, clips):
    bounds = np.cumsum([0, *map(len, clips)]) / 30
    for number, record in enumerate(episodes):
        segment = {"chunk_index": 0, "file_index": 0, "from_timestamp": bounds[number]}
        segment["to_timestamp"] = bounds[number + 1]
        record |= {"data/chunk_index": 0, "data/file_index": 0}
        record |= {f"videos/{camera}/{key}": value for key, value in segment.items()}
    (directory / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(episodes), directory / "meta/episodes/chunk-000/file-000.parquet")
    pq.write_table(table[:80], directory / "data/chunk-000/file-000.parquet")
    pq.write_table(table[80:], directory / "data/chunk-000/file-001.parquet")
    if camera:
        write_video(directory / f"videos/{camera}/chunk-000/file-000.mp4", np.concatenate(clips))


def write_hdf5(path, arrays, attributes=()):
    """Write `arrays`, which maps paths to values or links. `attributes` maps group paths to their attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
        for group_path, values in dict(attributes).items():
            file[group_path].attrs.update(values)
    return path


def create_layout_arrays(layout):
    """Return the arrays of 90 steps in the layout of a known writer. States and actions equal the row index."""
    ramp = create_ramp(91)
    frames = create_gray_frames(range(90))
    if layout == "d4rl":
        flags = {"terminals": np.arange(90) == 29, "timeouts": np.arange(90) == 59}
        return {"observations": ramp[:90], "next_observations": ramp[1:], "actions": ramp[:90], **flags}
    if layout == "aloha":
        return {"observations/qpos": ramp[:90], "observations/images/top": frames, "action": ramp[:90]}
    if layout == "replay_buffer":
        arrays = {"data/img": frames.astype(np.float32), "data/state": ramp[:90], "data/action": ramp[:90]}
        return arrays | {"meta/episode_ends": np.array([30, 60, 90])}
    arrays = {}
    for number, start in enumerate(range(0, 90, 30)):
        rows = slice(start, start + 30)
        if layout == "robomimic":
            episode = {"obs/state": ramp[rows], "obs/camera": frames[rows], "actions": ramp[rows]}
            episode |= {"next_obs/state": ramp[rows] + 1, "dones": np.arange(30) > 25}
            arrays |= {f"data/demo_{5 * number}/{name}": values for name, values in episode.items()}
        else:
            episode = {"observations": ramp[start : start + 31], "actions": ramp[rows], "rewards": ramp[rows, 0]}
            episode["terminations"] = np.arange(30) == 29
            arrays |= {f"episode_{number}/{name}": values for name, values in episode.items()}
    return arrays


def write_hdf5_dataset(path, layout):
    """Write an HDF5 file in `layout`: robomimic, minari, d4rl, aloha or replay_buffer."""
    return write_hdf5(path, create_layout_arrays(layout))


def write_zarr(path, arrays, zarr_format=3, is_sharded=False):
    """Write `arrays` as a zarr group in a directory, or in an archive if `path` ends in .zip."""
    import zarr

    path.parent.mkdir(parents=True, exist_ok=True)
    store = zarr.storage.ZipStore(path, mode="w") if path.suffix == ".zip" else zarr.storage.LocalStore(path)
    group = zarr.open_group(store, mode="w", zarr_format=zarr_format)
    for name, values in arrays.items():
        row_shape = values.shape[1:]
        chunking = {"chunks": (25, *row_shape)}
        if is_sharded:
            chunking["shards"] = (50, *row_shape)
        group.create_array(name, data=values, **chunking)
    store.close()
    return path


def write_minari_dataset(directory, storage_format="arrow"):
    """Write two episodes of 12 steps in Arrow or Parquet storage. States, actions and gray levels count the steps."""
    subspaces = {"image": {"type": "Box", "shape": [48, 64, 3]}, "mission": {"type": "Text"}}
    space = {"type": "Dict", "subspaces": subspaces | {"state": {"type": "Box", "shape": [2]}}}
    for number in range(2):
        ramp = create_ramp(13, start=12 * number)
        observations = {
            "image": pa.FixedSizeListArray.from_arrays(create_gray_frames(ramp[:, 0]).ravel(), 48 * 64 * 3),
            "mission": pa.array([f"open door {number}"] * 13),
            "state": pa.FixedSizeListArray.from_arrays(ramp.ravel(), 2),
        }
        columns = {
            "observations": pa.StructArray.from_arrays(list(observations.values()), list(observations)),
            "actions": pa.FixedSizeListArray.from_arrays(np.pad(ramp[:12], ((0, 1), (0, 0))).ravel(), 2),
            "rewards": np.pad(np.ones(12), (0, 1)),
            "terminations": np.arange(13) == 11,
        }
        pyarrow.dataset.write_dataset(pa.table(columns), directory / f"data/{number}", format=storage_format)
    metadata = {"data_format": storage_format, "observation_space": json.dumps(space)}
    (directory / "data/metadata.json").write_text(json.dumps(metadata))
    return directory


def get_episode_lengths(output):
    return np.bincount(output.read_table("steps")["episode"]).tolist()


def get_sense_names(output):
    return [sense["name"] for sense in output.info["spec"]["senses"]]


def get_gray_levels(output, sense_name):
    """Return the green value of the first pixel of each frame of an image sense, or None for a missing frame."""
    return [image and image[1] for image in output.read_table("steps")[sense_name].to_pylist()]


def get_file_rows(output):
    """Return the rows of the `files` table by `source_file`."""
    return {row["source_file"]: row for row in output.read_table("files").to_pylist()}


def open_tables(file_format, path):
    """Return the source tables that `file_format` gives for `path`."""
    return file_format.open(StoragePath(str(path)), RecordingSettings(path=str(path)))


def get_unused_streams(output):
    """Return the reason why each unused array or column was not read, by its name."""
    return {row["name"]: row["reason"] for row in output.read_table("unused_streams").to_pylist()}


def get_episode_values(output, column):
    """Return the `name` or the `task` of every episode."""
    return output.read_table("recorded_episodes")[column].to_pylist()


def get_terminal_rows(output):
    return np.flatnonzero(output.read_table("steps")["terminated"].to_pylist()).tolist()


def read_log(path, **settings):
    """Build the `episodes` stage of the log at `path`, in a hidden store beside it."""
    return read_recording(path, path.parent / ".store", **settings)
