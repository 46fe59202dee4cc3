"""Splitting training rows into cross-validation folds that share no stretch of an episode."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

FOLD_COUNT = 5
MAX_SAMPLE_ROW_COUNT = 50_000
MAX_SAMPLE_VALUE_COUNT = 3_000_000
SAMPLE_CHUNK_ROW_COUNT = 500


class Fold(NamedTuple):
    """A selection of training rows."""

    row_indices: np.ndarray  # (rows,), increasing
    is_first: np.ndarray  # (rows,): false where a row continues the one before it, which may be in the previous fold


def get_episode_slices(is_first: np.ndarray) -> list[slice]:
    """Return the rows of each episode. Row 0 starts an episode whatever `is_first` (rows,) says."""
    boundaries = [0, *(np.flatnonzero(is_first[1:]) + 1).tolist(), len(is_first)]
    return [slice(start, stop) for start, stop in itertools.pairwise(boundaries)]


def split_folds(is_first: np.ndarray) -> list[Fold]:
    """Return about FOLD_COUNT folds that together hold each of at least two rows once.

    An episode much longer than a fold is cut into consecutive folds. The moving averages must run on across those cuts,
    so callers process the folds in order with one state. Other episodes stay whole, and are dealt to the other folds.
    """
    folds = []
    whole_episodes = []
    for episode in get_episode_slices(is_first):
        row_indices = np.arange(episode.start, episode.stop)
        fold_count = min(round(FOLD_COUNT * len(row_indices) / len(is_first)), len(row_indices))
        if fold_count < 2:
            whole_episodes.append(row_indices)
            continue
        folds += [Fold(stretch, stretch == episode.start) for stretch in np.array_split(row_indices, fold_count)]
    group_count = min(max(FOLD_COUNT - len(folds), 1), len(whole_episodes))
    for group_index in range(group_count):
        episodes = whole_episodes[group_index::group_count]
        starts = np.concatenate([row_indices == row_indices[0] for row_indices in episodes])
        folds.append(Fold(np.concatenate(episodes), starts))
    return folds


def subsample_fold(fold: Fold, signal_count: int, generator: np.random.Generator) -> Fold:
    """Return chunks of consecutive rows, spread evenly over `fold`, within the limits on the size of the sample."""
    max_row_count = min(MAX_SAMPLE_ROW_COUNT, MAX_SAMPLE_VALUE_COUNT // signal_count) // FOLD_COUNT
    if len(fold.row_indices) <= max(max_row_count, SAMPLE_CHUNK_ROW_COUNT):
        return fold
    chunk_count = max(max_row_count // SAMPLE_CHUNK_ROW_COUNT, 1)
    stride = len(fold.row_indices) // chunk_count
    # Random offsets keep the chunks from locking onto one phase of a periodic log.
    offsets = generator.integers(stride - SAMPLE_CHUNK_ROW_COUNT + 1, size=chunk_count)
    starts = np.arange(chunk_count) * stride + offsets
    positions = starts[:, None] + np.arange(SAMPLE_CHUNK_ROW_COUNT)
    is_first = fold.is_first[positions]
    is_first[:, 0] = True
    return Fold(fold.row_indices[positions.ravel()], is_first.ravel())


def sum_leave_one_out(fold_values: list[Tensor]) -> Tensor:
    """Return (folds + 1, ...): for each fold the sum of the other folds' values, and last the sum of all."""
    values = torch.stack(fold_values)
    total = values.sum(0, keepdim=True)
    return torch.cat([total - values, total])


def average_leave_one_out(fold_values: list[Tensor], fold_weights: list[Tensor]) -> Tensor:
    """Return (folds + 1, ...) weighted means over the folds' rows, in the order of `sum_leave_one_out`.

    The mean of a column with no weight is 0.
    """
    pairs = zip(fold_values, fold_weights, strict=True)
    totals = sum_leave_one_out([(values * weights).sum(0).double() for values, weights in pairs])
    weight_totals = sum_leave_one_out([weights.sum(0).double() for weights in fold_weights])
    return (totals / weight_totals.clamp(min=1e-3)).float()
