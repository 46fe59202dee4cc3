"""All support for PGA model files of earlier releases: format 1 (0.1.0 to 0.4.0) and format 2 (0.5.0).

Each function converts the stored dictionary to that of the next format, and uses no class of the current release.
"""

import json
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch

FORMAT_1_ENTRIES = {"spec", "settings", "weights", "concepts"}
FORMAT_2_ENTRIES = {"version", "spec", "scales", "settings", "weights", "readout"}
FORMAT_2_SETTINGS = {
    *("gamma", "target_every", "latent", "hidden", "vision", "error", "observe", "predict"),
    *("s_input", "s_loss", "s_lambda", "control_modes", "blanking", "hidden_actions", "mirror", "error_clip"),
    *(
        "sense_floor",
        "state_floor",
        "image_weight",
        "vector_weight",
        "feature_weight",
        "control_weight",
        "kl_weight",
        "updates",
    ),
    *("patience", "batch", "micro_batches", "window", "optimiser", "learning_rate"),
}
FORMAT_1_FIRST_LEVEL_PREFIXES = ("encoders.", "decoders.", "update.", "prior.")


@dataclass(frozen=True)
class ConceptCenters:
    """The readout of format 1: (concepts, latent) cluster centers of Z+S. Such a model has no anomaly detector."""

    STORED_KEY: ClassVar[str] = "concepts"
    centers: np.ndarray

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> Self:
        """Return the centers in `stored_fields`, the readout entry of a model file."""
        return cls(stored_fields[cls.STORED_KEY].numpy())

    def to_dict(self) -> dict[str, Any]:
        """Return the readout entry of a model file."""
        return {self.STORED_KEY: torch.tensor(self.centers)}

    def assign_concepts(self, z_plus_s: np.ndarray) -> np.ndarray:
        """Return the (steps,) index of the nearest center to each row of the (steps, latent) `z_plus_s`."""
        return np.square(z_plus_s[:, None] - self.centers).sum(axis=-1).argmin(axis=1)


def migrate_contents(contents: dict[str, Any]) -> dict[str, Any]:
    """Return the `contents` of an archive in format 3 if they are in format 1 or 2, and otherwise unchanged."""
    if "version" not in contents and contents.keys() >= FORMAT_1_ENTRIES:
        contents = _migrate_format_1(contents)
    if contents.keys() >= FORMAT_2_ENTRIES and contents["version"] == 2:
        contents = _migrate_format_2(contents)
    return contents


def _migrate_format_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Return format 2 for format 1, which stores the statistics among the weights and has only the paper's filter."""
    settings = json.loads(contents["settings"])
    weights = {}
    buffers = {}
    for path, tensor in contents["weights"].items():
        if path.startswith("units."):
            buffers[path.removeprefix("units.")] = tensor.tolist()
        elif path.startswith(FORMAT_1_FIRST_LEVEL_PREFIXES):
            weights[f"first.{path}"] = tensor
        else:
            weights[path] = tensor
    if not settings.get("s_to_control", True):
        # This action network has no input for S, which is equivalent to zero weights for it.
        z_weights = weights["control.layers.0.weight"]
        weights["control.layers.0.weight"] = torch.cat([z_weights, torch.zeros_like(z_weights)], 1)
    settings = {name: value for name, value in settings.items() if name in FORMAT_2_SETTINGS}
    return {
        "version": 2,
        "spec": contents["spec"],
        "scales": json.dumps(_convert_format_1_statistics(json.loads(contents["spec"]), buffers)),
        "settings": json.dumps(settings | {"error": "senses"}),
        "weights": weights,
        "readout": {ConceptCenters.STORED_KEY: contents["concepts"]},
    }


def _convert_format_1_statistics(spec: dict[str, Any], buffers: dict[str, Any]) -> dict[str, Any]:
    """Return the statistics in format 1's normalization `buffers`. They have no ranges, and the rest action is 0."""
    statistics: dict[str, Any] = {"senses": {}}
    for index, sense in enumerate(spec["senses"]):
        if sense["kind"] != "image":
            mean, std = buffers[f"scale{index}"]
            statistics["senses"][sense["name"]] = {"mean": mean, "deviation": std}
    action_size = len(buffers["action_mean"])
    if action_size:
        statistics["action"] = {"mean": buffers["action_mean"], "deviation": [1] * action_size}
        statistics["whitening"] = buffers["whiten"]
        statistics["rest"] = [0] * action_size
    return statistics


def _migrate_format_2(contents: dict[str, Any]) -> dict[str, Any]:
    """Return format 3 for format 2, which has no format name and no user's encoder."""
    return {
        "format": "sensorimotor.pga",
        "version": 3,
        "spec": contents["spec"],
        "statistics": contents["scales"],
        "settings": contents["settings"],
        "weights": contents["weights"],
        "encoder": None,
        "readout": contents["readout"],
    }
