"""The stage cache, its manifest schema and its leases, on two trivial stages."""

from functools import partial

import pyarrow as pa
import pytest

from sensorimotor import InputError
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.files import DataFile, open_store
from sensorimotor.store.lease import Lease, acquire_lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import Stage, StageResult, build_missing_stages, load_committed_output


def write_numbers(context, count):
    return StageResult([context.output_directory.write_table("numbers", pa.table({"x": range(count)}))])


def write_total(context, numbers):
    return StageResult([], {"total": sum(numbers.read_table("numbers")["x"].to_pylist())})


NUMBERS = Stage("numbers", 1, partial(write_numbers, count=100))
TOTAL = Stage("total", 1, partial(write_total), {"numbers": NUMBERS})


def build_total(store):
    with acquire_lease(store, []) as lease:
        build_missing_stages([TOTAL], lease, LocalEngine(), Progress(quiet=True))
    return load_committed_output(store / TOTAL.path).info["total"]


@pytest.mark.parametrize("corruption", ["truncated", "altered", "deleted"])
def test_a_corrupt_input_is_rebuilt_before_it_is_used(corruption, tmp_path):
    store = open_store(tmp_path)
    build_total(store)
    (path,) = (tmp_path / NUMBERS.path).glob("*.parquet")
    data = path.read_bytes()
    path.unlink()
    if corruption != "deleted":
        path.write_bytes(data[:-20] if corruption == "truncated" else data[:30] + bytes([data[30] ^ 1]) + data[31:])
    (tmp_path / TOTAL.path / "manifest.json").unlink()
    assert build_total(store) == 4950
    assert path.read_bytes() == data


def test_the_manifest_has_the_documented_keys(tmp_path):
    store = open_store(tmp_path)
    build_total(store)
    directory = store / NUMBERS.path
    manifest = directory.read_json("manifest.json")
    assert set(manifest) == {"format", "stage", "version", "inputs", "seconds", "versions", "nodes", "files", "info"}
    (path,) = (tmp_path / NUMBERS.path).glob("*.parquet")
    assert manifest["files"] == [{"name": path.name, "size": path.stat().st_size, "rows": 100}]
    assert load_committed_output(directory).files == [DataFile(path.name, path.stat().st_size, 100)]


def test_a_manifest_without_its_file_list_is_rebuilt(tmp_path):
    store = open_store(tmp_path)
    (store / TOTAL.path).write_json("manifest.json", {"format": 1})
    assert build_total(store) == 4950


def test_a_newer_format_is_refused(tmp_path):
    store = open_store(tmp_path)
    (store / TOTAL.path).write_json("manifest.json", {"format": 2})
    with pytest.raises(InputError, match="upgrade"):
        build_total(store)


def test_a_node_that_does_not_share_the_store_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not shared"):
        Lease(open_store(tmp_path), "0" * 32).check_visible()
