"""Start an embedded Ray, which is private to this process, or connect to a cluster."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sensorimotor.cluster import workarounds
from sensorimotor.store.user_code import PROJECT_PACKAGE_PATHS
from sensorimotor_actors.errors import InputError

OBJECT_STORE_BYTES = 200_000_000
"""Steps pass through the file store, so Ray's object store holds only small results."""
CONNECT_TIMEOUT_SECONDS = 5
TOKEN_HINT = "set RAY_AUTH_MODE=token, and set RAY_AUTH_TOKEN to the cluster's token"
IDLE_ACTORS = ContextVar[list[Any] | None]("idle actors", default=None)
"""The simulator actors that a session on an embedded Ray reuses, because starting one takes longer than a small run."""


def is_inside_job() -> bool:
    """Return whether this process is the driver of a Ray job."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_ray_initialized() -> bool:
    """Return whether this process is connected to Ray, without importing Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_embedded() -> bool:
    """Return whether this process is connected to a Ray that it started, which cannot add nodes."""
    return is_ray_initialized() and workarounds.is_head_process()


@contextmanager
def session(address: str | None = None, cpus: int | None = None, modules: Sequence[Path] = ()) -> Iterator[None]:
    """Keep Ray running for the duration of the block, so that several runs share one start-up.

    Without `address`, and outside a Ray job, this starts an embedded Ray with `cpus` CPUs that listens only on
    loopback. With `address`, it connects to that cluster and sends this package and the paths `modules` to the workers.
    If Ray is already initialised, it is used unchanged.
    """
    with connect_to_ray(address, cpus, modules) as has_started_ray:
        token = IDLE_ACTORS.set([] if has_started_ray else IDLE_ACTORS.get())
        try:
            yield
        finally:
            IDLE_ACTORS.reset(token)


@contextmanager
def connect_to_ray(address: str | None, cpus: int | None, modules: Sequence[Path]) -> Iterator[bool]:
    """Connect as `session` does, but without reusing actors. Yield whether this call started an embedded Ray."""
    if is_ray_initialized():
        yield False
        return
    starts_ray = address is None and not is_inside_job()
    with workarounds.configure_ray(starts_ray):
        import ray

        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            with workarounds.suppress_ray_logging():
                if starts_ray:
                    options: dict[str, Any] = {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
                    ray.init("local", num_cpus=cpus, log_to_driver=False, logging_level=logging.CRITICAL, **options)
                else:
                    _join_cluster(address or "auto", modules)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's handler prints a C++ stack trace.
            with workarounds.kill_agents_with_driver() if starts_ray else nullcontext():
                yield starts_ray
        finally:
            ray.shutdown()


def _join_cluster(address: str, modules: Sequence[Path]) -> None:
    """Connect to the cluster at `address`, and upload this package and `modules` unless a job already has."""
    import ray

    if address != "auto":
        _check_reachable(address)
    runtime_env = None
    if is_inside_job():
        # All paths are absolute by now; see `workarounds.reset_deleted_working_directory`. The job's runtime
        # environment has uploaded the code, and Ray rejects a second `py_modules`.
        os.chdir(tempfile.gettempdir())
    else:
        runtime_env = {"py_modules": [str(path) for path in (*PROJECT_PACKAGE_PATHS, *modules)]}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, runtime_env=runtime_env)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"the cluster at {address} requires a token; {TOKEN_HINT}") from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        hint = "Ray and Python must have the cluster's versions, and this machine must be one of its nodes"
        raise InputError(f"cannot connect to Ray at {address}: {' '.join(str(error).split())} ({hint})") from None


def _check_reachable(address: str) -> None:
    """Raise InputError unless `address` accepts a TCP connection. Ray would retry a wrong one for many minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        raise InputError(f"--address takes `auto` or the head's HOST:PORT, not {address}; for a URL, use `submit`")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"no Ray head responds at {address}: {error}. The default port is 6379.") from None
