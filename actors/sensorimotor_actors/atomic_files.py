"""Write a user's output file atomically, so that no crash or full disk leaves a partial file at its path."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from sensorimotor_actors.errors import InputError

DISK_FULL_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFullError(OSError):
    """A file could not be written because the disk, a quota or the file size limit was exhausted."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` reports a full disk, an exhausted quota or the file size limit."""
    return isinstance(error, OSError) and error.errno in DISK_FULL_ERROR_CODES


def check_output_path(path: str | Path, overwrite: bool = True) -> None:
    """Raise InputError if no file can be created at `path`. Without `overwrite`, an existing file is an error too."""
    path = Path(path)
    if not overwrite and os.path.lexists(path):
        raise InputError(f"cannot write {path}: the file exists. Delete it or choose another path.")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file. Choose another path.")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the directory {path.parent} does not exist. Create it first.")


@contextmanager
def open_atomically(path: str | Path, overwrite: bool = True) -> Iterator[IO[bytes]]:
    """Yield a binary file that is renamed to `path` when the block succeeds, and deleted when it fails.

    The data goes to a hidden `.tmp` file in the same directory, which only SIGKILL or a power failure leaves behind.
    Without `overwrite`, an existing file raises InputError. A full disk raises DiskFullError.
    """
    check_output_path(path, overwrite)
    destination = Path(os.path.realpath(path))  # Replace a symbolic link's target, not the link.
    temporary_path = destination.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _create_file(temporary_path, path) as file:
            yield file
        _flush_to_disk(temporary_path)
        check_output_path(path, overwrite)  # Another process may have created it in the meantime.
        if destination.exists():
            shutil.copymode(destination, temporary_path)
        temporary_path.replace(destination)
    except OSError as error:
        if is_disk_full(error):
            raise DiskFullError(f"cannot write {path}: the disk is full ({error.strerror}). Free some space.") from None
        raise
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()


def write_atomically(path: str | Path, data: bytes, overwrite: bool = True) -> None:
    """Write `data` to `path` with the guarantees and errors of `open_atomically`."""
    with open_atomically(path, overwrite) as file:
        file.write(data)


def _create_file(temporary_path: Path, output_path: str | Path) -> IO[bytes]:
    """Create `temporary_path` for writing. An error names `output_path`, which is the path that the user knows."""
    try:
        return temporary_path.open("xb")
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(f"cannot write {output_path}: {error.strerror}. Choose another path.") from None


def _flush_to_disk(path: Path) -> None:
    """Call fsync on `path`. It is opened again, because a wrapper such as TextIOWrapper closes the original file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
