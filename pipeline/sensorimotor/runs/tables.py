"""The result tables that several methods write, and the list of those that are too large to copy into a run."""

import io
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

LARGE_TABLES = {"steps": "episodes", "counts": "counts", "annotations": "analysis", "detections": "detections"}
"""The tables that are read directly from a stage, with the name of that stage."""
METRICS_SCHEMA = pa.schema({"name": pa.string(), "value": pa.float64()})


def build_metrics_table(metrics: Mapping[str, float]) -> pa.Table:
    """Return `metrics` as a table of `name` and `value`. A metric that is not finite is omitted."""
    finite_metrics = {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
    return pa.table([list(finite_metrics), list(finite_metrics.values())], schema=METRICS_SCHEMA)


def build_setting_column(values: Sequence[Any]) -> pa.Array:
    """Return a swept setting's `values` as a column. Unless they are scalars of one type, they become JSON text."""
    value_types = {type(value) for value in values if value is not None}
    is_scalar = value_types and (value_types <= {int, float} or value_types in ({str}, {bool}))
    return pa.array(values) if is_scalar else pa.array([json.dumps(value) for value in values], pa.string())


def encode_png(image: np.ndarray) -> bytes:
    """Return the uint8 array `image` as PNG data."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "png")
    return buffer.getvalue()


def decode_png(data: bytes) -> np.ndarray:
    """Return the PNG `data` as a uint8 array."""
    return np.asarray(Image.open(io.BytesIO(data)))
