"""The identity of a backbone's weights, and their download from Hugging Face."""

import json
from pathlib import Path
from typing import Literal

import xxhash

from sensorimotor.features.backbone.settings import DEFAULT_BACKBONE, NO_BACKBONE
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra
from sensorimotor_actors.settings import Settings

DEFAULT_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
MODEL_FILES = ("config.json", "model.safetensors")
REQUIRED_MODULES = ("transformers", "onnxscript", "onnxruntime")
PATCH_SIZE = 14
OPT_OUT_ADVICE = "To run without a backbone, set method.backbone=none"

Precision = Literal["int8", "float32"]


class BackboneReference(Settings):
    """The exact backbone that embeddings come from. It is part of cache keys and of saved models."""

    name: str
    """A Hugging Face model id, or the absolute path of a directory."""
    revision: str
    """The commit of a model id, or a hash of a directory's files."""
    precision: Precision | None = None
    """The precision of the weights. It is None until the device is known. Features differ slightly with it."""


def resolve_backbone(name: str, base_directory: Path) -> BackboneReference | None:
    """Return the reference for the setting `name`, in which a relative path starts from `base_directory`."""
    if name == NO_BACKBONE:
        return None
    directory = (base_directory / Path(name).expanduser()).resolve()
    if directory.is_dir():
        return BackboneReference(name=str(directory), revision=_hash_model_files(directory))
    if name == DEFAULT_BACKBONE:
        return BackboneReference(name=name, revision=DEFAULT_REVISION)
    return BackboneReference(name=name, revision=_download_model(name, revision=None).name)


def fetch_model_directory(backbone: BackboneReference) -> Path:
    """Return the directory that holds the files of `backbone`. Raise InputError if they are not available."""
    require_backbone_extra()
    directory = Path(backbone.name)
    if not directory.is_absolute():
        directory = _download_model(backbone.name, backbone.revision)
    elif _hash_model_files(directory) != backbone.revision:
        raise InputError(
            f"method.backbone: the files in {directory} differ from those that the model was fitted with. Restore "
            "them, or fit the model again."
        )
    config = json.loads((directory / "config.json").read_text())
    if (config.get("model_type"), config.get("patch_size")) != ("dinov2", PATCH_SIZE):
        raise InputError(
            f"method.backbone: {backbone.name} has the model type {config.get('model_type')!r} and the patch size "
            f"{config.get('patch_size')}, but it must be a `dinov2` with {PATCH_SIZE}, such as {DEFAULT_BACKBONE}"
        )
    return directory


def require_backbone_extra() -> None:
    """Raise InputError unless the libraries that run a backbone are installed."""
    try:
        for module in REQUIRED_MODULES:
            require_extra(module, "vision", "embedding camera frames")
    except InputError as error:
        raise InputError(f"{error}. {OPT_OUT_ADVICE}") from None


def _hash_model_files(directory: Path) -> str:
    """Return a hash of the MODEL_FILES in `directory`."""
    hasher = xxhash.xxh3_128()
    for name in MODEL_FILES:
        if not (directory / name).is_file():
            raise InputError(f"method.backbone: {directory} has no file {name}, which a saved DINOv2 model must have")
        hasher.update((directory / name).read_bytes())
    return hasher.hexdigest()


def _download_model(model_id: str, revision: str | None) -> Path:
    """Return the directory of `model_id` in the Hugging Face cache. Its name is the commit.

    A `revision` that is already cached needs no network. Without one, the latest commit is used.
    """
    require_backbone_extra()
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        if revision is None:
            return Path(hf_hub_download(model_id, MODEL_FILES[0])).parent
        return Path(snapshot_download(model_id, revision=revision, allow_patterns=list(MODEL_FILES), max_workers=1))
    except (OSError, ValueError) as error:
        raise InputError(
            f"method.backbone: {model_id} is not a directory, and could not be downloaded from Hugging Face "
            f"({str(error).strip().splitlines()[0]}). Check the name and the network, or run `hf download {model_id} "
            f"--local-dir DIRECTORY` on another machine and set method.backbone=DIRECTORY. {OPT_OUT_ADVICE}"
        ) from None
