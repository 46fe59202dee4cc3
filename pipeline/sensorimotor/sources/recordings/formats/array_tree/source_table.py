"""Presentation of a container of arrays as a `SourceTable`."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings.formats.array_tree import columns, episode_metadata, roles
from sensorimotor.sources.recordings.formats.array_tree.batch_merging import merge_small_batches
from sensorimotor.sources.recordings.formats.array_tree.columns import ColumnType
from sensorimotor.sources.recordings.formats.array_tree.episode_groups import ArrayGroup, find_array_groups
from sensorimotor.sources.recordings.formats.array_tree.protocol import ArrayInfo, ArrayTree, TreeOpener
from sensorimotor.sources.recordings.records import (
    BATCH_BYTES,
    EPISODE_NAME_COLUMN,
    REWARD_COLUMN,
    TASK_COLUMN,
    TERMINATED_COLUMN,
    ColumnSelection,
    NoRowsError,
    RowBatch,
    SourceTable,
)
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

MAX_COMPRESSION_RATIO = 10_000
"""Data that is this many times larger than its files was declared but never written. Deflate reaches about 1,000."""
MIN_RATIO_CHECK_BYTES = 256_000_000
"""Data up to this size is read whatever its compression ratio."""


@dataclass(frozen=True)
class _ContainerLayout:
    """Everything that a worker needs to read a container without listing it again."""

    path: StoragePath
    open_tree: TreeOpener
    groups: Sequence[ArrayGroup]
    empty_groups: Sequence[ArrayGroup]  # Those with no steps.
    column_types: Mapping[str, ColumnType]
    context_names: Mapping[str, str]  # From a key such as REWARD_COLUMN to the column that provides it.
    stored_bytes: int


def open_array_table(path: StoragePath, open_tree: TreeOpener) -> SourceTable:
    """Return the table of the container at `path`, which `open_tree` opens. Rows are numbered across its episodes."""
    with open_tree(path) as tree:
        arrays = tree.list_arrays()
        file_sizes = tree.list_file_sizes()
        all_groups, ungrouped_paths = find_array_groups(arrays, str(path))
        _check_step_definitions(path, all_groups)
        groups = [group for group in all_groups if group.row_count]
        if not groups:
            raise NoRowsError(f"{path} has no arrays with a row for each step")
        column_types = _infer_column_types(tree, groups)
    context_names = _find_context_names(column_types)
    consumed_names = {*context_names.values()}
    for group in groups:
        consumed_names.update(episode_metadata.find_consumed_names(group))
    unused_streams = {name: arrays[name].problem or "it is outside the episode groups" for name in ungrouped_paths}
    empty_groups = [group for group in all_groups if not group.row_count]
    unused_streams |= {group.path: "the episode has no steps" for group in empty_groups}
    unused_streams |= _describe_other_arrays(groups, {*column_types, *consumed_names})
    stored_bytes = sum(file_sizes.values())
    layout = _ContainerLayout(path, open_tree, groups, empty_groups, column_types, context_names, stored_bytes)
    return SourceTable(
        path,
        list(column_types),
        functools.partial(_read_batches, layout),
        list(file_sizes),
        defaults=_infer_defaults(groups, column_types),
        components=_name_action_components(column_types),
        unusable_columns={name: value.problem for name, value in column_types.items() if value.problem},
        unused_streams=unused_streams,
        consumed_columns=sorted(consumed_names),
    )


def _check_step_definitions(path: StoragePath, groups: Sequence[ArrayGroup]) -> None:
    """Raise InputError if an array that defines the steps of a group is unreadable, so that its rows are unknown."""
    for group in groups:
        boundary_names = episode_metadata.FLAG_NAMES if group.episode_name is None else ()
        for name, reference in group.other_arrays.items():
            if reference.info.problem and (not group.row_count or name in boundary_names):
                raise InputError(f"{path}: {reference.array_path} cannot be read: {reference.info.problem}")


def _infer_column_types(tree: ArrayTree, groups: Sequence[ArrayGroup]) -> dict[str, ColumnType]:
    """Return the type of every column of `groups`. A column that is unreadable in any group is unsupported."""
    column_types: dict[str, ColumnType] = {}
    for group in groups:
        for name, reference in group.step_arrays.items():
            if name not in column_types:
                column_types[name] = columns.infer_column_type(tree, name, reference)
        for name, reference in group.other_arrays.items():
            info = reference.info
            if info.problem:
                location = "" if group.episode_name is None else f"in {group.path}, "
                column_types[name] = ColumnType("unsupported", info, problem=location + info.problem)
    # If no observation has the right length, the error for selecting one gives the reason.
    for name, reason in _describe_other_arrays(groups, set(column_types)).items():
        if roles.OBSERVATION_PATTERN.match(name):
            column_types[name] = ColumnType("unsupported", ArrayInfo.from_problem(reason), problem=reason)
    return column_types


def _find_context_names(column_types: Mapping[str, ColumnType]) -> dict[str, str]:
    """Return the columns that hold the reward, the termination flag and the task text, by their `RowBatch` key."""
    scalar_names = [name for name, value in column_types.items() if episode_metadata.is_scalar(value.info)]
    text_names = {name.rpartition("/")[2]: name for name, value in column_types.items() if value.content == "text"}
    task_name = roles.find_first_name(roles.TASK_NAMES, text_names)
    names = {
        REWARD_COLUMN: roles.find_first_name(roles.REWARD_NAMES, scalar_names),
        TERMINATED_COLUMN: roles.find_first_name((*roles.TERMINATION_NAMES, *roles.DONE_NAMES), scalar_names),
        TASK_COLUMN: task_name and text_names[task_name],
    }
    return {key: name for key, name in names.items() if name}


def _describe_other_arrays(groups: Sequence[ArrayGroup], used_names: set[str]) -> dict[str, str]:
    """Return why each array that is not among `used_names` cannot be a column."""
    reasons: dict[str, str] = {}
    for group in groups:
        for name, reference in group.other_arrays.items():
            if name not in used_names and name not in reasons:
                shape = reference.info.shape
                reasons[name] = f"its shape {shape} does not have one row for each of {group.row_count} steps"
    return reasons


def _infer_defaults(groups: Sequence[ArrayGroup], column_types: Mapping[str, ColumnType]) -> dict[str, object]:
    """Return the default source settings. An unreadable array stays selected, so that its error is raised."""
    ineligible_names = [
        name
        for name, value in column_types.items()
        if value.content in ("text", "unsupported") and not value.info.is_blocking
    ]
    scalar_names = [name for name, value in column_types.items() if episode_metadata.is_scalar(value.info)]
    has_episode_index = episode_metadata.find_episode_index_name(groups[0]) is not None
    return roles.infer_default_settings(list(column_types), ineligible_names, scalar_names, has_episode_index)


def _name_action_components(column_types: Mapping[str, ColumnType]) -> dict[str, list[str]]:
    """Return names for the main action's components that are the same with and without a base action."""
    name = roles.find_first_name(roles.ACTION_NAMES, column_types)
    if name is None or column_types[name].info.row_size < 2:
        return {}
    if not any(base_name in column_types for base_name in roles.BASE_ACTION_NAMES):
        return {}
    return {name: [f"action{index}" for index in range(column_types[name].info.row_size)]}


def _read_batches(layout: _ContainerLayout, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield the selected columns of every group in batches of at most about BATCH_BYTES, then any dropped count."""
    _check_declared_size(layout, selection.columns)
    yield from merge_small_batches(_read_groups(layout, selection))
    surplus_count = sum(
        _count_surplus_rows(group, selection.senses) for group in (*layout.groups, *layout.empty_groups)
    )
    if surplus_count:
        dropped_rows = {"observations beyond the last action of their episode": surplus_count}
        yield RowBatch(layout.path, np.array([], int), {}, dropped_rows=dropped_rows)


def _count_surplus_rows(group: ArrayGroup, names: Sequence[str]) -> int:
    """Return by how many rows the longest of the arrays `names` that do not fit `group` exceeds its step count."""
    shapes = [group.other_arrays[name].info.shape for name in names if name in group.other_arrays]
    return max([0, *(shape[0] - group.row_count for shape in shapes if shape)])


def _read_groups(layout: _ContainerLayout, selection: ColumnSelection) -> Iterator[RowBatch]:
    """Yield the selected columns of every group, in batches that do not span groups."""
    row_offset = 0
    with layout.open_tree(layout.path) as tree:
        # LIBERO stores one task for all episodes, on their parent group.
        parent_path = layout.groups[0].path.rpartition("/")[0]
        parent_task = episode_metadata.read_task_attribute(tree, parent_path)
        shares_parent = all(group.path.rpartition("/")[0] == parent_path for group in layout.groups)
        for group in layout.groups:
            task = episode_metadata.read_group_task(tree, group) or (parent_task if shares_parent else None)
            yield from _read_group(tree, layout, group, selection, row_offset, task)
            row_offset += group.row_count


def _check_declared_size(layout: _ContainerLayout, names: Sequence[str]) -> None:
    """Raise InputError if the columns `names` declare far more data than the container's files can hold."""
    declared_bytes = 0
    for group in layout.groups:
        infos = [group.step_arrays[name].info for name in names if name in group.step_arrays]
        declared_bytes += group.row_count * sum(info.row_bytes for info in infos)
    if declared_bytes > max(MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * layout.stored_bytes):
        row_count = sum(group.row_count for group in layout.groups)
        raise InputError(
            f"{layout.path} declares {row_count:,} rows ({declared_bytes:,} bytes) but stores only "
            f"{layout.stored_bytes:,} bytes, so most rows were never written; resize its arrays to the recorded rows"
        )


def _read_group(
    tree: ArrayTree,
    layout: _ContainerLayout,
    group: ArrayGroup,
    selection: ColumnSelection,
    row_offset: int,
    task: str | None,
) -> Iterator[RowBatch]:
    """Yield the rows of `group`, numbered from `row_offset` + 1. A column that the group lacks has missing values."""
    start_mask = episode_metadata.compute_start_mask(tree, group, str(layout.path))
    episode_name = group.episode_name
    if episode_name is None and selection.episode is None and start_mask.sum() == 1:
        episode_name = layout.path.stem
    constants = {EPISODE_NAME_COLUMN: episode_name, TASK_COLUMN: task}
    absent_names = [name for name in selection.columns if name not in group.step_arrays]
    notes = {f"episodes without a row of {name} for each step": 1 for name in absent_names}
    row_bytes = sum(layout.column_types[name].row_bytes for name in selection.columns)
    batch_size = max(BATCH_BYTES // max(row_bytes, 1), 1)
    for start in range(0, group.row_count, batch_size):
        stop = min(start + batch_size, group.row_count)
        batch_columns = {key: pa.repeat(text, stop - start) for key, text in constants.items() if text is not None}
        for name in selection.columns:
            column_type = layout.column_types[name]
            if name in absent_names:
                batch_columns[name] = columns.build_missing_column(stop - start, column_type, selection.image_shape)
                continue
            values = group.step_arrays[name].read_rows(tree, start, stop)
            if name in (*selection.time, selection.episode) and values.size == len(values):
                values = values.reshape(-1)
            batch_columns[name] = columns.convert_to_column(values, column_type, selection.image_shape)
        batch_columns |= _read_context_columns(tree, layout, group, start, stop)
        rows = row_offset + 1 + np.arange(start, stop)
        yield RowBatch(layout.path, rows, batch_columns, restarts=start_mask[start:stop], notes={} if start else notes)


def _read_context_columns(
    tree: ArrayTree, layout: _ContainerLayout, group: ArrayGroup, start: int, stop: int
) -> dict[str, pa.Array]:
    """Return the reward, termination flag and task text of the rows from `start` up to `stop`, where they exist."""
    context_columns = {}
    for key, name in layout.context_names.items():
        if name not in group.step_arrays:
            continue
        values = group.step_arrays[name].read_rows(tree, start, stop)
        if key == TASK_COLUMN:
            context_columns[key] = columns.convert_to_text(values)
        elif values.size == len(values):
            values = values.reshape(-1)
            context_columns[key] = pa.array(values > 0 if key == TERMINATED_COLUMN else values.astype(np.float64))
    return context_columns
