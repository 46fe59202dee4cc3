"""The stages of the `control` method: `episodes`, in which it acts and learns, and `controller`, which evaluates it."""

from functools import partial
from typing import TYPE_CHECKING, Any

from sensorimotor.methods.control.settings import ControlSettings
from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.runs.records import MethodDefinition, ReportSection
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import EnvironmentReference, PlannedSteps
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

if TYPE_CHECKING:
    from sensorimotor.methods.control import evaluation, loop, returns, trained
else:
    evaluation = import_lazily("sensorimotor.methods.control.evaluation")
    loop = import_lazily("sensorimotor.methods.control.loop")
    returns = import_lazily("sensorimotor.methods.control.returns")
    trained = import_lazily("sensorimotor.methods.control.trained")

MODEL_STAGE = "controller"
MODEL_BYTES = 5_000_000
STEP_SECONDS = 2e-3
"""The approximate CPU time that a collector takes to plan and simulate one step."""
MAX_REPLAY_VALUES = 500_000_000
"""The limit on the steps times the size of an encoded observation and action. The learner holds them in memory."""


def _plan_stages(method: ControlSettings, _: None, steps: PlannedSteps, seed: int) -> list[Stage]:
    """Return the `controller` stage. Its input replaces the source's `episodes` stage."""
    environment = _validate_source(steps)
    source = environment.settings
    parameters: dict[str, Any] = {
        "spec": steps.spec,
        "settings": method.with_defaults(["evaluation_episodes"]),
        "seed": seed,
        "source": source.model_dump(mode="json", include={"id", "options", "observation"}),
        "dependency_hash": environment.dependency_hash,
    }
    version = 3
    lineage = Stage("episodes", version, partial(_build_episodes, **parameters)).path
    episodes = Stage(
        "episodes",
        version,
        partial(_build_episodes, **parameters, step_count=source.steps, lineage=lineage),
        unhashed_arguments={"environment": environment},
        output_bytes=MODEL_BYTES + steps.stage.output_bytes,
        parallel_seconds=STEP_SECONDS * source.steps if method.collectors > 1 else 0,
    )
    controller = Stage(
        MODEL_STAGE,
        1,
        partial(_build_controller, settings=method, seed=seed),
        {"episodes": episodes},
        unhashed_arguments={"environment": environment},
        output_bytes=MODEL_BYTES,
    )
    return [controller]


def _validate_source(steps: PlannedSteps) -> EnvironmentReference:
    """Return the environment of `steps`, or raise an InputError if the method cannot learn in it."""
    if steps.environment is None:
        raise InputError("method.kind control acts in an environment. Set source.kind=gymnasium and source.id.")
    if steps.environment.settings.policy:
        raise InputError("method.kind control selects its own actions. Remove source.policy.")
    senses = steps.spec.senses
    if image_names := [sense.name for sense in senses if sense.kind == "image"]:
        raise InputError(
            f"method.kind control needs numeric observations, but {image_names} are images. "
            "List only numeric observations in source.observation."
        )
    observation_size = sum(sum(count for _, count in sense.categories) or sense.shape[0] for sense in senses)
    max_steps = MAX_REPLAY_VALUES // (observation_size + len(steps.spec.action.names))
    if steps.step_count > max_steps:
        raise InputError(
            f"source.steps is {steps.step_count:,}, but at most {max_steps:,} steps of this environment fit in the "
            "replay buffer."
        )
    return steps.environment


def _build_episodes(
    context: StageContext,
    environment: EnvironmentReference,
    spec: Spec,
    settings: ControlSettings,
    seed: int,
    lineage: str,
    **key_parameters: object,
) -> StageResult:
    """Run the training loop. `key_parameters` only put the relevant parts of `environment` into the stage's key."""
    return loop.train_agent(context, environment, spec, settings, seed, lineage)


def _build_controller(
    context: StageContext,
    episodes: StageOutput,
    environment: EnvironmentReference,
    settings: ControlSettings,
    seed: int,
) -> StageResult:
    return evaluation.evaluate_agent(context, episodes, environment, settings, seed)


RETURN_METRIC = MetricDefinition(
    "return",
    "The sum of an episode's rewards, averaged over the final evaluation episodes.",
    "max",
    {"policy without planning": "return_policy", "random actions": "return_random", "zero action": "return_zero"},
)
CONTROL = MethodDefinition(
    settings_class=ControlSettings,
    plan_stages=_plan_stages,
    model_stage=MODEL_STAGE,
    load_model=trained.load_controller,
    report_section=ReportSection(returns.list_findings, returns.draw_figures, ["return"], [RETURN_METRIC]),
)
