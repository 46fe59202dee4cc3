"""The `scores` and `approaches` stages, for a robot whose arenas contain banded objects."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from sensorimotor.evaluation.metric_definitions import BANDED_OBJECT_METRICS
from sensorimotor.methods.objects.settings import ObjectsSettings
from sensorimotor.methods.seeking.settings import SeekSettings
from sensorimotor.runs.records import EvaluationDefinition, ReportSection
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor_actors.settings import RobotSettings

if TYPE_CHECKING:
    from sensorimotor.evaluation.banded_objects import approaches, figures, scores
else:
    approaches = import_lazily("sensorimotor.evaluation.banded_objects.approaches")
    figures = import_lazily("sensorimotor.evaluation.banded_objects.figures")
    scores = import_lazily("sensorimotor.evaluation.banded_objects.scores")


def _plan_stages(
    source: RobotSettings, method: ObjectsSettings | SeekSettings, stages: Mapping[str, Stage], seed: int
) -> list[Stage]:
    """Return the evaluation stages that `source` and `method` enable, given the trial's other `stages` by name."""
    if not source.things or "detections" not in stages:
        return []
    source = source.with_seed(seed)
    scores_stage = Stage("scores", 1, partial(_build_scores, source=source, seed=seed), {"objects": stages["objects"]})
    if not isinstance(method, SeekSettings) or not method.trials:
        return [scores_stage]
    build = partial(approaches.build_approaches, source=source, trial_count=method.trials, seed=seed)
    return [scores_stage, Stage("approaches", 1, build, {"seeker": stages["seeker"], "scores": scores_stage})]


def _build_scores(context: StageContext, objects: StageOutput, source: RobotSettings, seed: int) -> StageResult:
    """Build the `scores` stage on one worker."""
    return context.engine.call(partial(scores.evaluate_model, context.output_directory, objects, source, seed))


REPORT_SECTION = ReportSection(
    figures.list_findings,
    figures.draw_figures,
    trend_metrics=["detection_f1", "arrived"],
    metrics=BANDED_OBJECT_METRICS,
)
BANDED_OBJECT_SCORES = EvaluationDefinition(
    RobotSettings, (ObjectsSettings, SeekSettings), _plan_stages, REPORT_SECTION
)
