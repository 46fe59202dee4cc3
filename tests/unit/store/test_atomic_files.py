"""Output files appear complete or not at all."""

import errno
import os

import pyarrow as pa
import pytest

from sensorimotor import InputError
from sensorimotor_actors.atomic_files import DiskFullError, open_atomically, write_atomically
from sensorimotor_jobs.output import write_table


def test_the_file_appears_only_when_the_block_ends(tmp_path):
    with open_atomically(tmp_path / "model.pt") as file:
        file.write(b"weights")
        file.flush()
        assert not (tmp_path / "model.pt").exists()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"weights"]


def test_a_full_disk_is_named_and_the_previous_file_survives(tmp_path):
    path = tmp_path / "model.pt"
    path.write_bytes(b"old")
    with pytest.raises(DiskFullError, match=r"model\.pt: the disk is full"), open_atomically(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_overwriting_preserves_a_symbolic_link_and_the_permissions(tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "link").symlink_to(target)
    write_atomically(tmp_path / "link", b"new")
    assert target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_created_during_the_write_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match="exists"), open_atomically(tmp_path / "a.csv", overwrite=False):
        (tmp_path / "a.csv").write_text("other")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["other"]


@pytest.mark.parametrize(("name", "message"), [("missing/a.csv", "does not exist"), (".", "not a regular file")])
def test_an_invalid_path_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_atomically(tmp_path / name, b"")


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_an_interrupted_table_leaves_no_file(name, tmp_path):
    def generate_parts():
        yield pa.table({"score": [1.0]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(generate_parts(), tmp_path / name)
    assert not list(tmp_path.iterdir())
    assert write_table([pa.table({"score": [1.0]})] * 2, tmp_path / name) == 2
