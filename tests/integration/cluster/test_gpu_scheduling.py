"""The resources that runs hold on an embedded Ray with four CPUs and one GPU, which may be only declared."""

import os
import time
from contextlib import contextmanager
from unittest import mock

import pytest
from support import TIMEOUT_SECONDS, TINY_OBJECTS, skip_report

import sensorimotor
from sensorimotor import InputError
from sensorimotor.experiment.config import Compute
from sensorimotor.store.files import open_store
from sensorimotor.store.lease import acquire_lease, run_periodically


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with mock.patch.dict(os.environ, RAY_OVERRIDE_RESOURCES='{"GPU": 1}'), sensorimotor.session(cpus=4), skip_report():
        yield


@contextmanager
def record_reservations():
    """Yield a list of snapshots, each of which lists the GPU fraction of every scheduled placement group."""
    import ray

    snapshots = []

    def record_snapshot():
        groups = ray.util.placement_group_table().values()
        snapshots.append([group["bundles"][0].get("GPU", 0) for group in groups if group["state"] == "CREATED"])

    with run_periodically(0.1, record_snapshot):
        yield snapshots


def test_objects_trials_hold_no_gpu(tmp_path):
    with record_reservations() as snapshots:
        run = sensorimotor.run("objects", TINY_OBJECTS | {"compute.gpu": True, "sweep.seed": [0, 1]}, tmp_path)
    assert not run.failures
    assert {gpu_fraction for snapshot in snapshots for gpu_fraction in snapshot} == {0}


def test_four_pga_trials_share_the_gpu(tmp_path, monkeypatch):
    rendezvous_directory = tmp_path / "started"
    rendezvous_directory.mkdir()

    def wait_for_other_trials(context, **_):
        """Replace the simulation. Raise once four trials are running, so that none imports torch."""
        (rendezvous_directory / str(os.getpid())).touch()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(list(rendezvous_directory.iterdir())) < 4 and time.monotonic() < deadline:
            time.sleep(0.1)
        raise InputError(f"{len(list(rendezvous_directory.iterdir()))} trials overlap on {context.engine.device}")

    monkeypatch.setattr("sensorimotor.sources.simulated._simulate_robot", wait_for_other_trials)
    with record_reservations() as snapshots, pytest.raises(InputError, match="4 trials overlap on cuda"):
        sensorimotor.run("pga", {"compute.gpu": True, "sweep.seed": "0..3"}, tmp_path / "store")
    assert [0.25] * 4 in snapshots


def create_engine(lease, gpu, is_embedded):
    from sensorimotor.cluster.capacity import ClusterCapacity
    from sensorimotor.cluster.engine import RayEngine

    return RayEngine(ClusterCapacity(Compute(gpu=gpu), is_embedded, log_message=print), lease)


def test_only_device_work_holds_a_gpu_on_a_cluster(tmp_path):
    import ray

    def get_reservation(device=None):
        return device, ray.get_runtime_context().get_assigned_resources().get("GPU", 0)

    with acquire_lease(open_store(tmp_path), []) as lease:
        gpu_engine = create_engine(lease, gpu=True, is_embedded=False)
        assert gpu_engine.call_on_device(get_reservation) == ("cuda", 1)
        assert gpu_engine.call(get_reservation) == (None, 0)
        assert create_engine(lease, gpu=False, is_embedded=False).call_on_device(get_reservation) == ("cpu", 0)


def test_one_gpu_on_an_embedded_ray_is_used_by_the_driver(tmp_path):
    contexts = []
    with acquire_lease(open_store(tmp_path), []) as lease:
        engine = create_engine(lease, gpu=True, is_embedded=True)
        engine.train(contexts.append, max_workers=2, report_status=print)
        assert engine.call_on_device(lambda device: (device, os.getpid())) == ("cuda", os.getpid())
    assert [(context.world_size, context.device) for context in contexts] == [(1, "cuda")]
