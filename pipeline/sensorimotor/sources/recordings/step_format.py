"""The spec of a training recording: its observations, and the kind and components of its action."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from sensorimotor.sources.recordings.assembly import StagedRecording, StepFormat
from sensorimotor.sources.recordings.cell_parsing import MIN_SCAN_LENGTH
from sensorimotor.sources.recordings.column_matching import match_names
from sensorimotor.sources.recordings.discovery.table_layout import ACTION, TableLayout
from sensorimotor.sources.recordings.records import normalize_name
from sensorimotor.sources.recordings.staging import MAX_LABEL_COUNT
from sensorimotor_actors.episodes import Action, Sense, Spec
from sensorimotor_actors.errors import InputError

MAX_AUTO_ACTION_NAMES = 16
"""One integer column with at most this many distinct values is a named action by default."""
type ImageSizes = Mapping[str, tuple[int, int]]
"""The height and width of each image observation."""


def build_senses(layout: TableLayout, image_sizes: ImageSizes, dtypes: Mapping[str, str]) -> tuple[Sense, ...]:
    """Return the observations of `layout`. A vector is of kind `integer` if its entry in `dtypes` is."""
    senses = [Sense(name=name, kind="image", shape=(*size, 3)) for name, size in image_sizes.items()]
    periods = _resolve_periods(layout)
    for name, columns in layout.vectors.items():
        components = layout.list_components(name)
        sense = Sense(
            name=name,
            kind="integer" if np.dtype(dtypes.get(name, float)).kind == "i" else "float",
            shape=(len(components),),
            components=components,
            is_scan=len(columns) == 1 and layout.lengths.get(columns[0], 0) >= MIN_SCAN_LENGTH,
            periods=periods[name] if any(periods[name]) else (),
        )
        senses.append(sense)
    return tuple(senses)


def build_step_format(layout: TableLayout, image_sizes: ImageSizes, recording: StagedRecording) -> StepFormat:
    """Return the format of the steps of `recording`, whose first table has `layout`."""
    action, action_components = _build_action(layout, recording)
    spec = Spec(senses=build_senses(layout, image_sizes, recording.dtypes), action=action, black_is_unseen=False)
    return StepFormat(spec, action_components, _describe_columns(layout, spec))


def _resolve_periods(layout: TableLayout) -> dict[str, tuple[float, ...]]:
    """Return the period of each component of each vector, or 0. `source.periods` names components or columns."""
    periods = {name: np.zeros(len(layout.list_components(name))) for name in layout.vectors}
    for pattern, period in (layout.selection.settings.periods or {}).items():
        match_count = 0
        for name, columns in layout.vectors.items():
            components = [normalize_name(component) for component in layout.list_components(name)]
            component_columns = [column for column in columns for _ in range(layout.lengths.get(column, 1))]
            matches = match_names([*components, *columns], normalize_name(pattern))
            is_match = np.isin(components, matches) | np.isin(component_columns, matches)
            periods[name][is_match] = period
            match_count += int(is_match.sum())
        if not match_count:
            names = [component for name in layout.vectors for component in layout.list_components(name)]
            raise InputError(f"source.periods: {pattern!r} matches no observation; they are {', '.join(names[:50])}")
    return {name: tuple(values.tolist()) for name, values in periods.items()}


def _build_action(layout: TableLayout, recording: StagedRecording) -> tuple[Action, list[int]]:
    """Return the action, and the indices of the staged components that it has."""
    requested_kind = layout.selection.settings.action_kind
    labels = recording.labels
    is_integer = not any(table.has_fractional_action for table in recording.tables)
    has_few_integers = requested_kind == "auto" and is_integer and 0 < len(labels) <= MAX_AUTO_ACTION_NAMES
    if not layout.selection.action or not (layout.is_action_text or requested_kind == "named" or has_few_integers):
        names = layout.list_components(ACTION)
        indices = list(range(len(names)))
        if layout.table.is_sense_per_topic:  # A command message has fields that a given robot never uses.
            indices = (
                sorted({index for table in recording.tables for index in table.nonzero_action_components}) or indices
            )
        return Action(kind="continuous", names=tuple(names[index] for index in indices)), indices
    if not 0 < len(labels) <= MAX_LABEL_COUNT:
        raise InputError(
            f"source.action: a named action needs one value a row, and 1 to {MAX_LABEL_COUNT:,} distinct values"
        )
    names = tuple(sorted(labels, key=str if layout.is_action_text else float))
    spelling_counts = Counter(name.lower() for name in names)
    similar_names = [name for name in names if spelling_counts[name.lower()] > 1]
    if similar_names:
        raise InputError(
            f"{recording.root}: the actions {similar_names} differ only in letter case; make them equal, or distinct"
        )
    return Action(kind="named", names=names), []


def _describe_columns(layout: TableLayout, spec: Spec) -> dict[str, int]:
    """Return notes that name the columns of each observation and of the action, with their sizes in one step."""
    notes = {}
    for sense in spec.senses:
        if sense.kind == "image":
            notes[f"pixels in the sense {sense.name} (from {layout.images[sense.name]})"] = (
                sense.shape[0] * sense.shape[1]
            )
        else:
            notes[f"numbers in the sense {sense.name} (from {_abbreviate_names(layout.vectors[sense.name])})"] = (
                sense.shape[0]
            )
    if spec.action.kind == "named":
        notes[f"named actions (from {layout.selection.action[0]})"] = len(spec.action.names)
    elif spec.action.names:
        notes[f"numbers in the action (from {_abbreviate_names(spec.action.names)})"] = len(spec.action.names)
    return notes


def _abbreviate_names(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} to {names[-1]}"
