"""Finding a trained model's senses and actions among those of other stored episodes, by name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sensorimotor.datasets.episode_batch import MISSING_DISCRETE_ACTION, EpisodeBatch
from sensorimotor_actors.episodes import Sense, Spec, get_sense_column_name
from sensorimotor_actors.errors import InputError

MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class SchemaAlignment:
    """The positions of a model's columns in a source.

    Attributes:
        sense_indices: for each of the model's senses, its index in the source.
        component_indices: for each of the model's senses, the indices of its components in the source.
        action_indices: for a continuous action, the indices of the model's components in the source. For a discrete
            one, the model's index of each of the source's actions, which is missing if the model does not know it.
    """

    sense_indices: list[int]
    component_indices: list[np.ndarray | slice]
    action_indices: np.ndarray

    def apply(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Return `batch`, which has the source's columns, with the model's columns in the model's order."""
        selections = zip(self.sense_indices, self.component_indices, strict=True)
        return EpisodeBatch(
            observations=[batch.observations[sense][:, components] for sense, components in selections],
            presence_mask=batch.presence_mask[:, self.sense_indices],
            actions=self._align_actions(batch.actions),
            labels=self._align_actions(batch.labels),
            spans=batch.spans,
        )

    def _align_actions(self, actions: np.ndarray) -> np.ndarray:
        if actions.ndim == 2:
            return actions[:, self.action_indices]
        return np.where(actions == MISSING_DISCRETE_ACTION, actions, self.action_indices[actions])


def align_schemas(source_spec: Spec, model_spec: Spec) -> SchemaAlignment:
    """Return where `source_spec` has each column of `model_spec`, or raise an InputError that names what it lacks."""
    source_names = [get_sense_column_name(sense.name) for sense in source_spec.senses]
    model_names = [get_sense_column_name(sense.name) for sense in model_spec.senses]
    sense_indices = _find_names(source_names, model_names, "observation").tolist()
    component_indices = [
        _align_components(source_spec.senses[index], model_sense)
        for index, model_sense in zip(sense_indices, model_spec.senses, strict=True)
    ]

    source_action = source_spec.action
    model_action = model_spec.action
    if source_action.kind != model_action.kind:
        raise InputError(
            f"source.action: the model's actions are {model_action.kind}, but the source's are {source_action.kind}"
        )
    if model_action.kind == "named":
        model_indices = {name: index for index, name in enumerate(model_action.names)}
        action_indices = np.array([model_indices.get(name, MISSING_DISCRETE_ACTION) for name in source_action.names])
    elif _are_positional(source_action.names, model_action.names):
        action_indices = np.arange(len(model_action.names))
    else:
        action_indices = _find_names(source_action.names, model_action.names, "action")
    return SchemaAlignment(sense_indices, component_indices, action_indices)


def _align_components(source_sense: Sense, model_sense: Sense) -> np.ndarray | slice:
    """Return the indices of the components of `model_sense` in `source_sense`."""
    are_named = source_sense.components and model_sense.components
    if are_named and not _are_positional(source_sense.components, model_sense.components):
        return _find_names(source_sense.components, model_sense.components, "observation")
    if source_sense.shape != model_sense.shape:
        raise InputError(
            f"source.observation: the model needs {model_sense.name} of shape {model_sense.shape}, but the source's "
            f"has shape {source_sense.shape}"
        )
    return slice(None)


def _are_positional(source_names: Sequence[str], model_names: Sequence[str]) -> bool:
    """Return whether to match by position: the lists are equally long, and the model's names only count from 0."""
    if len(source_names) != len(model_names) or len(model_names) < 2 or set(source_names) == set(model_names):
        return False
    stem = model_names[0].removesuffix("0")
    return list(model_names) == [f"{stem}{index}" for index in range(len(model_names))]


def _find_names(source_names: Sequence[str], model_names: Sequence[str], setting: str) -> np.ndarray:
    """Return the index in `source_names` of each of `model_names`: an exact match, or else one that ignores case."""
    if list(source_names) == list(model_names):
        return np.arange(len(model_names))
    source_indices = {name.lower(): index for index, name in enumerate(source_names)}
    missing_names = [name for name in model_names if name.lower() not in source_indices]
    if missing_names:
        raise InputError(
            f"source.{setting}: the model needs {', '.join(missing_names[:MAX_LISTED_NAMES])}, but the source has "
            f"{', '.join(source_names[:MAX_LISTED_NAMES])}"
        )
    exact_indices = {name: index for index, name in enumerate(source_names)}
    return np.array([exact_indices.get(name, source_indices[name.lower()]) for name in model_names], int)
