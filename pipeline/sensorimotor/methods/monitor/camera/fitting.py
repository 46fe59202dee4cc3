"""Fitting a camera's detector, and calibrating it on frames that were left out of the fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from sklearn.covariance import ShrunkCovariance

from sensorimotor.features.backbone.embeddings import FrameEmbeddings, normalize_features
from sensorimotor.methods.monitor.anomaly.tails import estimate_thresholds, label_excursions
from sensorimotor.methods.monitor.camera.detector import (
    CameraDetector,
    FrameDistances,
    FrameScores,
    compute_patch_distances,
    compute_texture_distances,
)

BANK_SIZE = 10_000
MAX_FOLD_COUNT = 8
MIN_EPISODE_COUNT = 3
"""With this many episodes, a fold consists of whole episodes. With fewer, it is a stretch of frames."""
MIN_FRAME_COUNT = 2 * MAX_FOLD_COUNT
TEXTURE_SHRINKAGE = 0.05
MIN_VARIANCE = 1e-8
HEAT_QUANTILES = (0.95, 0.9995)
MIN_HEAT_RANGE = 1.0
POSITION_VARIANCE_FLOOR = 0.1
"""This fraction of the mean variance is added to each position's, so that a static one is not oversensitive."""


def fit_camera_detector(
    iterate_embeddings: Callable[[], Iterator[FrameEmbeddings]], episodes: np.ndarray, stride: int, seed: int
) -> tuple[CameraDetector, FrameScores]:
    """Return the detector of a camera's normal frames, and each frame's scores from a fit without its fold.

    `iterate_embeddings` yields the frames in order, a few at a time, and `episodes` (frames,) is each one's episode.
    The frames are `stride` steps apart.
    """
    folds = _assign_folds(episodes)
    bank, bank_frames, textures = _sample_patch_bank(iterate_embeddings(), len(episodes), seed)
    patch_distances = _cross_validate_patches(iterate_embeddings(), folds, bank, folds[bank_frames])
    texture_distances = np.zeros(len(textures))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        gaussian = _fit_gaussian(textures[~is_held_out])
        texture_distances[is_held_out] = compute_texture_distances(textures[is_held_out], *gaussian)

    distances = FrameDistances(patch_distances, texture_distances)
    variances = patch_distances.var(axis=0)
    texture_mean, texture_precision = _fit_gaussian(textures)
    uncalibrated = CameraDetector(
        patch_bank=bank,
        texture_mean=texture_mean,
        texture_precision=texture_precision,
        position_means=patch_distances.mean(axis=0),
        position_stds=np.sqrt(variances + POSITION_VARIANCE_FLOOR * variances.mean() + MIN_VARIANCE),
        stride=np.array(stride),
        thresholds=np.zeros(0),
        heat_range=np.zeros(0),
    )
    statistics = uncalibrated.compute_statistics(distances, episodes, stride)
    thresholds = np.stack([estimate_thresholds(values, label_excursions(values)) for values in statistics])
    heat_start, heat_stop = np.quantile(uncalibrated.standardize_distances(distances), HEAT_QUANTILES)
    heat_range = np.array([heat_start, max(heat_stop, heat_start + MIN_HEAT_RANGE)])
    detector = replace(uncalibrated, thresholds=thresholds, heat_range=heat_range)
    return detector, detector.score_frames(distances, episodes, stride)


def _assign_folds(episodes: np.ndarray) -> np.ndarray:
    """Return the fold of each frame, given its episode. Each fold is contiguous."""
    episode_numbers, episode_indices = np.unique(episodes, return_inverse=True)
    if len(episode_numbers) >= MIN_EPISODE_COUNT:
        return episode_indices * MAX_FOLD_COUNT // len(episode_numbers)
    return np.arange(len(episodes)) * MAX_FOLD_COUNT // len(episodes)


def _sample_patch_bank(
    parts: Iterator[FrameEmbeddings], frame_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return about BANK_SIZE random patches of `parts`, the index of each one's frame, and every frame's texture."""
    generator = np.random.default_rng(seed)
    patches = []
    frame_indices = []
    textures = []
    first_frame = 0
    for part in parts:
        is_sampled = generator.random(part.attention.shape) < BANK_SIZE / (frame_count * part.attention[0].size)
        patches.append(part.patches[is_sampled])
        frame_indices.append(first_frame + np.nonzero(is_sampled)[0])
        textures.append(part.texture)
        first_frame += len(part)
    return np.concatenate(patches), np.concatenate(frame_indices), np.concatenate(textures)


def _cross_validate_patches(
    parts: Iterator[FrameEmbeddings], folds: np.ndarray, bank: np.ndarray, bank_folds: np.ndarray
) -> np.ndarray:
    """Return the (frames, rows, columns) distances of the patches of `parts` to the `bank` patches of other folds."""
    unit_bank = normalize_features(bank)
    distances = []
    for part in parts:
        part_folds, folds = np.split(folds, [len(part)])
        for fold in np.unique(part_folds):
            distances.append(compute_patch_distances(part.patches[part_folds == fold], unit_bank[bank_folds != fold]))
    return np.concatenate(distances)


def _fit_gaussian(textures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the precision matrix of `textures` (frames, dimensions), with a shrunk covariance."""
    estimator = ShrunkCovariance(shrinkage=TEXTURE_SHRINKAGE, store_precision=False).fit(textures.astype(float))
    precision = np.linalg.inv(estimator.covariance_ + MIN_VARIANCE * np.eye(textures.shape[1]))
    return estimator.location_.astype(np.float32), precision.astype(np.float32)
