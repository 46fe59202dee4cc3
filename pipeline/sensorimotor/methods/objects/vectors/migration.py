"""All support for vector models in older saved formats. `model` defines the current format."""

import json

import numpy as np

from sensorimotor.methods.objects.archive import Arrays, select_prefix


def migrate_arrays(arrays: Arrays) -> Arrays:
    """Return the archive entries `arrays` in format version 2. Entries that state a version are returned unchanged.

    Version 1 has no version number, no static background and no column uses.
    """
    header = json.loads(str(arrays["described"]))
    if "version" in header:
        return arrays
    defaults = {"background": np.zeros(0, int)}
    for prefix in ("states_", "actions_"):
        codebook = select_prefix(arrays, prefix)
        if "centroids" in codebook:
            defaults[f"{prefix}uses"] = np.full(codebook["centroids"].shape[1], "K-means")
        elif "edges" in codebook:
            is_clustered = len(np.unique(codebook["ids"])) < len(codebook["ids"])
            defaults[f"{prefix}uses"] = np.full(len(codebook["edges"]), "K-means" if is_clustered else "noisy levels")
    return defaults | arrays | {"described": np.array(json.dumps(header | {"version": 2}))}
