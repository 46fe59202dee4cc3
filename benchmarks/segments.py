"""Measure segmentation for docs/segmentation.md: `python benchmarks/segments.py DIRECTORY [SECTION ...]`.

DIRECTORY holds `grating/`, `hapt/`, `terrain/` and `mocap/`. Each has Parquet tables with the columns `episode`,
`sense_*`, perhaps `action_*`, and `label`. Each table is segmented alone, and scored by the adjusted Rand index (ARI)
over the steps whose label is not -1. The sections are `accuracy`, `ablation`, `noise` and `speed`.
"""

import argparse
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.user_inputs import parse_episode
from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.methods.monitor import fitting
from sensorimotor.methods.monitor.segmentation import merging, search
from sensorimotor.methods.monitor.segmentation.segmenter import fit_segmenter
from sensorimotor.methods.monitor.segmentation.viterbi import decode_states
from sensorimotor_actors.episodes import Action, Sense, Spec

SET_NAMES = ("grating", "hapt", "terrain", "mocap")
HELD_OUT_FILES = ("exp13", "exp37", "exp61", "86_03", "86_08", "86_11")
"""No default was chosen with these files."""
SEEDS = (0, 1, 2)
ABLATIONS = {
    "no recurrence weight": (merging, "MAX_RECURRENCE_WEIGHT", 1),
    "no discount between episodes": (merging, "BETWEEN_EPISODE_WEIGHT", 1),
    "no restarts": (search, "RESTART_COUNT", 0),
}


@dataclass(frozen=True)
class LabelledLog:
    """One table: its recorded `columns`, its `labels`, and the arguments that a monitor gives to the segmenter."""

    path: Path
    columns: np.ndarray
    labels: np.ndarray
    signals: np.ndarray
    is_first: np.ndarray
    signal_infos: list[SignalInfo]

    @property
    def class_count(self):
        return len(np.unique(self.labels[self.labels >= 0]))

    def compute_ari(self, predicted):
        return adjusted_rand_score(self.labels[self.labels >= 0], predicted[self.labels >= 0])


def load_log(path):
    """Return the table at `path`, with the signals that fitting a monitor to it computes."""
    table = pd.read_parquet(path)
    sense_names = [name for name in table if name.startswith("sense_")]
    action_names = [name for name in table if name.startswith("action_")]
    sense = Sense(name="observation", kind="float", shape=(len(sense_names),), components=sense_names)
    spec = Spec(senses=(sense,), action=Action(kind="continuous", names=action_names))
    episodes = [
        parse_episode(spec, rows[sense_names].to_numpy(float), rows[action_names].to_numpy(float))
        for _, rows in table.groupby("episode", sort=False)
    ]
    # Fitting skips the anomaly detector, and stops at the call of the segmenter.
    with (
        patch.object(fitting, "fit_detector"),
        patch.object(fitting, "fit_segmenter", side_effect=InterruptedError) as recorded_call,
        suppress(InterruptedError),
    ):
        fitting.fit_monitor_to_batch(spec, EpisodeBatch.concatenate(episodes))
    signals, is_first, signal_infos, _ = recorded_call.call_args.args
    columns = table[sense_names + action_names].to_numpy(float)
    return LabelledLog(path, columns, table["label"].to_numpy(), signals, is_first, signal_infos)


def segment_log(log, seed=0, is_count_known=False):
    """Return the concept of each step of `log`. The product always uses seed 0; others show the variance."""
    with patch.object(search, "SEED", seed):
        concept_count = log.class_count if is_count_known else None
        segmenter = fit_segmenter(log.signals, log.is_first, log.signal_infos, concept_count)
    return segmenter.label_steps(log.signals, log.is_first)


def standardize_columns(values):
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


def segment_with_baseline(log):
    """Return the states of a sticky HMM that knows the class count, and a quarter of the mean segment length."""
    scored_labels = log.labels[log.labels >= 0]
    window_length = max(len(scored_labels) // (np.count_nonzero(np.diff(scored_labels)) + 1) // 4, 2)
    values = standardize_columns(log.columns)
    gradients = np.gradient(values, axis=0)
    smooth = partial(uniform_filter1d, size=window_length, axis=0)
    means = smooth(values)
    stds = np.sqrt(np.maximum(smooth(values**2) - means**2, 1e-6))
    speeds = np.sqrt(np.maximum(smooth(gradients**2), 1e-9))
    statistics = standardize_columns(np.hstack([means, np.log(stds + 0.05), np.log(speeds + speeds.mean(axis=0) / 10)]))
    states = KMeans(log.class_count, n_init=3, random_state=0).fit(statistics[::5]).predict(statistics)

    features = standardize_columns(np.hstack([values, gradients]))
    for _ in range(6):
        members = [features[states == state] for state in np.unique(states)]
        densities = [compute_log_density(features, rows) for rows in members if len(rows) > features.shape[1] + 2]
        log_ratios = np.maximum(densities - np.max(densities, axis=0), -10)
        states = decode_states(log_ratios.T, np.full(len(features), float(window_length)))
    return states


def compute_log_density(features, training_rows):
    """Return the log-density of `features`, up to a constant, under a regularised Gaussian of `training_rows`."""
    covariance = np.cov(training_rows, rowvar=False) + 0.02 * np.eye(features.shape[1])
    offsets = features - training_rows.mean(axis=0)
    return -(np.vecdot(offsets @ np.linalg.inv(covariance), offsets) + np.linalg.slogdet(covariance).logabsdet) / 2


def print_scores(title, logs, segment):
    """Print the mean ARI and concept count of `segment` on each set, and its mean ARI on the held-out files."""
    records = []
    for log in logs:
        predicted = segment(log)
        is_held_out = log.path.stem in HELD_OUT_FILES
        records.append((log.path.parent.name, is_held_out, log.compute_ari(predicted), len(np.unique(predicted))))
    scores = pd.DataFrame(records, columns=["set", "is_held_out", "ari", "concepts"])
    means = scores.groupby("set", sort=False)[["ari", "concepts"]].mean()
    cells = [f"{name} {ari:.3f} ({concepts:.1f})" for name, ari, concepts in means.itertuples()]
    cells.append(f"mean without mocap {means['ari'].drop('mocap').mean():.3f}")
    held_out_means = scores[scores["is_held_out"]].groupby("set")["ari"].mean()
    cells += [f"held-out {name} {ari:.3f}" for name, ari in held_out_means.items()]
    print(f"{title}: {', '.join(cells)}", flush=True)


def measure_accuracy(logs):
    for seed in SEEDS:
        print_scores(f"defaults, seed {seed}", logs, partial(segment_log, seed=seed))
    print_scores("with the class count", logs, partial(segment_log, is_count_known=True))
    print_scores("sticky HMM baseline", logs, segment_with_baseline)


def measure_ablation(logs):
    for title, (module, constant, value) in ABLATIONS.items():
        with patch.object(module, constant, value):
            print_scores(title, logs, segment_log)


def fit_to_array(signals):
    """Return a segmenter fitted to `signals` as one episode of one sense."""
    signal_infos = [SignalInfo("x", "x", "sense", "x")] * signals.shape[1]
    return fit_segmenter(signals, np.arange(len(signals)) == 0, signal_infos, None)


def generate_noise(rng, shape, autocorrelation):
    return lfilter([1], [1, -autocorrelation], rng.normal(size=shape), axis=0).astype(np.float32)


def measure_noise():
    rng = np.random.default_rng(0)
    for shape in ((100, 1), (500, 5), (500, 300), (5_000, 1), (5_000, 50), (100_000, 5), (20_000, 300)):
        segmenters = [fit_to_array(generate_noise(rng, shape, coefficient)) for coefficient in (0, 0.5, 0.9, 0.999)]
        print(f"concepts in AR(1) noise of shape {shape}: {[len(segmenter.descriptions) for segmenter in segmenters]}")


def measure_speed():
    rng = np.random.default_rng(0)
    for shape in ((45_000, 20), (1_000_000, 30)):
        behaviors = np.repeat(rng.integers(10, size=shape[0] // 250), 250)
        signals = generate_noise(rng, shape, 0.8) + rng.normal(0, 2, (10, shape[1])).astype(np.float32)[behaviors]
        start = time.process_time()
        segmenter = fit_to_array(signals)
        fit_end = time.process_time()
        segmenter.label_steps(signals, np.arange(len(signals)) == 0)
        print(f"{shape}: {fit_end - start:.2f} CPU s to fit, {time.process_time() - fit_end:.2f} to label")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=["accuracy", "ablation", "noise", "speed"])
    options = parser.parse_args()
    sections = set(options.sections or ["accuracy", "ablation", "noise", "speed"])
    if sections & {"accuracy", "ablation"}:
        logs = [load_log(path) for name in SET_NAMES for path in sorted((options.directory / name).glob("*.parquet"))]
    if "accuracy" in sections:
        measure_accuracy(logs)
    if "ablation" in sections:
        measure_ablation(logs)
    if "noise" in sections:
        measure_noise()
    if "speed" in sections:
        measure_speed()


if __name__ == "__main__":
    main()
