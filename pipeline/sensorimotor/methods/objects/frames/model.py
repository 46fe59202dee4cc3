"""The model that discovery fits to frames, and its saved format.

Format version 2 is a compressed npz archive with these entries. Only the literal keys in `to_bytes`,
`encode_statistics` and the detectors' `to_arrays` define it, so Python names can change.

    frame_model     JSON: version, frame_shape, detector (its `format_name`, or null), verdict, parameters,
                    objects (`encode_statistics` records with `controlled` and `share`) and, if the detector uses
                    embeddings, backbone
    class_labels    (detector classes,) object indices, or -1
    pictures/N      (height, width, 3): the picture of object N
    detector/*      the detector's `to_arrays`
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sensorimotor.features.backbone.embedder import embed_frames
from sensorimotor.features.backbone.embeddings import FrameEmbeddings, choose_patch_grid
from sensorimotor.features.backbone.reference import BackboneReference
from sensorimotor.methods.objects.archive import (
    Arrays,
    add_prefix,
    check_format_version,
    encode_npz,
    select_prefix,
    translate_schema_errors,
)
from sensorimotor.methods.objects.evidence import DiscoveredObject, Verdict, decode_statistics, encode_statistics
from sensorimotor.methods.objects.frames.clips import CLASS_ID, STEP, Clip, split_clip
from sensorimotor.methods.objects.frames.detector import Detector
from sensorimotor.methods.objects.frames.migration import migrate_arrays
from sensorimotor.methods.objects.frames.registry import get_detector_type
from sensorimotor_actors.errors import InputError

FORMAT_VERSION = 2
HEADER_KEY = "frame_model"
"""The key of the JSON header. A vector model has no entry with this key."""
BOX_COLUMNS = ("step", "object", "x", "y", "width", "height")


@dataclass(frozen=True)
class ObjectClass(DiscoveredObject):
    """An object class in frames.

    `states` are the indices of its linked saccades, and `copies` is its mean instance count in the frames that show it.
    """

    picture: np.ndarray  # (height, width, 3): a representative instance
    controlled: float  # the fraction of the variance of its motion that the agent's actions explain
    share: float  # the fraction of frames that show it

    @classmethod
    def from_statistics(
        cls, statistics: DiscoveredObject, picture: np.ndarray, controlled: float, share: float
    ) -> Self:
        """Return `statistics` extended with the fields that are specific to frames."""
        return cls(**vars(statistics), picture=picture, controlled=controlled, share=share)

    def to_record(self) -> dict[str, Any]:
        """Return the JSON record of every field except `picture`."""
        return encode_statistics(self) | {"controlled": self.controlled, "share": self.share}


@dataclass(frozen=True)
class FrameModel:
    """The significant object classes in a set of frames, and the detector that locates their instances."""

    frame_shape: tuple[int, ...]  # height, width and 3
    detector: Detector | None
    class_labels: np.ndarray  # (detector classes,): the index into `objects`, or -1 if the class is not significant
    objects: list[ObjectClass]
    verdict: Verdict
    parameters: Mapping[str, Any]  # the keyword arguments of ObjectDiscovery
    backbone: BackboneReference | None = None  # the source of the detector's embeddings, if it uses any

    def detect_boxes(self, frames: np.ndarray, embeddings: FrameEmbeddings | None = None) -> np.ndarray:
        """Return the instances in `frames` (frames, height, width, 3) as an (instances, 6) array of BOX_COLUMNS.

        If the model has a backbone, the frames' `embeddings` are computed unless they are given.
        """
        if frames.shape[1:] != self.frame_shape:
            raise InputError(
                f"this model was fitted on frames of shape {self.frame_shape}, but these have shape "
                f"{frames.shape[1:]}. Resize them, or fit a new model."
            )
        box_arrays = [np.zeros((0, len(BOX_COLUMNS)), int)]
        if self.detector is not None:
            for clip in split_clip(Clip.from_frames(frames)._replace(embeddings=embeddings)):
                if self.backbone and embeddings is None:
                    grid_shape = choose_patch_grid(*self.frame_shape[:2])
                    clip = clip._replace(embeddings=embed_frames(self.backbone, clip.frames, grid_shape))
                boxes = self.detector.detect(clip)
                boxes[:, STEP] += clip.start_row
                boxes[:, CLASS_ID] = self.class_labels[boxes[:, CLASS_ID]]
                box_arrays.append(boxes[boxes[:, CLASS_ID] >= 0])
        return np.concatenate(box_arrays)

    def detect(self, frames: np.ndarray, embeddings: FrameEmbeddings | None = None) -> pa.Table:
        """Return the result of `detect_boxes` as a table."""
        return pa.table(list(self.detect_boxes(frames, embeddings).T), BOX_COLUMNS)

    def to_bytes(self) -> bytes:
        """Return the model in the saved format."""
        header = {
            "version": FORMAT_VERSION,
            "frame_shape": self.frame_shape,
            "detector": self.detector.format_name if self.detector else None,
            "verdict": self.verdict,
            "parameters": self.parameters,
            "objects": [object_class.to_record() for object_class in self.objects],
        }
        if self.backbone:
            header["backbone"] = self.backbone.model_dump()
        entries = {HEADER_KEY: json.dumps(header), "class_labels": self.class_labels}
        pictures = {f"pictures/{index}": object_class.picture for index, object_class in enumerate(self.objects)}
        detector_arrays = add_prefix(self.detector.to_arrays(), "detector/") if self.detector else {}
        return encode_npz(entries | pictures | detector_arrays, compress=True)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the model that any release saved with the archive entries `arrays`."""
        with translate_schema_errors():
            arrays = migrate_arrays(arrays)
            header = json.loads(str(arrays[HEADER_KEY]))
            check_format_version(header["version"], FORMAT_VERSION)
            detector = None
            if header["detector"] is not None:
                detector = get_detector_type(header["detector"]).from_arrays(select_prefix(arrays, "detector/"))
            objects = [
                ObjectClass.from_statistics(
                    decode_statistics(record), arrays[f"pictures/{index}"], record["controlled"], record["share"]
                )
                for index, record in enumerate(header["objects"])
            ]
            frame_shape = tuple(header["frame_shape"])
            backbone = BackboneReference.model_validate(header["backbone"]) if "backbone" in header else None
            labels = arrays["class_labels"]
            return cls(frame_shape, detector, labels, objects, header["verdict"], header["parameters"], backbone)
