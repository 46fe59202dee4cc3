"""Run a plan: build the missing stages of its trials, and publish the run. The caller supplies backend and report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sensorimotor.experiment import garbage_collection, publish
from sensorimotor.experiment.planning import Plan
from sensorimotor.experiment.search import SearchAlgorithms, SearchTracker
from sensorimotor.experiment.search_plan import UnknownMetricError
from sensorimotor.experiment.tracker import TrialTracker
from sensorimotor.experiment.trial import Trial
from sensorimotor.runs.tensorboard_logger import TensorBoardLogger
from sensorimotor.store.engine import Engine, LocalEngine
from sensorimotor.store.failures import is_keyboard_interrupt
from sensorimotor.store.files import StoragePath, StoreError
from sensorimotor.store.lease import LEASE_TIMEOUT_SECONDS, Lease, acquire_lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import build_missing_stages
from sensorimotor.store.validation import ValidationRequest
from sensorimotor_actors.errors import InputError


def run_plan(
    plan: Plan,
    build_trials: Callable[[TrialTracker], None],
    write_report: publish.ReportWriter,
    algorithms: SearchAlgorithms,
    progress: Progress,
) -> StoragePath:
    """Build and publish `plan`, and return the run's directory. If its only trial fails, raise that trial's error."""
    leased_paths = [stage.path for stage in plan.stages]
    with acquire_lease(plan.store, leased_paths) as lease:
        _check_disk_space(plan)
        if plan.force:
            _check_exclusive_use(plan, lease)
        run_directory = publish.write_initial_manifest(plan)
        if plan.force:
            for stage in reversed(plan.stages):  # If this is interrupted, no stage outlives one of its inputs.
                garbage_collection.delete_stage(plan.store / stage.path)
        tracker: TrialTracker
        if plan.search:
            tracker = SearchTracker(plan, lease, progress, run_directory, algorithms, leased_paths)
        else:
            tracker = TrialTracker(plan, lease, TensorBoardLogger(run_directory), progress)
        try:
            if tracker.trial_count:
                build_trials(tracker)
            else:
                progress.log_message("every stage is cached")
            _raise_shared_error(tracker)
        except UnknownMetricError:
            publish.delete_unpublished_run(run_directory)
            raise
        except InputError:
            publish.delete_unstarted_run(run_directory, plan)
            raise
        report_progress = Progress(quiet=progress.quiet or bool(tracker.errors))
        publish.publish_run(run_directory, plan, tracker.errors, lease, write_report, report_progress)
    if len(plan.trials) == 1 and tracker.errors:
        raise tracker.errors[0]
    return run_directory


def _raise_shared_error(tracker: TrialTracker) -> None:
    """Raise the first error if every trial failed on invalid input or on the store, which leaves nothing to report."""
    errors = list(tracker.errors.values())
    if len(errors) == len(tracker.plan.trials) and all(isinstance(error, InputError | StoreError) for error in errors):
        raise errors[0]


def _check_disk_space(plan: Plan) -> None:
    free_bytes = plan.get_free_disk_bytes()
    if free_bytes is None:
        return
    required_bytes = plan.estimate_disk_bytes()
    if required_bytes > free_bytes:
        raise InputError(
            f"the run needs about {required_bytes / 1e9:,.2f} GB in {plan.store}, whose disk has "
            f"{free_bytes / 1e9:,.2f} GB free; use another --store, run `sensorimotor clean`, or reduce source.steps"
        )


def _check_exclusive_use(plan: Plan, lease: Lease) -> None:
    """Raise InputError if a job other than that of `lease` is using a stage that `plan` would delete."""
    shared_paths = lease.list_stages_of_other_jobs().intersection(stage.path for stage in plan.stages)
    if shared_paths:
        raise InputError(
            f"--force cannot rebuild {min(shared_paths)}, because another job is using it. Wait for that job to end; "
            f"a killed job counts as running for {LEASE_TIMEOUT_SECONDS // 60} minutes."
        )


def build_sequentially(tracker: TrialTracker, engine: Engine) -> None:
    """Build the trials of `tracker` one after another on `engine`. Only a StoreError or Ctrl-C stops the loop."""
    while ready_trials := tracker.take_ready_trials(free_worker_count=1):
        for trial in ready_trials:
            tracker.record_result(trial, _build_trial(trial, tracker, engine))


def _build_trial(trial: Trial, tracker: TrialTracker, engine: Engine) -> Exception | None:
    """Build the stages of `trial`, and return the exception that ended it, if any."""
    progress = replace(tracker.progress, on_metrics=partial(tracker.logger.log_status, trial.number))
    metric_name = tracker.get_validation_metric(trial)
    if metric_name and isinstance(engine, LocalEngine):  # Ray Train's workers cannot call back into this process.
        engine = replace(engine, validation=ValidationRequest(metric_name, partial(tracker.record_validation, trial)))
    try:
        build_missing_stages(trial.target_stages, tracker.lease, engine, progress)
    except StoreError:
        raise
    except Exception as error:
        if is_keyboard_interrupt(error):
            raise KeyboardInterrupt from None
        return error
    return None
