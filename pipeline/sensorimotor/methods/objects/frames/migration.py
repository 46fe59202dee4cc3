"""All support for frame models in older saved formats. `model` defines the current format."""

import json
from typing import Any

import numpy as np

from sensorimotor.methods.objects.archive import Arrays, add_prefix


def migrate_arrays(arrays: Arrays) -> Arrays:
    """Return the archive entries `arrays` in format version 2. Entries of any version but 1 are returned unchanged.

    The header of version 1 is a tree of {"record": class name, "fields": {...}} and {"array": key} nodes.
    """
    header = json.loads(str(arrays["frame_model"]))
    if header["version"] != 1:
        return arrays
    model = _resolve_node(header["model"], arrays)
    entries = {"class_labels": model["numbers"]}
    records = []
    for index, object_fields in enumerate(model["objects"]):
        entries[f"pictures/{index}"] = object_fields.pop("picture")
        records.append(object_fields | {"states": object_fields["states"].tolist()})
    detector_name = None
    if model["detector"] is not None:
        detector_name, detector_arrays = _migrate_detector(model["detector"])
        entries |= add_prefix(detector_arrays, "detector/")
    migrated_header = {
        "version": 2,
        "frame_shape": model["shape"],
        "detector": detector_name,
        "verdict": model["verdict"],
        "parameters": model["parameters"],
        "objects": records,
    }
    return entries | {"frame_model": np.array(json.dumps(migrated_header))}


def _resolve_node(node: Any, arrays: Arrays) -> Any:
    """Return the version 1 `node` with array references resolved, and each record as a dict of "record" and fields."""
    match node:
        case {"array": key}:
            return arrays[key]
        case {"record": class_name, "fields": fields}:
            return {"record": class_name} | {name: _resolve_node(value, arrays) for name, value in fields.items()}
        case list():
            return [_resolve_node(element, arrays) for element in node]
    return node


def _migrate_detector(detector: dict[str, Any]) -> tuple[str, Arrays]:
    """Return the version 2 name and entries of the resolved version 1 record `detector`."""
    match detector["record"]:
        case "Sprites":
            scene = detector["scene"]
            return "sprites", {
                "palette": scene["palette"],
                "reference_codes": scene["scenes"],
                "is_area_color": scene["is_expanse"],
                "is_tint": scene["is_tint"],
                "color_links": scene["are_linked"],
                "pose_features": detector["poses"],
                "pose_classes": detector["kinds"],
            }
        case "Bands":
            return "hue_sequences", {
                "palette": detector["hues"]["palette"],
                "is_background": detector["hues"]["is_backdrop"],
                "sequence_keys": detector["sequences"],
                "band_proportions": detector["proportions"],
            }
        case "Patterns":
            entries = {"template_count": np.array(len(detector["templates"]))}
            for index, template in enumerate(detector["templates"]):
                entries[f"{index}/offsets"] = template["offsets"]
                entries[f"{index}/colors"] = template["colours"]
                entries[f"{index}/null_probabilities"] = template["chances"]
                entries[f"{index}/whitening"] = template["whitening"]
            return "patterns", entries
    raise ValueError(f"its detector {detector['record']!r} is unknown")
