"""The protocol that every frame detector implements. `registry` lists the implementations."""

from typing import ClassVar, Protocol, Self

import numpy as np

from sensorimotor.methods.objects.archive import Arrays
from sensorimotor.methods.objects.frames.clips import Clip, FrameDataset, PixelGrid


class Detector(Protocol):
    """Proposes object classes for one type of scene, and locates their instances.

    A detector only proposes. Discovery tests every class for significance, and drops those that fail. Instances
    must be picklable, because they are sent to workers.
    """

    format_name: ClassVar[str]
    """The name that identifies this detector in saved models. It must never change."""
    uses_embeddings: ClassVar[bool]
    """If true, the detector is given only the frames that the backbone has embedded, with `Clip.embeddings`."""

    @classmethod
    def fit(cls, dataset: FrameDataset, sample: np.ndarray) -> Self | None:
        """Return a detector fitted to `dataset`, or None if it does not apply to the scene or proposes no class.

        `sample`, of shape (frames, height, width, 3), has evenly spaced frames of `dataset`.
        """

    @property
    def class_count(self) -> int:
        """The number of proposed classes."""

    def detect(self, clip: Clip) -> np.ndarray:
        """Return the instances in the frames of `clip` as a box array; see `clips.STEP`."""

    def compute_outcomes(self, clip: Clip, step: int, positions: PixelGrid) -> np.ndarray:
        """Return a small non-negative integer state for each of `positions` in the frame `step` of `clip`.

        These are the outcomes of saccades in the significance test.
        """

    def to_arrays(self) -> Arrays:
        """Return the fitted parameters, under literal keys that are part of the saved format."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the detector that `to_arrays` saved as `arrays`."""
