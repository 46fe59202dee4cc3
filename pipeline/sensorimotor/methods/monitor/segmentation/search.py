"""Model selection: states are fitted at each time scale, and the scale whose states are best separated is chosen."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

from sensorimotor.methods.monitor.segmentation.blocks import BLOCKS_PER_WINDOW, BlockSample, sample_blocks, sum_by_label
from sensorimotor.methods.monitor.segmentation.gaussians import VARIANCE_FLOOR, Gaussians, decode_steps
from sensorimotor.methods.monitor.segmentation.merging import (
    compute_label_entropy,
    compute_within_episode_weight,
    fit_states,
)
from sensorimotor.methods.monitor.segmentation.stationarity import is_segmentation_significant

MIN_WINDOW_COUNT = 12
MAX_SILHOUETTE_WINDOWS = 256
ENTROPY_EXPONENT = 0.25
"""A silhouette favours two states, so it is multiplied by this power of the entropy of the labels."""
MIN_WINDOWS_PER_SEGMENT = 1.5
RESTART_COUNT = 3
"""Training finds a local optimum, so this many of the best time scales are fitted from a second initialization."""
SEED = 0


@dataclass(frozen=True)
class Candidate:
    """The state of each of `blocks` at one time scale."""

    blocks: BlockSample
    labels: np.ndarray

    @property
    def state_count(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def score(self) -> float:
        return _score_candidate(self)

    def estimate_gaussians(self) -> Gaussians:
        return Gaussians.from_moments(sum_by_label(self.blocks.moments, self.labels))


def search_time_scales(features: np.ndarray, is_first: np.ndarray, concept_count: int | None) -> Candidate:
    """Return the best segmentation of the (steps, features) `features`, with at most `concept_count` states.

    Without a `concept_count`, there is one state unless a segmentation differs significantly from stationary noise.
    """
    rng = np.random.default_rng(SEED)
    episodes = np.cumsum(is_first)
    candidates = []
    for window_length in _list_window_lengths(len(features)):
        blocks = sample_blocks(features, episodes, window_length, rng)
        candidates.append(Candidate(blocks, fit_states(blocks, concept_count, rng)))
    candidates.sort(key=attrgetter("score"), reverse=True)
    for candidate in candidates[:RESTART_COUNT]:
        candidates.append(Candidate(candidate.blocks, fit_states(candidate.blocks, concept_count, rng)))
    candidates.sort(key=attrgetter("score"), reverse=True)
    if concept_count:
        return _select_by_concept_count(candidates, features, is_first)

    values = features[:, : features.shape[1] // 2]
    for candidate in candidates:
        if candidate.state_count > 1 and is_segmentation_significant(
            values, is_first, candidate.blocks, candidate.labels
        ):
            return candidate
    return Candidate(candidates[0].blocks, np.zeros_like(candidates[0].labels))


def _select_by_concept_count(candidates: list[Candidate], features: np.ndarray, is_first: np.ndarray) -> Candidate:
    """Return the first of `candidates` that uses the most states on the steps. A state of blocks may win no step."""
    best_candidate = candidates[0]
    best_count = 0
    for candidate in sorted(candidates, key=attrgetter("state_count"), reverse=True):
        if candidate.state_count <= best_count:
            break
        labels = decode_steps(candidate.estimate_gaussians(), features, is_first, candidate.blocks.window_length)
        used_count = int(np.count_nonzero(np.bincount(labels)))
        if used_count > best_count:
            best_candidate = candidate
            best_count = used_count
    return best_candidate


def _list_window_lengths(step_count: int) -> list[int]:
    """Return the powers of two from `BLOCKS_PER_WINDOW` up to `step_count / MIN_WINDOW_COUNT`."""
    scale_count = (step_count // (MIN_WINDOW_COUNT * BLOCKS_PER_WINDOW)).bit_length()
    return [BLOCKS_PER_WINDOW * 2**exponent for exponent in range(max(scale_count, 1))]


def _score_candidate(candidate: Candidate) -> float:
    """Return the silhouette of `candidate`, reduced if its segments are short or it only separates episodes."""
    if candidate.state_count == 1:
        return 0
    blocks = candidate.blocks
    labels = candidate.labels
    windows_per_segment = len(blocks) / BLOCKS_PER_WINDOW / (np.count_nonzero(blocks.get_switch_mask(labels)) + 1)
    duration_weight = min(windows_per_segment / MIN_WINDOWS_PER_SEGMENT, 1)
    entropy_weight = compute_label_entropy(np.bincount(labels)) ** ENTROPY_EXPONENT
    episode_weight = compute_within_episode_weight(blocks, labels)
    return _compute_silhouette(candidate) * duration_weight * entropy_weight * episode_weight


def _compute_silhouette(candidate: Candidate) -> float:
    """Return the mean simplified silhouette of the windows of `candidate`.

    The distance from a window to a state is the square root of the Kullback-Leibler divergence of their Gaussians.
    """
    blocks = candidate.blocks
    centers = np.arange(0, len(blocks), max(len(blocks) // MAX_SILHOUETTE_WINDOWS, 1))
    window_moments = blocks.moments[blocks.get_window_indices(centers)].mean(axis=1)
    states = candidate.estimate_gaussians()
    floor_terms = VARIANCE_FLOOR / 2 * np.linalg.trace(np.linalg.inv(states.covariances))
    cross_entropies = floor_terms - states.compute_mean_log_likelihoods(window_moments)
    entropies = Gaussians.from_moments(window_moments).compute_entropies() + states.means.shape[1] / 2
    distances = np.sqrt((cross_entropies - entropies[:, None]).clip(1e-9))

    is_assigned = candidate.labels[centers, None] == np.arange(candidate.state_count)
    assigned_distances = distances[is_assigned]
    neighbor_distances = np.where(is_assigned, np.inf, distances).min(axis=1)
    silhouettes = (neighbor_distances - assigned_distances) / np.maximum(neighbor_distances, assigned_distances)
    return float(silhouettes.mean())
