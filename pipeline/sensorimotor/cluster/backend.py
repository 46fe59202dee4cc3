"""Select where a run's trials are built: in this process, on Ray one after another, or concurrently on Ray Tune."""

from contextlib import closing
from pathlib import Path

from sensorimotor.cluster.session import connect_to_ray, is_embedded, is_inside_job, is_ray_initialized
from sensorimotor.experiment.planning import Plan
from sensorimotor.experiment.runner import build_sequentially
from sensorimotor.experiment.tracker import TrialTracker
from sensorimotor.store.engine import LocalEngine
from sensorimotor_actors.errors import InputError, WorkerError


def check_backend(plan: Plan, address: str | None) -> None:
    """Raise InputError if the store or the engine of `plan` is unusable with the cluster `address` or in a Ray job."""
    if is_inside_job() and "runtime_resources" in Path(plan.store.location).parts:
        raise InputError(
            f"the store {plan.store} is in the job's temporary directory and would be lost; pass a shared --store"
        )
    if plan.compute.engine == "local" and (address or is_inside_job()):
        raise InputError("compute.engine is local, which cannot use a cluster; set it to auto, or omit --address")


def uses_ray(plan: Plan, address: str | None) -> bool:
    """Return whether `plan` runs on Ray, given the cluster `address`, if any."""
    if plan.compute.engine == "auto":
        return bool(address) or is_inside_job() or is_ray_initialized() or plan.is_worth_parallelizing()
    return plan.compute.engine == "ray"


def build_trials(tracker: TrialTracker, address: str | None) -> None:
    """Build the trials of `tracker`, on the cluster `address` if one is given, and record the result of each."""
    if uses_ray(tracker.plan, address):
        _build_on_ray(tracker, address)
    else:
        build_sequentially(tracker, LocalEngine("cuda" if tracker.plan.compute.gpu else "cpu"))


def _build_on_ray(tracker: TrialTracker, address: str | None) -> None:
    compute = tracker.plan.compute
    with connect_to_ray(address, cpus=None, modules=tracker.list_user_modules()):
        # Ray reads some environment variables when it is imported, and `connect_to_ray` sets them.
        from sensorimotor.cluster.capacity import ClusterCapacity
        from sensorimotor.cluster.engine import RayEngine

        capacity = ClusterCapacity(compute, is_embedded(), tracker.progress.log_message)
        if (tracker.trial_count == 1 and not tracker.plan.search) or not compute.parallel_trials:
            with closing(RayEngine(capacity, tracker.lease)) as engine:
                build_sequentially(tracker, engine)
            return
        from sensorimotor.cluster.tune import run_trials

        with tracker.track_progress():
            run_trials(tracker, capacity)
        for trial in tracker.list_unfinished_trials():
            tracker.record_result(trial, WorkerError("Ray Tune stopped before this trial finished"))
