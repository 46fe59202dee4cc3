"""The `scores` stage, which evaluates a fitted model against the gridworld's true objects."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from sensorimotor.evaluation.metric_definitions import GRIDWORLD_METRICS
from sensorimotor.methods.objects.settings import ObjectsSettings, PaperObjectsSettings
from sensorimotor.runs.records import EvaluationDefinition, ReportSection
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor_actors.settings import GridworldSettings, Settings

if TYPE_CHECKING:
    from sensorimotor.evaluation.gridworld import figures, truth
else:
    figures = import_lazily("sensorimotor.evaluation.gridworld.figures")
    truth = import_lazily("sensorimotor.evaluation.gridworld.truth")


def _plan_stages(source: GridworldSettings, method: Settings, stages: Mapping[str, Stage], seed: int) -> list[Stage]:
    """Return the `scores` stage for the `objects` stage in `stages`."""
    build = partial(_build_scores, source=source, seed=seed, is_paper_method=isinstance(method, PaperObjectsSettings))
    return [Stage("scores", 2, build, {"objects": stages["objects"]})]


def _build_scores(
    context: StageContext, objects: StageOutput, source: GridworldSettings, seed: int, is_paper_method: bool
) -> StageResult:
    """Build the `scores` stage on one worker."""
    evaluate = partial(truth.evaluate_model, context.output_directory, objects, source, seed, is_paper_method)
    return StageResult(context.engine.call(evaluate))


REPORT_SECTION = ReportSection(
    figures.list_findings,
    figures.draw_figures,
    trend_metrics=["object_f1", "success", "right_count"],
    metrics=GRIDWORLD_METRICS,
)
GRIDWORLD_SCORES = EvaluationDefinition(
    GridworldSettings, (ObjectsSettings, PaperObjectsSettings), _plan_stages, REPORT_SECTION
)
