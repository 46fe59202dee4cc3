"""Conversion between a source's own units and a network's. Values are centred in 64 bits, so any offset is exact."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.datasets.column_statistics import ColumnStatistics, DatasetStatistics
from sensorimotor_actors.episodes import Spec

MIN_ACTION_VARIANCE = 1e-3
"""Whitening scales no direction of the actions by more than the inverse square root of this."""

DeclaredRange = tuple[Sequence[float], Sequence[float]]


def compute_input_limits(statistics: ColumnStatistics, declared_range: DeclaredRange | None = None) -> np.ndarray:
    """Return (2, columns) limits: the training range plus its width on either side, and at least `declared_range`."""
    if statistics.low is None or statistics.high is None:
        return np.outer([-np.inf, np.inf], np.ones(len(statistics.mean)))
    low = np.array(statistics.low)
    high = np.array(statistics.high)
    limits = np.stack([2 * low - high, 2 * high - low])
    if declared_range is None:
        return limits
    union = np.stack([np.minimum(limits[0], declared_range[0]), np.maximum(limits[1], declared_range[1])])
    return np.where(np.less(*declared_range), union, limits)


class VectorNormalizer(nn.Module):
    """Standardises linear columns, maps angles to a sine and a cosine, and one-hot encodes categories. NaN stays NaN.

    A vector is either all categorical or not at all. Its features are the linear columns, then the sines, then the
    cosines.
    """

    mean: Tensor
    std: Tensor
    inverse_std: Tensor  # 0 for a constant column
    limits: Tensor
    linear_columns: Tensor
    angle_columns: Tensor
    radians_per_unit: Tensor
    category_labels: Tensor
    feature_columns: Tensor  # the column that each feature is computed from

    def __init__(
        self, statistics: ColumnStatistics, limits: np.ndarray, categories: Sequence[tuple[int, int]] = ()
    ) -> None:
        """Values are clipped to `limits`. `categories` holds each column's first label and its label count."""
        super().__init__()
        periods = np.array(statistics.periods or np.zeros(len(statistics.mean)))
        std = np.array(statistics.deviation, float)
        linear_columns = np.flatnonzero(periods == 0)
        angle_columns = np.flatnonzero(periods)
        self.category_counts = [count for _, count in categories]
        if categories:
            feature_columns = np.repeat(np.arange(len(categories)), self.category_counts)
        else:
            feature_columns = np.concatenate([linear_columns, angle_columns, angle_columns])
        category_labels = [first_label + index for first_label, count in categories for index in range(count)]
        buffers = {
            "mean": np.array(statistics.mean, float),
            "std": std,
            "inverse_std": np.divide(1, std, out=np.zeros_like(std), where=std > 0),
            "limits": limits,
            "linear_columns": linear_columns,
            "angle_columns": angle_columns,
            "radians_per_unit": 2 * math.pi / periods[angle_columns],
            "category_labels": np.array(category_labels, float),
            "feature_columns": feature_columns,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        self.size = len(feature_columns)

    def encode(self, values: Tensor) -> Tensor:
        """Return the float32 features (..., size) of `values` (..., columns)."""
        values = values.double()
        if self.category_counts:
            column_values = values[..., self.feature_columns]
            one_hot = (column_values == self.category_labels).double()
            return torch.where(column_values.isnan(), column_values, one_hot).float()
        z_scores = (values.clamp(self.limits[0], self.limits[1]) - self.mean) * self.inverse_std
        if not len(self.angle_columns):
            return z_scores.float()
        phase = (values - self.mean)[..., self.angle_columns] * self.radians_per_unit
        inverse_std = self.inverse_std[self.angle_columns]
        sines = phase.sin() * inverse_std
        cosines = (phase.cos() - self._mean_cosine) * inverse_std
        return torch.cat([z_scores[..., self.linear_columns], sines, cosines], -1).float()

    def decode(self, features: Tensor) -> Tensor:
        """Return the float64 values (..., columns) whose encoding is nearest to `features` (..., size)."""
        features = features.double()
        if self.category_counts:
            label_groups = self.category_labels.split(self.category_counts)
            score_groups = features.split(self.category_counts, -1)
            columns = [labels[scores.argmax(-1)] for labels, scores in zip(label_groups, score_groups, strict=True)]
            return torch.stack(columns, -1)
        if not len(self.angle_columns):
            return features * self.std + self.mean
        group_sizes = [len(self.linear_columns), len(self.angle_columns), len(self.angle_columns)]
        offsets, sines, cosines = (features * self.std[self.feature_columns]).split(group_sizes, -1)
        # ONNX has atan2 only in 32 bits.
        phase = torch.atan2(sines.float(), (cosines + self._mean_cosine).float()).double()
        training_low = (2 * self.limits[0] + self.limits[1])[self.angle_columns] / 3
        period = 2 * math.pi / self.radians_per_unit
        angles = (phase / self.radians_per_unit + self.mean[self.angle_columns] - training_low) % period + training_low
        column_order = torch.cat([self.linear_columns, self.angle_columns]).argsort()
        return torch.cat([offsets + self.mean[self.linear_columns], angles], -1)[..., column_order]

    @property
    def _mean_cosine(self) -> Tensor:
        return (1 - self.std[self.angle_columns].square()).sqrt()


class ImageNormalizer(nn.Module):
    """Converts between uint8 images (..., height, width, 3) and floats from 0 to 1 (..., 3, height, width)."""

    def encode(self, values: Tensor) -> Tensor:
        return values.float().div_(255).movedim(-1, -3)

    def decode(self, features: Tensor) -> Tensor:
        return (features.movedim(-3, -1) * 255).round().clamp(0, 255).byte()


class DiscreteActionNormalizer(nn.Module):
    """Converts between the indices of `action_count` discrete actions and one-hot vectors."""

    def __init__(self, action_count: int) -> None:
        super().__init__()
        self.size = action_count

    def encode(self, values: Tensor) -> Tensor:
        """Return the one-hot encoding of `values`. A missing action, which is -1, becomes all zeros."""
        return functional.one_hot(values.long() + 1, self.size + 1)[..., 1:].float()

    def decode(self, features: Tensor) -> Tensor:
        return features.argmax(-1)


class ContinuousActionNormalizer(nn.Module):
    """Standardises and whitens actions.

    Whitening matters because two wheels' speeds are nearly equal, and their small difference is the steering.
    """

    rest: Tensor
    whitening: Tensor
    unwhitening: Tensor
    bounds: Tensor

    def __init__(self, spec: Spec, statistics: DatasetStatistics) -> None:
        super().__init__()
        assert statistics.action
        declared_range = spec.action.declared_range
        self.vector = VectorNormalizer(statistics.action, compute_input_limits(statistics.action, declared_range))
        self.size = self.vector.size
        self.dtype = torch.float64 if statistics.double_precision else torch.float32
        whitening = np.reshape(statistics.whitening, (self.size, self.size))
        bounds = np.outer([-np.inf, np.inf], np.ones(len(statistics.rest)))
        if statistics.action.low is not None:
            bounds = np.array([statistics.action.low, statistics.action.high])
        if declared_range:
            bounds = np.where(np.less(*declared_range), bounds.clip(*declared_range), bounds)
        self.register_buffer("rest", torch.tensor(statistics.rest, dtype=torch.float64), persistent=False)
        self.register_buffer("whitening", torch.tensor(whitening).float(), persistent=False)
        self.register_buffer("unwhitening", torch.tensor(np.linalg.inv(whitening)).float(), persistent=False)
        self.register_buffer("bounds", torch.from_numpy(bounds), persistent=False)

    def encode(self, values: Tensor) -> Tensor:
        """Return the whitened features of `values` (..., components). A missing component takes its rest value."""
        filled_values = torch.where(values.isnan(), self.rest, values.double())
        return self.vector.encode(filled_values) @ self.whitening

    def decode(self, features: Tensor) -> Tensor:
        """Return the actions that `features` (..., size) encode, clipped to the training range."""
        actions = self.vector.decode(features @ self.unwhitening)
        return actions.clamp(self.bounds[0], self.bounds[1]).to(self.dtype)


def compute_whitening_matrix(statistics: ColumnStatistics, actions: np.ndarray) -> np.ndarray:
    """Return the symmetric (ZCA) matrix that decorrelates the standardised `actions`, of shape (rows, components)."""
    normalizer = VectorNormalizer(statistics, compute_input_limits(statistics))
    features = normalizer.encode(torch.from_numpy(actions)).double().numpy()
    features = np.nan_to_num(features)
    variances, eigenvectors = np.linalg.eigh(features.T @ features / len(features))
    return eigenvectors / np.sqrt(variances.clip(MIN_ACTION_VARIANCE)) @ eigenvectors.T


class Normalizer(nn.Module):
    """The normalisers of a source's action and of each of its senses.

    Attributes:
        observations: the normaliser of each sense of the spec.
        shapes: the shape that a network is built for, of each sense: (features,), or (height, width, 3).
    """

    def __init__(self, spec: Spec, statistics: DatasetStatistics) -> None:
        super().__init__()
        self.has_discrete_actions = spec.action.kind == "named"
        self.action: DiscreteActionNormalizer | ContinuousActionNormalizer
        if self.has_discrete_actions:
            self.action = DiscreteActionNormalizer(len(spec.action.names))
        else:
            self.action = ContinuousActionNormalizer(spec, statistics)
        self.observations: list[ImageNormalizer | VectorNormalizer] = []
        self.shapes: list[tuple[int, ...]] = []
        for sense in spec.senses:
            if sense.kind == "image":
                self.observations.append(ImageNormalizer())
                self.shapes.append(sense.shape)
            else:
                sense_statistics = statistics.senses[sense.name]
                normalizer = VectorNormalizer(
                    sense_statistics, compute_input_limits(sense_statistics), sense.categories
                )
                self.observations.append(normalizer)
                self.shapes.append((normalizer.size,))
        # As submodules, their buffers move to a device with the network.
        self._submodules = nn.ModuleList(self.observations)

    def encode_observations(self, observations: Sequence[Tensor | np.ndarray]) -> list[Tensor]:
        """Return the features of each sense of `observations`, which are in the source's units."""
        features = []
        for normalizer, values in zip(self.observations, observations, strict=True):
            tensor = torch.tensor(np.ascontiguousarray(values)) if isinstance(values, np.ndarray) else values
            features.append(normalizer.encode(tensor))
        return features
