"""The states of one time scale: too many are trained, and then pairs are merged for as long as that loses little."""

import math

import numpy as np

from sensorimotor.methods.monitor.segmentation.blocks import (
    BLOCKS_PER_WINDOW,
    BlockSample,
    renumber_labels,
    sum_by_label,
)
from sensorimotor.methods.monitor.segmentation.gaussians import Gaussians, clip_log_likelihoods
from sensorimotor.methods.monitor.segmentation.initialization import cluster_windows
from sensorimotor.methods.monitor.segmentation.viterbi import decode_states

INITIAL_STATE_COUNT = 16
MIN_EXTRA_STATES = 8
"""With a requested number of concepts, the search starts with at least this many more states."""
INITIAL_ITERATIONS = 3
MIN_MERGE_LOSS = 0.05
"""Two states stay separate if merging them loses this fraction of the log-likelihood that all the states gain."""
MAX_RECURRENCE_WEIGHT = 4
BETWEEN_EPISODE_WEIGHT = 0.05
"""The weight of a difference that only separates episodes, relative to a difference within episodes."""


def fit_states(blocks: BlockSample, concept_count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return the state of each of `blocks`. With a `concept_count`, merging stops at that number of states."""
    cluster_count = min(INITIAL_STATE_COUNT, max(len(blocks) // BLOCKS_PER_WINDOW // 2, 2))
    if concept_count:
        cluster_count = max(cluster_count, concept_count + min(concept_count, MIN_EXTRA_STATES))
    labels = cluster_windows(blocks, cluster_count, rng)
    for _ in range(INITIAL_ITERATIONS):
        labels = _reassign_blocks(blocks, sum_by_label(blocks.moments, labels))

    while labels.max() >= (concept_count or 1):
        moments = sum_by_label(blocks.moments, labels).astype(float)
        first_states, second_states = np.triu_indices(len(moments), 1)
        losses = _compute_merge_losses(blocks, labels, moments, first_states, second_states)
        if not concept_count and losses.min() > _compute_loss_threshold(blocks, labels, moments):
            break
        pair = losses.argmin()
        moments[first_states[pair]] += moments[second_states[pair]]
        labels = _reassign_blocks(blocks, np.delete(moments, second_states[pair], axis=0))
    return labels


def compute_within_episode_weight(blocks: BlockSample, labels: np.ndarray) -> float:
    """Return a weight that grows with the fraction of the entropy of `labels` that remains given the episode."""
    counts = blocks.count_episode_blocks(labels)
    conditional_entropy = compute_label_entropy(counts.ravel()) - compute_label_entropy(counts.sum(axis=1))
    return float(_discount_between_episodes(conditional_entropy / compute_label_entropy(counts.sum(axis=0))))


def compute_label_entropy(counts: np.ndarray) -> float:
    """Return the entropy in nats of the distribution whose outcomes have `counts`."""
    probabilities = counts[counts > 0] / counts.sum()
    return float(-probabilities @ np.log(probabilities))


def _reassign_blocks(blocks: BlockSample, moments: np.ndarray) -> np.ndarray:
    """Return the labels after one iteration of Viterbi training from the states' `moments`. Unused states are lost."""
    log_likelihoods = Gaussians.from_moments(moments).compute_mean_log_likelihoods(blocks.moments)
    return renumber_labels(decode_states(clip_log_likelihoods(log_likelihoods), blocks.switch_costs))


def _compute_coding_costs(moments: np.ndarray) -> np.ndarray:
    """Return the negative log-likelihood of each set of blocks under the Gaussian fitted to its `moments`."""
    return moments[:, 0, 0] * Gaussians.from_moments(moments).compute_entropies()


def _compute_merge_losses(
    blocks: BlockSample, labels: np.ndarray, moments: np.ndarray, first_states: np.ndarray, second_states: np.ndarray
) -> np.ndarray:
    """Return the weighted log-likelihood that is lost by merging each of `first_states` with its `second_states`."""
    costs = _compute_coding_costs(moments)
    merged_costs = _compute_coding_costs(moments[first_states] + moments[second_states])
    losses = merged_costs - costs[first_states] - costs[second_states]

    # Two states that never share an episode are more often two variants of one behaviour than two behaviours.
    counts = blocks.count_episode_blocks(labels)
    pooled_counts = counts.sum(axis=0)
    within_sizes = _compute_effective_size(counts[:, first_states], counts[:, second_states]).sum(axis=0)
    pooled_sizes = _compute_effective_size(pooled_counts[first_states], pooled_counts[second_states])
    losses *= _discount_between_episodes(within_sizes / pooled_sizes)

    is_switch = blocks.get_switch_mask(labels)
    switch_counts = np.zeros((len(moments), len(moments)))
    np.add.at(switch_counts, (labels[:-1], labels[1:]), is_switch[1:])
    losses -= BLOCKS_PER_WINDOW * (switch_counts + switch_counts.T)[first_states, second_states]

    # A small difference that is repeated over several segments is better evidence than one that is seen once.
    segment_counts = np.bincount(labels[is_switch | ~blocks.is_continuation])
    recurrences = (segment_counts / np.count_nonzero(counts, axis=0)).clip(max=MAX_RECURRENCE_WEIGHT)
    return losses * np.minimum(recurrences[first_states], recurrences[second_states])


def _compute_loss_threshold(blocks: BlockSample, labels: np.ndarray, moments: np.ndarray) -> float:
    """Return the loss above which a merge is refused. It is at least the BIC penalty of one diagonal Gaussian."""
    gain = _compute_coding_costs(moments.sum(axis=0, keepdims=True))[0] - _compute_coding_costs(moments).sum()
    feature_count = moments.shape[1] - 1
    bic_penalty = feature_count * math.log(blocks.steps.size) / blocks.steps.shape[1]
    return max(MIN_MERGE_LOSS * gain, bic_penalty) * compute_within_episode_weight(blocks, labels)


def _compute_effective_size(first_counts: np.ndarray, second_counts: np.ndarray) -> np.ndarray:
    """Return the effective sample size of a comparison between two groups. It is 0 if either group is empty."""
    return first_counts * second_counts / (first_counts + second_counts).clip(1)


def _discount_between_episodes[Fraction: (float, np.ndarray)](within_fraction: Fraction) -> Fraction:
    return within_fraction + BETWEEN_EPISODE_WEIGHT * (1 - within_fraction)
