"""The stages of `seek`: object discovery, track extraction (`sightings`), PGA training, and the combined `seeker`."""

from functools import partial
from typing import TYPE_CHECKING

from sensorimotor.methods.objects import stages as discovery_stages
from sensorimotor.methods.pga import stages as pga_stages
from sensorimotor.methods.seeking import target_tracking
from sensorimotor.methods.seeking.settings import SeekSettings
from sensorimotor.runs.records import MethodDefinition
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps
from sensorimotor_actors.errors import InputError

if TYPE_CHECKING:
    from sensorimotor.methods.seeking import building, seeker
else:
    building = import_lazily("sensorimotor.methods.seeking.building")
    seeker = import_lazily("sensorimotor.methods.seeking.seeker")

SEEKER_BYTES = 5_000_000


def _plan_stages(method: SeekSettings, _: None, steps: PlannedSteps, seed: int) -> list[Stage]:
    """Return the target stages of `method` on `steps`, for `seed`."""
    action = steps.spec.action
    if not steps.spec.has_images or not action.names or action.kind != "continuous":
        raise InputError("method.kind: `seek` needs a source with a camera, and continuous actions so that it can stop")
    objects, detections = discovery_stages.plan_frame_stages(method.discovery, steps, seed)
    track_inputs = {"episodes": objects.inputs["episodes"], "detections": detections}
    tracks = Stage("sightings", 1, partial(_build_tracks), track_inputs)
    track_steps = PlannedSteps(tracks, target_tracking.build_spec(action), steps.step_count)
    model = pga_stages.plan_model(method.pga, track_steps, seed)
    seeker_inputs = {"objects": objects, "tracks": tracks, "model": model}
    return [objects, detections, Stage("seeker", 1, partial(_build_seeker), seeker_inputs, output_bytes=SEEKER_BYTES)]


def _build_tracks(context: StageContext, episodes: StageOutput, detections: StageOutput) -> StageResult:
    """Build the `sightings` stage on one worker."""
    return context.engine.call(partial(building.write_track_steps, context.output_directory, episodes, detections))


def _build_seeker(context: StageContext, objects: StageOutput, tracks: StageOutput, model: StageOutput) -> StageResult:
    """Build the `seeker` stage on one worker."""
    return context.engine.call(partial(building.write_seeker, context.output_directory, objects, tracks, model))


SEEK = MethodDefinition(SeekSettings, _plan_stages, "seeker", seeker.load_seeker, discovery_stages.REPORT_SECTION)
