"""Validation of the arrays that users pass to `ObjectDiscovery`, and their conversion to numbers."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from sensorimotor.methods.objects.frames.clips import MISSING_ACTION, Clip
from sensorimotor.methods.objects.vectors.codebook import UNKNOWN_ID
from sensorimotor_actors.episodes import are_integer_names
from sensorimotor_actors.errors import InputError

TEXT_DTYPE_KINDS = "OUS"
MISSING_VALUE_STRINGS = ("None", "nan", "<NA>")
"""The string forms of the objects that mean a missing value in Python, numpy and pandas."""


def is_frame_sequence(observations: Any) -> bool:
    """Return whether `observations` are frames, rather than vectors."""
    return len(observations) > 0 and np.ndim(observations[0] if isinstance(observations, list) else observations) > 2


def validate_frames(frames: Any) -> np.ndarray:
    """Return `frames` as an array. Raise InputError unless it is uint8 and has shape (n, height, width, 3)."""
    if isinstance(frames, list):
        shapes = {np.shape(frame) for frame in frames}
        if len(shapes) > 1:
            raise InputError(f"frames must all have one shape, but their shapes include {sorted(shapes)[:3]}")
    array = np.asarray(frames)
    if array.dtype != np.uint8 or array.ndim != 4 or array.shape[3] != 3:
        raise InputError(f"frames must be uint8, of shape (n, height, width, 3), not {array.dtype} {array.shape}")
    return array


def validate_episodes(episodes: Any, row_count: int) -> np.ndarray | None:
    """Return `episodes` as an array, or None if it is None. Raise InputError unless it has shape (row_count,)."""
    if episodes is None:
        return None
    if np.shape(episodes) != (row_count,):
        raise InputError(f"episodes must have shape ({row_count},), one id per observation, not {np.shape(episodes)}")
    return np.asarray(episodes)


def collect_action_names(actions: Any) -> np.ndarray:
    """Return the sorted distinct names in `actions` if they are text, and otherwise an empty array."""
    actions = np.asarray(actions)
    if actions.dtype.kind not in TEXT_DTYPE_KINDS:
        return np.array([], str)
    return np.unique(actions[~_find_missing_actions(actions)].astype(str))


def encode_actions(actions: Any, action_names: np.ndarray, row_count: int) -> np.ndarray:
    """Return `actions` as a (row_count, components) numeric array, in which a missing action is NaN.

    A discrete action becomes its index in `action_names`, or UNKNOWN_ID if it is not there.
    """
    actions = np.asarray(actions)
    if actions.ndim not in (1, 2) or len(actions) != row_count:
        raise InputError(
            f"actions must have shape ({row_count},) or ({row_count}, k), one per observation, not {actions.shape}"
        )
    if actions.dtype.kind in TEXT_DTYPE_KINDS or (action_names.size and are_integer_names(action_names.tolist())):
        is_missing = _find_missing_actions(actions)
        indices = {name: index for index, name in enumerate(action_names.tolist())}
        distinct_names, inverse = np.unique(actions.astype(str), return_inverse=True)
        if actions.dtype.kind == "f":  # integer actions become floats in an array that also has NaN
            distinct_names = np.array([name.removesuffix(".0") for name in distinct_names.tolist()])
        actions = np.array([indices.get(name, UNKNOWN_ID) for name in distinct_names.tolist()])[inverse]
        if is_missing.any():
            actions = np.where(is_missing, np.nan, actions)
    return check_array(actions.reshape(row_count, -1), input_name="actions", ensure_all_finite="allow-nan")


def build_clip(frames: np.ndarray, actions: Any, episodes: Any) -> Clip:
    """Return the clip of all `frames`. A single column of text or of integers is read as discrete `actions`."""
    frame_count = len(frames)
    episodes = np.zeros(frame_count) if episodes is None else validate_episodes(episodes, frame_count)
    episode_indices = np.cumsum(np.append(0, episodes[1:] != episodes[:-1]))
    if actions is None or np.shape(actions) == (frame_count, 0):
        return Clip(frames, np.zeros((frame_count, 0)), episode_indices, start_row=0)
    actions = np.asarray(actions)
    if actions.dtype.kind != "f" and actions.shape in ((frame_count,), (frame_count, 1)):
        action_ids = np.unique(actions.ravel().astype(str), return_inverse=True)[1]
        action_ids[_find_missing_actions(actions.ravel())] = MISSING_ACTION
        return Clip(frames, action_ids, episode_indices, start_row=0)
    return Clip(frames, encode_actions(actions, np.array([]), frame_count).astype(float), episode_indices, start_row=0)


def _find_missing_actions(actions: np.ndarray) -> np.ndarray:
    """Return the mask of the entries of `actions` that are None, NaN or pandas' NA."""
    if actions.dtype.kind == "f":
        return np.isnan(actions)
    if actions.dtype.kind != "O":
        return np.zeros(actions.shape, bool)
    is_missing = [not isinstance(action, str) and str(action) in MISSING_VALUE_STRINGS for action in actions.flat]
    return np.array(is_missing, bool).reshape(actions.shape)
