"""The command with its own embedded Ray: the addresses that it uses, and the processes that it leaves."""

import contextlib
import ipaddress
import os
import signal
import time

import psutil
import pytest
from local_cluster import get_command_line, list_process_tree
from support import (
    TIMEOUT_SECONDS,
    TINY_PGA,
    format_overrides,
    list_stage_files,
    run_in_process,
    start_command,
    wait_until,
)

from sensorimotor import open_run

BLOCKING_CODE = """
import os, pathlib, time, gymnasium, sensorimotor

def block_in(phase):
    if os.environ.get("BLOCKING_PHASE") == phase:
        pathlib.Path(__file__).with_name("blocked-" + phase).touch()
        time.sleep(3600)

class Lake(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("FrozenLake-v1"))

    def step(self, action):
        if any(pathlib.Path(__file__).parent.glob("results/stages/episodes/*/steps*")):
            block_in("episodes")
        return super().step(action)

class StepCounter:
    def fit(self, episodes, seed):
        block_in("fit")
        return sensorimotor.FitResult({"step_count": sum(map(len, episodes))})
"""
"""A user's code that blocks in the stage that $BLOCKING_PHASE names, so that a signal always arrives during it."""


def has_running_process(processes):
    """Return whether any of `processes` is running. A zombie has no command line."""
    return any(process.is_running() and get_command_line(process) for process in processes)


def is_loopback(address):
    ip_address = ipaddress.ip_address(address.ip)
    return (getattr(ip_address, "ipv4_mapped", None) or ip_address).is_loopback


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="requires two CPUs")
def test_two_training_workers_use_only_loopback_and_match_one_process(pga_run, tmp_path):
    arguments = format_overrides(TINY_PGA | {"compute.workers": 2})
    driver = start_command("run", "pga", *arguments, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)})
    command_lines = {}
    addresses = set()
    while driver.poll() is None:
        for process in list_process_tree(driver.pid):
            command_lines[process] = get_command_line(process) or command_lines.get(process, "")
            with contextlib.suppress(psutil.Error):
                for connection in process.net_connections():
                    addresses.update(filter(None, (connection.laddr, connection.raddr)))
        time.sleep(1)
    output = driver.stdout.read()
    assert driver.returncode == 0, output
    assert sum("RayTrainWorker" in line for line in command_lines.values()) == 2
    assert len(addresses) > 10
    assert [address for address in addresses if not is_loopback(address)] == []
    assert not any("dashboard/dashboard.py" in line for line in command_lines.values()), "it makes outbound requests"
    assert not (tmp_path / ".ray").exists()
    assert "pid=" not in output
    assert "WARNING" not in output
    wait_until(lambda: not has_running_process(command_lines), 30)
    files = list_stage_files(open_run(store=tmp_path / "results"))
    expected_files = list_stage_files(pga_run)
    for stage_name in ("episodes", "model", "clone", "analysis"):
        assert files[stage_name] == expected_files[stage_name]


@pytest.mark.parametrize("engine", ["ray", "local"])
def test_interrupted_and_killed_runs_leave_no_process_and_resume(engine, tmp_path):
    (tmp_path / "blocking.py").write_text(BLOCKING_CODE)
    experiment_path = tmp_path / "experiment.yaml"
    experiment_path.write_text(
        "source: {kind: gymnasium, id: 'blocking:Lake', steps: 200, shard_steps: 100}\n"
        f"method: {{kind: 'blocking:StepCounter'}}\ncompute: {{engine: {engine}, workers: 1}}"
    )

    def stop_during(phase, send_signal):
        """Start the run, call `send_signal` with its pid when it blocks in `phase`, and return its exit status."""
        driver = start_command("run", experiment_path, cwd=tmp_path, env=os.environ | {"BLOCKING_PHASE": phase})
        wait_until(lambda: (tmp_path / f"blocked-{phase}").exists() or driver.poll() is not None)
        assert driver.poll() is None, driver.stdout.read()
        processes = list_process_tree(driver.pid)
        send_signal(driver.pid)
        exit_status = driver.wait(TIMEOUT_SECONDS)
        wait_until(lambda: not has_running_process(processes), 30)  # Ray's agents would otherwise take a minute.
        assert "Traceback" not in driver.stdout.read()
        return exit_status

    assert stop_during("episodes", lambda pid: os.killpg(pid, signal.SIGINT)) == 130
    (first_shard,) = tmp_path.glob("results/stages/episodes/*/steps*")
    write_time = first_shard.stat().st_mtime_ns
    assert stop_during("fit", lambda pid: os.kill(pid, signal.SIGKILL)) == -9
    assert run_in_process(experiment_path, {}, tmp_path / "results").metrics == {"step_count": 200}
    assert first_shard.stat().st_mtime_ns == write_time
