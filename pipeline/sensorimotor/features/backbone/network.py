"""The DINOv2 network (Oquab et al.) in torch, and its conversion to an int8 ONNX model for CPUs."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from transformers import Dinov2Model
from transformers.utils import logging as transformers_logging

from sensorimotor.features.backbone.reference import PATCH_SIZE

PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)
TEXTURE_LAYER_COUNT = 3
"""The texture feature is taken after this many layers."""


class EmbeddingNetwork(nn.Module):
    """Computes the fields of `FrameEmbeddings` with the DINOv2 model in `model_directory`."""

    def __init__(self, model_directory: Path) -> None:
        super().__init__()
        transformers_logging.disable_progress_bar()
        self.model = Dinov2Model.from_pretrained(model_directory, use_safetensors=True)
        self.eval()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the patch features, the attention and the texture of uint8 `frames` (frames, height, width, 3).

        Their shapes are (frames, patches, dimensions), (frames, patches) and (frames, dimensions).
        """
        pixels = frames.float() / 255
        pixels = (pixels - pixels.new_tensor(PIXEL_MEAN)) / pixels.new_tensor(PIXEL_STD)
        states = [self.model.embeddings(pixels.permute(0, 3, 1, 2))]
        for layer in self.model.encoder.layer:
            states.append(layer(states[-1]))
        features = self.model.layernorm(states[-1][:, 1:])
        attention = compute_class_attention(self.model.encoder.layer[-1], states[-2])
        texture = states[TEXTURE_LAYER_COUNT][:, 1:].mean(1)
        return features, attention, texture

    @torch.inference_mode()
    def run_on_arrays(self, frames: np.ndarray) -> list[np.ndarray]:
        """Return the outputs of `forward` for `frames`, computed on this module's device."""
        outputs = self(torch.from_numpy(frames).to(self.model.device))
        return [output.cpu().numpy() for output in outputs]


def compute_class_attention(layer: nn.Module, states: Tensor) -> Tensor:
    """Return the (frames, patches) attention of the class token in `layer`, averaged over heads, with a mean of 1.

    `states` (frames, 1 + patches, dimensions) is the layer's input, in which the class token comes first.
    """
    attention: Any = layer.get_submodule("attention")
    states = layer.get_submodule("norm1")(states)
    queries = attention.q_proj(states).unflatten(-1, (-1, attention.head_dim))[:, :1]
    keys = attention.k_proj(states).unflatten(-1, (-1, attention.head_dim))[:, 1:]
    weights = ((queries * keys).sum(-1) * attention.scaling).softmax(1).mean(-1)
    return weights / weights.mean(1, keepdim=True)


def export_quantized_network(model_directory: Path, path: Path) -> None:
    """Write the network to `path` as ONNX with int8 weights. Its input is one frame of any `height` and `width`."""
    example_frame = torch.zeros(1, 12 * PATCH_SIZE, 16 * PATCH_SIZE, 3, dtype=torch.uint8)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                EmbeddingNetwork(model_directory),
                (example_frame,),
                dynamic_shapes=({1: "height", 2: "width"},),
                opset_version=23,
                verbose=False,
            )
            assert program
            model: onnx.ModelProto = program.model_proto
            del model.graph.value_info[:]  # The quantizer transposes weights, and then rejects their old shapes.
            # Without `reduce_range`, products saturate on processors that lack the VNNI instructions.
            quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)
