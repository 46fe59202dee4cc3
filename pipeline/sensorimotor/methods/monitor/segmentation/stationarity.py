"""A minimum description length (MDL) test of a segmentation against one stationary autoregressive process.

Autocorrelated noise stays high or low for many steps, so clustering finds states in it. Those states do not help to
predict a step from the steps before it, and real behaviours do.
"""

import math

import numpy as np

from sensorimotor.methods.monitor.segmentation.blocks import BLOCKS_PER_WINDOW, BlockSample, sum_by_label
from sensorimotor.methods.monitor.segmentation.gaussians import VARIANCE_FLOOR, prepend_ones

HISTORY_LENGTHS = (1, 2, 16)
"""Each step is predicted from the means of this many preceding steps."""
DECIMATION_FACTOR = 4
MAX_TEST_STEPS = 16_384
MAX_RESIDUAL = 3
"""Whitened residuals are clipped here, so that the outliers of heavy-tailed noise do not count as a state."""
REGULARIZATION = 1e-6


def is_segmentation_significant(
    values: np.ndarray, is_first: np.ndarray, blocks: BlockSample, labels: np.ndarray
) -> bool:
    """Return whether the `labels` of `blocks` shorten the description of the (steps, dimensions) `values`.

    A slow behaviour hardly affects the next step of a fast log, so the log is also tested at lower sampling rates.
    """
    label_cost = _compute_label_cost(blocks, labels)
    episodes = np.cumsum(is_first)
    sampled_labels = np.repeat(labels, blocks.steps.shape[1])
    stride = blocks.window_length // BLOCKS_PER_WINDOW
    while stride:
        steps, indices = np.unique(blocks.steps // stride, return_index=True)
        if _compute_saving(values[::stride], episodes[::stride], steps, sampled_labels[indices]) > label_cost:
            return True
        stride //= DECIMATION_FACTOR
    return False


def _compute_label_cost(blocks: BlockSample, labels: np.ndarray) -> float:
    """Return the nats that encode each segment's state and first block. Episode starts are fewer, so they cost less."""
    is_segment_start = np.diff(labels, prepend=-1) != 0
    cost = 0.0
    for is_start in (is_segment_start[blocks.is_continuation], is_segment_start[~blocks.is_continuation]):
        if is_start.any():
            cost += is_start.sum() * math.log(math.e * (labels.max() + 1) / is_start.mean())
    return cost


def _compute_saving(values: np.ndarray, episodes: np.ndarray, steps: np.ndarray, labels: np.ndarray) -> float:
    """Return the nats that `labels` save in encoding `values` at `steps`, less the cost of the states' parameters.

    Both models are linear autoregressions. In the alternative, each state has an intercept and variances.
    """
    state_count = labels.max() + 1
    episode_starts = np.searchsorted(episodes, episodes[steps])
    indices = np.flatnonzero(steps > episode_starts)
    if len(indices) < 2 * (len(HISTORY_LENGTHS) * values.shape[1] + state_count):
        return -math.inf
    indices = indices[:: math.ceil(len(indices) / MAX_TEST_STEPS)]
    labels = labels[indices]
    targets = values[steps[indices]]
    histories = _compute_histories(values, steps[indices], episode_starts[indices])

    _, null_entropy = _whiten_residuals(prepend_ones(histories), targets)
    residuals, entropy = _whiten_residuals(np.hstack([np.eye(state_count)[labels], histories]), targets)
    saving = len(targets) * (null_entropy - entropy) + _compute_variance_saving(residuals, labels)
    return float(saving - (state_count - 1) * values.shape[1] * math.log(len(targets)))


def _compute_histories(values: np.ndarray, steps: np.ndarray, episode_starts: np.ndarray) -> np.ndarray:
    """Return the means of the `values` before each of `steps` in its episode, for each of `HISTORY_LENGTHS`."""
    prefix_sums = np.cumulative_sum(values, axis=0, include_initial=True)
    means = []
    for length in HISTORY_LENGTHS:
        starts = np.maximum(steps - length, episode_starts)
        means.append((prefix_sums[steps] - prefix_sums[starts]) / (steps - starts)[:, None])
    return np.hstack(means)


def _whiten_residuals(regressors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the whitened residuals of the least-squares fit of `targets`, and their entropy before whitening."""
    gram_matrix = regressors.T @ regressors + REGULARIZATION * np.eye(regressors.shape[1])
    residuals = targets - regressors @ np.linalg.solve(gram_matrix, regressors.T @ targets)
    covariance = residuals.T @ residuals / len(residuals) + REGULARIZATION * np.eye(targets.shape[1])
    cholesky_factor = np.linalg.cholesky(covariance)
    return residuals @ np.linalg.inv(cholesky_factor).T, np.log(cholesky_factor.diagonal()).sum()


def _compute_variance_saving(residuals: np.ndarray, labels: np.ndarray) -> float:
    """Return the nats that are saved by giving each of `labels` separate variances for the whitened `residuals`."""
    squares = np.square(residuals).clip(max=MAX_RESIDUAL**2) + VARIANCE_FLOOR
    state_variances = sum_by_label(squares, labels)[labels] / np.bincount(labels)[labels, None]
    return float(np.log(squares.mean(axis=0) / state_variances).sum() / 2)
