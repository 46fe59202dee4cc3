"""Conversion of Gymnasium spaces to senses and actions, and of observations to stored values."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sensorimotor_actors import episodes
from sensorimotor_actors.episodes import MIN_IMAGE_SIDE, Action, Sense
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.settings import GymnasiumSettings

MAX_DISCRETE_ACTIONS = 10_000
MAX_FINITE_BOUND = 1e15
"""A bound of this magnitude or more, such as the largest float, means that the value is unbounded."""
NUMERIC_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
BYTE_RANGE = (0, 255)
UNIT_RANGE = (0, 1)
KeyPath = tuple[Any, ...]
"""The keys and indices that lead from a nested Dict or Tuple space to one of its leaf spaces."""


def iterate_leaf_spaces(space: gymnasium.Space, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, gymnasium.Space]]:
    """Yield the key path and the space of every leaf of `space`, which is itself at `key_path`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, Mapping) else enumerate(space):
            yield from iterate_leaf_spaces(subspace, (*key_path, key))
    else:
        yield key_path, space


def get_nested_value(value: Any, key_path: KeyPath) -> Any:
    """Return the element of the nested `value` at `key_path`."""
    for key in key_path:
        value = value[key]
    return value


def build_space_element(space: gymnasium.Space, components: Iterator[float]) -> Any:
    """Return the element of `space` that is nearest to the next values of `components`, which fill its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: build_space_element(subspace, components) for key, subspace in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(build_space_element(subspace, components) for subspace in space)
    low, high = compute_bounds([space])
    values = np.fromiter(components, float, count=len(low)).clip(low, high)
    if np.dtype(space.dtype).kind != "f":
        values = values.round()
    return int(values[0]) if isinstance(space, spaces.Discrete) else values.astype(space.dtype).reshape(space.shape)


def build_senses(
    space: gymnasium.Space, settings: GymnasiumSettings, get_first_observation: Callable[[], Any]
) -> dict[KeyPath, Sense]:
    """Return a sense, with images at native size, for each leaf of `space` that `settings.observation` selects.

    `get_first_observation` returns an observation from `reset`. It is called only if an array's shape is ambiguous.
    """
    leaf_spaces = dict(iterate_leaf_spaces(space))
    key_paths = {".".join(map(str, key_path)) or "observation": key_path for key_path in leaf_spaces}
    numeric_names = [name for name, path in key_paths.items() if isinstance(leaf_spaces[path], NUMERIC_SPACES)]
    selected_names = settings.observation or numeric_names
    if not selected_names or set(selected_names) - set(numeric_names):
        raise InputError(
            f"source.observation: {settings.id} offers the numeric observations {numeric_names}, "
            f"not {list(selected_names)}"
        )

    def get_first_value(key_path: KeyPath) -> np.ndarray:
        return np.asarray(get_nested_value(get_first_observation(), key_path))

    senses = {}
    for name in selected_names:
        key_path = key_paths[name]
        column_name = episodes.get_sense_column_name(name)
        image_sense = _build_image_sense(column_name, leaf_spaces[key_path], partial(get_first_value, key_path))
        senses[key_path] = image_sense or _build_vector_sense(column_name, leaf_spaces[key_path])
    return senses


def resize_image_senses(senses: dict[KeyPath, Sense], image_size: int | None) -> dict[KeyPath, Sense]:
    """Return `senses` with every image's height and width set to `image_size`, unless that is None."""
    if image_size is None:
        return senses
    update = {"shape": (image_size, image_size, 3)}
    return {path: sense.model_copy(update=update) if sense.kind == "image" else sense for path, sense in senses.items()}


def _build_vector_sense(name: str, space: gymnasium.Space) -> Sense:
    """Return the sense `name` that holds the flattened values of `space`."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low, high = compute_bounds([space])
        categories = tuple(zip(low.astype(int).tolist(), (high - low + 1).astype(int).tolist(), strict=True))
        return Sense(name=name, kind="integer", shape=(len(categories),), categories=categories)
    is_float = np.dtype(space.dtype).kind == "f"
    return Sense(name=name, kind="float" if is_float else "integer", shape=(math.prod(space.shape or ()),))


def _build_image_sense(name: str, space: gymnasium.Space, get_first_value: Callable[[], np.ndarray]) -> Sense | None:
    """Return the image sense `name`, or None if `space` holds no image. `get_first_value` returns its reset value."""
    shape = space.shape or ()
    pixel_range = _get_pixel_range(space)
    is_byte_image = episodes.is_image_array(shape, space.dtype)
    if pixel_range is None and not is_byte_image:
        return None
    has_channel_axis = len(shape) == 3 and min(shape[1], max(shape[0], shape[2])) >= MIN_IMAGE_SIDE > min(shape)
    if not has_channel_axis and episodes.infer_image_layout(shape) is None:
        return None
    channel_count = min(shape) if has_channel_axis else 1
    frame_count = channel_count // 3 if channel_count % 3 == 0 else channel_count
    if channel_count == 4 and shape[-1] == 4 and _has_alpha_channel(get_first_value()):
        frame_count = 1
    # Other numbers of channels may also be feature planes, such as one-hot maps, of which none may be discarded.
    may_be_planes = channel_count not in (1, 3, 4) and not is_byte_image and pixel_range != BYTE_RANGE
    if may_be_planes and not _is_initial_stack(get_first_value(), frame_count):
        return None
    sense = Sense(
        name=name,
        kind="image",
        shape=(),
        pixel_range=None if space.dtype == np.uint8 else pixel_range,
        stacked_frame_count=frame_count,
    )
    height, width = episodes.convert_source_image(np.zeros(shape, np.uint8), sense).shape[:2]
    return sense.model_copy(update={"shape": (height, width, 3)})


def _get_pixel_range(space: gymnasium.Space) -> tuple[float, float] | None:
    """Return the finite bounds that all elements of `space` have in common, or None if they cannot be pixels."""
    if not isinstance(space, spaces.Box) or space.low.size == 0:
        return None
    low = float(space.low.flat[0])
    high = float(space.high.flat[0])
    if (space.low != low).any() or (space.high != high).any() or not -MAX_FINITE_BOUND < low < high < MAX_FINITE_BOUND:
        return None
    if np.dtype(space.dtype).kind != "f":
        is_pixel_range = (low, high) == BYTE_RANGE  # integers in any other range are symbols
    else:
        is_pixel_range = len(space.shape) > 2 or (low, high) in (BYTE_RANGE, UNIT_RANGE)  # a matrix may be a table
    return (low, high) if is_pixel_range else None


def _has_alpha_channel(image: np.ndarray) -> bool:
    """Return whether the (height, width, 4) `image` from `reset` is RGBA, and not a stack of four frames.

    An alpha channel is constant (0, 1 or 255), whereas the newest frame of an initial stack is blank only if all are.
    """
    alpha = image[0, 0, -1]
    return bool(alpha in (0, 1, 255) and (image[..., -1] == alpha).all() and (image != alpha).any())


def _is_initial_stack(image: np.ndarray, frame_count: int) -> bool:
    """Return whether `image` holds `frame_count` frames, padded as after `reset` with zeros or copies of the newest."""
    *older_frames, newest_frame = np.split(episodes.move_channels_last(image), frame_count, axis=-1)
    is_padding = [np.array_equal(frame, newest_frame) or not frame.any() for frame in older_frames]
    return all(is_padding) and bool(newest_frame.any())


def encode_sense(value: Any, sense: Sense) -> np.ndarray:
    """Return a copy of the observed `value` with the shape and dtype of `sense`. A non-finite float becomes NaN."""
    if sense.kind == "image":
        return _encode_image(np.asarray(value), sense)
    if sense.kind == "integer":
        return np.array(value, np.int64).reshape(sense.shape)
    return np.where(np.isfinite(value), value, np.nan).astype(np.float64).reshape(sense.shape)


def _encode_image(image: np.ndarray, sense: Sense) -> np.ndarray:
    """Return the newest frame of `image` as uint8 of shape `sense.shape`. NaN pixels become black."""
    if sense.pixel_range and image.dtype != np.uint8:
        low, high = sense.pixel_range
        image = np.where(np.isfinite(image), image, np.clip(np.nan_to_num(image, nan=low), low, high))
        # Pixels slightly out of range, as from added noise, are clipped.
        if image.min() < 2 * low - high or image.max() > 2 * high - low:
            raise InputError(
                f"{sense.name} has pixel values from {image.min():g} to {image.max():g}, but its space declares "
                f"{low:g} to {high:g}; correct the bounds of the environment's observation_space"
            )
    return episodes.resize_image(episodes.convert_source_image(image, sense), *sense.shape[:2])


def check_pixel_range(images: np.ndarray, sense: Sense) -> None:
    """Raise an InputError if the stored `images` of `sense` were declared from 0 to 255, but range from 0 to 1."""
    if sense.pixel_range == BYTE_RANGE and images.max() == 1:
        raise InputError(
            f"{sense.name} has pixel values from 0 to 1, but its space declares 0 to 255; correct the bounds of the "
            "environment's observation_space"
        )


def compute_bounds(leaf_spaces: Collection[gymnasium.Space]) -> tuple[np.ndarray, np.ndarray]:
    """Return the inclusive lower and upper bounds of all components of `leaf_spaces`, each of shape (components,)."""
    bounds: list[tuple[Any, Any]] = []
    for space in leaf_spaces:
        match space:
            case spaces.Box():
                bounds.append((space.low, space.high))
            case spaces.Discrete():
                bounds.append((space.start, space.start + space.n - 1))
            case spaces.MultiDiscrete():
                bounds.append((space.start, space.start + space.nvec - 1))
            case spaces.MultiBinary():
                bounds.append((np.zeros(space.shape), np.ones(space.shape)))
            case _:
                raise InputError(
                    f"the action space {space} is not supported; use Box, Discrete, MultiDiscrete or MultiBinary spaces"
                )
    lower_bounds = np.concatenate([np.ravel(low) for low, _ in bounds])
    upper_bounds = np.concatenate([np.ravel(high) for _, high in bounds])
    return lower_bounds.astype(float), upper_bounds.astype(float)


def build_action(leaf_spaces: Collection[gymnasium.Space]) -> Action:
    """Return the action for `leaf_spaces`: continuous if any is a Box, or else one discrete action per combination."""
    low, high = compute_bounds(leaf_spaces)
    if any(isinstance(space, spaces.Box) for space in leaf_spaces):
        is_bounded = np.maximum(np.abs(low), np.abs(high)) < MAX_FINITE_BOUND
        return Action(
            kind="continuous",
            names=tuple(f"action{index}" for index in range(len(low))),
            low=tuple(np.where(is_bounded, low, 0).tolist()),
            high=tuple(np.where(is_bounded, high, 0).tolist()),
        )
    value_counts = (high - low + 1).astype(int).tolist()
    action_count = math.prod(value_counts)
    if action_count > MAX_DISCRETE_ACTIONS:
        raise InputError(f"the action space has {action_count:,} combinations; the limit is {MAX_DISCRETE_ACTIONS:,}")
    combinations = (low.astype(int) + offsets for offsets in np.ndindex(*value_counts))
    return Action(kind="named", names=tuple(",".join(map(str, combination)) for combination in combinations))
