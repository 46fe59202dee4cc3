"""Matching the columns of one table to the observations and the action of a trained model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sensorimotor.sources.recordings import column_matching
from sensorimotor.sources.recordings.cell_parsing import MIN_SCAN_LENGTH
from sensorimotor.sources.recordings.discovery import table_layout
from sensorimotor.sources.recordings.discovery.table_layout import ACTION, ColumnGroups, TableLayout
from sensorimotor.sources.recordings.records import ColumnSelection, NoRowsError, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor_actors.episodes import SCAN_LENGTH_TOLERANCE, Sense, Spec
from sensorimotor_actors.errors import InputError

MAX_LISTED_NAMES = 20


class NoSignalsError(InputError):
    """A table has none of a model's observations."""


@dataclass(frozen=True)
class ModelRequest:
    """The steps that a trained model needs."""

    spec: Spec
    settings: RecordingSettings
    by_position: Collection[str] = ()  # "observation" or "action", if its listed columns may have other names.


def resolve_model_layout(table: SourceTable, request: ModelRequest) -> TableLayout:
    """Return the layout that gives `table` the model's columns in the model's order. What it lacks will be null.

    Raises NoSignalsError if it has none of the model's observations, and InputError if one has another shape.
    """
    selection, groups = _select_columns(table, request)
    sample = column_matching.read_first_batch(table, selection)
    if sample is None:
        raise NoRowsError(f"{table} has no rows")
    layout = table_layout.build_table_layout(table, selection, groups, sample)
    senses = request.spec.senses
    is_positional = "observation" in request.by_position
    image_names = _match_senses(
        list(layout.images), [sense.name for sense in senses if sense.kind == "image"], is_positional
    )
    vector_names = _match_senses(
        list(layout.vectors), [sense.name for sense in senses if sense.kind != "image"], is_positional
    )
    images = {name: layout.images.get(table_name) for name, table_name in image_names.items()}
    lengths = dict(layout.lengths)
    vectors = {}
    component_indices = {}
    for sense in senses:
        if sense.kind != "image":
            columns = _find_sense_columns(layout, sense, vector_names[sense.name], is_positional)
            lengths |= _fit_scan_length(lengths, columns, sense)
            expected_names = sense.components or [f"{sense.name}{index}" for index in range(sense.shape[0])]
            vectors[sense.name], component_indices[sense.name] = _match_vector(
                replace(layout, lengths=lengths),
                sense.name,
                columns,
                expected_names,
                is_positional or not sense.components,
            )
    sense_columns = tuple(
        dict.fromkeys([*filter(None, images.values()), *(name for names in vectors.values() for name in names)])
    )
    if not sense_columns:
        raise _create_no_signals_error(table, request.spec)
    action = request.spec.action
    action_columns = list(selection.action)
    if action.kind == "continuous":
        action_columns, component_indices[ACTION] = _match_vector(
            layout, ACTION, action_columns, action.names, "action" in request.by_position
        )
    has_text_names = action.kind == "named" and not all(map(_is_number, action.names))
    is_sense_absent = not all(images.values()) or not all(vectors.values())
    selection = replace(
        layout.selection,
        senses=sense_columns,
        action=tuple(action_columns),
        clock=tuple(name for name in selection.clock if name in sense_columns)
        or _find_first(selection.senses, sense_columns),
        non_numeric_columns=layout.selection.non_numeric_columns | set(action_columns if has_text_names else ()),
        model_rate=request.spec.rate,
        may_lack_clock=is_sense_absent and bool(table.topics),
    )
    return TableLayout(table, selection, images, vectors, lengths, component_indices)


def count_absent_components(layout: TableLayout) -> int:
    """Return how many of the model's images and vector components the table of `layout` lacks."""
    absent_images = sum(column is None for column in layout.images.values())
    return absent_images + sum(int((indices < 0).sum()) for indices in layout.component_indices.values())


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdecimal()


def _find_first(ordered_names: Sequence[str], names: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in ordered_names if name in names)[:1]


def _create_no_signals_error(table: SourceTable, spec: Spec) -> NoSignalsError:
    """Return the error for `table`, which has none of the observations in `spec`."""
    names = [name for sense in spec.senses for name in (sense.components if not sense.is_scan else ()) or [sense.name]]
    if all(map(str.isdecimal, table.columns)):
        return NoSignalsError(f"{table} has no header, so the model's columns cannot be found in it")
    available_names = list(table.topics or table.columns)
    return NoSignalsError(
        f"{table} has none of the model's observations: the model needs {', '.join(names[:MAX_LISTED_NAMES])}, and "
        f"the log has {', '.join(available_names[:MAX_LISTED_NAMES])}. To match other columns by position, list them "
        "in source.observation"
    )


def _select_columns(table: SourceTable, request: ModelRequest) -> tuple[ColumnSelection, ColumnGroups]:
    """Return the columns that the settings select, and any others that have the name of one of the model's."""
    spec = request.spec
    settings = table_layout.merge_default_settings(table, request.settings, table.defaults)
    usable_columns = set(table.columns) - table.unusable_columns.keys()
    model_names = [name for sense in spec.senses for name in (sense.name, *sense.components)]
    named_columns = (
        [] if "observation" in request.by_position else [name for name in model_names if name in usable_columns]
    )
    if not spec.action.names:
        settings = settings.model_copy(update={"action": ()})
    elif spec.action.kind == "continuous" and "action" not in request.by_position:
        named_actions = [name for name in spec.action.names if name in usable_columns]
        settings = settings.model_copy(update={"action": (*(settings.action or ()), *named_actions)})
    try:
        selection, groups = table_layout.select_table_columns(
            table, settings, is_observation_explicit=False, allow_absent=True
        )
    except column_matching.NoColumnError:
        if named_columns or request.by_position:
            raise
        raise _create_no_signals_error(table, spec) from None  # Its missing time column is not the cause.
    is_headerless = all(map(str.isdecimal, table.columns))
    if not named_columns and (not selection.senses or (is_headerless and not request.by_position)):
        raise _create_no_signals_error(table, spec)
    expected_columns = {*model_names, *spec.action.names}
    positions = [*selection.senses, *(selection.action if spec.action.kind == "continuous" else ())]
    if is_headerless and not request.by_position and not expected_columns.issuperset(positions):
        raise InputError(
            f"{table} has no header, and its {len(table.columns)} columns are not those of the training data"
        )
    additional_columns = [name for name in dict.fromkeys(named_columns) if name not in selection.columns]
    groups = {**groups, "": [*groups.get("", []), *additional_columns]}
    senses = (*selection.senses, *additional_columns)
    return replace(selection, senses=senses, clock=selection.clock or senses[:1]), groups


def _match_senses(names: Sequence[str], expected_names: Sequence[str], is_positional: bool) -> dict[str, str]:
    """Return, for each of the model's `expected_names`, the observation among `names` that provides it, or ""."""
    indices = table_layout.match_components(names, expected_names)
    spare_indices = np.setdiff1d(np.arange(len(names)), indices)
    if is_positional and len(spare_indices) == (indices < 0).sum():
        indices[indices < 0] = spare_indices
    return {
        expected: names[index] if index >= 0 else "" for expected, index in zip(expected_names, indices, strict=True)
    }


def _find_sense_columns(layout: TableLayout, sense: Sense, table_name: str, is_positional: bool) -> list[str]:
    """Return the columns of the table's observation `table_name`, and those named as components of `sense`."""
    columns = list(layout.vectors.get(table_name, ()))
    if is_positional:
        return columns
    numeric_columns = {name for names in layout.vectors.values() for name in names}
    return list(dict.fromkeys([*columns, *(name for name in sense.components if name in numeric_columns)]))


def _fit_scan_length(lengths: dict[str, int], columns: Sequence[str], sense: Sense) -> dict[str, int]:
    """Return the model's length for the one list in `columns`, if that is empty or a scan of about that length."""
    if len(columns) != 1 or columns[0] not in lengths:
        return {}
    length = lengths[columns[0]]
    is_same_scan = (
        sense.is_scan and length >= MIN_SCAN_LENGTH and abs(length / sense.shape[0] - 1) < SCAN_LENGTH_TOLERANCE
    )
    return {columns[0]: sense.shape[0]} if is_same_scan or not length else {}


def _match_vector(
    layout: TableLayout, vector: str, columns: Sequence[str], expected_names: Sequence[str], is_positional: bool
) -> tuple[list[str], np.ndarray]:
    """Return the `columns` that `vector` needs, and the index of each of `expected_names` in their components."""
    expected_lower_names = {name.lower() for name in expected_names}
    components = {}
    for column in columns:
        # An unnamed list is numbered after its vector if it was the only column at training, or else after itself.
        has_own_prefix = f"{column}0".lower() in expected_lower_names or (len(columns) > 1 and column != columns[0])
        components[column] = layout.list_column_components(column, column if has_own_prefix else vector)
    names = [name for column_names in components.values() for name in column_names]
    indices = table_layout.match_components(names, expected_names)
    spare_indices = np.setdiff1d(np.arange(len(names)), indices)
    is_absent = indices < 0
    has_lists = any(column in layout.lengths for column in columns)
    is_unnamed = has_lists and (table_layout.is_numbered(names) or table_layout.is_numbered(expected_names))
    if (
        is_unnamed
        and len(columns) == 1
        and len(names) != len(expected_names)
        and table_layout.is_numbered(expected_names)
    ):
        raise InputError(
            f"{layout}: the model needs {vector} with {len(expected_names)} values, but it has {len(names)}"
        )
    if is_unnamed and is_absent.any() and len(names) == len(expected_names):
        indices = np.arange(len(names))
    elif is_positional and is_absent.any():
        absent_names = [name for name, index in zip(expected_names, indices, strict=True) if index < 0]
        if len(spare_indices) == len(absent_names):
            indices[is_absent] = spare_indices
        elif len(spare_indices) or not set(absent_names).isdisjoint(layout.table.columns):
            setting = ACTION if vector == ACTION else "observation"
            raise InputError(
                f"{layout}: the model needs {', '.join(absent_names[:MAX_LISTED_NAMES])}, but source.{setting} selects "
                f"{', '.join(names[:MAX_LISTED_NAMES])}; "
                f"to match by position, list exactly {len(expected_names)} columns"
            )
    return _drop_unused_columns(components, indices)


def _drop_unused_columns(components: dict[str, list[str]], indices: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the columns of `components` that `indices` refer to, and `indices` renumbered for those alone."""
    lengths = [len(names) for names in components.values()]
    column_numbers = np.repeat(np.arange(len(lengths)), np.array(lengths, int))
    used_numbers = np.unique(column_numbers[indices[indices >= 0]])
    new_indices = np.append(np.cumsum(np.isin(column_numbers, used_numbers)) - 1, -1)
    columns = list(components)
    return [columns[number] for number in used_numbers], new_indices[indices]
