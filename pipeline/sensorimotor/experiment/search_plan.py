"""The part of a plan that adds trials while a search runs."""

import random
from collections.abc import Callable, Collection

from sensorimotor.experiment.config import format_suggestion
from sensorimotor.experiment.search_space import SearchSpace
from sensorimotor.experiment.sweep import SweepPoint
from sensorimotor.experiment.trial import Trial, compute_run_name
from sensorimotor.runs.search_records import Coordinates, SearchPoint, SearchRecord, TrialRecord
from sensorimotor.runs.stored import StoredRun
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

MAX_INVALID_POINTS = 200
"""The number of consecutive invalid combinations of settings after which the space counts as exhausted."""


class UnknownMetricError(InputError):
    """The trials do not have the metric `name`. They have `valid_names`."""

    def __init__(self, name: str, valid_names: Collection[str]) -> None:
        sorted_names = sorted(valid_names)
        super().__init__(
            f"search.metric: this experiment has no metric {name}.{format_suggestion(name, sorted_names)} "
            f"Its metrics are {', '.join(sorted_names) or 'none'}."
        )


def extends_declared_metric(name: str, declared_names: Collection[str]) -> bool:
    """Return whether `name` is one of `declared_names`, with or without a suffix for a variant or a component."""
    return any(name == declared or name.startswith((f"{declared}_", f"{declared}:")) for declared in declared_names)


class SearchPlan:
    """A search over `space`, and the `record` of the points that it has proposed, including those of earlier jobs."""

    def __init__(self, space: SearchSpace, plan_trial: Callable[[int, SweepPoint], Trial]) -> None:
        """`plan_trial` returns the trial for a number and a point. Raise InputError for an invalid bound or metric."""
        self.space = space
        self._plan_trial = plan_trial
        self.boundary_trials = [plan_trial(0, point) for point in space.list_boundary_points()]
        experiment = self.boundary_trials[0].experiment
        assert experiment.search
        self.settings = experiment.search
        self._check_metric()
        self.record = SearchRecord(self.settings.metric, self.settings.mode)
        # The name omits `search.trials`, so that raising it continues the same run.
        scales = {key: dimension.is_log for key, dimension in space.dimensions.items()}
        self.run_name = compute_run_name(self.boundary_trials, scales, self.settings.metric, self.settings.mode)
        self._invalid_coordinates: list[Coordinates] = []

    def _check_metric(self) -> None:
        """Raise UnknownMetricError if every method in the space declares its metrics, and none has `search.metric`."""
        names_by_trial = [trial.list_declared_metrics() for trial in self.boundary_trials]
        declared_names = set[str]().union(*names_by_trial)
        if all(names_by_trial) and not extends_declared_metric(self.settings.metric, declared_names):
            raise UnknownMetricError(self.settings.metric, declared_names)

    @property
    def seed_count(self) -> int:
        return self.space.seed_count

    @property
    def point_count(self) -> int:
        """The number of points to try: `search.trials`, unless the space has fewer."""
        return int(min(self.settings.trials, self.space.size))

    def load_trials(self, store: StoragePath, force: bool) -> list[Trial]:
        """Restore the record from `store` and return its trials, or add a first point. `force` discards the results."""
        stored_record = StoredRun(store / "runs" / self.run_name).search
        if stored_record is None:
            return self.add_point(None)
        if force:
            return [trial for point in stored_record.points for trial in self._append_point(point.coordinates)]
        self.record = stored_record
        return [
            trial
            for point in stored_record.points
            for trial in self._plan_point(point.coordinates, first_number=point.trials[0])
        ]

    def create_generator(self) -> random.Random:
        """Return a generator that depends only on the experiment's first seed and the index of the next point."""
        return random.Random(f"{self.boundary_trials[0].experiment.seed}/{len(self.record.points)}")

    def add_point(self, suggestion: Coordinates | None) -> list[Trial]:
        """Record a new point and return its trials, or return an empty list if no valid point remains.

        The point is `suggestion`. If that is None, was tried before, or combines incompatible settings, it is random.
        """
        generator = self.create_generator()
        coordinates = suggestion or self.space.sample_coordinates(generator)
        tried_coordinates = [point.coordinates for point in self.record.points]
        invalid_count = 0
        while len(tried_coordinates) + len(self._invalid_coordinates) < self.space.size:
            if coordinates not in tried_coordinates and coordinates not in self._invalid_coordinates:
                try:
                    return self._append_point(coordinates)
                except InputError:
                    self._invalid_coordinates.append(coordinates)
                    invalid_count += 1
                    if invalid_count >= MAX_INVALID_POINTS:
                        if not tried_coordinates:
                            raise
                        break
            coordinates = self.space.sample_coordinates(generator)
        return []

    def _append_point(self, coordinates: Coordinates) -> list[Trial]:
        trials = self._plan_point(coordinates, first_number=len(self.record.points) * self.seed_count)
        self.record.points.append(SearchPoint(coordinates, [TrialRecord(trial.number) for trial in trials]))
        return trials

    def _plan_point(self, coordinates: Coordinates, first_number: int) -> list[Trial]:
        points = self.space.create_points(coordinates)
        return [self._plan_trial(number, point) for number, point in enumerate(points, first_number)]
