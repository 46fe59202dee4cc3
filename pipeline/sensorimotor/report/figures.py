"""Drawing a run's figures: its sections' own, and for a sweep each main metric against each swept setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from sensorimotor.report.comparison import MetricComparison
from sensorimotor.report.metric_tables import describe_metric
from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.runs.plotting import GREY, STYLE, ReportFigure, create_subplots, render_figure
from sensorimotor.runs.records import ReportSection
from sensorimotor.runs.view import MAX_PANELS, MIN_INTERVAL_SEEDS, RunView, TrialGroup, format_sweep_point

MAX_TREND_FIGURES = 12
MAX_TICK_COUNT = 8
MIN_LOG_SCALE_RATIO = 50
BASELINE_MARKERS = "x+1234"


def draw_section_figures(view: RunView, sections: Sequence[ReportSection]) -> list[ReportFigure]:
    """Return the figures of `sections` for the run in `view`."""
    with matplotlib.rc_context(STYLE):
        return [figure for section in sections if section.draw_figures for figure in section.draw_figures(view)]


def draw_trend_figures(view: RunView, comparisons: Sequence[MetricComparison]) -> list[ReportFigure]:
    """Return a figure for each of `comparisons` that varies and each numeric swept setting, or any if none is.

    A search has a figure of its own metric against each of its settings.
    """
    varied_keys = view.list_varied_settings()
    numeric_keys = [key for key in varied_keys if _is_numeric(view.groups, key)]
    varying_comparisons = [comparison for comparison in comparisons if not comparison.is_constant] or comparisons[:1]
    pairs = [(comparison, key) for comparison in varying_comparisons for key in numeric_keys or varied_keys]
    if view.run.search:
        pairs = [(comparisons[0], key) for key in varied_keys]
    with matplotlib.rc_context(STYLE):
        return [
            _draw_trend(f"sweep-{index}", comparison, key, [other for other in varied_keys if other != key])
            for index, (comparison, key) in enumerate(pairs[:MAX_TREND_FIGURES], start=1)
        ]


def _is_numeric(groups: Sequence[TrialGroup], key: str) -> bool:
    return all(type(group.point[key]) in (int, float) for group in groups)


def _draw_trend(file_stem: str, comparison: MetricComparison, key: str, other_keys: list[str]) -> ReportFigure:
    """Plot `comparison` against the setting `key`, with a colour for each combination of `other_keys`."""
    definition = comparison.definition
    groups_by_label = defaultdict(list)
    for group in comparison.groups:
        groups_by_label[format_sweep_point({other: group.point[other] for other in other_keys})].append(group)
    # Randomly sampled settings give each group a label of its own, so there is no series to connect.
    has_few_series = len(groups_by_label) <= min(MAX_PANELS, len(comparison.groups) - 1)
    series = groups_by_label if has_few_series else {"": comparison.groups}

    figure, axes = create_subplots(1, 1, 4.2, 3)
    axis = axes[0, 0]
    is_numeric = _is_numeric(comparison.groups, key)
    for index, (label, groups) in enumerate(series.items()):
        groups = sorted(groups, key=lambda group: group.point[key]) if is_numeric else groups
        positions = [group.point[key] if is_numeric else str(group.point[key]) for group in groups]
        line_style = "-" if is_numeric and has_few_series else ""
        _plot_groups(
            axis, definition, positions, groups, {"color": f"C{index}", "label": label, "linestyle": line_style}
        )
        if len(series) == 1:
            _plot_baselines(axis, definition, positions, groups)
    axis.set(xlabel=key, title=definition.name)
    if is_numeric:
        _format_numeric_axis(axis, sorted({group.point[key] for group in comparison.groups}))
    if axis.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, fontsize=7)
    return render_figure(file_stem, " ".join(_iterate_caption(comparison, key)), figure)


def _iterate_caption(comparison: MetricComparison, key: str) -> Iterator[str]:
    yield f"{comparison.definition.name} against {key}. {describe_metric(comparison.definition)}".strip()
    seed_count = max(len(group.trials) for group in comparison.groups)
    if seed_count > 1:
        yield "Each ring is a seed, and each dot is their mean."
    if seed_count >= MIN_INTERVAL_SEEDS:
        yield "A bar is the 95% confidence interval of the mean."


def _plot_groups(
    axis: Axes, definition: MetricDefinition, positions: list[Any], groups: list[TrialGroup], style: dict[str, Any]
) -> None:
    """Plot each seed of `groups` at `positions`, with the means and, for enough seeds, their confidence intervals."""
    estimates = [group.metrics[definition.name] for group in groups]
    means = np.array([estimate.mean for estimate in estimates])
    axis.plot(positions, means, marker="o", markersize=4, **style)
    seed_positions = []
    seed_values: list[float] = []
    for position, estimate in zip(positions, estimates, strict=True):
        if len(estimate.values) > 1:
            seed_positions += [position] * len(estimate.values)
            seed_values += estimate.values
        if len(estimate.values) >= MIN_INTERVAL_SEEDS:
            bounds = np.clip(
                [estimate.mean - estimate.margin, estimate.mean + estimate.margin], *definition.value_range
            )
            axis.plot([position, position], bounds, marker="_", color=style["color"], linewidth=1)
    if seed_values:
        axis.plot(seed_positions, seed_values, "o", color=style["color"], fillstyle="none", markersize=8, alpha=0.55)


def _plot_baselines(axis: Axes, definition: MetricDefinition, positions: list[Any], groups: list[TrialGroup]) -> None:
    for marker, (label, name) in zip(BASELINE_MARKERS, definition.baselines.items(), strict=False):
        means = [group.metrics[name].mean if name in group.metrics else np.nan for group in groups]
        if np.isfinite(means).any():
            axis.plot(positions, means, marker=marker, linestyle="", color=GREY, label=label)


def _format_numeric_axis(axis: Axes, values: list[float]) -> None:
    """Use a logarithmic x axis if the sorted `values` span orders of magnitude, and a tick at each if they fit."""
    if 0 < MIN_LOG_SCALE_RATIO * values[0] < values[-1]:
        axis.set_xscale("log")
        axis.minorticks_off()
        axis.xaxis.set_major_formatter("{x:g}")
    positions = axis.xaxis.get_transform().transform(np.array(values, float))
    if (MAX_TICK_COUNT * np.diff(positions) >= np.ptp(positions)).all():
        axis.set_xticks(values, [f"{value:.3g}" for value in values])
