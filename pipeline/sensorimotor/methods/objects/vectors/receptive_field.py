"""Selection of a smaller receptive field, for a sensor that is wider than the objects.

With such a sensor every observation includes some background, so none recurs exactly. Two observations of one object
at one position still agree in far more columns than chance allows, and most often in the columns that the object
always covers. Those columns are the receptive field. No geometry is needed to find them.
"""

from typing import NamedTuple

import numpy as np

SAMPLE_ROW_COUNT = 6_000
BLOCK_ROW_COUNT = 1_000
MAX_PAIRS_PER_BLOCK = 100_000
MAX_SYMBOL_COUNT = 2_000
SIMILARITY_Z_SCORE = 4.3
"""Two rows are similar if their number of equal columns is this many standard deviations above its chance value."""
MIN_EXCESS_RATIO = 3
MIN_EXCESS_PAIR_COUNT = 100
MAX_IDENTICAL_FRACTION = 0.05
COLLISION_PROBABILITY = 1e-4
"""Columns are added until two random rows agree in all of them with at most this probability."""


class _SimilarPairs(NamedTuple):
    """Counts over the pairs of similar rows."""

    pair_count: int
    agreement_counts: np.ndarray  # (columns,): the pairs that are equal in that column
    identical_count: int  # the pairs that are equal in every column


def select_columns(symbols: np.ndarray) -> np.ndarray | None:
    """Return the indices of the receptive field's columns in `symbols` (rows, columns), or None to use all columns."""
    sample = symbols[:: max(len(symbols) // SAMPLE_ROW_COUNT, 1)]
    levels = np.column_stack([np.unique(column, return_inverse=True)[1] for column in sample.T])
    chance_agreement = np.array([np.square(np.bincount(column) / len(column)).sum() for column in levels.T])
    is_narrow = np.log(chance_agreement).sum() > 2 * np.log(COLLISION_PROBABILITY)
    if is_narrow or (levels.max(axis=0) + 1).sum() > MAX_SYMBOL_COUNT:
        return None
    agreement_std = np.sqrt((chance_agreement * (1 - chance_agreement)).sum())
    min_agreement = chance_agreement.sum() + SIMILARITY_Z_SCORE * agreement_std
    observed_pairs = _count_similar_pairs(levels, min_agreement)
    shuffled_pairs = _count_similar_pairs(np.random.default_rng(0).permuted(levels, axis=0), min_agreement)
    if observed_pairs.pair_count < MIN_EXCESS_RATIO * shuffled_pairs.pair_count + MIN_EXCESS_PAIR_COUNT:
        return None
    if observed_pairs.identical_count > MAX_IDENTICAL_FRACTION * observed_pairs.pair_count:
        return None
    agreement_rates = observed_pairs.agreement_counts / observed_pairs.pair_count
    kappa = (agreement_rates - chance_agreement) / (1 - chance_agreement + 1e-9)
    order = np.argsort(-kappa, kind="stable")
    column_count = 1 + np.count_nonzero(np.cumprod(chance_agreement[order]) > COLLISION_PROBABILITY)
    return np.sort(order[:column_count])


def _count_similar_pairs(levels: np.ndarray, min_agreement: float) -> _SimilarPairs:
    """Count the pairs of rows of `levels` (rows, columns) that are equal in at least `min_agreement` columns."""
    level_counts = levels.max(axis=0) + 1
    one_hot = np.zeros((len(levels), level_counts.sum()), np.float32)
    np.put_along_axis(one_hot, levels + np.cumsum(level_counts) - level_counts, 1, axis=1)
    pair_count = 0
    identical_count = 0
    agreement_counts = np.zeros(levels.shape[1])
    for start in range(0, len(levels), BLOCK_ROW_COUNT):
        agreement = one_hot[start : start + BLOCK_ROW_COUNT] @ one_hot[start:].T
        first_rows, second_rows = np.nonzero(np.triu(agreement >= min_agreement, 1))
        stride = len(first_rows) // MAX_PAIRS_PER_BLOCK + 1
        is_equal = levels[start + first_rows[::stride]] == levels[start + second_rows[::stride]]
        pair_count += stride * len(is_equal)
        agreement_counts += stride * is_equal.sum(axis=0)
        identical_count += stride * int(is_equal.all(axis=1).sum())
    return _SimilarPairs(pair_count, agreement_counts, identical_count)
