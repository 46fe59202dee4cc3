"""The file format of a trained PGA or behavior cloning policy. `migration.py` reads the earlier formats.

A file is a checksummed archive (`datasets/archive.py`) of a dictionary with these entries:

- `format` and `version`: FORMAT_NAME and FORMAT_VERSION.
- `spec`, `statistics` and `settings`: the `Spec`, `DatasetStatistics` and `ModelSettings` as JSON. The keys are their
  fields' aliases, so a field that is renamed must declare its stored name as its alias.
- `weights`: the tensors, by their paths of STORED_NAMES.
- `encoder`: None, or a user's encoder's `code_hash`, its `directory`, and `fingerprints` of its outputs.
- `readout`: the anomaly detector and the segmenter, in the format of `methods/monitor`.
"""

import json
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.methods.pga.migration import migrate_contents
from sensorimotor.methods.pga.model.network import Network, create_network
from sensorimotor.methods.pga.model.user_encoder import UserEncoder
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.store.user_code import UserCode
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

FORMAT_NAME = "sensorimotor.pga"
FORMAT_VERSION = 3
STORED_NAMES = {
    "action_head": "control",
    "block_projection": "of_block",
    "change_projection": "of_change",
    "coder": "coder",
    "decoders": "decoders",
    "dynamics": "dynamics",
    "encoders": "encoders",
    "feature_extractor": "perception",
    "feature_predictor": "predictor",
    "first_level": "first",
    "grid_projection": "spread",
    "gru": "memory",
    "hidden_layers": "hidden_layers",
    "image_projection": "of_image",
    "input_layer": "input_layer",
    "layers": "layers",
    "linear_model": "linear_model",
    "output_layer": "output_layer",
    "patch_projection": "of_patch",
    "prior_network": "prior",
    "second_level": "second",
    "skip_weight": "keep",
    "state_decoder": "state_decoder",
    "std_head": "std_head",
    "target_network": "target",
    "update_network": "update",
    "user_encoder": "user_encoder",
    "user_module": "user_module",
}
"""The stored name of each attribute that holds weights. The keys follow the code, and the values must not change."""
FINGERPRINT_TOLERANCE = 1e-3
"""The relative difference in a user's encoder's output that is attributed to rounding on another processor."""


@dataclass(frozen=True)
class SavedNetwork:
    """The validated contents of a model file. Reading them imports no user's code."""

    spec: Spec
    statistics: DatasetStatistics
    settings: ModelSettings
    weights: dict[str, Tensor]
    readout: dict[str, Any]
    encoder_code: UserCode | None
    encoder_fingerprints: list[Tensor]


def serialize_network(network: Network, readout: dict[str, Any], include_directory: bool = True) -> bytes:
    """Return the model file for `network` and `readout`, which must consist of tensors and plain values.

    `include_directory` records the directory of a user's encoder, in which the later stages of a run find its code.
    """
    encoder = None
    if network.encoder_code:
        encoder = {
            "code_hash": network.encoder_code.code_hash,
            "directory": network.encoder_code.directory if include_directory else "",
            "fingerprints": _compute_fingerprints(network),
        }
    contents = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "spec": network.spec.model_dump_json(by_alias=True),
        "statistics": network.statistics.model_dump_json(by_alias=True),
        "settings": network.settings.model_dump_json(by_alias=True),
        "weights": {_get_stored_path(path): tensor for path, tensor in network.state_dict().items()},
        "encoder": encoder,
        "readout": readout,
    }
    return serialize_archive(contents)


def deserialize_network[NetworkType: Network](
    data: bytes, network_class: type[NetworkType]
) -> tuple[NetworkType, dict[str, Any]]:
    """Return the network and the readout in `data`, and import the encoder that it names, if any.

    Use it only for the output of a run's stages, whose experiment requested that encoder.
    """
    saved = read_saved_network(data)
    return restore_network(saved, network_class, saved.encoder_code), saved.readout


def read_saved_network(data: bytes) -> SavedNetwork:
    """Return the contents of `data`, a model file of any release, or raise an InputError."""
    contents = deserialize_archive(data)
    try:
        return _parse_contents(migrate_contents(contents))
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(f"This file is not a saved PGA: an entry is missing or invalid ({error}).") from error


def restore_network[NetworkType: Network](
    saved: SavedNetwork, network_class: type[NetworkType], encoder_code: UserCode | None
) -> NetworkType:
    """Return the `saved` network in evaluation mode. `encoder_code` locates its encoder, if it has a user's."""
    network = create_network(network_class, saved.spec, saved.statistics, saved.settings, 0, encoder_code)
    load_weights(network, saved)
    for actual, expected in zip(_compute_fingerprints(network), saved.encoder_fingerprints, strict=True):
        tolerance = FINGERPRINT_TOLERANCE * expected.abs().max().item()
        if actual.shape != expected.shape or not torch.allclose(actual, expected, rtol=0, atol=tolerance):
            raise InputError(
                f"The encoder {encoder_code} computes other features than it did when this model was trained. "
                "Restore its code, or train the model again."
            )
    return network.eval()


def load_weights(network: Network, saved: SavedNetwork) -> None:
    """Copy the `saved` weights to `network`, or raise an InputError if their names or shapes differ."""
    state = network.state_dict()
    expected_shapes = {_get_stored_path(path): tensor.shape for path, tensor in state.items()}
    saved_shapes = {path: tensor.shape for path, tensor in saved.weights.items()}
    mismatches = sorted(path for path, _ in expected_shapes.items() ^ saved_shapes.items())
    if mismatches and network.encoder_code:
        raise InputError(
            f"The saved weights do not fit the encoder {network.encoder_code}: {mismatches[0]} differs. "
            "Restore the code with which the model was trained, or train the model again."
        )
    if mismatches:
        raise InputError(f"This file is not a saved PGA: the weight {mismatches[0]} does not fit its settings.")
    for path in state:  # `state` is reused for its metadata, which modules such as BatchNorm read.
        state[path] = saved.weights[_get_stored_path(path)]
    network.load_state_dict(state)


def _parse_contents(contents: dict[str, Any]) -> SavedNetwork:
    """Return the entries of an archive in the current format as a SavedNetwork."""
    if contents.get("format") != FORMAT_NAME:
        entry_names = ", ".join(map(str, list(contents)[:5]))
        raise InputError(
            f"This file is not a saved PGA: its entries are [{entry_names}]. Use a file from a PGA's model.save."
        )
    if contents["version"] > FORMAT_VERSION:
        raise InputError(
            f"This model has format {contents['version']}, and this release reads formats up to {FORMAT_VERSION}. "
            "Upgrade sensorimotor."
        )
    settings = ModelSettings.model_validate_json(contents["settings"])
    encoder_code = None
    encoder_fingerprints = []
    if settings.encoder:
        encoder = contents["encoder"]
        encoder_fingerprints = encoder["fingerprints"]
        encoder_code = UserCode(
            reference=settings.encoder,
            code_hash=encoder["code_hash"],
            setting_name="method.encoder",
            directory=encoder["directory"],
        )
    return SavedNetwork(
        spec=Spec.model_validate_json(contents["spec"]),
        statistics=DatasetStatistics.model_validate_json(contents["statistics"]),
        settings=settings,
        weights=contents["weights"],
        readout=contents["readout"],
        encoder_code=encoder_code,
        encoder_fingerprints=encoder_fingerprints,
    )


def _get_stored_path(attribute_path: str) -> str:
    """Return the stored form of a `state_dict` key. Indices, torch's names and a user's names are not translated."""
    built_in_path, separator, user_path = attribute_path.partition(".user_module.")
    names = [
        name if name.isdecimal() or name.startswith(("weight", "bias")) else STORED_NAMES[name]
        for name in built_in_path.split(".")
    ]
    if separator:
        names += [STORED_NAMES["user_module"], user_path]
    return ".".join(names)


def _compute_fingerprints(network: Network) -> list[Tensor]:
    return [module.compute_fingerprint() for module in network.modules() if isinstance(module, UserEncoder)]
