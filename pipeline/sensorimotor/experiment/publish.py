"""Write a run's directory: its config, its manifest, its report, and one file for each small table of its trials."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import pyarrow as pa
import yaml

from sensorimotor.experiment.planning import Plan
from sensorimotor.experiment.trial import Trial
from sensorimotor.runs.stored import CONFIG_FILE, REPORT_FILE, StoredRun
from sensorimotor.runs.tables import LARGE_TABLES, METRICS_SCHEMA, build_setting_column
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.files import CorruptFileError, StoragePath, encode_parquet
from sensorimotor.store.lease import Lease
from sensorimotor.store.manifest import FORMAT_VERSION, MANIFEST_FILE, get_package_versions
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import Stage, build_missing_stages, load_committed_output, sort_topologically
from sensorimotor_actors.errors import InputError

ReportWriter = Callable[[StoredRun], list[str]]
"""Writes a run's report, and returns its findings."""


def write_initial_manifest(plan: Plan) -> StoragePath:
    """Write the manifest and the config of `plan`, and return the run's directory.

    They are written before any work, so that `clean` does not delete the stages of an interrupted run.
    """
    name = plan.trials[0].experiment.name
    run_directory = plan.run_directory
    manifest: dict[str, Any] = {"format": FORMAT_VERSION, "name": name, "status": "unfinished", "tables": []}
    manifest["versions"] = get_package_versions()
    previous_run = StoredRun(run_directory)
    if previous_run.status != "damaged" and not plan.force:
        manifest |= previous_run.manifest
    manifest["time"] = time.time()
    manifest["origin"] = str(plan.base_directory)
    run_directory.write_json(MANIFEST_FILE, manifest | _describe_trials(plan))
    config_text = yaml.safe_dump(_resolve_config(plan), sort_keys=False, allow_unicode=True, default_flow_style=None)
    run_directory.write_file(CONFIG_FILE, config_text.encode())
    return run_directory


def update_search_manifest(run_directory: StoragePath, plan: Plan) -> None:
    """Save the trials that the search of `plan` has added and ended, and mark the run as unfinished."""
    manifest = StoredRun(run_directory).manifest | _describe_trials(plan) | {"status": "unfinished"}
    run_directory.write_json(MANIFEST_FILE, manifest)


def _describe_trials(plan: Plan) -> dict[str, Any]:
    """Return the entries of the manifest that depend on the trials of `plan`."""
    entries: dict[str, Any] = {
        "trials": [trial.to_manifest_entry() for trial in plan.trials],
        "evictable": sorted({trial.episodes.path for trial in plan.trials if trial.evictable}),
    }
    if plan.search:
        entries["search"] = plan.search.record.to_dict()
    return entries


def _resolve_config(plan: Plan) -> dict[str, Any]:
    """Return the experiment of `plan` as plain data, with every default written out."""
    experiment = plan.trials[0].experiment
    sweep = json.loads(json.dumps(plan.data.get("sweep") or {}, default=list))
    config = experiment.model_dump(mode="json", exclude=None if plan.search else {"search"}) | {"sweep": sweep}
    for section in ("source", "method"):
        if f"{section}.kind" in sweep:  # One kind's defaults are not valid settings for another kind.
            explicit_names = {"kind", *plan.data.get(section, {})}
            config[section] = {name: value for name, value in config[section].items() if name in explicit_names}
    return config


def delete_unstarted_run(run_directory: StoragePath, plan: Plan) -> None:
    """Delete the run in `run_directory` if it is unfinished and no stage of `plan` has a file."""
    has_started = any((plan.store / stage.path).list_file_sizes() for stage in plan.stages)
    if StoredRun(run_directory).status == "unfinished" and not has_started:
        delete_unpublished_run(run_directory)


def delete_unpublished_run(run_directory: StoragePath) -> None:
    """Delete the config and the manifest in `run_directory`. The run's stages stay in the store."""
    run_directory.delete_file(CONFIG_FILE)
    run_directory.delete_file(MANIFEST_FILE)
    run_directory.delete_if_empty()


def publish_run(
    run_directory: StoragePath,
    plan: Plan,
    errors: Mapping[int, Exception],
    lease: Lease,
    write_report: ReportWriter,
    progress: Progress,
) -> None:
    """Write the tables, the report and the final manifest, unless they are intact. `errors` is by trial number."""
    manifest = StoredRun(run_directory).manifest
    is_intact = manifest.get("sizes", {}).items() <= run_directory.list_file_sizes().items()
    if manifest["status"] == "done" and is_intact and not errors:
        return
    if plan.search:
        plan.search.record.best_trial = plan.search.record.find_best_trial()
        manifest |= _describe_trials(plan)
    stopped_trials = plan.list_stopped_trials()
    unfinished_trials = stopped_trials | errors.keys()
    finished_trials = [trial for trial in plan.trials if trial.number not in unfinished_trials]
    tables = _concatenate_tables(finished_trials, lease, progress)
    tables["trials"] = _build_trials_table(plan.trials, errors, stopped_trials)
    for name, table in tables.items():
        run_column = pa.repeat(run_directory.name, len(table))
        run_directory.write_file(f"{name}.parquet", encode_parquet(table.add_column(0, "run", run_column)))
    manifest |= {"status": "unfinished", "tables": sorted(tables), "versions": get_package_versions()}
    run_directory.write_json(MANIFEST_FILE, manifest)

    with progress.track_task("report"):
        manifest["findings"] = write_report(StoredRun(run_directory))
    published_names = {REPORT_FILE, *(f"{name}.parquet" for name in tables)}
    manifest["sizes"] = {
        name: size for name, size in run_directory.list_file_sizes().items() if name in published_names
    }
    manifest["status"] = "failed" if errors else "done"
    run_directory.write_json(MANIFEST_FILE, manifest)


def read_trial_metrics(store: StoragePath, target_stages: Sequence[Stage]) -> dict[str, float]:
    """Return the metrics that `target_stages` and their inputs have committed to `store`, by name."""
    tables = [table for _, table in _read_small_tables(store, target_stages, table_name="metrics")]
    return {row["name"]: row["value"] for table in tables for row in table.to_pylist()}


def _concatenate_tables(trials: Sequence[Trial], lease: Lease, progress: Progress) -> dict[str, pa.Table]:
    """Return each small table by name, with the rows of all `trials` and a `trial` column."""
    empty_metrics = METRICS_SCHEMA.insert(0, pa.field("trial", pa.int64())).empty_table()
    parts_by_name = defaultdict(list, metrics=[empty_metrics])
    for trial in trials:
        for name, table in _read_or_rebuild_tables(trial, lease, progress):
            parts_by_name[name].append(table.add_column(0, "trial", pa.repeat(trial.number, len(table))))
    tables = {}
    for name, parts in parts_by_name.items():
        try:
            tables[name] = pa.concat_tables(parts, promote_options="permissive")
        except pa.ArrowTypeError as error:
            raise InputError(f"the table {name} must have compatible column types in all trials: {error}") from None
    return tables


def _read_or_rebuild_tables(trial: Trial, lease: Lease, progress: Progress) -> list[tuple[str, pa.Table]]:
    """Return the name and content of each small table of `trial`, rebuilding any stage that has a corrupt file."""
    remaining_rebuilds = len(list(sort_topologically(trial.target_stages)))
    while True:
        build_missing_stages(trial.target_stages, lease, LocalEngine(), progress)
        try:
            return list(_read_small_tables(lease.store, trial.target_stages))
        except CorruptFileError as error:
            if remaining_rebuilds == 0:
                raise
            remaining_rebuilds -= 1
            progress.log_message(f"{error}; rebuilding its stage")


def _read_small_tables(
    store: StoragePath, target_stages: Sequence[Stage], table_name: str | None = None
) -> Iterator[tuple[str, pa.Table]]:
    """Yield the name and content of each small table file, or only of `table_name`, in the committed stages."""
    for stage in sort_topologically(target_stages):
        if output := load_committed_output(store / stage.path):
            for file in output.list_files(table_name) if table_name else output.files:
                if file.row_count is not None and file.base_name not in LARGE_TABLES:
                    yield file.base_name, output.directory.read_table(file)


def _build_trials_table(trials: Sequence[Trial], errors: Mapping[int, Exception], stopped_trials: Set[int]) -> pa.Table:
    """Return the `trials` table. `errors` and `stopped_trials` identify trials by number."""
    statuses = dict.fromkeys(stopped_trials, "stopped") | dict.fromkeys(errors, "failed")
    messages = [str(errors[trial.number]) if trial.number in errors else None for trial in trials]
    columns = {
        "trial": [trial.number for trial in trials],
        "status": [statuses.get(trial.number, "done") for trial in trials],
        "error": pa.array(messages, pa.string()),
    }
    for key in trials[0].point:
        columns[key] = build_setting_column([trial.point[key] for trial in trials])
    return pa.table(columns)
