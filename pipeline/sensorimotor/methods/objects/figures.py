"""The report's figures for discovery, including the cut and similarity plots of Le Hir et al., Figs. 3 to 10."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from sensorimotor.runs.plotting import BLUE, PURPLE, ReportFigure, create_wrapped_subplots, render_figure
from sensorimotor.runs.tables import decode_png
from sensorimotor.runs.view import RunView, TrialGroup

MAX_VECTOR_OBJECT_COUNT = 16
MAX_PICTURE_COUNT = 48
OUTLINE_EFFECTS: list[Any] = [withStroke(linewidth=2, foreground="black")]


def draw_figures(view: RunView) -> Iterator[ReportFigure]:
    """Yield each figure for which the run in `view` has the table."""
    if groups := view.select_groups("cuts"):
        yield _draw_cut_curves(view, groups)
        yield _draw_similarity_matrices(view, groups)
    groups = view.select_groups("members")
    if groups and not view.select_groups("drawings"):
        yield _draw_member_states(view, groups[0])
    if groups := view.select_groups("pictures"):
        yield _draw_object_classes(view, groups[0])
    if groups := view.select_groups("examples"):
        yield _draw_detections(view, groups[0])


def _draw_object_classes(view: RunView, group: TrialGroup) -> ReportFigure:
    pictures = view.read_columns("pictures", group.trials[0])["png"][:MAX_PICTURE_COUNT]
    objects = view.read_columns("objects", group.trials[0])
    figure, axes = create_wrapped_subplots(len(pictures), 1.1, 1.4, 8)
    for index, (axis, picture) in enumerate(zip(axes, pictures, strict=True)):
        title = f"object {index}\nshare {objects['share'][index]:.0%}\ncontrolled {objects['controlled'][index]:.2f}"
        axis.imshow(decode_png(picture), interpolation="nearest")
        axis.set_title(title, fontsize=8)
        axis.set_axis_off()
    caption = (
        "Each panel shows a representative instance of an object class, the fraction of frames that contain the class "
        "(share), and the fraction of the variance of its motion that the actions explain (controlled)."
    )
    return render_figure("objects", caption + group.caption_suffix, figure)


def _draw_detections(view: RunView, group: TrialGroup) -> ReportFigure:
    examples = view.read_columns("examples", group.trials[0])
    frames = [decode_png(png) for png in examples["png"]]
    height, width = frames[0].shape[:2]
    figure, axes = create_wrapped_subplots(len(frames), 2.3, 2.3 * height / width + 0.25)
    style: dict[str, Any] = {"color": "white", "path_effects": OUTLINE_EFFECTS}
    for row, axis in enumerate(axes):
        axis.imshow(frames[row], interpolation="nearest")
        axis.set_title(f"episode {examples['episode'][row]}, step {examples['step'][row]}", fontsize=8)
        axis.set_axis_off()
        for box in examples["boxes"][row]:
            corner = box["x"] - 0.5, box["y"] - 0.5
            axis.add_patch(Rectangle(corner, box["width"], box["height"], fill=False, **style))
            axis.text(*corner, f" {box['object']}", fontsize=8, va="top", **style)
    caption = "These frames are sampled across the run. Each box is a detected instance, labeled with its object class."
    return render_figure("detections", caption + group.caption_suffix, figure)


def _draw_cut_curves(view: RunView, groups: list[TrialGroup]) -> ReportFigure:
    figure, axes = create_wrapped_subplots(len(groups), 2.5 if len(groups) > 1 else 4.5, 2.4)
    for axis, group in zip(axes, groups, strict=True):
        gap_axis = axis.twinx()
        for trial in group.trials:
            cuts = view.read_columns("cuts", trial)
            opacity = 1 if trial == group.trials[0] else 0.25
            axis.plot(cuts["clusters"], cuts["ncut"], ".-", color=BLUE, alpha=opacity)
            gap_axis.plot(cuts["clusters"], cuts["gap"], ".-", color=PURPLE, alpha=opacity)
        tick_stride = max(1, len(cuts["clusters"]) // 6)
        axis.set(xlabel="clusters", title=group.title, xticks=cuts["clusters"][::tick_stride])
        axis.tick_params(axis="y", colors=BLUE)
        gap_axis.tick_params(axis="y", colors=PURPLE)
    caption = (
        "The curves are the normalized cut (blue, left axis) and the cut gap (pink, right axis). The maximum of the "
        "cut gap selects the number of clusters, N*. Faint lines are the other seeds."
    )
    return render_figure("cuts", caption, figure)


def _draw_similarity_matrices(view: RunView, groups: list[TrialGroup]) -> ReportFigure:
    panel_size = (2.6, 2.4) if len(groups) > 1 else (4.6, 4)
    figure, axes = create_wrapped_subplots(len(groups), *panel_size)
    for axis, group in zip(axes, groups, strict=True):
        labels = view.read_columns("clusters", group.trials[0])["cluster"]
        state_count = len(labels)
        similarity = np.zeros((state_count, state_count))
        if entries := view.read_columns("similarity", group.trials[0]):
            similarity[entries["state"], entries["other_state"]] = entries["similarity"]
        order = np.argsort(labels, kind="stable")
        max_value = min(similarity.max(), 1) or 1
        image = axis.imshow(similarity[order][:, order], cmap="Blues", vmin=0, vmax=max_value, interpolation="nearest")
        boundaries = np.append(0, np.cumsum(np.bincount(labels))) - 0.5
        for cluster in range(len(boundaries) - 1):
            extent = boundaries[cluster : cluster + 2]
            axis.fill_betweenx(extent, -0.05 * state_count, -0.015 * state_count, color=f"C{cluster + 1}", linewidth=0)
        axis.set(title=group.title, xticks=[], yticks=[], frame_on=False)
        figure.colorbar(image, shrink=0.8)
    caption = (
        "The matrix is the similarity between states, sorted by cluster with the densest cluster first. The colored "
        "strip marks the clusters."
    )
    return render_figure("similarity", caption, figure)


def _draw_member_states(view: RunView, group: TrialGroup) -> ReportFigure:
    members = view.read_columns("members", group.trials[0])
    object_indices = np.unique(members["object"])[:MAX_VECTOR_OBJECT_COUNT]
    figure, axes = create_wrapped_subplots(len(object_indices), 2.6, 2.4)
    for axis, index in zip(axes, object_indices, strict=True):
        observations = np.array(list(members["observation"][members["object"] == index]), float)
        figure.colorbar(axis.imshow(observations, aspect="auto", interpolation="nearest"))
        axis.set(title=f"object {index}", xlabel="component", ylabel="state", xticks=[], yticks=[])
    return render_figure(
        "objects", "Each panel shows one object. Each row is the observation of one of its states.", figure
    )
