"""The `review` stage: the tables from which a recording's page is drawn. Their size is bounded for any recording."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.datasets.episode_batch import list_component_names
from sensorimotor.datasets.episode_dataset import EpisodeDataset, index_episodes
from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.methods.monitor.results import ScoringModel
from sensorimotor.methods.monitor.scoring import review_excerpts, review_frames
from sensorimotor.methods.monitor.scoring.review_excerpts import MOMENTS_SCHEMA, TRACES_SCHEMA, Excerpt
from sensorimotor.methods.monitor.scoring.review_sampling import (
    MAX_EPISODE_COUNT,
    allocate_points,
    compute_max_point_count,
    compute_max_source_steps,
    count_plotted_signals,
)
from sensorimotor.methods.monitor.scoring.review_series import EpisodeSeries, SeriesBuilder, SeriesRequest
from sensorimotor.methods.monitor.scoring.shard_scoring import ModelLoader
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput
from sensorimotor.store.steps import OriginalImageLoader
from sensorimotor_actors.episodes import Spec

STATUS_ORDER = ("anomalous", "uncertain", "normal")
SERIES_SCHEMA = pa.schema(
    {
        "episode": pa.int64(),
        "signal": pa.string(),
        "column": pa.string(),
        "signal_count": pa.int64(),
        "value": pa.list_(pa.float32()),
        "expected": pa.list_(pa.float32()),
    }
)
SECTORS_SCHEMA = pa.schema({"column": pa.string(), "start_degrees": pa.float64(), "end_degrees": pa.float64()})


@dataclass(frozen=True)
class _ReviewPlan:
    """What the page shows. Each dict is by episode, and an episode that is not in `point_counts` is left out."""

    point_counts: dict[int, int]
    scored_episodes: set[int]
    signal_count: int
    alarm_starts: dict[int, list[int]]
    blame: dict[int, list[str]]
    excerpts: dict[int, list[Excerpt]]


@dataclass(frozen=True)
class _ReviewedEpisode:
    """An episode's `keys` and `scores` for all of its steps, its plotted `steps`, and its `series` if it has any."""

    number: int
    keys: pa.Table
    scores: pa.Table
    steps: np.ndarray
    series: EpisodeSeries | None


def write_review_tables(
    directory: StoragePath,
    episodes: StageOutput,
    analysis: StageOutput,
    load_model: ModelLoader,
    load_original_images: OriginalImageLoader,
    cache_directory: StoragePath,
    cameras: StageOutput | None,
) -> list[DataFile]:
    """Write the tables `timeline`, `signal_series`, `moments`, `traces` and `scan_sectors`.

    An episode is scored again only if `cache_directory`, which the `analysis` stage fills, has too little of it.
    """
    model = load_model(analysis.read_bytes("model"))
    signal_infos = model.scorer.signal_infos if model.scorer else []
    dataset = EpisodeDataset(episodes, index_episodes(episodes), model.spec, cameras)
    plan = _plan_review(model, dataset, analysis)
    builder = SeriesBuilder(model, model.scorer, plan.signal_count, cache_directory) if model.scorer else None

    camera_scores = review_frames.CameraScoreIndex(cameras)
    timelines = []
    series_by_episode = {}
    moments: list[dict[str, Any]] = []
    traces = [TRACES_SCHEMA.empty_table()]
    for episode in _iterate_episodes(dataset, analysis, plan, builder):
        column_names = episode.keys.column_names + episode.scores.column_names
        timelines.append(pa.table(episode.keys.columns + episode.scores.columns, column_names).take(episode.steps))
        if episode.series:
            series_by_episode[episode.number] = episode.series
        for excerpt in plan.excerpts[episode.number]:
            surprise = episode.scores["surprise"].to_numpy()
            moments += review_excerpts.build_moments(excerpt, episode.keys, surprise, camera_scores)
            if episode.series:
                traces += review_excerpts.build_traces(excerpt, episode.keys, episode.series, signal_infos)

    if model.spec.has_images:
        review_frames.attach_frames(moments, model.spec, camera_scores, load_original_images)
    return [
        directory.write_table("timeline", pa.concat_tables(timelines).combine_chunks()),
        directory.write_table("signal_series", _build_series_table(series_by_episode, signal_infos)),
        directory.write_table("moments", pa.Table.from_pylist(moments, MOMENTS_SCHEMA)),
        directory.write_table("traces", pa.concat_tables(traces)),
        directory.write_table("scan_sectors", _build_scan_sectors(episodes, model.spec, signal_infos)),
    ]


def _rank_episodes(episode_scores: pa.Table) -> pa.Table:
    """Return the rows of `episode_scores` with the anomalous first and the normal last, each by falling score."""
    status_ranks = pc.index_in(episode_scores["status"], pa.array(STATUS_ORDER)).to_numpy()
    return episode_scores.take(np.lexsort((-episode_scores["score"].to_numpy(), status_ranks)))


def _plan_review(model: ScoringModel, dataset: EpisodeDataset, analysis: StageOutput) -> _ReviewPlan:
    """Divide the page's capacity among the episodes, in favour of the most anomalous."""
    episodes = dataset.get_index_column("episode")[:MAX_EPISODE_COUNT].tolist()
    alarm_starts = defaultdict(list)
    blame: dict[int, list[str]] = defaultdict(list)
    excerpts: list[Excerpt] = []
    if model.scorer:
        verdicts = _rank_episodes(analysis.read_table("episode_scores"))[:MAX_EPISODE_COUNT]
        episodes = verdicts["episode"].to_pylist()
        blame.update(zip(episodes, verdicts["blame"].to_pylist(), strict=True))
        alarms = analysis.read_table("alarms").sort_by([("peak", "descending")])
        alarms_of_episodes = alarms.filter(pc.is_in(alarms["episode"], verdicts["episode"]))
        for alarm in alarms_of_episodes.select(["episode", "start_step", "blame"]).to_pylist():
            alarm_starts[alarm["episode"]].append(alarm["start_step"])
            blame[alarm["episode"]] += alarm["blame"]
        excerpts += review_excerpts.select_alarm_excerpts(alarms, episodes)

    step_counts = dataset.get_index_column("steps")[np.searchsorted(dataset.get_index_column("episode"), episodes)]
    excerpts += _select_concept_excerpts(model, analysis, episodes)
    if model.spec.has_images:
        excerpts += review_excerpts.select_episode_excerpts(episodes, step_counts)
    excerpts_by_episode = defaultdict(list)
    for excerpt in excerpts:
        excerpts_by_episode[excerpt.episode].append(excerpt)

    model_signal_count = len(model.scorer.signal_infos) if model.scorer else 1
    max_point_count = compute_max_point_count(model_signal_count)
    point_counts = allocate_points(step_counts, max_point_count)
    max_scored_steps = compute_max_source_steps(model_signal_count, model.spec.has_images)
    scored_count = int(np.searchsorted(np.cumsum(step_counts), max_scored_steps)) + 1
    return _ReviewPlan(
        point_counts=dict(zip(episodes, point_counts.tolist(), strict=True)),
        scored_episodes=set(episodes[:scored_count]),
        signal_count=count_plotted_signals(model_signal_count, int(point_counts[:scored_count].sum())),
        alarm_starts=alarm_starts,
        blame=blame,
        excerpts=excerpts_by_episode,
    )


def _select_concept_excerpts(model: ScoringModel, analysis: StageOutput, episodes: list[int]) -> Iterator[Excerpt]:
    """Return typical segments of each concept that occurs in `episodes`."""
    segments = analysis.read_table("segments")
    segments = segments.filter(np.isin(segments["episode"].to_numpy(), episodes))
    signal_infos = model.scorer.signal_infos if model.scorer else []
    distinctive_columns = {
        concept: [signal_infos[index].column for index in model.list_distinctive_signals(concept)]
        for concept in segments["concept"].unique().to_pylist()
    }
    return review_excerpts.select_concept_excerpts(segments, distinctive_columns)


def _iterate_episodes(
    dataset: EpisodeDataset, analysis: StageOutput, plan: _ReviewPlan, builder: SeriesBuilder | None
) -> Iterator[_ReviewedEpisode]:
    """Yield each episode of `plan` in the order of its number, with one shard in memory at a time."""
    is_planned = np.isin(dataset.get_index_column("episode"), list(plan.point_counts))
    annotation_files = analysis.list_files("annotations")
    for shard in np.unique(dataset.get_index_column("shard")[is_planned]).tolist():
        keys = dataset.load_keys(shard)
        scores = analysis.directory.read_table(annotation_files[shard], ["surprise", "concept"])
        shard_surprise = scores["surprise"].to_numpy()
        requests = {}
        for span, episode in dataset.get_episode_spans([shard]).items():
            if episode in plan.point_counts:
                surprise = shard_surprise[slice(*span)]
                alarm_starts = np.array(plan.alarm_starts[episode], int)
                point_count = plan.point_counts[episode]
                requests[episode] = SeriesRequest(
                    np.array(span), surprise, alarm_starts, plan.blame[episode], point_count
                )

        series_by_episode = {}
        scored_requests = {episode: requests[episode] for episode in requests if episode in plan.scored_episodes}
        if builder and scored_requests:
            series = builder.build_series(dataset.load_shards([shard], "all"), list(scored_requests.values()))
            series_by_episode = dict(zip(scored_requests, series, strict=True))
        for episode, request in requests.items():
            rows = slice(*request.span)
            yield _ReviewedEpisode(episode, keys[rows], scores[rows], request.steps, series_by_episode.get(episode))


def _build_series_table(series_by_episode: dict[int, EpisodeSeries], signal_infos: Sequence[SignalInfo]) -> pa.Table:
    """Return a row for each signal of each episode, whose lists are aligned with the episode's rows of `timeline`."""
    if not series_by_episode:
        return SERIES_SCHEMA.empty_table()
    all_series = list(series_by_episode.values())
    signal_counts = [len(series.signal_indices) for series in all_series]
    signal_indices = np.concatenate([series.signal_indices for series in all_series])
    lengths = np.repeat([len(series.steps) for series in all_series], signal_counts)
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())

    def build_lists(matrices: list[np.ndarray]) -> pa.Array:
        values = np.concatenate([matrix.ravel() for matrix in matrices])
        return pa.ListArray.from_arrays(offsets, pa.array(values, from_pandas=True))

    columns = [
        np.repeat(list(series_by_episode), signal_counts),
        pa.array([info.label for info in signal_infos]).take(signal_indices),
        pa.array([info.column for info in signal_infos]).take(signal_indices),
        np.full(len(signal_indices), len(signal_infos)),
        build_lists([series.values for series in all_series]),
        build_lists([series.expected for series in all_series]),
    ]
    return pa.table(columns, schema=SERIES_SCHEMA)


def _build_scan_sectors(episodes: StageOutput, spec: Spec, signal_infos: Sequence[SignalInfo]) -> pa.Table:
    """Return the angles of each sector of the scans in the stage `episodes`, or of each beam if it has no sectors."""
    senses = {sense.name: sense for sense in spec.senses}
    rows = []
    for scan in episodes.read_table("scans").to_pylist() if episodes.list_files("scans") else []:
        limits = (scan["start_degrees"], scan["end_degrees"])
        columns = [info.column for info in signal_infos if (info.role, info.sense_name) == ("sector", scan["sense"])]
        bounds = list(pairwise(np.linspace(*limits, len(columns) + 1).tolist()))
        if not columns and scan["sense"] in senses:
            columns = list_component_names(senses[scan["sense"]])
            bounds = [(angle, angle) for angle in np.linspace(*limits, len(columns)).tolist()]
        rows += [
            {"column": column, "start_degrees": start, "end_degrees": end}
            for column, (start, end) in zip(columns, bounds, strict=True)
        ]
    return pa.Table.from_pylist(rows, SECTORS_SCHEMA)
