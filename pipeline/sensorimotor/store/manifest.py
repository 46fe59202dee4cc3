"""The schema of `manifest.json`, the file whose presence commits a stage or describes a run.

Every manifest is a JSON object with `format`, the schema's version. A stage's manifest also has:

    stage, version   the stage's name and version
    inputs           the paths of its input stages, relative to the store
    files            its data files, each an object with `name`, `size` in bytes, and `rows` (null unless it is a table)
    info             the stage's own metadata, such as the `spec` of an `episodes` stage
    seconds, nodes   the build's duration, and the ids of the nodes that ran it
    versions         the version of Python and of each major package

`runs/stored.py` describes a run's manifest. The keys are written out here, so renaming a Python field changes no file.
"""

import functools
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor_actors import __version__
from sensorimotor_actors.errors import InputError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
RECORDED_PACKAGES = ("ray", "numpy", "numba", "pyarrow", "scipy", "scikit-learn", "torch", "pybullet", "gymnasium")


@dataclass(frozen=True)
class StageManifest:
    """The content of a stage's manifest that readers need."""

    files: Sequence[DataFile]
    info: Mapping[str, Any]


def read_manifest(directory: StoragePath) -> dict[str, Any] | None:
    """Return the manifest in `directory`, or None if it is missing or corrupt. A newer format raises InputError."""
    manifest = directory.read_json(MANIFEST_FILE)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        return None
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(
            f"{directory} has format {manifest['format']}, but this release reads formats up to {FORMAT_VERSION}; "
            "upgrade sensorimotor"
        )
    return manifest


def read_stage_manifest(directory: StoragePath) -> StageManifest | None:
    """Return the manifest of the stage in `directory`, or None if it is missing or does not follow the schema."""
    manifest = read_manifest(directory)
    if manifest is None:
        return None
    try:
        files = [DataFile(entry["name"], entry["size"], entry["rows"]) for entry in manifest["files"]]
        return StageManifest(files, manifest["info"])
    except KeyError, TypeError:
        return None


def write_stage_manifest(
    directory: StoragePath,
    manifest: StageManifest,
    stage_name: str,
    stage_version: int,
    input_paths: Sequence[str],
    duration_seconds: float,
    node_ids: Sequence[str],
) -> None:
    """Commit the stage in `directory` by writing `manifest`. The other arguments record how it was built."""
    content = {
        "format": FORMAT_VERSION,
        "stage": stage_name,
        "version": stage_version,
        "inputs": list(input_paths),
        "seconds": round(duration_seconds, 3),
        "versions": get_package_versions(),
        "nodes": list(node_ids),
        "files": [{"name": file.name, "size": file.size, "rows": file.row_count} for file in manifest.files],
        "info": manifest.info,
    }
    directory.write_json(MANIFEST_FILE, content)


@functools.cache
def get_package_versions() -> dict[str, str]:
    """Return the versions of this project, Python and RECORDED_PACKAGES. One that is not installed is `absent`."""
    versions = {"sensorimotor": __version__, "python": platform.python_version()}
    for name in RECORDED_PACKAGES:
        versions[name] = next((package.version for package in metadata.distributions(name=name)), "absent")
    return versions
