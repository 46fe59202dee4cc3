"""The frames and heat maps of the table `moments`."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from sensorimotor.store.stage import StageOutput
from sensorimotor.store.steps import OriginalImageLoader
from sensorimotor_actors.episodes import Spec

MAX_IMAGE_SIDE = 400
JPEG_QUALITY = 80


class CameraScoreIndex:
    """Looks up rows of the table `camera_scores` of the stage `cameras`. Without that stage, it has no rows."""

    def __init__(self, cameras: StageOutput | None) -> None:
        self._row_indices: dict[int, dict[int, int]] = defaultdict(dict)
        if cameras and cameras.list_files("camera_scores"):
            self._table = cameras.read_table("camera_scores").sort_by("surprise")
            for index, row in enumerate(self._table.select(["episode", "step"]).to_pylist()):
                self._row_indices[row["episode"]][row["step"]] = index

    def select_checked_steps(self, episode: int, steps: Sequence[Any]) -> list[int]:
        """Return, for each of `steps` of `episode`, the last checked step up to it, or that step if there is none."""
        checked_steps = self._row_indices[episode]
        return [max((checked for checked in checked_steps if checked <= step), default=step) for step in steps]

    def find_row(self, episode: int, step: int) -> dict[str, Any] | None:
        """Return the row of the most surprising camera at `step` of `episode`, or None if none was checked."""
        index = self._row_indices[episode].get(step)
        return None if index is None else self._table.slice(index, 1).to_pylist()[0]


def attach_frames(
    moments: Sequence[dict[str, Any]], spec: Spec, camera_scores: CameraScoreIndex, load_images: OriginalImageLoader
) -> None:
    """Add `jpeg` and `heat_map` to each of `moments`. They are of the most surprising camera, or else of the first."""
    first_camera = next(sense.name for sense in spec.senses if sense.kind == "image")
    moments_by_camera = defaultdict(list)
    for moment in moments:
        scores = camera_scores.find_row(moment["episode"], moment["step"])
        moment["heat_map"] = scores["heat_map"] if scores else None
        moments_by_camera[scores["camera"] if scores else first_camera].append(moment)
    for camera, camera_moments in moments_by_camera.items():
        locations = [(moment["source_file"], moment["source_row"]) for moment in camera_moments]
        for index, pixels in load_images(camera, locations):
            camera_moments[index]["jpeg"] = encode_jpeg(pixels)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """Return the image `pixels` as a JPEG file of at most MAX_IMAGE_SIDE pixels a side."""
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=JPEG_QUALITY)
    return buffer.getvalue()
