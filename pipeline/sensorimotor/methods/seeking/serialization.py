"""The file format of a `Seeker`: an npz archive without pickled objects, in which each entry has a CRC-32.

| Key               | Type               | Content                                                |
|-------------------|--------------------|--------------------------------------------------------|
| `format`          | string             | FORMAT_NAME                                            |
| `version`         | integer            | FORMAT_VERSION                                         |
| `discovery_model` | (bytes,) uint8     | a saved `ObjectDiscovery`, which has its own schema    |
| `pga_weights`     | (bytes,) uint8     | a saved PGA network, which has its own schema          |
| `near_heights`    | (classes,) float64 | each class's box height, in pixels, at which to arrive |
"""

import io
import zipfile

import numpy as np

from sensorimotor.datasets.archive import ZIP_ERRORS
from sensorimotor.methods.seeking.migration import migrate_arrays
from sensorimotor_actors.errors import InputError

FORMAT_NAME = "sensorimotor.seeker"
FORMAT_VERSION = 1
VECTOR_DTYPES = {"discovery_model": np.uint8, "pga_weights": np.uint8, "near_heights": np.float64}


def serialize_seeker(discovery_model: bytes, pga_weights: bytes, near_heights: np.ndarray) -> bytes:
    """Return the file that holds `discovery_model`, `pga_weights` and the (classes,) `near_heights`."""
    buffer = io.BytesIO()
    np.savez(
        buffer,
        allow_pickle=False,
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        discovery_model=np.frombuffer(discovery_model, np.uint8),
        pga_weights=np.frombuffer(pga_weights, np.uint8),
        near_heights=near_heights.astype(np.float64),
    )
    return buffer.getvalue()


def deserialize_seeker(data: bytes) -> tuple[bytes, bytes, np.ndarray]:
    """Return the arguments of `serialize_seeker` from the file `data`, or raise an InputError if it is invalid."""
    arrays = migrate_arrays(_read_arrays(data))
    if str(arrays.get("format")) != FORMAT_NAME:
        raise InputError("this file is not a Seeker; pass a file that `Seeker.save` wrote")
    version = str(arrays.get("version"))
    if version != str(FORMAT_VERSION):
        raise InputError(
            f"this Seeker has format version {version}, but this release reads version {FORMAT_VERSION}; "
            "upgrade sensorimotor"
        )
    for key, dtype in VECTOR_DTYPES.items():
        if key not in arrays or arrays[key].dtype != dtype or arrays[key].ndim != 1:
            raise InputError(f"this Seeker is damaged: {key} is missing or has the wrong type; save it again")
    return arrays["discovery_model"].tobytes(), arrays["pga_weights"].tobytes(), arrays["near_heights"]


def _read_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Return the arrays in the npz archive `data`. Each entry is read in full first, which verifies its checksum."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = {name: archive.read(name) for name in archive.namelist() if name.endswith(".npy")}
        return {name.removesuffix(".npy"): np.load(io.BytesIO(content)) for name, content in entries.items()}
    except (*ZIP_ERRORS, OSError) as error:
        raise InputError(f"this file is not a Seeker, or it is damaged ({error}); save it again") from error
