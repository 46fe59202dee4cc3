"""Quantizers, which map rows of numbers to rows of integer symbols, for observations and for continuous actions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sensorimotor.methods.objects.vectors import column_analysis, receptive_field
from sensorimotor_actors.errors import InputError

SAMPLE_ROW_COUNT = 200_000
SAMPLE_BLOCK_COUNT = 50
MAX_K_MEANS_ROW_COUNT = 50_000

# The uses of a column. These strings are public: they appear in the `columns` table and in saved models.
EXACT = "exact"
NOISY_LEVELS = "noisy levels"
BINS = "bins"
K_MEANS = "K-means"
DRIFTING = "left out: it counts or drifts"
CONTINUOUS = "left out: it has no levels"
OUTSIDE_FIELD = "left out: it is outside the part of the sensor where views recur"
ALWAYS_MISSING = "left out: it is always missing"
EXCLUDED_USES = (DRIFTING, CONTINUOUS, OUTSIDE_FIELD, ALWAYS_MISSING)


@dataclass(frozen=True)
class Quantizer:
    """Quantizes each column by bin `edges`, or each row by `centroids`. With neither, it is the identity on integers.

    `uses` and `medians` describe all input columns. The other fields describe only the columns that are not excluded.
    """

    edges: np.ndarray | None = None  # (columns, max edges), padded with infinity
    bin_means: np.ndarray | None = None  # (columns, max edges + 1)
    centroids: np.ndarray | None = None  # (states, columns), in units of `scale`
    scale: np.ndarray | None = None  # (columns,)
    uses: np.ndarray | None = None  # (input columns,)
    medians: np.ndarray | None = (
        None  # (input columns,): the values that `dequantize_symbols` gives to excluded columns
    )

    @property
    def is_lossless(self) -> bool:
        """Whether quantization preserves every value that the input has."""
        return self.uses is None or bool(np.isin(self.uses, (EXACT, ALWAYS_MISSING)).all())

    @property
    def _included_columns(self) -> np.ndarray | slice:
        """The index of the input columns that are quantized. It is a slice, which avoids a copy, if all are."""
        if self.uses is None or not np.isin(self.uses, EXCLUDED_USES).any():
            return slice(None)
        return np.flatnonzero(~np.isin(self.uses, EXCLUDED_USES))

    def find_missing_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` (rows, input columns) that have NaN in an included column."""
        return np.isnan(rows[:, self._included_columns]).any(axis=1)

    def find_valid_rows(self, rows: np.ndarray) -> np.ndarray | None:
        """Return a mask of the `rows` (rows, input columns) that have a symbol, or None if all do.

        A row has no symbol if an included column is not finite or, for the identity, is not a whole number.
        """
        if rows.dtype.kind != "f":
            return None
        rows = rows[:, self._included_columns]
        is_valid = np.isfinite(rows)
        if self.edges is None and self.centroids is None:
            is_valid &= rows == np.round(rows)
        return None if is_valid.all() else is_valid.all(axis=1)

    def quantize_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the symbols of `rows` (rows, input columns), and the result of `find_valid_rows`."""
        valid_mask = self.find_valid_rows(rows)
        rows = rows[:, self._included_columns]
        if valid_mask is not None:
            rows = np.where(valid_mask[:, None], rows, 0)
        if self.edges is not None:
            return _digitize_columns(rows, self.edges), valid_mask
        if self.centroids is not None:
            from sklearn.metrics import pairwise_distances_argmin

            return pairwise_distances_argmin(rows / self.scale, self.centroids)[:, None], valid_mask
        return rows, valid_mask

    def dequantize_symbols(self, symbols: np.ndarray) -> np.ndarray:
        """Return the representative input row for each row of `symbols`."""
        values = symbols
        if self.bin_means is not None:
            values = self.bin_means[np.arange(len(self.bin_means)), symbols]
        elif self.centroids is not None:
            values = self.centroids[symbols[:, 0]] * self.scale
        if self.medians is None or isinstance(self._included_columns, slice):
            return values
        rows = np.tile(self.medians, (len(values), 1))
        rows[:, self._included_columns] = values
        return rows


def select_sample_rows(row_count: int) -> np.ndarray:
    """Return the indices of the rows on which quantizers are fitted: evenly spaced, contiguous blocks."""
    if row_count <= SAMPLE_ROW_COUNT:
        return np.arange(row_count)
    block_size = SAMPLE_ROW_COUNT // SAMPLE_BLOCK_COUNT
    starts = np.linspace(0, row_count - block_size, SAMPLE_BLOCK_COUNT).astype(int)
    return (starts[:, None] + np.arange(block_size)).ravel()


def fit_observation_quantizer(sample: np.ndarray, n_states: int, seed: int) -> Quantizer:
    """Fit the default method's quantizer to the time-ordered observations `sample` (rows, columns).

    It uses discrete levels if enough columns have them, because levels never merge different observations.
    Otherwise it uses K-means with `n_states` clusters.
    """
    sample, is_present = _drop_missing_values(sample, "observation")
    is_drifting = column_analysis.find_drifting_columns(sample)
    uses = np.where(is_drifting, DRIFTING, "").astype(object)
    stationary_columns = np.flatnonzero(~is_drifting)
    varying_count = sum(np.ptp(sample[:, column].astype(float)) > 0 for column in stationary_columns)
    edges = {}
    for column in stationary_columns:
        uses[column], edges[column] = _classify_column(sample[:, column], is_only_column=varying_count <= 1)
    level_columns = [column for column in stationary_columns if uses[column] != CONTINUOUS]
    level_counts = [len(edges[column]) + 1.0 for column in level_columns if len(edges[column])]
    if 2 * len(level_counts) >= varying_count or np.prod(level_counts) >= n_states:
        symbols = _digitize_columns(sample[:, level_columns], [edges[column] for column in level_columns])
        field = receptive_field.select_columns(symbols)
        if field is not None:
            uses[np.delete(level_columns, field)] = OUTSIDE_FIELD
            level_columns = [level_columns[index] for index in field]
        level_edges = [edges[column] for column in level_columns]
        quantizer = _fit_bin_quantizer(sample[:, level_columns], level_edges, uses[level_columns].tolist())
    else:
        quantizer = _fit_k_means_quantizer(sample[:, stationary_columns], n_states, seed)
        uses[stationary_columns] = K_MEANS
    return _attach_column_uses(quantizer, uses.tolist(), sample, is_present)


def fit_paper_quantizer(sample: np.ndarray, n_states: int, seed: int) -> Quantizer:
    """Fit the K-means quantizer of Le Hir et al., §2.2.1, to the observations `sample` (rows, columns).

    Integer labels get the identity instead, so that K-means can run later on their exact counts over all steps.
    """
    sample, is_present = _drop_missing_values(sample, "observation")
    column_count = sample.shape[1]
    has_labels = column_analysis.is_integral(sample) and (
        column_count == 1 or all(map(column_analysis.is_discrete, sample.T))
    )
    quantizer = Quantizer() if has_labels else _fit_k_means_quantizer(sample, n_states, seed)
    return _attach_column_uses(quantizer, [K_MEANS] * column_count, sample, is_present)


def fit_action_quantizer(sample: np.ndarray, bin_count: int) -> Quantizer:
    """Fit a quantizer to the actions `sample` (rows, columns). A column without levels gets `bin_count` quantiles."""
    sample, is_present = _drop_missing_values(sample, "action")
    uses = []
    edges = []
    for values in sample.T:
        column_use, column_edges = _classify_column(values, is_only_column=sample.shape[1] == 1)
        if column_use == CONTINUOUS:
            column_use = BINS
            column_edges = np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count))
        uses.append(column_use)
        edges.append(column_edges)
    return _attach_column_uses(_fit_bin_quantizer(sample, edges, uses), uses, sample, is_present)


def fit_k_means(points: np.ndarray, weights: np.ndarray, n_states: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the K-means states of Le Hir et al., §2.2.1: centroids (states, columns) and labels (points,).

    `points` are the distinct observations and `weights` their counts, which gives the same objective as clustering
    every step.
    """
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # the order of a threaded sum would make the states depend on the machine
        k_means = KMeans(min(n_states, len(points)), n_init=1, random_state=seed % 2**32).fit(points, None, weights)
    return k_means.cluster_centers_, np.unique(k_means.labels_, return_inverse=True)[1].astype(np.int32)


def create_missing_values_error(role: str) -> InputError:
    """Return the error for data in which no row has a complete observation or action, as `role` says."""
    return InputError(
        f"every {role} has a missing or NaN value, so there is no transition to count. Select {role} columns that "
        "have values in the same rows."
    )


def _drop_missing_values(sample: np.ndarray, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `sample` without its empty columns and then its incomplete rows, and the mask of the other columns."""
    is_finite = np.isfinite(sample)
    is_present = is_finite.any(axis=0)
    complete_rows = sample[np.ix_(is_finite[:, is_present].all(axis=1), is_present)]
    if not complete_rows.size:
        raise create_missing_values_error(role)
    return complete_rows, is_present


def _attach_column_uses(quantizer: Quantizer, uses: list[str], sample: np.ndarray, is_present: np.ndarray) -> Quantizer:
    """Return `quantizer` with all input columns described. `uses` and `sample` cover those where `is_present`."""
    input_uses = np.full(len(is_present), ALWAYS_MISSING, object)
    input_uses[is_present] = uses
    medians = np.full(len(is_present), np.nan)
    medians[is_present] = np.median(sample.astype(float), axis=0)
    return replace(quantizer, uses=input_uses.astype(str), medians=medians)


def _classify_column(values: np.ndarray, is_only_column: bool) -> tuple[str, np.ndarray]:
    """Return the use and the bin edges of the column `values`. A sole integer column is codes, however many."""
    may_be_labels = is_only_column and column_analysis.is_integral(values)
    edges = column_analysis.find_level_edges(values, may_be_labels)
    if len(edges):
        return NOISY_LEVELS, edges
    if may_be_labels or column_analysis.is_discrete(values):
        return EXACT, column_analysis.compute_exact_edges(values)
    return CONTINUOUS, edges


def _digitize_columns(rows: np.ndarray, edges: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return the bin index of every value in `rows` (rows, columns), given one array of `edges` per column."""
    return np.column_stack(
        [np.searchsorted(column_edges, values) for column_edges, values in zip(edges, rows.T, strict=True)]
    )


def _fit_bin_quantizer(sample: np.ndarray, edges: Sequence[np.ndarray], uses: Sequence[str]) -> Quantizer:
    """Return a quantizer with the per-column `edges` and the bin means of `sample`; the identity for exact integers."""
    if all(column_use == EXACT for column_use in uses) and column_analysis.is_integral(sample):
        return Quantizer()
    bin_count = max(map(len, edges)) + 1
    padded_edges = np.full((len(edges), bin_count - 1), np.inf)
    bin_means = np.zeros((len(edges), bin_count))
    for column, column_edges in enumerate(edges):
        padded_edges[column, : len(column_edges)] = column_edges
        bins = np.searchsorted(column_edges, sample[:, column])
        counts = np.bincount(bins, minlength=bin_count)
        bin_means[column] = np.bincount(bins, sample[:, column], bin_count) / np.maximum(counts, 1)
    return Quantizer(edges=padded_edges, bin_means=bin_means)


def _fit_k_means_quantizer(sample: np.ndarray, n_states: int, seed: int) -> Quantizer:
    """Return a quantizer with `n_states` centroids, fitted to `sample` with its columns scaled to unit variance."""
    std = sample.std(axis=0)
    scale = np.where(std > 0, std, 1)
    subsample = sample[:: math.ceil(len(sample) / MAX_K_MEANS_ROW_COUNT)]
    points, weights = np.unique(subsample / scale, axis=0, return_counts=True)
    centroids, _ = fit_k_means(points, weights, n_states, seed)
    return Quantizer(centroids=centroids, scale=scale)
