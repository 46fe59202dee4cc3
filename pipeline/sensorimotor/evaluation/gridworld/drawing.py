"""Reconstruction of object images from a model's predictions (Le Hir et al., §2.2.4), used only for illustration."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sensorimotor.methods.objects.vectors.tensor_statistics import ModalTransitions

MIN_PROBABILITY = 0.15
"""The minimum probability of a prediction that is drawn."""
MIN_ANCHOR_COUNT = 5
"""The minimum number of observations of a transition from the anchor state."""
MIN_LINK_COUNT = 2
"""The minimum number of observations of a transition that positions one member relative to another."""


@dataclass(frozen=True)
class ObjectImage:
    """An image of an object, as three arrays of shape (height, width)."""

    values: np.ndarray
    certainty: np.ndarray
    is_ambiguous: np.ndarray

    @classmethod
    def from_shape(cls, shape: np.ndarray) -> Self:
        """Return the image of a true object's `shape`, whose pixels are certain unless they are 0 (transparent)."""
        return cls(shape, (shape > 0).astype(float), np.zeros(shape.shape, bool))

    def to_rows(self, **labels: Any) -> list[dict[str, Any]]:
        """Return a row of the `drawings` table for each pixel with positive certainty, with `labels` added to it."""
        arrays = {"value": self.values.astype(float), "certainty": self.certainty, "ambiguous": self.is_ambiguous}
        pixels = np.argwhere(self.certainty).tolist()
        return [labels | {"y": y, "x": x} | {name: array[y, x] for name, array in arrays.items()} for y, x in pixels]


def reconstruct_from_anchor(
    transitions: ModalTransitions, members: np.ndarray, patches: np.ndarray, move_table: np.ndarray
) -> ObjectImage:
    """Return the paper's reconstruction: the predictions from the state in `members` with the most confident ones.

    `patches` holds each state's (states, pixels) patch, and `move_table` is the result of `build_move_table`. A
    prediction is ambiguous if its second most frequent outcome is also confident.
    """
    probabilities = transitions.probability
    is_translation = move_table[transitions.action, 2] == 0
    is_usable = (probabilities >= MIN_PROBABILITY) & (transitions.transition_count >= MIN_ANCHOR_COUNT) & is_translation
    state_scores = np.bincount(transitions.state[is_usable], probabilities[is_usable], len(patches))
    anchor = members[state_scores[members].argmax()]
    rows = np.flatnonzero(is_usable & (transitions.state == anchor))
    min_counts = np.maximum(MIN_PROBABILITY * transitions.trial_count[rows], MIN_ANCHOR_COUNT)
    is_ambiguous = transitions.runner_up_count[rows] >= min_counts
    positions = np.vstack([[0, 0], move_table[transitions.action[rows], :2]])
    states = np.append(anchor, transitions.next_state[rows])
    return _blend_patches(positions, patches[states], np.append(1, probabilities[rows]), np.append(False, is_ambiguous))


def reconstruct_from_members(
    transitions: ModalTransitions, members: np.ndarray, patches: np.ndarray, move_table: np.ndarray
) -> ObjectImage:
    """Return a mosaic of the states `members`, positioned along a maximum spanning tree of their transition counts.

    `patches` holds each state's (states, pixels) patch, and `move_table` is the result of `build_move_table`.
    """
    is_link = (
        np.isin(transitions.state, members)
        & np.isin(transitions.next_state, members)
        & (move_table[transitions.action, 2] == 0)
        & (transitions.state != transitions.next_state)
        & (transitions.transition_count >= MIN_LINK_COUNT)
    )
    rows = np.flatnonzero(is_link)
    rows = rows[np.argsort(-transitions.transition_count[rows], kind="stable")]
    sources = transitions.state[rows]
    targets = transitions.next_state[rows]
    offsets = move_table[transitions.action[rows], :2]
    positions = np.zeros((len(patches), 2), int)
    is_positioned = np.zeros(len(patches), bool)
    is_positioned[sources[0] if len(rows) else members[0]] = True
    while (is_frontier := is_positioned[sources] != is_positioned[targets]).any():
        link = is_frontier.argmax()
        source, target = sources[link], targets[link]
        if is_positioned[source]:
            positions[target] = positions[source] + offsets[link]
        else:
            positions[source] = positions[target] - offsets[link]
        is_positioned[[source, target]] = True
    state_count = is_positioned.sum()
    return _blend_patches(
        positions[is_positioned], patches[is_positioned], np.ones(state_count), np.zeros(state_count, bool)
    )


def _blend_patches(
    positions: np.ndarray, patches: np.ndarray, weights: np.ndarray, is_ambiguous: np.ndarray
) -> ObjectImage:
    """Return the mean of the square `patches` at the (patches, 2) `positions`, weighted by `weights`.

    A pixel is ambiguous if patches marked in `is_ambiguous` contribute more than half of its weight.
    """
    patch_size = math.isqrt(patches.shape[1])
    positions = positions - positions.min(axis=0)
    value_sums, weight_sums, ambiguous_weights, certainty = np.zeros((4, *(positions.max(axis=0) + patch_size)))
    for (y, x), patch, weight, is_patch_ambiguous in zip(positions, patches, weights, is_ambiguous, strict=True):
        region = np.s_[y : y + patch_size, x : x + patch_size]
        value_sums[region] += weight * patch.reshape(patch_size, patch_size)
        weight_sums[region] += weight
        ambiguous_weights[region] += weight * is_patch_ambiguous
        certainty[region] = np.maximum(certainty[region], weight)
    return ObjectImage(value_sums / np.maximum(weight_sums, 1e-12), certainty, ambiguous_weights > weight_sums / 2)
