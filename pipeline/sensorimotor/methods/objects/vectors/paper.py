"""The method of Le Hir et al.: the similarity matrices of §2.2.2, and the spectral clustering of §2.2.3."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from sensorimotor.methods.objects.vectors.tensor import TensorCells

MIN_OBJECT_DENSITY = 0.05
"""A cluster is an object if the mean similarity between its states reaches this. The paper judges it visually."""
MIN_BACKGROUND_FRACTION = 0.5


@dataclass(frozen=True)
class Clustering:
    """The clustering that the cut gap selects, and the Ncut curve that it was selected from."""

    ncuts: np.ndarray  # Ncut(N) for N = 1, 2, ...
    labels: np.ndarray  # (states,): the cluster index, in order of decreasing density
    densities: np.ndarray  # (clusters,): the mean similarity between different states of the cluster

    def classify_clusters(self, frequencies: np.ndarray) -> tuple[list[int], list[int]]:
        """Return the dense clusters that are objects, and those that are a static background.

        A background covers more than MIN_BACKGROUND_FRACTION of the state `frequencies` (states,).
        """
        # Each row of Λs sums to 1, so with few states even chance similarities are large.
        min_density = max(MIN_OBJECT_DENSITY, 3 / len(self.labels))
        is_dense = self.densities >= min_density
        is_background = np.bincount(self.labels, frequencies) / frequencies.sum() > MIN_BACKGROUND_FRACTION
        return np.flatnonzero(is_dense & ~is_background).tolist(), np.flatnonzero(is_dense & is_background).tolist()


def compute_sensorimotor_weights(cells: TensorCells, state_count: int, n_min: int, p_sim: float) -> np.ndarray:
    """Return Λsm of Algorithm 1 before symmetrization, of shape (state_count, state_count).

    Entry (a, b) is the sum of p(b | a, m) over the actions m that were taken at least `n_min` times in state a, and
    for which that probability is at least `p_sim`.
    """
    starts = np.flatnonzero(np.diff(cells.state, prepend=-1) | np.diff(cells.action, prepend=-1))
    counts = cells.transition_count
    trial_counts = np.repeat(np.add.reduceat(counts, starts), np.diff(starts, append=len(counts)))
    rows = np.flatnonzero((counts >= p_sim * trial_counts) & (trial_counts >= n_min))
    probabilities = counts[rows] / trial_counts[rows]
    return _accumulate_matrix(cells.state[rows], cells.next_state[rows], probabilities, state_count)


def compute_sensory_weights(cells: TensorCells, state_count: int) -> np.ndarray:
    """Return Λs of Algorithm 1 before symmetrization: p(b | a) under any action, as (state_count, state_count)."""
    counts = _accumulate_matrix(cells.state, cells.next_state, cells.transition_count, state_count)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def symmetrize_weights(weights: np.ndarray) -> np.ndarray:
    """Return the similarity Λ = (W + Wᵀ) / 2 of Algorithm 1, for the directed `weights` W of shape (states, states)."""
    return (weights + weights.T) / 2


def compute_normalized_cut(similarity: np.ndarray, labels: np.ndarray) -> float:
    """Return Equation 1, Ncut(C) = Σ_k cut(C_k, G - C_k) / d(C_k).

    `similarity` is Λ, of shape (states, states). `labels`, of shape (states,), is the clustering C.
    """
    membership = np.eye(labels.max() + 1)[labels]
    cluster_weights = membership.T @ similarity @ membership
    degrees = cluster_weights.sum(axis=1)
    return float(np.sum((degrees - np.diag(cluster_weights)) / np.maximum(degrees, 1e-12)))


def compute_cut_gaps(ncuts: np.ndarray) -> np.ndarray:
    """Return the cut gap of §2.2.3, ΔNcut(N) = Ncut(N + 1) + Ncut(N - 1) - 2 Ncut(N), for N = 2, 3, ...

    `ncuts` has Ncut(N) for N = 1, 2, ..., so the result is shorter by two.
    """
    return np.diff(ncuts, 2)


def cluster_states(similarity: np.ndarray, floor: float, max_clusters: int, seed: int) -> Clustering:
    """Return the spectral clustering of `similarity` (states, states) into N* = argmax ΔNcut(N) clusters (§2.2.3).

    `floor` is added to every similarity, and N* is at most `max_clusters`.
    """
    graph = similarity + floor
    candidates = _cluster_spectrally(graph, min(max_clusters + 1, len(similarity)), seed)
    _refine_candidates(graph, candidates)
    ncuts = np.array([compute_normalized_cut(graph, labels) for labels in candidates])
    best_index = 1 + compute_cut_gaps(ncuts).round(9).argmax() if len(candidates) > 2 else -1
    labels = np.unique(candidates[best_index], return_inverse=True)[1]
    blocks = (similarity[labels == label][:, labels == label] for label in range(labels.max() + 1))
    densities = np.array([(block.sum() - block.trace()) / max(block.size - len(block), 1) for block in blocks])
    order = np.argsort(-densities, kind="stable")
    return Clustering(ncuts, np.argsort(order)[labels], densities[order])


def _accumulate_matrix(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Return the dense (size, size) matrix with the sum of the `values` at each of (`rows`, `columns`)."""
    return np.bincount(rows.astype(np.int64) * size + columns, values, size**2).reshape(size, size)


def _cluster_spectrally(graph: np.ndarray, max_cluster_count: int, seed: int) -> list[np.ndarray]:
    """Return the (states,) spectral clusterings (§2.2.2) of `graph` into 1 to `max_cluster_count` clusters."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    scale = np.maximum(graph.sum(axis=1), 1e-12) ** -0.5
    with threadpool_limits(1):
        embedding = scale[:, None] * np.linalg.eigh(scale[:, None] * graph * scale)[1][:, ::-1]
        return [
            KMeans(cluster_count, n_init=5, random_state=seed % 2**32).fit_predict(embedding[:, :cluster_count])
            for cluster_count in range(1, max_cluster_count + 1)
        ]


def _refine_candidates(graph: np.ndarray, candidates: list[np.ndarray]) -> None:
    """Replace each of `candidates` with a split of its predecessor or a merge of its successor, if that lowers Ncut.

    The background's eigenvalues are nearly equal, so K-means splits it arbitrarily. One poor split would put a false
    knee in the Ncut curve.
    """
    compute_ncut = functools.partial(compute_normalized_cut, graph)
    states_by_self_similarity = np.argsort(-np.diag(graph) / np.maximum(graph.sum(axis=1), 1e-12), kind="stable")
    for index in range(1, len(candidates)):
        coarser_labels = candidates[index - 1]
        singleton = next(
            state for state in states_by_self_similarity if np.sum(coarser_labels == coarser_labels[state]) > 1
        )
        split = np.where(np.arange(len(coarser_labels)) == singleton, coarser_labels.max() + 1, coarser_labels)
        candidates[index] = min(candidates[index], split, key=compute_ncut)
    for index in range(len(candidates) - 2, 0, -1):
        finer_labels = candidates[index + 1]
        label_pairs = itertools.combinations(np.unique(finer_labels), 2)
        merges = (np.where(finer_labels == source, target, finer_labels) for source, target in label_pairs)
        candidates[index] = min(candidates[index], *merges, key=compute_ncut)
