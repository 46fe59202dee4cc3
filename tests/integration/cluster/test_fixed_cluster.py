"""Jobs on a head and two worker nodes on this machine, which these tests share."""

import re
import shutil
import subprocess
import time

import numpy as np
import pytest
from local_cluster import LocalCluster, filter_by_command_line, kill_processes, list_process_tree
from support import (
    AWS_ENVIRONMENT,
    PROJECT_ROOT,
    TIMEOUT_SECONDS,
    TINY_OBJECTS,
    format_overrides,
    list_stage_files,
    read_stage_manifest,
    run_command,
    run_in_process,
    start_command,
    wait_until,
    write_csv,
)

from sensorimotor import open_run
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.methods.pga.training_loop import CHECKPOINT_INTERVAL_SECONDS, REPORT_INTERVAL_UPDATES
from sensorimotor.runs.stored import list_runs
from sensorimotor.store.files import open_store

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as local_cluster:
        local_cluster.add_node()
        local_cluster.add_node()
        yield local_cluster


class UploadBarrier:
    """Pauses a job at a known point, on a machine of any speed, by throttling the S3 uploads that match a pattern."""

    def __init__(self):
        self._pattern = None
        self._is_reached = False

    def should_fail(self, method, path):
        is_blocked = bool(method == "PUT" and self._pattern and re.search(self._pattern, path))
        self._is_reached |= is_blocked
        return is_blocked

    def block_uploads(self, pattern):
        """Block the uploads whose path matches `pattern`, and release all others. None blocks nothing."""
        self._pattern = pattern
        self._is_reached = False

    def wait_until_reached(self, job):
        """Wait until the process `job` attempts a blocked upload."""
        wait_until(lambda: self._is_reached or job.poll() is not None)
        assert job.poll() is None, job.stdout.read()


@pytest.fixture
def barrier(s3, monkeypatch):
    upload_barrier = UploadBarrier()
    monkeypatch.setattr(s3, "should_fail", upload_barrier.should_fail)
    return upload_barrier


def submit_job(cluster, *arguments, **options):
    return start_command("submit", *arguments, "--address", cluster.url, env=cluster.environment, **options)


def wait_for_success(process):
    """Wait for `process`, assert that it succeeded, and return its output."""
    output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, output
    return output


def replace_node(cluster, process_title):
    """Kill a node that is running a process with `process_title`, and start another."""
    node = next(node for node in cluster.nodes if filter_by_command_line(list_process_tree(node.pid), process_title))
    cluster.kill_node(node)
    cluster.add_node()


def write_log(path, period):
    return write_csv(path, x=np.sin(np.arange(200) / period), u=np.cos(np.arange(200)))


def test_discovery_survives_a_killed_actor_driver_and_node(cluster, s3, barrier, tmp_path):
    store = s3.create_bucket()
    arguments = ["objects", *format_overrides(TINY_OBJECTS), "--store", store]
    barrier.block_uploads("steps-000002")
    job = submit_job(cluster, *arguments)
    barrier.wait_until_reached(job)
    kill_processes(filter_by_command_line(cluster.list_worker_processes(), "ray::SimulatorActor"))
    barrier.block_uploads("stages/episodes/.*manifest")
    barrier.wait_until_reached(job)
    kill_processes(filter_by_command_line(list_process_tree(cluster.head.pid), "-m sensorimotor_job_files")[-1:])
    assert job.wait(TIMEOUT_SECONDS) == 1

    barrier.block_uploads(r"stages/counts/.*\.parquet")
    job = submit_job(cluster, *arguments)
    barrier.wait_until_reached(job)
    replace_node(cluster, "MapBatches")
    barrier.block_uploads(None)
    output = wait_for_success(job)
    local_run = run_in_process("objects", TINY_OBJECTS, tmp_path)
    assert list_stage_files(open_run(store=store)) == list_stage_files(local_run)
    assert local_run.findings[0] in output
    assert AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"] not in output


def test_training_resumes_from_its_checkpoint_after_a_node_is_killed(cluster, s3, barrier, tmp_path):
    store = open_store(s3.create_bucket())
    source = {"kind": "recording", "path": str(write_log(tmp_path / "log.csv", 3)), "observation": "x", "action": "u"}
    method = {"kind": "pga", "updates": REPORT_INTERVAL_UPDATES + 5, "hidden": 8, "batch": 4, "micro_batches": 2}
    experiment_path = tmp_path / "experiment.yaml"
    experiment_path.write_text(str({"source": source, "method": method | {"window": 6}}))
    barrier.block_uploads("status.json")
    job = submit_job(cluster, experiment_path, "--store", store.uri)
    barrier.wait_until_reached(job)
    time.sleep(CHECKPOINT_INTERVAL_SECONDS)  # The update after the first status report then writes a checkpoint.
    barrier.block_uploads("stages/model/.*/weights")
    barrier.wait_until_reached(job)
    assert any("checkpoint" in entry.path for entry in (store / "stages/model").list_entries(recursive=True))
    replace_node(cluster, "RayTrainWorker")
    barrier.block_uploads(None)
    wait_for_success(job)
    run = open_run(store=store.uri)
    assert list_stage_files(run) == list_stage_files(run_in_process(experiment_path, {}, tmp_path / "local"))
    assert len(read_stage_manifest(run, "model")["nodes"]) > 1


def test_control_collects_the_same_steps_on_two_nodes_as_in_one_process(cluster, tmp_path):
    store = tmp_path / "store"
    overrides = {"source.id": "Pendulum-v1", "source.steps": 800, "compute.workers": 2, "method.collectors": 2}
    overrides |= {"method.environments": 1, "method.round_steps": 200, "method.updates_per_step": 0.02}
    overrides |= {"method.horizon": 1, "method.evaluation_episodes": 1}
    wait_for_success(submit_job(cluster, "control", *format_overrides(overrides), "--store", store))
    run = open_run(store=store)
    local_run = run_in_process("control", overrides | {"compute.workers": 1}, tmp_path / "local")
    query = "select action, reward from steps order by episode, step"
    assert run.sql(query) == local_run.sql(query)
    assert len(read_stage_manifest(run, "episodes")["nodes"]) > 1


def test_both_examples_run_through_submit_and_an_edit_rebuilds_their_stages(cluster, tmp_path):
    shutil.copytree(PROJECT_ROOT / "examples", tmp_path / "examples")
    store = tmp_path / "store"
    method_path = tmp_path / "examples/custom_method/experiment.yaml"
    encoder_path = tmp_path / "examples/custom_encoder/experiment.yaml"
    method_path.with_name("private.txt").write_text("This file must not be uploaded.")
    encoder_overrides = {"source.steps": 400, "source.test_steps": 250, "method.updates": 4}

    wait_for_success(submit_job(cluster, encoder_path, *format_overrides(encoder_overrides), "--store", store))
    assert "local" not in read_stage_manifest(open_run(store=store), "model")["nodes"]
    assert not plan_experiment(encoder_path, encoder_overrides, store).find_missing_stages()
    with encoder_path.with_name("residual_encoder.py").open("a") as file:
        file.write("# An edit.\n")
    missing_names = {
        stage.name for stage in plan_experiment(encoder_path, encoder_overrides, store).find_missing_stages()
    }
    assert "model" in missing_names
    assert "episodes" not in missing_names

    wait_for_success(submit_job(cluster, method_path, "sweep.method.alpha=[0.1,1e5]", "--store", store))
    sweep_run = open_run(store=store)
    errors = sweep_run.sql("select value from metrics where name = 'test_error' order by trial")["value"].to_pylist()
    assert errors[0] < errors[1]
    assert sweep_run.model(0).predict(np.zeros((1, 3)), np.zeros((1, 1))).shape == (1, 3)
    module_path = method_path.with_name("ridge_dynamics.py")
    module_path.write_text(module_path.read_text().replace('{"test_error":', '{"edited_error":'))
    output = wait_for_success(submit_job(cluster, method_path, "--store", store))
    assert "fit: done" in output
    assert "episodes:" not in output
    assert open_run(store=store).metrics["edited_error"] == errors[0]

    uploads = cluster.home_directory.glob("ray/session_latest/runtime_resources/py_modules_files/*/*job_files/*")
    uploaded_names = {path.name for path in uploads}
    assert "ridge_dynamics.py" in uploaded_names
    assert "private.txt" not in uploaded_names


def test_run_with_an_address_uploads_an_environment_and_its_imports(cluster, tmp_path):
    (tmp_path / "lake.py").write_text("import gymnasium\nfrom names import NAME\nmake = lambda: gymnasium.make(NAME)")
    (tmp_path / "names.py").write_text("NAME = 'FrozenLake-v1'")
    shutil.copy(PROJECT_ROOT / "examples/custom_method/ridge_dynamics.py", tmp_path)
    source = "source: {kind: gymnasium, id: 'lake:make', steps: 200}"
    (tmp_path / "experiment.yaml").write_text(f"{source}\nmethod: {{kind: 'ridge_dynamics:RidgeDynamics'}}")
    result = run_command("run", "experiment.yaml", "--address", cluster.address, cwd=tmp_path, env=cluster.environment)
    assert result.returncode == 2, result.stderr
    assert "episodes: done" in result.stderr
    assert "error: RidgeDynamics needs a source with vector observations and continuous actions" in result.stderr
    uploads = cluster.home_directory.glob("ray/session_latest/runtime_resources/py_modules_files/*/*.py")
    assert {"lake.py", "names.py", "ridge_dynamics.py"} <= {path.name for path in uploads}


def test_a_detached_apply_job_reads_logs_from_an_included_directory(cluster, tmp_path):
    log_paths = [write_log(tmp_path / f"elsewhere/logs/{day}.csv", 3 + day) for day in range(2)]
    source = {"source.path": log_paths[0], "source.observation": "x", "source.action": "u"}
    training_run = run_in_process("recording", source | {"method.updates": 4, "method.hidden": 8}, tmp_path / "store")
    log_directory = log_paths[0].parent
    (tmp_path / "job").mkdir()
    arguments = ["apply", f"source.path={log_directory}", "--include", log_directory, "--store", tmp_path / "store"]
    wait_for_success(submit_job(cluster, *arguments, "--detach", cwd=tmp_path / "job"))
    moved_directory = log_directory.rename(tmp_path / "moved")
    store = training_run.stored.store
    wait_until(lambda: any(run.manifest["name"] == "apply" and run.status == "done" for run in list_runs(store)))
    scores = open_run("apply", store.uri).table("annotations")["surprise"].to_pylist()
    assert len(scores) == 400
    assert scores[:200] == training_run.apply(moved_directory / "0.csv")["surprise"].to_pylist()


def test_a_plain_ray_job_runs_an_experiment(cluster, tmp_path):
    job_directory = tmp_path / "job"
    shutil.copytree(PROJECT_ROOT / "examples/custom_method", job_directory)
    command = ["ray", "job", "submit", "--address", cluster.url, "--working-dir", job_directory, "--"]
    command += ["sensorimotor", "run", "experiment.yaml", "--store", tmp_path / "store"]
    result = subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stdout
    metrics = open_run(store=tmp_path / "store").metrics
    assert metrics["test_error"] < metrics["test_error_repeat_last"]


def test_a_wrong_token_exits_2_with_instructions(cluster, tmp_path):
    environment = cluster.environment | {"RAY_AUTH_TOKEN": "wrong"}
    result = run_command("submit", "objects", "--store", tmp_path, "--address", cluster.url, env=environment)
    assert result.returncode == 2
    assert "RAY_AUTH_TOKEN" in result.stderr
    assert "Traceback" not in result.stderr
