"""Camera scores for the frames that a user passes to a model, in one or many calls."""

from collections import deque

import numpy as np

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.features.backbone.embedder import embed_frames
from sensorimotor.features.backbone.embeddings import MIN_FRAME_SIDE
from sensorimotor.methods.monitor.camera.detector import AVERAGED_FRAME_COUNT, FrameDistances
from sensorimotor.methods.monitor.camera.model import CameraModel
from sensorimotor_actors.episodes import Spec


class CameraStream:
    """Scores the consecutive frames of one episode of `spec` with `model`."""

    def __init__(self, model: CameraModel, spec: Spec) -> None:
        self._model = model
        self._spec = spec
        self._histories = {
            camera: deque[FrameDistances](maxlen=AVERAGED_FRAME_COUNT * int(detector.stride))
            for camera, detector in model.detectors.items()
        }

    def score_observations(self, observations: Observation) -> np.ndarray:
        """Return the (steps, senses) surprise of the next `observations`, with NaN where no frame was checked.

        A frame that is too small to embed, such as one from the `steps` table, is not checked.
        """
        images_by_sense = user_inputs.parse_original_images(self._spec, observations)
        step_count = len(next(iter(images_by_sense.values())))
        surprise = np.full((step_count, len(self._spec.senses)), np.nan, np.float32)
        for index, sense in enumerate(self._spec.senses):
            for step, image in enumerate(images_by_sense[sense.name] if sense.name in self._histories else []):
                if image is not None and min(image.shape[:2]) >= MIN_FRAME_SIDE:
                    surprise[step, index] = self._score_frame(sense.name, image)
        return surprise

    def _score_frame(self, camera: str, image: np.ndarray) -> float:
        detector = self._model.detectors[camera]
        history = self._histories[camera]
        history.append(detector.compute_distances(embed_frames(self._model.backbone, [image], detector.grid_shape)))
        scores = detector.score_frames(FrameDistances.concatenate(history), np.zeros(len(history), int), stride=1)
        return float(scores.surprise[-1])
