"""Object discovery in real footage: the table in docs/frames.md.

An object set has `labels.csv`, with `episode`, `step`, `class`, `x`, `y`, `width`, `height`, and `ignore` for a box
that counts neither as a hit nor as a miss. A set without it, or a Donkey Car tub, is only counted.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from footage import load_footage, load_tub, run_method, write_recording
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_mutual_info_score

from sensorimotor.evaluation.detections import score_detections

BOX_COLUMNS = ["x", "y", "width", "height"]
MIN_IOU = 0.5
MIN_PERSISTENT_IOU = 0.3


def compute_ious(boxes, other_boxes):
    """Return the (boxes, other boxes) intersections over unions of two arrays of x, y, width and height."""
    starts = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    stops = np.minimum(boxes[:, None, :2] + boxes[:, None, 2:], other_boxes[:, :2] + other_boxes[:, 2:])
    intersections = (stops - starts).clip(0).prod(axis=-1)
    return intersections / (boxes[:, None, 2:].prod(axis=-1) + other_boxes[:, 2:].prod(axis=-1) - intersections)


def match_by_iou(detections, labels):
    """Return the `object`, `class` and `ignore` of each one-to-one match with an IoU of at least MIN_IOU."""
    labels_by_frame = dict(list(labels.groupby(["episode", "step"])))
    matches = []
    for frame_key, boxes in detections.groupby(["episode", "step"]):
        truth = labels_by_frame.get(frame_key, labels[:0])
        ious = compute_ious(boxes[BOX_COLUMNS].to_numpy(float), truth[BOX_COLUMNS].to_numpy(float))
        gains = np.where(ious >= MIN_IOU, 2 + ious - truth["ignore"].to_numpy(), 0)
        for row, true_row in zip(*linear_sum_assignment(-gains), strict=True):
            if gains[row, true_row]:
                matches.append((boxes["object"].iloc[row], *truth[["class", "ignore"]].iloc[true_row]))
    return pd.DataFrame(matches, columns=["object", "class", "ignore"])


def score_by_centers(detections, labels):
    """Return the F1 by the center rule of `score_detections`."""

    def to_table(boxes):
        boxes = boxes.assign(step=boxes["episode"] * 1_000_000 + boxes["step"]).sort_values("step")
        return pa.Table.from_pandas(boxes)

    truth = labels.assign(kind=pd.factorize(labels["class"])[0], counts=labels["ignore"] == 0)
    return score_detections(to_table(detections), to_table(truth)).f1


def describe_scores(detections, labels, objects):
    """Return the scores of `detections` as text, with the true class of the most controlled of `objects`."""
    matches = match_by_iou(detections, labels)
    hits = matches[matches["ignore"] == 0]
    precision = len(hits) / max(len(detections) - matches["ignore"].sum(), 1)
    recall = len(hits) / (labels["ignore"] == 0).sum()
    f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    ami = adjusted_mutual_info_score(hits["class"], hits["object"])
    text = f"IoU F1 {f1:.3f} (precision {precision:.2f}, recall {recall:.2f}), AMI {ami:.3f}"
    text += f", center F1 {score_by_centers(detections, labels):.3f}"
    if objects["controlled"].any():
        controlled = objects.loc[objects["controlled"].idxmax()]
        classes = hits.loc[hits["object"] == controlled["object"], "class"].mode().tolist()
        text += f", most controlled {classes} at {controlled['controlled']:.2f}"
    return text


def keep_persistent_boxes(detections):
    """Return the `detections` that overlap a box of their class in the previous or the next frame."""
    boxes_by_key = {
        key: rows[BOX_COLUMNS].to_numpy(float) for key, rows in detections.groupby(["episode", "object", "step"])
    }
    is_persistent = []
    for row in detections.itertuples():
        neighbors = [boxes_by_key.get((row.episode, row.object, row.step + lag), np.zeros((0, 4))) for lag in (-1, 1)]
        ious = compute_ious(np.array([[row.x, row.y, row.width, row.height]]), np.concatenate(neighbors))
        is_persistent.append((ious > MIN_PERSISTENT_IOU).any())
    return detections[is_persistent]


def drop_clipped_classes(detections, frame_shape):
    """Return `detections` without the classes that mostly touch the frame's edge, which are kept only for moving."""
    starts = detections[["x", "y"]].to_numpy()
    stops = starts + detections[["width", "height"]].to_numpy()
    is_clipped = pd.Series(((starts <= 1) | (stops >= np.array(frame_shape[1::-1]) - 1)).any(axis=1))
    return detections[is_clipped.groupby(detections["object"]).transform("mean") < 0.5]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="Footage sets or tubs.")
    parser.add_argument("--work-directory", required=True, type=Path, help="It keeps the recordings and the store.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-frames", type=int, default=3_000)
    options = parser.parse_args()
    for directory in options.directories:
        footage = load_footage(directory) if (directory / "frames.csv").exists() else load_tub(directory)
        source = write_recording(footage, options.work_directory / directory.name)
        for seed in range(options.seeds):
            run = run_method(
                {"kind": "objects", "max_frames": options.max_frames}, source, options.work_directory, seed
            )
            detections = run.sql("from detections").to_pandas()
            objects = run.table("objects").to_pandas()
            text = f"{len(objects)} classes, {len(detections) / run.metrics['embedded_frames']:.2f} boxes per frame"
            if (directory / "labels.csv").exists():
                labels = pd.read_csv(directory / "labels.csv")
                variants = {
                    "default": detections,
                    "only persistent boxes": keep_persistent_boxes(detections),
                    "without motion": drop_clipped_classes(detections, footage.frames.shape[1:]),
                }
                for name, boxes in variants.items():
                    text += f"\n    {name}: {describe_scores(boxes, labels, objects)}"
            print(f"{directory.name}, seed {seed}: {text}", flush=True)


if __name__ == "__main__":
    main()
