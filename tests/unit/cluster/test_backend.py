"""The choice of backend, and the cluster logic that can be tested without starting Ray."""

import itertools
from types import SimpleNamespace

import pytest
import yaml
from support import PROJECT_ROOT

from sensorimotor import InputError
from sensorimotor.cluster import backend
from sensorimotor.experiment.config import Compute
from sensorimotor.experiment.planning import plan_experiment


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("objects", {}, False),
        ("objects", {"source.steps": 1e9}, True),
        ("objects", {"sweep.seed": [0, 1]}, True),
        ("objects", {"compute.workers": 2}, True),
        ("objects", {"compute.engine": "ray"}, True),
        ("objects-paper", {}, True),
        ("pga-paper", {}, True),
        ("pga", {}, True),
        ("pga", {"compute.engine": "local"}, False),
    ],
    ids=str,
)
def test_ray_is_used_only_for_enough_parallel_work(preset, overrides, expected, tmp_path):
    assert backend.uses_ray(plan_experiment(preset, overrides, tmp_path), address=None) == expected


def test_ray_is_used_for_any_address(tmp_path):
    assert backend.uses_ray(plan_experiment("objects", {}, tmp_path), address="auto")


def test_a_store_in_a_jobs_temporary_directory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    with pytest.raises(InputError, match="would be lost"):
        backend.check_backend(plan_experiment("objects", {}, tmp_path / "runtime_resources/results"), address=None)


def test_waiting_for_a_missing_gpu_is_logged_and_times_out(monkeypatch):
    from sensorimotor.cluster import capacity

    monkeypatch.setattr(capacity.workarounds, "read_autoscaler_node_types", dict)
    monkeypatch.setattr(capacity.ray, "nodes", lambda: [{"Alive": True, "Labels": {}, "Resources": {"CPU": 4}}])
    monkeypatch.setattr(capacity, "time", SimpleNamespace(monotonic=itertools.count(1).__next__))
    messages = []
    cluster = capacity.ClusterCapacity(Compute(gpu=True), is_embedded=False, log_message=messages.append)
    with pytest.raises(InputError, match=r"no GPU became available within 60 s: .* has no autoscaler"):
        for _ in range(100):
            cluster.check_availability(cluster.training_resources)
    assert messages[0].startswith("waiting for a GPU")


def test_following_a_job_retries_failed_requests(monkeypatch, capsys):
    from ray.job_submission import JobStatus

    from sensorimotor_jobs import submit

    responses = iter([ConnectionError(), RuntimeError("502"), JobStatus.RUNNING, OSError(), JobStatus.SUCCEEDED])

    def get_job_info(job_id):
        response = next(responses)
        if isinstance(response, Exception):
            raise response
        return SimpleNamespace(status=response, driver_exit_code=0)

    monkeypatch.setattr(submit.time, "sleep", lambda _: None)
    client = SimpleNamespace(get_job_info=get_job_info, get_job_logs=lambda _: "result: done\n", _do_request=print)
    assert submit.follow_job(client, "job-id", "the mock dashboard") == 0
    assert capsys.readouterr().out == "done\n"


def test_cluster_yaml_is_valid_and_requires_a_token():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((PROJECT_ROOT / "cluster.yaml").read_text())
    validate_config(prepare_config(config))
    node_types = config["available_node_types"]
    assert all(node_type.get("min_workers", 0) == 0 for node_type in node_types.values())
    assert all("ImageId" in node_type["node_config"] for node_type in node_types.values())
    assert node_types["gpu"]["labels"] == {"reserved-for": "gpu"}
    commands = config["head_start_ray_commands"] + config["worker_start_ray_commands"]
    assert ["RAY_AUTH_MODE=token" in command for command in commands if "ray start" in command] == [True, True]
    assert "0.0.0.0" not in str(config)


@pytest.mark.parametrize("node_type", ["cpu", "gpu"])
def test_a_worker_gets_the_heads_python_and_compiles_nothing(node_type):
    config = yaml.safe_load((PROJECT_ROOT / "cluster.yaml").read_text())
    (synced_directory,) = config["cluster_synced_files"]
    head_script = "\n".join(config["head_setup_commands"])
    worker_script = "\n".join(config["available_node_types"][node_type]["worker_setup_commands"])
    assert f"> {synced_directory}/python-version" in head_script
    assert f'--python "$(cat {synced_directory}/python-version)"' in worker_script
    assert f"--wheel-dir {synced_directory} pybullet" in head_script
    assert f"--only-binary pybullet --find-links {synced_directory}" in worker_script


@pytest.mark.parametrize(
    ("preset", "compute", "expected_bundle", "expected_workers"),
    [
        ("pga", Compute(gpu=True), {"CPU": 1, "GPU": 0.25}, 4 + 2),
        ("pga", Compute(gpu=True, trials_per_gpu=3), {"CPU": 1, "GPU": 0.3333}, 3 + 2),
        ("pga", Compute(), {"CPU": 1}, 8 + 2),
        ("objects", Compute(gpu=True), {"CPU": 1}, 8 + 2),
    ],
)
def test_trials_request_part_of_a_gpu_only_if_a_stage_uses_it(
    preset, compute, expected_bundle, expected_workers, tmp_path, monkeypatch
):
    from sensorimotor.cluster import capacity

    nodes = [{"Alive": True, "Labels": {}, "Resources": {"CPU": cpu_count, "GPU": 1}} for cpu_count in (8, 2)]
    monkeypatch.setattr(capacity.ray, "nodes", lambda: nodes)
    cluster = capacity.ClusterCapacity(compute, is_embedded=True, log_message=print)
    resources = cluster.get_trial_resources(plan_experiment(preset, {}, tmp_path).stages)
    assert resources.bundle == expected_bundle
    assert cluster.get_max_workers(resources) == expected_workers
