"""The options and the output that several commands share."""

import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sensorimotor.api import Run

store_option = click.option(
    "--store", default="results", show_default=True, help="The directory or s3:// URI that holds the results."
)
address_option = click.option(
    "--address", help="A Ray cluster's HOST:PORT, or auto. By default, the work runs on this machine."
)
force_option = click.option("--force", is_flag=True, help="Rebuild the run's stages even if they are cached.")
overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")


def parse_overrides(overrides: tuple[str, ...]) -> dict[str, Any]:
    """Return the KEY=VALUE arguments `overrides` as a dict of parsed values."""
    from sensorimotor.experiment.loading import parse_override

    return dict(map(parse_override, overrides))


def print_run_summary(run: Run, line_prefix: str = "") -> None:
    """Print the findings and the location of `run`, each line after `line_prefix`.

    Exit with status 1 if a trial failed, or if a search has no best trial.
    """
    from sensorimotor.runs.search_results import describe_search
    from sensorimotor_jobs import output

    for line in (*describe_search(run.stored), *run.findings, "", f"Run:    {run.name}", f"Report: {run.report_path}"):
        click.echo(line_prefix + line)
    if failures := run.failures:
        for trial, error in failures.items():
            click.echo(f"trial {trial} failed: {output.get_last_line(error)}", err=True)
        click.echo("The report and the `trials` table have the full errors.", err=True)
    if failures or (run.stored.search and run.best_trial is None):
        sys.exit(1)
