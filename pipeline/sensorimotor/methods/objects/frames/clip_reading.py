"""Reading the stored frames of an `episodes` stage as clips."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sensorimotor.features.backbone.stages import StoredEmbeddings
from sensorimotor.methods.objects.frames.clips import MISSING_ACTION, Clip, compute_clip_length
from sensorimotor.store.stage import StageOutput
from sensorimotor.store.steps import read_spec
from sensorimotor_actors.episodes import Sense, decode_sense, to_numpy


@dataclass(frozen=True)
class ClipReader:
    """Reads all frames of the stage `episodes` or, with `embeddings`, only the embedded frames."""

    episodes: StageOutput
    embeddings: StoredEmbeddings | None = None

    def count_frames(self) -> list[int]:
        """Return the number of frames in each shard."""
        shards = self.episodes.list_files("steps")
        if self.embeddings is None:
            return [shard.row_count or 0 for shard in shards]
        camera = get_camera(self.episodes)
        return [self.embeddings.count_frames(camera.name, index) for index in range(len(shards))]

    def read_clips(self, shard_index: int, start_row: int) -> Iterator[tuple[Clip, np.ndarray]]:
        """Yield the clips of one shard, whose first frame is at `start_row`, each with its `step` column."""
        camera = get_camera(self.episodes)
        shard = self.episodes.list_files("steps")[shard_index]
        column_names = [camera.name, "episode", "step", "action"]
        if self.embeddings is None:
            for batch in self.episodes.directory.read_batches(shard, column_names, compute_clip_length(camera.shape)):
                table = pa.table(batch)
                if table[camera.name].null_count:
                    table = table.filter(table[camera.name].is_valid())
                if len(table):
                    yield self._decode_clip(table, start_row), table["step"].to_numpy()
                start_row += len(batch)
            return
        table = self.episodes.directory.read_table(shard, column_names)
        for part in self.embeddings.iterate_parts(camera.name, shard_index):
            yield self._decode_clip(table.take(part.rows), start_row)._replace(embeddings=part.embeddings), part.steps
            start_row += len(part.rows)

    def _decode_clip(self, table: pa.Table, start_row: int) -> Clip:
        """Return the clip of the steps `table`, in which no frame is missing."""
        camera = get_camera(self.episodes)
        frames = decode_sense(to_numpy(table[camera.name]), camera)
        actions = _decode_actions(table, is_discrete=read_spec(self.episodes).action.kind == "named")
        return Clip(frames, actions, table["episode"].to_numpy(), start_row)


def get_camera(episodes: StageOutput) -> Sense:
    """Return the first image sense of `episodes`."""
    return next(sense for sense in read_spec(episodes).senses if sense.kind == "image")


def _decode_actions(table: pa.Table, is_discrete: bool) -> np.ndarray:
    """Return the actions in the steps `table` in the form of `Clip.actions`."""
    if "action" not in table.column_names:
        return np.zeros((len(table), 0))
    actions = to_numpy(table["action"]).astype(float)
    return np.nan_to_num(actions[:, 0], nan=MISSING_ACTION).astype(int) if is_discrete else actions
