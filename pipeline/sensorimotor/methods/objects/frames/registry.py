"""The frame detectors. To add one, implement `Detector` and add its class to DETECTOR_TYPES."""

from sensorimotor.methods.objects.frames.detector import Detector
from sensorimotor.methods.objects.frames.embeddings.detector import EmbeddingDetector
from sensorimotor.methods.objects.frames.hue_sequences.detector import HueSequenceDetector
from sensorimotor.methods.objects.frames.patterns.detector import PatternDetector
from sensorimotor.methods.objects.frames.sprites.detector import SpriteDetector
from sensorimotor_actors.errors import InputError

DETECTOR_TYPES: list[type[Detector]] = [SpriteDetector, HueSequenceDetector, PatternDetector, EmbeddingDetector]
"""Discovery fits these all, and selects the one whose significant classes have the most evidence."""


def get_detector_type(format_name: str) -> type[Detector]:
    """Return the detector class that saved models identify by `format_name`."""
    for detector_type in DETECTOR_TYPES:
        if detector_type.format_name == format_name:
            return detector_type
    raise InputError(
        f"the model file uses the detector {format_name!r}, which this release lacks. Upgrade sensorimotor."
    )
