"""Episode boundaries and task text of an array group."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from sensorimotor.sources.recordings.formats.array_tree import roles
from sensorimotor.sources.recordings.formats.array_tree.columns import convert_to_text
from sensorimotor.sources.recordings.formats.array_tree.episode_groups import ArrayGroup
from sensorimotor.sources.recordings.formats.array_tree.protocol import ArrayInfo, ArrayTree
from sensorimotor_actors.errors import InputError

FLAG_NAMES = (*roles.END_FLAG_NAMES, *roles.START_FLAG_NAMES, *roles.DONE_NAMES)
JSON_ATTRIBUTE_NAMES = ("ep_meta", "problem_info")
"""The attributes in which RoboCasa and LIBERO store a JSON object that holds the task text."""


def find_episode_index_name(group: ArrayGroup) -> str | None:
    """Return the name of the array that lists the ends or the lengths of the episodes in `group`, or None."""
    if group.episode_name is not None:
        return None
    return roles.find_first_name((*roles.EPISODE_END_INDEX_NAMES, *roles.EPISODE_LENGTH_NAMES), group.other_arrays)


def find_flag_names(group: ArrayGroup) -> list[str]:
    """Return the names of the arrays whose flags mark the episode boundaries in `group`."""
    if group.episode_name is not None or find_episode_index_name(group):
        return []
    return [name for name in FLAG_NAMES if name in group.step_arrays and is_scalar(group.step_arrays[name].info)]


def find_consumed_names(group: ArrayGroup) -> list[str]:
    """Return the names of the arrays of `group` that provide its episode boundaries or its constant task text."""
    names = [find_episode_index_name(group), find_constant_task_name(group), *find_flag_names(group)]
    return [name for name in names if name is not None]


def is_scalar(info: ArrayInfo) -> bool:
    """Return whether the array that `info` describes has one number or boolean in each row."""
    return info.dtype.kind in "buifM" and info.row_size == 1


def compute_start_mask(tree: ArrayTree, group: ArrayGroup, source: str) -> np.ndarray:
    """Return a boolean (rows,) array that marks the first row of each episode. `source` names the container."""
    start_mask = np.zeros(group.row_count, bool)
    start_mask[0] = True
    index_name = find_episode_index_name(group)
    if index_name is not None:
        episode_ends = _read_episode_ends(tree, group, index_name, source)
        start_mask[episode_ends[episode_ends < group.row_count]] = True
    for name in find_flag_names(group):
        flags = group.step_arrays[name].read_rows(tree, 0, group.row_count).reshape(-1) > 0
        if name in roles.START_FLAG_NAMES:
            start_mask |= flags
        elif name in roles.DONE_NAMES:
            start_mask[1:] |= flags[:-1] & ~flags[1:]
        else:
            start_mask[1:] |= flags[:-1]
    return start_mask


def _read_episode_ends(tree: ArrayTree, group: ArrayGroup, name: str, source: str) -> np.ndarray:
    """Return the exclusive end row of each episode, from the array `name` of episode ends or lengths."""
    reference = group.other_arrays[name]
    info = reference.info
    if info.problem:
        raise InputError(f"{source}: {name} cannot be read: {info.problem}")
    if len(info.shape) != 1 or not is_scalar(info) or info.shape[0] > group.row_count:
        raise InputError(f"{source}: {name} must have one integer for each episode, but is {info.dtype} {info.shape}")
    values = reference.read_rows(tree, 0, info.shape[0]).astype(np.int64)
    episode_ends = np.cumsum(values) if name in roles.EPISODE_LENGTH_NAMES else values
    if (np.diff(episode_ends, prepend=0) < 0).any() or (episode_ends > group.row_count).any():
        raise InputError(
            f"{source}: {name} gives episode ends that decrease, or exceed the {group.row_count:,} rows of the arrays "
            f"(the largest is {episode_ends.max():,}); restore the missing rows, or correct {name}"
        )
    return episode_ends


def find_constant_task_name(group: ArrayGroup) -> str | None:
    """Return the name of an array of `group` that holds one task text for all rows, or None."""
    for name in roles.TASK_NAMES:
        reference = group.other_arrays.get(name)
        if reference and reference.info.shape in ((), (1,)) and reference.info.dtype.kind in "OSUT":
            return name
    return None


def read_group_task(tree: ArrayTree, group: ArrayGroup) -> str | None:
    """Return the task text in a single-valued array or an attribute of `group`, or None if there is none."""
    name = find_constant_task_name(group)
    if name is not None:
        return convert_to_text(group.other_arrays[name].read_rows(tree, 0, 1))[0].as_py()
    return read_task_attribute(tree, group.path)


def read_task_attribute(tree: ArrayTree, group_path: str) -> str | None:
    """Return the task text in the attributes of the group at `group_path`, or None if there is none."""
    attributes = tree.read_attributes(group_path, (*roles.TASK_NAMES, *JSON_ATTRIBUTE_NAMES))
    for name in JSON_ATTRIBUTE_NAMES:
        with suppress(TypeError, ValueError):
            attributes = json.loads(attributes.get(name, "{}")) | attributes
    texts = (_decode_text(attributes.get(name)) for name in roles.TASK_NAMES)
    return next(filter(None, texts), None)


def _decode_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.encode(errors="replace").decode() if isinstance(value, str) else None
