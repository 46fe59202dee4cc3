"""The segments of labelled steps, and the tables that summarise each concept."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from sensorimotor_actors.episodes import Action, to_table

ActionTotals = dict[int, np.ndarray]
"""By concept, a (2, components) array: the sum of the recorded actions, and their count. Discrete ones are one-hot."""


def find_segments(labels: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the (segments, 2) first row and end row of each run of equal `labels` within one of `spans`."""
    is_start = np.diff(labels, prepend=-1) != 0
    is_start[spans[:, 0]] = True
    starts = np.flatnonzero(is_start)
    return np.column_stack([starts, np.append(starts[1:], len(labels))])


def select_typical_segments(labels: np.ndarray, lengths: np.ndarray, count: int) -> dict[int, list[int]]:
    """Return, by concept, up to `count` segments of typical length from all over the source.

    `labels` and `lengths` have a value for each segment, and the result holds indices into them.
    """
    typical_segments = {}
    for concept in np.unique(labels).tolist():
        segments = np.flatnonzero(labels == concept)
        typical_length = np.median(np.repeat(lengths[segments], lengths[segments]))
        groups = np.array_split(segments, min(count, len(segments)))
        typical_segments[concept] = [int(group[np.abs(lengths[group] - typical_length).argmin()]) for group in groups]
    return typical_segments


def sum_actions_by_concept(action: Action, actions: np.ndarray, labels: np.ndarray) -> ActionTotals:
    """Return the totals of `actions` over the rows of each concept in `labels`. Missing actions are left out."""
    totals = {}
    for concept in np.unique(labels).tolist():
        concept_actions = actions[labels == concept]
        if action.kind == "named":
            sums = np.bincount(concept_actions[concept_actions >= 0], minlength=len(action.names))
            totals[concept] = np.stack([sums, np.full(len(sums), sums.sum())])
        else:
            sums = np.nansum(concept_actions, axis=0, dtype=float)
            totals[concept] = np.stack([sums, np.isfinite(concept_actions).sum(axis=0)])
    return totals


def build_concept_tables(
    action: Action, segments: pa.Table, action_totals: Mapping[int, np.ndarray], descriptions: Sequence[str] | None
) -> dict[str, pa.Table]:
    """Return the `concepts` and `concept_transitions` tables. Without `descriptions`, the mean action is used."""
    labels = segments["concept"].to_numpy()
    lengths = segments["end_step"].to_numpy() - segments["start_step"].to_numpy()
    rows = []
    for concept in np.unique(labels).tolist():
        concept_lengths = lengths[labels == concept]
        motion = _describe_mean_action(action, action_totals[concept])
        rows.append(
            {
                "concept": concept,
                "share": concept_lengths.sum() / lengths.sum(),
                "mean_steps": concept_lengths.mean(),
                "motion": motion,
                "description": descriptions[concept] if descriptions else motion,
            }
        )
    is_same_episode = np.diff(segments["episode"].to_numpy()) == 0
    transitions = np.column_stack([labels[:-1], labels[1:]])[is_same_episode]
    pairs, counts = np.unique(transitions, axis=0, return_counts=True)
    return {
        "concepts": pa.Table.from_pylist(rows),
        "concept_transitions": to_table({"concept": pairs[:, 0], "next_concept": pairs[:, 1], "count": counts}),
    }


def _describe_mean_action(action: Action, totals: np.ndarray) -> str:
    """Return the commonest discrete action, or the mean of each component, from one concept's `totals`."""
    sums, counts = totals
    if action.kind == "named":
        return action.names[sums.argmax()] if sums.any() else ""
    components = zip(action.names, sums, counts, strict=True)
    return ", ".join(f"{name} {total / count:.2f}" for name, total, count in components if count)
