"""Stage plans for discovery: `states`, `counts` and `objects` for vectors; `objects` and `detections` for frames."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sensorimotor.features.backbone.embeddings import choose_patch_grids
from sensorimotor.features.backbone.reference import BackboneReference, resolve_backbone
from sensorimotor.features.backbone.stages import plan_embeddings
from sensorimotor.methods.objects.frames.clips import check_frame_shape
from sensorimotor.methods.objects.frames.scene_statistics import is_photographic
from sensorimotor.methods.objects.metric_definitions import DISCOVERY_METRICS
from sensorimotor.methods.objects.settings import ObjectsSettings, PaperObjectsSettings
from sensorimotor.runs.records import MethodDefinition, ReportSection, get_base_directory
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps
from sensorimotor_actors.errors import InputError

if TYPE_CHECKING:
    from sensorimotor.methods.objects import estimator, figures, findings
    from sensorimotor.methods.objects.frames import building
    from sensorimotor.methods.objects.vectors import counting, fitting
else:
    building = import_lazily("sensorimotor.methods.objects.frames.building")
    counting = import_lazily("sensorimotor.methods.objects.vectors.counting")
    estimator = import_lazily("sensorimotor.methods.objects.estimator")
    figures = import_lazily("sensorimotor.methods.objects.figures")
    findings = import_lazily("sensorimotor.methods.objects.findings")
    fitting = import_lazily("sensorimotor.methods.objects.vectors.fitting")

SECONDS_PER_STEP = 8e-8
SECONDS_PER_PIXEL = 3e-8


def plan_frame_stages(
    method: ObjectsSettings, steps: PlannedSteps, seed: int, backbone: BackboneReference | None = None
) -> list[Stage]:
    """Return the `objects` and `detections` stages for the only camera in `steps`, at its native resolution.

    With a `backbone`, both depend on an `embeddings` stage, which is empty unless the frames are photographic.
    """
    steps = steps.plan_native_size() if steps.plan_native_size else steps
    cameras = [sense for sense in steps.spec.senses if sense.kind == "image"]
    if len(cameras) != 1:
        names = [camera.name for camera in cameras]
        raise InputError(
            f"source.observation: object discovery reads one camera, but the source has {names}. Select one."
        )
    height, width = cameras[0].shape[:2]
    check_frame_shape(height, width)
    pixel_count = steps.step_count * height * width if steps.is_count_exact else steps.stage.output_bytes // 3
    inputs = {"episodes": steps.stage}
    grid_shapes = choose_patch_grids(steps.spec)
    if backbone and grid_shapes:
        inputs["embeddings"] = plan_embeddings(steps, backbone, method.max_frames, grid_shapes, is_photographic)
    objects = Stage(
        "objects",
        3,
        partial(building.build_objects, method=method.with_defaults(["n_states", "action_bins"]), seed=seed),
        inputs,
        output_bytes=5_000_000,
        parallel_seconds=SECONDS_PER_PIXEL * pixel_count,
    )
    detections = Stage(
        "detections",
        2,
        partial(building.build_detections),
        inputs | {"objects": objects},
        output_bytes=pixel_count // 100,
    )
    return [objects, detections]


def _plan_default_method(method: ObjectsSettings, base_directory: Path, steps: PlannedSteps, seed: int) -> list[Stage]:
    if all(sense.kind == "image" for sense in steps.spec.senses):
        return plan_frame_stages(method, steps, seed, resolve_backbone(method.backbone, base_directory))
    return _plan_vector_stages(method.with_defaults(["backbone", "max_frames"]), steps, seed)


def _plan_paper_method(method: PaperObjectsSettings, _: None, steps: PlannedSteps, seed: int) -> list[Stage]:
    if steps.is_count_exact and steps.step_count < method.n_states:
        raise InputError(
            f"source.steps: {steps.step_count} steps are too few for method.n_states {method.n_states}. Raise "
            "source.steps, or lower method.n_states."
        )
    return _plan_vector_stages(method, steps, seed)


def _plan_vector_stages(method: ObjectsSettings | PaperObjectsSettings, steps: PlannedSteps, seed: int) -> list[Stage]:
    """Return the `states`, `counts` and `objects` stages for the vector observations in `steps`."""
    is_paper_method = isinstance(method, PaperObjectsSettings)
    vector_senses = [sense for sense in steps.spec.senses if sense.kind != "image"]
    if not vector_senses:
        raise InputError(
            "method.kind: `objects-paper` needs numeric observations, but the source has only images. Use `objects`."
        )
    if not steps.spec.action.names:
        raise InputError(
            "object discovery needs actions, but the source has none. Name their columns in source.action."
        )
    # Settings that have no effect are reset, so that they do not change the cache key.
    unused_settings = set[str]()
    if vector_senses[0].bits and not is_paper_method:
        unused_settings.add("n_states")
    if steps.spec.action.kind == "named":
        unused_settings.add("action_bins")
    method = method.with_defaults(unused_settings)
    build_codebooks = partial(
        counting.build_codebooks,
        is_paper_method=is_paper_method,
        n_states=method.n_states,
        action_bins=method.action_bins,
        seed=seed,
    )
    pass_seconds = SECONDS_PER_STEP * steps.step_count
    tensor_bytes = 3 * steps.step_count
    states = Stage("states", 3, build_codebooks, {"episodes": steps.stage}, parallel_seconds=pass_seconds)
    counts = Stage(
        "counts",
        1,
        partial(counting.build_counts),
        {"episodes": steps.stage, "states": states},
        output_bytes=tensor_bytes,
        scratch_bytes=3 * tensor_bytes,
        parallel_seconds=pass_seconds,
    )
    objects = Stage(
        "objects",
        2,
        partial(_build_vector_objects, method=method, seed=seed),
        {"states": states, "counts": counts},
        output_bytes=2_000_000,
    )
    return [states, counts, objects]


def _build_vector_objects(
    context: StageContext,
    states: StageOutput,
    counts: StageOutput,
    method: ObjectsSettings | PaperObjectsSettings,
    seed: int,
) -> StageResult:
    """Build the `objects` stage in one worker task, so that the driver does not import the numerical code."""
    write_model = partial(fitting.write_model, context.output_directory, states, counts, method, seed)
    return StageResult(context.engine.call(write_model))


REPORT_SECTION = ReportSection(
    findings.list_findings, figures.draw_figures, trend_metrics=["objects_found"], metrics=DISCOVERY_METRICS
)
OBJECTS = MethodDefinition(
    ObjectsSettings,
    _plan_default_method,
    "objects",
    estimator.load_estimator,
    REPORT_SECTION,
    inspect_inputs=get_base_directory,
)
OBJECTS_PAPER = MethodDefinition(
    PaperObjectsSettings, _plan_paper_method, "objects", estimator.load_estimator, REPORT_SECTION
)
