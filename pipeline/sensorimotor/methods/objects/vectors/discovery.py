"""The default method, from a transition tensor to a model. The estimator and the `objects` stage both call it."""

import numpy as np

from sensorimotor.methods.objects.evidence import DiscoveredObject, Verdict
from sensorimotor.methods.objects.settings import ObjectsSettings
from sensorimotor.methods.objects.vectors import link_graph, tensor_statistics
from sensorimotor.methods.objects.vectors.codebook import Codebook
from sensorimotor.methods.objects.vectors.model import ObjectModel
from sensorimotor.methods.objects.vectors.tensor import TensorReader

MIN_BACKGROUND_RETENTION_RATIO = 0.6
"""A static background retains at least this fraction of its transitions, relative to its reliability."""
MIN_BACKGROUND_FRACTION_RATIO = 0.4
"""A static background covers at least this fraction of the steps, relative to its retention."""
MIN_CONCLUSIVE_RETRY_COUNT = 2.0


def discover_objects(
    read_tensor: TensorReader,
    states: Codebook,
    actions: Codebook,
    action_names: np.ndarray,
    settings: ObjectsSettings,
    seed: int,
) -> ObjectModel:
    """Return the model fitted in two passes of `read_tensor`, whose ids come from `states` and `actions`."""
    frequencies = states.frequencies
    pairs = tensor_statistics.concatenate_partitions(
        [tensor_statistics.compute_pair_statistics(cells, states.size) for cells in read_tensor()]
    )
    groups, is_conclusive = link_graph.find_groups(pairs, frequencies, settings.alpha, settings.min_reliability)
    group_labels = link_graph.label_states([group.states for group in groups], states.size)
    forecasts = []
    internal_counts = np.zeros(len(groups))
    for cells in read_tensor():
        forecasts.append(tensor_statistics.compute_modal_transitions(cells, frequencies, group_labels >= 0))
        internal_counts += tensor_statistics.count_internal_transitions(cells, group_labels, len(groups))
    objects = []
    background_labels = []
    for label, group in enumerate(groups):
        if _is_static_background(group, internal_counts[label], frequencies):
            background_labels.append(label)
        else:
            objects.append(group)
    return ObjectModel(
        states,
        actions,
        action_names,
        labels=link_graph.label_states([group.states for group in objects], states.size),
        background=np.flatnonzero(np.isin(group_labels, background_labels)),
        forecasts=tensor_statistics.concatenate_partitions(forecasts),
        verdict=_decide_verdict(objects, is_conclusive, states, actions),
        objects=objects,
        parameters=settings.model_dump(exclude={"kind"}) | {"random_state": seed},
    )


def _is_static_background(group: DiscoveredObject, internal_count: float, frequencies: np.ndarray) -> bool:
    """Return whether `group`, which has `internal_count` internal transitions, is a background that never changes.

    An object is bounded, so most actions leave it. A static background is left only where an object occludes it.
    """
    visit_count = frequencies[group.states].sum()
    retention = internal_count / visit_count
    step_fraction = visit_count / frequencies.sum()
    return (
        retention >= MIN_BACKGROUND_RETENTION_RATIO * group.reliability
        and step_fraction >= MIN_BACKGROUND_FRACTION_RATIO * retention
    )


def _decide_verdict(
    objects: list[DiscoveredObject], is_conclusive: bool, states: Codebook, actions: Codebook
) -> Verdict:
    """Return the verdict. It is "nothing" only if quantization was lossless and actions were repeated often enough."""
    if not is_conclusive:
        return "too little data"
    if objects:
        return "objects"
    is_lossless = states.quantizer.is_lossless and actions.quantizer.is_lossless
    retry_count = link_graph.estimate_retry_count(states.frequencies, actions.frequencies)
    return "nothing" if is_lossless and retry_count >= MIN_CONCLUSIVE_RETRY_COUNT else "too little data"
