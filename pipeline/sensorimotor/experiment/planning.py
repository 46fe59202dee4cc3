"""Plan an experiment: derive its trials and their stages, and estimate their cost. Nothing is built here."""

import functools
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensorimotor.experiment import catalog, loading, sweep
from sensorimotor.experiment.config import Compute, Experiment
from sensorimotor.experiment.search_plan import SearchPlan
from sensorimotor.experiment.search_space import SearchSpace, list_representative_points
from sensorimotor.experiment.trial import Trial, compute_run_name
from sensorimotor.methods.user import inspection
from sensorimotor.methods.user.settings import UserMethodSettings
from sensorimotor.store.files import StoragePath, open_store
from sensorimotor.store.stage import Stage, find_missing_stages, sort_topologically
from sensorimotor_actors.extras import require_extra
from sensorimotor_actors.settings import Settings

MAX_RETAINED_STEPS_BYTES = 2_000_000_000
MIN_PARALLEL_SECONDS = 45
"""Starting Ray and its libraries takes 5 to 20 s, which a second worker recovers only on about this much work."""


@dataclass(frozen=True)
class Plan:
    """The `trials` of an experiment, to be built in `store`."""

    data: dict[str, Any]  # The experiment as plain data, with its overrides applied.
    base_directory: Path
    store: StoragePath
    trials: list[Trial]
    force: bool = False  # Whether cached stages are rebuilt too.
    search: SearchPlan | None = None  # A search appends to `trials` while it runs.

    @property
    def run_directory(self) -> StoragePath:
        return self.store / "runs" / (self.search.run_name if self.search else compute_run_name(self.trials))

    @property
    def compute(self) -> Compute:
        return self.trials[0].experiment.compute

    @property
    def target_stages(self) -> list[Stage]:
        """The target stages of every trial that has not been stopped."""
        stopped_trials = self.list_stopped_trials()
        return [stage for trial in self.trials if trial.number not in stopped_trials for stage in trial.target_stages]

    @property
    def stages(self) -> list[Stage]:
        """Every stage of every trial, in build order."""
        return list(sort_topologically(self.target_stages))

    @property
    def evicts_steps(self) -> bool:
        """Whether simulated steps are deleted as soon as no unfinished trial needs them."""
        if self.compute.keep_steps != "auto":
            return not self.compute.keep_steps
        sizes = {trial.episodes.path: trial.episodes.output_bytes for trial in self.trials if trial.evictable}
        return len(sizes) > 1 and sum(sizes.values()) > MAX_RETAINED_STEPS_BYTES

    def find_missing_stages(self) -> list[Stage]:
        """Return the stages that running this plan would build, in build order."""
        return self.stages if self.force else find_missing_stages(self.store, self.target_stages)

    def list_stopped_trials(self) -> set[int]:
        """Return the numbers of the trials that the search has stopped early."""
        points = self.search.record.points if self.search else []
        return {record.number for point in points for record in point.records if record.status == "stopped"}

    def is_worth_parallelizing(self) -> bool:
        """Return whether the remaining work justifies starting Ray, or the settings request several workers."""
        if len(self.trials) > 1 or self.search or self.compute.gpu:
            return True
        if self.compute.workers != "auto":
            return self.compute.workers > 1
        return sum(stage.parallel_seconds for stage in self.find_missing_stages()) >= MIN_PARALLEL_SECONDS

    def estimate_disk_bytes(self) -> int:
        """Return the estimated peak disk usage of the remaining work, in bytes."""
        stages = self.find_missing_stages()
        concurrency = (os.cpu_count() or 1) if self.compute.workers == "auto" else self.compute.workers
        evicted_paths = {trial.episodes.path for trial in self.trials if trial.evictable} if self.evicts_steps else ()
        retained_sizes = [stage.output_bytes for stage in stages if stage.path not in evicted_paths]
        evicted_sizes = sorted(stage.output_bytes for stage in stages if stage.path in evicted_paths)
        scratch_sizes = sorted(stage.scratch_bytes for stage in stages)
        return sum(retained_sizes) + sum(evicted_sizes[-concurrency - 1 :]) + sum(scratch_sizes[-concurrency:])

    def get_free_disk_bytes(self) -> int | None:
        """Return the free space on the store's disk in bytes, or None for S3."""
        if not self.store.is_local:
            return None
        store_path = Path(self.store.location)
        existing_path = next(path for path in (store_path, *store_path.parents) if os.path.exists(path))
        return shutil.disk_usage(existing_path).free


def plan_experiment(
    experiment: loading.ExperimentInput, overrides: Mapping[str, Any], store: str | Path, force: bool = False
) -> Plan:
    """Return the plan for `experiment` with `overrides`, after every check that needs none of its stages."""
    data, base_directory = loading.load_experiment(experiment, overrides)
    describe_method = functools.cache(functools.partial(inspection.describe_method, base_directory=base_directory))
    first_method = list_representative_points(data, base_directory, describe_method)[0].experiment.method
    store_path = open_store(store)
    data = catalog.METHODS[catalog.get_kind(first_method)].complete_config(data, first_method, store_path)
    inspection_cache: dict[str, Any] = {}

    def inspect_inputs(settings: Settings) -> Any:
        if isinstance(settings, UserMethodSettings):  # One import of the user's code serves all of its settings.
            return describe_method(settings.kind)
        if repr(settings) not in inspection_cache:
            definition = catalog.DEFINITIONS[catalog.get_kind(settings)]
            inspection_cache[repr(settings)] = definition.inspect_inputs(settings, base_directory, store_path)
        return inspection_cache[repr(settings)]

    plan_trial = functools.partial(_plan_trial, inspect_inputs=inspect_inputs)
    if data.get("search") is None:
        points = sweep.expand_sweep(data, base_directory, describe_method)
        trials = [plan_trial(number, point) for number, point in enumerate(points)]
        return Plan(data, base_directory, store_path, trials, force)
    require_extra("optuna", "search", "a search")
    search = SearchPlan(SearchSpace(data, base_directory, describe_method), plan_trial)
    return Plan(data, base_directory, store_path, search.load_trials(store_path, force), force, search)


def _plan_trial(number: int, point: sweep.SweepPoint, inspect_inputs: Callable[[Settings], Any]) -> Trial:
    """Return the trial `number` at `point`, with the stages of its source, its method and their evaluations."""
    experiment = point.experiment
    source_kind = catalog.get_kind(experiment.source)
    method_kind = catalog.get_kind(experiment.method)
    source = catalog.SOURCES[source_kind]
    method = catalog.METHODS[method_kind]
    method_inputs = inspect_inputs(experiment.method)
    source_options = method.get_source_options(experiment.method, method_inputs)
    steps = source.plan_steps(experiment.source, inspect_inputs(experiment.source), experiment.seed, **source_options)
    target_stages = method.plan_stages(experiment.method, method_inputs, steps, experiment.seed)
    stages_by_name = {stage.name: stage for stage in sort_topologically(target_stages)}
    for evaluation in catalog.find_evaluations(source_kind, method_kind):
        target_stages += evaluation.plan_stages(experiment.source, experiment.method, stages_by_name, experiment.seed)
    return Trial(number, point.values, experiment, stages_by_name["episodes"], target_stages, source.evictable)


def list_user_modules(experiments: Sequence[Experiment], base_directory: Path) -> list[Path]:
    """Return the user's modules in `base_directory` that a cluster's workers need to run `experiments`."""
    sections = [section for experiment in experiments for section in (experiment.source, experiment.method)]
    paths = set[Path]()
    for settings in {repr(section): section for section in sections}.values():
        paths.update(catalog.DEFINITIONS[catalog.get_kind(settings)].list_user_modules(settings, base_directory))
    return sorted(paths)
