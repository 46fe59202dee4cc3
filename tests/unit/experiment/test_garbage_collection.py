"""What `clean` deletes, on stores that are written by hand."""

import time

from sensorimotor.experiment.garbage_collection import find_garbage
from sensorimotor.store.files import CACHE_DIRECTORY, open_store
from sensorimotor.store.lease import Lease, acquire_lease

UNUSED_STAGE = f"stages/episodes/{'a' * 16}"
LEASED_STAGE = f"stages/counts/{'b' * 16}"


def test_clean_deletes_only_unused_files_that_it_recognizes(tmp_path, cli):
    store = open_store(tmp_path)
    for path in (UNUSED_STAGE, LEASED_STAGE):
        (store / path).write_data_file("steps-000000", "bin", b"data")
    (store / UNUSED_STAGE).write_file("notes.txt", b"a user's file")
    (store / "stages/episodes/backup").write_file("manifest.json", b"{}")
    expired_job = Lease(store, "0" * 32).directory
    expired_job.write_json("lease.json", {"renewed": time.time() - 3600, "stages": [UNUSED_STAGE]})
    with acquire_lease(store, [LEASED_STAGE]):
        assert UNUSED_STAGE in cli("clean", "--store", store, input="n\n")
        assert len((store / UNUSED_STAGE).list_file_sizes()) == 2
        cli("clean", "--store", store, "--yes")
    assert list((store / UNUSED_STAGE).list_file_sizes()) == ["notes.txt"]
    assert (store / "stages/episodes/backup").list_file_sizes()
    assert (store / LEASED_STAGE).list_file_sizes()
    assert not expired_job.list_file_sizes()


def test_the_cache_is_deleted_only_on_request_and_when_no_job_is_running(tmp_path, cli):
    store = open_store(tmp_path)
    cache = store / CACHE_DIRECTORY
    cache.write_data_file("scores", "bin", b"data")
    (cache / "parsed").write_json(f"{'c' * 16}.json", {})
    cache.write_file("notes.txt", b"a user's file")
    assert not find_garbage(store)
    with acquire_lease(store, []):
        assert not find_garbage(store, cache=True)
    cli("clean", "--cache", "--yes", "--store", store)
    assert [entry.base_name for entry in cache.list_entries(recursive=True)] == ["notes.txt"]
