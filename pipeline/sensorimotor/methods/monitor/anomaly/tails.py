"""Estimating the upper tail of a score from correlated normal steps, some of which may be unusual.

Neighbouring steps score alike, so evidence is counted in excursions: runs of steps above the median.
"""

import numpy as np

SURPRISE_LEVELS = (0.0, 0.1, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0)
"""The values of -log10(fraction of higher scores) at which thresholds are estimated."""
WINSORIZED_EXCURSION_COUNT = 2
BULK_LEVELS = (0.3, 1.0)
"""The exponential tail is fitted between these two levels."""
SAMPLING_MARGIN = 1.0
MIN_THRESHOLD_GAP = 1e-3
CANDIDATE_COUNT = 100
BATCH_ROW_COUNT = 64
MIN_RESIDUAL_VARIANCE = 1e-8


def estimate_correlation_time(residuals: np.ndarray) -> float:
    """Return the median over signals of the integrated autocorrelation time of `residuals` (rows, n), in steps.

    It uses batch means, with the correlation that remains between batches taken as exponential. White noise gives 1.
    """
    batch_length = min(BATCH_ROW_COUNT, len(residuals))
    batch_count = len(residuals) // batch_length
    batches = np.nan_to_num(residuals[: batch_count * batch_length], posinf=0, neginf=0)
    batches = batches.reshape(batch_count, batch_length, -1)
    variances = np.square(batches).mean((0, 1))
    is_varying = variances > MIN_RESIDUAL_VARIANCE
    if not is_varying.any():
        return 1.0
    ratio = float(np.median(np.square(batches.mean(1)).mean(0)[is_varying] / variances[is_varying]))
    return float(np.clip(batch_length * ratio / max(1 - ratio, 1e-6), 1, len(residuals)))


def label_excursions(scores: np.ndarray) -> np.ndarray:
    """Return a label for each step, (rows,). Only the steps of one run above the median have the same label."""
    is_high = scores > np.median(scores)
    continues_run = is_high & np.append(False, is_high[:-1])
    return np.cumsum(~continues_run)


def estimate_thresholds(scores: np.ndarray, excursion_labels: np.ndarray) -> np.ndarray:
    """Return the strictly increasing score at each of SURPRISE_LEVELS.

    It is the higher of two estimates. One is a winsorized quantile, which a few unusual stretches cannot raise. The
    other extrapolates an exponential tail from the bulk, with a margin for the sampling error of a short log.
    """
    levels = np.array(SURPRISE_LEVELS)
    quantiles = _compute_winsorized_quantiles(scores, excursion_labels, 10**-levels)
    low, high = np.interp(BULK_LEVELS, levels, quantiles)
    excursion_count = max(len(np.unique(excursion_labels[scores >= high])), 1)
    slope = (high - low) / (BULK_LEVELS[1] - BULK_LEVELS[0]) * (1 + SAMPLING_MARGIN / np.sqrt(excursion_count))
    extrapolated = np.where(levels > BULK_LEVELS[1], high + slope * (levels - BULK_LEVELS[1]), -np.inf)
    thresholds = quantiles.copy()
    for index in range(1, len(levels)):
        min_gap = slope * (levels[index] - levels[index - 1]) if levels[index] > 2 else 0
        thresholds[index] = max(
            quantiles[index], extrapolated[index], thresholds[index - 1] + max(min_gap, MIN_THRESHOLD_GAP)
        )
    return thresholds


def _compute_winsorized_quantiles(
    scores: np.ndarray, excursion_labels: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Return the scores that `fractions` of the steps exceed, when the largest excursions count as the next largest."""
    order = np.argsort(-scores, kind="stable")
    ranks = np.unique(np.geomspace(1, len(scores), CANDIDATE_COUNT).round().astype(int))
    winsorized_counts = []
    for rank in ranks:
        counts = np.unique(excursion_labels[order[:rank]], return_counts=True)[1]
        limit = np.sort(counts)[-1 - WINSORIZED_EXCURSION_COUNT] if len(counts) > WINSORIZED_EXCURSION_COUNT else 0
        winsorized_counts.append(counts.clip(max=limit).sum() + 1e-6 * rank)
    return np.interp(fractions * winsorized_counts[-1], winsorized_counts, scores[order[ranks - 1]])
