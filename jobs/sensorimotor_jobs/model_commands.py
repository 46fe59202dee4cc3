"""The commands that use a trained model: `apply` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sensorimotor_actors.atomic_files import check_output_path, write_atomically
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra
from sensorimotor_jobs.options import (
    address_option,
    overrides_argument,
    parse_overrides,
    print_run_summary,
    store_option,
)

if TYPE_CHECKING:
    from sensorimotor.runs.stored import StoredRun

ANOMALY_EXIT_STATUS = 3
MCAP_SUFFIX = ".mcap"

run_option = click.option(
    "--run", "run_name", help="The run whose model to use. The default is the latest that trained a monitor or a PGA."
)
trial_option = click.option("--trial", type=int, help="The trial whose model to use, if the run is a sweep.")


@click.command()
@click.argument("recording")
@overrides_argument
@run_option
@trial_option
@click.option(
    "--out",
    "output_path",
    type=Path,
    help="Also write the annotations to a .parquet or .csv file, or scores, alarms and segments to an .mcap file.",
)
@click.option(
    "--fail-on-anomaly",
    is_flag=True,
    help="Exit with status 3 if an episode is anomalous, or if any data went unchecked.",
)
@store_option
@address_option
def apply(
    recording: str,
    overrides: tuple[str, ...],
    run_name: str | None,
    trial: int | None,
    output_path: Path | None,
    fail_on_anomaly: bool,
    store: str,
    address: str | None,
) -> None:
    """Find the anomalous episodes, alarms and segments of RECORDING with a trained model."""
    from sensorimotor import api
    from sensorimotor.methods.monitor.findings import has_anomaly_or_unchecked_data

    if output_path:
        _check_results_path(output_path)
    options = {"source.path": recording, "method.run": run_name, "method.trial": trial}
    settings = parse_overrides(overrides) | {key: value for key, value in options.items() if value is not None}
    run = api.run("apply", settings, store, address)
    print_run_summary(run)
    if output_path:
        step_count = _write_results(run.stored, output_path)
        click.echo(f"Wrote {step_count:,} steps to {output_path}")
    if fail_on_anomaly and has_anomaly_or_unchecked_data(run.stored):
        sys.exit(ANOMALY_EXIT_STATUS)


def _check_results_path(path: Path) -> None:
    """Raise InputError unless `_write_results` can create `path`."""
    from sensorimotor_jobs import output

    if path.suffix.lower() not in (MCAP_SUFFIX, *output.TABLE_SUFFIXES):
        raise InputError(f"--out {path} must end in .parquet, .csv or .mcap")
    if path.suffix.lower() == MCAP_SUFFIX:
        require_extra("mcap", "mcap", "writing an MCAP file")
    check_output_path(path, overwrite=False)


def _write_results(run: StoredRun, path: Path) -> int:
    """Write the results of the first trial of `run` to the new file `path`, and return the number of steps."""
    from sensorimotor_jobs import output

    if path.suffix.lower() != MCAP_SUFFIX:
        return output.write_table(run.iterate_table_parts(0, "annotations"), path)
    from sensorimotor.methods.monitor.scoring.mcap_export import write_mcap

    with output.create_output_file(path) as file:
        return write_mcap(run, 0, file)


@click.command()
@run_option
@trial_option
@click.option("--out", "output_path", type=Path, default="policy.onnx", show_default=True, help="The file to write.")
@store_option
def export(run_name: str | None, trial: int | None, output_path: Path, store: str) -> None:
    """Write one step of a trained monitor, PGA or controller as an ONNX file, which runs without this package."""
    from sensorimotor.experiment.restore import load_model
    from sensorimotor.methods.control.stages import MODEL_STAGE
    from sensorimotor.methods.monitor.scoring.apply_method import find_stored_model
    from sensorimotor.methods.pga.trained import load_scoring_model
    from sensorimotor.runs.stored import find_run
    from sensorimotor.store.files import open_store

    check_output_path(output_path, overwrite=False)
    store_path = open_store(store)
    run = find_run(store_path, run_name)
    if MODEL_STAGE in run.trials[0]["stages"]:
        model = load_model(run, run.select_trial(trial))
    else:
        model = load_scoring_model(find_stored_model(store_path, run_name, trial).data)
    write_atomically(output_path, model.to_onnx(), overwrite=False)
    click.echo(f"Wrote {output_path}")
