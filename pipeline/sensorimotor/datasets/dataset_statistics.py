"""Computing the statistics of all the vectors of a batch."""

import numpy as np
import torch

from sensorimotor.datasets import normalization
from sensorimotor.datasets.column_statistics import ColumnStatistics, DatasetStatistics, compute_column_statistics
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor_actors.episodes import Sense, Spec
from sensorimotor_actors.errors import InputError

MAX_CATEGORY_COUNT = 10_000


def compute_dataset_statistics(spec: Spec, batch: EpisodeBatch) -> DatasetStatistics:
    """Return the statistics of every row of `batch`, whether or not it is in a span."""
    continuation_mask = np.isin(np.arange(len(batch.actions)), batch.spans[:, 0], invert=True)
    sense_statistics = {}
    change_deviations = {}
    for sense, values in zip(spec.senses, batch.observations, strict=True):
        if sum(count for _, count in sense.categories) > MAX_CATEGORY_COUNT:
            raise InputError(f"{sense.name} has over {MAX_CATEGORY_COUNT:,} categories, which is the limit")
        if sense.kind != "image":
            statistics = compute_column_statistics(values, continuation_mask, sense.periods)
            sense_statistics[sense.name] = statistics
            change_deviations[sense.name] = _compute_change_deviations(sense, statistics, values, continuation_mask)
    if spec.action.kind == "named":
        return DatasetStatistics(senses=sense_statistics, change_deviations=change_deviations)

    actions_and_labels = np.concatenate([batch.actions, batch.labels])
    action_statistics = compute_column_statistics(actions_and_labels, np.tile(continuation_mask, 2))
    return DatasetStatistics(
        senses=sense_statistics,
        change_deviations=change_deviations,
        action=action_statistics,
        whitening=normalization.compute_whitening_matrix(action_statistics, batch.actions).tolist(),
        rest=spec.action.rest or action_statistics.mean,
        double_precision=batch.actions.dtype == np.float64,
    )


def _compute_change_deviations(
    sense: Sense, statistics: ColumnStatistics, values: np.ndarray, continuation_mask: np.ndarray
) -> tuple[float, ...]:
    """Return the root mean square change of each normalised feature of `values`. It is 1 for a one-hot feature."""
    normalizer = normalization.VectorNormalizer(
        statistics, normalization.compute_input_limits(statistics), sense.categories
    )
    if sense.categories:
        return (1.0,) * normalizer.size
    changes = normalizer.encode(torch.tensor(values)).diff(dim=0)[continuation_mask[1:]]
    return tuple(changes.square().nanmean(0).nan_to_num().sqrt().tolist())
