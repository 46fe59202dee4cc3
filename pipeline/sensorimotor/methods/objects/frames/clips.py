"""Frames in short clips, and map-reduce over those clips, so that memory does not grow with the length of a log."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sensorimotor.features.backbone.embeddings import FrameEmbeddings
from sensorimotor.features.backbone.reference import BackboneReference
from sensorimotor_actors.errors import InputError

MAX_CLIP_BYTES = 25_000_000
MAX_CLIP_FRAMES = 500
MAX_SAMPLE_BYTES = 60_000_000
MAX_SAMPLE_FRAMES = 3_000
MIN_FRAME_SIDE = 16
MAX_FRAME_PIXELS = 1_000_000
MISSING_ACTION = -1
STEP, CLASS_ID, X, Y, WIDTH, HEIGHT = range(6)
"""The columns of a box array, which has shape (instances, 6) and is sorted by step."""
PixelGrid = tuple[np.ndarray, ...]
"""The (rows, 1) row indices and (1, columns) column indices of a grid of pixels."""
PartialAggregate = tuple[Any, ...]
"""A tuple of arrays, counters and lists. Two of them are combined by adding their corresponding elements."""


class Clip(NamedTuple):
    """Consecutive frames, with the action taken after each. A missing action is NaN, or MISSING_ACTION if discrete."""

    frames: np.ndarray  # (frames, height, width, 3) uint8
    actions: np.ndarray  # (frames, components) continuous actions, or (frames,) ids of discrete actions
    episodes: np.ndarray  # (frames,)
    start_row: int  # the index of the first frame in the dataset
    embeddings: FrameEmbeddings | None = None

    @classmethod
    def from_frames(cls, frames: np.ndarray) -> Clip:
        """Return the clip of `frames`, as one episode without actions."""
        return cls(frames, np.zeros((len(frames), 0)), np.zeros(len(frames), int), start_row=0)

    def select_frames(self, rows: slice | np.ndarray, start_row: int) -> Clip:
        """Return the clip of the frames `rows`, which is at `start_row` of its dataset. Its frames are contiguous."""
        embeddings = None if self.embeddings is None else self.embeddings.select_frames(rows)
        frames = np.ascontiguousarray(self.frames[rows])
        return Clip(frames, self.actions[rows], self.episodes[rows], start_row, embeddings)


class DatasetSample(NamedTuple):
    """The result of the first pass over a dataset."""

    frames: np.ndarray  # (frames, height, width, 3), evenly spaced over the dataset
    action_mask: np.ndarray  # (components,): the continuous action components that have a value in some row


@dataclass(frozen=True)
class FrameDataset:
    """A sequence of frames that is read through `map_reduce`, in this process or on workers."""

    frame_count: int
    frame_shape: tuple[int, int]
    map_reduce: Callable[[Callable[[Clip], PartialAggregate]], PartialAggregate]  # sums a function over all clips

    @classmethod
    def from_clip(cls, clip: Clip) -> FrameDataset:
        """Return the dataset of an in-memory `clip` of any length."""

        def map_reduce(function: Callable[[Clip], PartialAggregate]) -> PartialAggregate:
            return sum_aggregates(map(function, split_clip(clip)))

        return cls(len(clip.frames), clip.frames.shape[1:3], map_reduce)

    def collect_sample(self) -> DatasetSample:
        """Return evenly spaced frames of at most MAX_SAMPLE_BYTES in total, and which action components have values."""
        max_frame_count = min(MAX_SAMPLE_FRAMES, MAX_SAMPLE_BYTES // (3 * math.prod(self.frame_shape)))
        stride = math.ceil(self.frame_count / max_frame_count) | 1  # odd, as some sprites show on alternate frames
        frame_batches, action_counts = self.map_reduce(partial(_sample_clip, stride))
        return DatasetSample(np.concatenate(frame_batches), action_counts > 0)


class EmbeddedDataset(NamedTuple):
    """The frames of a dataset that `backbone` has embedded. Every clip of `dataset` has embeddings."""

    dataset: FrameDataset
    backbone: BackboneReference


def check_frame_shape(height: int, width: int) -> None:
    """Raise InputError if frames of `height` by `width` pixels are outside the supported range."""
    if min(height, width) < MIN_FRAME_SIDE or height * width > MAX_FRAME_PIXELS:
        raise InputError(
            f"object discovery needs frames of at least {MIN_FRAME_SIDE} pixels on each side and at most "
            f"{MAX_FRAME_PIXELS:,} pixels in total, but these are {width} x {height}. Resize them."
        )


def compute_clip_length(frame_shape: tuple[int, ...]) -> int:
    """Return the number of frames of shape (height, width, 3) in a full clip."""
    return min(MAX_CLIP_FRAMES, MAX_CLIP_BYTES // math.prod(frame_shape))


def split_clip(clip: Clip) -> Iterator[Clip]:
    """Yield `clip` in parts of at most `compute_clip_length` frames, each with a contiguous frame array."""
    clip_length = compute_clip_length(clip.frames.shape[1:])
    for start in range(0, len(clip.frames), clip_length):
        yield clip.select_frames(slice(start, start + clip_length), clip.start_row + start)


def sum_aggregates(aggregates: Iterable[PartialAggregate]) -> PartialAggregate:
    """Return the elementwise sum of `aggregates`, or an empty tuple if there are none."""
    total: PartialAggregate = ()
    for aggregate in aggregates:
        total = tuple(map(operator.add, total, aggregate, strict=True)) if total else aggregate
    return total


def subsample_frames(frames: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced `frames`."""
    return frames[:: math.ceil(len(frames) / max_count)]


def compute_box_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (x, y) centers of `boxes` (instances, 6), of shape (instances, 2)."""
    return boxes[:, [X, Y]] + boxes[:, [WIDTH, HEIGHT]] / 2


def _sample_clip(stride: int, clip: Clip) -> PartialAggregate:
    """Return the frames of `clip` whose row is a multiple of `stride`, and each action component's count of values."""
    frames = clip.frames[-clip.start_row % stride :: stride].copy()
    return [frames], np.isfinite(clip.actions).sum(axis=0)
