"""Submit jobs to Ray's autoscaler, starting from no workers, with nodes as local processes. See docs/cluster.md.

python benchmarks/growth.py [JOB ...]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from local_cluster import AutoscalingCluster
from support import (
    TINY_PGA,
    format_overrides,
    list_stage_files,
    read_stage_manifest,
    run_command,
    run_in_process,
    wait_until,
)

from sensorimotor import open_run

JOB_TIMEOUT_SECONDS = 1_800
GPU_NODE_LABELS = {"reserved-for": "gpu"}
CPU_JOBS = {
    "objects-paper": ("objects-paper", {}, {}),
    "pga": ("pga", TINY_PGA | {"method.updates": 300}, {}),
    "sweep": ("objects", {"source.steps": 3e6, "sweep.seed": list(range(12))}, {}),
    "labelled": ("objects", {"source.steps": 1e7, "source.shard_steps": 1e5}, GPU_NODE_LABELS),
}
"""Each job's preset and overrides, and the labels of the GPU nodes that the autoscaler may start."""


def submit_job(cluster, preset, overrides, store):
    arguments = [preset, *format_overrides(overrides), "--store", store, "--address", cluster.url]
    return run_command("submit", *arguments, env=cluster.environment, timeout=JOB_TIMEOUT_SECONDS)


def run_cpu_job(name, directory):
    """Run the job `name`, check its files against a local run's, and print how many nodes each stage used."""
    preset, overrides, gpu_labels = CPU_JOBS[name]
    with AutoscalingCluster(cpu_nodes=3, gpu_nodes=2, gpu_labels=gpu_labels) as cluster:
        start_time = time.monotonic()
        job = submit_job(cluster, preset, overrides, directory / "shared")
        assert job.returncode == 0, job.stderr
        end_time = time.monotonic()
        wait_until(lambda: cluster.count_worker_nodes() == 0)
        scale_down_seconds = time.monotonic() - end_time
        assert cluster.count_gpu_launches() == 0
    run = open_run(store=directory / "shared")
    reference_run = run_in_process(preset, overrides, directory / "reference")
    trials = range(len(run.manifest["trials"]))
    for trial in trials:
        assert list_stage_files(run, trial) == list_stage_files(reference_run, trial), f"trial {trial} differs"
    node_counts = []
    for stage_name in list_stage_files(run):
        node_ids = {node_id for trial in trials for node_id in read_stage_manifest(run, stage_name, trial)["nodes"]}
        node_counts.append(f"{stage_name} {len(node_ids)}")
    print(f"{name}: took {end_time - start_time:.0f} s, matched a local run, and started no GPU node.")
    print(f"  Nodes used: {', '.join(node_counts)}. All stopped within {scale_down_seconds:.0f} s.", flush=True)


def run_gpu_job(directory):
    """Check that `compute.gpu` starts one GPU node. Its GPU is only declared, so the job then fails."""
    overrides = TINY_PGA | {"compute.gpu": True, "method.micro_batches": 1}
    with AutoscalingCluster(cpu_nodes=2, gpu_nodes=2, gpu_labels=GPU_NODE_LABELS) as cluster:
        job = submit_job(cluster, "pga", overrides, directory / "shared")
        assert cluster.count_gpu_launches() == 1, job.stderr
    assert "cannot use this node's GPU" in job.stderr, job.stderr
    print(f"gpu: started one GPU node, and exited with status {job.returncode}: {job.stderr.splitlines()[-1]}")


def main():
    job_names = [*CPU_JOBS, "gpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=job_names, help=", ".join(job_names))
    for name in parser.parse_args().jobs:
        with tempfile.TemporaryDirectory() as directory:
            if name == "gpu":
                run_gpu_job(Path(directory))
            else:
                run_cpu_job(name, Path(directory))


if __name__ == "__main__":
    main()
