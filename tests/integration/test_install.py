"""Installation from a wheel and from a git URL, and runs outside the checkout with no compiler and no PyBullet."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from support import PROJECT_ROOT, write_csv

pytestmark = pytest.mark.install

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE_BUILD_OPTIONS = ["--no-deps", "--no-build-isolation"]
EXCLUDED_PACKAGE_PREFIXES = ("pybullet", "eglRenderer", "sensorimotor")


def copy_project(directory):
    """Copy the files that a build needs into `directory`, and return the copy's path."""
    ignore_patterns = shutil.ignore_patterns(".*", "results", "__pycache__", "docs", "tests")
    return shutil.copytree(PROJECT_ROOT, directory / "source", ignore=ignore_patterns)


def install_project(directory, requirement):
    """Install `requirement` into a new virtual environment in `directory`, and return that environment's path.

    The environment links to this interpreter's packages, except PyBullet and the project itself.
    """
    environment = directory / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    site_packages = next(environment.glob("lib/*/site-packages"))
    dependencies = directory / "dependencies"
    dependencies.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(EXCLUDED_PACKAGE_PREFIXES):
            (dependencies / path.name).symlink_to(path)
    (site_packages / "dependencies.pth").write_text(str(dependencies))
    install_command = [*PIP, "--python", environment / "bin/python", "install", *OFFLINE_BUILD_OPTIONS, requirement]
    subprocess.run(install_command, check=True, env=create_process_environment())
    shutil.rmtree(directory / "source")
    return environment


def create_process_environment():
    """Return this process's environment variables without PYTHONPATH, which could expose the checkout."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_installed(environment, working_directory, program, *arguments):
    """Run `program` from the virtual `environment`, with only that environment's programs on the PATH."""
    variables = create_process_environment() | {"PATH": str(environment / "bin")}
    command = [environment / "bin" / program, *arguments]
    return subprocess.run(command, cwd=working_directory, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def wheel_environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", *OFFLINE_BUILD_OPTIONS, "-w", directory, copy_project(directory)], check=True)
    (wheel,) = directory.glob("*.whl")
    return install_project(directory, wheel)


@pytest.fixture
def user_directory(tmp_path):
    """Return a directory with modules that have the same names as the checkout's top-level directories."""
    directory = tmp_path / "user"
    (directory / "jobs").mkdir(parents=True)
    for name in ("pipeline.py", "jobs/__init__.py"):
        (directory / name).write_text("raise SystemExit('a module of the user was imported')")
    return directory


def test_wheel_contains_the_robot_and_requires_pybullet_only_as_an_extra(wheel_environment):
    site_packages = next(wheel_environment.glob("lib/*/site-packages"))
    (distribution,) = metadata.distributions(name="sensorimotor", path=[str(site_packages)])
    requirements = [requirement for requirement in distribution.requires if requirement.startswith("pybullet")]
    assert requirements
    assert all("extra ==" in requirement for requirement in requirements)
    assert (site_packages / "sensorimotor_actors/robot/robot.urdf").is_file()


def test_objects_runs_without_pybullet(wheel_environment, user_directory):
    result = run_installed(wheel_environment, user_directory, "sensorimotor", "run", "objects", "source.steps=2e5")
    assert result.returncode == 0, result.stderr
    assert "report.html" in result.stdout


def test_monitor_runs_without_pybullet(wheel_environment, user_directory):
    noise = np.random.default_rng(0).normal(0, 0.05, 600)
    write_csv(user_directory / "log.csv", time=np.arange(600) / 10, speed=np.sin(np.arange(600) / 9) + noise)
    arguments = ["run", "monitor", "source.path=log.csv", "source.observation=speed", "source.action=[]"]
    result = run_installed(wheel_environment, user_directory, "sensorimotor", *arguments)
    assert result.returncode == 0, result.stderr
    assert "report.html" in result.stdout


def test_robot_preset_gives_the_install_command(wheel_environment, user_directory):
    result = run_installed(wheel_environment, user_directory, "sensorimotor", "run", "pga-demo")
    assert result.returncode == 2
    assert "pip install 'sensorimotor[robot]'" in " ".join(result.stderr.split())


def test_git_url_installs_a_working_command(tmp_path, user_directory):
    source = copy_project(tmp_path)
    identity = ["-c", "user.name=test", "-c", "user.email=test@invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add the project"]):
        subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
    environment = install_project(tmp_path, f"git+file://{source}")
    result = run_installed(environment, user_directory, "sensorimotor", "run", "objects", "--dry-run")
    assert result.returncode == 0, result.stderr
    assert "episodes" in result.stdout
