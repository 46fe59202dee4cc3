"""Runs in a local store that loses files, fills up, is cleaned or is rebuilt."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import TINY_OBJECTS, format_overrides, list_stage_files, run_in_process, skip_report

from sensorimotor import InputError, open_run
from sensorimotor.experiment.garbage_collection import delete_garbage, find_garbage
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.store.files import StoragePath, StoreError
from sensorimotor.store.lease import acquire_lease


@pytest.fixture
def run(tmp_path):
    return run_in_process("objects", TINY_OBJECTS, tmp_path)


def get_inodes(store_directory):
    """Return the inode and modification time of each file of each stage. Rewriting a file changes them."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in store_directory.glob("stages/*/*/*")}


def test_a_corrupt_shard_is_simulated_again_and_never_counted(run, tmp_path):
    expected_files = list_stage_files(run)
    (shard,) = tmp_path.glob("stages/episodes/*/steps-000001.*")
    data = shard.read_bytes()
    shard.write_bytes(data[:999] + bytes([data[999] ^ 1]) + data[1000:])
    next(tmp_path.glob("stages/counts/*/manifest.json")).unlink()
    assert list_stage_files(run_in_process("objects", TINY_OBJECTS, tmp_path)) == expected_files
    assert shard.read_bytes() == data


def test_evicted_steps_are_simulated_again_only_for_a_query_that_needs_them(run):
    store = run.stored.store
    expected_total = run.sql("select sum(patch) from steps")
    assert not find_garbage(store)
    assert delete_garbage(store, find_garbage(store, steps=True), steps=True) > 0
    assert not plan_experiment("objects", TINY_OBJECTS, store.uri).find_missing_stages()
    assert len(run.sql("select 1 as steps from trials")) == 1
    assert not find_garbage(store, steps=True)
    assert run.sql("select sum(patch) from steps") == expected_total


def test_force_rebuilds_every_stage_and_table_of_only_this_run(run, tmp_path, cli):
    expected_files = list_stage_files(run)
    run_inodes = get_inodes(tmp_path)
    run_in_process("objects", TINY_OBJECTS | {"seed": 1}, tmp_path)
    previous_inodes = get_inodes(tmp_path)
    metrics_time = Path(run.path, "metrics.parquet").stat().st_mtime_ns
    with skip_report():
        cli("run", "objects", *format_overrides(TINY_OBJECTS), "compute.engine=local", "--force", "--store", tmp_path)
    assert {path for path, inode in get_inodes(tmp_path).items() if inode != previous_inodes[path]} == set(run_inodes)
    assert Path(run.path, "metrics.parquet").stat().st_mtime_ns > metrics_time
    assert list_stage_files(open_run(run.name, tmp_path)) == expected_files


def test_force_deletes_nothing_that_another_job_is_using(run, tmp_path):
    previous_inodes = get_inodes(tmp_path)
    leased_path = run.manifest["trials"][0]["stages"]["episodes"]
    with acquire_lease(run.stored.store, [leased_path]), pytest.raises(InputError, match="another job is using it"):
        run_in_process("objects", TINY_OBJECTS, tmp_path, force=True)
    assert get_inodes(tmp_path) == previous_inodes
    assert open_run(store=tmp_path).stored.status == "done"


def test_a_full_disk_is_named_and_the_run_resumes(run, tmp_path, monkeypatch):
    store_directory = tmp_path / "full"
    write_directly = StoragePath._write_directly

    def fail_after_two_shards(self, name, data):
        write_directly(self, name, data)
        if len(list(store_directory.glob("stages/episodes/*/steps*"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="disk is full"):
        patch.setattr(StoragePath, "_write_directly", fail_after_two_shards)
        run_in_process("objects", TINY_OBJECTS, store_directory)
    shard_inodes = get_inodes(store_directory)
    assert len(shard_inodes) == 2
    assert list_stage_files(run_in_process("objects", TINY_OBJECTS, store_directory)) == list_stage_files(run)
    assert shard_inodes.items() <= get_inodes(store_directory).items()


def test_a_run_that_cannot_fit_on_the_disk_is_refused(tmp_path):
    with pytest.raises(InputError, match="GB free"):
        run_in_process("objects", {"source.steps": 1e12, "source.shard_steps": 1e7}, tmp_path)


@pytest.mark.parametrize("corruption", ["truncated", "deleted"])
def test_a_run_without_a_valid_manifest_is_listed_protected_and_repairable(corruption, run, tmp_path, cli):
    expected_metrics = run.metrics
    manifest_path = Path(run.path, "manifest.json")
    manifest_path.unlink()
    if corruption == "truncated":
        manifest_path.write_text(json.dumps(run.manifest)[:20])
    assert "damaged" in cli("ls", "--store", tmp_path)
    for operation in (lambda: cli("clean", "--yes", "--store", tmp_path), lambda: open_run(store=tmp_path)):
        with pytest.raises(InputError, match=r"manifest\.json is missing or corrupt"):
            operation()
    assert list(tmp_path.glob("stages/objects/*/model.*"))
    assert run_in_process(f"{run.path}/config.yaml", {}, tmp_path).metrics == expected_metrics


def test_sigkill_during_a_write_leaves_no_output_file_and_does_not_block_a_retry(tmp_path):
    script = """
import os, signal, sys
from sensorimotor_actors.atomic_files import open_atomically
with open_atomically("scores.csv", overwrite=False) as file:
    file.write(bytes(100_000))
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script, "kill"], cwd=tmp_path).returncode == -9
    assert not (tmp_path / "scores.csv").exists()
    subprocess.run([sys.executable, "-c", script, "finish"], cwd=tmp_path, check=True)
    assert (tmp_path / "scores.csv").stat().st_size == 100_000
