"""Restore a stored run's fitted model and its evicted steps."""

from typing import Any

from sensorimotor.experiment import catalog
from sensorimotor.runs.stored import StoredRun
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.lease import acquire_lease
from sensorimotor.store.progress import Progress
from sensorimotor.store.stage import StageOutput, build_stage
from sensorimotor.store.user_code import load_with_search_path


def resimulate_episodes(run: StoredRun, trial: int) -> StageOutput:
    """Rebuild the `episodes` stage of `trial` from the config of `run`.

    It is written to the path in the run's manifest, which may differ from the key that this release would compute.
    """
    settings = run.read_settings(trial)
    source = catalog.SOURCES[settings["source"]["kind"]]
    stage = source.plan_steps(source.settings_class(**settings["source"]), None, settings["seed"]).stage
    path = run.trials[trial]["stages"]["episodes"]
    with acquire_lease(run.store, [path]) as lease:
        return build_stage(stage, run.store / path, lease, LocalEngine(), Progress())


def load_model(run: StoredRun, trial: int) -> Any:
    """Return the model that `trial` of `run` fitted. A user's module may be beside the experiment file."""
    method = catalog.get_method(run.read_settings(trial)["method"]["kind"])
    data = run.load_stage_output(trial, method.model_stage, "model").read_bytes("model")
    return load_with_search_path(method.load_model, run.manifest.get("origin"), data)
