"""The page's table of all metrics of one group of trials, with each baseline beside its metric."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.runs.view import TrialGroup

MAX_METRIC_ROWS = 200
MODE_NOTES = {"max": "Higher is better.", "min": "Lower is better.", None: ""}


@dataclass
class MetricRow:
    """The formatted `value` of the metric `name`, and those of its `baselines` by label."""

    name: str
    description: str
    value: str = ""
    baselines: dict[str, str] = field(default_factory=dict)


def describe_metric(definition: MetricDefinition) -> str:
    """Return the description of `definition`, followed by which direction is better."""
    return f"{definition.description} {MODE_NOTES[definition.mode]}".strip()


def build_metric_rows(group: TrialGroup, definitions: Mapping[str, MetricDefinition]) -> list[MetricRow]:
    """Return a row for each metric of `group` that is not a baseline, in the order of `definitions`."""
    roles = {name: (definition, "") for name, definition in definitions.items()}
    for definition in definitions.values():
        roles |= {name: (definition, label) for label, name in definition.baselines.items()}

    rows = {name: MetricRow(name, describe_metric(definition)) for name, definition in definitions.items()}
    for full_name, estimate in group.metrics.items():
        name, separator, component = full_name.partition(":")
        definition, baseline_label = roles.get(name) or (MetricDefinition(name, ""), "")
        row_name = definition.name + separator + component
        description = f"{definition.name} for {component} alone." if component and definition.description else ""
        row = rows.setdefault(row_name, MetricRow(row_name, description))
        if baseline_label:
            row.baselines[baseline_label] = estimate.format_value()
        else:
            row.value = estimate.format_value()
    return [row for row in rows.values() if row.value or row.baselines]
