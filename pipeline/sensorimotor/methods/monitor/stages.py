"""The stages of the `monitor` method: `cameras` for a backbone, `model`, `analysis` and, for a recording, `review`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sensorimotor.datasets.episode_dataset import EpisodeDataset, index_episodes
from sensorimotor.methods.monitor.camera.stages import plan_camera_fitting
from sensorimotor.methods.monitor.metric_definitions import MONITOR_METRICS
from sensorimotor.methods.monitor.scoring.stages import ANALYSIS_VERSION, plan_review_stage, write_scores
from sensorimotor.methods.monitor.settings import MonitorSettings
from sensorimotor.runs.records import MethodDefinition, ReportSection, get_base_directory
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps

if TYPE_CHECKING:
    from sensorimotor.methods.monitor import findings, fitting, trained
else:
    findings = import_lazily("sensorimotor.methods.monitor.findings")
    fitting = import_lazily("sensorimotor.methods.monitor.fitting")
    trained = import_lazily("sensorimotor.methods.monitor.trained")

MODEL_BYTES = 10_000_000
ANNOTATION_BYTES_PER_STEP = 20


def _plan_stages(method: MonitorSettings, base_directory: Path, steps: PlannedSteps, seed: int) -> list[Stage]:
    concept_count = None if method.concepts == "auto" else method.concepts
    build_model = partial(
        _build_model, concept_count=concept_count, false_alarm_rate=method.false_alarm_rate, seed=seed
    )
    camera_inputs = plan_camera_fitting(steps, method.backbone, base_directory, method.max_frames, seed)
    model = Stage("model", 1, build_model, {"episodes": steps.stage, **camera_inputs}, output_bytes=MODEL_BYTES)
    analysis = Stage(
        "analysis",
        ANALYSIS_VERSION,
        partial(_build_analysis),
        {"episodes": steps.stage, "model": model, **camera_inputs},
        output_bytes=MODEL_BYTES + ANNOTATION_BYTES_PER_STEP * steps.step_count,
    )
    return [model, analysis, *plan_review_stage(steps, analysis, trained.load_monitor)]


def _build_model(
    context: StageContext,
    episodes: StageOutput,
    concept_count: int | None,
    false_alarm_rate: float,
    seed: int,
    cameras: StageOutput | None = None,
) -> StageResult:
    fit = partial(
        fitting.write_monitor, context.output_directory, episodes, cameras, concept_count, false_alarm_rate, seed
    )
    return StageResult(context.engine.call(fit))


def _build_analysis(
    context: StageContext, episodes: StageOutput, model: StageOutput, cameras: StageOutput | None = None
) -> StageResult:
    """Score the training steps. The stage keeps a copy of the model, as the `analysis` of every method does."""
    dataset = EpisodeDataset(episodes, context.engine.call(partial(index_episodes, episodes)), cameras=cameras)
    model_file = context.output_directory.write_data_file("model", "pt", model.read_bytes("model"))
    return StageResult([model_file, *write_scores(context, dataset, model, trained.load_monitor, is_training=True)])


REPORT_SECTION = ReportSection(
    list_findings=findings.list_log_findings,
    trend_metrics=["flagged_share", "anomalous_episodes"],
    metrics=MONITOR_METRICS,
)
MONITOR = MethodDefinition(
    MonitorSettings, _plan_stages, "analysis", trained.load_monitor, REPORT_SECTION, inspect_inputs=get_base_directory
)
