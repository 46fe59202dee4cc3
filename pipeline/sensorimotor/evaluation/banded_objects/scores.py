"""Evaluation of detections on test frames against the renderer's segmentation, with a colour clustering baseline."""

import numpy as np
import pyarrow as pa
from scipy import ndimage
from sklearn.cluster import KMeans

from sensorimotor.evaluation.detections import TRUTH_SCHEMA, score_detections
from sensorimotor.methods.objects.frames.building import load_model
from sensorimotor.methods.objects.frames.model import BOX_COLUMNS
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import StageOutput, StageResult
from sensorimotor_actors.robot.banded_objects import BAND_COUNT, ObjectBox, compute_boxes
from sensorimotor_actors.robot.fleet import Fleet
from sensorimotor_actors.settings import RobotSettings

ARENA_COUNT = 50
STEP_COUNT = 200
FRAME_STRIDE = 10
MIN_BOX_HEIGHT = 12
MIN_VISIBLE_FRACTION = 0.7
COLOR_CLUSTER_COUNT = 8
COLOR_SAMPLE_COUNT = 20_000


def evaluate_model(
    output_directory: StoragePath, objects: StageOutput, source: RobotSettings, seed: int
) -> StageResult:
    """Write the detection metrics of the model in `objects`. The stage's info maps true classes to discovered ones."""
    frames, truth = simulate_test_frames(source, seed)
    scores = score_detections(load_model(objects).detect(frames), truth)
    baseline_scores = score_detections(_detect_color_regions(frames), truth)
    metrics = {
        "objects_true": source.things,
        "detection_f1": scores.f1,
        "detection_ami": scores.ami,
        "detection_f1_colours": baseline_scores.f1,
        "detection_ami_colours": baseline_scores.ami,
    }
    info = {"partners": [scores.class_mapping.get(class_id) for class_id in range(source.things)]}
    return StageResult([output_directory.write_table("metrics", build_metrics_table(metrics))], info)


def is_clearly_visible(box: ObjectBox) -> bool:
    """Return whether the object in `box` is tall and unoccluded enough that a detector is required to find it."""
    return box.height >= MIN_BOX_HEIGHT and box.visible_fraction >= MIN_VISIBLE_FRACTION


def simulate_test_frames(source: RobotSettings, seed: int) -> tuple[np.ndarray, pa.Table]:
    """Return (frames, height, width, 3) frames from the expert policy in test arenas, and their true boxes."""
    frames: list[np.ndarray] = []
    rows = []
    with Fleet.from_random_arenas(source, ARENA_COUNT, np.random.default_rng([seed, 6]), test=True) as fleet:
        for step in range(STEP_COUNT):
            images = fleet.read_sensors()["camera"]
            if step % FRAME_STRIDE == 0:
                for index, image in enumerate(images):
                    for box in compute_boxes(fleet.arenas[index], fleet.poses[index], fleet.segmentations[index]):
                        row = len(frames), box.class_id, box.x, box.y, box.width, box.height, is_clearly_visible(box)
                        rows.append(dict(zip(TRUTH_SCHEMA.names, row, strict=True)))
                    frames.append(image)
            fleet.apply_commands(fleet.expert_commands)
    return np.stack(frames), pa.Table.from_pylist(rows, TRUTH_SCHEMA)


def _detect_color_regions(frames: np.ndarray) -> pa.Table:
    """Return a box for each connected region of one K-means hue cluster in `frames`, with the cluster as its class.

    Regions that are tiny, or at least half as wide as the frame, are omitted.
    """
    pixels = frames.reshape(-1, 3).astype(np.float32)
    hues = pixels / (pixels.max(axis=1, keepdims=True) + 1)
    sample_stride = len(hues) // COLOR_SAMPLE_COUNT | 1  # odd, so that it does not align with the frame's columns
    clusters = KMeans(COLOR_CLUSTER_COUNT, n_init=1, random_state=0).fit(hues[::sample_stride]).predict(hues)
    rows = []
    for step, cluster_map in enumerate(clusters.reshape(frames.shape[:3])):
        for cluster in range(COLOR_CLUSTER_COUNT):
            for y_range, x_range in ndimage.find_objects(ndimage.label(cluster_map == cluster)[0]):
                width = x_range.stop - x_range.start
                height = y_range.stop - y_range.start
                if height >= MIN_BOX_HEIGHT / BAND_COUNT and 2 <= width < len(cluster_map) / 2:
                    rows.append((step, cluster, x_range.start, y_range.start, width, height))
    return pa.table(list(np.array(rows, int).reshape(-1, len(BOX_COLUMNS)).T), BOX_COLUMNS)
