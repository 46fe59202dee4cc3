"""The PGA's stages: `start`, `split`, `model`, `clone`, `analysis` and `review`. Only their workers import torch."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.methods.monitor.camera.stages import plan_camera_fitting
from sensorimotor.methods.monitor.scoring.stages import ANALYSIS_VERSION, plan_review_stage, write_scores
from sensorimotor.methods.pga.metric_definitions import PGA_METRICS
from sensorimotor.methods.pga.settings import ModelSettings, PgaSettings, supports_history
from sensorimotor.runs.records import MethodDefinition, ReportSection
from sensorimotor.store.code_hashing import inspect_user_code
from sensorimotor.store.files import StoragePath, compute_digest
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps
from sensorimotor.store.user_code import UserCode, find_user_modules
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

if TYPE_CHECKING:
    from sensorimotor.datasets import splitting
    from sensorimotor.methods.pga import figures, findings, trained, training_loop
    from sensorimotor.methods.pga.metrics import analysis
    from sensorimotor.methods.pga.training import warm_start
else:
    analysis = import_lazily("sensorimotor.methods.pga.metrics.analysis")
    figures = import_lazily("sensorimotor.methods.pga.figures")
    findings = import_lazily("sensorimotor.methods.pga.findings")
    training_loop = import_lazily("sensorimotor.methods.pga.training_loop")
    splitting = import_lazily("sensorimotor.datasets.splitting")
    trained = import_lazily("sensorimotor.methods.pga.trained")
    warm_start = import_lazily("sensorimotor.methods.pga.training.warm_start")

BEHAVIOR_CLONING_SETTINGS = {
    *("hidden", "encoder", "control_modes", "control_weight", "blanking", "hidden_actions", "mirror"),
    *("updates", "patience", "batch", "micro_batches", "window", "optimiser", "learning_rate"),
}
SECONDS_PER_STEP = 5e-4
"""The approximate CPU time that a micro-batch takes for each step of its window."""
SECONDS_PER_VALUE = 2.5e-8
"""The approximate CPU time that training takes for each value of an observation."""


@dataclass(frozen=True)
class ResolvedInputs:
    """What `start_from` and `encoder` reference, and the `method` settings with the starting model's architecture."""

    method: PgaSettings
    start_model: bytes | None
    encoder_code: UserCode | None
    base_directory: Path


def plan_model(
    method: PgaSettings,
    steps: PlannedSteps,
    seed: int,
    start_model: bytes | None = None,
    encoder_code: UserCode | None = None,
) -> Stage:
    """Return the stage that trains a PGA on `steps`, starting from the model file `start_model` if there is one."""
    if steps.max_episode_steps is not None and steps.max_episode_steps < method.window:
        raise InputError(
            f"source.episode_steps is {steps.max_episode_steps}, which is too few for method.window {method.window}. "
            "Raise the former or lower the latter."
        )
    method = _reset_inapplicable_settings(method, steps.spec)
    inputs = {"episodes": steps.stage}
    if start_model:
        copy_model = partial(_build_start, model_digest=compute_digest(start_model))
        inputs["start"] = Stage("start", 1, copy_model, unhashed_arguments={"model": start_model})
    split = Stage("split", 4, partial(_build_split, held_out_fraction=method.held_out, seed=seed), inputs)
    return Stage(
        "model",
        4,
        partial(_build_model, settings=method.model, seed=seed, encoder_code=encoder_code),
        inputs | {"split": split},
        output_bytes=20_000_000,
        parallel_seconds=_estimate_training_seconds(method, steps.spec) if method.micro_batches > 1 else 0,
        uses_gpu=True,
    )


def _resolve_inputs(method: PgaSettings, base_directory: Path, store: StoragePath) -> ResolvedInputs:
    start_model = None
    if method.start_from:
        start_model, method = warm_start.load_warm_start(method, base_directory, store)
    encoder_code = inspect_user_code(method.encoder, base_directory, "method.encoder") if method.encoder else None
    return ResolvedInputs(method, start_model, encoder_code, base_directory)


def _list_user_modules(method: PgaSettings, base_directory: Path) -> list[Path]:
    return find_user_modules([method.encoder] if method.encoder else [], base_directory)


def _plan_stages(_: PgaSettings, resolved: ResolvedInputs, steps: PlannedSteps, seed: int) -> list[Stage]:
    """Return the training stages, the `analysis` stage and, for a recording, the `review` stage."""
    method = _reset_inapplicable_settings(resolved.method, steps.spec)
    model = plan_model(method, steps, seed, resolved.start_model, resolved.encoder_code)
    data_stages = {name: model.inputs[name] for name in ("episodes", "split")}
    training_stages = {"model": model}
    if steps.spec.action.names and not steps.has_random_actions:
        settings = ModelSettings(**method.model_dump(include=BEHAVIOR_CLONING_SETTINGS))
        parameters: dict[str, Any] = {"settings": settings, "seed": seed, "encoder_code": resolved.encoder_code}
        training_stages["clone"] = Stage(
            "clone",
            4,
            partial(_build_behavior_cloning, **parameters),
            data_stages,
            output_bytes=5_000_000,
            parallel_seconds=_estimate_training_seconds(method, steps.spec) / 2,
            precompute=partial(training_loop.fit_behavior_cloning, **parameters) if method.micro_batches == 1 else None,
            uses_gpu=True,
        )
    concept_count = None if method.concepts == "auto" else method.concepts
    camera_inputs = plan_camera_fitting(steps, method.backbone, resolved.base_directory, method.max_frames, seed)
    analysis_stage = Stage(
        "analysis",
        ANALYSIS_VERSION,
        partial(_build_analysis, concept_count=concept_count, false_alarm_rate=method.false_alarm_rate, seed=seed),
        data_stages | training_stages | camera_inputs,
        output_bytes=4_000_000 + 10 * method.latent * steps.step_count,
        uses_gpu=steps.spec.has_images,
    )
    return [*training_stages.values(), analysis_stage, *plan_review_stage(steps, analysis_stage, trained.load_pga)]


def _reset_inapplicable_settings(method: PgaSettings, spec: Spec) -> PgaSettings:
    """Return `method` with the defaults of the settings that have no effect, so that they do not change cache keys."""
    has_actions = bool(spec.action.names)
    is_applicable = {
        "held_out": spec.first_test_episode is None,
        "history": supports_history(method, spec),
        "mirror": spec.action.mirror is not None,
        "vision": spec.has_images and "senses" in (method.error, method.s_input),
        "observe": method.error == "senses",
        "error_clip": method.error == "senses",
        "feature_weight": method.error == "features",
        "hidden_actions": has_actions,
        "image_weight": spec.has_images,
        "vector_weight": any(sense.kind != "image" for sense in spec.senses),
        "control_modes": has_actions and spec.action.kind == "continuous",
        "control_weight": has_actions,
    }
    return method.with_defaults(name for name in is_applicable if not is_applicable[name])


def _estimate_training_seconds(settings: ModelSettings, spec: Spec) -> float:
    values_per_step = settings.batch * sum(math.prod(sense.shape) for sense in spec.senses)
    seconds_per_step = SECONDS_PER_STEP * settings.micro_batches + SECONDS_PER_VALUE * values_per_step
    return settings.updates * settings.window * seconds_per_step


def _build_start(context: StageContext, model_digest: str, model: bytes) -> StageResult:
    """Store the file `model`. `model_digest` only puts that file into the stage's key."""
    return StageResult([context.output_directory.write_data_file("model", "pt", model)])


def _build_split(
    context: StageContext, episodes: StageOutput, held_out_fraction: float, seed: int, start: StageOutput | None = None
) -> StageResult:
    arguments = (context.output_directory, episodes, held_out_fraction, seed)
    if start:
        return context.engine.call(partial(warm_start.write_split_for_model, *arguments, start))
    return context.engine.call(partial(splitting.write_split, *arguments))


def _build_model(
    context: StageContext,
    episodes: StageOutput,
    split: StageOutput,
    settings: ModelSettings,
    seed: int,
    encoder_code: UserCode | None,
    start: StageOutput | None = None,
) -> StageResult:
    directory = context.output_directory
    fit = partial(training_loop.fit_pga, directory, episodes, split, settings, seed, start, encoder_code=encoder_code)
    context.engine.train(fit, settings.micro_batches, context.task.report_status)
    return _finish_training(directory)


def _build_behavior_cloning(
    context: StageContext,
    episodes: StageOutput,
    split: StageOutput,
    settings: ModelSettings,
    seed: int,
    encoder_code: UserCode | None,
) -> StageResult:
    """Train the baseline on one worker, unless an idle worker has done so while another trained the PGA."""
    directory = context.output_directory
    fit = partial(training_loop.fit_behavior_cloning, directory, episodes, split, settings, seed, encoder_code)
    context.engine.call_on_device(fit)
    return _finish_training(directory)


def _finish_training(directory: StoragePath) -> StageResult:
    """Delete the checkpoints in `directory`, and return its other files."""
    files_by_stem = directory.list_data_files()
    for file_name in directory.list_file_sizes():
        if file_name.startswith("checkpoint-"):
            directory.delete_file(file_name)
    return StageResult([file for stem, file in files_by_stem.items() if stem in ("weights", "training")])


def _build_analysis(
    context: StageContext,
    episodes: StageOutput,
    split: StageOutput,
    model: StageOutput,
    concept_count: int | None,
    false_alarm_rate: float,
    seed: int,
    clone: StageOutput | None = None,
    cameras: StageOutput | None = None,
) -> StageResult:
    """Fit the monitor and compute the metrics on one worker, and then score every step on all workers."""
    directory = context.output_directory
    dataset = replace(EpisodeDataset.from_split(episodes, split), cameras=cameras)
    analyze = partial(analysis.write_analysis, directory, dataset, model, clone, concept_count, false_alarm_rate, seed)
    # Without images, inference is a long sequence of tiny operations, which gains nothing from a GPU.
    files = context.engine.call_on_device(analyze) if dataset.spec.has_images else context.engine.call(analyze)
    score_files = write_scores(context, dataset, StageOutput(directory, files, {}), trained.load_pga, is_training=True)
    return StageResult([*files, *score_files])


TREND_METRICS = ("control_error", "lead_steps", "control_tau", "anticipation_r2")
PGA = MethodDefinition(
    settings_class=PgaSettings,
    plan_stages=_plan_stages,
    model_stage="analysis",
    load_model=trained.load_pga,
    report_section=ReportSection(findings.list_findings, figures.draw_figures, TREND_METRICS, PGA_METRICS),
    inspect_inputs=_resolve_inputs,
    list_user_modules=_list_user_modules,
)
