"""The `sensorimotor` command. Each subcommand imports its dependencies when it runs, so that `--help` is fast."""

import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from sensorimotor_actors.atomic_files import DiskFullError, is_disk_full, write_atomically
from sensorimotor_actors.errors import InputError
from sensorimotor_jobs import model_commands
from sensorimotor_jobs.options import (
    address_option,
    force_option,
    overrides_argument,
    parse_overrides,
    print_run_summary,
    store_option,
)

GC_ALLOCATION_THRESHOLD = 50_000


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sensorimotor")
def commands() -> None:
    """Learn objects, world models and anomaly detectors, without labels, from an agent's observations and actions."""


commands.add_command(model_commands.apply)
commands.add_command(model_commands.export)


@commands.command("run")
@click.argument("experiment")
@overrides_argument
@store_option
@address_option
@force_option
@click.option("--dry-run", is_flag=True, help="Show which stages are cached, and the disk space that the others need.")
@click.option("--result-prefix", default="", hidden=True)
def run_experiment(
    experiment: str,
    overrides: tuple[str, ...],
    store: str,
    address: str | None,
    force: bool,
    dry_run: bool,
    result_prefix: str,
) -> None:
    """Run, resume, sweep or search EXPERIMENT, which is a preset's name or a YAML file."""
    from sensorimotor import api
    from sensorimotor.experiment.planning import plan_experiment
    from sensorimotor_jobs import listings

    if dry_run:
        listings.print_plan(plan_experiment(experiment, parse_overrides(overrides), store, force))
    else:
        print_run_summary(api.run(experiment, parse_overrides(overrides), store, address, force=force), result_prefix)


@commands.command("submit")
@click.argument("experiment")
@overrides_argument
@store_option
@click.option("--address", required=True, help="The URL of the cluster's dashboard, such as http://127.0.0.1:8265.")
@force_option
@click.option("--detach", is_flag=True, help="Print the job's id and exit without waiting for the job.")
@click.option(
    "--include",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A further file or directory to upload. May be repeated.",
)
def submit_experiment(
    experiment: str,
    overrides: tuple[str, ...],
    store: str,
    address: str,
    force: bool,
    detach: bool,
    include: tuple[Path, ...],
) -> None:
    """Run EXPERIMENT on a cluster through Ray Jobs. --store is the location as the cluster's nodes see it."""
    from sensorimotor_jobs.submit import submit_job

    sys.exit(submit_job(experiment, parse_overrides(overrides), store, address, detach, include, force))


@commands.command("init")
@click.argument("preset", required=False)
def write_preset(preset: str | None) -> None:
    """List the presets, or copy PRESET to PRESET.yaml for editing."""
    from sensorimotor.experiment import config, loading
    from sensorimotor_jobs import output

    presets = loading.list_presets()
    if preset is None:
        rows = [(name, path.read_text("utf-8").splitlines()[0].removeprefix("# ")) for name, path in presets.items()]
        output.print_rows(["preset", "description"], rows)
        return
    if preset not in presets:
        raise InputError(f"there is no preset {preset}.{config.format_suggestion(preset, list(presets))}")
    write_atomically(f"{preset}.yaml", presets[preset].read_bytes(), overwrite=False)
    click.echo(f"Wrote {preset}.yaml. Edit it, and then run: sensorimotor run {preset}.yaml")


@commands.command("ls")
@store_option
def list_stored_runs(store: str) -> None:
    """List the runs, oldest first, with the settings in which they differ."""
    from sensorimotor.runs.stored import list_runs
    from sensorimotor.store.files import open_store
    from sensorimotor_jobs import listings

    listings.print_runs(list_runs(open_store(store)))


@commands.command("report")
@click.argument("run_name", metavar="[RUN]", required=False)
@store_option
def regenerate_report(run_name: str | None, store: str) -> None:
    """Regenerate the report of RUN from its tables. The default is the latest run."""
    from sensorimotor.api import open_run

    run = open_run(run_name, store)
    click.echo("\n".join([*run.report(), "", f"Report: {run.report_path}"]))


@commands.command("sql")
@click.argument("query", required=False)
@click.option("--run", "run_names", multiple=True, help="A run to query; the default is the latest. May be repeated.")
@click.option("--all", "all_runs", is_flag=True, help="Query every run in the store.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json", "markdown", "latex"]),
    default="table",
    show_default=True,
)
@store_option
def query_results(
    query: str | None, run_names: tuple[str, ...], all_runs: bool, output_format: str, store: str
) -> None:
    """Query results with DuckDB SQL. Without QUERY, list the tables and their columns."""
    from sensorimotor.api import open_run
    from sensorimotor.experiment.restore import resimulate_episodes
    from sensorimotor.runs.sql import query_runs
    from sensorimotor.runs.stored import list_runs
    from sensorimotor.store.files import open_store
    from sensorimotor_jobs import output

    runs = list_runs(open_store(store), resimulate_episodes) if all_runs else []
    if not runs:  # With --all and an empty store, `open_run` raises the error.
        runs = [open_run(name, store).stored for name in run_names or [None]]
    distinct_runs = {run.name: run for run in runs}
    output.print_result(query_runs(list(distinct_runs.values()), query), output_format)


@commands.command("clean")
@click.option("--steps", is_flag=True, help="Also delete simulated steps, which are simulated again when needed.")
@click.option("--cache", is_flag=True, help="Also delete the cache of `apply`, unless a job is running.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@store_option
def clean_store(steps: bool, cache: bool, yes: bool, store: str) -> None:
    """List the files that no run uses, and delete them. To discard a run, first delete its directory under runs/."""
    from sensorimotor.experiment.garbage_collection import delete_garbage, find_garbage
    from sensorimotor.store.files import open_store
    from sensorimotor_jobs import output

    store_path = open_store(store)
    garbage = find_garbage(store_path, steps, cache)
    if not garbage:
        click.echo("There is nothing to delete.")
        return
    rows = [(entry.path, output.format_size(sum(entry.file_sizes.values())), entry.reason) for entry in garbage]
    output.print_rows(["directory", "size", "reason"], rows)
    try:
        is_confirmed = yes or click.confirm("Delete these files?", err=True)
    except click.Abort:
        is_confirmed = False
    if is_confirmed:
        click.echo(f"Freed {output.format_size(delete_garbage(store_path, garbage, steps, cache))}.")
    else:
        click.echo("Nothing was deleted. Pass --yes to delete these files.")


def main() -> None:
    """Run the command line. The exit status is 0 on success, 2 for invalid input, 130 after Ctrl-C, and otherwise 1."""
    # Libraries create many long-lived objects on import. Scanning them less often, and not at exit, saves seconds.
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        commands(prog_name="sensorimotor", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort, KeyboardInterrupt:
        _exit_with_error("interrupted; run the same command to resume", 130)
    except InputError as error:
        _exit_with_error(str(error), 2)
    except ModuleNotFoundError as error:
        _exit_with_error(f"the package {error.name} is not installed; install it on every node", 2)
    except Exception as error:
        from sensorimotor.store.failures import USER_FACING_ERRORS

        if is_disk_full(error):  # A temporary file, a TensorBoard log or standard output could not be written.
            _exit_with_error(f"the disk is full ({error}). Free some space, and run the same command again.", 1)
        if isinstance(error, (*USER_FACING_ERRORS, DiskFullError)):
            _exit_with_error(str(error), 1)
        raise


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    click.echo(f"error: {message}", err=True)
    sys.exit(exit_status)
