"""The style and the helper functions that all figures use."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
GREY = "#8a8a8a"
STYLE: Any = {
    "text.parse_math": False,  # Labels come from users, so a dollar sign must not start a formula.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, GREY, "#d55e00", "#56b4e9", "#000000"]),
}
ANIMATION_SIZE = (192, 192)


@dataclass(frozen=True)
class ReportFigure:
    """An encoded image, with its caption and its file name in the run's `figures` directory."""

    file_name: str
    caption: str
    data: bytes


def create_subplots(
    row_count: int, column_count: int, width: float, height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its (row_count, column_count) axes. Each subplot is `width` by `height` inches."""
    figure = Figure((column_count * width, row_count * height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def create_wrapped_subplots(
    count: int, width: float, height: float, across: int = 4, **options: Any
) -> tuple[Figure, list[Any]]:
    """Return a figure and a list of `count` axes of `width` by `height` inches, with at most `across` in a row."""
    figure, axes = create_subplots(math.ceil(count / across), min(count, across), width, height, **options)
    for unused_axis in axes.flat[count:]:
        unused_axis.set_axis_off()
    return figure, list(axes.flat[:count])


def render_figure(name: str, caption: str, figure: Figure) -> ReportFigure:
    """Encode `figure` as the PNG file `name`.png."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return ReportFigure(f"{name}.png", caption, buffer.getvalue())


def render_animation(caption: str, frames: list[np.ndarray], milliseconds: int) -> ReportFigure:
    """Encode the uint8 images `frames` as the looping GIF `view.gif`, which shows each for `milliseconds`."""
    images = [Image.fromarray(frame).resize(ANIMATION_SIZE, Image.Resampling.NEAREST) for frame in frames]
    buffer = io.BytesIO()
    images[0].save(buffer, "gif", save_all=True, append_images=images[1:], duration=milliseconds, loop=0)
    return ReportFigure("view.gif", caption, buffer.getvalue())


def tile_images(rows: list[list[np.ndarray]]) -> np.ndarray:
    """Return one RGB image of `rows`, a grid of (height, width, 3) images, with a white border around each."""
    height, width, _ = next(row for row in rows if row)[0].shape
    grid = np.full((len(rows), height + 2, max(map(len, rows)), width + 2, 3), 255, np.uint8)
    for row_index, row in enumerate(rows):
        for column_index, image in enumerate(row):
            grid[row_index, 1:-1, column_index, 1:-1] = image
    return grid.reshape(len(rows) * (height + 2), -1, 3)
