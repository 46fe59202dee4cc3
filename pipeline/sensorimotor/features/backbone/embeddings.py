"""The embeddings of frames as numpy arrays, and the patch grid on which they are computed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from sensorimotor_actors.episodes import Spec

MAX_PATCH_COUNT = 352
MIN_PATCH_SIDE = 10
"""A patch covers at least this many pixels of the frame on each side, because a smaller one has too little detail."""
MIN_FRAME_SIDE = 64
"""A frame with a shorter side has too few patches, and is not embedded."""

GridShape = tuple[int, int]
"""The numbers of rows and columns of patches."""


@dataclass(frozen=True)
class FrameEmbeddings:
    """What the backbone computes for frames on one patch grid.

    Attributes:
        patches: (frames, rows, columns, dimensions), the last layer's features after `quantize_features`.
        attention: (frames, rows, columns), the class token's attention to each patch. Its mean is 1.
        texture: (frames, dimensions), the mean patch feature of an early layer, which reflects focus and exposure.
    """

    patches: np.ndarray
    attention: np.ndarray
    texture: np.ndarray

    def __len__(self) -> int:
        return len(self.patches)

    def select_frames(self, rows: slice | np.ndarray) -> Self:
        """Return the embeddings of the frames `rows`."""
        return type(self)(**{name: values[rows] for name, values in self.to_arrays().items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by field name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the embeddings whose `to_arrays` are among `arrays`."""
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    @classmethod
    def concatenate(cls, parts: Sequence[FrameEmbeddings]) -> Self:
        """Return the embeddings of all the frames of `parts`, in order."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def quantize_features(features: np.ndarray) -> np.ndarray:
    """Return the directions of the vectors `features` (..., dimensions) as int8, which takes a quarter of the space."""
    scales = np.iinfo(np.int8).max / np.abs(features).max(axis=-1, keepdims=True)
    return (features * scales).round().astype(np.int8)


def normalize_features(features: np.ndarray) -> np.ndarray:
    """Return the vectors `features` (..., dimensions) as float32 unit vectors, whose dot products are cosines."""
    vectors = features.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def choose_patch_grid(height: int, width: int) -> GridShape:
    """Return the patch grid for frames of `height` by `width` pixels."""
    patch_side = max(MIN_PATCH_SIDE, math.sqrt(height * width / MAX_PATCH_COUNT))
    return round(height / patch_side), round(width / patch_side)


def choose_patch_grids(spec: Spec) -> dict[str, GridShape]:
    """Return the patch grid of each camera of `spec` that is large enough to embed, by name."""
    sizes = {sense.name: sense.shape[:2] for sense in spec.senses if sense.kind == "image"}
    return {name: choose_patch_grid(*size) for name, size in sizes.items() if min(size) >= MIN_FRAME_SIDE}
