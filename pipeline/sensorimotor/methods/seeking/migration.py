"""Conversion of `Seeker` files from earlier releases to the current schema."""

from collections.abc import Mapping

import numpy as np

UNVERSIONED_KEYS = {"found": "discovery_model", "weights": "pga_weights", "near": "near_heights"}
"""The keys of release 0.5.0, whose files have no format name or version, and their equivalents in version 1."""


def migrate_arrays(arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Return a file's `arrays` in the current schema. Arrays of no earlier schema are returned unchanged."""
    if arrays.keys() != UNVERSIONED_KEYS.keys():
        return arrays
    header = {"format": np.array("sensorimotor.seeker"), "version": np.array(1)}
    return header | {UNVERSIONED_KEYS[key]: array for key, array in arrays.items()}
