"""Count the out-of-range values of a new recording, relative to a model's training range."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.datasets.episode_batch import EpisodeBatch, list_component_names
from sensorimotor.datasets.normalization import compute_input_limits
from sensorimotor_actors.episodes import Spec

MAX_STANDARD_SCORE = 10
"""The limit, in standard deviations, for statistics that have no range."""


def count_far_values(
    spec: Spec, statistics: DatasetStatistics, batch: EpisodeBatch, ignored_columns: Collection[str] = ()
) -> Counter[str]:
    """Count, by column name, the values of `batch` that are further from the training range than that range is wide.

    Columns that wrap, categorical columns and `ignored_columns` are not counted.
    """
    vectors = [
        (list_component_names(sense), statistics.senses[sense.name], values)
        for sense, values in zip(spec.senses, batch.observations, strict=True)
        if sense.kind != "image" and not sense.categories
    ]
    if statistics.action:
        vectors.append((list(spec.action.names), statistics.action, batch.actions))
    counts = Counter[str]()
    for names, vector_statistics, values in vectors:
        low, high = compute_input_limits(vector_statistics)
        if vector_statistics.low is None:
            margins = np.outer([-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE], vector_statistics.deviation)
            low, high = np.add(vector_statistics.mean, margins)
        is_linear = np.equal(vector_statistics.periods or 0, 0)
        column_counts = (((values < low) | (values > high)) & is_linear).sum(axis=0).tolist()
        counts += {name: count for name, count in zip(names, column_counts, strict=True) if name not in ignored_columns}
    return counts
