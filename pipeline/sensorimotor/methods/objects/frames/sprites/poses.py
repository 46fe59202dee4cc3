"""Clustering of poses into classes. A pose is a blob that recurs pixel for pixel; its id is its pixel hash."""

from collections import Counter
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from sensorimotor.methods.objects.frames.clips import HEIGHT, STEP, WIDTH, Clip, FrameDataset, PartialAggregate, X, Y
from sensorimotor.methods.objects.frames.sprites.background import BackgroundModel, Blobs
from sensorimotor.methods.objects.frames.sprites.regions import (
    BLOB_AREA,
    BLOB_RIGHT,
    OCCUPANCY_GRID_SIDE,
    PIXEL_HASH,
    SILHOUETTE_HASH,
)
from sensorimotor.methods.objects.frames.tracking import match_consecutive_boxes

MIN_POSE_OCCURRENCES = 3
MAX_POSE_COUNT = 5_000
MIN_CLASS_INSTANCES_PER_FRAME = 0.005
MIN_MATCH_RADIUS = 4
MIN_TRANSITION_COUNT = 2
MIN_TRANSITION_FRACTION = 0.1
"""Two poses are one class if this fraction of the transitions of either pose lead to or from the other."""
MIN_FORMATION_RATIO = 10
"""Two poses move in formation if their displacements are equal this many times as often as they differ."""
MAX_COLOR_DISTANCE = 40
"""Two mean colors are the same if their Euclidean distance in RGB is below this."""
COLOR_SCALE = 15
COLOR_FEATURES = slice(0, 3)
SIZE_FEATURES = slice(3, 5)
SHAPE_FEATURES = slice(5, None)
NO_POSE = 0
MAX_SIZE_RATIO = 1.5
"""A blob is not an instance of a pose if its width or its height is at least this many times the pose's."""
MAX_SHAPE_DISTANCE = 0.5
"""The maximum Euclidean distance between the shape features of a pose and of an unoccluded instance."""


def compute_features(blobs: Blobs) -> np.ndarray:
    """Return (blobs, 14) features: mean color, log width and height, and grid occupancy, in decreasing weight."""
    colors = blobs.appearances[:, :3] / COLOR_SCALE
    log_sizes = np.log(blobs.to_boxes()[:, [WIDTH, HEIGHT]])
    return np.column_stack([colors, log_sizes, blobs.appearances[:, 3:] / 2])


def match_poses(blob_features: np.ndarray, pose_features: np.ndarray) -> np.ndarray:
    """Return whether each blob can be an instance of the pose in the same row. Both arguments are (blobs, 14).

    An instance has the pose's color and is not much larger. It also has the pose's shape, unless its box is smaller,
    because occlusion changes the shape and shrinks the box.
    """
    differences = blob_features - pose_features
    is_same_color = COLOR_SCALE * np.linalg.norm(differences[:, COLOR_FEATURES], axis=1) < MAX_COLOR_DISTANCE
    is_within_size = (differences[:, SIZE_FEATURES] < np.log(MAX_SIZE_RATIO)).all(axis=1)
    is_smaller = (differences[:, SIZE_FEATURES] < -1e-6).any(axis=1)
    is_same_shape = np.linalg.norm(differences[:, SHAPE_FEATURES], axis=1) < MAX_SHAPE_DISTANCE
    return is_same_color & is_within_size & (is_same_shape | is_smaller)


def fit_poses(dataset: FrameDataset, background: BackgroundModel) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the features (poses, 14) and the class ids (poses,) of the frequent poses in `dataset`, or None."""
    pose_counts, transition_counts, formation_counts, examples = dataset.map_reduce(partial(_count_poses, background))
    poses = [pose for pose, count in pose_counts.most_common(MAX_POSE_COUNT) if count >= MIN_POSE_OCCURRENCES]
    if not poses:
        return None
    silhouettes = {pose: silhouette for pose, silhouette, _ in examples}
    features_by_pose = {pose: features for pose, _, features in examples}
    features = np.array([features_by_pose[pose] for pose in poses])
    class_ids = _cluster_poses(poses, silhouettes, features, transition_counts, formation_counts)
    instance_counts = np.bincount(class_ids, [pose_counts[pose] for pose in poses])
    is_frequent = instance_counts[class_ids] >= MIN_CLASS_INSTANCES_PER_FRAME * dataset.frame_count
    if not is_frequent.any():
        return None
    return features[is_frequent], np.unique(class_ids[is_frequent], return_inverse=True)[1]


def _count_poses(background: BackgroundModel, clip: Clip) -> PartialAggregate:
    """Return counters of the poses, transitions and formations in `clip`, and (pose, silhouette, features) rows."""
    blobs = background.extract_blobs(clip.frames)
    height, width = clip.frames.shape[1:3]
    is_interior = (blobs.properties[:, :BLOB_RIGHT] > 0).all(axis=1)
    is_interior &= (blobs.properties[:, BLOB_RIGHT:BLOB_AREA] < (width, height)).all(axis=1)
    blobs = blobs.select_rows(is_interior)
    poses = blobs.properties[:, PIXEL_HASH]

    _, first_rows, counts = np.unique(poses, return_index=True, return_counts=True)
    example_rows = first_rows[counts > 1]
    recurring_poses = poses[example_rows].tolist()
    pose_counts = Counter(dict(zip(recurring_poses, counts[counts > 1].tolist(), strict=True)))
    silhouettes = blobs.properties[example_rows, SILHOUETTE_HASH].tolist()
    examples = list(zip(recurring_poses, silhouettes, compute_features(blobs)[example_rows], strict=True))

    sources, targets = match_consecutive_boxes(blobs.to_boxes(), clip.episodes, MIN_MATCH_RADIUS).T
    next_poses = np.full(len(poses), NO_POSE)
    next_poses[sources] = poses[targets]
    continuation_mask = np.append(clip.episodes[1:] == clip.episodes[:-1], False)[blobs.steps]
    is_transition = continuation_mask & (next_poses != poses) & np.isin(poses, poses[example_rows])
    transition_counts = Counter(zip(poses[is_transition].tolist(), next_poses[is_transition].tolist(), strict=True))
    return pose_counts, transition_counts, _count_formations(blobs, sources, targets), examples


def _count_formations(blobs: Blobs, sources: np.ndarray, targets: np.ndarray) -> Counter[tuple[int, int, bool]]:
    """Count (pose, pose, displacements are equal) over moving `blobs` that have the same step, height and color.

    `sources` and `targets` are the rows of matched blobs in consecutive frames.
    """
    boxes = blobs.to_boxes()
    displacements = boxes[targets][:, [X, Y]] - boxes[sources][:, [X, Y]]
    colors = blobs.appearances[sources, :3].round().astype(int)
    group_keys = np.column_stack([boxes[sources][:, [STEP, HEIGHT]], colors])
    rows = np.column_stack([group_keys, blobs.properties[sources, PIXEL_HASH], displacements])
    rows = np.unique(rows[displacements.any(axis=1)], axis=0)
    pose_column = group_keys.shape[1]
    is_same_group = (rows[:-1, :pose_column] == rows[1:, :pose_column]).all(axis=1)
    first_rows = rows[:-1][is_same_group]
    second_rows = rows[1:][is_same_group]
    is_same_motion = (first_rows[:, -2:] == second_rows[:, -2:]).all(axis=1)
    return Counter(
        zip(
            first_rows[:, pose_column].tolist(),
            second_rows[:, pose_column].tolist(),
            is_same_motion.tolist(),
            strict=True,
        )
    )


def _cluster_poses(
    poses: list[int],
    silhouettes: dict[int, int],
    features: np.ndarray,
    transition_counts: Counter,
    formation_counts: Counter,
) -> np.ndarray:
    """Return the class id of each of `poses`: the connected components under transitions and formations.

    A transition links two poses only if it preserves the color or the silhouette.
    """
    pose_indices = {pose: index for index, pose in enumerate(poses)}
    total_counts = Counter[int]()
    pair_counts = Counter[tuple[int, int]]()
    for pair, count in transition_counts.items():
        total_counts.update(dict.fromkeys(pair, count))
        if set(pair) <= pose_indices.keys():
            pair_counts[min(pair), max(pair)] += count
    colors = features[:, COLOR_FEATURES]
    links = sparse.lil_array((len(poses), len(poses)), dtype=bool)
    for (first_pose, second_pose), count in pair_counts.items():
        row = pose_indices[first_pose]
        column = pose_indices[second_pose]
        is_same_color = COLOR_SCALE * np.linalg.norm(colors[row] - colors[column]) < MAX_COLOR_DISTANCE
        smaller_total = min(total_counts[first_pose], total_counts[second_pose])
        min_count = max(MIN_TRANSITION_COUNT, MIN_TRANSITION_FRACTION * smaller_total)
        is_similar = is_same_color or silhouettes[first_pose] == silhouettes[second_pose]
        links[row, column] = count >= min_count and is_similar
    for (first_pose, second_pose, is_same_motion), count in formation_counts.items():
        if is_same_motion and {first_pose, second_pose} <= pose_indices.keys():
            is_formation = count >= MIN_FORMATION_RATIO * (formation_counts[first_pose, second_pose, False] + 1)
            links[pose_indices[first_pose], pose_indices[second_pose]] |= is_formation
    # Solid rectangles of one color are one class: they have no distinctive shape, and a missile's length varies.
    is_rectangle = np.isclose(features[:, SHAPE_FEATURES].sum(axis=1), OCCUPANCY_GRID_SIDE**2 / 2)
    first_rectangles: dict[bytes, int] = {}
    for index in np.flatnonzero(is_rectangle).tolist():
        links[index, first_rectangles.setdefault(colors[index].tobytes(), index)] = True
    return csgraph.connected_components(links, directed=False)[1]
