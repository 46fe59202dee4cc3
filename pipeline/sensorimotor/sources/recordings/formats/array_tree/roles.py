"""The conventional array names of robot learning datasets, and the default settings that follow from them."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sensorimotor.sources.recordings.records import METADATA_COLUMN_PATTERN

OBSERVATION_PATTERN = re.compile(r"(obs|observations?)(/|$)")
ACTION_NAMES = ("action", "actions", "act", "acts")
BASE_ACTION_NAMES = ("base_action", "base_actions")
"""Mobile ALOHA stores the velocity command of its base separately from the action of its arms."""
TIME_NAMES = ("time", "timestamp", "timestamps")
EPISODE_ID_NAMES = ("episode", "episode_id", "episode_ids", "episode_index", "episode_idx", "traj_id")
REWARD_NAMES = ("rewards", "reward", "rews", "rew")
DONE_NAMES = ("dones", "done")
"""Flags that some writers keep set on every row after the task is solved."""
TERMINATION_NAMES = ("terminations", "terminals", "terminated", "terminal", "is_terminal")
END_FLAG_NAMES = (*TERMINATION_NAMES, "timeouts", "timeout", "truncations", "truncated", "is_last", "episode_ends")
"""Flags that are set on the last row of an episode."""
START_FLAG_NAMES = ("episode_starts", "is_first")
EPISODE_END_INDEX_NAMES = ("meta/episode_ends", "episode_ends")
EPISODE_LENGTH_NAMES = ("traj_lengths", "episode_lengths")
TASK_NAMES = (
    "language_instruction",
    "instruction",
    "task_description",
    "task",
    "mission",
    "language",
    "lang",
    "prompt",
)

_COMMAND_PATTERN = re.compile(r"(^|[^a-z])actions?($|[^a-z])|cmd|command|control|ctrl|steer|throttle")
_NON_OBSERVATION_PATTERN = re.compile(r"(next_|infos?/|meta(data)?/|(discounts?|success|returns?|valids?|masks?)$)")
_PREFIXED_OBSERVATION_PATTERN = re.compile(r"obs|sense_")
_RESERVED_NAMES = frozenset(
    (*TIME_NAMES, *EPISODE_ID_NAMES, *REWARD_NAMES, *DONE_NAMES, *END_FLAG_NAMES, *START_FLAG_NAMES)
)


def find_first_name(candidates: Iterable[str], names: Collection[str]) -> str | None:
    """Return the first of `candidates` that is in `names`, or None."""
    return next((candidate for candidate in candidates if candidate in names), None)


def find_action_names(names: Collection[str]) -> list[str]:
    """Return those of the column `names` that form the action."""
    primary_name = find_first_name(ACTION_NAMES, names)
    if primary_name is None:
        return [name for name in names if name.startswith(("action/", "actions/"))]
    return [primary_name, *(name for name in BASE_ACTION_NAMES if name in names)]


def infer_default_settings(
    names: Sequence[str], ineligible_names: Collection[str], scalar_names: Collection[str], has_episode_index: bool
) -> dict[str, Any]:
    """Return the source settings that the column `names` imply, or an empty dict if they follow no array convention.

    `ineligible_names` are not observations unless nothing else is, in which case selecting them reports the reason.
    `scalar_names` have one value per step. `has_episode_index` says whether an array lists the episode boundaries.
    """
    action_names = find_action_names(names)
    observation_names = [name for name in names if OBSERVATION_PATTERN.match(name)]
    if not observation_names:
        # Names such as obs_speed follow the convention of tables, which applies when a format gives no defaults.
        if any(map(_PREFIXED_OBSERVATION_PATTERN.match, names)) or not (action_names or has_episode_index):
            return {}
        observation_names = [name for name in names if name not in action_names and _may_be_observation(name)]
    eligible_names = [name for name in observation_names if name not in ineligible_names]
    has_unidentified_command = not action_names and any(map(_COMMAND_PATTERN.search, names))
    return {
        "observation": eligible_names or observation_names or None,
        "action": None if has_unidentified_command else action_names,
        "time": find_first_name(TIME_NAMES, scalar_names),
        "episode": find_first_name(EPISODE_ID_NAMES, scalar_names),
    }


def _may_be_observation(name: str) -> bool:
    """Return whether `name` has no other conventional meaning."""
    if name in _RESERVED_NAMES or _NON_OBSERVATION_PATTERN.match(name):
        return False
    return not (_COMMAND_PATTERN.search(name) or METADATA_COLUMN_PATTERN.search(name))
