"""Run the trials of a sweep or a search on Ray Tune. Each uses one CPU and the local engine, to avoid fixed costs."""

import io
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler

from sensorimotor.cluster import workarounds
from sensorimotor.cluster.capacity import ClusterCapacity, WorkerResources
from sensorimotor.cluster.remote import get_node_id, run_task
from sensorimotor.experiment.publish import read_trial_metrics
from sensorimotor.experiment.tracker import TrialStoppedError, TrialTracker
from sensorimotor.experiment.trial import Trial
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.failures import USER_FACING_ERRORS
from sensorimotor.store.lease import Lease
from sensorimotor.store.progress import Progress, TaskStatus
from sensorimotor.store.stage import Stage, build_missing_stages, find_missing_stages
from sensorimotor.store.validation import ValidationRequest, ValidationResult
from sensorimotor_actors.errors import MAX_WORKER_RESTARTS, create_worker_crash_error


@dataclass(frozen=True)
class _TrialWork:
    """The `stages` of a trial in build order, and the metric that it reports during training, if any."""

    stages: list[Stage] = field(repr=False)
    validation_metric: str | None = None


class SharedStageSearcher(tune.search.Searcher):
    """Starts a trial only when no running trial is still building a stage that it needs, so each stage is built once.

    Trials with the same episodes are scheduled consecutively, so that those episodes can be evicted early.
    """

    def __init__(self, tracker: TrialTracker, max_concurrency: int) -> None:
        super().__init__(metric="trial", mode="max")
        self._tracker = tracker
        self._max_concurrency = max_concurrency
        self._pending_trials: list[Trial] = []
        self._running_trials: dict[str, Trial] = {}
        self._required_paths: dict[int, set[str]] = {}
        self._stop_errors: dict[str, TrialStoppedError] = {}
        self._deferred_error: Exception | None = None

    def _find_missing_paths(self, trial: Trial) -> set[str]:
        return {stage.path for stage in find_missing_stages(self._tracker.lease.store, trial.target_stages)}

    def suggest(self, trial_id: str) -> Any:
        """Return the config of the next trial that can start, None if none can start yet, or FINISHED."""
        free_worker_count = self._max_concurrency - len(self._running_trials)
        ready_trials = self._tracker.take_ready_trials(free_worker_count - len(self._pending_trials))
        self._pending_trials += sorted(ready_trials, key=lambda trial: trial.episodes.path)
        self._required_paths |= {trial.number: self._find_missing_paths(trial) for trial in ready_trials}
        if not self._pending_trials:
            return None if self._tracker.has_queued_trials else self.FINISHED
        if free_worker_count <= 0:
            return None
        claimed_paths = set[str]().union(*map(self._find_missing_paths, self._running_trials.values()))
        for index, trial in enumerate(self._pending_trials):
            if not self._required_paths[trial.number] & claimed_paths:
                self._running_trials[trial_id] = self._pending_trials.pop(index)
                return self._create_config(trial)
        return None

    def _create_config(self, trial: Trial) -> dict[str, Any]:
        """Return Tune's config for `trial`. It includes a search's work, which is not known when Tune starts."""
        config = {"trial": trial.number, **trial.point}
        if self._tracker.plan.search:
            stages = _sort_shared_stages_first(self._tracker.list_unfinished_trials())[trial.number]
            config["work"] = _TrialWork(stages, self._tracker.get_validation_metric(trial))
        return config

    def on_trial_result(self, trial_id: str, result: dict) -> None:
        if "stage" in result:
            self._tracker.logger.log_status(self._running_trials[trial_id].number, result["stage"], result["status"])

    def should_stop_trial(self, trial_id: str, result: ValidationResult) -> bool:
        """Record the validation `result` of the trial `trial_id`, and return whether the search stops that trial."""
        with self._defer_errors():
            try:
                self._tracker.record_validation(self._running_trials[trial_id], result)
            except TrialStoppedError as error:
                self._stop_errors[trial_id] = error
        return trial_id in self._stop_errors

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        trial = self._running_trials.pop(trial_id)
        trial_error: Exception | None
        if trial_id in self._stop_errors:
            trial_error = self._stop_errors.pop(trial_id)
        elif error or not result:
            trial_error = create_worker_crash_error(f"trial {trial.number} {trial.point}", "its process exited")
        else:
            trial_error = result["errors"][0] if result["errors"] else None
        with self._defer_errors():
            self._tracker.record_result(trial, trial_error)

    @contextmanager
    def _defer_errors(self) -> Iterator[None]:
        """Keep a user-facing error for `raise_deferred_error`, because Tune would replace it with a TuneError."""
        try:
            yield
        except USER_FACING_ERRORS as error:
            self._deferred_error = self._deferred_error or error

    def raise_deferred_error(self) -> None:
        """Raise the first error that the tracker raised while it recorded a result, if there was one."""
        if self._deferred_error:
            raise self._deferred_error

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, because a rerun finds the finished stages in the store."""

    def __getstate__(self) -> dict[str, Any]:
        """Return no state. Tune pickles its searcher, and this one holds open files."""
        return {}


class _ValidationScheduler(FIFOScheduler):
    """Stops a trial when `searcher` rejects its validation result."""

    def __init__(self, searcher: SharedStageSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        should_stop = "validation" in result and self._searcher.should_stop_trial(trial.trial_id, result["validation"])
        return self.STOP if should_stop else self.CONTINUE


class _AbortCallback(tune.Callback):
    """Ends the job when `searcher` has an error, or when the cluster has had no node for a trial for the timeout."""

    def __init__(self, searcher: SharedStageSearcher, capacity: ClusterCapacity, resources: WorkerResources) -> None:
        self._searcher = searcher
        self._capacity = capacity
        self._resources = resources

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._searcher.raise_deferred_error()
        self._capacity.check_availability(self._resources)


def run_trials(tracker: TrialTracker, capacity: ClusterCapacity) -> None:
    """Run the trials of `tracker` concurrently within `capacity`, and record the result of each."""
    resources = capacity.get_trial_resources(tracker.list_expected_stages())
    concurrency = min(tracker.get_max_concurrency(), capacity.get_max_workers(resources))
    capacity.wait_for_workers(resources, concurrency)
    stages_by_trial = {} if tracker.plan.search else _sort_shared_stages_first(tracker.trials)
    trainable = tune.with_resources(
        tune.with_parameters(_run_trial, stages_by_trial=stages_by_trial, lease=tracker.lease, gpu=resources.gpu),
        tune.PlacementGroupFactory([resources.bundle], bundle_label_selector=resources.bundle_label_selector),
    )
    searcher = SharedStageSearcher(tracker, concurrency)
    tune_config = tune.TuneConfig(
        search_alg=searcher,
        scheduler=_ValidationScheduler(searcher),
        num_samples=tracker.trial_count,
        reuse_actors=True,
        trial_dirname_creator=str,
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        workarounds.allow_pending_trials(concurrency),
        workarounds.suppress_ray_logging(),
        redirect_stdout(io.StringIO()),
    ):
        run_config = tune.RunConfig(
            name="sweep",
            storage_path=directory,
            verbose=0,
            failure_config=tune.FailureConfig(MAX_WORKER_RESTARTS),
            callbacks=[_AbortCallback(searcher, capacity, resources)],
        )
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
    searcher.raise_deferred_error()


def _sort_shared_stages_first(trials: Sequence[Trial]) -> dict[int, list[Stage]]:
    """Return the target stages of `trials` by trial number, starting with those that the most trials need."""
    trial_counts = Counter(stage.path for trial in trials for stage in trial.target_stages)
    return {trial.number: sorted(trial.target_stages, key=lambda stage: -trial_counts[stage.path]) for trial in trials}


def _run_trial(
    config: dict[str, Any], stages_by_trial: Mapping[int, list[Stage]], lease: Lease, gpu: bool
) -> dict[str, Any]:
    """Build the stages of the trial `config["trial"]`, and return its final result for Tune.

    The final metrics are nested under `metrics`, because a user's method may choose a name that Tune reserves.
    """
    number = config["trial"]
    work = config.get("work") or _TrialWork(stages_by_trial[number])

    def report_metrics(stage_name: str, status: TaskStatus) -> None:
        tune.report({"trial": number, "stage": stage_name, "status": status, **status.metrics})

    def report_validation(result: ValidationResult) -> None:
        tune.report({"trial": number, "validation": result})  # If the scheduler stops the trial, this does not return.

    validation = ValidationRequest(work.validation_metric, report_validation) if work.validation_metric else None
    engine = LocalEngine("cuda" if gpu else "cpu", get_node_id(), validation=validation)
    progress = Progress(quiet=True, on_metrics=report_metrics)
    outcome = run_task(lease, partial(build_missing_stages, work.stages, lease, engine, progress))
    if outcome.error:
        return {"trial": number, "errors": [outcome.error]}
    return {"trial": number, "errors": [], "metrics": read_trial_metrics(lease.store, work.stages)}
