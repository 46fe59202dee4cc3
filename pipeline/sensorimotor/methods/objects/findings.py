"""The sentences that summarize a discovery run, in the terminal and in the report."""

from collections import defaultdict

import numpy as np

from sensorimotor.features.backbone.reporting import describe_embedded_frames
from sensorimotor.methods.objects.vectors.quantization import EXACT
from sensorimotor.runs.view import RunView, TrialGroup

MIN_REPORTED_CONTROL_SCORE = 0.1
MAX_LISTED_COLUMN_COUNT = 3


def list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return the findings for the trials in `group`, which differ only in their seed."""
    return _list_frame_findings(view, group) if "frames" in group.metrics else _list_vector_findings(view, group)


def _list_vector_findings(view: RunView, group: TrialGroup) -> list[str]:
    metrics = group.metrics
    column_uses = _format_column_uses(view.read_columns("columns", group.trials[0]))
    summary = (
        f"Found {_format_object_count(group, 'object', 'objects')} in {metrics['transitions'].mean:,.0f} transitions"
    )
    if "clusters" in metrics:
        summary += f" (the cut gap selected N* = {metrics['clusters'].format_value()} clusters)"
    inconclusive_count = metrics["enough_data"].values.count(0)
    if inconclusive_count:
        summary += ", but the result may be incomplete"
        if len(group.trials) > 1:
            summary += f" in {inconclusive_count} of {len(group.trials)} seeds"
        summary += ": there is too little data"
        if column_uses and not any(metrics["objects_found"].values):
            summary += ", or the columns were quantized too coarsely"
    sentences = [f"{summary}."]
    if "background_share" in metrics and metrics["background_share"].mean:
        sentences.append(f"{metrics['background_share'].format_percent()} of the steps show a static background.")
    if column_uses:
        sentences.append(f"The columns were used as follows: {column_uses}.")
    return sentences


def _list_frame_findings(view: RunView, group: TrialGroup) -> list[str]:
    class_count = _format_object_count(group, "object class", "object classes")
    summary = f"Found {class_count} in {group.metrics['frames'].mean:,.0f} frames"
    if 0 in group.metrics["enough_data"].values:
        summary += (
            ", but the result may be incomplete: there are too few frames, or no image patch recurs closely enough"
        )
    sentences = [f"{summary}."]
    sentences += describe_embedded_frames({name: estimate.mean for name, estimate in group.metrics.items()})
    objects = view.read_columns("objects", group.trials[0])
    if objects and objects["controlled"].max() >= MIN_REPORTED_CONTROL_SCORE:
        index = objects["controlled"].argmax()
        sentences.append(
            f"Object {index} responds most to the actions, which explain {objects['controlled'][index]:.0%} of the "
            "variance of its motion."
        )
    return sentences


def _format_object_count(group: TrialGroup, singular: str, plural: str) -> str:
    """Return the number of objects in `group`, or its range over the seeds, followed by the noun."""
    counts = [int(value) for value in group.metrics["objects_found"].values]
    if min(counts) != max(counts):
        return f"{min(counts)} to {max(counts)} {plural}"
    return {0: f"no {singular}", 1: f"1 {singular}"}.get(counts[0], f"{counts[0]} {plural}")


def _format_column_uses(columns: dict[str, np.ndarray]) -> str:
    """Return the `columns` table as text grouped by use, or an empty string if every column is exact."""
    names_by_use = defaultdict(list)
    for name, column_use in zip(columns.get("column", ()), columns.get("use", ()), strict=True):
        names_by_use[column_use].append(name)
    if names_by_use.keys() <= {EXACT}:
        return ""
    entries = []
    for column_use, names in names_by_use.items():
        label = ", ".join(names) if len(names) <= MAX_LISTED_COLUMN_COUNT else f"{len(names)} columns"
        entries.append(f"{label} ({column_use})")
    return "; ".join(entries)
