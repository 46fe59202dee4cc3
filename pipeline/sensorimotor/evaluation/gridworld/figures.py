"""The gridworld's report section: its scores, discovered objects above the true ones, and the sensor's view."""

import math
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from sensorimotor.runs.plotting import GREY, ReportFigure, render_animation, render_figure
from sensorimotor.runs.view import RunView, TrialGroup
from sensorimotor_actors.episodes import Columns

COLORMAP = matplotlib.colormaps["viridis"]
MAX_DRAWN_OBJECTS = 16
SQUARE_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
FRAME_MILLISECONDS = 400
GROUP_LABEL_INCHES = 0.6
MIN_FIGURE_INCHES = 4


def list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return sentences that compare the objects discovered in `group` with the ground truth."""
    metrics = group.metrics
    summary = (
        f"The true number of objects is {metrics['objects_true'].format_value()}, and F1 against the ground truth is "
        f"{metrics['object_f1'].format_value()}."
    )
    if "object_f1_with_misreads" in metrics:
        misread_f1 = metrics["object_f1_with_misreads"].format_value()
        summary += f" That score excludes steps with a misread pixel; including them, it is {misread_f1}."
    if len(group.trials) > 1:
        correct_count = metrics["right_count"].values.count(1)
        success_count = metrics["success"].values.count(1)
        summary += (
            f" The number of objects is correct in {correct_count} of {len(group.trials)} seeds, and F1 is also at "
            f"least 0.95 in {success_count}."
        )
    if "accuracy_objects" not in metrics or "accuracy_background" not in metrics:
        return [summary]
    return [
        summary,
        f"On test steps, the model predicts the next state for {metrics['accuracy_objects'].format_percent()} of moves "
        f"within an object, and for {metrics['accuracy_background'].format_percent()} within the background.",
    ]


def draw_figures(view: RunView) -> Iterator[ReportFigure]:
    """Yield the object reconstructions and the sensor's animation, if `view` has their tables."""
    if groups := view.select_groups("drawings"):
        yield _draw_reconstructions(view, groups)
    if groups := view.select_groups("glimpses"):
        yield _animate_patches(view.read_columns("glimpses", groups[0].trials[0]))


def _animate_patches(steps: Columns) -> ReportFigure:
    """Return an animation of the `patch` column of `steps`, with a black border where `object` is not negative."""
    patches = np.stack(list(steps["patch"]))
    side = math.isqrt(patches.shape[1])
    frames = []
    for colors, object_id in zip(COLORMAP(Normalize()(patches), bytes=True), steps["object"], strict=True):
        image = colors[:, :3].reshape(side, side, 3).repeat(8, 0).repeat(8, 1)
        frames.append(np.pad(image, ((2, 2), (2, 2), (0, 0)), constant_values=0 if object_id >= 0 else 255))
    caption = "The agent's whole observation. A black border marks one that the model assigns to an object."
    return render_animation(caption, frames, FRAME_MILLISECONDS)


def _draw_reconstructions(view: RunView, groups: list[TrialGroup]) -> ReportFigure:
    """Return a figure with two rows for each of `groups`: the reconstructed objects above the true ones."""
    group_pixels = [view.read_columns("drawings", group.trials[0]) for group in groups]
    group_pairs = [_pair_images(pixels)[:MAX_DRAWN_OBJECTS] for pixels in group_pixels]
    column_count = max(map(len, group_pairs))
    panel_inches = min(1.5, 10 / column_count)
    group_height = 2 * panel_inches + GROUP_LABEL_INCHES
    figure = Figure(
        (max(column_count * panel_inches, MIN_FIGURE_INCHES), len(groups) * group_height), layout="constrained"
    )
    subfigures = figure.subfigures(len(groups), 1, squeeze=False)[:, 0]
    for subfigure, group, pixels, pairs in zip(subfigures, groups, group_pixels, group_pairs, strict=True):
        subfigure.suptitle(group.label, x=0.01, ha="left", fontweight="bold")
        axes = subfigure.subplots(2, column_count, squeeze=False)
        for axis in axes.flat:
            axis.set_axis_off()
        color_scale = Normalize(pixels["value"].min(), pixels["value"].max())
        for column, (discovered_pixels, true_pixels) in enumerate(pairs):
            _draw_pixels(axes[0, column], discovered_pixels, color_scale, "not found")
            _draw_pixels(axes[1, column], true_pixels, color_scale, "no true object")
    caption = (
        "Each object is reconstructed from the model's predictions, above the true object. A pixel's area shows the "
        "prediction's probability, and a red edge marks an ambiguous prediction. The model itself uses no geometry. "
        "Where a true object is marked as not found, no discovered object matches it; more steps may reveal it."
    )
    return render_figure("objects", caption, figure)


def _pair_images(pixels: Columns) -> list[tuple[Columns, Columns]]:
    """Split `pixels` into (discovered, true) images: matched objects, unmatched objects, and then the background."""

    def select_rows(mask: np.ndarray) -> Columns:
        return {name: values[mask] for name, values in pixels.items()}

    is_discovered = pixels["kind"] == "found"
    is_true = pixels["kind"] == "true"
    is_background = pixels["kind"] == "background"
    object_ids = pixels["object"].astype(float)
    true_ids = pixels["true_object"].astype(float)
    empty_image = select_rows(np.zeros(len(object_ids), bool))
    pairs = []
    for true_id in np.unique(true_ids[is_true]):
        is_matched = true_ids == true_id
        pairs.append((select_rows(is_discovered & is_matched), select_rows(is_true & is_matched)))
    for object_id in np.unique(object_ids[is_discovered & np.isnan(true_ids)]):
        pairs.append((select_rows(object_ids == object_id), empty_image))
    if is_background.any():
        pairs.append((select_rows(is_background), empty_image))
    return pairs


def _draw_pixels(axis: Any, pixels: Columns, color_scale: Normalize, empty_text: str) -> None:
    """Draw one image's `pixels` on `axis`, as squares whose area is their certainty, or `empty_text` if it has none."""
    if not pixels["x"].size:
        box = {"boxstyle": "round,pad=1", "facecolor": "none", "edgecolor": GREY, "linestyle": "--"}
        axis.text(0.5, 0.5, empty_text, transform=axis.transAxes, ha="center", va="center", fontsize=8, bbox=box)
        return
    centers = np.column_stack([pixels["x"] - pixels["x"].max() / 2, pixels["y"].max() / 2 - pixels["y"]])
    squares = centers[:, None] + SQUARE_CORNERS * 0.48 * np.sqrt(pixels["certainty"])[:, None, None]
    edge_colors = np.where(pixels["ambiguous"], "red", "none").tolist()
    face_colors = COLORMAP(color_scale(pixels["value"]))
    axis.add_collection(PolyCollection(list(squares), facecolors=face_colors, edgecolors=edge_colors, linewidths=0.6))
    limit = max(np.abs(centers).max() + 0.6, 4)
    axis.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    axis.set_title(pixels["kind"][0], fontsize=8)
