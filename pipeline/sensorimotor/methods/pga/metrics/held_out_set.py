"""All held-out steps with the model's annotations. Their observations are large, and are loaded on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.methods.pga.inference.annotations import Annotations
from sensorimotor.methods.pga.trained import TrainedPga
from sensorimotor.runs.tables import encode_png
from sensorimotor_actors.episodes import Spec

FRAMES_SCHEMA = pa.schema({"kind": pa.string(), "row": pa.int64(), "step": pa.int64(), "png": pa.binary()})


class FrameRequest(NamedTuple):
    """The `kind`, `row` and `step` of a row of the `frames` table, and the held-out row whose image it contains."""

    frame_kind: str
    row: int
    step: int
    held_out_row: int


def find_first_camera(spec: Spec) -> int | None:
    """Return the index of the first image observation in `spec`, or None if there is none."""
    return next((index for index, sense in enumerate(spec.senses) if sense.kind == "image"), None)


@dataclass(frozen=True)
class HeldOutSet:
    """The held-out rows of `dataset`, concatenated."""

    dataset: EpisodeDataset
    episodes: EpisodeBatch  # without observations; every row is in a span
    annotations: Annotations
    chunk_start_rows: np.ndarray

    @classmethod
    def from_dataset(
        cls, dataset: EpisodeDataset, model: TrainedPga, process_chunk: Callable[[EpisodeBatch], None]
    ) -> Self:
        """Annotate the held-out steps with `model`. `process_chunk` receives each chunk with its observations."""
        batches = []
        chunk_annotations = []
        for chunk in dataset.iterate_chunks("held out"):
            chunk_annotations.append(model.annotate_episodes(chunk))
            process_chunk(chunk)
            batches.append(replace(chunk, observations=[]).select_spans(chunk.spans))
        chunk_start_rows = np.cumsum([0, *(len(batch.actions) for batch in batches[:-1])])
        columns = zip(*(vars(annotations).values() for annotations in chunk_annotations), strict=True)
        annotations = Annotations(*map(np.concatenate, columns))
        return cls(dataset, EpisodeBatch.concatenate(batches), annotations, chunk_start_rows)

    def load_frame_rows(self, requests: Sequence[FrameRequest]) -> list[dict[str, Any]]:
        """Return a row of the `frames` table for each of `requests`, or no rows if the source has no camera."""
        camera_index = find_first_camera(self.dataset.spec)
        if camera_index is None:
            return []
        held_out_rows = np.array([request.held_out_row for request in requests])
        chunk_indices = np.searchsorted(self.chunk_start_rows, held_out_rows, side="right") - 1
        png_by_row = {}
        for chunk_index in np.unique(chunk_indices):
            chunk = self.dataset.load_shards(self.dataset.list_chunks("held out")[chunk_index], "held out")
            chunk_rows = chunk.get_row_indices()
            for held_out_row in held_out_rows[chunk_indices == chunk_index]:
                chunk_row = chunk_rows[held_out_row - self.chunk_start_rows[chunk_index]]
                png_by_row[held_out_row] = encode_png(chunk.observations[camera_index][chunk_row])
        return [
            {"kind": frame_kind, "row": row, "step": step, "png": png_by_row[held_out_row]}
            for frame_kind, row, step, held_out_row in requests
        ]
