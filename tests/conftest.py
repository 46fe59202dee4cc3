"""The environment and the fixtures that all tests share."""

import os

import hypothesis
import pytest
from click.testing import CliRunner
from mock_s3 import MockS3Server
from support import AWS_ENVIRONMENT, OFFLINE_ENVIRONMENT, TINY_PGA, run_in_process

from sensorimotor_jobs.cli import commands

os.environ.update(AWS_ENVIRONMENT)
# The tests check that an embedded Ray stays on loopback by itself, so they set only the variables that it does not.
os.environ.update(
    {key: OFFLINE_ENVIRONMENT[key] for key in ("AWS_EC2_METADATA_DISABLED", "RAY_USAGE_STATS_REPORT_URL")}
)
os.environ.setdefault("OMP_NUM_THREADS", "1")
hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def s3():
    """A running MockS3Server."""
    server = MockS3Server()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def objects_run(tmp_path_factory):
    """A run of the preset `objects` on 400,000 steps in 4 shards, without figures or a page."""
    overrides = {"source.steps": 4e5, "source.shard_steps": 1e5}
    return run_in_process("objects", overrides, tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="session")
def pga_run(tmp_path_factory):
    """A run of the preset `pga` with TINY_PGA and a short closed-loop evaluation, without figures or a page."""
    evaluation = {"method.driving_arenas": 2, "method.driving_steps": 110, "method.goal_trials": 2}
    return run_in_process("pga", TINY_PGA | evaluation, tmp_path_factory.mktemp("pga"))


@pytest.fixture
def cli():
    """A function that runs the command line in this process and returns its standard output. Exceptions propagate."""

    def invoke_command(*arguments, **options):
        return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False, **options).stdout

    return invoke_command
