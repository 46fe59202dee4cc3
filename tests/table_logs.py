"""Generated tables, and functions that read them as training and as a trained model do."""

from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from sensorimotor.sources.recordings import stages
from sensorimotor.sources.recordings.coverage import Coverage
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.files import open_store
from sensorimotor.store.lease import acquire_lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import build_stage
from sensorimotor_actors.episodes import to_numpy

ROVER_SETTINGS = {"time": "t", "observation": ["speed", "volt", "gps"], "action": ["throttle", "steer"]}


def read_logs(path, store_directory, model_spec=None, by_position=(), **source_settings):
    """Build the `episodes` stage of the logs at `path`, for the model with `model_spec` if there is one."""
    store = open_store(store_directory)
    settings = RecordingSettings(**{**source_settings, "path": str(path)})
    recording = stages.inspect_recording(settings, Path(), store)
    stage = stages.plan_steps(settings, recording, 0, model_spec, by_position).stage
    with acquire_lease(store, []) as lease:
        return build_stage(stage, store / stage.path, lease, LocalEngine(), Progress(quiet=True))


def read_column(output, name):
    """Return a column of `steps` as a float array with NaN for null: (steps,) for scalars, else (steps, width)."""
    values = to_numpy(output.read_table("steps")[name]).astype(float)
    return values[:, 0] if values.shape[1] == 1 else values


def read_episode_lengths(output):
    return output.read_table("recorded_episodes")["step_count"].to_pylist()


def read_files(output):
    """Return the rows of the `files` table by `source_file`."""
    return {row["source_file"]: row for row in output.read_table("files").to_pylist()}


def read_coverage(output):
    return Coverage.from_tables(output.read_table)


def parse_suggested_source(error):
    """Return the source settings, without `path`, that the InputError `error` suggests."""
    source = yaml.safe_load(str(error).split("\n\n")[1])["source"]
    del source["path"]
    return source


def generate_rover_columns(row_count=200, seed=0, rate=20):
    """Return the columns of a rover's log as lists. Its `gps` has a value in every twentieth row."""
    generator = np.random.default_rng(seed)
    names = ("speed", "volt", "gps", "throttle", "steer")
    columns = {name: generator.normal(size=row_count).round(4).tolist() for name in names}
    columns["gps"] = [value if row % 20 == 0 else None for row, value in enumerate(columns["gps"])]
    return {"t": (np.arange(row_count) / rate).tolist(), **columns}


def erase_cells(columns, name, start=0, stop=None):
    """Empty the cells from `start` to `stop` of the column `name`."""
    columns[name][start:stop] = [None] * len(columns[name][start:stop])


def write_table_with_images(directory):
    """Write a CSV log of 5 trips of 18 rows, whose `camera` column names image files."""
    (directory / "frames").mkdir(parents=True)
    lines = ["timestamp,trip,camera,sonar_1,sonar_2,steering,throttle"]
    for row in range(90):
        Image.new("L", (20, 30), row + 1).save(directory / f"frames/{row}.png")
        lines.append(f"{row / 10},{row // 18},frames/{row}.png,{np.sin(row):.3f},{row % 5}.5,{np.cos(row):.3f},0.5")
    (directory / "monday.csv").write_text("\n".join(lines))
