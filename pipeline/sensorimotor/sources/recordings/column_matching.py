"""Resolving the names, patterns and positions in the source settings to the columns of a table."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Sequence

from sensorimotor.sources.recordings.records import (
    METADATA_COLUMN_PATTERN,
    ColumnSelection,
    RowBatch,
    SourceTable,
    normalize_name,
)
from sensorimotor.sources.recordings.settings import Column
from sensorimotor_actors.errors import InputError

CLOCK_PATTERN = re.compile(r"time|stamp|^date|^(t|ts|t_[mun]?s|clock|seconds|millis)$")
ROBOT_PATTERN = re.compile(r"^(robot|vehicle)([_ ]?(id|name))?$")
COMMAND_PATTERN = re.compile(r"action|cmd|command|control|steer|throttle|output|setpoint")


class NoColumnError(InputError):
    """A table lacks a column that the settings name. Another table may have it."""

    def __init__(self, table: SourceTable, problem: str) -> None:
        super().__init__(problem)
        self.table = table

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)  # The table need not be sent back from a worker.


def match_names(names: Sequence[str], pattern: str) -> list[str]:
    """Return the `names` that match `pattern`. Brackets are literal, as in `gyro[*]`, if any name then matches."""
    return fnmatch.filter(names, pattern.replace("[", "[[]")) or fnmatch.filter(names, pattern)


def select_columns(
    table: SourceTable,
    requested: Sequence[Column],
    setting: str,
    reserved: Collection[str | None] = (),
    allow_absent: bool = False,
) -> list[str]:
    """Return the columns of `table` that `requested`, the value of `source.<setting>`, selects.

    A pattern does not match the `reserved` columns. With `allow_absent`, a column or topic that the table lacks or
    cannot read is left out; otherwise it raises InputError.
    """
    duplicated_names = {name for name, count in Counter(table.columns).items() if count > 1}
    selected = []
    for column in requested:
        problem = _get_topic_problem(table, column)
        if problem and not allow_absent:
            raise InputError(f"{table}: the topic {column} cannot be read: {problem}")
        names = [] if problem else _find_columns(table, column, reserved)
        if not names and not allow_absent:
            noun = "topic" if table.topics else "column"
            raise NoColumnError(table, f"source.{setting}: {table} has no {noun} {column!r}")
        for name in names:
            if name in duplicated_names:
                raise InputError(f"{table} has two columns named {name!r}; rename one")
            if name not in table.unusable_columns:
                selected.append(name)
            elif not allow_absent:
                raise InputError(f"source.{setting}: {name} in {table} cannot be used: {table.unusable_columns[name]}")
    return list(dict.fromkeys(selected))


def select_column(table: SourceTable, column: Column, setting: str) -> str:
    """Return the one column of `table` that `column`, the value of `source.<setting>`, selects."""
    names = select_columns(table, [column], setting)
    if len(names) > 1:
        raise InputError(f"source.{setting}: {column!r} matches {', '.join(names)}; it must be one column")
    return names[0]


def infer_conventional_roles(names: Sequence[str]) -> dict[str, object]:
    """Return the source settings for columns named `obs*` or `sense_*`, and `action*`. Other `names` give none."""
    senses = [name for name in names if re.match(r"obs|sense_", name)]
    actions = [name for name in names if name.startswith("action")]
    other_names = [name for name in names if not re.match(r"obs|sense_|action", name)]
    if not senses or (not actions and any(map(COMMAND_PATTERN.search, other_names))):
        return {}
    time = next((name for name in other_names if name in ("time", "timestamp", "t")), None)
    episode_names = [name for name in other_names if name.startswith("episode")]
    episode = next(iter(episode_names or filter(ROBOT_PATTERN.search, other_names)), None)
    return {"observation": senses, "action": actions, "time": time, "episode": episode}


def read_first_batch(table: SourceTable, selection: ColumnSelection) -> RowBatch | None:
    """Return the first batch of `table` that has rows, or None if there is none."""
    return next((batch for batch in table.read_batches(selection) if len(batch.rows)), None)


def _find_columns(table: SourceTable, column: Column, reserved: Collection[str | None]) -> list[str]:
    """Return the columns that one name, pattern, position or range of positions matches."""
    names = table.columns
    if isinstance(column, int):
        return [names[column]] if -len(names) <= column < len(names) else []
    pattern = normalize_name(column)
    if pattern in names:
        return [pattern]
    position_range = re.fullmatch(r"(\d+)\.\.(\d+)", pattern)
    if position_range:
        first, last = map(int, position_range.groups())
        return list(names[first : last + 1]) if last < len(names) else []
    matches = _find_topic_columns(table, pattern)
    matches = matches or [name for name in match_names(names, pattern) if name not in table.unusable_columns]
    if not pattern.strip("*"):
        matches = [name for name in matches if not METADATA_COLUMN_PATTERN.search(name)]
    return [name for name in matches if name not in reserved] if re.search(r"[*?]", pattern) else matches


def _normalize_path(path: str) -> str:
    return path.replace(".", "/").strip("/")


def _get_topic_problem(table: SourceTable, column: Column) -> str:
    """Return why the topic that `column` names cannot be read, or "" if it can or if there is no such topic."""
    path = _normalize_path(normalize_name(str(column)))
    return next((topic.problem for name, topic in table.topics.items() if _normalize_path(name) == path), "")


def _find_topic_columns(table: SourceTable, pattern: str) -> list[str]:
    """Return the default columns of the topics that match `pattern`, or else the fields at or under that path."""
    if not table.topics:
        return []
    path = _normalize_path(pattern)
    topics = {_normalize_path(name): topic for name, topic in table.topics.items()}
    topic_paths = match_names(list(topics), path)
    if topic_paths:
        return [column for topic_path in topic_paths for column in topics[topic_path].default_columns]
    columns_by_path = {_normalize_path(column): column for column in table.columns}
    for field_pattern in (path, f"{path}/*", f"{path}[*]"):
        field_paths = match_names(list(columns_by_path), field_pattern)
        if field_paths:
            return [columns_by_path[field_path] for field_path in field_paths]
    return []
