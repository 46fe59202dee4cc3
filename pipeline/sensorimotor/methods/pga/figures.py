"""The PGA's report figures, including Figs. 4 to 6 of Olier et al. They are drawn from a run's tables only."""

from collections.abc import Iterator
from dataclasses import replace
from textwrap import shorten

import numpy as np

from sensorimotor.runs.plotting import (
    BLUE,
    GREY,
    ORANGE,
    ReportFigure,
    create_subplots,
    create_wrapped_subplots,
    render_animation,
    render_figure,
    tile_images,
)
from sensorimotor.runs.tables import decode_png
from sensorimotor.runs.view import RunView, TrialGroup

CONTROLLER_LABELS = {"": "PGA", "_repeat_last": "repeat last", "_ridge": "ridge", "_cnn": "behavior cloning"}
THUMBNAIL_COUNT = 14
FRAME_MILLISECONDS = 100


def draw_figures(view: RunView) -> Iterator[ReportFigure]:
    """Yield the figures for a run. A figure that can show only one group of trials shows the last."""
    groups = view.select_groups("excerpt")
    group = groups[-1]
    for draw_figure in (_draw_control, _draw_anticipation, _draw_predicted_frames, _draw_concepts):
        figure = draw_figure(view, group)
        if figure:
            yield replace(figure, caption=figure.caption + group.caption_suffix)
    yield _draw_correlation(view, groups)
    yield _draw_training_losses(view, groups)
    frames = _read_frames(view, group, "excerpt")
    if frames:
        caption = "The camera's frames during the held-out steps that are plotted above."
        yield render_animation(caption, frames[0], FRAME_MILLISECONDS)


def _read_frames(view: RunView, group: TrialGroup, frame_kind: str) -> dict[int, list[np.ndarray]]:
    """Return the images of the `frames` table whose `kind` is `frame_kind`, grouped by their `row`."""
    frames = view.read_columns("frames", group.trials[0], kind=frame_kind)
    rows = np.unique(frames["row"]).tolist() if frames else []
    return {row: [decode_png(png) for png in frames["png"][frames["row"] == row]] for row in rows}


def _draw_control(view: RunView, group: TrialGroup) -> ReportFigure | None:
    """Plot the predicted and the executed steering, and the control errors. Return None if there are none."""
    if "control_error" not in group.metrics:
        return None
    excerpt = view.read_columns("excerpt", group.trials[0])
    figure, axes = create_subplots(1, 2, 4.5, 2.6, width_ratios=[2.4, 1])
    steering_axis, error_axis = axes[0]
    steering_axis.plot(excerpt["step"], excerpt["steering"], label="executed", linewidth=1)
    steering_axis.plot(excerpt["step"], excerpt["predicted_steering"], label="predicted", linewidth=1)
    steering_axis.set(xlabel="step", ylabel="steering")
    steering_axis.legend()
    errors = [group.metrics[f"control_error{suffix}"] for suffix in CONTROLLER_LABELS]
    means = [100 * error.mean for error in errors]
    error_axis.barh(list(CONTROLLER_LABELS.values()), means, color=[ORANGE, GREY, GREY, GREY])
    for position, error in enumerate(errors):
        error_axis.plot(100 * np.array(error.values), [position] * len(error.values), "k|")
    error_axis.set(xlabel="control error, %")
    error_axis.invert_yaxis()
    caption = (
        "Left: the predicted and the executed steering in a held-out episode. Steering is the difference between the "
        "wheel speeds or, for other sources, the first component or the index of the action. Right: the control error "
        "of the PGA and of its baselines over all held-out steps. A bar is the mean, and each tick is a seed."
    )
    return render_figure("control", caption, figure)


def _draw_anticipation(view: RunView, group: TrialGroup) -> ReportFigure:
    """Plot Z+S against the steering and against Z, below thumbnails of the camera's frames (Fig. 4)."""
    excerpt = view.read_columns("excerpt", group.trials[0])
    frames = _read_frames(view, group, "excerpt").get(0)
    label_by_column = {"steering": "steering", "z": "Z"} if "control_error" in group.metrics else {"z": "Z"}
    heights = ([0.55] if frames else []) + [1] * len(label_by_column)
    figure, axes = create_subplots(len(heights), 1, 9, 1.6, sharex=True, height_ratios=heights)
    if frames:
        steps = ((np.arange(THUMBNAIL_COUNT) + 0.5) * len(frames) / THUMBNAIL_COUNT).astype(int)
        thumbnails = tile_images([[frames[step] for step in steps]])
        axes[0, 0].imshow(thumbnails, extent=(0, len(frames), 0, 1), aspect="auto", interpolation="nearest")
        axes[0, 0].set_axis_off()
    for axis, (column, label) in zip(axes[-len(label_by_column) :, 0], label_by_column.items(), strict=True):
        axis.plot(excerpt["step"], _standardize_signal(excerpt[column]), color=BLUE, label=label, linewidth=1.2)
        axis.plot(excerpt["step"], _standardize_signal(excerpt["z_plus_s"]), color=ORANGE, label="Z+S", linewidth=1.2)
        axis.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    axes[-1, 0].set(xlabel="step")
    caption = (
        f"Z+S compared with {' and '.join(label_by_column.values())}. Z and Z+S are projected on the first principal "
        "component of Z, and every signal is standardized."
    )
    return render_figure("anticipation", caption, figure)


def _standardize_signal(values: np.ndarray) -> np.ndarray:
    """Return `values` with zero mean and unit variance. NaN is masked, and is plotted as a gap."""
    masked_values = np.ma.masked_invalid(values)
    return (masked_values - masked_values.mean()) / (masked_values.std() or 1)


def _draw_correlation(view: RunView, groups: list[TrialGroup]) -> ReportFigure:
    """Plot the cross-correlation of Z+S with Z and the autocorrelation of Z, with a subplot for each group."""
    figure, axes = create_wrapped_subplots(len(groups), 3 if len(groups) > 1 else 4.5, 2.5, 3, sharey=True)
    for axis, group in zip(axes, groups, strict=True):
        for trial in group.trials:
            curves = view.read_columns("correlation", trial)
            for column, label, color in (("cross", "Z+S with Z", BLUE), ("auto", "Z with itself", ORANGE)):
                style = {"label": label} if trial == group.trials[0] else {"alpha": 0.3}
                axis.plot(curves["lag"], curves[column], color=color, **style)
        axis.axvline(0, color=GREY, linewidth=0.6)
        axis.set(xlabel="lag, steps", title=group.title)
    axes[0].legend(fontsize=8)
    caption = (
        "The correlation over held-out sequences. A peak at a negative lag means that Z+S anticipates Z. "
        "Faint lines show the other seeds."
    )
    return render_figure("correlation", caption, figure)


def _draw_predicted_frames(view: RunView, group: TrialGroup) -> ReportFigure | None:
    """Show open-loop predictions below the recorded frames. Return None for a source without a camera."""
    recorded_frames = _read_frames(view, group, "real")
    if not recorded_frames:
        return None
    predicted_frames = _read_frames(view, group, "imagined")
    figure, axes = create_subplots(len(recorded_frames), 1, 5.2, 1.75)
    for axis, row in zip(axes[:, 0], recorded_frames, strict=True):
        extent = (-0.5, len(recorded_frames[row]) - 0.5, 1.5, -0.5)
        axis.imshow(tile_images([recorded_frames[row], predicted_frames[row]]), extent=extent, interpolation="nearest")
        axis.set(yticks=[0, 1], yticklabels=["recorded", "predicted"], frame_on=False)
        axis.tick_params(length=0, labelbottom=row == max(recorded_frames))
    axes[-1, 0].set(xlabel="steps after the last observed frame")
    caption = (
        "Frames predicted from the actions alone, below the recorded frames. The examples are at the 50th, 90th and "
        "98th percentiles of image change."
    )
    return render_figure("imagined", caption, figure)


def _draw_concepts(view: RunView, group: TrialGroup) -> ReportFigure:
    """Show each concept's example frames or frequency, and the matrix of transition probabilities."""
    concepts = view.read_columns("concepts", group.trials[0])
    concept_ids = concepts["concept"].tolist()
    positions = range(len(concept_ids))
    figure, axes = create_subplots(1, 2, 4.6, max(2.6, 0.62 * len(concept_ids)), width_ratios=[1.5, 1])
    summary_axis, transition_axis = axes[0]
    frames = _read_frames(view, group, "concept")
    if frames:
        extent = (0, max(map(len, frames.values())), len(concept_ids) - 0.5, -0.5)
        tiles = tile_images([frames.get(concept_id, []) for concept_id in concept_ids])
        summary_axis.imshow(tiles, extent=extent, interpolation="nearest")
        summary_axis.set(xticks=[], frame_on=False, title="typical frames")
    else:
        summary_axis.barh(positions, 100 * concepts["share"])
        summary_axis.invert_yaxis()
        summary_axis.set(xlabel="% of steps")
    summary_axis.set_yticks(positions, _format_concept_labels(concepts))

    counts = np.zeros((len(concept_ids), len(concept_ids)))
    transitions = view.read_columns("concept_transitions", group.trials[0])
    if transitions:
        rows = np.searchsorted(concept_ids, transitions["concept"])
        columns = np.searchsorted(concept_ids, transitions["next_concept"])
        counts[rows, columns] = transitions["count"]
    probabilities = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = transition_axis.imshow(probabilities, cmap="Blues", vmin=0, vmax=1)
    transition_axis.set_xticks(positions, concept_ids)
    transition_axis.set_yticks(positions, concept_ids)
    transition_axis.set(xlabel="to", ylabel="from", title="transitions")
    figure.colorbar(image, shrink=0.7)
    caption = (
        "The concepts, which are recurring behaviors. Left: the fraction of steps, the mean duration and the "
        "description of each concept. Right: the probability that one concept follows another."
    )
    return render_figure("concepts", caption, figure)


def _format_concept_labels(concepts: dict[str, np.ndarray]) -> list[str]:
    """Return an axis label for each row of the `concepts` table."""
    descriptions = concepts.get("description", concepts["motion"])
    rows = zip(concepts["concept"], concepts["share"], concepts["mean_steps"], descriptions, strict=True)
    return [
        f"{concept_id}: {fraction:.0%} of steps, mean duration {duration:.1f}\n{shorten(description, 70)}".strip()
        for concept_id, fraction, duration, description in rows
    ]


def _draw_training_losses(view: RunView, groups: list[TrialGroup]) -> ReportFigure:
    """Plot a moving average of each loss term for every trial."""
    has_control = any("control_error" in group.metrics for group in groups)
    loss_names = ["senses", "kl", "control", "s"] if has_control else ["senses", "kl", "s"]
    figure, axes = create_wrapped_subplots(len(loss_names), 2.3, 2.2)
    for group_index, group in enumerate(groups):
        for trial in group.trials:
            curves = view.read_columns("training", trial)
            window = max(1, len(curves["update"]) // 50)
            label = group.label if trial == group.trials[0] else None
            for axis, name in zip(axes, loss_names, strict=True):
                moving_average = np.convolve(curves[name], np.ones(window) / window, "valid")
                updates = curves["update"][window - 1 :]
                axis.plot(updates, moving_average, color=f"C{group_index}", linewidth=1, label=label)
                axis.set(title=name, xlabel="update")
    for axis in axes:
        # The largest losses are cropped, because they would compress the rest of the curve.
        low, high = np.quantile(np.concatenate([line.get_ydata() for line in axis.lines]), [0, 0.93])
        if high > low:
            axis.set_ylim(low - 0.05 * (high - low), high + 0.5 * (high - low))
    if len(groups) > 1:
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return render_figure(
        "training", "A moving average of each weighted term of the training loss, for every seed.", figure
    )
