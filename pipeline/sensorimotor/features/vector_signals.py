"""The signals of a vector: one for each linear column, two for an angle, and one for each category."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.datasets.column_statistics import ColumnStatistics
from sensorimotor.datasets.normalization import VectorNormalizer
from sensorimotor.features.signal_info import SignalInfo, SignalRole

MAX_STANDARD_SCORE = 1e6
CONSTANT_TOLERANCE = 1e-6


class VectorSignals(nn.Module):
    """Computes the signals of the vector `sense_name`, whose columns are `names`.

    If `sector_count` is not 0, adjacent features are averaged into that many sectors, followed by the mean of them
    all. The columns in `counter_columns` hold changes, and are labelled so.
    """

    pooling_matrix: Tensor
    is_linear: Tensor
    is_constant: Tensor

    def __init__(
        self,
        sense_name: str,
        names: Sequence[str],
        normalizer: VectorNormalizer,
        statistics: ColumnStatistics,
        role: SignalRole = "sense",
        sector_count: int = 0,
        counter_columns: Collection[int] = (),
    ) -> None:
        super().__init__()
        self.normalizer = normalizer
        self.sector_count = sector_count
        infos = _describe_features(sense_name, names, normalizer, statistics, role)
        for index, column in enumerate(normalizer.feature_columns.tolist()):
            if column in counter_columns:
                infos[index] = replace(infos[index], label=f"{infos[index].label} (change per step)")
        if sector_count:
            sectors = np.arange(normalizer.size) * sector_count // normalizer.size
            sector_members = [[infos[index] for index in np.flatnonzero(sectors == k)] for k in range(sector_count)]
            infos = [*(_describe_mean(members, "sector") for members in sector_members), _describe_mean(infos, "sense")]
            pooling_matrix = torch.cat([torch.eye(sector_count)[sectors], torch.ones(normalizer.size, 1)], 1)
            self.register_buffer("pooling_matrix", pooling_matrix, persistent=False)
        self.signal_infos = infos

        linear_count = 0 if normalizer.category_counts else len(normalizer.linear_columns)
        is_linear = torch.arange(normalizer.size) < linear_count
        is_constant = is_linear & (normalizer.std[normalizer.feature_columns] == 0)
        self.register_buffer("is_linear", is_linear, persistent=False)
        self.register_buffer("is_constant", is_constant, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """Return the (rows, signals) float32 signals of `values` (rows, columns). NaN is missing in both.

        The normaliser clips a value to its limits. The excess is added back here, compressed by asinh. A column that
        was constant in training gives 1 whenever it has another value.
        """
        normalizer = self.normalizer
        columns = normalizer.feature_columns
        column_values = values.double()[..., columns]
        excess = column_values - column_values.clamp(*normalizer.limits[:, columns])
        excess = excess * (normalizer.inverse_std[columns] * self.is_linear)
        compressed_excess = excess.clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE).float().asinh()
        means = normalizer.mean[columns]
        has_changed = self.is_constant & ((column_values - means).abs() > CONSTANT_TOLERANCE * means.abs())
        features = normalizer.encode(values) + compressed_excess + has_changed.float()
        if not self.sector_count:
            return features
        return (features.nan_to_num() @ self.pooling_matrix) / (features.isfinite().float() @ self.pooling_matrix)


def _describe_features(
    sense_name: str, names: Sequence[str], normalizer: VectorNormalizer, statistics: ColumnStatistics, role: SignalRole
) -> list[SignalInfo]:
    """Return the description of each feature of `normalizer`, in order."""
    if normalizer.category_counts:
        categories = zip(normalizer.feature_columns.tolist(), normalizer.category_labels.tolist(), strict=True)
        return [
            SignalInfo(names[column], f"{names[column]} is {label:g}", role, sense_name, is_indicator=True)
            for column, label in categories
        ]
    linear_infos = [
        SignalInfo(
            names[index], names[index], role, sense_name, statistics.mean[index], statistics.deviation[index] or 1
        )
        for index in normalizer.linear_columns.tolist()
    ]
    angle_infos = [
        SignalInfo(names[index], f"{names[index]} ({function} about its mean)", role, sense_name)
        for function in ("sine", "cosine")
        for index in normalizer.angle_columns.tolist()
    ]
    return linear_infos + angle_infos


def _describe_mean(members: Sequence[SignalInfo], role: SignalRole) -> SignalInfo:
    """Return the description of the mean of the signals `members`, which are a sector or a whole sense."""
    sense_name = members[0].sense_name
    name = f"{members[0].column} to {members[-1].column}" if role == "sector" else sense_name
    mean = float(np.mean([info.mean for info in members]))
    std = float(np.mean([info.std for info in members]))
    return SignalInfo(name, name, role, sense_name, mean, std)
