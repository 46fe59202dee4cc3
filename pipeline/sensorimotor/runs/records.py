"""The records that define a method or an evaluation. `experiment/catalog.py` registers them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import Stage
from sensorimotor.store.steps import PlannedSteps
from sensorimotor_actors.settings import Settings

if TYPE_CHECKING:
    from sensorimotor.runs.plotting import ReportFigure
    from sensorimotor.runs.view import RunView, TrialGroup


@dataclass(frozen=True)
class ReportSection:
    """A part of the report. It reads only the run's small tables, and omits whatever they do not contain."""

    list_findings: Callable[[RunView, TrialGroup], list[str]]
    """Return the sentences that summarise one group of trials, the most important first."""
    draw_figures: Callable[[RunView], Iterator[ReportFigure]] | None = None
    """Yield the section's figures. If no section has any, matplotlib is not imported."""
    trend_metrics: Sequence[str] | None = ()
    """The metrics by which to compare the settings of a sweep. None selects the run's first metrics."""
    metrics: Sequence[MetricDefinition] = ()
    """The definitions of the section's metrics, in the order in which the page lists them."""


@dataclass(frozen=True)
class MethodDefinition:
    """The functions through which the planner, the report and `run.model()` use a method."""

    settings_class: type[Settings]
    plan_stages: Callable[[Any, Any, PlannedSteps, int], list[Stage]]
    """Return a trial's target stages, given the settings, the result of `inspect_inputs`, the steps and the seed."""
    model_stage: str
    """The name of the stage whose `model` file is the fitted model."""
    load_model: Callable[[bytes], Any]
    """Return the model in the content of that file."""
    report_section: ReportSection
    inspect_inputs: Callable[[Any, Path, StoragePath], Any] = lambda settings, base_directory, store: None
    """Read the files, runs or code that the settings reference. It is called once for all seeds."""
    complete_config: Callable[[Any, Any, StoragePath], Any] = lambda data, settings, store: data
    """Return the experiment's plain data with any settings that the method derives from the store."""
    list_user_modules: Callable[[Any, Path], list[Path]] = lambda settings, base_directory: []
    """Return the user's modules that a cluster's workers need, without importing them."""
    get_source_options: Callable[[Any, Any], Mapping[str, Any]] = lambda settings, inspected: {}
    """Return further keywords for the source's `plan_steps`, given the settings and the result of `inspect_inputs`."""


def get_base_directory(settings: Settings, base_directory: Path, store: StoragePath) -> Path:
    """Return `base_directory`. It is the `inspect_inputs` of a method that resolves paths only for some sources."""
    return base_directory


@dataclass(frozen=True)
class EvaluationDefinition:
    """The stages that score some methods on one simulator, using its ground truth."""

    source_settings_class: type[Settings]
    method_settings_classes: tuple[type[Settings], ...]
    plan_stages: Callable[[Any, Any, Mapping[str, Stage], int], list[Stage]]
    """Return further target stages, given the source's and the method's settings, the stages by name and the seed."""
    report_section: ReportSection
