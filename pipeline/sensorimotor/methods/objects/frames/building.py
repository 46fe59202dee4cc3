"""The `objects` and `detections` stages for stored frames. Each map-reduce is one parallel pass over the shards."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from sensorimotor.features.backbone.stages import StoredEmbeddings
from sensorimotor.methods.objects.archive import decode_npz
from sensorimotor.methods.objects.frames.clip_reading import ClipReader, get_camera
from sensorimotor.methods.objects.frames.clips import (
    Clip,
    EmbeddedDataset,
    FrameDataset,
    PartialAggregate,
    sum_aggregates,
)
from sensorimotor.methods.objects.frames.discovery import discover_objects
from sensorimotor.methods.objects.frames.model import BOX_COLUMNS, FrameModel
from sensorimotor.methods.objects.settings import ObjectsSettings
from sensorimotor.runs.tables import build_metrics_table, encode_png
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageContext, StageOutput, StageResult
from sensorimotor_actors.errors import InputError

STATISTIC_COLUMNS = ("share", "evidence", "reliability", "blind_reliability", "support", "copies", "controlled")
OBJECTS_SCHEMA = pa.schema({"object": pa.int64(), "links": pa.int64()} | dict.fromkeys(STATISTIC_COLUMNS, pa.float64()))
PICTURES_SCHEMA = pa.schema({"object": pa.int64(), "png": pa.binary()})
DETECTIONS_SCHEMA = pa.schema(dict.fromkeys(("episode", *BOX_COLUMNS), pa.int64()))
EXAMPLE_COUNT = 8
EXAMPLE_OFFSET = 0.618
"""The position of an example frame within its interval. It is not 0, which would often select an episode's start."""


def build_objects(
    context: StageContext,
    episodes: StageOutput,
    method: ObjectsSettings,
    seed: int,
    embeddings: StageOutput | None = None,
) -> StageResult:
    """Build the `objects` stage: fit a frame model to the camera in `episodes`, and write it with its tables."""
    model, frame_count = _fit_model(context, episodes, embeddings, method, seed)
    rows = [
        object_class.to_record() | {"object": index, "png": encode_png(object_class.picture)}
        for index, object_class in enumerate(model.objects)
    ]
    metrics = {"frames": frame_count, "objects_found": len(rows), "enough_data": model.verdict != "too little data"}
    directory = context.output_directory
    files = [
        directory.write_data_file("model", "npz", model.to_bytes()),
        directory.write_table("objects", pa.Table.from_pylist(rows, OBJECTS_SCHEMA)),
        directory.write_table("pictures", pa.Table.from_pylist(rows, PICTURES_SCHEMA)),
        directory.write_table("metrics", build_metrics_table(metrics)),
    ]
    return StageResult(files)


def build_detections(
    context: StageContext, episodes: StageOutput, objects: StageOutput, embeddings: StageOutput | None = None
) -> StageResult:
    """Build the `detections` stage: the boxes that the model in `objects` finds, and example frames.

    A model that uses `embeddings` detects in the frames that have them, and any other model in every frame.
    """
    shard_count = len(episodes.list_files("steps"))
    example_counts = np.bincount(np.arange(EXAMPLE_COUNT) * shard_count // EXAMPLE_COUNT, minlength=shard_count)
    detect_in_shard = partial(_detect_in_shard, context.output_directory, episodes, objects, embeddings)
    tasks = list(enumerate(example_counts.tolist()))
    results = context.task.gather_results(context.engine.map(detect_in_shard, tasks), shard_count)
    examples = pa.Table.from_pylist([example for _, shard_examples in results for example in shard_examples])
    return StageResult([*(file for file, _ in results), context.output_directory.write_table("examples", examples)])


def load_model(objects: StageOutput) -> FrameModel:
    """Return the frame model of the `objects` stage."""
    return FrameModel.from_arrays(decode_npz(objects.read_bytes("model")))


def _fit_model(
    context: StageContext, episodes: StageOutput, embeddings: StageOutput | None, method: ObjectsSettings, seed: int
) -> tuple[FrameModel, int]:
    """Return the model fitted to the shards of `episodes`, and their total number of rows."""
    dataset = _create_dataset(context, ClipReader(episodes))
    embedded = None
    if embeddings and StoredEmbeddings(embeddings).cameras:
        stored = StoredEmbeddings(embeddings)
        embedded = EmbeddedDataset(_create_dataset(context, ClipReader(episodes, stored)), stored.backbone)
    return discover_objects(dataset, method, seed, embedded), dataset.frame_count


def _create_dataset(context: StageContext, reader: ClipReader) -> FrameDataset:
    """Return the dataset of the frames of `reader`, whose map-reduce runs on the engine of `context`."""
    *start_rows, frame_count = np.cumsum([0, *reader.count_frames()]).tolist()
    tasks = list(enumerate(start_rows))
    camera = get_camera(reader.episodes)

    def map_reduce(function: Callable[[Clip], PartialAggregate]) -> PartialAggregate:
        results = context.engine.map(partial(_aggregate_shard, reader, function), tasks)
        aggregates = [aggregate for aggregate in context.task.gather_results(results, len(tasks)) if aggregate]
        if not aggregates:
            raise InputError(f"source.observation: no frame of {camera.name!r} can be read. Select another camera.")
        return sum_aggregates(aggregates)

    height, width, _ = camera.shape
    return FrameDataset(frame_count, (height, width), map_reduce)


def _aggregate_shard(
    reader: ClipReader, function: Callable[[Clip], PartialAggregate], task: tuple[int, int]
) -> PartialAggregate:
    """Return the sum of `function` over the clips of one shard. `task` is the shard's index and its first row's."""
    return sum_aggregates(function(clip) for clip, _ in reader.read_clips(*task))


def _detect_in_shard(
    output_directory: StoragePath,
    episodes: StageOutput,
    objects: StageOutput,
    embeddings: StageOutput | None,
    task: tuple[int, int],
) -> tuple[DataFile, list[dict]]:
    """Write one shard's detections, and return that file and the shard's rows of the `examples` table.

    `task` is the shard's index and its number of example frames.
    """
    shard_index, example_count = task
    model = load_model(objects)
    reader = ClipReader(episodes, StoredEmbeddings(embeddings) if embeddings and model.backbone else None)
    frame_count = reader.count_frames()[shard_index]
    example_rows = (np.arange(example_count) + EXAMPLE_OFFSET) * frame_count // max(example_count, 1)
    tables = [DETECTIONS_SCHEMA.empty_table()]
    examples = []
    for clip, steps in reader.read_clips(shard_index, start_row=0):
        detections = model.detect(clip.frames, clip.embeddings)
        frame_indices = detections["step"].to_numpy()
        boxes = detections.drop_columns("step")
        columns = [clip.episodes[frame_indices], steps[frame_indices].astype(int), *boxes.columns]
        tables.append(pa.table(columns, schema=DETECTIONS_SCHEMA))
        for index in np.intersect1d(example_rows - clip.start_row, np.arange(len(steps))).astype(int):
            example = {
                "episode": clip.episodes[index],
                "step": steps[index],
                "png": encode_png(clip.frames[index]),
                "boxes": boxes.filter(frame_indices == index).to_pylist(),
            }
            examples.append(example)
    return output_directory.write_table(f"detections-{shard_index:06d}", pa.concat_tables(tables)), examples
