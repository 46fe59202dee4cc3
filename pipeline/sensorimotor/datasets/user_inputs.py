"""Observations and actions as users pass them from Python, validated and converted to a model's spec."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sensorimotor.datasets.episode_batch import MISSING_DISCRETE_ACTION, EpisodeBatch, compute_presence_mask
from sensorimotor_actors.episodes import (
    SCAN_LENGTH_TOLERANCE,
    Action,
    Sense,
    Spec,
    are_integer_names,
    compute_resampling_indices,
    convert_source_image,
    get_sense_column_name,
    resize_image,
)
from sensorimotor_actors.errors import InputError

MAX_LISTED_NAMES = 20

Observation = Mapping[str, Any] | np.ndarray | Sequence[Any] | None
"""Values by sense or by column name, as a dict or a pandas object. A model with one sense also takes a bare array.

None and NaN are missing values.
"""


def parse_episode(spec: Spec, observations: Observation, actions: Any) -> EpisodeBatch:
    """Return one episode as a batch. `actions[t]` is the action taken after `observations[t]`, and may be missing."""
    arrays, presence_mask = parse_observations(spec, observations)
    step_count = len(presence_mask)
    parsed_actions = parse_actions(spec.action, actions, step_count, allow_missing=True)
    if len(parsed_actions) != step_count:
        raise InputError(
            f"there are {step_count} observations but {len(parsed_actions)} actions; give one of each for every step"
        )
    return EpisodeBatch(arrays, presence_mask, parsed_actions, parsed_actions, np.array([[0, step_count]]))


def parse_observations(spec: Spec, observations: Observation) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each sense of a sequence of `observations` as (steps, *shape), and the (steps, senses) presence mask."""
    values_by_sense = _group_by_sense(spec, observations)
    step_counts = {len(values) for values in values_by_sense if values is not None}
    if len(step_counts) != 1 or 0 in step_counts:
        raise InputError(f"every sense needs one value for each step, but their lengths are {sorted(step_counts)}")
    (step_count,) = step_counts

    arrays = []
    presence_masks = []
    for sense, values in zip(spec.senses, values_by_sense, strict=True):
        steps = [None] * step_count if values is None else values
        if sense.kind == "image":
            array, is_provided = _parse_images(steps, sense)
        else:
            array = _parse_vectors(steps, sense)
            is_provided = np.ones(step_count, bool)
        arrays.append(array)
        presence_masks.append(compute_presence_mask(spec, sense, array) & is_provided)
    return arrays, np.column_stack(presence_masks)


def parse_original_images(spec: Spec, observations: Observation) -> dict[str, list[np.ndarray | None]]:
    """Return each camera's RGB images in the sequence `observations` at their own size, with None where missing."""
    _, presence_mask = parse_observations(spec, observations)
    images_by_sense: dict[str, list[np.ndarray | None]] = {}
    for sense, values, is_present in zip(
        spec.senses, _group_by_sense(spec, observations), presence_mask.T, strict=True
    ):
        if sense.kind == "image":
            images: list[np.ndarray | None] = [None] * len(is_present)
            for step, value in enumerate([] if values is None else values):
                if is_present[step]:
                    image = convert_source_image(np.asarray(value), sense)
                    images[step] = resize_image(image, *image.shape[:2])
            images_by_sense[sense.name] = images
    return images_by_sense


def wrap_as_sequence(spec: Spec, observation: Observation) -> Observation:
    """Return a single `observation` as a sequence of one step."""
    if observation is None:
        return {sense.name: [None] for sense in spec.senses}
    named_values = _convert_to_mapping(observation)
    if named_values is None:
        return [observation]
    return {name: [value] for name, value in named_values.items()}


def fill_absent_observations(spec: Spec, observations: Observation) -> Observation:
    """Return `observations` with None for each sense that it names neither directly nor by its components."""
    named_values = _convert_to_mapping(observations)
    if named_values is None:
        return observations
    names = {_normalize_name(get_sense_column_name(name)) for name in named_values}
    names |= {_normalize_name(name) for name in named_values}
    absent_senses = [
        sense.name
        for sense in spec.senses
        if names.isdisjoint(_normalize_name(name) for name in (sense.name, *sense.components))
    ]
    return dict.fromkeys(absent_senses) | named_values


def get_action_numbers(action: Action) -> np.ndarray:
    """Return the number by which users know each discrete action: its name if all are integers, and else its index."""
    return np.array(action.names, int) if are_integer_names(action.names) else np.arange(len(action.names))


def parse_actions(
    action: Action, values: Any, step_count: int | None = None, allow_missing: bool = False
) -> np.ndarray:
    """Return a sequence of actions as (steps, components) floats, or as (steps,) indices of discrete actions.

    For a model with no actions, `values` may be None if `step_count` is given.
    """
    if not action.names:
        return np.zeros((len(values) if step_count is None else step_count, 0))
    if values is None:
        raise InputError("this model needs the action that was taken after each observation")
    if action.kind == "named":
        return _parse_discrete_actions(action, values, allow_missing)
    sense = Sense(name="action", kind="float", shape=(len(action.names),), components=action.names)
    actions = _parse_vectors(values, sense)
    if not allow_missing and np.isnan(actions).any():
        raise InputError("an action is missing or not finite; pass the command that was active at that step")
    return actions


def _parse_discrete_actions(action: Action, values: Any, allow_missing: bool) -> np.ndarray:
    """Return the (steps,) indices of `values`, each of which is an action's name or its number."""
    indices: dict[Any, int] = {name: index for index, name in enumerate(action.names)}
    indices |= {number: index for index, number in enumerate(get_action_numbers(action))}
    action_indices = []
    for value in values:
        is_missing = value is None or (isinstance(value, float | np.floating) and np.isnan(value))
        if is_missing and allow_missing:
            action_indices.append(MISSING_DISCRETE_ACTION)
        elif value in indices:
            action_indices.append(indices[value])
        else:
            raise InputError(f"unknown action {value!r}; give one of {', '.join(action.names[:MAX_LISTED_NAMES])}")
    return np.array(action_indices)


def _convert_to_mapping(values: Any) -> dict[str, Any] | None:
    """Return a dict, or a pandas Series or DataFrame that is labelled with text, as a dict. Anything else is None."""
    if not hasattr(values, "items"):
        return None
    named_values = dict(values.items())
    if isinstance(values, Mapping) or any(isinstance(name, str) for name in named_values):
        return {str(name): value for name, value in named_values.items()}
    return None


def _normalize_name(name: str) -> str:
    """Return `name` as it is compared. Recordings ignore letter case and surrounding spaces too."""
    return name.strip().lower()


def _find_value(named_values: Mapping[str, Any], names: Sequence[str]) -> list[Any] | None:
    """Return the value of each of `names` in `named_values`, or None if one is absent."""
    values_by_name = {_normalize_name(name): value for name, value in named_values.items()}
    keys = [_normalize_name(name) for name in names]
    if not all(key in values_by_name for key in keys):
        return None
    return [named_values.get(name, values_by_name[key]) for name, key in zip(names, keys, strict=True)]


def _group_by_sense(spec: Spec, observations: Observation) -> list[Any]:
    """Return the sequence of values of each sense, which `observations` names directly or by its components."""
    sense_names = ", ".join(sense.name for sense in spec.senses)
    named_values = _convert_to_mapping(observations)
    if named_values is None:
        if len(spec.senses) > 1:
            raise InputError(f"this model has several senses; give a dict with the keys {sense_names}")
        return [observations]

    named_values = {get_sense_column_name(name): values for name, values in named_values.items()} | named_values
    values_by_sense = []
    for sense in spec.senses:
        sense_values = _find_value(named_values, [sense.name])
        components = None if sense_values or not sense.components else _find_value(named_values, sense.components)
        if sense_values:
            values_by_sense.append(sense_values[0])
        elif components:
            values_by_sense.append(np.array(components, float).T)
        else:
            columns = f" or its columns {', '.join(sense.components[:MAX_LISTED_NAMES])}" if sense.components else ""
            available_names = ", ".join(list(named_values)[:MAX_LISTED_NAMES])
            raise InputError(f"the observation lacks {sense.name}{columns}; it has {available_names}")
    return values_by_sense


def _parse_images(steps: Any, sense: Sense) -> tuple[np.ndarray, np.ndarray]:
    """Return the images of `steps` at the size of `sense`, and a (steps,) mask that is false where one is missing."""
    if isinstance(steps, np.ndarray) and steps.dtype == np.uint8 and steps.shape[1:] == sense.shape:
        return steps, np.ones(len(steps), bool)
    images = np.zeros((len(steps), *sense.shape), np.uint8)
    is_provided = np.zeros(len(steps), bool)
    for step, value in enumerate(steps):
        image = convert_source_image(np.asarray(np.nan if value is None else value), sense)
        if image.dtype.kind == "f" and np.isnan(image).all():
            continue
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"{sense.name} must be uint8 images, height x width x 3, not {image.dtype} {image.shape}")
        images[step] = resize_image(image, *sense.shape[:2])
        is_provided[step] = True
    return images, is_provided


def _parse_vectors(steps: Any, sense: Sense) -> np.ndarray:
    """Return the vectors of `steps` as (steps, components) floats, with NaN for what is not finite."""
    (width,) = sense.shape
    if hasattr(steps, "columns"):  # A pandas DataFrame.
        named_columns = _convert_to_mapping(steps)
        steps = np.asarray(steps) if named_columns is None else np.array(_select_components(named_columns, sense)).T
    elif not isinstance(steps, np.ndarray) or steps.dtype == object:
        steps = [_parse_vector(step, sense) for step in steps]
    values = np.asarray(steps, np.float64)
    if values.size != len(values) * width:
        raise InputError(f"{sense.name} must have {width} components in each step, not {values.shape[1:]}")
    return np.where(np.isfinite(values), values, np.nan).reshape(len(values), width)


def _parse_vector(step: Any, sense: Sense) -> np.ndarray:
    """Return one step's (components,) values. A scan of a slightly different length is resampled, as in a recording."""
    (width,) = sense.shape
    named_values = _convert_to_mapping(step)
    if named_values is not None:
        step = _select_components(named_values, sense)
    values = np.ravel(np.asarray(step, np.float64))
    if len(values) == 1 and np.isnan(values[0]):
        return np.full(width, np.nan)
    is_similar_scan = sense.is_scan and abs(len(values) / width - 1) < SCAN_LENGTH_TOLERANCE
    if len(values) != width and not is_similar_scan:
        raise InputError(f"{sense.name} must have {width} components in each step, not {np.shape(step)}")
    return values[compute_resampling_indices(np.array(len(values)), width)]


def _select_components(named_values: Mapping[str, Any], sense: Sense) -> list[Any]:
    """Return `named_values` in the order of the components of `sense`, or as given if those are only numbered."""
    components = _find_value(named_values, sense.components) if sense.components else None
    if components:
        return components
    if all(name.endswith(str(index)) for index, name in enumerate(sense.components)):
        return list(named_values.values())
    raise InputError(
        f"{sense.name} needs the columns {', '.join(sense.components[:MAX_LISTED_NAMES])}, but it has "
        f"{', '.join(list(named_values)[:MAX_LISTED_NAMES])}"
    )
