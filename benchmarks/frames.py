"""Benchmark discovery in frames for the tables in docs/frames.md: `python benchmarks/frames.py [SECTION ...]`."""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import ndimage
from sklearn.cluster import KMeans

import sensorimotor
from sensorimotor.evaluation.detections import match_detections, score_detections

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from worlds import generate_minigrid_frames, generate_sprite_frames

FIRST_SEED = 100
TRAINING_FRAME_COUNT = 3_000
TEST_FRAME_COUNT = 1_000
BACKGROUNDS = ("changing", "panning", "still")
MINIGRID_WORLDS = (
    ("MiniGrid-DoorKey-8x8-v0", 8),
    ("MiniGrid-KeyCorridorS4R3-v0", 8),
    ("MiniGrid-BlockedUnlockPickup-v0", 8),
    ("MiniGrid-Fetch-8x8-N3-v0", 8),
    ("MiniGrid-Playground-v0", 8),
    ("MiniGrid-MultiRoom-N6-v0", 8),
    ("BabyAI-PickupLoc-v0", 8),
    ("MiniGrid-DoorKey-8x8-v0", 32),
    ("MiniGrid-Fetch-8x8-N3-v0", 16),
)
"""The environment id and the tile size in pixels."""
ROBOT_METRICS = (
    "objects_found",
    "detection_f1",
    "detection_ami",
    "detection_f1_colours",
    "detection_ami_colours",
    "arrived",
    "approaches_with_contact",
    "arrived_straight",
)


def print_row(*cells):
    print(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells), sep=" | ", flush=True)


def fit_model(dataset):
    return sensorimotor.ObjectDiscovery().fit(dataset.frames, dataset.actions, dataset.episodes)


def is_player_identified(model, detections, truth):
    """Return whether the class with the highest control score is the one that the true class 0 is most often given."""
    detection_rows, truth_rows = match_detections(detections, truth).T
    player_classes = detections["object"].to_numpy()[detection_rows[truth["kind"].to_numpy()[truth_rows] == 0]]
    if not len(player_classes):
        return False
    return (
        np.argmax([object_class.controlled for object_class in model.objects_]) == np.bincount(player_classes).argmax()
    )


def print_sprite_row(seeds, frame_count, background=None, corruption=None):
    """Print the results over `seeds`. If `background` is None, the seeds cycle through BACKGROUNDS."""
    rows = []
    for seed in seeds:
        options = {"background": background or BACKGROUNDS[seed % len(BACKGROUNDS)], "corruption": corruption}
        model = fit_model(generate_sprite_frames(seed, frame_count, **options))
        test_set = generate_sprite_frames(seed, 300, is_test_set=True, episode_steps=10, **options)
        detections = model.detect(test_set.frames)
        scores = score_detections(detections, test_set.truth)
        true_class_count = len(test_set.truth["kind"].unique())
        has_true_classes = model.n_objects_ == true_class_count == len(set(scores.class_mapping.values()))
        is_success = has_true_classes and scores.f1 >= 0.95
        rows.append((is_success, is_player_identified(model, detections, test_set.truth), scores.f1, scores.ami))
    success_count, player_count, _, _ = np.sum(rows, axis=0).astype(int)
    _, _, mean_f1, mean_ami = np.mean(rows, axis=0)
    print_row(background or "all three", corruption, frame_count, success_count, player_count, mean_f1, mean_ami)


def benchmark_sprites(seeds):
    """Columns: background, corruption, frames, successes, players identified, mean F1, mean AMI."""
    for background in BACKGROUNDS:
        print_sprite_row(seeds, TRAINING_FRAME_COUNT, background)
    print_sprite_row(seeds, 1_000)


def benchmark_corrupted_sprites(seeds):
    """Columns: background, corruption, frames, successes, players identified, mean F1, mean AMI."""
    for corruption in ("noise", "jpeg"):
        print_sprite_row(seeds, TRAINING_FRAME_COUNT, corruption=corruption)


def benchmark_empty_scenes(seeds):
    """Columns: background, number of seeds with the verdict `nothing`."""
    for background in BACKGROUNDS:
        datasets = (generate_sprite_frames(seed, TRAINING_FRAME_COUNT, background, class_count=0) for seed in seeds)
        print_row(background, sum(fit_model(dataset).verdict_ == "nothing" for dataset in datasets))


def benchmark_minigrid(seeds):
    """Columns: world, tile size, F1, AMI, whether the agent is identified."""
    for name, tile_size in MINIGRID_WORLDS:
        model = fit_model(generate_minigrid_frames(name, seeds[0], TRAINING_FRAME_COUNT, tile_size))
        test_set = generate_minigrid_frames(name, seeds[0] + 1, TEST_FRAME_COUNT, tile_size)
        detections = model.detect(test_set.frames)
        scores = score_detections(detections, test_set.truth)
        print_row(name, tile_size, scores.f1, scores.ami, is_player_identified(model, detections, test_set.truth))


def benchmark_atari(seeds):
    """Columns: game, F1, AMI, player identified, baseline F1, baseline AMI, seconds to fit, frames per second."""
    from atari import GAMES, generate_atari_frames

    rows = []
    for game in GAMES:
        training_set = generate_atari_frames(game, seeds[0], TRAINING_FRAME_COUNT)
        test_set = generate_atari_frames(game, seeds[0] + 1, TEST_FRAME_COUNT)
        fit_start = time.perf_counter()
        model = fit_model(training_set)
        detect_start = time.perf_counter()
        detections = model.detect(test_set.frames)
        frame_rate = TEST_FRAME_COUNT / (time.perf_counter() - detect_start)
        scores = score_detections(detections, test_set.truth)
        baseline = score_detections(detect_by_median_frame(training_set.frames, test_set.frames), test_set.truth)
        is_identified = is_player_identified(model, detections, test_set.truth)
        rows.append(
            (scores.f1, scores.ami, is_identified, baseline.f1, baseline.ami, detect_start - fit_start, frame_rate)
        )
        print_row(game, *rows[-1])
    print_row("mean", *np.mean(rows, axis=0))


def detect_by_median_frame(training_frames, test_frames):
    """Return the baseline's detections: regions that differ from the median frame, in 8 clusters by color and size."""
    median_frame = np.median(training_frames[::29], axis=0)
    boxes = []
    features = []
    for step, frame in enumerate(test_frames):
        is_foreground = (frame != median_frame).any(axis=-1)
        labels, _ = ndimage.label(ndimage.binary_dilation(is_foreground, np.ones((2, 2))), np.ones((3, 3)))
        labels *= is_foreground
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            pixels = frame[rows, columns][labels[rows, columns] == label]
            if len(pixels) >= 3:
                size = (columns.stop - columns.start, rows.stop - rows.start)
                boxes.append((step, columns.start, rows.start, *size))
                features.append([*pixels.mean(axis=0), *(20 * np.log(size))])
    table = pa.table(list(np.transpose(boxes)), ["step", "x", "y", "width", "height"])
    return table.append_column("object", [KMeans(8, n_init=3, random_state=0).fit_predict(features)])


def benchmark_robot(seeds):
    """Columns: seed, classes found of 3, F1, AMI, baseline F1, baseline AMI, arrivals, contacts, baseline arrivals."""
    for seed in seeds[:3]:
        with tempfile.TemporaryDirectory() as store:
            metrics = sensorimotor.run("seek", {"seed": seed}, store, quiet=True).metrics
        print_row(seed, *(metrics[name] for name in ROBOT_METRICS))


def benchmark_memory(seeds):
    """Columns: frames of Space Invaders, seconds for a whole run, peak GB of this process. Run this section alone."""
    for step_count in (3_000, 30_000):
        source = {"kind": "gymnasium", "id": "ale_py:ALE/SpaceInvaders-v5", "steps": step_count}
        experiment = {"source": source, "method": {"kind": "objects"}, "compute": {"engine": "local"}}
        with tempfile.TemporaryDirectory() as store:
            start = time.perf_counter()
            sensorimotor.run(experiment, {}, store, quiet=True)
            seconds = time.perf_counter() - start
        print_row(step_count, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


SECTIONS = {
    "memory": benchmark_memory,
    "sprites": benchmark_sprites,
    "damaged": benchmark_corrupted_sprites,
    "empty": benchmark_empty_scenes,
    "minigrid": benchmark_minigrid,
    "atari": benchmark_atari,
    "robot": benchmark_robot,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument(
        "--seeds", type=int, default=20, help="The number of seeds, from 100. The method was tuned on 0 to 8."
    )
    options = parser.parse_args()
    for name in options.sections:
        print(f"\n{name}. {SECTIONS[name].__doc__}")
        SECTIONS[name](range(FIRST_SEED, FIRST_SEED + options.seeds))


if __name__ == "__main__":
    main()
