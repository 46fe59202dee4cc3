"""The backbone's reference, its errors, and the cache of embeddings. No test here runs a network."""

import json
from unittest import mock

import numpy as np
import pytest

from sensorimotor.features.backbone import embedding_cache
from sensorimotor.features.backbone.embedding_cache import EmbeddingCache
from sensorimotor.features.backbone.embeddings import FrameEmbeddings, choose_patch_grid
from sensorimotor.features.backbone.reference import BackboneReference, fetch_model_directory, resolve_backbone
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError


def write_model_files(directory, model_type="dinov2", weights=b"weights"):
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps({"model_type": model_type, "patch_size": 14}))
    (directory / "model.safetensors").write_bytes(weights)


def test_default_backbone_is_pinned_without_the_network(tmp_path):
    with mock.patch("huggingface_hub.hf_hub_download", side_effect=AssertionError):
        assert len(resolve_backbone("facebook/dinov2-small", tmp_path).revision) == 40
    assert resolve_backbone("none", tmp_path) is None


def test_changed_weights_in_a_directory_change_the_revision_and_are_refused(tmp_path):
    write_model_files(tmp_path / "dino")
    backbone = resolve_backbone("dino", tmp_path)
    assert fetch_model_directory(backbone) == tmp_path / "dino"
    write_model_files(tmp_path / "dino", weights=b"other weights")
    assert resolve_backbone("dino", tmp_path).revision != backbone.revision
    with pytest.raises(InputError, match="differ from those that the model was fitted with"):
        fetch_model_directory(backbone)


def test_directory_without_a_dinov2_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no file config\.json"):
        resolve_backbone(str(tmp_path), tmp_path)
    write_model_files(tmp_path, model_type="resnet")
    with pytest.raises(InputError, match="has the model type 'resnet'"):
        fetch_model_directory(resolve_backbone(str(tmp_path), tmp_path))


def test_missing_network_and_missing_extra_say_what_to_do(tmp_path):
    backbone = resolve_backbone("facebook/dinov2-small", tmp_path)
    with (
        mock.patch("huggingface_hub.snapshot_download", side_effect=OSError("no route")),
        pytest.raises(InputError, match=r"no route.*hf download.*method\.backbone=none"),
    ):
        fetch_model_directory(backbone)
    with (
        mock.patch("importlib.util.find_spec", return_value=None),
        pytest.raises(InputError, match=r"sensorimotor\[vision\].*method\.backbone=none"),
    ):
        fetch_model_directory(backbone)


@pytest.mark.parametrize(
    ("size", "expected"), [((120, 160), (12, 16)), ((240, 320), (16, 22)), ((1080, 1920), (14, 25))]
)
def test_patch_grid_is_bounded_and_keeps_the_aspect_ratio(size, expected):
    assert choose_patch_grid(*size) == expected


def test_cache_embeds_each_distinct_frame_once_for_each_revision(tmp_path):
    embedded_values = []

    def embed_frames(backbone, frames, grid_shape, device):
        values = np.array([frame[0, 0, 0] for frame in frames])
        embedded_values.extend(values.tolist())
        return FrameEmbeddings(values[:, None, None, None], values[:, None, None], values[:, None])

    def embed_values(revision, values):
        cache = EmbeddingCache(StoragePath.from_uri(str(tmp_path)), BackboneReference(name="a", revision=revision))
        frames = [np.full((14, 14, 3), value, np.uint8) for value in values]
        return cache.embed_frames(frames, (1, 1), "cpu").texture[:, 0].tolist()

    with mock.patch.object(embedding_cache, "embed_frames", embed_frames):
        assert embed_values("first", [1, 2, 1]) == [1, 2, 1]
        assert embed_values("first", [3, 2]) == [3, 2]
        assert embed_values("second", [2]) == [2]
    assert embedded_values == [1, 2, 3, 2]
