"""Mining of the hue sequences that are object classes: those that are significant and closed."""

from collections import Counter
from functools import partial

import numpy as np
from scipy import stats

from sensorimotor.methods.objects.frames.clips import Clip, FrameDataset, PartialAggregate
from sensorimotor.methods.objects.frames.hue_sequences.hues import KEY_BASE, HuePalette, decode_key

MIN_BAND_COUNT = 4
MAX_BAND_COUNT = 8
MIN_COLUMN_COUNT = 3
"""A sequence occurs in an episode if one clip shows it in this many pixel columns."""
MIN_EPISODE_COUNT = 5
SIGNIFICANCE_LEVEL = 1e-4
MIN_CONFIDENCE = 0.6
"""A sequence predicts its extension by one hue if that hue follows in over this fraction of its occurrences."""


def mine_sequences(dataset: FrameDataset, palette: HuePalette) -> list[int]:
    """Return the keys of the significant closed sequences in `dataset`, in decreasing order of episode count."""
    column_counts, occurrences = dataset.map_reduce(partial(_count_sequences, palette))
    episode_counts = Counter(key for key, _ in occurrences)
    return [key for key in _select_significant_keys(episode_counts) if _is_closed(key, column_counts)]


def _count_sequences(palette: HuePalette, clip: Clip) -> PartialAggregate:
    """Return a counter of the pixel columns per sequence key in `clip`, and a counter of (key, episode) pairs."""
    runs = palette.encode_runs(clip.frames)
    run_episodes = clip.episodes[runs.columns // clip.frames.shape[2]]
    column_counts = Counter[int]()
    occurrences = Counter[tuple[int, int]]()
    for length in range(MIN_BAND_COUNT - 1, MAX_BAND_COUNT + 2):  # `_is_closed` needs one more length at each end
        starts, keys = palette.find_sequences(runs, length)
        for episode in np.unique(clip.episodes).tolist():
            distinct_keys, counts = np.unique(keys[run_episodes[starts] == episode], return_counts=True)
            is_frequent = counts >= MIN_COLUMN_COUNT
            key_counts = dict(zip(distinct_keys[is_frequent].tolist(), counts[is_frequent].tolist(), strict=True))
            column_counts.update(key_counts)
            if MIN_BAND_COUNT <= length <= MAX_BAND_COUNT:
                occurrences.update((key, episode) for key in key_counts)
    return column_counts, occurrences


def _select_significant_keys(episode_counts: Counter[int]) -> list[int]:
    """Return the keys whose `episode_counts` pass a Bonferroni-corrected Poisson test against a Markov chain."""
    bigram_counts = np.full((KEY_BASE, KEY_BASE), 1e-9)
    counts_by_length = Counter[int]()
    for key, count in episode_counts.items():
        digits = decode_key(key)
        counts_by_length[len(digits)] += count
        bigram_counts[digits[0], digits[1]] += count
    significant_keys = []
    for key, count in episode_counts.most_common():
        if count < MIN_EPISODE_COUNT:
            break
        digits = decode_key(key)
        initial_probability = bigram_counts[digits[0]].sum() / bigram_counts.sum()
        transition_probabilities = bigram_counts[digits[:-1], digits[1:]] / bigram_counts[digits[:-1]].sum(axis=1)
        expected_count = initial_probability * transition_probabilities.prod() * counts_by_length[len(digits)]
        if stats.poisson.sf(count - 1, expected_count) < SIGNIFICANCE_LEVEL / len(episode_counts):
            significant_keys.append(key)
    return significant_keys


def _is_closed(key: int, column_counts: Counter[int]) -> bool:
    """Return whether the rest of the sequence `key` predicts each of its ends, and `key` predicts no further hue."""
    leading_weight = KEY_BASE ** (len(decode_key(key)) - 1)
    truncation_count = max(column_counts[key // KEY_BASE], column_counts[key % leading_weight])
    extension_count = max(
        max(column_counts[key * KEY_BASE + digit], column_counts[digit * leading_weight * KEY_BASE + key])
        for digit in range(1, KEY_BASE)
    )
    count = column_counts[key]
    return count > MIN_CONFIDENCE * truncation_count and extension_count < MIN_CONFIDENCE * count
