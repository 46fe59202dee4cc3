"""Segmentation of a frame into regions of similar patches."""

from typing import NamedTuple

import numpy as np
from numba import njit

from sensorimotor.features.backbone.embeddings import normalize_features


class Regions(NamedTuple):
    """A partition of one frame's patches."""

    labels: np.ndarray  # (rows, columns): the region of each patch
    features: np.ndarray  # (regions, dimensions): the direction of each region's mean feature
    sizes: np.ndarray  # (regions,): the numbers of patches


def segment_patches(patches: np.ndarray, min_similarity: float) -> Regions:
    """Return the regions of `patches` (rows, columns, dimensions), by average-linkage clustering of adjacent ones.

    Two adjacent regions are merged while the mean cosine similarity of their patches exceeds `min_similarity`.
    """
    row_count, column_count, dimension_count = patches.shape
    features = normalize_features(patches.reshape(-1, dimension_count))
    indices = np.arange(len(features)).reshape(row_count, column_count)
    horizontal_edges = np.column_stack([indices[:, :-1].ravel(), indices[:, 1:].ravel()])
    vertical_edges = np.column_stack([indices[:-1].ravel(), indices[1:].ravel()])
    roots = _merge_regions(features @ features.T, np.vstack([horizontal_edges, vertical_edges]), min_similarity)
    _, labels, sizes = np.unique(roots, return_inverse=True, return_counts=True)
    return Regions(labels.reshape(row_count, column_count), compute_mean_directions(features, labels), sizes)


def compute_mean_directions(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the unit vector of the sum of the `features` (n, dimensions) with each of `labels` (n,), from 0."""
    membership = np.equal.outer(np.arange(labels.max() + 1), labels)
    return normalize_features(membership.astype(np.float32) @ features)


@njit(cache=True, nogil=True)
def _merge_regions(similarities: np.ndarray, edges: np.ndarray, min_similarity: float) -> np.ndarray:
    """Return one patch of each patch's region. `similarities` (patches, patches) is overwritten."""
    roots = np.arange(len(similarities))
    sizes = np.ones(len(similarities))
    while True:
        best_similarity = min_similarity
        target = source = -1
        for edge in range(len(edges)):
            first = roots[edges[edge, 0]]
            second = roots[edges[edge, 1]]
            if first != second and similarities[first, second] > best_similarity:
                best_similarity = similarities[first, second]
                target = first
                source = second
        if target < 0:
            return roots
        weight = sizes[source] / (sizes[source] + sizes[target])
        sizes[target] += sizes[source]
        for patch in range(len(roots)):
            similarities[target, patch] += weight * (similarities[source, patch] - similarities[target, patch])
            similarities[patch, target] = similarities[target, patch]
            if roots[patch] == source:
                roots[patch] = target
