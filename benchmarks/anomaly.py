"""Anomaly detection on labelled faults and on noise: the tables of docs/anomaly-method.md.

The directory holds a subdirectory for each set, with train.parquet and test.parquet. Each table has the columns
`episode`, `time`, `sense_*`, perhaps `action_*`, and `label`, which is 1 on faulty steps.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from anomaly_baselines import STEP_BASELINES, score_episode_summaries
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

import sensorimotor
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.user_inputs import parse_episode
from sensorimotor.features.signal_info import get_role_mask
from sensorimotor.methods.monitor.anomaly.calibration import fit_calibration
from sensorimotor.methods.monitor.anomaly.detector import iterate_blocks, score_signals
from sensorimotor.methods.monitor.anomaly.fitting import cross_validate_statistics, fit_detector

SET_NAMES = ("alfa", "skab", "kuka", "crazypad", "hydraulic", "husky")
ABLATIONS = {
    "nothing": (),
    "prototype residuals and novelty": ("prototype", "novelty"),
    "linear residuals": ("linear residual",),
    "low-frequency magnitudes": ("low-frequency",),
    "novelty": ("novelty",),
    "the short chart": ("short chart",),
    "the long chart": ("long chart",),
    "the change test": ("change",),
    "the spike test": ("spike",),
}
THRESHOLD = 2
NOISE_SHAPES = ((500, 5), (500, 50), (500, 300), (5_000, 5), (5_000, 50), (5_000, 300), (100_000, 5), (100_000, 50))
NOISE_COEFFICIENTS = (0.5, 0.95)
NOISE_TEST_ROW_COUNT = 5_000


def print_row(*cells):
    """Print `cells` as a row of a Markdown table."""
    texts = [f"{cell:.3f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def read_episodes(path):
    """Return each episode's observations and actions, and the whole table as a data frame."""
    frame = pq.read_table(path).to_pandas()
    episodes = [
        (rows.filter(regex="^sense_").to_numpy(float), rows.filter(regex="^action_").to_numpy(float))
        for _, rows in frame.groupby("episode", sort=False)
    ]
    return episodes, frame


def run_monitor(path, store, seed):
    """Return the run of the preset `monitor` on the table at `path`."""
    has_actions = any(name.startswith("action_") for name in pq.read_schema(path).names)
    overrides = {
        "source.path": str(path),
        "source.observation": "sense_*",
        "source.action": "action_*" if has_actions else [],
        "source.episode": "episode",
        "source.time": "time",
        "seed": seed,
    }
    return sensorimotor.run("monitor", overrides, store, quiet=True)


def measure_delays(labels, is_flagged, times):
    """Return the delay in seconds of the first flagged step in each run of faulty steps that has one, and the runs."""
    boundaries = np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2)
    detected = [(start, stop) for start, stop in boundaries if is_flagged[start:stop].any()]
    return [times[start + is_flagged[start:stop].argmax()] - times[start] for start, stop in detected], len(boundaries)


def report_faults(directory, store, seeds):
    """Run `monitor` and `apply` on each set."""
    print_row(
        *("set", "seed", "step AUROC", "normal steps flagged", "AUROC of late normal steps", "faults with an alarm"),
        *("median delay (s)", "episode AUROC", "faulty episodes anomalous", "normal episodes anomalous", "uncertain"),
    )
    for name, seed in itertools.product(SET_NAMES, seeds):
        training_run = run_monitor(directory / name / "train.parquet", store, seed)
        overrides = {"source.path": str(directory / name / "test.parquet"), "method.run": training_run.name}
        applied = sensorimotor.run("apply", overrides, store, quiet=True)
        steps = applied.sql("select * from annotations order by episode, step").to_pandas()
        episodes = applied.sql("select * from episode_scores order by episode").to_pandas()
        _, frame = read_episodes(directory / name / "test.parquet")
        labels = frame["label"].to_numpy() > 0
        delays, fault_count = measure_delays(labels, steps["alarm"].to_numpy(), frame["time"].to_numpy())
        normal_steps = steps[~labels]
        is_late = normal_steps["step"] > normal_steps.groupby("episode")["step"].transform("median")
        is_faulty = steps.assign(label=labels).groupby("episode")["label"].any().to_numpy()
        is_anomalous = (episodes["status"] == "anomalous").to_numpy()
        print_row(
            name,
            seed,
            roc_auc_score(labels, steps["surprise"]),
            normal_steps["alarm"].mean(),
            roc_auc_score(is_late, normal_steps["surprise"]),
            f"{len(delays)} of {fault_count}",
            np.median(delays) if delays else "",
            "" if is_faulty.all() else roc_auc_score(is_faulty, episodes["score"]),
            f"{is_anomalous[is_faulty].sum()} of {is_faulty.sum()}",
            f"{is_anomalous[~is_faulty].sum()} of {(~is_faulty).sum()}",
            (episodes["status"] == "uncertain").sum(),
        )


def report_baselines(directory, store, seeds):
    """Score the same columns with each baseline."""
    print_row("set", *STEP_BASELINES, "summary kNN (episode AUROC)")
    for name in SET_NAMES:
        training_pairs, _ = read_episodes(directory / name / "train.parquet")
        test_pairs, frame = read_episodes(directory / name / "test.parquet")
        pooled = np.vstack([np.hstack(pair) for pair in training_pairs])
        scales = np.where(pooled.std(axis=0) > 0, pooled.std(axis=0), 1)
        training = [(np.hstack(pair) - pooled.mean(axis=0)) / scales for pair in training_pairs]
        test = [(np.hstack(pair) - pooled.mean(axis=0)) / scales for pair in test_pairs]
        aurocs = []
        for fit_baseline in STEP_BASELINES.values():
            score_steps = fit_baseline(training, training_pairs[0][0].shape[1])
            aurocs.append(roc_auc_score(frame["label"], np.concatenate([score_steps(episode) for episode in test])))
        is_faulty = frame.groupby("episode", sort=False)["label"].any()
        episode_auroc = "" if is_faulty.all() else roc_auc_score(is_faulty, score_episode_summaries(training, test))
        print_row(name, *aurocs, episode_auroc)


def extract_signals(model, path):
    """Return the signals that `model` computes from the table at `path`, and its episode starts."""
    pairs, _ = read_episodes(path)
    episodes = [parse_episode(model.spec, values, actions if actions.size else None) for values, actions in pairs]
    batch = EpisodeBatch.concatenate(episodes)
    return model.score_steps(batch).signals.numpy(), batch.get_start_mask()


@torch.no_grad()
def report_ablation(directory, store, seeds):
    """Leave statistics out of the pooled score, with the first seed. The last row leaves each set out in turn."""
    aurocs = np.zeros((len(ABLATIONS), len(SET_NAMES)))
    for set_index, name in enumerate(SET_NAMES):
        model = run_monitor(directory / name / "train.parquet", store, seeds[0]).model()
        is_action = get_role_mask(model.scorer.signal_infos, "action")
        training = extract_signals(model, directory / name / "train.parquet")
        extractor, statistics = cross_validate_statistics(*training, is_action, seeds[0])
        state = extractor.create_initial_state()
        blocks = []
        for _, signals, is_first in iterate_blocks(*extract_signals(model, directory / name / "test.parquet")):
            state, block = extractor(state, signals, is_first)
            blocks.append(block)
        labels = read_episodes(directory / name / "test.parquet")[1]["label"]
        for index, excluded_names in enumerate(ABLATIONS.values()):
            calibration = fit_calibration(statistics.values, statistics.ages, excluded_names)
            surprise = torch.cat([calibration(block.values, block.ages) for block in blocks])
            aurocs[index, set_index] = roc_auc_score(labels, surprise)
    print_row("without", *SET_NAMES, "mean")
    for label, row in zip(ABLATIONS, aurocs, strict=True):
        print_row(label, *row, row.mean())
    chosen_indices = (aurocs.sum(axis=1, keepdims=True) - aurocs).argmax(axis=0)
    held_out = aurocs[chosen_indices, np.arange(len(SET_NAMES))]
    print_row("whichever is best on the other five sets", *held_out, held_out.mean())


def simulate_noise(generator, shape, coefficient):
    """Return stationary AR(1) noise of unit variance."""
    innovations = generator.normal(size=shape) * np.sqrt(1 - coefficient**2)
    initial_state = coefficient * generator.normal(size=(1, shape[1]))
    return lfilter([1], [1, -coefficient], innovations, axis=0, zi=initial_state)[0]


def report_noise(directory, store, seeds):
    """Train on AR(1) noise. Score more of it, with a step of 10 standard deviations in its last 50 rows."""
    print_row("rows", "columns", "coefficient", "seed", "flagged", "step detected", "fit (CPU s)", "rows per CPU s")
    for shape, coefficient, seed in itertools.product(NOISE_SHAPES, NOISE_COEFFICIENTS, seeds):
        generator = np.random.default_rng(seed)
        training = simulate_noise(generator, shape, coefficient)
        test = simulate_noise(generator, (NOISE_TEST_ROW_COUNT, shape[1]), coefficient)
        test[-50:, 0] += 10
        test = (test - training.mean(axis=0)) / training.std(axis=0)
        training = (training - training.mean(axis=0)) / training.std(axis=0)
        start_time = time.process_time()
        detector = fit_detector(training, np.arange(len(training)) == 0, np.zeros(shape[1], bool), seed).detector
        fit_end_time = time.process_time()
        is_flagged = score_signals(detector, test, np.arange(len(test)) == 0).surprise > THRESHOLD
        row_rate = round(len(test) / (time.process_time() - fit_end_time))
        results = (is_flagged[:-50].mean(), is_flagged[-50:].any(), fit_end_time - start_time, row_rate)
        print_row(*shape, coefficient, seed, *results)


def main():
    sections = {
        "faults": report_faults,
        "baselines": report_baselines,
        "ablation": report_ablation,
        "noise": report_noise,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=f"holds the sets {', '.join(SET_NAMES)}")
    parser.add_argument("sections", nargs="*", default=list(sections), help=", ".join(sections))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        for name in options.sections:
            print(f"\n{name}: {sections[name].__doc__}")
            sections[name](options.directory, store, options.seeds)


if __name__ == "__main__":
    main()
