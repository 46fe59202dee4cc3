"""The sprite detector, which classifies each foreground blob by its nearest pose."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.spatial import KDTree

from sensorimotor.methods.objects.archive import Arrays
from sensorimotor.methods.objects.frames.clips import CLASS_ID, Clip, FrameDataset, PixelGrid
from sensorimotor.methods.objects.frames.scene_statistics import is_rendered
from sensorimotor.methods.objects.frames.sprites.background import BackgroundModel, fit_background
from sensorimotor.methods.objects.frames.sprites.poses import compute_features, fit_poses, match_poses


@dataclass(frozen=True)
class SpriteDetector:
    """A `Detector` for flat-shaded scenes with a small exact palette and a static layout."""

    format_name: ClassVar[str] = "sprites"
    uses_embeddings: ClassVar[bool] = False

    background: BackgroundModel
    pose_features: np.ndarray  # (poses, 14)
    pose_classes: np.ndarray  # (poses,)

    @classmethod
    def fit(cls, dataset: FrameDataset, sample: np.ndarray) -> Self | None:
        """Fit the background to the frames `sample`, and the poses to all of `dataset`."""
        background = fit_background(sample) if is_rendered(sample) else None
        if background is None:
            return None
        poses = fit_poses(dataset, background)
        return None if poses is None else cls(background, *poses)

    @property
    def class_count(self) -> int:
        return int(self.pose_classes.max()) + 1

    def detect(self, clip: Clip) -> np.ndarray:
        """Return the box array of `clip`. A blob gets the class of its nearest pose, if it matches that pose."""
        blobs = self.background.extract_blobs(clip.frames)
        boxes = blobs.to_boxes()
        features = compute_features(blobs)
        _, nearest_poses = KDTree(self.pose_features).query(features)
        boxes[:, CLASS_ID] = self.pose_classes[nearest_poses]
        return boxes[match_poses(features, self.pose_features[nearest_poses])]

    def compute_outcomes(self, clip: Clip, step: int, positions: PixelGrid) -> np.ndarray:
        """Return the palette index of each pixel at `positions`."""
        return self.background.quantize_pixels(clip.frames[step][positions])

    def to_arrays(self) -> Arrays:
        return {
            "palette": self.background.palette,
            "reference_codes": self.background.reference_codes,
            "is_area_color": self.background.is_area_color,
            "is_tint": self.background.is_tint,
            "color_links": self.background.color_links,
            "pose_features": self.pose_features,
            "pose_classes": self.pose_classes,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        background = BackgroundModel(
            palette=arrays["palette"],
            reference_codes=arrays["reference_codes"],
            is_area_color=arrays["is_area_color"],
            is_tint=arrays["is_tint"],
            color_links=arrays["color_links"],
        )
        return cls(background, pose_features=arrays["pose_features"], pose_classes=arrays["pose_classes"])
