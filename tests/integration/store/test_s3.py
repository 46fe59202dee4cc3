"""A store on S3, which can be throttled or unavailable, and whose reads are not atomic."""

import itertools
import json
import time

import pyarrow as pa
import pytest
from support import AWS_ENVIRONMENT, TINY_OBJECTS, list_stage_files, run_in_process

from sensorimotor import open_run
from sensorimotor.store.files import CorruptFileError, StoragePath, StoreError, open_store
from sensorimotor.store.lease import LEASE_FILE, acquire_lease, list_active_leases


@pytest.fixture
def store(s3):
    yield open_store(s3.create_bucket())
    s3.should_fail = lambda method, path: False


@pytest.fixture(scope="module")
def expected_files(tmp_path_factory):
    """The files of the TINY_OBJECTS run in a local store."""
    return list_stage_files(run_in_process("objects", TINY_OBJECTS, tmp_path_factory.mktemp("local")))


def test_a_corrupt_object_is_detected_and_deleted(store):
    directory = store / "stages" / "example"
    file = directory.write_table("numbers", pa.table({"x": [1, 2]}))
    assert directory.list_data_files() == {"numbers": file}
    assert directory.read_table(file)["x"].to_pylist() == [1, 2]
    directory.write_file(file.name, b"other data")
    with pytest.raises(CorruptFileError):
        directory.read_data_file(file)
    assert directory.list_file_sizes() == {}


def test_the_certificate_option_reaches_the_filesystem(store, tmp_path):
    filesystem = open_store(f"{store.uri}&tls_ca_file_path={tmp_path}/ca.pem").filesystem
    _, (options,) = filesystem.__reduce__()
    assert options["tls_ca_file_path"] == f"{tmp_path}/ca.pem"


def test_a_lease_that_grows_during_a_read_is_still_active(s3, store):
    with acquire_lease(store, ["stages/a"]) as lease:
        read_counter = itertools.count(1)

        def renew_between_head_and_get(method, path):
            if method == "GET" and path.endswith(LEASE_FILE) and (read_count := next(read_counter)) <= 3:
                record = {"renewed": time.time(), "stages": ["stages/a"] * (1 + read_count)}
                lease.directory.write_json(LEASE_FILE, record)

        s3.should_fail = renew_between_head_and_get
        lease.check_visible()
        assert list_active_leases(store) == {lease.id: ["stages/a"] * 4}


def test_every_command_works_under_throttling_and_writes_no_credentials(s3, store, expected_files, cli):
    request_counter = itertools.count()
    s3.should_fail = lambda method, path: next(request_counter) % 100 < 2
    run = run_in_process("objects", TINY_OBJECTS, store.uri)
    assert list_stage_files(run) == expected_files
    assert run.name in cli("ls", "--store", store.uri)
    assert run.findings[0] in cli("report", "--store", store.uri)
    assert "can be simulated again" in cli("clean", "--steps", "--yes", "--store", store.uri)
    output = cli("sql", "select count(*) as n from steps", "--format", "json", "--store", store.uri)
    assert json.loads(output) == [{"n": 3_000}]
    assert open_run(store=store.uri).model().n_features_in_ > 0

    s3.should_fail = lambda method, path: False
    for entry in store.list_entries(recursive=True):
        if entry.is_file:
            data = store.filesystem.open_input_file(entry.path).read()
            assert AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"].encode() not in data
            assert AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"].encode() not in data


def test_throttling_is_not_mistaken_for_corruption(s3, store, monkeypatch):
    monkeypatch.setattr("sensorimotor.store.s3.RETRY_TIMEOUT_SECONDS", 0.1)
    file = store.write_table("shard", pa.table({"x": [1, 2]}))
    s3.should_fail = lambda method, path: method == "GET" and path.endswith(".parquet")
    for read in (store.list_data_files, lambda: store.read_data_file(file)):
        with pytest.raises(StoreError, match="cannot read"):
            read()
    s3.should_fail = lambda method, path: False
    assert store.list_data_files() == {"shard": file}


def test_a_refused_connection_is_retried(s3, store, monkeypatch):
    def restart_server(low, high):
        monkeypatch.undo()
        s3.start()
        return 0

    store.write_file("note", b"data")
    s3.stop()
    monkeypatch.setattr("sensorimotor.store.s3.random.uniform", restart_server)  # The first backoff calls this.
    assert store.read_file("note").to_pybytes() == b"data"


def test_an_outage_is_named_and_the_run_resumes(s3, store, expected_files, monkeypatch):
    write_data_file = StoragePath.write_data_file

    def stop_server_before_second_shard(self, stem, *arguments):
        if stem == "steps-000001":
            s3.stop()
        return write_data_file(self, stem, *arguments)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"cannot write to s3://.* resumes"):
        patch.setattr("sensorimotor.store.s3.RETRY_TIMEOUT_SECONDS", 0.1)
        patch.setattr(StoragePath, "write_data_file", stop_server_before_second_shard)
        run_in_process("objects", TINY_OBJECTS, store.uri)
    s3.start()
    assert list_stage_files(run_in_process("objects", TINY_OBJECTS, store.uri)) == expected_files


def test_request_counts_match_the_sizing_estimate_in_the_manual(s3, store):
    s3.requests.clear()
    file = store.write_data_file("shard", "bin", bytes(4_000_000))
    assert s3.requests == {"PUT": 1}
    store.read_data_file(file)
    assert s3.requests == {"PUT": 1, "HEAD": 1, "GET": 1}
