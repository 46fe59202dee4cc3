"""The registry of sources, methods and evaluations."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sensorimotor.evaluation.banded_objects.stages import BANDED_OBJECT_SCORES
from sensorimotor.evaluation.gridworld.stages import GRIDWORLD_SCORES
from sensorimotor.evaluation.robot.stages import ROBOT_TRIALS
from sensorimotor.methods.control.stages import CONTROL
from sensorimotor.methods.monitor.scoring.apply_method import define_apply_method
from sensorimotor.methods.monitor.stages import MONITOR
from sensorimotor.methods.objects.stages import OBJECTS, OBJECTS_PAPER
from sensorimotor.methods.pga.stages import PGA
from sensorimotor.methods.seeking.stages import SEEK
from sensorimotor.methods.user.settings import UserMethodSettings, is_user_kind
from sensorimotor.methods.user.stages import USER_METHOD
from sensorimotor.runs.records import EvaluationDefinition, MethodDefinition
from sensorimotor.sources.environment.stages import GYMNASIUM
from sensorimotor.sources.recordings.stages import RECORDING
from sensorimotor.sources.simulated import GRIDWORLD, ROBOT
from sensorimotor.sources.source import SourceDefinition
from sensorimotor.store.lazy import import_lazily
from sensorimotor_actors.settings import Settings

if TYPE_CHECKING:
    from sensorimotor.methods.pga import trained
else:
    trained = import_lazily("sensorimotor.methods.pga.trained")

USER_METHOD_KIND = "module:NAME"
"""The key in METHODS under which every user's method is registered."""


def get_kind(settings: type[Settings] | Settings) -> str:
    """Return the key in SOURCES or METHODS for `settings`, which is a settings class or an instance of one."""
    settings_class = settings if isinstance(settings, type) else type(settings)
    return USER_METHOD_KIND if settings_class is UserMethodSettings else settings_class.model_fields["kind"].default


APPLY = define_apply_method(trained.load_scoring_model, MONITOR.report_section)

SOURCES: Mapping[str, SourceDefinition] = {
    get_kind(source.settings_class): source for source in (GRIDWORLD, ROBOT, RECORDING, GYMNASIUM)
}
METHODS: Mapping[str, MethodDefinition] = {
    get_kind(method.settings_class): method
    for method in (OBJECTS, OBJECTS_PAPER, PGA, MONITOR, APPLY, SEEK, CONTROL, USER_METHOD)
}
EVALUATIONS = (GRIDWORLD_SCORES, ROBOT_TRIALS, BANDED_OBJECT_SCORES)

DEFINITIONS: Mapping[str, SourceDefinition | MethodDefinition] = {**SOURCES, **METHODS}
SETTINGS_CLASSES = {kind: definition.settings_class for kind, definition in DEFINITIONS.items()}


def get_method(kind: str) -> MethodDefinition:
    """Return the definition for the value `kind` of `method.kind`, which may reference a user's class."""
    return USER_METHOD if is_user_kind(kind) else METHODS[kind]


def find_evaluations(source_kind: str, method_kind: str) -> list[EvaluationDefinition]:
    """Return the evaluations that score the method `method_kind` on the source `source_kind`."""
    return [
        evaluation
        for evaluation in EVALUATIONS
        if evaluation.source_settings_class is SOURCES[source_kind].settings_class
        and get_method(method_kind).settings_class in evaluation.method_settings_classes
    ]


def list_declared_metrics(source_kind: str, method_kind: str) -> set[str]:
    """Return the names of the metrics that `method_kind` may have on `source_kind`. A user's method declares none."""
    definitions = list(get_method(method_kind).report_section.metrics)
    if definitions:
        for evaluation in find_evaluations(source_kind, method_kind):
            definitions += evaluation.report_section.metrics
    return {name for definition in definitions for name in (definition.name, *definition.baselines.values())}
