"""Drive a search: propose points, release their trials, stop the poor ones, and save each event in the manifest.

A point's first seed runs alone and may be stopped early. Its other seeds run only if the first one finishes.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import override

from sensorimotor.experiment import garbage_collection, publish
from sensorimotor.experiment.planning import Plan, list_user_modules
from sensorimotor.experiment.search_plan import UnknownMetricError
from sensorimotor.experiment.search_space import Dimension
from sensorimotor.experiment.tracker import TrialStoppedError, TrialTracker
from sensorimotor.experiment.trial import Trial
from sensorimotor.runs.search_records import Coordinates, SearchPoint, SearchRecord, TrialRecord
from sensorimotor.runs.tensorboard_logger import TensorBoardLogger
from sensorimotor.store.files import StoragePath
from sensorimotor.store.lease import Lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import Stage, find_missing_stages
from sensorimotor.store.validation import ValidationResult

MIN_CONCURRENCY = 4
MIN_SEQUENTIAL_ROUNDS = 4
"""With `compute.workers: auto`, concurrency is limited so that later points can depend on earlier results."""
MAX_UNSCORED_POINTS = 5
"""A search ends after this many points have failed or have lacked the metric, unless some trial has the metric."""


@dataclass(frozen=True)
class SearchAlgorithms:
    """The optimiser and the early stopping rule. Both depend only on the record, so a resumed search needs no more."""

    suggest_coordinates: Callable[[Mapping[str, Dimension], SearchRecord, int], Coordinates]
    """Return the next point, given the dimensions, the record and a random seed."""
    should_stop_trial: Callable[[SearchRecord, SearchPoint, ValidationResult], bool]
    """Return whether the point's validation result is poor, compared with those of the record's other points."""


class SearchTracker(TrialTracker):
    """A tracker that appends trials to `plan` as `algorithms` propose them, and saves them in `run_directory`."""

    def __init__(
        self,
        plan: Plan,
        lease: Lease,
        progress: Progress,
        run_directory: StoragePath,
        algorithms: SearchAlgorithms,
        leased_paths: list[str],
    ) -> None:
        """`leased_paths` is the list that `lease` renews. The stages of new trials are appended to it."""
        assert plan.search
        self._search = plan.search
        self._record = plan.search.record
        self._run_directory = run_directory
        self._algorithms = algorithms
        self._leased_paths = leased_paths
        self._unscored_count = 0
        self._is_exhausted = False
        super().__init__(plan, lease, TensorBoardLogger(run_directory), progress)
        for trial in self.trials:
            self._get_trial_record(trial).status = "unfinished"

    @property
    @override
    def trial_count(self) -> int:
        return len(self.trials) + self._count_remaining_points() * self._search.seed_count

    @property
    @override
    def has_queued_trials(self) -> bool:
        return super().has_queued_trials or self._count_remaining_points() > 0

    @override
    def get_max_concurrency(self) -> int:
        if self.plan.compute.workers != "auto":
            return self.trial_count
        point_count = max(MIN_CONCURRENCY, math.ceil(self._search.settings.trials / MIN_SEQUENTIAL_ROUNDS))
        return min(self.trial_count, point_count)

    @override
    def take_ready_trials(self, free_worker_count: int) -> list[Trial]:
        ready_trials: list[Trial] = []
        while len(ready_trials) < free_worker_count:
            if trial := next(filter(self._is_ready, self._queued_trials), None):
                self._queued_trials.remove(trial)
                ready_trials.append(trial)
            elif self._count_remaining_points():
                self._propose_point()
            else:
                break
        return ready_trials

    @override
    def get_validation_metric(self, trial: Trial) -> str | None:
        # A trial that has a value is only rebuilding a lost stage.
        is_candidate = trial.number == self._get_point(trial).trials[0] and self._get_trial_record(trial).value is None
        return self._record.metric if is_candidate else None

    @override
    def record_validation(self, trial: Trial, result: ValidationResult) -> None:
        point = self._get_point(trial)
        point.validation_results = [earlier for earlier in point.validation_results if earlier.rung < result.rung]
        point.validation_results.append(result)
        if self._algorithms.should_stop_trial(self._record, point, result):
            raise TrialStoppedError(f"its validation {result.name} is {result.value:.4g}")
        self._save_record()

    @override
    def list_user_modules(self) -> list[Path]:
        return list_user_modules([trial.experiment for trial in self._search.boundary_trials], self.plan.base_directory)

    @override
    def list_expected_stages(self) -> list[Stage]:
        return [stage for trial in self._search.boundary_trials for stage in trial.stages]

    @override
    def record_result(self, trial: Trial, error: Exception | None) -> None:
        """Record the outcome of `trial`. Divergence counts as stopping, because a search tries poor settings."""
        record = self._get_trial_record(trial)
        if isinstance(error, TrialStoppedError | FloatingPointError):
            reason = error if isinstance(error, TrialStoppedError) else "its training diverged"
            self.progress.log_message(f"trial {trial.number} was stopped: {reason}")
            self._stop_point(trial)
        elif error:
            record.status = "failed"
            record.value = None
            if trial.number == self._get_point(trial).trials[0]:
                self._unscored_count += 1
            super().record_result(trial, error)
        else:
            record.status = "done"
            record.value = self._read_value(trial)
            super().record_result(trial, None)
        self._save_record()

    def _get_point(self, trial: Trial) -> SearchPoint:
        return self._record.points[trial.number // self._search.seed_count]

    def _get_trial_record(self, trial: Trial) -> TrialRecord:
        return self._get_point(trial).records[trial.number % self._search.seed_count]

    def _has_any_value(self) -> bool:
        return any(record.value is not None for point in self._record.points for record in point.records)

    def _count_remaining_points(self) -> int:
        """Return the number of points that are still to be proposed."""
        if self._is_exhausted or (self._unscored_count >= MAX_UNSCORED_POINTS and not self._has_any_value()):
            return 0
        return max(0, self._search.point_count - len(self._record.points))

    def _is_ready(self, trial: Trial) -> bool:
        first_number = self._get_point(trial).trials[0]
        return trial.number == first_number or first_number not in self._unfinished_trials

    @override
    def _needs_building(self, trial: Trial) -> bool:
        status = self._get_trial_record(trial).status
        return status in ("unfinished", "failed") or (status == "done" and super()._needs_building(trial))

    @override
    def _needs_steps(self, path: str) -> bool:
        varies_source = any(key.startswith("source") for key in self._search.space.dimensions)
        return super()._needs_steps(path) or (not varies_source and self._count_remaining_points() > 0)

    def _propose_point(self) -> None:
        """Add the optimiser's next point to the plan, and queue its trials."""
        dimensions = self._search.space.dimensions
        seed = self._search.create_generator().getrandbits(32)
        trials = self._search.add_point(self._algorithms.suggest_coordinates(dimensions, self._record, seed))
        self._is_exhausted = not trials
        self.plan.trials.extend(trials)
        self.trials += trials
        self._queued_trials += trials
        self._unfinished_trials |= {trial.number: trial for trial in trials}
        self._evictable_paths |= self._find_evictable_paths()
        self._leased_paths += [stage.path for trial in trials for stage in trial.stages]
        self._save_record()

    def _stop_point(self, trial: Trial) -> None:
        """Record `trial` and the queued trials of its point as stopped, and delete the checkpoints of `trial`."""
        point = self._get_point(trial)
        cancelled_trials = [queued for queued in self._queued_trials if queued.number in point.trials]
        self._queued_trials = [queued for queued in self._queued_trials if queued.number not in point.trials]
        for stopped_trial in (trial, *cancelled_trials):
            self._get_trial_record(stopped_trial).status = "stopped"
            self._close_trial(stopped_trial)
        needed_paths = {stage.path for other in self._unfinished_trials.values() for stage in other.stages}
        for stage in find_missing_stages(self.plan.store, trial.target_stages):
            if stage.path not in needed_paths:
                garbage_collection.evict_stage(self.lease, stage.path)

    def _read_value(self, trial: Trial) -> float | None:
        """Return the metric of the finished `trial`, or None if it is undefined for that trial's settings.

        Raise UnknownMetricError if no trial has had it. A declared metric gets further attempts, because it may be
        undefined only at some settings, as R² is for a very high γ.
        """
        metrics = publish.read_trial_metrics(self.plan.store, trial.target_stages)
        name = self._record.metric
        if name in metrics or self._has_any_value():
            return metrics.get(name)
        if trial.number == self._get_point(trial).trials[0]:
            self._unscored_count += 1
        has_further_points = self._count_remaining_points() or len(self._unfinished_trials) > 1
        if name in trial.list_declared_metrics() and has_further_points:
            return None
        raise UnknownMetricError(name, metrics.keys())

    def _save_record(self) -> None:
        publish.update_search_manifest(self._run_directory, self.plan)
