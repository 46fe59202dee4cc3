"""The `embeddings` stage, which embeds evenly spaced frames of every camera, and the reader of its output."""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sensorimotor.features.backbone.embedder import EMBEDDING_VERSION, resize_frame
from sensorimotor.features.backbone.embedding_cache import EmbeddingCache, serialize_arrays
from sensorimotor.features.backbone.embeddings import FrameEmbeddings, GridShape
from sensorimotor.features.backbone.frame_reading import FrameReader, FrameSelection, select_frames
from sensorimotor.features.backbone.reference import BackboneReference
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import OriginalImageLoader, PlannedSteps

STAGE_VERSION = 1
EMBEDDING_BYTES = 140_000
SECONDS_PER_FRAME = 0.15
SCENE_SAMPLE_FRAME_COUNT = 16

SceneTest = Callable[[np.ndarray], bool]
"""Returns whether a camera with the sample frames (frames, height, width, 3) is to be embedded."""


@dataclass(frozen=True)
class EmbeddedFrames:
    """The `embeddings` of the frames at `rows` of one shard, which belong to `episodes` and `steps`."""

    rows: np.ndarray
    episodes: np.ndarray
    steps: np.ndarray
    embeddings: FrameEmbeddings


@dataclass(frozen=True)
class StoredEmbeddings:
    """A reader of the `output` of an `embeddings` stage. It holds no embeddings, so it can be sent to a worker."""

    output: StageOutput

    @property
    def backbone(self) -> BackboneReference:
        """The backbone that computed the embeddings, with its precision."""
        return BackboneReference.model_validate(self.output.info["backbone"])

    @property
    def stride(self) -> int:
        """The number of steps from one embedded frame to the next."""
        return self.output.info["stride"]

    @property
    def cameras(self) -> list[str]:
        """The names of the cameras that have embeddings."""
        return list(dict.fromkeys(part["camera"] for part in self.output.info["parts"]))

    def count_frames(self, camera: str, shard: int | None = None) -> int:
        """Return the number of embedded frames of `camera` in `shard`, or in all shards."""
        parts = self.output.info["parts"]
        return sum(part["frame_count"] for part in parts if part["camera"] == camera and shard in (None, part["shard"]))

    def list_shards(self, camera: str) -> list[int]:
        """Return the shards in which `camera` has embedded frames."""
        return sorted({part["shard"] for part in self.output.info["parts"] if part["camera"] == camera})

    def iterate_parts(self, camera: str, shard: int | None = None) -> Iterator[EmbeddedFrames]:
        """Yield the embedded frames of `camera` in order, a few at a time: those of `shard`, or of all shards."""
        for part, file in zip(self.output.info["parts"], self.output.list_files("embeddings"), strict=True):
            if part["camera"] == camera and shard in (None, part["shard"]):
                with np.load(io.BytesIO(self.output.directory.read_data_file(file))) as arrays:
                    embeddings = FrameEmbeddings.from_arrays(arrays)
                    yield EmbeddedFrames(arrays["rows"], arrays["episodes"], arrays["steps"], embeddings)


def plan_embeddings(
    steps: PlannedSteps,
    backbone: BackboneReference,
    max_frame_count: int,
    grid_shapes: Mapping[str, GridShape],
    scene_test: SceneTest | None = None,
) -> Stage:
    """Return the stage that embeds about `max_frame_count` frames at most of each camera of `steps`.

    `grid_shapes` names the cameras and their patch grids. A camera that fails `scene_test` is left out.
    """
    # A simulator's frames rarely pass the scene test, so no workers or GPU are reserved for them.
    is_work_expected = scene_test is None or steps.load_original_images is not None
    frame_count = min(steps.step_count, max_frame_count) if is_work_expected else 0
    parameters: dict[str, Any] = {
        "backbone": backbone,
        "max_frame_count": max_frame_count,
        "grid_shapes": grid_shapes,
        "scene_test_name": scene_test and scene_test.__name__,
    }
    return Stage(
        "embeddings",
        STAGE_VERSION + EMBEDDING_VERSION,
        partial(_build_embeddings, **parameters),
        {"episodes": steps.stage},
        unhashed_arguments={"load_original_images": steps.load_original_images, "scene_test": scene_test},
        output_bytes=2 * EMBEDDING_BYTES * frame_count,
        parallel_seconds=SECONDS_PER_FRAME * frame_count,
        uses_gpu=is_work_expected and backbone.precision != "int8",
    )


def _build_embeddings(
    context: StageContext,
    episodes: StageOutput,
    backbone: BackboneReference,
    max_frame_count: int,
    grid_shapes: Mapping[str, GridShape],
    scene_test_name: str | None,
    load_original_images: OriginalImageLoader | None,
    scene_test: SceneTest | None,
) -> StageResult:
    """Write the embeddings in parts. `scene_test_name` only puts `scene_test` into the stage's key."""
    engine = context.engine
    directory = context.output_directory
    reader = FrameReader(episodes, load_original_images)
    cameras = list(grid_shapes)
    if scene_test:
        cameras = engine.call(partial(_filter_cameras, reader, cameras, scene_test))
    if backbone.precision is None:
        backbone = backbone.model_copy(update={"precision": "int8" if engine.device == "cpu" else "float32"})
    step_count = sum(file.row_count or 0 for file in episodes.list_files("steps"))
    stride = math.ceil(step_count / max_frame_count)
    selections = engine.call(partial(select_frames, episodes, cameras, stride))

    cache = EmbeddingCache(context.cache_directory, backbone)
    write_part = partial(_write_part, directory, reader, cache, grid_shapes)
    tasks = list(enumerate(selections))
    if tasks and engine.device != "cpu" and backbone.precision == "float32":
        results = engine.call_on_device(lambda device: [write_part(task, device) for task in tasks])
    else:
        results = context.task.gather_results(engine.map(write_part, tasks), len(tasks))

    written = [(selection, *result) for selection, result in zip(selections, results, strict=True) if result]
    parts = [{"camera": selection.camera, "shard": selection.shard, "frame_count": n} for selection, _, n in written]
    files = [file for _, file, _ in written]
    if written:
        metrics = {"embedded_frames": sum(count for _, _, count in written), "embedding_stride": stride}
        files.append(directory.write_table("metrics", build_metrics_table(metrics)))
    return StageResult(files, {"backbone": backbone.model_dump(), "stride": stride, "parts": parts})


def _filter_cameras(reader: FrameReader, cameras: Sequence[str], scene_test: SceneTest) -> list[str]:
    """Return those of `cameras` whose sample frames from `reader` pass `scene_test`."""
    samples = {camera: reader.read_sample(camera, SCENE_SAMPLE_FRAME_COUNT) for camera in cameras}
    return [camera for camera, sample in samples.items() if len(sample) and scene_test(sample)]


def _write_part(
    directory: StoragePath,
    reader: FrameReader,
    cache: EmbeddingCache,
    grid_shapes: Mapping[str, GridShape],
    task: tuple[int, FrameSelection],
    device: str = "cpu",
) -> tuple[DataFile, int] | None:
    """Embed the frames of the numbered selection `task`. Return its file and frame count, or None without a frame."""
    part_number, selection = task
    grid_shape = grid_shapes[selection.camera]
    frames = {index: resize_frame(frame, grid_shape) for index, frame in reader.iterate_frames(selection)}
    if not frames:
        return None
    indices = sorted(frames)
    embeddings = cache.embed_frames([frames[index] for index in indices], grid_shape, device)
    keys = {"rows": selection.rows[indices], "episodes": selection.episodes[indices], "steps": selection.steps[indices]}
    data = serialize_arrays(keys | embeddings.to_arrays())
    return directory.write_data_file(f"embeddings-{part_number:06d}", "npz", data), len(indices)
