"""The parts of the `analysis` and `review` stages that every run with a monitor shares."""

from functools import partial
from typing import TYPE_CHECKING

from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.store.engine import split_into_batches
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import OriginalImageLoader, PlannedSteps

if TYPE_CHECKING:
    from sensorimotor.methods.monitor.scoring import review_tables, shard_scoring
else:
    review_tables = import_lazily("sensorimotor.methods.monitor.scoring.review_tables")
    shard_scoring = import_lazily("sensorimotor.methods.monitor.scoring.shard_scoring")

ANALYSIS_VERSION = 4
"""The version of every `analysis` stage. It is part of the key of cached scores too."""
REVIEW_VERSION = 3


def write_scores(
    context: StageContext,
    dataset: EpisodeDataset,
    model_output: StageOutput,
    load_model: shard_scoring.ModelLoader,
    is_training: bool,
) -> list[DataFile]:
    """Score every step of `dataset` with the `model` file of `model_output`, and write the tables of the result.

    With `is_training`, the model was fitted to these steps, and `model_output` has their cross-validated scores.
    """
    directory = context.output_directory
    is_recording = bool(dataset.episodes.list_files("recorded_episodes"))
    series_directory = _get_series_directory(context, model_output, is_training) if is_recording else None
    if is_training:
        score_shards = partial(
            shard_scoring.score_training_shards, directory, dataset, model_output, load_model, series_directory
        )
    else:
        cache_directory = _get_cache_directory(context, "scores", model_output)
        score_shards = partial(
            shard_scoring.score_new_shards,
            directory,
            dataset,
            model_output,
            load_model,
            cache_directory,
            series_directory,
        )
    shards = range(len(dataset.episodes.list_files("steps")))
    shard_groups = split_into_batches(shards, context.engine.worker_count)
    result_groups = context.task.gather_results(context.engine.map(score_shards, shard_groups), len(shard_groups))
    results = [result for group in result_groups for result in group]
    summarize = partial(
        shard_scoring.write_summary_tables, directory, dataset.episodes, model_output, load_model, results
    )
    return context.engine.call(summarize)


def _get_cache_directory(context: StageContext, prefix: str, model_output: StageOutput) -> StoragePath:
    """Return the directory in the store's cache for results of the `model` file of `model_output`."""
    (model_file,) = model_output.list_files("model")
    return context.cache_directory / f"{prefix}-{ANALYSIS_VERSION}-{model_file.name.split('.')[1]}"


def _get_series_directory(context: StageContext, model_output: StageOutput, is_training: bool) -> StoragePath:
    """Return the cache of plotted signals. Training episodes have their own, since their scores are cross-validated."""
    prefix = "training-series" if is_training else "series"
    return _get_cache_directory(context, f"{prefix}-{REVIEW_VERSION}", model_output)


def plan_review_stage(
    steps: PlannedSteps, analysis: Stage, load_model: shard_scoring.ModelLoader, is_training: bool = True
) -> list[Stage]:
    """Return the stage that writes what the review page shows, or no stage unless `steps` are a recording.

    `is_training` is that of the call of `write_scores` in `analysis`.
    """
    if not steps.load_original_images:
        return []
    inputs = {"episodes": steps.stage, "analysis": analysis}
    if "cameras" in analysis.inputs:
        inputs["cameras"] = analysis.inputs["cameras"]
    arguments = {
        "load_model": load_model,
        "load_original_images": steps.load_original_images,
        "is_training": is_training,
    }
    build_review = partial(_build_review)
    return [
        Stage("review", REVIEW_VERSION, build_review, inputs, unhashed_arguments=arguments, output_bytes=15_000_000)
    ]


def _build_review(
    context: StageContext,
    episodes: StageOutput,
    analysis: StageOutput,
    load_model: shard_scoring.ModelLoader,
    load_original_images: OriginalImageLoader,
    is_training: bool,
    cameras: StageOutput | None = None,
) -> StageResult:
    write_tables = partial(
        review_tables.write_review_tables,
        context.output_directory,
        episodes,
        analysis,
        load_model,
        load_original_images,
        _get_series_directory(context, analysis, is_training),
        cameras,
    )
    return StageResult(context.engine.call(write_tables))
