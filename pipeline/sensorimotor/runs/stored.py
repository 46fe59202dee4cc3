"""Read stored runs. Reading builds nothing, except that a caller may supply a function that resimulates evicted steps.

Besides `format`, the `manifest.json` of a run has these keys:

    name, origin   the experiment's name, and the directory of its file
    status, time   `unfinished`, `done` or `failed`, and the Unix time at which the run last started
    trials         for each trial, its swept settings as `point`, and its stages' paths by name as `stages`
    evictable      the paths of the stages that can be simulated again
    tables         the names of the small tables, each stored beside the manifest as NAME.parquet
    versions       the version of Python and of each major package
    findings       once published, the sentences that summarise the run
    search         for a search, its points and their results, as `search_records` describes
    sizes          once published, the size in bytes of the report and of each small table
"""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import pyarrow as pa
import yaml

from sensorimotor.runs import migrations
from sensorimotor.runs.search_records import SearchRecord
from sensorimotor.runs.tables import LARGE_TABLES
from sensorimotor.store.files import CorruptFileError, StoragePath, decode_parquet
from sensorimotor.store.manifest import MANIFEST_FILE, read_manifest
from sensorimotor.store.stage import StageOutput, load_committed_output
from sensorimotor_actors.errors import InputError

CONFIG_FILE = "config.yaml"
REPORT_FILE = "report.html"
REQUIRED_MANIFEST_KEYS = {"name", "status", "time", "trials", "tables", "evictable"}
Resimulator = Callable[["StoredRun", int], StageOutput]
"""Rebuilds the `episodes` stage of a run's trial."""


class StoredRun:
    """The run in `directory`, which is `runs/NAME-HASH` in a store."""

    def __init__(self, directory: StoragePath, resimulate: Resimulator | None = None) -> None:
        self.directory = directory
        self.store = directory.parent.parent
        self.name = directory.name
        self._resimulate = resimulate
        manifest = read_manifest(directory) or {}
        self.manifest = manifest if manifest.keys() >= REQUIRED_MANIFEST_KEYS else self._create_placeholder_manifest()

    def _create_placeholder_manifest(self) -> dict[str, Any]:
        """Return a substitute for a missing or corrupt manifest, so that the run can still be listed."""
        config_entries = [entry for entry in self.directory.list_entries() if entry.base_name == CONFIG_FILE]
        start_time = config_entries[0].mtime.timestamp() if config_entries else 0
        experiment_name = self.name.rpartition("-")[0]
        return {"name": experiment_name, "status": "damaged", "time": start_time, "trials": [], "tables": []}

    @property
    def status(self) -> str:
        """`done`, `failed` if any trial failed, `unfinished`, or `damaged` if the manifest cannot be read."""
        return self.manifest["status"]

    @property
    def trials(self) -> list[dict[str, Any]]:
        """For each trial, its swept settings as `point`, and its stages' paths by name as `stages`."""
        return self.manifest["trials"]

    @property
    def findings(self) -> list[str]:
        return self.manifest.get("findings", [])

    @property
    def search(self) -> SearchRecord | None:
        """The record of the search, or None if this run is not a search."""
        return SearchRecord.from_dict(self.manifest["search"]) if "search" in self.manifest else None

    @property
    def best_trial(self) -> int | None:
        """The number of the best trial, or None unless this run is a search that has published one."""
        return self.manifest.get("search", {}).get("best_trial")

    @property
    def has_config(self) -> bool:
        return bool(self.trials) and CONFIG_FILE in self.directory.list_file_sizes()

    @property
    def config_text(self) -> str:
        return self.directory.read_file(CONFIG_FILE).to_pybytes().decode()

    @property
    def failures(self) -> dict[int, str]:
        """The error message of each failed trial, by trial number."""
        rows = self.read_table("trials").to_pylist()
        return {row["trial"]: row["error"] for row in rows if row["status"] == "failed"}

    @property
    def table_names(self) -> list[str]:
        stage_names = {name for trial in self.trials for name in trial["stages"]}
        large_tables = [name for name, stage_name in LARGE_TABLES.items() if stage_name in stage_names]
        return sorted(self.manifest["tables"] + large_tables)

    def read_settings(self, trial: int) -> dict[str, Any]:
        """Return the `seed`, `source` and `method` of `trial` as plain data, with its swept values applied."""
        config = yaml.safe_load(self.config_text)
        for key, value in sorted(self.trials[trial]["point"].items()):
            set_dotted_key(config, key, value)
        source = migrations.migrate_source_settings(config["source"], self.manifest["versions"]["sensorimotor"])
        return {"seed": config["seed"], "source": source, "method": config["method"]}

    def list_finished_trials(self) -> list[int]:
        """Return the numbers of the trials that succeeded. A run that is not yet published has none."""
        if "trials" not in self.manifest["tables"]:
            return []
        return [row["trial"] for row in self.read_table("trials").to_pylist() if row["status"] == "done"]

    def select_trial(self, trial: int | None) -> int:
        """Return `trial` or, if it is None, the best or the only trial. Raise InputError unless it succeeded."""
        if trial is None and self.search:
            trial = self.best_trial
            if trial is None:
                raise InputError(f"the search {self.name} has no best trial yet; run it again, or raise search.trials")
        if trial is None and len(self.trials) == 1:
            trial = 0
        if trial is None or not 0 <= trial < len(self.trials):
            raise InputError(f"the run {self.name} has trials 0 to {len(self.trials) - 1}; specify one of them")
        if trial not in self.list_finished_trials():
            raise InputError(f"trial {trial} of {self.name} did not finish, so it has no model")
        return trial

    def check_table(self, name: str) -> None:
        """Raise InputError unless the run has the table `name`."""
        if name not in self.table_names:
            hint = " The run is unfinished; run it again to resume." if self.status == "unfinished" else ""
            raise InputError(f"the run {self.name} has no table {name}; it has {', '.join(self.table_names)}.{hint}")

    def read_table(self, name: str) -> pa.Table:
        """Return the small table `name`, with the rows of all trials."""
        self.check_table(name)
        try:
            return decode_parquet(self.directory.read_file(f"{name}.parquet"))
        except FileNotFoundError, pa.ArrowInvalid:
            raise InputError(
                f"{self.directory}/{name}.parquet is missing or corrupt; run the experiment again to restore it"
            ) from None

    def load_stage_output(self, trial: int, stage_name: str, verified_name: str = "") -> StageOutput:
        """Return the stage `stage_name` of `trial`, after checking the checksums of its files named `verified_name`."""
        path = self.trials[trial]["stages"][stage_name]
        while True:
            output = load_committed_output(self.store / path) or self._restore_stage(trial, path)
            try:
                for file in output.list_files(verified_name):
                    output.directory.read_data_file(file)
                return output
            except CorruptFileError:
                continue  # The file has been deleted, so the next iteration restores the stage or raises.

    def iterate_table_parts(self, trial: int, name: str) -> Iterator[pa.Table]:
        """Yield the rows of `trial` in the large table `name`, one file at a time."""
        output = self.load_stage_output(trial, LARGE_TABLES[name], name)
        return (output.directory.read_table(file) for file in output.list_files(name))

    def _restore_stage(self, trial: int, path: str) -> StageOutput:
        if self._resimulate and path in self.manifest["evictable"]:
            return self._resimulate(self, trial)
        raise InputError(f"{self.store}/{path} is missing or corrupt; run the experiment again to rebuild it")

    def create_manifest_error(self) -> InputError:
        """Return the error that explains how to repair this run's unreadable manifest."""
        return InputError(
            f"{self.directory}/{MANIFEST_FILE} is missing or corrupt. Run the experiment again to restore it from the "
            "cached stages, or delete the run's directory to discard the run."
        )


def set_dotted_key(data: dict[str, Any], key: str, value: Any) -> None:
    """Set the nested entry `key` of `data`, such as `source.steps`, to `value`, creating any missing section."""
    *parent_keys, leaf_key = key.split(".")
    for parent_key in parent_keys:
        data = data.setdefault(parent_key, {})
        if not isinstance(data, dict):
            raise InputError(f"{key}: {parent_key} is a single value, so it has no nested settings")
    data[leaf_key] = value


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with each section replaced by its entries, under keys of the form `section.name`."""
    flat_settings = {}
    for section, values in settings.items():
        if isinstance(values, dict):
            flat_settings.update({f"{section}.{key}": value for key, value in values.items()})
        else:
            flat_settings[str(section)] = values
    return flat_settings


def list_runs(store: StoragePath, resimulate: Resimulator | None = None) -> list[StoredRun]:
    """Return the runs in `store`, oldest first. A directory with neither a manifest nor a config is ignored."""
    runs = []
    for name in (store / "runs").list_directories():
        run = StoredRun(store / "runs" / name, resimulate)
        if run.status != "damaged" or {MANIFEST_FILE, CONFIG_FILE} & run.directory.list_file_sizes().keys():
            runs.append(run)
    return sorted(runs, key=lambda run: run.manifest["time"])


def find_run(
    store: StoragePath,
    name: str | None,
    resimulate: Resimulator | None = None,
    preferred_stages: Set[str] = frozenset(),
) -> StoredRun:
    """Return the run with the full name or path `name`, or the latest run of that experiment, or the latest of all.

    A run with a finished trial that has all `preferred_stages` takes precedence, and an unfinished run comes last.
    """
    runs = list_runs(store, resimulate)
    if not runs:
        raise InputError(f"there is no run in {store}; start one with `sensorimotor run`, or pass another --store")
    candidates = [run for run in runs if name in (None, run.name, str(run.directory), run.manifest["name"])]
    if not candidates:
        raise InputError(f"there is no run {name} in {store}; `sensorimotor ls` lists the runs")
    if preferred_stages:
        candidates = [run for run in candidates if _has_finished_stages(run, preferred_stages)] or candidates
    candidates = [run for run in candidates if run.status != "unfinished"] or candidates
    latest_run = candidates[-1]
    if latest_run.status == "damaged":
        raise latest_run.create_manifest_error()
    return latest_run


def _has_finished_stages(run: StoredRun, stage_names: Set[str]) -> bool:
    return any(stage_names <= run.trials[trial]["stages"].keys() for trial in run.list_finished_trials())
