"""Camera fault detection by `monitor`: the table in docs/cameras.md.

A Donkey Car tub trains on its first six long episodes, and faults are injected into clips of the others. A footage set
has the columns `split` (`train` or `test`) and `anomalous` in its `frames.csv`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from footage import Footage, load_footage, load_tub, run_method, write_recording
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import sensorimotor

TRAINING_EPISODE_COUNT = 6
CLEAN_FRAME_COUNT = 60
FAULTY_FRAME_COUNT = 60


def create_ellipse_mask(generator, frame_shape, area_fraction):
    """Return a (height, width, 1) mask with a soft edge, of a random ellipse that covers `area_fraction`."""
    radius = np.sqrt(area_fraction / np.pi)
    center_y, center_x = generator.uniform(radius, 1 - radius, 2)
    y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in frame_shape[:2]), indexing="ij")
    return ndimage.gaussian_filter((np.hypot(y - center_y, x - center_x) < radius).astype(float), 1.5)[..., None]


def blur_frames(frames, sigma):
    return ndimage.gaussian_filter(frames.astype(float), (0, sigma, sigma, 0))


def inject_smudge(frames, generator):
    mask = create_ellipse_mask(generator, frames.shape[1:], 0.08)
    return frames * (1 - mask) + blur_frames(frames, 6) * mask


def inject_occlusion(frames, generator):
    mask = create_ellipse_mask(generator, frames.shape[1:], 0.12)
    return frames * (1 - mask) + 12 * mask


def inject_defocus(frames, generator):
    return blur_frames(frames, 1.5)


def inject_object(frames, generator):
    """Paste a square of smooth random colors, as bright as the scene on average."""
    side = generator.integers(20, 37)
    colors = generator.uniform(0, 2 * frames.mean(), (4, 4, 3)).clip(0, 255).astype(np.uint8)
    top, left = generator.integers(0, np.array(frames.shape[1:3]) - side)
    faulty_frames = frames.copy()
    faulty_frames[:, top : top + side, left : left + side] = Image.fromarray(colors).resize((side, side))
    return faulty_frames


def inject_tilt(frames, generator):
    return ndimage.rotate(frames, generator.choice([-10, 10]), (1, 2), reshape=False, order=1, mode="reflect")


def inject_exposure(frames, generator):
    return frames * generator.choice([0.6, 1.5])


FAULTS = {
    "smudge": inject_smudge,
    "occlusion": inject_occlusion,
    "defocus": inject_defocus,
    "object": inject_object,
    "tilt": inject_tilt,
    "exposure": inject_exposure,
}


def build_faulty_clips(footage, seed):
    """Return a clip for each fault and each episode of `footage`, with the columns `kind` and `anomalous`."""
    generator = np.random.default_rng(seed)
    clip_length = CLEAN_FRAME_COUNT + FAULTY_FRAME_COUNT
    clips = []
    for rows in footage.table.groupby("episode").indices.values():
        start = generator.integers(len(rows) - clip_length)
        clip = footage.select_rows(rows[start : start + clip_length])
        for kind, inject_fault in FAULTS.items():
            frames = clip.frames.copy()
            frames[CLEAN_FRAME_COUNT:] = inject_fault(frames[CLEAN_FRAME_COUNT:], generator).round().clip(0, 255)
            is_faulty = np.arange(clip_length) >= CLEAN_FRAME_COUNT
            clips.append(Footage(frames, clip.table.assign(episode=len(clips), kind=kind, anomalous=is_faulty)))
    table = pd.concat([clip.table for clip in clips], ignore_index=True)
    return Footage(np.concatenate([clip.frames for clip in clips]), table)


def apply_monitor(run, footage, directory, max_frame_count):
    """Return the table of `footage` with the `surprise` and the `alarm` that the model of `run` gives each frame."""
    overrides = {"method.max_frames": max_frame_count, "compute.engine": "local"}
    annotations = run.apply(write_recording(footage, directory)["path"], overrides).to_pandas()
    return footage.table.assign(surprise=annotations["surprise"].to_numpy(), alarm=annotations["alarm"].to_numpy())


def describe_detection(scores):
    """Return the AUROC of the frames `scores`, and the flagged fractions of the faulty and of the normal ones."""
    is_faulty = scores["anomalous"].astype(bool)
    return (
        f"AUROC {roc_auc_score(is_faulty, scores['surprise']):.3f}, detected {scores['alarm'][is_faulty].mean():.1%}, "
        f"normal frames flagged {scores['alarm'][~is_faulty].mean():.1%}"
    )


def benchmark_tub(directory, method, work_directory, seed):
    footage = load_tub(directory)
    is_training = (footage.table["episode"] < TRAINING_EPISODE_COUNT).to_numpy()
    source = write_recording(footage.select_rows(np.flatnonzero(is_training)), work_directory / "tub-train")
    run = run_method(method, source, work_directory, seed)
    test_set = footage.select_rows(np.flatnonzero(~is_training))
    scores = apply_monitor(run, test_set, work_directory / "tub-test", method["max_frames"])
    alarms = sensorimotor.open_run(store=work_directory / "store").table("alarms").to_pandas()
    camera_fraction = alarms[alarms["blame"].str[0] == "camera"].eval("end_step - start_step").sum() / len(scores)
    print(f"seed {seed}, unseen episodes: flagged {scores['alarm'].mean():.1%}, in camera alarms {camera_fraction:.1%}")
    clips = build_faulty_clips(test_set, seed)
    scores = apply_monitor(run, clips, work_directory / f"tub-faults-{seed}", method["max_frames"])
    for kind, kind_scores in [*scores.groupby("kind"), ("all faults", scores)]:
        print(f"seed {seed}, {kind}: {describe_detection(kind_scores)}", flush=True)


def benchmark_footage(directory, method, work_directory, seed):
    footage = load_footage(directory)
    is_training = (footage.table["split"] == "train").to_numpy()
    source = write_recording(
        footage.select_rows(np.flatnonzero(is_training)), work_directory / f"{directory.name}-train"
    )
    run = run_method(method, source, work_directory, seed)
    test_set = footage.select_rows(np.flatnonzero(~is_training))
    scores = apply_monitor(run, test_set, work_directory / f"{directory.name}-test", method["max_frames"])
    print(f"seed {seed}, {directory.name}: {describe_detection(scores)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="Tubs or footage sets.")
    parser.add_argument("--work-directory", required=True, type=Path, help="It keeps the recordings and the store.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--backbone", default="facebook/dinov2-small", help="`none` gives the baseline.")
    parser.add_argument("--max-frames", type=int, default=3_000)
    options = parser.parse_args()
    method = {"kind": "monitor", "backbone": options.backbone, "max_frames": options.max_frames}
    for directory in options.directories:
        run_benchmark = benchmark_footage if (directory / "frames.csv").exists() else benchmark_tub
        for seed in options.seeds:
            run_benchmark(directory, method, options.work_directory, seed)


if __name__ == "__main__":
    main()
