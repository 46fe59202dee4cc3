"""The report sections that apply to a run, and what they and the settings classes define."""

from collections.abc import Sequence

from sensorimotor.experiment import catalog
from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.runs.records import ReportSection
from sensorimotor.runs.view import RunView, TrialGroup

MAX_DEFAULT_TREND_COUNT = 4


def list_group_sections(view: RunView, group: TrialGroup) -> list[ReportSection]:
    """Return the section of the method of `group`, followed by those of the evaluations that score it."""
    settings = view.read_settings(group.trials[0])
    method_kind = settings["method"]["kind"]
    evaluations = catalog.find_evaluations(settings["source"]["kind"], method_kind)
    return [catalog.get_method(method_kind).report_section, *(evaluation.report_section for evaluation in evaluations)]


def list_run_sections(view: RunView) -> list[ReportSection]:
    """Return the sections of all groups in `view`, each once."""
    sections = [section for group in _select_distinct_kinds(view) for section in list_group_sections(view, group)]
    return list({id(section): section for section in sections}.values())


def index_metric_definitions(sections: Sequence[ReportSection]) -> dict[str, MetricDefinition]:
    """Return the metric definitions of `sections` by name."""
    return {definition.name: definition for section in sections for definition in section.metrics}


def list_trend_metrics(view: RunView, sections: Sequence[ReportSection]) -> list[str]:
    """Return the names of the headline metrics of `sections` that the run has."""
    run_metrics = list(dict.fromkeys(name for group in view.groups for name in group.metrics))
    names = []
    for section in sections:
        if section.trend_metrics is None:
            names += run_metrics[:MAX_DEFAULT_TREND_COUNT]
        else:
            names += section.trend_metrics
    return [name for name in dict.fromkeys(names) if name in run_metrics]


def describe_setting(view: RunView, key: str) -> str:
    """Return the documentation of the dotted setting `key`, or "" if it belongs to a user's method."""
    section_name, _, name = key.partition(".")
    if name == "kind":
        return f"Which {section_name} the trial uses."
    for group in _select_distinct_kinds(view):
        section = view.read_settings(group.trials[0]).get(section_name, {})
        settings_class = catalog.SETTINGS_CLASSES.get(section.get("kind"))
        field = settings_class.model_fields.get(name) if settings_class else None
        if field and field.description:
            return " ".join(field.description.split())
    return ""


def _select_distinct_kinds(view: RunView) -> list[TrialGroup]:
    """Return one group for each combination of a source and a method in `view`."""
    groups = {(group.point.get("source.kind"), group.point.get("method.kind")): group for group in view.groups}
    return list(groups.values())
