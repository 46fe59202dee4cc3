"""The public interface of a trained PGA. It takes and returns numpy arrays in the source's units, and needs no Ray."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.archive import deserialize_archive
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.methods.monitor.camera.model import CameraModel
from sensorimotor.methods.monitor.migration.released_scorer import is_released_monitor, load_released_monitor
from sensorimotor.methods.monitor.results import CrossValidatedScores, ScoredEpisode, ScoringModel, list_span_slices
from sensorimotor.methods.monitor.step_scorer import BlockScores, StepScorer
from sensorimotor.methods.monitor.streaming import StreamingDetector
from sensorimotor.methods.monitor.trained import FORMAT_KEY, TrainedMonitor, WorldModelFeatures
from sensorimotor.methods.pga import serialization
from sensorimotor.methods.pga.inference.annotations import Annotations
from sensorimotor.methods.pga.inference.export import export_pga
from sensorimotor.methods.pga.inference.frame_errors import PredictionErrorStream
from sensorimotor.methods.pga.inference.network_runner import InferenceResult, NetworkRunner
from sensorimotor.methods.pga.inference.policy import Policy
from sensorimotor.methods.pga.migration import ConceptCenters
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.planning.goal_planner import GoalPlanner
from sensorimotor.methods.pga.planning.planner import CostFunction, CostPlanner
from sensorimotor.store.user_code import UserCode
from sensorimotor_actors.atomic_files import write_atomically
from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.errors import InputError


class TrainedPga:
    """A trained world model with its anomaly detector and its segmenter. `Run.model()` returns one.

    Attributes:
        spec: the observations and the action that the model takes.
    """

    def __init__(self, network: Pga, readout: TrainedMonitor | ConceptCenters) -> None:
        self.network = network.eval()
        self.spec = network.spec
        self.readout = readout
        self.runner = NetworkRunner(network)
        self._monitor = readout if isinstance(readout, TrainedMonitor) else None

    @property
    def action_numbers(self) -> np.ndarray:
        """The integer by which each discrete action is passed and returned."""
        return user_inputs.get_action_numbers(self.spec.action)

    def encode(self, observations: Observation, actions: Any = None) -> Annotations:
        """Return the annotations of one episode, in which `actions[t]` is taken after `observations[t]`."""
        if self._monitor:
            return self.annotate_episodes(self._monitor.parse_episode(observations, actions))
        return self.annotate_episodes(user_inputs.parse_episode(self.spec, observations, actions))

    def imagine(self, observations: Observation, actions: Any, plan: Any) -> Columns:
        """Return, by name, the (len(plan), ...) observations that are predicted after each action in `plan`.

        `plan` starts at the last of `observations`, and `actions` are those taken between them. An action for the last
        observation is ignored. For a model without actions, `actions` is None, and only the length of `plan` matters.
        """
        if not len(plan):
            raise InputError("plan is empty. Pass at least one action.")
        _, presence_mask = user_inputs.parse_observations(self.spec, observations)
        if actions is not None:
            actions = [*list(actions)[: len(presence_mask) - 1], plan[0]]
        history = user_inputs.parse_episode(self.spec, observations, actions)
        state, _ = self.runner.advance_state(
            None,
            [values[:, None] for values in history.observations],
            history.presence_mask[:, None],
            history.get_previous_actions()[:, None],
        )
        planned_actions = user_inputs.parse_actions(self.spec.action, plan)
        predictions = self.runner.predict_observations(state, planned_actions[:, None])
        return {sense.name: values[:, 0] for sense, values in zip(self.spec.senses, predictions, strict=True)}

    def policy(self, goal: Observation = None, cost: CostFunction | None = None, horizon: int | None = None) -> Policy:
        """Return a controller, which by default imitates the training actions.

        With `goal`, it moves to where that observation was recorded, and stops. With `cost(observations, actions)`, it
        minimizes the predicted cost. Both plan `horizon` steps ahead.
        """
        if goal is not None and cost:
            raise InputError("Pass either goal or cost, not both.")
        if cost:
            return CostPlanner(self.runner, cost, horizon)
        if goal is not None:
            return GoalPlanner(self.runner, user_inputs.wrap_as_sequence(self.spec, goal), horizon)
        return Policy(self.runner)

    def monitor(self, false_alarm_rate: float | None = None) -> StreamingDetector:
        """Return a callable that scores one step at a time. The default `false_alarm_rate` is that of the run."""
        monitor = self._require_monitor().with_false_alarm_rate(false_alarm_rate)
        frame_errors = PredictionErrorStream(self.runner) if monitor.scorer.uses_frame_errors else None
        return StreamingDetector(monitor.scorer, monitor.threshold, monitor.cameras, frame_errors)

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`, which `TrainedPga.load` reads."""
        data = serialization.serialize_network(self.network, self.readout.to_dict(), include_directory=False)
        write_atomically(path, data)

    @classmethod
    def load(cls, path: str | Path, encoder: str | None = None) -> Self:
        """Return the model in the file `path`. The file itself never causes code to be imported.

        A model that was trained with `method.encoder` needs that `module:factory` as `encoder`. The module is imported
        from the working directory or from `sys.path`.
        """
        try:
            saved_network = serialization.read_saved_network(Path(path).read_bytes())
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if saved_network.settings.encoder and not encoder:
            raise InputError(
                f"{path} was trained with a custom encoder, and a model file never imports code. If you trust that "
                f"code, call TrainedPga.load(path, encoder={saved_network.settings.encoder!r})."
            )
        if encoder and not saved_network.settings.encoder:
            raise InputError(f"{path} was trained with the built-in encoders. Remove encoder={encoder!r}.")
        code = UserCode(reference=encoder, setting_name="encoder", directory=str(Path.cwd())) if encoder else None
        return cls(serialization.restore_network(saved_network, Pga, code), _load_readout(saved_network))

    def export(self, path: str | Path) -> None:
        """Write one step of the policy and of the anomaly score to `path`, as an ONNX file."""
        write_atomically(path, self.to_onnx())

    def annotate_episodes(self, batch: EpisodeBatch, result: InferenceResult | None = None) -> Annotations:
        """Return the annotations of the rows in the spans of `batch`. `result` is the network's output, if known."""
        result = result or self.runner.encode_episodes(batch)
        if isinstance(self.readout, ConceptCenters):
            concepts = self.readout.assign_concepts(result.z + result.s)
            return Annotations(result.z, result.s, result.energy, result.predicted_action, concepts, alarm=None)
        scores = self.readout.annotate_episodes(batch, get_world_model_features(result))
        return Annotations(result.z, result.s, scores.surprise, result.predicted_action, scores.concept, scores.alarm)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the model in `data`, the `model` file of a run's stage, and import that run's encoder, if any."""
        saved_network = serialization.read_saved_network(data)
        network = serialization.restore_network(saved_network, Pga, saved_network.encoder_code)
        return cls(network, _load_readout(saved_network))

    # The remaining members implement the `ScoringModel` protocol, which documents them.

    @property
    def scorer(self) -> StepScorer | None:
        return self._monitor.scorer if self._monitor else None

    @property
    def cameras(self) -> CameraModel | None:
        return self._monitor.cameras if self._monitor else None

    @property
    def false_alarm_rate(self) -> float | None:
        return self._monitor.false_alarm_rate if self._monitor else None

    @property
    def concept_descriptions(self) -> Sequence[str] | None:
        return self._monitor.concept_descriptions if self._monitor else None

    def list_distinctive_signals(self, concept: int) -> list[int]:
        return self._monitor.list_distinctive_signals(concept) if self._monitor else []

    def score_steps(self, batch: EpisodeBatch) -> BlockScores:
        monitor = self._require_monitor()
        if not monitor.scorer.uses_frame_errors:
            return monitor.score_steps(batch)
        return monitor.score_steps(batch, get_world_model_features(self.runner.encode_episodes(batch)))

    def score_episodes(
        self, batch: EpisodeBatch, training_scores: Mapping[int, CrossValidatedScores] | None = None
    ) -> list[ScoredEpisode]:
        result = self.runner.encode_episodes(batch)
        span_slices = list_span_slices(batch)
        if self._monitor:
            episodes = self._monitor.score_episodes(batch, training_scores, get_world_model_features(result))
        else:
            annotations = self.annotate_episodes(batch, result)
            episodes = [
                ScoredEpisode({"surprise": annotations.surprise[rows], "concept": annotations.concept[rows]}, [], None)
                for rows in span_slices
            ]
        return [
            replace(episode, columns=self._merge_columns(result, rows, episode.columns))
            for episode, rows in zip(episodes, span_slices, strict=True)
        ]

    def count_far_values(self, batch: EpisodeBatch) -> Counter[str]:
        return self._monitor.count_far_values(batch) if self._monitor else Counter()

    def with_false_alarm_rate(self, false_alarm_rate: float | None) -> Self:
        if false_alarm_rate is None:
            return self
        return type(self)(self.network, self._require_monitor().with_false_alarm_rate(false_alarm_rate))

    def to_bytes(self) -> bytes:
        return serialization.serialize_network(self.network, self.readout.to_dict())

    def to_onnx(self) -> bytes:
        return export_pga(self.network, self.scorer, self._monitor.threshold if self._monitor else None)

    def _merge_columns(self, result: InferenceResult, rows: slice, score_columns: Columns) -> Columns:
        """Return the columns of the `annotations` table for `rows`, in order, from `result` and the monitor's."""
        columns = {"z": result.z[rows], "s": result.s[rows], "surprise": score_columns["surprise"]}
        if self.spec.action.names:
            columns["predicted_action"] = result.predicted_action[rows]
        return columns | score_columns

    def _require_monitor(self) -> TrainedMonitor:
        if self._monitor is None:
            raise InputError("This model is from before release 0.5.0, and has no alarms. Train it again to get them.")
        return self._monitor


def get_world_model_features(result: InferenceResult) -> WorldModelFeatures:
    """Return the parts of `result` that a monitor uses for cameras."""
    return WorldModelFeatures(frame_errors=result.squared_errors, latents=result.z)


def load_pga(data: bytes) -> TrainedPga:
    """Return the PGA in `data`, a stage's `model` file. Unlike a method, this function can be imported lazily."""
    return TrainedPga.from_bytes(data)


def load_scoring_model(data: bytes) -> ScoringModel:
    """Return the monitor or the PGA in `data`, a stage's `model` file."""
    return TrainedMonitor.from_bytes(data) if FORMAT_KEY in deserialize_archive(data) else TrainedPga.from_bytes(data)


def _load_readout(saved_network: serialization.SavedNetwork) -> TrainedMonitor | ConceptCenters:
    """Return the readout of `saved_network`, in the form of the release that fitted it."""
    if ConceptCenters.STORED_KEY in saved_network.readout:
        return ConceptCenters.from_dict(saved_network.readout)
    if is_released_monitor(saved_network.readout):
        return load_released_monitor(saved_network.spec, saved_network.statistics, saved_network.readout)
    return TrainedMonitor.from_dict(saved_network.spec, saved_network.readout)
