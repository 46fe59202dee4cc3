"""The commands that manage runs, and their exit statuses."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import CLI_COMMAND, run_command, run_in_process

from sensorimotor import InputError
from sensorimotor.experiment import loading
from sensorimotor_jobs.cli import main


def assert_single_line_error(stdout, stderr, working_directory):
    assert stdout == ""
    assert re.fullmatch(r"error: .+\n", stderr)
    assert not list(working_directory.glob("results/runs/*"))


def test_ls_shows_the_differing_settings_and_the_failures(tmp_path, cli, monkeypatch):
    def fail_stage(*arguments):
        raise FloatingPointError("training diverged")

    run_in_process("objects", {"source.steps": 1000}, tmp_path)
    run_in_process("objects", {"source.steps": 2000}, tmp_path)
    monkeypatch.setattr("sensorimotor.store.stage.build_stage", fail_stage)
    with pytest.raises(FloatingPointError):
        run_in_process("pga", {}, tmp_path)
    _, first_row, second_row, failed_row = cli("ls", "--store", tmp_path).splitlines()
    assert "source.steps=1000 " in first_row
    assert "source.steps=2000 " in second_row
    assert "p_env" not in first_row
    assert "trial 0 failed: training diverged" in failed_row


def test_init_lists_the_presets_and_never_overwrites(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listing = cli("init")
    assert all(name in listing for name in loading.list_presets())
    cli("init", "pga")
    assert "to build" in cli("run", "pga.yaml", "--dry-run")
    assert not (tmp_path / "results").exists()
    with pytest.raises(InputError, match="exists"):
        cli("init", "pga")


@pytest.mark.parametrize(
    "command",
    ["run objects source.p_env=1.5", "run objects --store file/results", "run objetcs", "run recording", "report"],
)
def test_invalid_input_exits_2_with_one_line(command, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["sensorimotor", *command.split()])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    assert_single_line_error(*capsys.readouterr(), tmp_path)


@pytest.mark.parametrize(("command", "scheme"), [("run", ""), ("submit", "http://")])
def test_an_unreachable_cluster_exits_2_with_one_line(command, scheme, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # It never listens, so it refuses every connection.
        address = f"{scheme}127.0.0.1:{closed_socket.getsockname()[1]}"
        result = run_command(command, "objects", "--address", address, cwd=tmp_path)
    assert result.returncode == 2
    assert_single_line_error(result.stdout, result.stderr, tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_standard_output_on_a_full_disk_gives_no_traceback(objects_run):
    command = [*CLI_COMMAND, "sql", "from counts", "--format", "csv", "--store", objects_run.stored.store.uri]
    with open("/dev/full", "w") as full_device:
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert result.returncode != 0
    assert result.stderr.startswith("error: the disk is full")
    assert "Traceback" not in result.stderr


def test_commands_on_a_cached_run_import_no_slow_library(objects_run):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for arguments in (["run", f"{objects_run.path}/config.yaml"], ["ls"], ["sql", "from metrics"]):
        result = run_command(*arguments, "--store", objects_run.stored.store.uri, env=environment)
        assert result.returncode == 0
        assert not re.search(r"\| +(ray|torch|sklearn|numba|matplotlib)$", result.stderr, re.MULTILINE)
