"""The Python API: `run`, `open_run`, and the `Run` that both return."""

import html
import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sensorimotor.cluster import backend
from sensorimotor.experiment import loading, planning, restore, runner
from sensorimotor.experiment.search import SearchAlgorithms
from sensorimotor.runs.search_results import describe_search
from sensorimotor.runs.stored import REPORT_FILE, StoredRun, find_run
from sensorimotor.runs.tables import LARGE_TABLES
from sensorimotor.store.files import open_store
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.progress import Progress

if TYPE_CHECKING:
    from sensorimotor.cluster import search_algorithms
    from sensorimotor.methods.monitor import findings as monitor_findings
    from sensorimotor.report import page
    from sensorimotor.runs import sql
else:
    monitor_findings = import_lazily("sensorimotor.methods.monitor.findings")
    page = import_lazily("sensorimotor.report.page")
    search_algorithms = import_lazily("sensorimotor.cluster.search_algorithms")
    sql = import_lazily("sensorimotor.runs.sql")


class Run:
    """A run in a store. Reading its results never starts Ray and never trains a model."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored
        self.name = stored.name
        self.path = str(stored.directory)
        self.report_path = f"{stored.directory}/{REPORT_FILE}"
        self.manifest = stored.manifest

    def __repr__(self) -> str:
        return f"<Run {self.name} in {self.stored.store}>"

    def _repr_html_(self) -> str:
        """Return the run's name, status and findings as HTML, for display in a notebook."""
        sentences = [*describe_search(self.stored), *self.findings]
        findings = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in sentences)
        heading = f"<b>{html.escape(self.name)}</b> ({self.stored.status})"
        return f"<p>{heading}</p><ul>{findings}</ul><p>Report: <code>{html.escape(self.report_path)}</code></p>"

    @property
    def config_text(self) -> str:
        """The experiment as YAML, with every default written out."""
        return self.stored.config_text

    @property
    def findings(self) -> list[str]:
        """The sentences that summarise the run's results."""
        return self.stored.findings

    @property
    def failures(self) -> dict[int, str]:
        """The error message of each failed trial, by trial number."""
        return self.stored.failures

    @property
    def best_trial(self) -> int | None:
        """The number of a search's best trial. It is None for any other run."""
        return self.stored.best_trial

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Each metric by name: its mean over a sweep's trials, or over the seeds of a search's best settings."""
        search = self.stored.search
        best_point = search.best_point if search else None
        values_by_name = defaultdict(list)
        for row in self.table("metrics").to_pylist():
            if best_point is None or row["trial"] in best_point.trials:
                values_by_name[row["name"]].append(row["value"])
        return {name: fmean(values) for name, values in values_by_name.items()}

    @property
    def tables(self) -> list[str]:
        """The names of the run's tables."""
        return self.stored.table_names

    def table(self, name: str) -> pa.Table:
        """Return the table `name`, with the rows of all trials, or the view `summary`."""
        if name == "summary":
            return self.sql("from summary")
        self.stored.check_table(name)
        return self.sql(f"from {name}") if name in LARGE_TABLES else self.stored.read_table(name)

    def sql(self, query: str) -> pa.Table:
        """Execute the DuckDB `query` over the run's tables, and return the rows of its last statement."""
        return sql.query_runs([self.stored], query).read_all()

    def model(self, trial: int | None = None) -> Any:
        """Return the model that `trial` fitted. The default is a search's best trial, or the run's only trial.

        It is a `TrainedPga`, a `TrainedMonitor`, an `ObjectDiscovery`, a `Seeker`, or a user's `FitResult.model`.
        """
        return restore.load_model(self.stored, self.stored.select_trial(trial))

    def apply(
        self, recording: str | Path, overrides: Mapping[str, Any] | None = None, trial: int | None = None
    ) -> pa.Table:
        """Return the `annotations` table for the new `recording`, computed by the model of `trial`.

        This runs the preset `apply` in the same store. The recording is read with this run's source settings, updated
        by `overrides` such as `{"source.action": "steer"}`.
        """
        model_overrides = {"source.path": str(recording), "method.run": self.name, "method.trial": trial}
        apply_run = run("apply", {**(overrides or {}), **model_overrides}, self.stored.store.uri, quiet=True)
        for warning in monitor_findings.list_apply_warnings(apply_run.stored):
            logging.getLogger(__name__).warning(warning)
        return pa.concat_tables(apply_run.stored.iterate_table_parts(0, "annotations"))

    def report(self) -> list[str]:
        """Regenerate the figures and the HTML report from the run's tables, and return the findings."""
        return page.write_report(self.stored)


def run(
    experiment: loading.ExperimentInput,
    overrides: Mapping[str, Any] | None = None,
    store: str | Path = "results",
    address: str | None = None,
    quiet: bool = False,
    force: bool = False,
) -> Run:
    """Run, resume, sweep or search `experiment`: a preset's name, a YAML file, or such a file's content as a dict.

    `overrides` maps dotted keys to values. `store` is a directory or an `s3://` URI, and `address` is a Ray cluster's
    HOST:PORT. `quiet` hides progress. `force` rebuilds the run's stages even if they are cached.

    If the run has one trial, its error is raised. The errors of a sweep's trials are in `Run.failures`.
    """
    plan = planning.plan_experiment(experiment, overrides or {}, store, force)
    backend.check_backend(plan, address)
    build_trials = partial(backend.build_trials, address=address)
    algorithms = SearchAlgorithms(search_algorithms.suggest_coordinates, search_algorithms.should_stop_trial)
    run_directory = runner.run_plan(plan, build_trials, page.write_report, algorithms, Progress(quiet))
    return Run(StoredRun(run_directory, restore.resimulate_episodes))


def open_run(name: str | None = None, store: str | Path = "results") -> Run:
    """Return the run in `store` with the full name `name`, or the latest run of that experiment, or the latest run."""
    return Run(find_run(open_store(store), name, restore.resimulate_episodes))
