"""A bounded summary of a log at one time scale: the moments of short blocks of consecutive steps."""

from dataclasses import dataclass

import numpy as np

from sensorimotor.methods.monitor.segmentation.gaussians import prepend_ones

BLOCKS_PER_WINDOW = 4
MAX_BLOCKS = 1024
SPAN_COUNT = 32
"""A log of over `MAX_BLOCKS` blocks is sampled in this many evenly spaced spans."""
MAX_STEPS_PER_BLOCK = 32


@dataclass(frozen=True)
class BlockSample:
    """Blocks of `window_length / BLOCKS_PER_WINDOW` steps, in the order of the log.

    Attributes:
        window_length: the time scale, in steps.
        steps: the (blocks, steps per block) indices of the steps that were sampled from each block.
        moments: the (blocks, 1 + features, 1 + features) mean moment matrix of each block.
        episodes: the (blocks,) episode of each block, numbered from 0 with no gaps.
        is_continuation: whether each block directly follows the one before it in the same episode.
    """

    window_length: int
    steps: np.ndarray
    moments: np.ndarray
    episodes: np.ndarray
    is_continuation: np.ndarray

    def __len__(self) -> int:
        return len(self.moments)

    @property
    def switch_costs(self) -> np.ndarray:
        """The cost of entering each block in a new state. It equals `window_length` nats on the scale of steps."""
        return BLOCKS_PER_WINDOW * self.is_continuation.astype(float)

    def get_window_indices(self, centers: np.ndarray) -> np.ndarray:
        """Return the (centers, `BLOCKS_PER_WINDOW`) indices of the blocks around each of the blocks `centers`."""
        offsets = np.arange(BLOCKS_PER_WINDOW) - BLOCKS_PER_WINDOW // 2
        return (centers[:, None] + offsets).clip(0, len(self) - 1)

    def count_episode_blocks(self, labels: np.ndarray) -> np.ndarray:
        """Return the (episodes, states) number of blocks with each of `labels`."""
        shape = (self.episodes[-1] + 1, labels.max() + 1)
        return np.bincount(self.episodes * shape[1] + labels, minlength=shape[0] * shape[1]).reshape(shape)

    def get_switch_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return whether each block changes the state in `labels` within an episode."""
        return self.is_continuation & (np.diff(labels, prepend=-1) != 0)


def sample_blocks(
    features: np.ndarray, episodes: np.ndarray, window_length: int, rng: np.random.Generator
) -> BlockSample:
    """Return the blocks of the (steps, features) `features` at one time scale. `episodes` numbers each step's episode.

    `window_length` is a power of two, of at least `BLOCKS_PER_WINDOW`.
    """
    block_length = window_length // BLOCKS_PER_WINDOW
    block_indices = np.arange(len(features) // block_length)
    if len(block_indices) > MAX_BLOCKS:
        span_length = MAX_BLOCKS // SPAN_COUNT
        span_starts = np.linspace(0, len(block_indices) - span_length, SPAN_COUNT).astype(int)
        block_indices = (span_starts[:, None] + np.arange(span_length)).ravel()

    # A random offset within each stride prevents aliasing with periodic signals.
    stride = max(block_length // MAX_STEPS_PER_BLOCK, 1)
    steps = block_indices[:, None] * block_length + np.arange(0, block_length, stride)
    steps += rng.integers(stride, size=steps.shape)
    vectors = prepend_ones(features[steps].astype(np.float32))
    moments = vectors.mT @ (vectors / steps.shape[1])

    block_episodes = np.unique_inverse(episodes[steps[:, steps.shape[1] // 2]]).inverse_indices
    is_continuation = (np.diff(block_indices, prepend=-2) == 1) & (np.diff(block_episodes, prepend=-1) == 0)
    return BlockSample(window_length, steps, moments, block_episodes, is_continuation)


def sum_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of `values` for each of `labels`, which run from 0 with no gaps."""
    memberships = (labels == np.arange(labels.max() + 1)[:, None]).astype(values.dtype)
    return (memberships @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def renumber_labels(labels: np.ndarray) -> np.ndarray:
    """Return `labels` renumbered from 0 with no gaps, in the same order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
