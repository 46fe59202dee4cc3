"""Fitting of a template to the occurrences of one patch: the surrounding pixels whose color repeats."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from sensorimotor.methods.objects.frames.patterns.patches import MIN_CONTEXT_COUNT, PATCH_SIDE, Binarizer
from sensorimotor.methods.objects.frames.patterns.templates import MATCH_THRESHOLD, Template

WINDOW_MARGIN = 16
WINDOW_SIDE = 2 * WINDOW_MARGIN + PATCH_SIDE
PATCH_SLICE = slice(WINDOW_MARGIN, -WINDOW_MARGIN)
"""The rows, or the columns, of the patch at the center of a window."""
MAX_WINDOW_COUNT = 200
REFINEMENT_FRAME_COUNT = 600
REFINEMENT_ROUND_COUNT = 2
MAX_CONTEXT_CORRELATION = 0.5
"""Two windows that correlate above this show the same context."""
MIN_PIXEL_RELIABILITY = 0.6
"""A pixel belongs to the template if its color repeats in this fraction of the windows, after correction for chance."""
MAX_SURROUND_RELIABILITY = 0.25
MIN_NOISE_STD = 2.0
MAX_NULL_PROBABILITY = 0.9
MIN_SMOOTH_KAPPA = 0.38
"""A scene is smooth if the chance-corrected match rate of neighboring pixels exceeds this."""


@dataclass(frozen=True)
class FrameSample:
    """The frames on which templates are fitted, and their pixel statistics."""

    frames: np.ndarray  # (frames, height, width, 3)
    binarizer: Binarizer
    pixel_pairs: np.ndarray  # (pairs, 2, 3): random pixels, each with its right neighbor

    def extract_windows(self, positions: np.ndarray) -> np.ndarray:
        """Return (windows, WINDOW_SIDE, WINDOW_SIDE, 3) pixels around the patches at `positions`, one per context.

        `positions` has rows of step, top and left. Pixels outside the frame are NaN.
        """
        positions = positions[np.linspace(0, len(positions) - 1, min(len(positions), MAX_WINDOW_COUNT)).astype(int)]
        height, width = self.frames.shape[1:3]
        steps = positions[:, :1, None]
        rows = (positions[:, [1]] + np.arange(WINDOW_SIDE) - WINDOW_MARGIN)[..., None]
        columns = (positions[:, [2]] + np.arange(WINDOW_SIDE) - WINDOW_MARGIN)[:, None]
        pixels = self.frames[steps, rows.clip(0, height - 1), columns.clip(0, width - 1)]
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        standardized_bits = self.binarizer.standardize_bits(self.binarizer.binarize_pixels(pixels)) * is_inside
        vectors = standardized_bits.reshape(-1, WINDOW_SIDE**2).astype(np.float32)
        masks = is_inside.reshape(-1, WINDOW_SIDE**2).astype(np.float32)
        is_duplicate = np.tril(vectors @ vectors.T > MAX_CONTEXT_CORRELATION * (masks @ masks.T), -1).any(axis=1)
        return np.where(is_inside[..., None], pixels, np.float32(np.nan))[~is_duplicate]


def fit_template(sample: FrameSample, positions: np.ndarray, existing_templates: list[Template]) -> Template | None:
    """Return the template around one patch's `positions` (occurrences, 3), or None if they show no new object.

    Some occurrences are chance matches, so the first estimate uses only the most similar ones. Each refinement round
    then fits the template again to its detections.
    """
    windows = sample.extract_windows(positions)
    if len(windows) < MIN_CONTEXT_COUNT:
        return None
    template = _estimate_template(sample, _select_similar_windows(windows))
    frames = sample.frames[:: max(len(sample.frames) // REFINEMENT_FRAME_COUNT, 1)]
    min_score = np.log(frames[..., 0].size)
    for _ in range(REFINEMENT_ROUND_COUNT):
        if template is None or template.max_score < min_score:
            return None
        instances = template.find_instances(frames, min_score)
        instances[:, 1:] += (template.size - PATCH_SIDE) // 2
        windows = replace(sample, frames=frames).extract_windows(instances)
        template = _estimate_template(sample, windows) if len(windows) >= MIN_CONTEXT_COUNT else None
    if template is None or template.max_score < min_score:
        return None
    return None if any(_is_contained(template, container) for container in existing_templates) else template


def _select_similar_windows(windows: np.ndarray) -> np.ndarray:
    """Return the tightest cluster of about a quarter of the `windows`, by the colors of their central patches."""
    patches = windows[:, PATCH_SLICE, PATCH_SLICE].reshape(len(windows), -1)
    distances = np.square(patches[:, None] - patches).sum(axis=-1)
    cluster_size = max(len(windows) // 4, MIN_CONTEXT_COUNT // 2)
    center = np.sort(distances, axis=1)[:, cluster_size].argmin()
    return windows[np.argsort(distances[center], kind="stable")[:cluster_size]]


def _estimate_template(sample: FrameSample, windows: np.ndarray) -> Template | None:
    """Return the connected region of reliable pixels at the center of `windows`, with their median colors.

    Return None unless that region ends inside the window, because an object is bounded and a background is not.
    """
    inside_counts = np.isfinite(windows[..., 0]).sum(axis=0)
    median_ranks = (inside_counts // 2).clip(max=len(windows) - 1)
    colors = np.sort(windows, axis=0)[median_ranks, *np.indices((WINDOW_SIDE, WINDOW_SIDE))]  # NaN sorts last
    residuals = windows - colors
    whitening = _estimate_whitening(residuals[:, PATCH_SLICE, PATCH_SLICE].reshape(-1, 3))
    match_rates = _find_matches(residuals, whitening).sum(axis=0) / (inside_counts + 2)
    null_probabilities = _compute_marginal_probabilities(sample, colors, whitening)
    reliability = (match_rates - null_probabilities) / (1 - null_probabilities)
    is_reliable = ndimage.binary_closing(reliability > MIN_PIXEL_RELIABILITY, np.ones((2, 2)))
    labels, _ = ndimage.label(is_reliable, np.ones((3, 3)))
    center_labels = labels[PATCH_SLICE, PATCH_SLICE]
    if not center_labels.any():
        return None
    is_object = labels == np.bincount(center_labels[center_labels > 0]).argmax()
    is_surround = ndimage.binary_dilation(is_object, iterations=4) & ~ndimage.binary_dilation(is_object)
    offsets = np.random.default_rng(0).permutation(np.argwhere(is_object & (reliability > MIN_PIXEL_RELIABILITY / 2)))
    is_bounded = 1 < offsets.min() < offsets.max() < WINDOW_SIDE - 2
    if not is_bounded or reliability[is_surround].mean() > MAX_SURROUND_RELIABILITY:
        return None
    null_probabilities = np.maximum(null_probabilities, _compute_neighbor_probabilities(sample, colors, whitening))
    return Template(offsets - offsets.min(axis=0), colors[*offsets.T], null_probabilities[*offsets.T], whitening)


def _find_matches(differences: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return whether each of the color `differences` (..., 3) is within MATCH_THRESHOLD after `whitening`."""
    return np.square(differences @ whitening).sum(axis=-1) < MATCH_THRESHOLD


def _estimate_whitening(residuals: np.ndarray) -> np.ndarray:
    """Return the (3, 3) whitening transform of `residuals` (pixels, 3), with outliers trimmed iteratively."""
    residuals = residuals[np.isfinite(residuals[:, 0])]
    inliers = residuals
    for _ in range(4):
        covariance = inliers.T @ inliers / len(inliers) + MIN_NOISE_STD**2 * np.eye(3)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        distances = np.square(residuals @ whitening).sum(axis=1)
        inliers = residuals[distances <= 5 * np.median(distances)]
    return whitening


def _compute_marginal_probabilities(sample: FrameSample, colors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return the probability that a random pixel of `sample` matches each of `colors` (rows, columns, 3)."""
    whitened_colors = np.nan_to_num(colors).reshape(-1, 3) @ whitening
    distances = cdist(whitened_colors, sample.pixel_pairs[:500, 0] @ whitening, "sqeuclidean")
    probabilities = (distances < MATCH_THRESHOLD).mean(axis=1) + 0.01
    return probabilities.clip(max=MAX_NULL_PROBABILITY).reshape(colors.shape[:2])


def _compute_neighbor_probabilities(sample: FrameSample, colors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return MAX_NULL_PROBABILITY for the `colors` (rows, columns, 3) that a neighbor predicts, and 0 elsewhere.

    In a smooth scene, a pixel that matches its upper or left neighbor adds no evidence.
    """
    matches_upper = _find_matches(colors - np.roll(colors, 1, axis=0), whitening)
    matches_left = _find_matches(colors - np.roll(colors, 1, axis=1), whitening)
    pixels = sample.pixel_pairs[:, 0]
    neighbors = sample.pixel_pairs[:, 1]
    neighbor_rate = _find_matches(pixels - neighbors, whitening).mean()
    chance_rate = _find_matches(pixels - np.roll(neighbors, 1, axis=0), whitening).mean()
    is_smooth = neighbor_rate > chance_rate + MIN_SMOOTH_KAPPA * (1 - chance_rate)
    return np.where((matches_upper | matches_left) & is_smooth, MAX_NULL_PROBABILITY, 0)


def _is_contained(template: Template, container: Template) -> bool:
    """Return whether `template` is detected in a rendering of the template `container`."""
    margin = template.size
    image = np.full((*(container.size + 2 * margin), 3), -1e3, np.float32)  # a fill value that matches no color
    image[*(container.offsets + margin).T] = container.colors
    return len(template.find_instances(image[None], template.max_score / 4)) > 0
