"""The work of the `analysis` stage: fitting a trained network's monitor, and evaluating it on the held-out steps."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.monitor.fitting import fit_monitor
from sensorimotor.methods.monitor.segmentation.summaries import find_segments, select_typical_segments
from sensorimotor.methods.monitor.training_scores import write_training_scores
from sensorimotor.methods.pga.baselines import dynamics_regression, ridge
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner, load_network_runner
from sensorimotor.methods.pga.metrics import anticipation, concept_forecast, control_error, prediction_error
from sensorimotor.methods.pga.metrics.held_out_set import FRAMES_SCHEMA, FrameRequest, HeldOutSet
from sensorimotor.methods.pga.missing_actions import restrict_to_recorded_actions
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.serialization import deserialize_network
from sensorimotor.methods.pga.trained import TrainedPga, get_world_model_features
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput

TRAINING_SAMPLE_STEPS = 20_000
FRAMES_PER_CONCEPT = 5
MAX_ERROR_RATIO = 0.95
"""`learned_little` is false if any of the model's errors is below this fraction of both trivial baselines' errors."""


@use_single_thread()
def write_analysis(
    output_directory: StoragePath,
    dataset: EpisodeDataset,
    model_output: StageOutput,
    cloning_output: StageOutput | None,
    concept_count: int | None,
    false_alarm_rate: float,
    seed: int,
    device: str = "cpu",
) -> list[DataFile]:
    """Write the `model` file, the monitor's training scores and the evaluation tables, and return those files.

    `model_output` and `cloning_output` have the trained weights. The latter is None if there is nothing to imitate.
    The networks run on `device`.
    """
    network, _ = deserialize_network(model_output.read_bytes("weights"), Pga)
    runner = NetworkRunner(network).copy_to_device(device)
    # Test episodes that a source declares may differ from the training episodes, and resemble later data more closely.
    monitor, training_scores = fit_monitor(
        dataset,
        "all" if dataset.spec.first_test_episode is None else "held out",
        concept_count,
        false_alarm_rate,
        seed,
        lambda batch: get_world_model_features(runner.encode_episodes(batch)),
    )
    model = TrainedPga(network, monitor)
    model.runner = runner
    cloning_runner = None
    if cloning_output:
        cloning_runner = load_network_runner(cloning_output.read_bytes("weights"), BehaviorCloningPolicy)
        cloning_runner = cloning_runner.copy_to_device(device)
    tables = _evaluate_model(model, cloning_runner, dataset)
    return [
        output_directory.write_data_file("model", "pt", model.to_bytes()),
        write_training_scores(output_directory, training_scores),
        *(output_directory.write_table(name, table) for name, table in tables.items()),
    ]


def _evaluate_model(
    model: TrainedPga, cloning_runner: NetworkRunner | None, dataset: EpisodeDataset
) -> dict[str, pa.Table]:
    """Return the tables `metrics`, `correlation`, `excerpt` and `frames`, from one pass over the held-out steps."""
    fast_runner = replace(model.runner, needs_errors=False)
    sample = dataset.load_sample("training", TRAINING_SAMPLE_STEPS)
    sample_annotations = model.annotate_episodes(sample, fast_runner.encode_episodes(sample))
    chunk_actions_by_suffix = defaultdict(list)
    has_images = dataset.spec.has_images
    horizons = [prediction_error.HORIZON] if has_images else [prediction_error.HORIZON, prediction_error.LONG_HORIZON]
    windows_by_horizon = defaultdict(list)

    def process_chunk(chunk: EpisodeBatch) -> None:
        fraction = len(chunk.get_row_indices()) / dataset.count_steps("held out")
        for horizon in horizons:
            if windows := prediction_error.select_windows(chunk, fraction, horizon):
                windows_by_horizon[horizon].append(windows)
        if cloning_runner:
            results = {
                "_cnn": cloning_runner.encode_episodes(chunk),
                "_own": fast_runner.encode_episodes(chunk, uses_predicted_actions=True),
                "_own_cnn": cloning_runner.encode_episodes(chunk, uses_predicted_actions=True),
            }
            for suffix, result in results.items():
                chunk_actions_by_suffix[suffix].append(result.predicted_action)

    held_out = HeldOutSet.from_dataset(dataset, model, process_chunk)
    metrics = _compute_control_metrics(model.network, held_out, chunk_actions_by_suffix) if cloning_runner else {}
    anticipation_metrics, correlation = anticipation.compute_anticipation_metrics(
        model.network, held_out.episodes, held_out.annotations, sample_annotations.z, sample.spans
    )
    metrics |= anticipation_metrics
    metrics |= concept_forecast.compute_forecast_metrics(
        concept_forecast.build_forecast_examples(sample, sample_annotations),
        concept_forecast.build_forecast_examples(held_out.episodes, held_out.annotations),
    )
    frame_rows: list[dict[str, Any]] = []
    baselines = {}
    if windows_by_horizon and not has_images:
        baselines = dynamics_regression.fit_baselines(model.network.normalizer, sample, model.network.settings.updates)
    for chunk_windows in windows_by_horizon.values():
        windows = EpisodeBatch.concatenate(chunk_windows)
        prediction_metrics, frame_rows = prediction_error.compute_prediction_metrics(model.runner, windows, baselines)
        metrics |= prediction_metrics
    metrics["learned_little"] = not _outperforms_trivial_baselines(metrics)

    excerpt_rows, excerpt = anticipation.select_excerpt(model.spec.action, held_out.episodes, held_out.annotations)
    frame_requests = _list_concept_frames(held_out)
    frame_requests += [FrameRequest("excerpt", 0, step, row) for step, row in enumerate(excerpt_rows)]
    frame_rows += held_out.load_frame_rows(frame_requests)
    return {
        "metrics": build_metrics_table(metrics),
        "correlation": correlation,
        "excerpt": excerpt,
        "frames": pa.Table.from_pylist(frame_rows, FRAMES_SCHEMA),
    }


def _compute_control_metrics(
    network: Pga, held_out: HeldOutSet, chunk_actions_by_suffix: Mapping[str, list[np.ndarray]]
) -> dict[str, float]:
    """Return the control errors on the held-out rows whose action and previous action were both recorded.

    `chunk_actions_by_suffix` has the actions of further controllers on each held-out chunk, by metric name suffix.
    """
    test = restrict_to_recorded_actions(held_out.episodes)
    rows = test.get_row_indices(skip=1)
    if not len(rows):
        return {"held_out_transitions": 0}
    training = held_out.dataset.load_sample("training", ridge.MAX_TRAINING_STEPS, images=False)
    predictions = {
        "": held_out.annotations.predicted_action[rows],
        "_repeat_last": test.actions[rows - 1],
        "_ridge": ridge.predict_actions(network.normalizer, restrict_to_recorded_actions(training), test),
        "_constant": control_error.predict_constant_action(test.actions[rows]),
    }
    for suffix, chunk_actions in chunk_actions_by_suffix.items():
        predictions[suffix] = np.concatenate(chunk_actions)[rows]
    return control_error.compute_control_metrics(
        predictions, test.actions[rows], network.spec.action, network.statistics.action
    )


def _outperforms_trivial_baselines(metrics: Mapping[str, float]) -> bool:
    """Return whether any error in `metrics` is clearly below those of both repeating the last value and a constant."""
    return any(
        metrics[name] < MAX_ERROR_RATIO * min(metrics[f"{name}_repeat_last"], metrics[f"{name}_constant"])
        for name in ("control_error", "frame_rmse_1", "vector_rmse_1")
        if name in metrics
    )


def _list_concept_frames(held_out: HeldOutSet) -> list[FrameRequest]:
    """Return requests for the middle frames of up to FRAMES_PER_CONCEPT typical segments of each concept."""
    concepts = held_out.annotations.concept
    starts, stops = find_segments(concepts, held_out.episodes.spans).T
    middle_rows = (starts + stops) // 2
    segments_by_concept = select_typical_segments(concepts[starts], stops - starts, FRAMES_PER_CONCEPT)
    return [
        FrameRequest("concept", concept, position, middle_rows[segment])
        for concept, segments in segments_by_concept.items()
        for position, segment in enumerate(segments)
    ]
