"""The report section for the robot's banded objects: detection scores, and the paths of the approach trials."""

from collections.abc import Iterator

import numpy as np

from sensorimotor.evaluation.robot.figures import add_driver_legend, draw_arenas, draw_goal_path
from sensorimotor.runs.plotting import ReportFigure, render_figure
from sensorimotor.runs.view import RunView, TrialGroup

TARGET_COLOR = {"red": 0, "green": 0.6, "blue": 0.45}
OTHER_GRAY_LEVEL = 0.7


def list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return sentences about the detection scores and approach trials of `group`, for those that exist."""
    values = {name: estimate.format_value() for name, estimate in group.metrics.items()}
    sentences = []
    if "detection_f1" in values:
        sentences.append(
            f"The true number of object classes is {values['objects_true']}. In test arenas, the detections have an F1 "
            f"of {values['detection_f1']} and an adjusted mutual information of {values['detection_ami']}, against "
            f"{values['detection_f1_colours']} and {values['detection_ami_colours']} for colour clustering."
        )
    if "arrived" in values:
        arrival_rate = group.metrics["arrived"].format_percent()
        baseline_rate = group.metrics["arrived_straight"].format_percent()
        sentences.append(
            f"The planner reaches a visible object of the requested class in {arrival_rate} of trials, against "
            f"{baseline_rate} for driving straight."
        )
    return sentences


def draw_figures(view: RunView) -> Iterator[ReportFigure]:
    """Yield the figure of the approach trials, if `view` has their tables."""
    if groups := view.select_groups("approach_arenas"):
        yield _draw_approach_paths(view, groups[-1])


def _draw_approach_paths(view: RunView, group: TrialGroup) -> ReportFigure:
    """Return a figure of each driver's path in the first approach trials of `group`."""
    trial = group.trials[0]
    solids = view.read_columns("approach_arenas", trial)
    colors = {channel: np.where(solids["asked"], level, OTHER_GRAY_LEVEL) for channel, level in TARGET_COLOR.items()}
    figure, axes = draw_arenas(solids | colors, "approach")
    for index, axis in axes.items():
        for driver in ("straight", "planner"):
            draw_goal_path(axis, view.read_columns("approach_paths", trial, approach=index, driver=driver), driver)
    add_driver_legend(figure)
    caption = "The first approach trials. Objects of the requested class are green, and a dot marks a final position."
    return render_figure("approaches", caption + group.caption_suffix, figure)
