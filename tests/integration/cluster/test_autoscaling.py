"""Ray's autoscaler, starting from a head with no workers. benchmarks/growth.py runs full-size jobs on it."""

import pytest
from local_cluster import AutoscalingCluster
from support import read_stage_manifest, run_command, wait_until, write_csv

from sensorimotor import open_run

pytestmark = pytest.mark.cluster
RENDEZVOUS_METHOD = """
import os, pathlib, time, sensorimotor

class Rendezvous:
    def __init__(self, directory: pathlib.Path):
        self.directory = directory

    def fit(self, episodes, seed):
        (self.directory / str(seed)).touch()
        while len(os.listdir(self.directory)) < 2:
            time.sleep(0.1)
        return sensorimotor.FitResult({"seed": seed})
"""
"""Each trial waits until a second is running, so the sweep needs two nodes however long they take to start."""


@pytest.fixture(scope="module")
def cluster():
    with AutoscalingCluster(cpu_nodes=2, gpu_nodes=1) as autoscaling_cluster:
        yield autoscaling_cluster


def submit_to_empty_cluster(cluster, directory):
    """Run the experiment.yaml in `directory` once `cluster` has no worker node, and return the job's output."""
    wait_until(lambda: cluster.count_worker_nodes() == 0)
    job = run_command("submit", "experiment.yaml", "--address", cluster.url, cwd=directory, env=cluster.environment)
    assert job.returncode == 0, job.stderr
    return job.stdout


def test_a_sweep_adds_cpu_nodes_but_no_gpu_node_and_releases_them(cluster, tmp_path):
    (tmp_path / "started").mkdir()
    (tmp_path / "rendezvous.py").write_text(RENDEZVOUS_METHOD)
    write_csv(tmp_path / "log.csv", x=range(100), u=range(100))
    (tmp_path / "experiment.yaml").write_text(
        "source: {kind: recording, path: log.csv, observation: x, action: u}\n"
        f"method: {{kind: 'rendezvous:Rendezvous', directory: {tmp_path / 'started'}}}\nsweep: {{seed: 0..2}}"
    )
    submit_to_empty_cluster(cluster, tmp_path)
    wait_until(lambda: cluster.count_worker_nodes() == 0)
    assert cluster.count_gpu_launches() == 0
    run = open_run(store=tmp_path / "results")
    assert run.table("metrics")["value"].to_pylist() == [0, 1, 2]
    assert len({node for trial in range(3) for node in read_stage_manifest(run, "fit", trial)["nodes"]}) >= 2


def test_a_submitted_search_starts_nodes_and_stops_poor_trials(cluster, tmp_path):
    positions = [step * 7 % 11 / 11 for step in range(200)]
    write_csv(tmp_path / "log.csv", x=positions, u=[position**2 for position in positions])
    (tmp_path / "experiment.yaml").write_text(
        "source: {kind: recording, path: log.csv, observation: x, action: u}\n"
        "method: {kind: pga, updates: 9, hidden: 8, batch: 4, window: 4, concepts: 2}\n"
        "sweep: {method.learning_rate: {log_uniform: [0.0001, 0.1]}}\n"
        "search: {metric: control_error, mode: min, trials: 6}"
    )
    output = submit_to_empty_cluster(cluster, tmp_path)
    run = open_run(store=tmp_path / "results")
    statuses = run.table("trials")["status"].to_pylist()
    assert len(statuses) == 6
    assert set(statuses) == {"done", "stopped"}
    assert f"The best trial is {run.best_trial}, with method.learning_rate=" in output
