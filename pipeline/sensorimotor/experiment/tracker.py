"""Hand a plan's trials to a backend, and record how each one ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sensorimotor.experiment import garbage_collection, publish
from sensorimotor.experiment.planning import Plan, list_user_modules
from sensorimotor.experiment.trial import Trial
from sensorimotor.runs.stored import flatten_settings
from sensorimotor.runs.tensorboard_logger import TensorBoardLogger
from sensorimotor.store.lease import Lease
from sensorimotor.store.progress import Progress, ProgressTask, TaskStatus
from sensorimotor.store.stage import Stage, find_missing_stages
from sensorimotor.store.validation import ValidationResult


class TrialStoppedError(Exception):
    """The search has stopped a trial, because its validation result is poor."""


class TrialTracker:
    """The `trials` of a plan that have missing stages, and the `errors` of those that fail, by trial number."""

    def __init__(self, plan: Plan, lease: Lease, logger: TensorBoardLogger, progress: Progress) -> None:
        self.plan = plan
        self.lease = lease
        self.logger = logger
        self.progress = progress
        self.trials = [trial for trial in plan.trials if self._needs_building(trial)]
        self.errors: dict[int, Exception] = {}
        self._unfinished_trials = {trial.number: trial for trial in self.trials}
        self._queued_trials = list(self.trials)
        self._evictable_paths = self._find_evictable_paths()
        self._task = ProgressTask(lambda _: None)

    @property
    def trial_count(self) -> int:
        """The number of trials to build, including those that are not yet known."""
        return len(self.trials)

    @property
    def has_queued_trials(self) -> bool:
        """Whether `take_ready_trials` may still return a trial."""
        return bool(self._queued_trials)

    def get_max_concurrency(self) -> int:
        """Return the largest number of trials that should run at the same time."""
        return self.trial_count

    def take_ready_trials(self, free_worker_count: int) -> list[Trial]:
        """Remove and return the queued trials that may start. A search limits them to `free_worker_count`."""
        ready_trials = self._queued_trials
        self._queued_trials = []
        return ready_trials

    def get_validation_metric(self, trial: Trial) -> str | None:
        """Return the metric that `trial` should report during training, or None if it is never stopped early."""
        return None

    def record_validation(self, trial: Trial, result: ValidationResult) -> None:
        """Record the validation `result` of `trial`, and raise TrialStoppedError if its training should end."""

    def list_user_modules(self) -> list[Path]:
        """Return the user's modules that a cluster's workers need to build the trials."""
        return list_user_modules([trial.experiment for trial in self.trials], self.plan.base_directory)

    def list_expected_stages(self) -> list[Stage]:
        """Return stages that are representative of the remaining work, for choosing each trial's resources."""
        return self.plan.find_missing_stages()

    def list_unfinished_trials(self) -> list[Trial]:
        """Return the trials for which `record_result` has not been called."""
        return list(self._unfinished_trials.values())

    @contextmanager
    def track_progress(self) -> Iterator[None]:
        """Display the number of finished trials for the duration of the block."""
        with self.progress.track_task("trials") as self._task:
            self._task.report_status(TaskStatus(0, self.trial_count))
            yield

    def record_result(self, trial: Trial, error: Exception | None) -> None:
        """Record that `trial` failed with `error`, or that it succeeded if `error` is None."""
        if error:
            self.errors[trial.number] = error
        elif trial.point:
            metrics = publish.read_trial_metrics(self.lease.store, trial.target_stages)
            self.logger.log_results(trial.number, flatten_settings(trial.point), metrics)
        self._close_trial(trial)

    def _close_trial(self, trial: Trial) -> None:
        """Count `trial` as finished, and delete its steps if the plan evicts them and no other trial needs them."""
        del self._unfinished_trials[trial.number]
        is_evictable = trial.evictable and trial.episodes.path in self._evictable_paths
        if is_evictable and trial.number not in self.errors and not self._needs_steps(trial.episodes.path):
            garbage_collection.evict_stage(self.lease, trial.episodes.path)
        self.logger.close_trial(trial.number)
        self._task.report_status(TaskStatus(len(self.trials) - len(self._unfinished_trials), self.trial_count))

    def _needs_building(self, trial: Trial) -> bool:
        return bool(find_missing_stages(self.plan.store, trial.target_stages))

    def _needs_steps(self, path: str) -> bool:
        """Return whether a trial that has not finished reads the `episodes` stage at `path`."""
        return any(trial.episodes.path == path for trial in self._unfinished_trials.values())

    def _find_evictable_paths(self) -> set[str]:
        """Return the missing stages if the plan evicts steps. Steps that are already in the store are not evicted."""
        return {stage.path for stage in self.plan.find_missing_stages()} if self.plan.evicts_steps else set()
