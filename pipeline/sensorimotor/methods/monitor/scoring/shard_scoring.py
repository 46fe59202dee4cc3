"""Scoring every step of a source one shard at a time, and combining the shards' small tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.methods.monitor.results import ScoredEpisode, ScoringModel
from sensorimotor.methods.monitor.scoring.review_series import SeriesPrefetcher
from sensorimotor.methods.monitor.scoring.score_cache import ScoreCache
from sensorimotor.methods.monitor.scoring.shard_tables import ShardTables
from sensorimotor.methods.monitor.segmentation.summaries import (
    ActionTotals,
    build_concept_tables,
    sum_actions_by_concept,
)
from sensorimotor.methods.monitor.training_scores import read_training_scores
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput

MIN_FAR_VALUE_FRACTION = 0.01
"""A column is listed in `far_values` if over this fraction of its values lie far outside its training range."""

ModelLoader = Callable[[bytes], ScoringModel]


@dataclass(frozen=True)
class ShardResult:
    """The `annotations` file of one shard, and its part of the small tables."""

    annotations: DataFile
    tables: dict[str, pa.Table]
    flagged_step_count: int
    action_totals: ActionTotals
    far_value_counts: Counter[str]


def score_training_shards(
    directory: StoragePath,
    dataset: EpisodeDataset,
    model_output: StageOutput,
    load_model: ModelLoader,
    series_directory: StoragePath | None,
    shards: Sequence[int],
) -> list[ShardResult]:
    """Score `shards` with the model that was fitted to them. Whole episodes get their cross-validated scores."""
    model = load_model(model_output.read_bytes("model"))
    training_scores = read_training_scores(model_output)
    prefetcher = SeriesPrefetcher(model, dataset.get_index_column("steps"), series_directory)
    results = []
    for shard in shards:
        batch = dataset.load_shards([shard], "all")
        episode_numbers = dataset.get_episode_spans([shard]).values()
        scores_by_span = {
            span_index: training_scores[episode]
            for span_index, episode in enumerate(episode_numbers)
            if episode in training_scores
        }
        scored = model.score_episodes(batch, scores_by_span)
        keys = dataset.load_keys(shard)
        episode_rows = np.searchsorted(dataset.get_index_column("episode"), keys["episode"])
        is_held_out = keys["step"].to_numpy() >= dataset.get_index_column("training_steps")[episode_rows]
        key_columns = keys.select([name for name in keys.column_names if not name.startswith("source_")])
        prefetcher.cache_episodes(batch, scored)
        tables = ShardTables(model.spec, keys, batch.spans, scored)
        annotations = tables.build_annotations(key_columns.append_column("held_out", [is_held_out]))
        action_totals = sum_actions_by_concept(model.spec.action, batch.actions, tables.columns["concept"])
        results.append(_write_shard(directory, shard, annotations, tables, scored, action_totals, Counter()))
    return results


def score_new_shards(
    directory: StoragePath,
    dataset: EpisodeDataset,
    model_output: StageOutput,
    load_model: ModelLoader,
    cache_directory: StoragePath,
    series_directory: StoragePath | None,
    shards: Sequence[int],
) -> list[ShardResult]:
    """Score `shards` of a recording that the model was not fitted to, reusing the scores in `cache_directory`."""
    model = load_model(model_output.read_bytes("model"))
    cache = ScoreCache(cache_directory)
    cached_files = cache_directory.list_data_files()
    prefetcher = SeriesPrefetcher(model, dataset.get_index_column("steps"), series_directory)
    results = []
    for shard in shards:
        batch = dataset.load_shards([shard], "all")
        keys = dataset.load_keys(shard)
        scored = cache.score_episodes(
            model, batch, keys["source_file"].take(batch.spans[:, 0]).to_pylist(), cached_files
        )
        prefetcher.cache_episodes(batch, scored)
        tables = ShardTables(model.spec, keys, batch.spans, scored)
        annotations = tables.build_annotations(keys)
        action_totals = sum_actions_by_concept(model.spec.action, batch.actions, tables.columns["concept"])
        far_value_counts = model.count_far_values(batch)
        results.append(_write_shard(directory, shard, annotations, tables, scored, action_totals, far_value_counts))
    return results


def _write_shard(
    directory: StoragePath,
    shard: int,
    annotations: pa.Table,
    tables: ShardTables,
    scored: Sequence[ScoredEpisode],
    action_totals: ActionTotals,
    far_value_counts: Counter[str],
) -> ShardResult:
    """Write the `annotations` of `shard`, and return them with its small tables."""
    small_tables = {"segments": tables.build_segments()}
    if scored[0].result:
        small_tables["alarms"] = tables.build_alarms()
        small_tables["episode_scores"] = tables.build_episode_scores()
    file = directory.write_table(f"annotations-{shard:06d}", annotations)
    flagged_step_count = np.count_nonzero(tables.columns.get("alarm", []))
    return ShardResult(file, small_tables, int(flagged_step_count), action_totals, far_value_counts)


def write_summary_tables(
    directory: StoragePath,
    episodes: StageOutput,
    model_output: StageOutput,
    load_model: ModelLoader,
    results: Sequence[ShardResult],
) -> list[DataFile]:
    """Write the tables that combine the `results` of all shards, and return them with the annotations' files."""
    model = load_model(model_output.read_bytes("model"))
    tables = {name: pa.concat_tables(result.tables[name] for result in results) for name in results[0].tables}
    step_count = sum(result.annotations.row_count or 0 for result in results)
    segment_count = len(tables["segments"])
    metrics = {"steps": step_count, "segments": segment_count, "concept_steps": step_count / segment_count}

    if model.false_alarm_rate is not None:
        tables["episode_scores"] = _add_episode_names(tables["episode_scores"], episodes)
        status_counts = Counter(tables["episode_scores"]["status"].to_pylist())
        metrics["alarms"] = len(tables["alarms"])
        metrics["flagged_share"] = sum(result.flagged_step_count for result in results) / step_count
        metrics["false_alarm_rate"] = model.false_alarm_rate
        metrics["episodes"] = status_counts.total()
        metrics["anomalous_episodes"] = status_counts["anomalous"]
        metrics["uncertain_episodes"] = status_counts["uncertain"]

    action_totals: ActionTotals = {}
    for result in results:
        for concept, totals in result.action_totals.items():
            action_totals[concept] = action_totals.get(concept, 0) + totals
    tables |= build_concept_tables(model.spec.action, tables["segments"], action_totals, model.concept_descriptions)

    far_value_counts = sum((result.far_value_counts for result in results), Counter[str]())
    far_rows = [
        {"column": name, "share": count / step_count}
        for name, count in far_value_counts.most_common()
        if count > MIN_FAR_VALUE_FRACTION * step_count
    ]
    if far_rows:
        tables["far_values"] = pa.Table.from_pylist(far_rows)
    tables["metrics-annotations"] = build_metrics_table(metrics)
    table_files = [directory.write_table(name, table) for name, table in tables.items()]
    return [*(result.annotations for result in results), *table_files]


def _add_episode_names(episode_scores: pa.Table, episodes: StageOutput) -> pa.Table:
    """Return `episode_scores` with each episode's own name, which is null unless a recording gives it one."""
    names = pa.nulls(len(episode_scores), pa.string())
    if episodes.list_files("recorded_episodes"):
        recorded = episodes.read_table("recorded_episodes")
        names = recorded["name"].take(pc.index_in(episode_scores["episode"], recorded["episode"]))
    return episode_scores.add_column(1, "name", names)
