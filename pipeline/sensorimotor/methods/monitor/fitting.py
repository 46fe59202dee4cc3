"""Fitting a monitor to the steps of a source."""

from collections.abc import Callable

import numpy as np
import torch

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.episode_dataset import CHUNK_BYTES, EpisodeDataset, Subset, index_episodes, sample_spans
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.features.signal_extraction import SignalExtractor
from sensorimotor.features.signal_fitting import SCAN_SECTOR_COUNT, fit_signal_extractor
from sensorimotor.features.signal_info import SignalInfo, get_role_mask
from sensorimotor.features.step_blocks import iterate_step_blocks
from sensorimotor.methods.monitor.anomaly.fitting import fit_detector
from sensorimotor.methods.monitor.anomaly_scorer import AnomalyScorer
from sensorimotor.methods.monitor.behavior_signals import get_behavior_mask, select_behavior_signals
from sensorimotor.methods.monitor.camera.building import load_camera_model
from sensorimotor.methods.monitor.results import CrossValidatedScores, list_span_slices
from sensorimotor.methods.monitor.segmentation.segmenter import fit_segmenter
from sensorimotor.methods.monitor.sensor_health_fitting import fit_sensor_health
from sensorimotor.methods.monitor.trained import TrainedMonitor, WorldModelFeatures
from sensorimotor.methods.monitor.training_scores import TrainingScores, write_training_scores
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

MAX_SAMPLE_VALUES = 20_000_000
MAX_SAMPLE_STEPS = 2_000_000
MAX_CAMERA_STEPS = 20_000
MIN_SPAN_COUNT = 10
"""A sample of a larger source has at least this many spans, from all over it."""
MIN_TRAINING_STEPS = 20

WorldModel = Callable[[EpisodeBatch], WorldModelFeatures]


def write_monitor(
    output_directory: StoragePath,
    episodes: StageOutput,
    cameras: StageOutput | None,
    concept_count: int | None,
    false_alarm_rate: float,
    seed: int,
) -> list[DataFile]:
    """Fit a monitor to all of `episodes`, and write it with the cross-validated scores of those episodes.

    `cameras` is the stage that has the camera model, if there is one.
    """
    dataset = EpisodeDataset(episodes, index_episodes(episodes), cameras=cameras)
    monitor, training_scores = fit_monitor(dataset, "all", concept_count, false_alarm_rate, seed)
    model_file = output_directory.write_data_file("model", "pt", monitor.to_bytes())
    return [model_file, write_training_scores(output_directory, training_scores)]


def fit_monitor(
    dataset: EpisodeDataset,
    subset: Subset,
    concept_count: int | None,
    false_alarm_rate: float,
    seed: int,
    world_model: WorldModel | None = None,
) -> tuple[TrainedMonitor, TrainingScores]:
    """Return a monitor fitted to a sample of `subset`, and the scores of the episodes that the sample holds whole."""
    batch, episode_numbers = _load_sample(dataset, subset)
    features = world_model(batch) if world_model and dataset.spec.has_images else None
    monitor, span_scores = fit_monitor_to_batch(dataset.spec, batch, concept_count, false_alarm_rate, seed, features)
    monitor.cameras = load_camera_model(dataset.cameras)
    numbered_scores = zip(episode_numbers, span_scores, strict=True)
    return monitor, {episode: scores for episode, scores in numbered_scores if episode is not None}


@use_single_thread()
def fit_monitor_to_batch(
    spec: Spec,
    batch: EpisodeBatch,
    concept_count: int | None = None,
    false_alarm_rate: float = 0.01,
    seed: int = 0,
    features: WorldModelFeatures | None = None,
) -> tuple[TrainedMonitor, list[CrossValidatedScores]]:
    """Return a monitor fitted to `batch`, in which every row is in a span, and each span's cross-validated scores.

    Without a `concept_count`, the number of concepts comes from the data.
    """
    is_first = batch.get_start_mask()
    if len(is_first) < MIN_TRAINING_STEPS:
        raise InputError(f"the source has {len(is_first)} steps, but a monitor needs at least {MIN_TRAINING_STEPS}")
    frame_errors = features.frame_errors if features else None
    extractor = fit_signal_extractor(spec, batch, frame_errors)
    signals = _extract_signals(extractor, batch, frame_errors)
    is_single_channel = [
        sense.kind == "image" or scaling.sector_count == SCAN_SECTOR_COUNT
        for sense, scaling in zip(spec.senses, extractor.scalings, strict=True)
    ]
    health = fit_sensor_health(spec, batch, is_single_channel)
    fitted = fit_detector(signals, is_first, get_role_mask(extractor.signal_infos, "action"), seed, false_alarm_rate)
    scorer = AnomalyScorer(extractor, health, fitted.detector, fitted.episode_model)

    if features and get_role_mask(scorer.signal_infos, "camera").all():
        latent_infos = [SignalInfo(f"z{i}", f"z{i}", "sense", "z") for i in range(features.latents.shape[1])]
        segmenter = fit_segmenter(features.latents, is_first, latent_infos, concept_count)
        monitor = TrainedMonitor(scorer, segmenter, false_alarm_rate, segments_latents=True)
    else:
        behavior_infos = [scorer.signal_infos[i] for i in np.flatnonzero(get_behavior_mask(scorer.signal_infos))]
        behavior_signals = select_behavior_signals(scorer, batch, signals)
        segmenter = fit_segmenter(behavior_signals, is_first, behavior_infos, concept_count)
        monitor = TrainedMonitor(scorer, segmenter, false_alarm_rate)

    span_scores = [
        CrossValidatedScores(fitted.training_surprise[rows].astype(np.float32), scorer.describe_verdict(verdict))
        for rows, verdict in zip(list_span_slices(batch), fitted.training_verdicts, strict=True)
    ]
    return monitor, span_scores


def _load_sample(dataset: EpisodeDataset, subset: Subset) -> tuple[EpisodeBatch, list[int | None]]:
    """Return as much of `subset` as fits in memory, and each span's episode number if it is that whole episode."""
    spec = dataset.spec
    column_count = sum(sense.shape[0] for sense in spec.senses if sense.kind != "image") + len(spec.action.names)
    max_steps = min(MAX_SAMPLE_STEPS, MAX_SAMPLE_VALUES // max(column_count, 1))
    if spec.has_images:
        frame_bytes = sum(np.prod(sense.shape) for sense in spec.senses if sense.kind == "image")
        max_steps = min(max_steps, MAX_CAMERA_STEPS, int(CHUNK_BYTES // frame_bytes))
    fraction = max_steps / dataset.count_steps(subset)

    samples = []
    episode_numbers = []
    for shards in dataset.list_chunks(subset):
        chunk = dataset.load_shards(shards, subset)
        spans = sample_spans(chunk.spans, fraction, max_steps // MIN_SPAN_COUNT)
        samples.append(chunk.select_spans(spans))
        episodes_by_span = dataset.get_episode_spans(shards)
        episode_numbers += [episodes_by_span.get((start, stop)) for start, stop in spans.tolist()]
    return EpisodeBatch.concatenate(samples), episode_numbers


@torch.inference_mode()
def _extract_signals(extractor: SignalExtractor, batch: EpisodeBatch, frame_errors: np.ndarray | None) -> np.ndarray:
    """Return the (rows, signals) signals of `batch`."""
    state = extractor.create_initial_state()
    blocks = []
    for block in iterate_step_blocks(extractor.spec, batch, frame_errors):
        state, signals = extractor(state, block)
        blocks.append(signals)
    return torch.cat(blocks).numpy()
