"""How the settings of a sweep differ in their results, and which is best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, stdtr

from sensorimotor.report.sections import index_metric_definitions, list_trend_metrics
from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.runs.records import ReportSection
from sensorimotor.runs.view import RunView, TrialGroup, format_number

MAX_COMPARED_METRICS = 6
MAX_LISTED_GROUPS = 4
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class MetricComparison:
    """The values of the metric `definition` in `groups`, which are the settings of a sweep that report it."""

    definition: MetricDefinition
    groups: list[TrialGroup]

    @cached_property
    def ranked_groups(self) -> list[TrialGroup]:
        """The groups from the best mean to the worst or, for a metric with no `mode`, by falling mean."""
        return sorted(self.groups, key=self._get_mean, reverse=self.definition.mode != "min")

    @cached_property
    def is_constant(self) -> bool:
        """Whether every group has the same mean."""
        return self._get_mean(self.ranked_groups[0]) == self._get_mean(self.ranked_groups[-1])

    @cached_property
    def best_groups(self) -> list[TrialGroup]:
        """The groups that have the best mean, or none if the metric has no `mode` or is constant."""
        if self.is_constant or not self.definition.mode:
            return []
        best_mean = self._get_mean(self.ranked_groups[0])
        return [group for group in self.groups if self._get_mean(group) == best_mean]

    @cached_property
    def is_within_noise(self) -> bool:
        """Whether a one-way analysis of variance over the seeds finds no significant difference between the groups."""
        samples = [np.array(self._get_values(group)) for group in self.groups]
        values = np.concatenate(samples)
        within_degrees = len(values) - len(samples)
        within_squares = sum(len(sample) * sample.var() for sample in samples)
        if self.is_constant or not within_degrees or not within_squares:
            return self.is_constant
        between_squares = max(len(values) * values.var() - within_squares, 0)
        statistic = (between_squares / (len(samples) - 1)) / (within_squares / within_degrees)
        return bool(fdtrc(len(samples) - 1, within_degrees, statistic) > SIGNIFICANCE_LEVEL)

    def describe_values(self) -> str:
        """Return sentences that give the metric's value for each setting, and the best setting if there is one."""
        name = self.definition.name
        if self.is_constant:
            return f"{name} is {format_number(self._get_mean(self.groups[0]))} with every setting."
        if len(self.groups) <= MAX_LISTED_GROUPS:
            values = f"{name} is {'; '.join(map(self._describe_group, self.groups))}."
        else:
            first, last = (self._describe_group(self.ranked_groups[index]) for index in (0, -1))
            values = f"Over {len(self.groups):,} settings, {name} ranges from {first} to {last}."
        return f"{values} {self._describe_best()}".strip()

    def _describe_best(self) -> str:
        if not self.best_groups:
            return "The differences are within the variation between seeds." if self.is_within_noise else ""
        extreme = "highest" if self.definition.mode == "max" else "lowest"
        best_group = self.best_groups[0]
        if len(self.best_groups) > 1:
            return f"{len(self.best_groups):,} settings tie for the best ({extreme}) mean, such as {best_group.label}."
        verdict = f"The best ({extreme}) is {best_group.label}"
        samples = [np.array(self._get_values(group)) for group in self.ranked_groups[:2]]
        if min(map(len, samples)) < 2:
            return f"{verdict}, but one seed cannot show whether that is chance; sweep `seed` too."
        if _compute_welch_p_value(*samples) > SIGNIFICANCE_LEVEL:
            return f"{verdict}, but its lead is within the variation between seeds."
        return f"{verdict}, by more than the variation between seeds."

    def _describe_group(self, group: TrialGroup) -> str:
        return f"{group.metrics[self.definition.name].format_value()} with {group.label}"

    def _get_mean(self, group: TrialGroup) -> float:
        return group.metrics[self.definition.name].mean

    def _get_values(self, group: TrialGroup) -> tuple[float, ...]:
        return group.metrics[self.definition.name].values


def _compute_welch_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of Welch's t-test for the samples `first` and `second`, whose means differ."""
    counts = np.array([len(first), len(second)])
    variances = np.array([first.var(ddof=1), second.var(ddof=1)]) / counts
    if not variances.any():
        return 0.0
    degrees = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return float(2 * stdtr(degrees, -abs(first.mean() - second.mean()) / np.sqrt(variances.sum())))


def compare_groups(view: RunView, sections: Sequence[ReportSection]) -> list[MetricComparison]:
    """Return a comparison for each main metric of the sweep in `view`, with those that its settings affect first.

    A search's metric precedes them all.
    """
    definitions = index_metric_definitions(sections)
    swept_keys = set(view.list_varied_settings())
    targeted_names = [name for name, definition in definitions.items() if swept_keys.intersection(definition.settings)]
    searched_names = []
    if search := view.run.search:
        searched_names.append(search.metric)
        definition = definitions.get(search.metric) or MetricDefinition(search.metric, "")
        definitions[search.metric] = replace(definition, mode="max" if search.mode == "max" else "min")
    comparisons = []
    for name in dict.fromkeys([*searched_names, *targeted_names, *list_trend_metrics(view, sections)]):
        groups = [group for group in view.groups if name in group.metrics]
        if len(groups) > 1:
            comparisons.append(MetricComparison(definitions.get(name) or MetricDefinition(name, ""), groups))

    def get_sort_key(comparison: MetricComparison) -> tuple[bool, ...]:
        return (
            comparison.definition.name not in searched_names,
            comparison.is_constant,
            comparison.definition.name not in targeted_names,
            comparison.is_within_noise,
            not comparison.definition.mode,
        )

    return sorted(comparisons, key=get_sort_key)[:MAX_COMPARED_METRICS]
