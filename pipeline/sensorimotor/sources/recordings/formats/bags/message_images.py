"""The image messages of ROS and of Foxglove's schemas, as RGB arrays."""

import base64
import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from sensorimotor.sources.recordings import images
from sensorimotor_actors.errors import InputError

RGB_CHANNELS = {
    "rgb8": (3, [0, 1, 2]),
    "rgba8": (4, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "bgra8": (4, [2, 1, 0]),
    "8uc3": (3, [2, 1, 0]),
    "8uc4": (4, [2, 1, 0]),
}
"""The bytes per pixel of each color encoding, and the indices of red, green and blue among them."""
PACKED_LUMA_INDICES = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0, "yuy2": 0}
"""The index of the luma in each pair of bytes. The chroma is discarded, as is the color of a Bayer mosaic."""
PLANAR_ENCODING_PATTERN = re.compile(r"nv(12|21|16|24)|i420|yv12|yuv420p?")
"""These encodings start with a full-resolution luma plane."""
GRAY_ENCODING_PATTERN = re.compile(r"mono8|8uc1|bayer_\w+8")


def find_image_problem(messages: list[Any], type_name: str) -> str:
    """Return why none of the sample `messages` of a topic can be read as an image, or "" if one can."""
    if any(decode_image_message(message, type_name, None) is not None for message in messages):
        return ""
    attribute = "format" if type_name == "CompressedImage" else "encoding"
    encoding = str(getattr(_convert_to_ros(messages[-1]), attribute, "")).lower()
    if re.search("depth|16|32|64", encoding.replace("h264", "").replace("nv16", "")):
        return images.DEPTH_IMAGE_REASON
    return f"its images cannot be decoded (their {attribute} is {encoding!r})"


def decode_image_message(message: Any, type_name: str, size: images.ImageSize) -> np.ndarray | None:
    """Return the image in `message` with shape (*size, 3), or None if it is corrupt or its encoding is unsupported."""
    try:
        message = _convert_to_ros(message)
        if type_name == "Image":
            return _decode_raw_image(message, size)
        if re.search("depth|16|32f", getattr(message, "format", "").lower()):
            return None
        return images.decode_image(message.data.tobytes(), size)
    except AttributeError, InputError, TypeError, ValueError:  # a JSON message can lack any field
        return None


def _convert_to_ros(message: Any) -> Any:
    """Return `message` with the attributes of a ROS image. Foxglove's have the same names, and JSON uses base64."""
    if not isinstance(message, dict):
        return message
    data = message.get("data") or b""
    if isinstance(data, str):
        data = base64.b64decode(data)
    return SimpleNamespace(**message | {"data": np.frombuffer(bytes(data), np.uint8)})


def _decode_raw_image(message: Any, size: images.ImageSize) -> np.ndarray | None:
    encoding = message.encoding.lower()
    row_bytes = message.step
    if encoding in RGB_CHANNELS:
        pixel_bytes = RGB_CHANNELS[encoding][0]
    elif encoding in PACKED_LUMA_INDICES:
        pixel_bytes = 2
    elif GRAY_ENCODING_PATTERN.fullmatch(encoding):
        pixel_bytes = 1
    elif PLANAR_ENCODING_PATTERN.fullmatch(encoding):
        pixel_bytes = 1
        # Some drivers count the chroma planes in `step`, so that `height * step` is the size of the whole image.
        if message.height * message.step >= len(message.data):
            row_bytes = message.width
    else:
        return None
    row_bytes = max(row_bytes, message.width * pixel_bytes)
    if not message.height or not message.width or len(message.data) < message.height * row_bytes:
        return None
    rows = message.data[: message.height * row_bytes].reshape(message.height, row_bytes)
    pixels = rows[:, : message.width * pixel_bytes].reshape(message.height, message.width, pixel_bytes)
    if encoding in RGB_CHANNELS:
        return images.resize_to_rgb(pixels[..., :3], size)[..., RGB_CHANNELS[encoding][1]]
    return images.resize_to_rgb(pixels[..., PACKED_LUMA_INDICES.get(encoding, 0)], size)
