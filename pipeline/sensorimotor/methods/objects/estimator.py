"""Object discovery on in-memory arrays, as a scikit-learn estimator. A run's model also loads as one."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from sensorimotor.features.backbone.embedder import embed_frames
from sensorimotor.features.backbone.embeddings import MIN_FRAME_SIDE, choose_patch_grid
from sensorimotor.features.backbone.reference import resolve_backbone
from sensorimotor.methods.objects import inputs
from sensorimotor.methods.objects.archive import decode_npz, translate_schema_errors
from sensorimotor.methods.objects.frames import discovery as frame_discovery
from sensorimotor.methods.objects.frames.clips import Clip, EmbeddedDataset, FrameDataset, check_frame_shape
from sensorimotor.methods.objects.frames.embeddings.detector import FITTED_FRAME_COUNT
from sensorimotor.methods.objects.frames.model import HEADER_KEY as FRAME_HEADER_KEY
from sensorimotor.methods.objects.frames.model import FrameModel
from sensorimotor.methods.objects.frames.scene_statistics import is_photographic
from sensorimotor.methods.objects.settings import ObjectsSettings
from sensorimotor.methods.objects.vectors import discovery as vector_discovery
from sensorimotor.methods.objects.vectors import quantization
from sensorimotor.methods.objects.vectors.codebook import build_step_codebooks, finalize_codebooks
from sensorimotor.methods.objects.vectors.model import ObjectModel
from sensorimotor.methods.objects.vectors.tensor import KeyLayout
from sensorimotor_actors.errors import InputError

DEFAULT_SETTINGS = ObjectsSettings()


class ObjectDiscovery(BaseEstimator):
    """Discovers objects: groups of observations between which actions have repeatable outcomes.

    The parameters are the settings of the `objects` method, and `random_state` is its seed. For vector observations,
    use `predict`. For frames, use `detect`. A transition with a missing observation or action is skipped.

    Attributes:
        n_objects_: The number of objects. The background is never counted.
        verdict_: "objects", "nothing" or "too little data". The last means that `objects_` may be incomplete.
        objects_: The states and the evidence of each object, most frequent first. For frames, each also has a
            `picture`, and the degree to which it is `controlled` by the actions.
        background_: For vectors, the states of a static background. It is empty if there is none.
        columns_, action_columns_: For vectors, how each column was quantized, or why it was excluded.
    """

    def __init__(
        self,
        alpha: float = DEFAULT_SETTINGS.alpha,
        min_reliability: float = DEFAULT_SETTINGS.min_reliability,
        n_states: int = DEFAULT_SETTINGS.n_states,
        action_bins: int = DEFAULT_SETTINGS.action_bins,
        random_state: int = 0,
        backbone: str = DEFAULT_SETTINGS.backbone,
        max_frames: int = DEFAULT_SETTINGS.max_frames,
    ) -> None:
        self.alpha = alpha
        self.min_reliability = min_reliability
        self.n_states = n_states
        self.action_bins = action_bins
        self.random_state = random_state
        self.backbone = backbone
        self.max_frames = max_frames

    def fit(self, observations: Any, actions: Any = None, episodes: Any = None) -> Self:
        """Fit the model to `observations`, which are (n, columns) numbers or (n, height, width, 3) uint8 frames.

        `actions[t]` is the label or the vector of the action taken after `observations[t]`, with None or NaN where it
        is missing. Frames need no `actions`. `episodes` has one id per row, and no transition spans two episodes.
        """
        parameters = self.get_params()
        seed = parameters.pop("random_state")
        settings = ObjectsSettings(**parameters)
        if inputs.is_frame_sequence(observations):
            clip = inputs.build_clip(inputs.validate_frames(observations), actions, episodes)
            return self._set_model(_fit_frame_model(clip, settings, seed))
        observations = validate_data(self, observations, ensure_min_samples=2, ensure_all_finite="allow-nan")
        return self._set_model(_fit_vector_model(observations, actions, episodes, settings, seed))

    def detect(self, frames: Any) -> pa.Table:
        """Return one row per instance in `frames`, with the columns step, object, x, y, width and height."""
        check_is_fitted(self)
        if not isinstance(self.model_, FrameModel):
            raise InputError("this model was fitted on vectors, which have no boxes; use predict")
        return self.model_.detect(inputs.validate_frames(frames))

    def fit_predict(self, observations: Any, actions: Any, episodes: Any = None) -> np.ndarray:
        """Call `fit`, and return the result of `predict` on the same `observations`."""
        return self.fit(observations, actions, episodes).predict(observations)

    def predict(self, observations: Any) -> np.ndarray:
        """Return the object index of each row of `observations` (n, columns), or -1 for the background."""
        states = self._encode_observations(observations)
        return self.model_.get_object_labels(states)

    def predict_next(self, observations: Any, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the most probable observation after each of `actions`, as (n, columns), and its probability, as (n,).

        Where the model has no repeatable outcome, it returns the most frequent observation and its relative frequency.
        """
        next_states, probabilities = self._predict_next_states(self._encode_observations(observations), actions)
        return self.model_.states.get_representative_rows()[next_states], probabilities

    def hits(self, observations: Any, actions: Any, episodes: Any = None) -> np.ndarray:
        """Return (n - 1,) values: 1 where the next state is predicted correctly, and 0 where it is not.

        The value is NaN at the end of an episode, and where the action is missing.
        """
        states = self._encode_observations(observations)
        next_states, _ = self._predict_next_states(states, actions)
        is_correct = (next_states[:-1] == states[1:]).astype(float)
        action_rows = inputs.encode_actions(actions, self.model_.action_names, len(states))
        is_correct[self.model_.actions.quantizer.find_missing_rows(action_rows)[:-1]] = np.nan
        episodes = inputs.validate_episodes(episodes, len(states))
        if episodes is not None:
            is_correct[episodes[1:] != episodes[:-1]] = np.nan
        return is_correct

    def score(self, observations: Any, actions: Any, episodes: Any = None) -> float:
        """Return the fraction of the transitions whose next state is predicted correctly."""
        return float(np.nanmean(self.hits(observations, actions, episodes)))

    def to_bytes(self) -> bytes:
        """Return the fitted model as an npz archive, which `from_bytes` loads."""
        check_is_fitted(self)
        return self.model_.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the estimator that any release saved as `data`. Raise InputError for a damaged or foreign file."""
        arrays = decode_npz(data)
        model = FrameModel.from_arrays(arrays) if FRAME_HEADER_KEY in arrays else ObjectModel.from_arrays(arrays)
        with translate_schema_errors():
            return cls(**model.parameters)._set_model(model)

    def _set_model(self, model: ObjectModel | FrameModel) -> Self:
        """Set the fitted attributes from `model`, and return this estimator."""
        self.model_: Any = model
        self.verdict_ = model.verdict
        self.objects_ = model.objects
        if isinstance(model, FrameModel):
            self.n_objects_ = len(model.objects)
            return self
        self.n_objects_ = model.n_objects
        self.background_ = model.background
        self.n_features_in_ = len(model.states.uses)
        self.columns_ = model.states.uses
        self.action_columns_ = model.actions.uses
        return self

    def _predict_next_states(self, states: np.ndarray, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        action_rows = inputs.encode_actions(actions, self.model_.action_names, len(states))
        return self.model_.predict_next_states(states, self.model_.actions(action_rows))

    def _encode_observations(self, observations: Any) -> np.ndarray:
        """Return the state id of each row of `observations`."""
        check_is_fitted(self)
        if isinstance(self.model_, FrameModel):
            raise InputError("this model was fitted on frames, which can show several objects; use detect")
        return self.model_.states(validate_data(self, observations, reset=False, ensure_all_finite="allow-nan"))


def load_estimator(data: bytes) -> ObjectDiscovery:
    """Return the estimator of the model file `data` of an `objects` stage."""
    return ObjectDiscovery.from_bytes(data)


def _fit_frame_model(clip: Clip, settings: ObjectsSettings, seed: int) -> FrameModel:
    """Run discovery on `clip`. If it is photographic, embed as many evenly spaced frames as fitting uses."""
    check_frame_shape(*clip.frames.shape[1:3])
    can_embed = min(clip.frames.shape[1:3]) >= MIN_FRAME_SIDE and is_photographic(clip.frames)
    backbone = resolve_backbone(settings.backbone, Path.cwd()) if can_embed else None
    embedded = None
    if backbone:
        backbone = backbone.model_copy(update={"precision": "int8"})
        stride = math.ceil(len(clip.frames) / min(settings.max_frames, FITTED_FRAME_COUNT))
        subset = clip.select_frames(slice(None, None, stride), start_row=0)
        embeddings = embed_frames(backbone, subset.frames, choose_patch_grid(*clip.frames.shape[1:3]))
        embedded = EmbeddedDataset(FrameDataset.from_clip(subset._replace(embeddings=embeddings)), backbone)
    return frame_discovery.discover_objects(FrameDataset.from_clip(clip), settings, seed, embedded)


def _fit_vector_model(
    observations: np.ndarray, actions: Any, episodes: Any, settings: ObjectsSettings, seed: int
) -> ObjectModel:
    """Quantize `observations` (n, columns) and `actions`, count their transitions, and run the default method."""
    row_count = len(observations)
    action_names = inputs.collect_action_names(actions)
    action_rows = inputs.encode_actions(actions, action_names, row_count)
    episodes = inputs.validate_episodes(episodes, row_count)
    sample_rows = quantization.select_sample_rows(row_count)
    state_quantizer = quantization.fit_observation_quantizer(observations[sample_rows], settings.n_states, seed)
    action_quantizer = quantization.Quantizer()
    if not action_names.size:
        action_quantizer = quantization.fit_action_quantizer(action_rows[sample_rows], settings.action_bins)
    state_codebook, action_codebook = finalize_codebooks(
        *build_step_codebooks(state_quantizer, action_quantizer, observations, action_rows)
    )
    layout = KeyLayout(state_codebook.size, action_codebook.size)
    keys = layout.encode_transitions(state_codebook(observations), action_codebook(action_rows), episodes)
    cells = layout.count_transitions([keys])
    return vector_discovery.discover_objects(
        lambda: [cells], state_codebook, action_codebook, action_names, settings, seed
    )
