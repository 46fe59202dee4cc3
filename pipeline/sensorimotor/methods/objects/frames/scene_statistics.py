"""Statistics of neighboring pixels, which classify the scene in a sample of frames."""

import numpy as np

from sensorimotor.methods.objects.frames.clips import subsample_frames

MAX_FRAME_COUNT = 50
MIN_FLAT_FRACTION = 0.6
MIN_SMOOTH_CORRELATION = 0.7
MAX_RENDERED_COLOR_COUNT = 1_000


def is_flat_shaded(frames: np.ndarray) -> bool:
    """Return whether over MIN_FLAT_FRACTION of the pixels in `frames` exactly equal their horizontal neighbor."""
    subsample = subsample_frames(frames, MAX_FRAME_COUNT)
    return bool((subsample[:, :, 1:] == subsample[:, :, :-1]).all(axis=-1).mean() > MIN_FLAT_FRACTION)


def is_smooth(frames: np.ndarray) -> bool:
    """Return whether the brightness of horizontal neighbors in `frames` correlates above MIN_SMOOTH_CORRELATION."""
    brightness = subsample_frames(frames, MAX_FRAME_COUNT).mean(axis=-1)
    return bool(np.square(np.diff(brightness, axis=2)).mean() < 2 * (1 - MIN_SMOOTH_CORRELATION) * brightness.var())


def is_rendered(frames: np.ndarray) -> bool:
    """Return whether `frames` are flat-shaded, and a typical one has at most MAX_RENDERED_COLOR_COUNT colors.

    Video compression also flattens a plain surface, but leaves many colors elsewhere.
    """
    if not is_flat_shaded(frames):
        return False
    subsample = subsample_frames(frames, MAX_FRAME_COUNT)
    color_counts = [len(np.unique(frame @ [1, 256, 256**2])) for frame in subsample]
    return bool(np.median(color_counts) <= MAX_RENDERED_COLOR_COUNT)


def is_photographic(frames: np.ndarray) -> bool:
    """Return whether `frames` are smooth, and are not a flat-shaded rendering."""
    return is_smooth(frames) and not is_rendered(frames)
