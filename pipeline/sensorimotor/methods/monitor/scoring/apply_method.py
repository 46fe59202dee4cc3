"""The `apply` method: a run that scores a recording with the model of another run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensorimotor.datasets.episode_dataset import EpisodeDataset, index_episodes
from sensorimotor.methods.monitor.camera.stages import plan_camera_scoring
from sensorimotor.methods.monitor.scoring.stages import ANALYSIS_VERSION, plan_review_stage, write_scores
from sensorimotor.methods.monitor.settings import ApplySettings
from sensorimotor.runs.records import MethodDefinition, ReportSection
from sensorimotor.runs.stored import StoredRun, find_run
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import StoragePath, compute_digest
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps
from sensorimotor.store.user_code import load_with_search_path
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

if TYPE_CHECKING:
    from sensorimotor.methods.monitor.camera.model import CameraModel
    from sensorimotor.methods.monitor.scoring.shard_scoring import ModelLoader

SECONDS_PER_STEP = 5e-5
STEPS_PER_FRAME = 50
"""A recording's step count is estimated from its size, and a frame takes the bytes of about this many numeric rows."""


@dataclass(frozen=True)
class StoredModel:
    """The model file `data` of one trial of a stored run."""

    run: StoredRun
    trial: int
    data: bytes


@dataclass(frozen=True)
class _AppliedModel:
    """The `stored` model with the requested false-alarm rate, its `spec`, and the function that `load`s its file."""

    stored: StoredModel
    spec: Spec
    cameras: CameraModel | None
    load: ModelLoader


def find_stored_model(store: StoragePath, run_name: str | None, trial: int | None) -> StoredModel:
    """Return the model of the run `run_name` or, with no name, of the latest run that trained a monitor or a PGA."""
    run = find_run(store, run_name, preferred_stages={"model", "analysis"})
    trial = run.select_trial(trial)
    if "analysis" not in run.trials[trial]["stages"]:
        raise InputError(
            f"the run {run.name} trained neither a monitor nor a PGA, so it cannot be applied or exported; "
            "train one with `sensorimotor run monitor source.path=PATH`"
        )
    return StoredModel(run, trial, run.load_stage_output(trial, "analysis", "model").read_bytes("model"))


def define_apply_method(load_model: ModelLoader, report_section: ReportSection) -> MethodDefinition:
    """Return the definition of `apply`, which opens model files with `load_model` and reports `report_section`."""
    return MethodDefinition(
        settings_class=ApplySettings,
        plan_stages=_plan_stages,
        model_stage="analysis",
        load_model=load_model,
        report_section=report_section,
        inspect_inputs=partial(_load_model, load_model),
        complete_config=_complete_config,
        get_source_options=_get_source_options,
    )


def _load_model(
    load_model: ModelLoader, method: ApplySettings, base_directory: Path, store: StoragePath
) -> _AppliedModel:
    """Return the model that `method` names. Its encoder's module may be in `base_directory`, where `submit` puts it."""
    load_model = partial(load_with_search_path, load_model, str(base_directory))
    stored_model = find_stored_model(store, method.run, method.trial)
    model = load_model(stored_model.data)
    if method.false_alarm_rate is not None:
        stored_model = replace(stored_model, data=model.with_false_alarm_rate(method.false_alarm_rate).to_bytes())
    return _AppliedModel(stored_model, model.spec, model.cameras, load_model)


def _get_source_options(method: ApplySettings, model: _AppliedModel) -> dict[str, Any]:
    """Return the options with which a recording is read into the model's columns."""
    return {"model_spec": model.spec, "by_position": method.by_position or ()}


def _complete_config(config: Mapping[str, Any], method: ApplySettings, store: StoragePath) -> dict[str, Any]:
    """Return `config` with the full name of the model's run, and the settings with which that run read its logs."""
    source = config["source"]
    if source["kind"] != "recording":
        raise InputError(f"source.kind: a model can be applied only to a recording, not to {source['kind']}")
    stored_model = find_stored_model(store, method.run, method.trial)
    training_source = stored_model.run.read_settings(stored_model.trial)["source"]
    inherited_settings = training_source if training_source["kind"] == "recording" else {}
    overridden_lists = [setting for setting in ("observation", "action") if setting in source]
    by_position = overridden_lists if method.by_position is None else method.by_position
    method_config = config["method"] | {"run": stored_model.run.name, "by_position": list(by_position)}
    return {**config, "source": inherited_settings | source, "method": method_config}


def _plan_stages(method: ApplySettings, model: _AppliedModel, steps: PlannedSteps, seed: int) -> list[Stage]:
    stored_model = model.stored
    model_data = stored_model.data
    model_digest = compute_digest(model_data)
    metric_rows = stored_model.run.read_table("metrics").to_pylist()
    inherited_metrics = {
        row["name"]: row["value"]
        for row in metric_rows
        if row["trial"] == stored_model.trial and row["name"] == "learned_little"
    }
    step_count = steps.step_count // STEPS_PER_FRAME if model.spec.has_images else steps.step_count
    analysis = Stage(
        "analysis",
        ANALYSIS_VERSION,
        partial(_build_analysis, model_digest=model_digest, inherited_metrics=inherited_metrics),
        inputs={"episodes": steps.stage, **plan_camera_scoring(steps, model.cameras, model_digest, method.max_frames)},
        unhashed_arguments={"model_data": model_data, "model_spec": model.spec, "load_model": model.load},
        output_bytes=len(model_data) + 100 * step_count,
        parallel_seconds=SECONDS_PER_STEP * step_count if steps.stage.parallel_seconds else 0,
    )
    return [analysis, *plan_review_stage(steps, analysis, model.load, is_training=False)]


def _build_analysis(
    context: StageContext,
    episodes: StageOutput,
    model_digest: str,
    inherited_metrics: dict[str, float],
    model_data: bytes,
    model_spec: Spec,
    load_model: ModelLoader,
    cameras: StageOutput | None = None,
) -> StageResult:
    """Score `episodes`. The stage keeps a copy of the model, so it outlives the run that trained it.

    `model_digest` only puts the model into the stage's key.
    """
    directory = context.output_directory
    dataset = EpisodeDataset(episodes, context.engine.call(partial(index_episodes, episodes)), model_spec, cameras)
    files = [
        directory.write_data_file("model", "pt", model_data),
        directory.write_table("metrics", build_metrics_table(inherited_metrics)),
    ]
    model_output = StageOutput(directory, files, {})
    return StageResult([*files, *write_scores(context, dataset, model_output, load_model, is_training=False)])
