"""Embedding of frames: with int8 weights in onnxruntime on a CPU, or with float32 weights in torch."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sensorimotor.features.backbone.embeddings import FrameEmbeddings, GridShape, quantize_features
from sensorimotor.features.backbone.reference import (
    PATCH_SIZE,
    BackboneReference,
    fetch_model_directory,
    require_backbone_extra,
)

EMBEDDING_VERSION = 1
"""It must be incremented whenever the same backbone would give other embeddings. It is part of every cache key."""
FLOAT_BATCH_SIZE = 32

NetworkFunction = Callable[[np.ndarray], Sequence[np.ndarray]]
"""Returns the outputs of `EmbeddingNetwork` for a batch of resized frames."""


def resize_frame(frame: np.ndarray, grid_shape: GridShape) -> np.ndarray:
    """Return the uint8 `frame` (height, width, 3) at the size at which the backbone sees `grid_shape` patches."""
    size = (grid_shape[1] * PATCH_SIZE, grid_shape[0] * PATCH_SIZE)
    return np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC))


def embed_frames(
    backbone: BackboneReference, frames: np.ndarray | Sequence[np.ndarray], grid_shape: GridShape, device: str = "cpu"
) -> FrameEmbeddings:
    """Return the embeddings of `frames`, each (height, width, 3) uint8. An int8 `backbone` ignores `device`."""
    if backbone.precision == "float32":
        run_network = _load_float_network(backbone, device)
        batch_size = FLOAT_BATCH_SIZE
    else:
        run_network = _load_quantized_network(backbone, grid_shape)
        batch_size = 1  # Activations are quantized over a whole batch, so other frames would change a frame's result.
    parts = []
    for start in range(0, len(frames), batch_size):
        batch = np.stack([resize_frame(frame, grid_shape) for frame in frames[start : start + batch_size]])
        features, attention, texture = run_network(batch)
        patches = quantize_features(features).reshape(len(batch), *grid_shape, -1)
        parts.append(FrameEmbeddings(patches, attention.reshape(len(batch), *grid_shape), texture))
    return FrameEmbeddings.concatenate(parts)


@functools.lru_cache(maxsize=1)
def _load_float_network(backbone: BackboneReference, device: str) -> NetworkFunction:
    model_directory = fetch_model_directory(backbone)
    from sensorimotor.features.backbone.network import EmbeddingNetwork

    return EmbeddingNetwork(model_directory).to(device).run_on_arrays


@functools.lru_cache(maxsize=4)
def _load_quantized_network(backbone: BackboneReference, grid_shape: GridShape) -> NetworkFunction:
    path = _prepare_quantized_model(backbone)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # With a fixed size, the position embeddings are interpolated once, not for every frame.
    options.add_free_dimension_override_by_name("height", grid_shape[0] * PATCH_SIZE)
    options.add_free_dimension_override_by_name("width", grid_shape[1] * PATCH_SIZE)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda frames: session.run(None, {"frames": frames})


def _prepare_quantized_model(backbone: BackboneReference) -> Path:
    """Return the path of the int8 ONNX model of `backbone`. The first call on a machine converts and caches it."""
    require_backbone_extra()
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("sensorimotor", "backbones") / f"{backbone.revision}-{EMBEDDING_VERSION}.onnx"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            model_directory = fetch_model_directory(backbone)
            from sensorimotor.features.backbone.network import export_quantized_network

            temporary_path = path.with_suffix(".tmp")
            export_quantized_network(model_directory, temporary_path)
            temporary_path.replace(path)
    return path
