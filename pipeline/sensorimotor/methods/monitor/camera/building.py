"""The work of the `cameras` stage: fitting or applying the camera model, and writing the table `camera_scores`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.features.backbone.embeddings import FrameEmbeddings
from sensorimotor.features.backbone.stages import StoredEmbeddings
from sensorimotor.methods.monitor.camera.detector import CameraDetector, FrameDistances, FrameScores
from sensorimotor.methods.monitor.camera.fitting import MIN_EPISODE_COUNT, MIN_FRAME_COUNT, fit_camera_detector
from sensorimotor.methods.monitor.camera.model import CameraModel
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput

MODEL_STEM = "camera_model"
HEAT_MAP_DECIMALS = 2
HEAT_MAP_TYPE = pa.list_(pa.list_(pa.float32()))


def write_fitted_cameras(directory: StoragePath, embeddings: StoredEmbeddings, seed: int) -> list[DataFile]:
    """Fit a detector to each camera with enough `embeddings`. Write the model and the cross-validated scores."""
    detectors = {}
    episode_counts = []
    files = []
    for index, camera in enumerate(embeddings.cameras):
        if embeddings.count_frames(camera) < MIN_FRAME_COUNT:
            continue
        episodes, steps = _read_keys(embeddings, camera)
        iterate_embeddings = partial(_iterate_embeddings, embeddings, camera)
        detectors[camera], scores = fit_camera_detector(iterate_embeddings, episodes, embeddings.stride, seed)
        episode_counts.append(len(np.unique(episodes)))
        files.append(directory.write_table(f"camera_scores-{index:06d}", _build_table(camera, episodes, steps, scores)))
    if not detectors:
        return []
    model = CameraModel(embeddings.backbone, detectors, min(episode_counts) >= MIN_EPISODE_COUNT)
    return [*files, directory.write_data_file(MODEL_STEM, "pt", serialize_archive(model.to_dict()))]


def write_camera_scores(
    directory: StoragePath, embeddings: StoredEmbeddings, task: tuple[int, str, int, CameraDetector]
) -> DataFile:
    """Score one camera's `embeddings` in one shard. `task` is the part number, camera, shard and detector."""
    part_number, camera, shard, detector = task
    episodes, steps = _read_keys(embeddings, camera, shard)
    distances = FrameDistances.concatenate(
        map(detector.compute_distances, _iterate_embeddings(embeddings, camera, shard))
    )
    scores = detector.score_frames(distances, episodes, embeddings.stride)
    return directory.write_table(f"camera_scores-{part_number:06d}", _build_table(camera, episodes, steps, scores))


def load_camera_model(cameras: StageOutput | None) -> CameraModel | None:
    """Return the model that the stage `cameras` fitted, or None if there is none."""
    if cameras is None or not cameras.list_files(MODEL_STEM):
        return None
    return CameraModel.from_dict(deserialize_archive(cameras.read_bytes(MODEL_STEM)))


def _read_keys(embeddings: StoredEmbeddings, camera: str, shard: int | None = None) -> np.ndarray:
    """Return the (2, frames) episodes and steps of the embedded frames of `camera` in `shard`, or in all shards."""
    return np.concatenate([(part.episodes, part.steps) for part in embeddings.iterate_parts(camera, shard)], axis=1)


def _iterate_embeddings(
    embeddings: StoredEmbeddings, camera: str, shard: int | None = None
) -> Iterator[FrameEmbeddings]:
    return (part.embeddings for part in embeddings.iterate_parts(camera, shard))


def _build_table(camera: str, episodes: np.ndarray, steps: np.ndarray, scores: FrameScores) -> pa.Table:
    """Return the rows of `camera_scores` for the frames of `camera` at `episodes` and `steps`."""
    columns = {
        "episode": pa.array(episodes, pa.int64()),
        "step": pa.array(steps, pa.int64()),
        "camera": pa.repeat(camera, len(steps)),
        "surprise": scores.surprise,
        "heat_map": pa.array(scores.heat_maps.round(HEAT_MAP_DECIMALS).tolist(), HEAT_MAP_TYPE),
    }
    return pa.table(columns)
