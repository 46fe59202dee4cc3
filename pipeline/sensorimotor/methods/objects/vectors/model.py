"""The model that both methods fit to vector observations, and its saved format.

Format version 2 is an npz archive with these entries. Only the literal keys in `to_bytes`, `encode_codebooks` and
`encode_statistics` define it, so Python names can change.

    described               JSON: version, parameters, verdict, and objects, a list of `encode_statistics` records
    states_*, actions_*     the codebooks
    action_names            (actions,) strings; empty unless the actions are discrete
    labels                  (states,) object indices, or -1
    background              the ids of the static background's states
    forecasts               (6, rows): state, action, next state, transition count, trial count, runner-up count
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sensorimotor.methods.objects.archive import (
    Arrays,
    check_format_version,
    decode_npz,
    encode_npz,
    translate_schema_errors,
)
from sensorimotor.methods.objects.evidence import DiscoveredObject, Verdict, decode_statistics, encode_statistics
from sensorimotor.methods.objects.vectors.codebook import Codebook, decode_codebooks, encode_codebooks
from sensorimotor.methods.objects.vectors.migration import migrate_arrays
from sensorimotor.methods.objects.vectors.row_hashing import RowIndex
from sensorimotor.methods.objects.vectors.tensor_statistics import ModalTransitions

FORMAT_VERSION = 2
HEADER_KEY = "described"
NO_OBJECT = -1


@dataclass(frozen=True)
class ObjectModel:
    """The object that each state belongs to, and the predicted next state for each state and action."""

    states: Codebook
    actions: Codebook
    action_names: np.ndarray  # empty unless the actions are discrete
    labels: np.ndarray  # (states,): the object index, or NO_OBJECT
    background: np.ndarray  # the ids of the static background's states
    forecasts: ModalTransitions
    verdict: Verdict
    objects: list[DiscoveredObject]  # empty for the paper's method, which computes no evidence
    parameters: Mapping[str, Any]  # the keyword arguments of ObjectDiscovery

    @property
    def n_objects(self) -> int:
        return int(self.labels.max()) + 1

    def get_object_labels(self, states: np.ndarray) -> np.ndarray:
        """Return the object index of each id in `states`. It is NO_OBJECT for the background and for unknown ids."""
        return np.append(self.labels, NO_OBJECT)[states]

    def predict_next_states(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the most probable next state and its probability for the ids `states` and `actions`, each (steps,).

        A pair with no forecast gets the most frequent state and its relative frequency.
        """
        frequencies = self.states.frequencies
        index = RowIndex(np.column_stack([self.forecasts.state, self.forecasts.action]))
        rows = index.find_rows(np.column_stack([states, actions]))
        next_states = np.append(self.forecasts.next_state, frequencies.argmax())
        probabilities = np.append(self.forecasts.probability, frequencies.max() / frequencies.sum())
        return next_states[rows], probabilities[rows]

    def to_bytes(self) -> bytes:
        """Return the model in the saved format."""
        header = {
            "version": FORMAT_VERSION,
            "parameters": self.parameters,
            "verdict": self.verdict,
            "objects": [encode_statistics(discovered_object) for discovered_object in self.objects],
        }
        forecast_rows = [
            self.forecasts.state,
            self.forecasts.action,
            self.forecasts.next_state,
            self.forecasts.transition_count,
            self.forecasts.trial_count,
            self.forecasts.runner_up_count,
        ]
        entries = {
            "labels": self.labels,
            "background": self.background,
            "forecasts": np.stack(forecast_rows),
            "action_names": self.action_names,
            HEADER_KEY: json.dumps(header),
        }
        return encode_npz(encode_codebooks(self.states, self.actions) | entries)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the model that any release saved as `data`. Raise InputError for a damaged or foreign file."""
        return cls.from_arrays(decode_npz(data))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the model whose archive entries are `arrays`."""
        with translate_schema_errors():
            arrays = migrate_arrays(arrays)
            header = json.loads(str(arrays[HEADER_KEY]))
            check_format_version(header["version"], FORMAT_VERSION)
            states, actions = decode_codebooks(arrays)
            state, action, next_state, transition_count, trial_count, runner_up_count = arrays["forecasts"]
            return cls(
                states=states,
                actions=actions,
                action_names=arrays["action_names"],
                labels=arrays["labels"],
                background=arrays["background"],
                forecasts=ModalTransitions(state, action, next_state, transition_count, trial_count, runner_up_count),
                verdict=header["verdict"],
                objects=[decode_statistics(record) for record in header["objects"]],
                parameters=header["parameters"],
            )
