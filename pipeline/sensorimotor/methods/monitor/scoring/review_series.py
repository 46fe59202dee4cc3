"""The observed and expected values of an episode's signals, at the steps that the review page plots."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sensorimotor.datasets.episode_batch import EpisodeBatch, list_component_names
from sensorimotor.features.signal_info import get_role_mask
from sensorimotor.methods.monitor.anomaly_scorer import AnomalyScorer
from sensorimotor.methods.monitor.results import ScoredEpisode, ScoringModel, list_span_slices
from sensorimotor.methods.monitor.scoring.review_sampling import (
    MAX_EPISODE_COUNT,
    compute_max_point_count,
    compute_max_source_steps,
    count_plotted_signals,
    select_steps,
)
from sensorimotor.methods.monitor.scoring.score_cache import hash_steps
from sensorimotor.methods.monitor.step_scorer import BlockScores, StepScorer
from sensorimotor.store.files import CorruptFileError, DataFile, StoragePath

CACHE_MARGIN = 2
"""The cache holds this many times the requested steps and signals, so that it also serves a slightly larger request."""
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class SeriesRequest:
    """What to plot of one episode.

    Attributes:
        span: the episode's first row in its shard, and one past its last.
        surprise: the score of each of its steps.
        alarm_starts: the first step of each of its alarms, the strongest first.
        blame: the columns that its verdict and its alarms blame, the most important first.
        point_count: how many of its steps to plot.
    """

    span: np.ndarray
    surprise: np.ndarray
    alarm_starts: np.ndarray
    blame: list[str]
    point_count: int

    @cached_property
    def steps(self) -> np.ndarray:
        """The steps to plot."""
        return select_steps(self.surprise, self.alarm_starts, self.point_count)


class EpisodeSeries(NamedTuple):
    """The (signals, steps) float32 `values` and `expected` of `signal_indices`, most relevant first, at `steps`."""

    steps: np.ndarray
    signal_indices: np.ndarray
    values: np.ndarray
    expected: np.ndarray

    def select_subset(self, steps: np.ndarray, signal_count: int) -> EpisodeSeries | None:
        """Return the first `signal_count` signals at `steps`, or None if this series does not have them all."""
        positions = np.searchsorted(self.steps, steps).clip(max=len(self.steps) - 1)
        if signal_count > len(self.signal_indices) or not np.array_equal(self.steps[positions], steps):
            return None
        values = self.values[:signal_count, positions]
        expected = self.expected[:signal_count, positions]
        return EpisodeSeries(steps, self.signal_indices[:signal_count], values, expected)


class SeriesBuilder:
    """Computes `signal_count` signals of episodes with `model`, reusing those in `cache_directory`."""

    def __init__(
        self, model: ScoringModel, scorer: StepScorer, signal_count: int, cache_directory: StoragePath
    ) -> None:
        self._model = model
        self._scorer = scorer
        self._signal_count = signal_count
        self._cache_directory = cache_directory
        self._cached_files = cache_directory.list_data_files()
        self._columns = np.array([info.column for info in scorer.signal_infos])
        self._means = np.array([info.mean for info in scorer.signal_infos])
        self._stds = np.array([info.std for info in scorer.signal_infos])
        self._is_action = get_role_mask(scorer.signal_infos, "action")

    def build_series(self, batch: EpisodeBatch, requests: Sequence[SeriesRequest]) -> list[EpisodeSeries]:
        """Return the series for each of `requests`, whose episodes are in `batch`."""
        keys = [hash_steps(batch, request.span[None]) for request in requests]
        results = {}
        for index, key in enumerate(keys):
            if key in self._cached_files:
                results[index] = self._read_cached_series(self._cached_files[key], requests[index])
        pending_indices = [index for index in range(len(requests)) if results.get(index) is None]
        new_series = self._score_episodes(batch, [requests[index] for index in pending_indices])
        for index, series in zip(pending_indices, new_series, strict=True):
            self._write_cached_series(keys[index], series)
            results[index] = series.select_subset(requests[index].steps, self._signal_count)
        return [series for _, series in sorted(results.items()) if series is not None]

    def cache_series(self, batch: EpisodeBatch, request: SeriesRequest, scores: BlockScores) -> None:
        """Cache the series for `request`, whose episode is in `batch` and has `scores`."""
        self._write_cached_series(hash_steps(batch, request.span[None]), self._extract_series(batch, request, scores))

    def _read_cached_series(self, file: DataFile, request: SeriesRequest) -> EpisodeSeries | None:
        """Return the part of `file` that `request` needs, or None if the file is damaged or holds too little."""
        try:
            buffer = io.BytesIO(self._cache_directory.read_data_file(file))
        except CorruptFileError:
            return None
        series = EpisodeSeries(*(np.load(buffer) for _ in EpisodeSeries._fields))
        return series.select_subset(request.steps, self._signal_count)

    def _write_cached_series(self, key: str, series: EpisodeSeries) -> None:
        buffer = io.BytesIO()
        for array in series:
            np.save(buffer, array)
        if key in self._cached_files:
            self._cache_directory.delete_file(self._cached_files.pop(key).name)
        self._cache_directory.write_data_file(key, "bin", buffer.getvalue())

    def _score_episodes(self, batch: EpisodeBatch, requests: Sequence[SeriesRequest]) -> Iterator[EpisodeSeries]:
        if not requests:
            return
        selected_batch = batch.select_spans(np.array([request.span for request in requests]))
        scores = self._model.score_steps(selected_batch)
        for request, rows in zip(requests, list_span_slices(selected_batch), strict=True):
            yield self._extract_series(batch, request, scores.select_rows(rows))

    def _extract_series(self, batch: EpisodeBatch, request: SeriesRequest, scores: BlockScores) -> EpisodeSeries:
        """Return the series for `request` in the source's units, from its episode in `batch` and its `scores`."""
        arrays = [values[slice(*request.span)] for values in (*batch.observations, batch.actions)]
        steps = select_steps(request.surprise, request.alarm_starts, CACHE_MARGIN * request.point_count)
        indices = self._rank_signals(scores, request.blame)[: CACHE_MARGIN * self._signal_count]
        detector_scores = scores.detector_scores
        # A one-step prediction follows a lasting fault, so it is plotted only for a detector that has nothing else.
        predictions = getattr(detector_scores, "typical", detector_scores.expected)

        # The detector receives an action one step after the row that records it.
        rows = steps + self._is_action[indices, None]
        is_scored = rows < len(request.surprise)
        cells = (np.where(is_scored, rows, 0), indices[:, None])
        standardized = np.stack([scores.signals.numpy()[cells], predictions.numpy()[cells]])
        values, expected = self._means[indices, None] + self._stds[indices, None] * standardized
        values[~is_scored] = np.nan
        expected[~is_scored] = np.nan

        # Signals compress values outside the training range, so a recorded column is plotted as it was recorded.
        for position, index in enumerate(indices.tolist()):
            if index in self._recorded_columns:
                array_index, column_index = self._recorded_columns[index]
                values[position] = arrays[array_index][steps, column_index]
        return EpisodeSeries(steps, indices, _to_float32(values), _to_float32(expected))

    def _rank_signals(self, scores: BlockScores, blame: list[str]) -> np.ndarray:
        """Return all signal indices by falling attribution, after the strongest signal of each column in `blame`."""
        order = np.argsort(-scores.detector_scores.attribution.numpy().sum(axis=0), kind="stable")
        strongest_signals = dict(zip(self._columns[order[::-1]].tolist(), order[::-1].tolist(), strict=True))
        blamed_indices = [strongest_signals[column] for column in blame if column in strongest_signals]
        return np.array(list(dict.fromkeys([*blamed_indices, *order.tolist()])))

    @cached_property
    def _recorded_columns(self) -> dict[int, tuple[int, int]]:
        """For each signal that is one column's standard score, the index of that column's array and its own index."""
        spec = self._model.spec
        names_by_sense = {
            sense.name: [] if sense.kind == "image" else list_component_names(sense) for sense in spec.senses
        }
        names_by_sense["action"] = list(spec.action.names) if spec.action.kind == "continuous" else []
        scorer = self._scorer
        transformed_names = scorer.extractor.list_transformed_columns() if isinstance(scorer, AnomalyScorer) else set()
        locations = {
            (sense_name, label): (array_index, column_index)
            for array_index, (sense_name, names) in enumerate(names_by_sense.items())
            for column_index, name in enumerate(names)
            if name not in transformed_names
            for label in (name, f"{sense_name}/{name}")
        }
        signal_keys = enumerate((info.sense_name, info.label) for info in scorer.signal_infos)
        return {index: locations[key] for index, key in signal_keys if key in locations}


class SeriesPrefetcher:
    """Fills `cache_directory` while `model` scores a recording whose episodes have `step_counts` steps.

    The `review` stage then scores again only the few episodes that it plots in far more detail than the average.
    """

    def __init__(self, model: ScoringModel, step_counts: np.ndarray, cache_directory: StoragePath | None) -> None:
        self._builder = None
        if not model.scorer or not cache_directory:
            return
        signal_count = len(model.scorer.signal_infos)
        step_count = int(step_counts.sum())
        max_source_steps = compute_max_source_steps(signal_count, model.spec.has_images)
        if len(step_counts) > MAX_EPISODE_COUNT or step_count - step_counts.min() > max_source_steps:
            return  # The page plots only the most anomalous episodes, which are not known yet.
        point_count = min(step_count, compute_max_point_count(signal_count))
        self._point_fraction = point_count / step_count
        self._mean_point_count = point_count / len(step_counts)
        plotted_signal_count = count_plotted_signals(signal_count, point_count)
        self._builder = SeriesBuilder(model, model.scorer, plotted_signal_count, cache_directory)

    def cache_episodes(self, batch: EpisodeBatch, episodes: Sequence[ScoredEpisode]) -> None:
        """Cache the series of those `episodes`, one for each span of `batch`, that still have their scores."""
        for span, episode in zip(batch.spans, episodes, strict=True):
            if self._builder and episode.scores and episode.result:
                surprise = episode.columns["surprise"]
                alarms = sorted(episode.alarms, key=lambda alarm: -alarm.peak)
                alarm_starts = np.array([alarm.start_step for alarm in alarms], int)
                blame = [*episode.result.blame, *(column for alarm in alarms for column in alarm.blame)]
                point_count = math.ceil(max(self._point_fraction * len(surprise), self._mean_point_count))
                request = SeriesRequest(span, surprise, alarm_starts, blame, point_count)
                self._builder.cache_series(batch, request, episode.scores)


def _to_float32(values: np.ndarray) -> np.ndarray:
    """Return `values` as float32, with NaN in place of an infinity."""
    return np.where(np.isfinite(values), values.clip(-FLOAT32_MAX, FLOAT32_MAX), np.nan).astype(np.float32)
