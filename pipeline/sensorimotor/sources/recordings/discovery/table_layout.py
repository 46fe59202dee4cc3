"""Which columns of one table form each observation and the action, and what their components are named."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sensorimotor.sources.recordings import cell_parsing, column_matching, images
from sensorimotor.sources.recordings.records import (
    REWARD_COLUMN,
    TASK_COLUMN,
    TERMINATED_COLUMN,
    ColumnSelection,
    RowBatch,
    SourceTable,
)
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor_actors.episodes import get_sense_column_name
from sensorimotor_actors.errors import InputError

ACTION = "action"
"""The key of the action among a layout's vectors. No observation has this name, because `steps` reserves it."""
CONTEXT_COLUMN_NAMES = {
    REWARD_COLUMN: ("reward", "rewards"),
    TERMINATED_COLUMN: ("terminated", "terminal", "terminals"),
    TASK_COLUMN: ("task",),
}
type ColumnGroups = dict[str, list[str]]
"""Observation columns by the name that the user gave their vector, or under "" if the user gave none."""


@dataclass(frozen=True)
class TableLayout:
    """How the columns of one table map to the columns of `steps`."""

    table: SourceTable
    selection: ColumnSelection
    images: Mapping[str, str | None]  # Each image observation's column, or None if the table lacks it.
    vectors: Mapping[str, Sequence[str]]  # Each vector observation's columns.
    lengths: Mapping[str, int]  # Each list column's length.
    # For a vector or ACTION whose components are not in the order of `steps`: each one's index here, or -1 if absent.
    component_indices: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.table)

    @property
    def is_action_text(self) -> bool:
        return bool(self.selection.non_numeric_columns & set(self.selection.action))

    def list_components(self, vector: str) -> tuple[str, ...]:
        """Return the component names of the observation `vector`, or of ACTION, in this table's own order."""
        columns = self.selection.action if vector == ACTION else self.vectors[vector]
        names: list[str] = []
        for column in columns:
            names += self.list_column_components(column, vector if len(columns) == 1 else column)
        return tuple(names)

    def list_column_components(self, column: str, prefix: str) -> list[str]:
        """Return the format's names for the components of `column`, or else `prefix` followed by each index."""
        length = self.lengths.get(column, 1)
        declared_names = self.table.components.get(column, ())
        if len(declared_names) == length:
            return list(declared_names)
        return [column] if length == 1 else [f"{prefix}{index}" for index in range(length)]

    def list_unused_streams(self) -> dict[str, str]:
        """Return each topic, column or dataset of the table that is not read, with the reason."""
        table = self.table
        used_columns = {*self.selection.columns, *table.consumed_columns}
        unused = {}
        if table.is_sense_per_topic:
            for name, topic in table.topics.items():
                if used_columns.isdisjoint(topic.columns):
                    unused[name] = topic.problem or "not selected"
        else:
            unused = {name: "not selected" for name in table.columns if name not in used_columns}
        return {**unused, **table.unusable_columns, **table.unused_streams}


def merge_default_settings(
    table: SourceTable, settings: RecordingSettings, defaults: Mapping[str, object]
) -> RecordingSettings:
    """Return `settings`, completed from the format's `defaults` or else from the conventional column names."""
    if not defaults and not table.topics and not (settings.observation and settings.action):
        defaults = column_matching.infer_conventional_roles(table.columns)
    return RecordingSettings.model_validate({**defaults, **settings.model_dump(exclude_none=True)})


def select_table_columns(
    table: SourceTable, settings: RecordingSettings, is_observation_explicit: bool, allow_absent: bool = False
) -> tuple[ColumnSelection, ColumnGroups]:
    """Return the columns of `table` that the completed `settings` select, and their groups.

    With `allow_absent`, an observation, action or episode column that the table lacks is left out.
    """
    action = column_matching.select_columns(table, settings.action or (), "action", allow_absent=allow_absent)
    time_columns = () if table.topics else settings.time_columns
    time = tuple(column_matching.select_column(table, column, "time") for column in time_columns)
    episode = None
    if settings.episode is not None and column_matching.select_columns(
        table, [settings.episode], "episode", (), allow_absent
    ):
        episode = column_matching.select_column(table, settings.episode, "episode")
    if settings.rate and not (time or table.topics):
        raise InputError(f"source.rate needs a clock, and none is named for {table}; set source.time")
    observation = settings.observation or ()
    requested_groups = observation if isinstance(observation, dict) else {"": observation}
    reserved = {*action, *time, episode}
    groups = {
        name: column_matching.select_columns(table, columns, "observation", reserved, allow_absent)
        for name, columns in requested_groups.items()
    }
    if not is_observation_explicit:
        groups = {name: [column for column in columns if column not in action] for name, columns in groups.items()}
    senses = tuple(dict.fromkeys(column for columns in groups.values() for column in columns))
    leaked_columns = [column for column in senses if column in action]
    if leaked_columns:
        raise InputError(f"source.observation: {leaked_columns[0]} is also the action, so it would leak the target")
    first_requested = next(iter(requested_groups.values()))[:1]
    first_columns = column_matching.select_columns(table, first_requested, "observation", reserved, allow_absent)
    clock = tuple(column for column in first_columns if column in senses) or senses[:1]
    selection = ColumnSelection(senses, tuple(action), settings, clock, time, episode)
    return replace(selection, context_columns=find_context_columns(table)), groups


def find_context_columns(table: SourceTable) -> dict[str, str]:
    """Return the columns of a plain `table` that hold the reward, the termination and the task, by reserved key."""
    if not table.is_plain:
        return {}
    return {key: name for key, names in CONTEXT_COLUMN_NAMES.items() for name in names if name in table.columns}


def build_table_layout(
    table: SourceTable, selection: ColumnSelection, groups: ColumnGroups, sample: RowBatch
) -> TableLayout:
    """Return the layout of `table`, whose column types are inferred from its first batch, `sample`."""
    image_columns, vectors = _group_observations(table, groups, sample)
    non_numeric_columns = frozenset({*image_columns.values(), *_find_text_action(selection, sample)})
    list_columns = [name for name in selection.signals if cell_parsing.is_list_column(sample.columns[name])]
    lengths = {name: cell_parsing.get_list_length(sample.columns[name]) for name in list_columns}
    return TableLayout(
        table, replace(selection, non_numeric_columns=non_numeric_columns), image_columns, vectors, lengths
    )


def is_numbered(names: Sequence[str]) -> bool:
    """Return whether `names` are one prefix followed by a count from 0 or 1, and so say nothing about the order."""
    if len(names) < 2:
        return False
    prefix = names[0][:-1]
    return any(list(names) == [f"{prefix}{start + index}" for index in range(len(names))] for start in (0, 1))


def match_components(names: Sequence[str], expected_names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each of `expected_names`, ignoring letter case, or -1 where it is absent."""
    lower_names = [name.lower() for name in names]
    lower_expected_names = [name.lower() for name in expected_names]
    if lower_names == lower_expected_names:  # The names may contain duplicates.
        return np.arange(len(names))
    indices = {name: index for index, name in enumerate(lower_names)}
    return np.array([indices.get(name, -1) for name in lower_expected_names], int)


def _find_text_action(selection: ColumnSelection, sample: RowBatch) -> list[str]:
    """Return the action's column if it holds names. Among several columns, True and False are the numbers 1 and 0."""
    has_several_columns = len(selection.action) > 1
    text_columns = [
        name
        for name in selection.action
        if cell_parsing.is_text_column(sample.columns[name], booleans_are_text=not has_several_columns)
    ]
    if has_several_columns and (text_columns or selection.settings.action_kind == "named"):
        raise InputError(
            "source.action: named actions take one column, and continuous actions take numeric columns, "
            f"not {list(selection.action)}"
        )
    return [] if selection.settings.action_kind == "continuous" else text_columns


def _group_observations(
    table: SourceTable, groups: ColumnGroups, sample: RowBatch
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the column of each image observation, and the columns of each vector observation.

    Each image, topic or list column is its own observation, unless the user has named a group for it.
    """
    topics = table.topics if table.is_sense_per_topic else {}
    topic_names = {column: name for name, topic in topics.items() for column in topic.columns}
    image_columns: dict[str, str] = {}
    vectors: dict[str, list[str]] = {}
    for group, columns in groups.items():
        for column in columns:
            is_image = images.is_image_column(sample.columns[column])
            default_name = column if is_image or cell_parsing.is_list_column(sample.columns[column]) else "observation"
            if column in topic_names:
                default_name = re.sub(r"\W+", "_", topic_names[column]).strip("_")
            if is_image:
                image_columns[get_sense_column_name(group if group and len(columns) == 1 else default_name)] = column
            else:
                vectors.setdefault(get_sense_column_name(group or default_name), []).append(column)
    clashing_names = image_columns.keys() & vectors.keys()
    if clashing_names:
        raise InputError(f"source.observation: an image and a vector are both named {min(clashing_names)}; rename one")
    return image_columns, vectors
