"""The initial states of the search, from k-means on window statistics.

Importing scikit-learn takes longer than the whole search, so k-means is implemented here.
"""

import numpy as np

from sensorimotor.methods.monitor.segmentation.blocks import BlockSample, renumber_labels, sum_by_label

KMEANS_ITERATIONS = 8
SEEDING_TRIALS = 4
STD_OFFSET = 0.05
SPEED_OFFSET = 0.1
"""The offsets keep the logarithms of constant signals finite."""


def cluster_windows(blocks: BlockSample, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a label for each of `blocks`, from at most `cluster_count` clusters of the windows around them."""
    statistics = _compute_window_statistics(blocks)
    centroids = _seed_centroids(statistics, cluster_count, rng)
    for _ in range(KMEANS_ITERATIONS):
        labels = renumber_labels((statistics @ centroids.T - np.vecdot(centroids, centroids) / 2).argmax(axis=1))
        centroids = sum_by_label(statistics, labels) / np.bincount(labels)[:, None]
    return labels


def _compute_window_statistics(blocks: BlockSample) -> np.ndarray:
    """Return the standardised mean, log standard deviation and log RMS difference of each dimension in each window."""
    dimension_count = blocks.moments.shape[1] // 2
    block_squares = np.einsum("bii->bi", blocks.moments)[:, 1:]
    block_statistics = np.hstack([blocks.moments[:, 0, 1 : 1 + dimension_count], block_squares], dtype=float)
    window_statistics = block_statistics[blocks.get_window_indices(np.arange(len(blocks)))].mean(axis=1)
    means, squares, squared_differences = np.hsplit(window_statistics, 3)
    stds = np.sqrt((squares - means**2).clip(0))
    statistics = np.hstack([means, np.log(stds + STD_OFFSET), np.log(np.sqrt(squared_differences) + SPEED_OFFSET)])
    return (statistics - statistics.mean(axis=0)) / (statistics.std(axis=0) + 1e-6)


def _seed_centroids(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `cluster_count` of the rows of `points`, chosen by greedy k-means++."""
    squared_norms = np.vecdot(points, points)
    indices = [rng.integers(len(points))]
    squared_distances = np.square(points - points[indices[0]]).sum(axis=1)
    for _ in range(cluster_count - 1):
        cumulative = np.cumsum(squared_distances)
        trials = np.searchsorted(cumulative, rng.random(SEEDING_TRIALS) * cumulative[-1])
        trial_distances = squared_norms + squared_norms[trials, None] - 2 * points[trials] @ points.T
        trial_distances = trial_distances.clip(0, squared_distances)
        best_trial = trial_distances.sum(axis=1).argmin()
        indices.append(trials[best_trial])
        squared_distances = trial_distances[best_trial]
    return points[indices]
