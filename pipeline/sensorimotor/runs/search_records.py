"""The record of a search, which is stored under `search` in its run's manifest.

metric, mode   the objective, and whether it is maximised (`max`) or minimised (`min`)
best_trial     once published, the number of the best trial, or null if no point has an objective
points         the points in the order in which they were proposed, each with these keys:
    coordinates   its position on each dimension of the search space, by dotted key
    trials        for each seed, the trial's `number`, its `status`, and its `value` of the metric
    validation    the `rung`, `name` and `value` of each validation result of the first trial
"""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from sensorimotor.store.validation import ValidationResult

Coordinates = dict[str, int | float]


@dataclass
class TrialRecord:
    """The outcome of the trial `number`. `status` is `unfinished`, `done`, `stopped` or `failed`."""

    number: int
    status: str = "unfinished"
    value: float | None = None


@dataclass
class SearchPoint:
    """One combination of settings that a search has proposed, with a record for each seed."""

    coordinates: Coordinates
    records: list[TrialRecord]
    validation_results: list[ValidationResult] = field(default_factory=list)

    @property
    def trials(self) -> list[int]:
        """The numbers of this point's trials."""
        return [record.number for record in self.records]

    @property
    def status(self) -> str:
        """`done` if every trial is done, and otherwise `stopped`, `failed` or `unfinished`, in that precedence."""
        statuses = {record.status for record in self.records}
        return next((status for status in ("stopped", "failed", "unfinished") if status in statuses), "done")

    @property
    def objective(self) -> float | None:
        """The mean of the metric over the seeds, or None unless every trial has a value."""
        values = [record.value for record in self.records if record.value is not None]
        return fmean(values) if len(values) == len(self.records) else None


@dataclass
class SearchRecord:
    """The `points` that a search for the `mode` of `metric` has proposed."""

    metric: str
    mode: str
    points: list[SearchPoint] = field(default_factory=list)
    best_trial: int | None = None

    @property
    def best_point(self) -> SearchPoint | None:
        """The point that contains `best_trial`."""
        return next((point for point in self.points if self.best_trial in point.trials), None)

    def to_loss(self, value: float) -> float:
        """Return the metric's `value` with the sign for which lower is better."""
        return -value if self.mode == "max" else value

    def to_validation_loss(self, result: ValidationResult) -> float:
        """Return the value of `result` with the sign for which lower is better."""
        return self.to_loss(result.value) if result.name == self.metric else result.value

    def find_best_trial(self) -> int | None:
        """Return the best seed's trial of the point with the best objective. The earliest wins a tie."""
        candidates = [
            (self.to_loss(point.objective), index, self.to_loss(record.value), record.number)
            for index, point in enumerate(self.points)
            for record in point.records
            if point.objective is not None and record.value is not None
        ]
        return min(candidates)[-1] if candidates else None

    def to_dict(self) -> dict[str, Any]:
        """Return this record in the manifest's schema."""
        points = [_serialize_point(point) for point in self.points]
        return {"metric": self.metric, "mode": self.mode, "best_trial": self.best_trial, "points": points}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> SearchRecord:
        """Return the record for `data`, which follows the manifest's schema."""
        return cls(data["metric"], data["mode"], list(map(_deserialize_point, data["points"])), data["best_trial"])


def _serialize_point(point: SearchPoint) -> dict[str, Any]:
    trials = [{"number": record.number, "status": record.status, "value": record.value} for record in point.records]
    results = [{"rung": result.rung, "name": result.name, "value": result.value} for result in point.validation_results]
    return {"coordinates": point.coordinates, "trials": trials, "validation": results}


def _deserialize_point(data: dict[str, Any]) -> SearchPoint:
    records = [TrialRecord(trial["number"], trial["status"], trial["value"]) for trial in data["trials"]]
    results = [ValidationResult(result["rung"], result["name"], result["value"]) for result in data["validation"]]
    return SearchPoint(data["coordinates"], records, results)
