"""Five statistics of a frame that need no network, and that change with darkness, coloured light and defocus."""

import torch
from torch import Tensor

IMAGE_STATISTIC_NAMES = ("log brightness", "log contrast", "log sharpness", "log red ratio", "log blue ratio")
QUANTIZATION_STEP = 1 / 255
"""It is added to each statistic before the logarithm, so that a black frame has finite ones."""


def compute_image_statistics(frames: Tensor) -> Tensor:
    """Return the (rows, 5) statistics, named by `IMAGE_STATISTIC_NAMES`, of uint8 `frames` (rows, height, width, 3).

    Contrast is the mean absolute deviation of the grey image. Sharpness is its mean absolute second difference,
    relative to the contrast. The colour ratios are relative to the brightness.
    """
    pixels = frames.float() / 255
    grey = pixels.mean(-1)
    channel_means = pixels.mean((1, 2))
    brightness = channel_means.mean(-1)
    contrast = (grey - brightness[:, None, None]).abs().mean((1, 2))
    vertical_curvature = grey[:, 2:] + grey[:, :-2] - 2 * grey[:, 1:-1]
    horizontal_curvature = grey[:, :, 2:] + grey[:, :, :-2] - 2 * grey[:, :, 1:-1]
    curvature = vertical_curvature.abs().mean((1, 2)) + horizontal_curvature.abs().mean((1, 2))
    magnitudes = torch.stack([brightness, contrast, curvature, channel_means[:, 0], channel_means[:, 2]])
    log_brightness, log_contrast, log_curvature, log_red, log_blue = (magnitudes + QUANTIZATION_STEP).log()
    ratios = [log_curvature - log_contrast, log_red - log_brightness, log_blue - log_brightness]
    return torch.stack([log_brightness, log_contrast, *ratios], -1)
