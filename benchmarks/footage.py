"""Loading of real camera footage, and its conversion to recordings, for the camera benchmarks.

A footage set is a directory with `episodes/NNN.mp4` and `frames.csv`, which has a row for each frame with `episode`,
`step` and perhaps `action_*`. A Donkey Car tub is read with its catalogs.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pandas as pd
from PIL import Image

import sensorimotor

TUB_GAP_MILLISECONDS = 200
MIN_TUB_EPISODE_FRAMES = 100


@dataclass(frozen=True)
class Footage:
    """`frames` (frames, height, width, 3), and a `table` with a row for each."""

    frames: np.ndarray
    table: pd.DataFrame

    @property
    def action_columns(self):
        return [column for column in self.table if column.startswith("action_")]

    def select_rows(self, rows):
        return Footage(self.frames[rows], self.table.iloc[rows].reset_index(drop=True))


def load_footage(directory):
    """Return the footage set in `directory`."""
    frames = []
    for path in sorted(Path(directory, "episodes").glob("*.mp4")):
        with av.open(path) as container:
            frames += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return Footage(np.stack(frames), pd.read_csv(Path(directory, "frames.csv")))


def load_tub(directory):
    """Return the long episodes of the Donkey Car tub in `directory`, numbered from 0."""
    catalogs = sorted(Path(directory).glob("*.catalog"))
    records = pd.DataFrame([json.loads(line) for path in catalogs for line in path.read_text().splitlines()])
    records["episode"] = (records["_timestamp_ms"].diff() > TUB_GAP_MILLISECONDS).cumsum()
    records = records[records.groupby("episode")["episode"].transform("size") >= MIN_TUB_EPISODE_FRAMES]
    frames = np.stack([Image.open(Path(directory, "images", name)) for name in records["cam/image_array"]])
    columns = {
        "episode": pd.factorize(records["episode"])[0],
        "step": records.groupby("episode").cumcount().to_numpy(),
        "action_0": records["user/angle"].to_numpy(),
        "action_1": records["user/throttle"].to_numpy(),
    }
    return Footage(frames, pd.DataFrame(columns))


def write_recording(footage, directory):
    """Write `footage` as a CSV file and PNG images in `directory`, unless it is there. Return its source settings."""
    directory = Path(directory)
    path = directory / "log.csv"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        names = [f"{index:06d}.png" for index in range(len(footage.frames))]
        for name, frame in zip(names, footage.frames, strict=True):
            Image.fromarray(frame).save(directory / name, compress_level=1)
        footage.table[["episode", *footage.action_columns]].assign(camera=names).to_csv(path, index=False)
    settings = {"path": str(path), "observation": "camera", "action": footage.action_columns, "episode": "episode"}
    return {"kind": "recording", **settings}


def run_method(method, source, work_directory, seed):
    """Return the run of the settings `method` on `source`, in a store in `work_directory`."""
    experiment = {"seed": seed, "source": source, "method": method, "compute": {"engine": "local"}}
    return sensorimotor.run(experiment, {}, Path(work_directory, "store"), quiet=True)
