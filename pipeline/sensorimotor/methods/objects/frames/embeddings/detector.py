"""The embedding detector, which replaces the K-means states of raw pixels by learned features (Le Hir et al., §4.3)."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from sensorimotor.methods.objects.archive import Arrays
from sensorimotor.methods.objects.frames.clips import Clip, FrameDataset, PartialAggregate, PixelGrid
from sensorimotor.methods.objects.frames.embeddings.instances import (
    CLASS_SIMILARITY,
    MIN_INSTANCE_CONTRAST,
    MIN_PATCH_COUNT,
    Instance,
    find_instances,
    is_object_class,
    is_spanning,
)
from sensorimotor.methods.objects.frames.embeddings.regions import compute_mean_directions, segment_patches

FITTED_FRAME_COUNT = 250
MIN_CLUSTER_SIZE = 3
MIN_SIZE_FRACTION = 0.3
"""An instance with under this fraction of its class's median number of patches is a fragment."""


@dataclass(frozen=True)
class EmbeddingDetector:
    """A `Detector` for photographs. It clusters regions of similar patch features, and keeps the object-like ones."""

    format_name: ClassVar[str] = "embeddings"
    uses_embeddings: ClassVar[bool] = True

    prototypes: np.ndarray  # (clusters, dimensions): unit vectors, for objects and for scenery
    object_clusters: np.ndarray  # (classes,): the cluster of each class
    min_patch_counts: np.ndarray  # (classes,)

    @classmethod
    def fit(cls, dataset: FrameDataset, sample: np.ndarray) -> Self | None:
        """Cluster the regions of evenly spaced frames of `dataset`, and test each cluster's instances in them."""
        stride = math.ceil(dataset.frame_count / FITTED_FRAME_COUNT)
        (region_features,) = dataset.map_reduce(partial(_collect_region_features, stride))
        if len(region_features) < MIN_CLUSTER_SIZE:
            return None
        prototypes = _cluster_regions(np.stack(region_features))
        if not len(prototypes):
            return None
        (instances,) = dataset.map_reduce(partial(_collect_instances, stride, prototypes))
        instances_by_cluster = defaultdict(list)
        for instance in instances:
            instances_by_cluster[instance.class_id].append(instance)
        patch_counts = {
            cluster: np.median([instance.patch_count for instance in cluster_instances])
            for cluster, cluster_instances in sorted(instances_by_cluster.items())
            if is_object_class(cluster_instances, dataset.frame_shape)
        }
        if not patch_counts:
            return None
        return cls(prototypes, np.array(list(patch_counts)), MIN_SIZE_FRACTION * np.array(list(patch_counts.values())))

    @property
    def class_count(self) -> int:
        return len(self.object_clusters)

    def detect(self, clip: Clip) -> np.ndarray:
        """Return the box array of the frames of `clip`."""
        class_ids = {cluster: class_id for class_id, cluster in enumerate(self.object_clusters.tolist())}
        rows = []
        for step, arrays in enumerate(_iterate_frames(clip, stride=1)):
            for cluster, box, patch_count, _ in find_instances(*arrays, self.prototypes, class_ids):
                is_fragment = patch_count < self.min_patch_counts[class_ids[cluster]]
                is_faint = box.contrast < MIN_INSTANCE_CONTRAST
                if not (is_fragment or is_faint or is_spanning(box, clip.frames.shape[1:])):
                    rows.append([step, class_ids[cluster], box.x, box.y, box.width, box.height])
        return np.array(rows, int).reshape(-1, 6)

    def compute_outcomes(self, clip: Clip, step: int, positions: PixelGrid) -> np.ndarray:
        """Return the nearest prototype of the patch at each of `positions`."""
        assert clip.embeddings is not None
        states = (clip.embeddings.patches[step] @ self.prototypes.T).argmax(axis=-1)
        rows, columns = positions
        height, width = clip.frames.shape[1:3]
        return states[rows * states.shape[0] // height, columns * states.shape[1] // width]

    def to_arrays(self) -> Arrays:
        return {
            "prototypes": self.prototypes,
            "object_clusters": self.object_clusters,
            "min_patch_counts": self.min_patch_counts,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["prototypes"], arrays["object_clusters"], arrays["min_patch_counts"])


def _iterate_frames(clip: Clip, stride: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the pixels, patch features and attention of each frame of `clip` whose row is a multiple of `stride`."""
    assert clip.embeddings is not None
    rows = slice(-clip.start_row % stride, None, stride)
    return zip(clip.frames[rows], clip.embeddings.patches[rows], clip.embeddings.attention[rows], strict=True)


def _collect_region_features(stride: int, clip: Clip) -> PartialAggregate:
    """Return the list of the features of the regions in every `stride`-th frame."""
    features = []
    for _, patches, _ in _iterate_frames(clip, stride):
        regions = segment_patches(patches, CLASS_SIMILARITY)
        features += list(regions.features[regions.sizes >= MIN_PATCH_COUNT])
    return (features,)


def _cluster_regions(features: np.ndarray) -> np.ndarray:
    """Return the (clusters, dimensions) prototypes of the average-linkage clusters of region `features`."""
    labels = fcluster(linkage(features, "average", "cosine"), 1 - CLASS_SIMILARITY, "distance") - 1
    return compute_mean_directions(features, labels)[np.bincount(labels) >= MIN_CLUSTER_SIZE]


def _collect_instances(stride: int, prototypes: np.ndarray, clip: Clip) -> PartialAggregate:
    """Return the list of the instances of all `prototypes` in every `stride`-th frame."""
    instances: list[Instance] = []
    for arrays in _iterate_frames(clip, stride):
        instances += find_instances(*arrays, prototypes, range(len(prototypes)))
    return (instances,)
