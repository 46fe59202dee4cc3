"""The `split` stage, which chooses the held-out steps and computes the statistics of the training steps."""

from collections.abc import Iterable

import numpy as np

from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.datasets.dataset_statistics import compute_dataset_statistics
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.episode_dataset import REFERENCE_SPEC_KEY, EpisodeDataset, index_episodes, sample_spans
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import StageOutput, StageResult
from sensorimotor.store.steps import TRIPS_STEM, read_spec
from sensorimotor_actors.episodes import Spec, to_numpy
from sensorimotor_actors.errors import InputError

STATISTICS_KEY = "scales"
"""The entry of the stage's manifest that holds the `DatasetStatistics`."""
SAMPLE_VALUE_COUNT = 20_000_000
MIN_SAMPLED_WIDTH = 20


def write_split(
    output_directory: StoragePath,
    episodes: StageOutput,
    held_out_fraction: float,
    seed: int,
    reference: tuple[Spec, DatasetStatistics] | None = None,
) -> StageResult:
    """Write the `episodes` table, which holds the number of training steps in each episode.

    `reference` holds the spec and the statistics of a model whose training is continued. Both are then kept.
    """
    spec = read_spec(episodes)
    index = index_episodes(episodes)
    step_counts = to_numpy(index["steps"])[:, 0]
    if spec.first_test_episode is not None:
        is_training = to_numpy(index["episode"])[:, 0] < spec.first_test_episode
        training_counts = np.where(is_training, step_counts, 0)
    else:
        has_trips = bool(episodes.list_files(TRIPS_STEM))
        trips = np.frombuffer(episodes.read_bytes(TRIPS_STEM), "<i8") if has_trips else np.arange(len(step_counts))
        training_counts = choose_training_lengths(step_counts, trips, held_out_fraction, seed)
    if training_counts.max() < 2 or (step_counts - training_counts).max() < 3:
        raise InputError(
            f"the source has {step_counts.sum()} steps in {len(step_counts)} episodes, which are too few, or too "
            "short, to train and to test on"
        )
    index = index.drop_columns("training_steps").append_column("training_steps", [training_counts])
    files = [output_directory.write_table("episodes", index)]

    if reference:
        reference_spec, statistics = reference
        stored_spec = reference_spec.model_dump()
        if spec.action.mirror is None:  # These steps are not known to be symmetric.
            stored_spec["action"]["mirror"] = None
        return StageResult(files, {STATISTICS_KEY: statistics.model_dump(), REFERENCE_SPEC_KEY: stored_spec})

    column_count = sum(sense.shape[0] for sense in spec.senses if sense.kind != "image") + len(spec.action.names)
    sampled_fraction = SAMPLE_VALUE_COUNT / (max(column_count, MIN_SAMPLED_WIDTH) * training_counts.sum())
    chunks = EpisodeDataset(episodes, index).iterate_chunks("training", images=False)
    statistics = compute_dataset_statistics(spec, _sample_with_extremes(chunks, sampled_fraction))
    return StageResult(files, {STATISTICS_KEY: statistics.model_dump()})


def read_statistics(split: StageOutput) -> DatasetStatistics:
    """Return the statistics of the training steps from the output of the `split` stage."""
    return DatasetStatistics.model_validate(split.info[STATISTICS_KEY])


def choose_training_lengths(
    step_counts: np.ndarray, trips: np.ndarray, held_out_fraction: float, seed: int
) -> np.ndarray:
    """Return how many of each episode's first steps to train on.

    A trip is a group of episodes that were cut from one session, and `trips` holds each episode's trip number. Whole
    trips are held out. If that selects every trip, or under half of `held_out_fraction`, the end of each is held out.
    """
    trip_lengths = np.bincount(trips, step_counts)
    target_count = held_out_fraction * step_counts.sum()
    is_held_out = np.zeros(len(trip_lengths), bool)
    held_out_count = 0
    for trip in np.random.default_rng([seed, 1]).permutation(len(trip_lengths)):
        if abs(held_out_count + trip_lengths[trip] - target_count) < abs(held_out_count - target_count):
            held_out_count += trip_lengths[trip]
            is_held_out[trip] = True
    if held_out_count >= target_count / 2 and not is_held_out.all():
        return np.where(is_held_out[trips], 0, step_counts)

    remaining_counts = np.round(trip_lengths * (1 - held_out_fraction)).astype(int)
    training_counts = np.zeros_like(step_counts)
    for episode, trip in enumerate(trips):
        training_counts[episode] = min(step_counts[episode], remaining_counts[trip])
        remaining_counts[trip] -= training_counts[episode]
    return training_counts


def _sample_with_extremes(chunks: Iterable[EpisodeBatch], fraction: float) -> EpisodeBatch:
    """Return `fraction` of every chunk, and the rows that hold each column's minimum and maximum."""
    samples = []
    for chunk in chunks:
        samples.append(chunk.select_spans(sample_spans(chunk.spans, fraction)))
        if fraction < 1:
            rows = chunk.get_row_indices()
            columns = np.column_stack([*chunk.observations, chunk.actions])[rows]
            extreme_indices = [np.nan_to_num(sign * columns, nan=-np.inf).argmax(axis=0) for sign in (1, -1)]
            extreme_rows = rows[np.unique(extreme_indices)]
            samples.append(chunk.select_spans(np.column_stack([extreme_rows, extreme_rows + 1])))
    return EpisodeBatch.concatenate(samples)
