"""Saving arrays from Python as a self-describing recording."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sensorimotor.runs.tables import encode_png
from sensorimotor.sources.recordings.formats.parquet import ROLES_METADATA_KEY
from sensorimotor_actors.atomic_files import open_atomically
from sensorimotor_actors.episodes import get_sense_column_name
from sensorimotor_actors.errors import InputError


def save_recording(path: str | Path, observations: Any, actions: Any, episodes: Any = None, time: Any = None) -> Path:
    """Write one Parquet file that `source.path` can name with no other setting, and return its path.

    `observations` is an array, or a dict of arrays by name: uint8 (steps, height, width[, channels]) for images, and
    (steps, ...) for vectors. `actions[t]` is the name, number or vector of the action taken after step t; pass None
    if there are no actions. `episodes` has each step's episode id, and `time` its time in seconds. An existing file
    is never replaced.
    """
    path = Path(path)
    if path.suffix != ".parquet":
        raise InputError(f"{path} must end in .parquet")
    named_observations = observations if isinstance(observations, Mapping) else {"observation": observations}
    senses = {get_sense_column_name(name): values for name, values in named_observations.items()}
    arguments = {"action": actions, "episode": episodes, "time": time}
    values_by_role = {role: values for role, values in arguments.items() if values is not None}
    arrays = {name: np.asarray(values) for name, values in (senses | values_by_role).items()}
    shapes = {name: values.shape for name, values in arrays.items()}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError(f"every array needs one row a step, but their shapes are {shapes}")
    roles = {"observation": {name: [name] for name in senses}, "action": []} | {role: role for role in values_by_role}
    columns = {name: _encode_column(values) for name, values in arrays.items()}
    with open_atomically(path, overwrite=False) as file:
        pq.write_table(pa.table(columns, metadata={ROLES_METADATA_KEY: json.dumps(roles)}), file)
    return path


def _encode_column(values: np.ndarray) -> pa.Array:
    """Return the (steps, ...) array `values` as a column of PNG images, scalars or lists."""
    if values.ndim >= 3 and values.dtype == np.uint8 and values.shape[3:] in ((), (1,), (3,), (4,)):
        frames = values[..., 0] if values.shape[3:] == (1,) else values
        return pa.array([encode_png(frame) for frame in frames], pa.large_binary())
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
