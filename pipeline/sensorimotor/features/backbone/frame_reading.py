"""Selection of the frames to embed, and reading them at the highest resolution that their source has."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sensorimotor.store.stage import StageOutput
from sensorimotor.store.steps import OriginalImageLoader, read_spec
from sensorimotor_actors.episodes import Sense, decode_sense, resize_image, to_numpy

MAX_SELECTION_SIZE = 128
"""A task embeds at most this many frames, which bounds its memory."""


@dataclass(frozen=True)
class FrameSelection:
    """The frames of `camera` at `rows` of `shard`, which belong to `episodes` and `steps`."""

    camera: str
    shard: int
    rows: np.ndarray
    episodes: np.ndarray
    steps: np.ndarray


@dataclass(frozen=True)
class FrameReader:
    """Reads the frames of the stage `episodes`. Those of a recording come from `load_original_images`."""

    episodes: StageOutput
    load_original_images: OriginalImageLoader | None

    @property
    def cameras(self) -> dict[str, Sense]:
        """The image senses, by name."""
        return {sense.name: sense for sense in read_spec(self.episodes).senses if sense.kind == "image"}

    def iterate_frames(self, selection: FrameSelection) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index in `selection` and the pixels of each frame that is not missing, in any order."""
        return self._iterate_rows(selection.camera, selection.shard, selection.rows)

    def read_sample(self, camera: str, max_count: int) -> np.ndarray:
        """Return up to `max_count` evenly spaced frames of the first shard in which `camera` has any."""
        for shard, file in enumerate(self.episodes.list_files("steps")):
            rows = np.flatnonzero(self.episodes.directory.read_table(file, [camera])[camera].is_valid())
            sampled_rows = rows[:: max(math.ceil(len(rows) / max_count), 1)]
            frames = [frame for _, frame in self._iterate_rows(camera, shard, sampled_rows)]
            if frames:
                return np.stack([resize_image(frame, *frames[0].shape[:2]) for frame in frames])
        return np.zeros((0, *self.cameras[camera].shape), np.uint8)

    def _iterate_rows(self, camera: str, shard: int, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        file = self.episodes.list_files("steps")[shard]
        table = self.episodes.directory.read_table(file, [camera, "source_file", "source_row"]).take(rows)
        indices = np.flatnonzero(table[camera].is_valid()).tolist()
        if not indices:
            return
        table = table.take(indices)
        if self.load_original_images is None:
            yield from zip(indices, decode_sense(to_numpy(table[camera]), self.cameras[camera]), strict=True)
            return
        locations = list(zip(table["source_file"].to_pylist(), table["source_row"].to_pylist(), strict=True))
        for position, frame in self.load_original_images(camera, locations):
            yield indices[position], frame


def select_frames(episodes: StageOutput, cameras: Sequence[str], stride: int) -> list[FrameSelection]:
    """Return every `stride`-th step of each episode of the stage `episodes`, for each of `cameras`, in order."""
    selections = []
    for camera in cameras:
        for shard, file in enumerate(episodes.list_files("steps")):
            table = episodes.directory.read_table(file, ["episode", "step"])
            episode_numbers = table["episode"].to_numpy()
            steps = table["step"].to_numpy()
            all_rows = np.flatnonzero(steps % stride == 0)
            for rows in np.array_split(all_rows, math.ceil(len(all_rows) / MAX_SELECTION_SIZE)):
                selections.append(FrameSelection(camera, shard, rows, episode_numbers[rows], steps[rows]))
    return selections
