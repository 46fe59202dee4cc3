"""The model of the `seek` method, which drives up to an object of a requested class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from sensorimotor.methods.objects.estimator import ObjectDiscovery
from sensorimotor.methods.objects.frames.clips import CLASS_ID, STEP
from sensorimotor.methods.pga.inference.network_runner import load_network_runner
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.planning.cem_planner import CemPlanner
from sensorimotor.methods.seeking import target_tracking
from sensorimotor.methods.seeking.serialization import deserialize_seeker, serialize_seeker
from sensorimotor_actors.atomic_files import write_atomically
from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.errors import InputError

HORIZON = 8
BEARING_WEIGHT = 2.0
ARRIVAL_LOG_DISTANCE = 0.05


@dataclass(frozen=True)
class Seeker:
    """An object detector, `found`, with a PGA that predicts how actions change an object's bearing and distance."""

    found: ObjectDiscovery
    pga_weights: bytes
    near_heights: np.ndarray  # (classes,): each class's box height, in pixels, at which the robot has arrived

    def policy(self, kind: int | Sequence[int]) -> SeekingPolicy:
        """Return a policy that approaches the object class `kind`, which is an index into `found.objects_`.

        For a sequence of classes, the policy controls one robot per class, through its method `select_actions`.
        """
        class_ids = np.atleast_1d(kind)
        class_count = self.found.n_objects_
        if class_ids.dtype.kind not in "iu" or not 0 <= class_ids.min() <= class_ids.max() < class_count:
            raise InputError(f"kind must be an integer from 0 to {class_count - 1}, not {kind!r}")
        return SeekingPolicy(self, class_ids)

    def to_bytes(self) -> bytes:
        """Return the content of the file that `save` writes."""
        return serialize_seeker(self.found.to_bytes(), self.pga_weights, self.near_heights)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the model in the file content `data`, or raise an InputError if it is damaged or not a Seeker."""
        discovery_model, pga_weights, near_heights = deserialize_seeker(data)
        return cls(ObjectDiscovery.from_bytes(discovery_model), pga_weights, near_heights)

    def save(self, path: str | Path) -> None:
        """Write the model to `path` atomically, as an npz archive."""
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the model saved at `path`, or raise an InputError if the file is damaged or not a Seeker."""
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


class SeekingPolicy:
    """A policy that maps each frame in turn to an action, for one robot per entry of `class_ids`.

    It returns the rest action until it detects its class, and again once `arrived` is true.
    """

    def __init__(self, seeker: Seeker, class_ids: np.ndarray) -> None:
        self._seeker = seeker
        self._class_ids = class_ids
        runner = load_network_runner(seeker.pga_weights, Pga)
        action = runner.network.spec.action
        self._rest_action = np.array(action.rest or np.zeros(len(action.names)), np.float32)
        self._planner = CemPlanner(runner, _compute_cost, HORIZON)
        self.reset()

    def reset(self) -> None:
        """Clear the state, for a new episode."""
        self._planner.reset()
        self._previous_measurements = np.full((len(self._class_ids), 2), np.nan)
        self._steps_since_detection = np.full(len(self._class_ids), np.inf)
        self.arrived = np.zeros(len(self._class_ids), bool)

    def __call__(self, frame: Any) -> np.ndarray:
        """Return the action for one robot's (height, width, 3) `frame`."""
        return self.select_actions(np.asarray(frame)[None])[0]

    def select_actions(self, frames: np.ndarray) -> np.ndarray:
        """Return the (robots, components) actions for the (robots, height, width, 3) `frames`."""
        measurements = self._track_targets(frames)
        self.arrived |= measurements[:, 1] < ARRIVAL_LOG_DISTANCE
        is_resting = self.arrived | (self._steps_since_detection > HORIZON)
        return np.where(is_resting[:, None], self._rest_action, self._planner.select_actions(measurements))

    def _track_targets(self, frames: np.ndarray) -> np.ndarray:
        """Return the (robots, 2) bearing and log distance of each target in `frames`, or NaN if it is undetected."""
        boxes = self._seeker.found.model_.detect_boxes(frames)
        candidates = target_tracking.compute_measurements(boxes, frames.shape[2], self._seeker.near_heights)
        measurements = np.full((len(frames), 2), np.nan)
        self._steps_since_detection += 1
        for robot_index, class_id in enumerate(self._class_ids):
            is_tracked = self._steps_since_detection[robot_index] <= target_tracking.MAX_GAP_STEPS
            previous = self._previous_measurements[robot_index] if is_tracked else None
            is_candidate = (boxes[:, STEP] == robot_index) & (boxes[:, CLASS_ID] == class_id)
            measurement = target_tracking.select_measurement(candidates[is_candidate], previous)
            if measurement is not None:
                measurements[robot_index] = measurement
                self._previous_measurements[robot_index] = measurement
                self._steps_since_detection[robot_index] = 0
        return measurements


def _compute_cost(senses: Columns, actions: np.ndarray) -> np.ndarray:
    """Return the (steps, plans) cost of the predicted `senses`: the log distance plus the weighted absolute bearing."""
    bearings, log_distances = np.moveaxis(senses[target_tracking.SENSE_NAME], -1, 0)
    return log_distances + BEARING_WEIGHT * np.abs(bearings)


def load_seeker(data: bytes) -> Seeker:
    """Return the `Seeker` in the file content `data`. A lazy import can call this function, but not a classmethod."""
    return Seeker.from_bytes(data)
