"""The robot's report section: its driving results, its paths, and the planner's predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sensorimotor.evaluation.robot.driving import GOAL_RADIUS
from sensorimotor.runs.plotting import BLUE, ORANGE, ReportFigure, create_wrapped_subplots, render_figure
from sensorimotor.runs.tables import decode_png
from sensorimotor.runs.view import RunView, TrialGroup
from sensorimotor_actors.episodes import Columns

DRIVING_STYLES: dict[str, dict[str, Any]] = {
    "teacher": {"label": "expert policy", "color": "#bbb", "linewidth": 2},
    "cnn": {"label": "behaviour cloning", "color": BLUE, "linewidth": 0.7},
    "pga": {"label": "PGA", "color": ORANGE, "linewidth": 1.2},
}
GOAL_STYLES: dict[str, dict[str, Any]] = {
    "straight": {"label": "driving straight", "color": "#bbb", "linewidth": 2},
    "policy": {"label": "policy without a goal", "color": BLUE, "linewidth": 0.7},
    "planner": {"label": "planner", "color": ORANGE, "linewidth": 1.2},
}
AXIS_LIMITS = (-2.7, 2.7)


def list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return sentences about the driving, goal and anomaly trials of `group`, for those that were run."""
    values = {name: estimate.format_value() for name, estimate in group.metrics.items()}
    percentages = {name: estimate.format_percent() for name, estimate in group.metrics.items()}
    sentences = []
    if "collisions_per_1000" in values:
        sentences.append(
            f"In test arenas, the PGA has {values['collisions_per_1000']} collisions per 1,000 steps, is stuck for "
            f"{percentages['stuck_fraction']} of the steps, and covers {percentages['distance_vs_teacher']} of the "
            f"expert policy's distance. For behaviour cloning, these figures are {values['collisions_per_1000_cnn']}, "
            f"{percentages['stuck_fraction_cnn']} and {percentages['distance_vs_teacher_cnn']}."
        )
    if "goals_reached" in values:
        sentences.append(
            f"Given an image of a goal, the planner reaches {percentages['goals_reached']} of the goals, against "
            f"{percentages['goals_reached_straight']} for driving straight and {percentages['goals_reached_policy']} "
            "for the policy without a goal."
        )
    if "surprise_auroc" in values:
        sentence = (
            f"The anomaly score (surprise) detects injected events with an AUROC of {values['surprise_auroc']}, "
            f"against {values['surprise_auroc_frame_difference']} for the frame difference"
        )
        if "surprise_auroc_linear" in values:
            sentence += f", and {values['surprise_auroc_linear']} when a linear model of the accelerometer is added"
        sentences.append(f"{sentence}.")
    return sentences


def draw_figures(view: RunView) -> Iterator[ReportFigure]:
    """Yield the figures of the driving and goal trials, if `view` has their tables."""
    if groups := view.select_groups("arenas"):
        yield _draw_driving_paths(view, groups[-1])
    if groups := view.select_groups("plans"):
        yield _draw_goal_paths(view, groups[-1])
        yield _draw_plans(view, groups[-1])


def _draw_driving_paths(view: RunView, group: TrialGroup) -> ReportFigure:
    """Return a figure of each driver's path in the first test arenas of `group`."""
    trial = group.trials[0]
    figure, axes = draw_arenas(view.read_columns("arenas", trial), "arena")
    for arena_index, axis in axes.items():
        for driver, style in DRIVING_STYLES.items():
            path = view.read_columns("paths", trial, arena=arena_index, driver=driver)
            axis.plot(path["x"], path["y"], **style)
            axis.plot(path["x"][path["contact"]], path["y"][path["contact"]], "x", color=style["color"])
    add_driver_legend(figure)
    caption = "Each driver's path from the same start, in the first test arenas. A cross marks a contact."
    return render_figure("paths", caption + group.caption_suffix, figure)


def _draw_goal_paths(view: RunView, group: TrialGroup) -> ReportFigure:
    """Return a figure of each driver's path towards the first goals of `group`."""
    trial = group.trials[0]
    figure, axes = draw_arenas(view.read_columns("goal_arenas", trial), "goal")
    for goal_index, axis in axes.items():
        goal = view.read_columns("goals", trial, goal=goal_index)
        axis.add_patch(patches.Circle((goal["goal_x"][0], goal["goal_y"][0]), GOAL_RADIUS, fill=False, color="green"))
        for driver in GOAL_STYLES:
            draw_goal_path(axis, view.read_columns("goal_paths", trial, goal=goal_index, driver=driver), driver)
    add_driver_legend(figure)
    caption = "Paths to the first goals. A dot marks a driver's final position, and a green circle marks the goal."
    return render_figure("goals", caption + group.caption_suffix, figure)


def _draw_plans(view: RunView, group: TrialGroup) -> ReportFigure:
    """Return a figure of the frames predicted for each candidate plan at the start of the first goal trial."""
    plans = view.read_columns("plans", group.trials[0])
    figure, axes = create_wrapped_subplots(len(plans["plan"]), 3.1, 0.8, 3)
    for axis, left, right, png in zip(axes, plans["left"], plans["right"], plans["png"], strict=True):
        axis.imshow(decode_png(png), interpolation="nearest")
        axis.set_title(f"initial wheel speeds {left:.2f} and {right:.2f}", fontsize=8)
        axis.set_axis_off()
    caption = "Each candidate plan for the first goal shows the current frame, the predicted frames and the goal image."
    return render_figure("plans", caption + group.caption_suffix, figure)


def draw_arenas(solids: Columns, index_column: str) -> tuple[Figure, dict[int, Axes]]:
    """Draw `solids` with one panel per value of `index_column`. Return the figure, and the axes by that value."""
    indices = np.unique(solids[index_column]).tolist()
    figure, axes = create_wrapped_subplots(len(indices), 2.3, 2.6)
    for index, axis in zip(indices, axes, strict=True):
        for row in np.flatnonzero(solids[index_column] == index):
            axis.add_patch(_create_solid_patch({name: values[row] for name, values in solids.items()}))
        axis.set(xlim=AXIS_LIMITS, ylim=AXIS_LIMITS, aspect="equal")
        axis.set_axis_off()
    return figure, dict(zip(indices, axes, strict=True))


def draw_goal_path(axis: Axes, path: Columns, driver: str) -> None:
    """Draw the `x` and `y` of `path` on `axis` in the style of `driver`, with a dot at the final position."""
    axis.plot(path["x"], path["y"], marker="o", markersize=3, markevery=[-1], **GOAL_STYLES[driver])


def add_driver_legend(figure: Figure) -> None:
    """Add a one-row legend below `figure`, for the paths in its first panel."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))


def _create_solid_patch(solid: dict[str, Any]) -> patches.Patch:
    """Return the circle or rectangle that shows the table row `solid` from above."""
    center = np.array([solid["x"], solid["y"]])
    half_size = np.array([solid["half_length"], solid["half_width"]])
    color = solid["red"], solid["green"], solid["blue"]
    if solid["round"]:
        return patches.Circle(tuple(center), half_size[0], color=color)
    angle = np.degrees(solid["yaw"])
    corner = tuple(center - half_size)
    return patches.Rectangle(corner, *2 * half_size, angle=angle, rotation_point="center", color=color)
