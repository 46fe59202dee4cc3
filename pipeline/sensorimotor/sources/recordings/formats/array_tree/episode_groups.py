"""Division of a container's arrays into groups with a common step axis: one for each episode, or one flat group."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sensorimotor.sources.recordings.formats.array_tree import roles
from sensorimotor.sources.recordings.formats.array_tree.protocol import ArrayInfo, ArrayReference, ArrayReferences
from sensorimotor.sources.recordings.records import get_natural_sort_key, normalize_name
from sensorimotor_actors.errors import InputError

MAX_ROW_COUNT = 200_000_000
MAX_STACKED_EPISODE_COUNT = 1_000_000
MAX_AGENT_COUNT = 16
"""If axis 1 is shared by all arrays and is longer than this, it counts steps rather than agents or stacked frames."""
STANDARD_EPISODE_PATTERN = re.compile(r"(demo|episode|traj|trajectory)_?\d+")
POSSIBLE_EPISODE_PATTERN = re.compile(
    r"((demo(nstration)?|ep(isode)?|traj(ectory)?|rollout|trial|run|seq(uence)?)[-_ ]?)?\d.*", re.IGNORECASE
)
"""A group with such a name is an episode only if it directly holds an observation or an action."""
REPLAY_BUFFER_INDEX_PATH = "meta/episode_ends"


@dataclass(frozen=True)
class ArrayGroup:
    """Arrays that share a step axis."""

    path: str
    episode_name: str | None
    """None for a flat group, which may hold many episodes."""
    row_count: int
    step_arrays: ArrayReferences
    """The arrays with `row_count` rows, or one more for the observation that follows the last action."""
    other_arrays: ArrayReferences


def find_array_groups(arrays: Mapping[str, ArrayInfo], source: str) -> tuple[list[ArrayGroup], list[str]]:
    """Return the groups that `arrays` form, in episode order, and the paths of the arrays outside every group.

    `source` names the container in error messages.
    """
    group_paths = _find_episode_paths(arrays, source)
    if not group_paths:
        # A diffusion-policy replay buffer has its step arrays under data/.
        prefix = "data/" if REPLAY_BUFFER_INDEX_PATH in arrays else ""
        references = _build_references({path.removeprefix(prefix): path for path in arrays}, arrays)
        group = _build_group("", None, references, source)
        return _unstack_episodes(group, source) or [group], []
    paths_by_group: dict[str, dict[str, str]] = defaultdict(dict)
    for array_path, group_path in group_paths.items():
        paths_by_group[group_path][array_path[len(group_path) + 1 :]] = array_path
    has_common_parent = len({path.rpartition("/")[0] for path in paths_by_group}) == 1
    groups = []
    for group_path in sorted(paths_by_group, key=get_natural_sort_key):
        episode_name = group_path.rpartition("/")[2] if has_common_parent else group_path
        references = _build_references(paths_by_group[group_path], arrays)
        groups.append(_build_group(group_path, episode_name, references, source))
    return groups, [path for path in arrays if path not in group_paths]


def _find_episode_paths(arrays: Mapping[str, ArrayInfo], source: str) -> dict[str, str]:
    """Return the path of the outermost episode group that contains each array, for the arrays that are in one."""
    is_root_flat = any(_is_observation_or_action(path) for path in arrays)
    episode_paths = set()
    for array_path, info in arrays.items():
        parts = array_path.split("/")
        if info.is_blocking and (array_path == "data" or STANDARD_EPISODE_PATTERN.fullmatch(parts[-1])):
            raise InputError(f"{source}: {array_path} cannot be read: {info.problem}")
        for depth, part in enumerate(parts[:-1], 1):
            is_possible = POSSIBLE_EPISODE_PATTERN.fullmatch(part) and _is_observation_or_action(parts[depth])
            is_standard = STANDARD_EPISODE_PATTERN.fullmatch(part)
            # Beside observations at the root, only a standard name with its own observations or actions is an episode.
            if (is_standard and is_possible) if is_root_flat else (is_standard or is_possible):
                episode_paths.add("/".join(parts[:depth]))
                break
    group_paths = {}
    for array_path in arrays:
        parts = array_path.split("/")
        ancestors = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        group_path = roles.find_first_name(ancestors, episode_paths)
        if group_path is not None:
            group_paths[array_path] = group_path
    return group_paths


def _is_observation_or_action(path: str) -> bool:
    first_part = path.partition("/")[0].lower()
    return first_part in roles.ACTION_NAMES or bool(roles.OBSERVATION_PATTERN.match(first_part))


def _build_references(array_paths: Mapping[str, str], arrays: Mapping[str, ArrayInfo]) -> dict[str, ArrayReference]:
    """Return a reference for each column name. `array_paths` maps paths within a group to keys of `arrays`.

    Each field of a structured array is a column, named ARRAY/FIELD.
    """
    references: dict[str, ArrayReference] = {}
    for relative_path, array_path in array_paths.items():
        info = arrays[array_path]
        parts = {relative_path: ArrayReference(array_path, info)}
        if info.dtype.names:
            parts = {}
            for field in info.dtype.names:
                field_info = ArrayInfo((*info.shape, *info.dtype[field].shape), info.dtype[field].base)
                parts[f"{relative_path}/{field}"] = ArrayReference(array_path, field_info, field)
        for part_name, reference in parts.items():
            name = normalize_name(part_name)
            if name in references:
                # Column names are case-insensitive, so neither array could be selected unambiguously.
                problem = f"{references[name].array_path} and {array_path} have the same name, ignoring letter case"
                reference = ArrayReference(array_path, ArrayInfo.from_problem(problem, is_blocking=True))
            references[name] = reference
    return references


def _build_group(path: str, episode_name: str | None, references: ArrayReferences, source: str) -> ArrayGroup:
    """Return the group of `references`, with its arrays divided by whether they have a row for each step."""
    lengths = {}
    for name, reference in references.items():
        shape = reference.info.shape
        is_metadata = name.startswith("metadata") or reference.array_path == REPLAY_BUFFER_INDEX_PATH
        if shape and 0 not in shape[1:] and not is_metadata and name not in roles.EPISODE_LENGTH_NAMES:
            lengths[name] = shape[0]
    row_count = _infer_row_count(lengths)
    _check_row_count(row_count, source)
    step_arrays = {name: references[name] for name, length in lengths.items() if length in (row_count, row_count + 1)}
    other_arrays = {name: reference for name, reference in references.items() if name not in step_arrays}
    return ArrayGroup(path, episode_name, row_count, step_arrays, other_arrays)


def _infer_row_count(lengths: Mapping[str, int]) -> int:
    """Return the length of the action or the reward, or else the most common of `lengths`, the longest in a tie."""
    for name in (*roles.find_action_names(lengths), *roles.REWARD_NAMES):
        if name in lengths:
            return lengths[name]
    observation_lengths = [length for name, length in lengths.items() if roles.OBSERVATION_PATTERN.match(name)]
    counts = Counter(observation_lengths or lengths.values())
    row_count = max(counts, key=lambda length: (counts[length], length), default=0)
    return row_count - 1 if row_count > 2 and row_count - 1 in lengths.values() else row_count


def _check_row_count(row_count: int, source: str) -> None:
    if row_count > MAX_ROW_COUNT:
        raise InputError(
            f"{source} declares {row_count:,} rows, and the limit is {MAX_ROW_COUNT:,}; "
            "check that the file is intact, or split it"
        )


def _unstack_episodes(group: ArrayGroup, source: str) -> list[ArrayGroup]:
    """Return a group for each episode if the arrays of `group` are (episodes, steps, ...), or else an empty list."""
    shapes = {name: reference.info.shape for name, reference in group.step_arrays.items()}
    action_names = roles.find_action_names(shapes)
    if not action_names or len(shapes[action_names[0]]) < 2:
        return []
    episode_count, step_count = shapes[action_names[0]][:2]
    stacked_names = [name for name, shape in shapes.items() if shape[1:2] in ((step_count,), (step_count + 1,))]
    observation_names = [name for name in shapes if roles.OBSERVATION_PATTERN.match(name)]
    observation_names = observation_names or [name for name in stacked_names if name not in action_names]
    has_vectors = any(len(shapes[name]) > 2 for name in observation_names)
    is_stacked = has_vectors and set(observation_names) <= set(stacked_names)
    has_scalar_rewards = any(len(shapes[name]) == 1 for name in roles.REWARD_NAMES if name in shapes)
    if not is_stacked or has_scalar_rewards or step_count <= min(episode_count, MAX_AGENT_COUNT):
        return []
    _check_row_count(episode_count * step_count, source)
    if episode_count > MAX_STACKED_EPISODE_COUNT:
        raise InputError(
            f"{source} declares {episode_count:,} episodes, and the limit is {MAX_STACKED_EPISODE_COUNT:,}"
        )
    other_arrays = {name: group.step_arrays[name] for name in shapes if name not in stacked_names}
    other_arrays.update(group.other_arrays)
    infos = {name: replace(group.step_arrays[name].info, shape=shapes[name][1:]) for name in stacked_names}
    groups = []
    for index in range(episode_count):
        step_arrays = {
            name: replace(group.step_arrays[name], info=info, episode_index=index) for name, info in infos.items()
        }
        groups.append(ArrayGroup("", str(index), step_count, step_arrays, other_arrays))
    return groups
