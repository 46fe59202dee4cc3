"""The computations of the `sightings` and `seeker` stages."""

from collections.abc import Iterator

import numpy as np

from sensorimotor.methods.objects.estimator import ObjectDiscovery
from sensorimotor.methods.objects.frames.clip_reading import get_camera
from sensorimotor.methods.objects.frames.clips import CLASS_ID
from sensorimotor.methods.objects.frames.model import BOX_COLUMNS
from sensorimotor.methods.seeking import target_tracking
from sensorimotor.methods.seeking.seeker import Seeker
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import StageOutput, StageResult
from sensorimotor.store.steps import format_shard_stem, read_spec
from sensorimotor_actors.episodes import Columns, to_numpy, to_table
from sensorimotor_actors.errors import InputError

MIN_TRACK_COUNT = 10


def write_track_steps(output_directory: StoragePath, episodes: StageOutput, detections: StageOutput) -> StageResult:
    """Write a steps table with one episode per object track in `detections`, and the actions from `episodes`."""
    detection_table = detections.read_table("detections")
    boxes = np.column_stack([detection_table[name] for name in BOX_COLUMNS])
    if not len(boxes):
        raise InputError("discovery found no object in these frames, so `seek` has no target")
    near_heights = target_tracking.compute_near_heights(boxes, boxes[:, CLASS_ID].max() + 1)
    measurements = target_tracking.compute_measurements(boxes, get_camera(episodes).shape[1], near_heights)
    box_episodes = detection_table["episode"].to_numpy()
    tracks: list[Columns] = []
    for episode, actions in _iterate_episode_actions(episodes):
        episode_rows = np.arange(*np.searchsorted(box_episodes, [episode, episode + 1]))
        for class_id in range(len(near_heights)):
            rows = episode_rows[boxes[episode_rows, CLASS_ID] == class_id]
            for first_step, track in target_tracking.extract_tracks(boxes[rows], measurements[rows]):
                columns = {
                    "episode": np.full(len(track), len(tracks)),
                    "step": np.arange(len(track)),
                    target_tracking.SENSE_NAME: track,
                    "action": actions[first_step : first_step + len(track)],
                }
                tracks.append(columns)
    if len(tracks) < MIN_TRACK_COUNT:
        raise InputError(
            f"the frames contain only {len(tracks)} object tracks, and `seek` needs at least {MIN_TRACK_COUNT}; "
            "provide more steps"
        )
    table = to_table({name: np.concatenate([track[name] for track in tracks]) for name in tracks[0]})
    spec = target_tracking.build_spec(read_spec(episodes).action)
    info = {"spec": spec.model_dump(mode="json"), "near_heights": near_heights.tolist()}
    return StageResult([output_directory.write_table(format_shard_stem(0), table)], info)


def _iterate_episode_actions(episodes: StageOutput) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number and the (steps, components) actions of each episode in the `episodes` stage."""
    for shard in episodes.list_files("steps"):
        steps = episodes.directory.read_table(shard, ["episode", "action"])
        actions = to_numpy(steps["action"])
        for episode, first_row, step_count in zip(
            *np.unique(steps["episode"], return_index=True, return_counts=True), strict=True
        ):
            yield episode, actions[first_row : first_row + step_count]


def write_seeker(
    output_directory: StoragePath, objects: StageOutput, tracks: StageOutput, model: StageOutput
) -> StageResult:
    """Write the `Seeker` that combines the outputs of the `objects`, `sightings` (`tracks`) and `model` stages."""
    discovery = ObjectDiscovery.from_bytes(objects.read_bytes("model"))
    seeker = Seeker(discovery, model.read_bytes("weights"), np.array(tracks.info["near_heights"]))
    return StageResult([output_directory.write_data_file("model", "npz", seeker.to_bytes())])
