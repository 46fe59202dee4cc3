"""Fitting a `SignalExtractor` to training steps."""

from collections.abc import Sequence

import numpy as np
import torch

from sensorimotor.datasets.column_statistics import ColumnStatistics, compute_column_statistics
from sensorimotor.datasets.dataset_statistics import compute_dataset_statistics
from sensorimotor.datasets.episode_batch import EpisodeBatch, list_component_names
from sensorimotor.features.column_types import ColumnTransform, ColumnTypes, detect_column_types
from sensorimotor.features.signal_extraction import SenseScaling, SignalExtractor, measure_frames
from sensorimotor.features.step_blocks import iterate_step_blocks
from sensorimotor_actors.episodes import Sense, Spec

MAX_SCAN_WIDTH = 48
SCAN_SECTOR_COUNT = 32
MAX_NEIGHBOR_DISTANCE_RATIO = 0.5
"""In a range scan, adjacent columns differ by less than this fraction of what distant columns differ by."""
MAX_VECTOR_WIDTH = 512
VECTOR_SECTOR_COUNT = 256
SCAN_SAMPLE_SIZE = 2_000


def fit_signal_extractor(spec: Spec, batch: EpisodeBatch, frame_errors: np.ndarray | None) -> SignalExtractor:
    """Return an extractor that standardises the steps of `batch`, in which every row is in a span.

    `frame_errors` (rows, senses) holds a world model's errors if the cameras are to have that signal.
    """
    continuation_mask = ~batch.get_start_mask()
    input_statistics = compute_dataset_statistics(spec, batch)
    scalings = []
    for index, sense in enumerate(spec.senses):
        if sense.kind == "image":
            measurements = _measure_camera(spec, batch, index, frame_errors)
            statistics = compute_column_statistics(measurements, np.zeros_like(continuation_mask))
            scalings.append(SenseScaling(statistics, ColumnTypes()))
        else:
            statistics = input_statistics.senses[sense.name]
            scalings.append(_fit_vector_scaling(sense, batch.observations[index], continuation_mask, statistics))
    return SignalExtractor(spec, scalings, input_statistics, frame_errors is not None)


def _measure_camera(spec: Spec, batch: EpisodeBatch, sense_index: int, frame_errors: np.ndarray | None) -> np.ndarray:
    """Return the (rows, measurements) of the frames of one camera, with NaN where a frame is missing."""
    blocks = []
    for block in iterate_step_blocks(spec, batch, frame_errors):
        block_errors = None if frame_errors is None else block.frame_errors[:, sense_index]
        measurements = measure_frames(block.observations[sense_index], block_errors)
        blocks.append(measurements.where(block.presence_mask[:, sense_index, None], torch.nan))
    return torch.cat(blocks).numpy()


def _fit_vector_scaling(
    sense: Sense, values: np.ndarray, continuation_mask: np.ndarray, statistics: ColumnStatistics
) -> SenseScaling:
    """Return the scaling of the vector `sense` from its (rows, columns) training `values` and their `statistics`."""
    sector_count = _choose_sector_count(sense, values, statistics.periods)
    if sense.categories or sector_count == SCAN_SECTOR_COUNT:
        return SenseScaling(statistics, ColumnTypes(), sector_count)

    column_types = detect_column_types(values, continuation_mask, list_component_names(sense), statistics)
    transform = ColumnTransform(column_types, values.shape[1])
    is_transformed = transform.get_transformed_mask()
    if any(is_transformed):
        current_values = torch.from_numpy(values).double()
        previous_values = current_values.roll(1, 0).where(torch.from_numpy(continuation_mask)[:, None], torch.nan)
        transformed_values = transform(current_values, previous_values).numpy()
        periods = np.where(is_transformed, 0, statistics.periods).tolist()
        statistics = compute_column_statistics(transformed_values, continuation_mask, periods)
    return SenseScaling(statistics, column_types, sector_count)


def _choose_sector_count(sense: Sense, values: np.ndarray, periods: Sequence[float]) -> int:
    """Return how many sectors to average the features of `sense` into, or 0 to keep every feature."""
    feature_count = sum(count for _, count in sense.categories) or len(periods) + np.count_nonzero(periods)
    if sense.is_scan and feature_count > MAX_SCAN_WIDTH and _is_range_scan(values):
        return SCAN_SECTOR_COUNT
    return VECTOR_SECTOR_COUNT if feature_count > MAX_VECTOR_WIDTH else 0


def _is_range_scan(values: np.ndarray) -> bool:
    """Return whether the adjacent columns of `values` (rows, columns) are similar, as a lidar's beams are."""
    sample = np.ma.masked_invalid(values[:: max(len(values) // SCAN_SAMPLE_SIZE, 1)].astype(float))
    neighbor_distance = np.ma.median(np.abs(sample[:, 1:] - sample[:, :-1]))
    offset = values.shape[1] // 4
    baseline_distance = np.ma.median(np.abs(sample[:, offset:] - sample[:, :-offset]))
    return bool(neighbor_distance < MAX_NEIGHBOR_DISTANCE_RATIO * baseline_distance)
