"""The figure of a search's progress: each point's objective, in the order in which the points were proposed."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sensorimotor.runs.plotting import BLUE, GREY, ORANGE, STYLE, ReportFigure, create_subplots, render_figure
from sensorimotor.runs.search_records import SearchRecord

STRIP_HEIGHTS = {"max": 0.04, "min": 0.96}
"""By mode, the fraction of the plot's height at which points without an objective are marked: at the worst end."""
UNSCORED_STYLES = {"stopped": ("x", "stopped early"), "failed": ("v", "failed")}


def draw_search_progress(search: SearchRecord) -> ReportFigure:
    """Return the figure of the objective of each point of `search`, and of the best objective up to that point."""
    with matplotlib.rc_context(STYLE):
        figure, axes = create_subplots(1, 1, 5, 3.2)
        axis = axes[0, 0]
        _plot_objectives(axis, search)
        _mark_unscored_points(axis, search)
        axis.set(xlabel="point, in the order tried", ylabel=search.metric, xlim=(0.5, len(search.points) + 0.5))
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axis.margins(y=0.15)
        figure.legend(loc="outside lower center", ncols=4, fontsize=8)
        caption = (
            f"The search's {search.metric} at each point, which is one combination of settings. "
            "A point that did not finish has no value, and is marked at the edge."
        )
        if len(search.points[0].records) > 1:
            caption += " Each ring is a seed, and each dot is their mean."
        return render_figure("search", caption, figure)


def _plot_objectives(axis: Axes, search: SearchRecord) -> None:
    """Plot the objective and the seeds of each finished point of `search`, with the running optimum."""
    positions = np.arange(1, len(search.points) + 1)
    objectives = np.array([point.objective for point in search.points], float)
    running_optimum = (np.fmax if search.mode == "max" else np.fmin).accumulate(objectives)
    axis.step(positions, running_optimum, where="post", color=ORANGE, label="best so far")
    axis.plot(positions, objectives, "o", color=BLUE, markersize=4, label="finished")
    seed_values = np.array([[record.value for record in point.records] for point in search.points], float)
    if seed_values.shape[1] > 1:
        axis.plot(positions, seed_values, "o", color=BLUE, fillstyle="none", markersize=8, alpha=0.55)


def _mark_unscored_points(axis: Axes, search: SearchRecord) -> None:
    """Mark the stopped and the failed points of `search` along an edge of `axis`."""
    for status, (marker, label) in UNSCORED_STYLES.items():
        positions = [position for position, point in enumerate(search.points, start=1) if point.status == status]
        if positions:
            heights = [STRIP_HEIGHTS[search.mode]] * len(positions)
            axis.plot(positions, heights, marker, color=GREY, label=label, transform=axis.get_xaxis_transform())
