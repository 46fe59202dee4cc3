"""The file container of saved models: a torch archive of tensors and plain values, with a checksum.

A torch archive is a zip file, which stores a CRC-32 for each entry. `torch.load` does not verify those, so a damaged
file would load with altered weights.
"""

import io
import pickle
import zipfile
import zlib
from typing import Any

import torch

from sensorimotor_actors.errors import InputError

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, RuntimeError, ValueError)
TORCH_ERRORS = (pickle.UnpicklingError, EOFError, IndexError, KeyError, RuntimeError, ValueError)


def serialize_archive(contents: dict[str, Any]) -> bytes:
    """Return `contents`, which holds only tensors and plain values, as the bytes of an archive."""
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    return buffer.getvalue()


def deserialize_archive(data: bytes) -> dict[str, Any]:
    """Return the contents of the archive in `data`, after verifying its checksums. Pickled code is refused."""
    _verify_checksums(data)
    try:
        contents = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except TORCH_ERRORS as error:
        raise InputError("this file is not a model saved by sensorimotor, or it is damaged") from error
    if not isinstance(contents, dict):
        raise InputError(f"this file is not a model saved by sensorimotor: it holds a {type(contents).__name__}")
    return contents


def _verify_checksums(data: bytes) -> None:
    """Raise an InputError unless `data` is a zip file whose entries all match their CRC-32."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            damaged_entry = archive.testzip()
    except ZIP_ERRORS as error:
        raise InputError("this file is not a model saved by sensorimotor, or it is damaged") from error
    if damaged_entry is not None:
        raise InputError(f"this model file is damaged: {damaged_entry} does not match its checksum; save it again")
