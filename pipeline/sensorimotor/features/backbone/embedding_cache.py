"""The store's cache of each frame's embeddings, which lets methods and runs share them."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xxhash

from sensorimotor.features.backbone.embedder import EMBEDDING_VERSION, embed_frames
from sensorimotor.features.backbone.embeddings import FrameEmbeddings, GridShape
from sensorimotor.features.backbone.reference import BackboneReference
from sensorimotor.store.files import CorruptFileError, StoragePath


@dataclass(frozen=True)
class EmbeddingCache:
    """The embeddings that `backbone` has computed, under `cache_directory`, by a hash of each frame's pixels."""

    cache_directory: StoragePath
    backbone: BackboneReference

    def embed_frames(self, frames: Sequence[np.ndarray], grid_shape: GridShape, device: str) -> FrameEmbeddings:
        """Return the embeddings of `frames` on `grid_shape`. Those that are not cached are computed and added."""
        key_parts = (EMBEDDING_VERSION, self.backbone.revision, self.backbone.precision, *grid_shape)
        directory = self.cache_directory / "-".join(map(str, ["embeddings", *key_parts]))
        cached_files = directory.list_data_files()
        keys = [xxhash.xxh3_128_hexdigest(frame.tobytes()) for frame in frames]
        embeddings_by_key = {}
        for key in cached_files.keys() & keys:
            with suppress(CorruptFileError), np.load(io.BytesIO(directory.read_data_file(cached_files[key]))) as arrays:
                embeddings_by_key[key] = FrameEmbeddings.from_arrays(arrays)

        pending_frames = {key: frame for key, frame in zip(keys, frames, strict=True) if key not in embeddings_by_key}
        if pending_frames:
            new_embeddings = embed_frames(self.backbone, list(pending_frames.values()), grid_shape, device)
            for index, key in enumerate(pending_frames):
                embeddings_by_key[key] = new_embeddings.select_frames(slice(index, index + 1))
                directory.write_data_file(key, "npz", serialize_arrays(embeddings_by_key[key].to_arrays()))
        return FrameEmbeddings.concatenate([embeddings_by_key[key] for key in keys])


def serialize_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of an uncompressed npz archive of `arrays`."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
