"""The npz container of saved models and codebooks, and its errors."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from sensorimotor_actors.errors import InputError

Arrays = dict[str, np.ndarray]
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def encode_npz(arrays: Mapping[str, Any], compress: bool = False) -> bytes:
    """Return the bytes of an npz archive of `arrays`. Nothing is pickled."""
    buffer = io.BytesIO()
    save_arrays = np.savez_compressed if compress else np.savez
    save_arrays(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def decode_npz(data: Any) -> Arrays:
    """Return the arrays of the npz archive in the buffer `data`. Raise InputError unless every checksum matches."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
            }
    except _ZIP_ERRORS as error:
        raise InputError(
            f"the model file is damaged or is not an npz archive ({error}). Restore it from a copy, or fit it again."
        ) from error


def add_prefix(arrays: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    """Return `arrays` with `prefix` prepended to every key."""
    return {prefix + key: array for key, array in arrays.items()}


def select_prefix(arrays: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    """Return the entries of `arrays` whose keys start with `prefix`, with that prefix removed."""
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def check_format_version(version: int, supported_version: int) -> None:
    """Raise InputError if a file's format `version` is above `supported_version`."""
    if version > supported_version:
        raise InputError(
            f"the model file has format version {version}, which is newer than this release's version "
            f"{supported_version}. Upgrade sensorimotor."
        )


@contextmanager
def translate_schema_errors() -> Iterator[None]:
    """Convert the errors from parsing an archive with missing or malformed entries into InputError."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        reason = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"the file is not a valid object discovery model: {reason}. Load a file written by "
            "ObjectDiscovery.to_bytes or by a run of `objects`."
        ) from error
