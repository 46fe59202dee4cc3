"""The `cameras` stage, which scores the embedded frames of a source for a monitor."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sensorimotor.features.backbone.embeddings import choose_patch_grids
from sensorimotor.features.backbone.reference import resolve_backbone
from sensorimotor.features.backbone.settings import NO_BACKBONE
from sensorimotor.features.backbone.stages import StoredEmbeddings, plan_embeddings
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps

if TYPE_CHECKING:
    from sensorimotor.methods.monitor.camera import building
    from sensorimotor.methods.monitor.camera.model import CameraModel
else:
    building = import_lazily("sensorimotor.methods.monitor.camera.building")

CAMERAS_VERSION = 1
OUTPUT_BYTES = 10_000_000


def plan_camera_fitting(
    steps: PlannedSteps, backbone_name: str, base_directory: Path, max_frame_count: int, seed: int
) -> dict[str, Stage]:
    """Return, as a stage's inputs, the `cameras` stage that fits `steps`. It is absent if no camera is embedded."""
    if backbone_name == NO_BACKBONE or not steps.spec.has_images:
        return {}
    has_originals = steps.load_original_images is not None
    spec = steps.plan_native_size().spec if has_originals and steps.plan_native_size else steps.spec
    grid_shapes = choose_patch_grids(spec)
    backbone = resolve_backbone(backbone_name, base_directory) if grid_shapes else None
    if backbone is None:
        return {}
    inputs = {"embeddings": plan_embeddings(steps, backbone, max_frame_count, grid_shapes)}
    build = partial(_fit_cameras, seed=seed)
    return {"cameras": Stage("cameras", CAMERAS_VERSION, build, inputs, output_bytes=OUTPUT_BYTES)}


def plan_camera_scoring(
    steps: PlannedSteps, model: CameraModel | None, model_digest: str, max_frame_count: int
) -> dict[str, Stage]:
    """Return, as stage inputs, the `cameras` stage that applies `model` to `steps`. It is absent without one."""
    if model is None:
        return {}
    grid_shapes = {name: detector.grid_shape for name, detector in model.detectors.items()}
    inputs = {"embeddings": plan_embeddings(steps, model.backbone, max_frame_count, grid_shapes)}
    build = partial(_score_cameras, model_digest=model_digest)
    return {"cameras": Stage("cameras", CAMERAS_VERSION, build, inputs, {"model": model}, output_bytes=OUTPUT_BYTES)}


def _fit_cameras(context: StageContext, embeddings: StageOutput, seed: int) -> StageResult:
    fit = partial(building.write_fitted_cameras, context.output_directory, StoredEmbeddings(embeddings), seed)
    return StageResult(context.engine.call(fit))


def _score_cameras(
    context: StageContext, embeddings: StageOutput, model_digest: str, model: CameraModel
) -> StageResult:
    """Score `embeddings` with `model`. `model_digest` only puts the model into the stage's key."""
    stored = StoredEmbeddings(embeddings)
    pairs = [(camera, shard) for camera in stored.cameras for shard in stored.list_shards(camera)]
    tasks = [(number, camera, shard, model.detectors[camera]) for number, (camera, shard) in enumerate(pairs)]
    results = context.engine.map(partial(building.write_camera_scores, context.output_directory, stored), tasks)
    return StageResult(context.task.gather_results(results, len(tasks)))
