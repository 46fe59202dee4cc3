"""The `modes`, `driving` and `goals` stages, which evaluate a PGA that was trained on the simulated robot."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from sensorimotor.evaluation.metric_definitions import ROBOT_METRICS
from sensorimotor.methods.pga.settings import PgaSettings
from sensorimotor.runs.records import EvaluationDefinition, ReportSection
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor_actors.settings import RobotSettings

if TYPE_CHECKING:
    from sensorimotor.evaluation.robot import driving, figures, modes
else:
    driving = import_lazily("sensorimotor.evaluation.robot.driving")
    figures = import_lazily("sensorimotor.evaluation.robot.figures")
    modes = import_lazily("sensorimotor.evaluation.robot.modes")

ARENA_STEP_SECONDS = 6e-4
GOAL_SECONDS = 0.5


def _plan_stages(source: RobotSettings, method: PgaSettings, stages: Mapping[str, Stage], seed: int) -> list[Stage]:
    """Return the evaluation stages that `method` enables, given the trial's other `stages` by name."""
    source = source.with_seed(seed)
    analysis = stages["analysis"]
    modes_stage = Stage("modes", 2, partial(_build_modes), {"episodes": stages["episodes"], "analysis": analysis})
    arena_count = method.driving_arenas
    if not arena_count:
        return [modes_stage]
    driving_stage = Stage(
        "driving",
        4,
        partial(
            driving.build_driving, source=source, arena_count=arena_count, step_count=method.driving_steps, seed=seed
        ),
        {"analysis": analysis, "clone": stages["clone"]},
        parallel_seconds=ARENA_STEP_SECONDS * arena_count * method.driving_steps,
    )
    if not method.goal_trials or "camera" not in (source.observation or ["camera"]):
        return [modes_stage, driving_stage]
    goals_stage = Stage(
        "goals",
        1,
        partial(driving.build_goals, source=source, goal_count=method.goal_trials, seed=seed),
        {"analysis": analysis},
        parallel_seconds=GOAL_SECONDS * method.goal_trials,
    )
    return [modes_stage, driving_stage, goals_stage]


def _build_modes(context: StageContext, episodes: StageOutput, analysis: StageOutput) -> StageResult:
    """Build the `modes` stage on one worker."""
    evaluate = partial(modes.evaluate_concepts, context.output_directory, episodes, analysis)
    return StageResult([context.engine.call(evaluate)])


REPORT_SECTION = ReportSection(
    figures.list_findings, figures.draw_figures, trend_metrics=["collisions_per_1000"], metrics=ROBOT_METRICS
)
ROBOT_TRIALS = EvaluationDefinition(RobotSettings, (PgaSettings,), _plan_stages, REPORT_SECTION)
