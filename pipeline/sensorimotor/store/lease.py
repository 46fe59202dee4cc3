"""Leases, which tell `clean` and other jobs which stages a running job is using."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sensorimotor.store.files import StoragePath, StoreError, StoreFullError
from sensorimotor_actors.errors import InputError

LEASE_FILE = "lease.json"
HEARTBEAT_SECONDS = 30
LEASE_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Lease:
    """A running job's directory `active/ID` in `store`, which holds its lease file and its scratch files."""

    store: StoragePath
    id: str

    @property
    def directory(self) -> StoragePath:
        return self.store / "active" / self.id

    def check_visible(self) -> None:
        """Raise InputError unless this node can read the lease file, which shows that it shares the driver's store."""
        try:
            self.directory.read_file(LEASE_FILE, size=0)
        except FileNotFoundError:
            raise InputError(
                f"the store {self.store} is not shared: the node {os.uname().nodename} cannot read the driver's "
                "files. Use a directory that every node mounts at the same path, or an s3:// URI."
            ) from None

    def delete_files(self) -> None:
        """Delete the lease file, the scratch files and their directory."""
        for name in self.directory.list_file_sizes():
            self.directory.delete_file(name)
        self.directory.delete_if_empty()

    def list_stages_of_other_jobs(self) -> set[str]:
        """Return the paths of the stages that other running jobs on this store are using."""
        leases = list_active_leases(self.store)
        return {path for job_id, stage_paths in leases.items() if job_id != self.id for path in stage_paths}


@contextmanager
def acquire_lease(store: StoragePath, stage_paths: Sequence[str]) -> Iterator[Lease]:
    """Mark `stage_paths` as in use for the duration of the block. Raise InputError if `store` is not writable."""
    lease = Lease(store, uuid.uuid4().hex)

    def renew_lease() -> None:
        lease.directory.write_json(LEASE_FILE, {"renewed": time.time(), "stages": list(stage_paths)})

    try:
        renew_lease()
    except StoreFullError:
        raise
    except (StoreError, FileNotFoundError) as error:
        raise InputError(f"the store {store} is not writable: {str(error).split(': ', 1)[-1]}") from None
    try:
        with run_periodically(HEARTBEAT_SECONDS, renew_lease):
            yield lease
    finally:
        with suppress(OSError):
            lease.delete_files()


@contextmanager
def run_periodically(interval_seconds: float, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` in a thread every `interval_seconds` for the duration of the block.

    An OSError is ignored, because the job's main thread reports a store that is unavailable.
    """
    stop_event = threading.Event()

    def call_until_stopped() -> None:
        while not stop_event.wait(interval_seconds):
            with suppress(OSError):
                callback()

    thread = threading.Thread(target=call_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def list_active_leases(store: StoragePath) -> dict[str, list[str]]:
    """Return the stage paths of each job that has renewed its lease within LEASE_TIMEOUT_SECONDS, by job id."""
    stage_paths_by_job = {}
    for job_id in (store / "active").list_directories():
        record = Lease(store, job_id).directory.read_json(LEASE_FILE)
        if record and time.time() - record["renewed"] < LEASE_TIMEOUT_SECONDS:
            stage_paths_by_job[job_id] = record["stages"]
    return stage_paths_by_job
