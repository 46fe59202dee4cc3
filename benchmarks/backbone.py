"""The speed of embedding frames, beside the stock `transformers` pipeline at the same resolution, on one core.

The two alternate frame by frame, so that both see the same load.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from footage import load_footage
from PIL import Image
from transformers import pipeline

from sensorimotor.features.backbone.embedder import embed_frames
from sensorimotor.features.backbone.embeddings import choose_patch_grid, normalize_features
from sensorimotor.features.backbone.reference import PATCH_SIZE, resolve_backbone
from sensorimotor.features.backbone.settings import DEFAULT_BACKBONE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="A footage set.")
    parser.add_argument("--frames", type=int, default=30)
    options = parser.parse_args()
    torch.set_num_threads(1)
    frames = load_footage(options.directory).frames[: options.frames]
    backbone = resolve_backbone(DEFAULT_BACKBONE, Path.cwd())
    stock_pipeline = pipeline("image-feature-extraction", backbone.name, revision=backbone.revision, device="cpu")
    for grid_shape in (choose_patch_grid(*frames.shape[1:3]), choose_patch_grid(120, 160)):
        size = {"height": grid_shape[0] * PATCH_SIZE, "width": grid_shape[1] * PATCH_SIZE}
        processor_options = {"size": size, "do_center_crop": False}
        measurements = []
        for frame in frames:
            start = time.process_time()
            stock = stock_pipeline(Image.fromarray(frame), image_processor_kwargs=processor_options)
            middle = time.process_time()
            patches = embed_frames(backbone, [frame], grid_shape).patches
            stop = time.process_time()
            stock_features = normalize_features(np.array(stock)[0, 1:]).reshape(patches.shape)
            measurements.append(
                [middle - start, stop - middle, (stock_features * normalize_features(patches)).sum(-1).mean()]
            )
        stock_seconds, seconds, cosine = np.median(measurements, axis=0)
        print(
            f"{grid_shape} patches: stock {1 / stock_seconds:.1f} frames/s, ours {1 / seconds:.1f} frames/s, "
            f"{stock_seconds / seconds:.2f}x, feature cosine {cosine:.3f}"
        )


if __name__ == "__main__":
    main()
