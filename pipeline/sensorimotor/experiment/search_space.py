"""The space over which a search optimises: a dimension for each swept setting other than the seed."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensorimotor.experiment import setting_schemas, sweep
from sensorimotor.experiment.setting_schemas import JsonSchema, MethodDescriber
from sensorimotor.runs.search_records import Coordinates
from sensorimotor_actors.errors import InputError


@dataclass(frozen=True)
class Dimension:
    """The coordinates from `low` to `high` inclusive. A coordinate indexes `choices`, or else multiplies `step`."""

    low: int | float
    high: int | float
    is_integer: bool = True
    is_log: bool = False
    is_ordered: bool = True  # Whether neighbouring coordinates are expected to give similar results.
    step: int = 1
    choices: Sequence[Any] = ()

    @property
    def size(self) -> float:
        """The number of distinct coordinates."""
        return self.high - self.low + 1 if self.is_integer else math.inf

    def get_value(self, coordinate: int | float) -> Any:
        """Return the setting's value at `coordinate`."""
        return self.choices[int(coordinate)] if self.choices else coordinate * self.step

    def sample_coordinate(self, generator: random.Random) -> int | float:
        """Return a coordinate that is uniformly distributed, on a logarithmic scale if `is_log`."""
        margin = 0.5 if self.is_integer else 0
        low = self.low - margin
        high = self.high + margin
        if self.is_log:
            coordinate = math.exp(generator.uniform(math.log(low), math.log(high)))
        else:
            coordinate = generator.uniform(low, high)
        return min(max(round(coordinate) if self.is_integer else coordinate, self.low), self.high)


class SearchSpace:
    """The `dimensions` of the experiment `data` by dotted key, and the seeds with which each point is replicated."""

    def __init__(
        self, data: Mapping[str, Any], base_directory: Path, describe_method: MethodDescriber | None = None
    ) -> None:
        """Raise InputError if `sweep` has nothing to search, or has a range that cannot be searched."""
        self._data = data
        self._base_directory = base_directory
        self._describe_method = describe_method
        self._ranges, lists = sweep.parse_sweep(data, describe_method)
        if "seed" in self._ranges:
            raise InputError("sweep: a search replicates each point over the seeds, so seed needs a list such as 0..4")
        seeds = _remove_duplicates(lists.pop("seed", []))
        self._seed_assignments = [{"seed": seed} for seed in seeds] or [{}]
        self.dimensions = {key: _create_list_dimension(values) for key, values in lists.items()}
        # A setting's type depends on `kind`, which may itself be swept.
        first_data = sweep.assign_settings(data, {key: values[0] for key, values in lists.items()})
        for key, random_range in self._ranges.items():
            schema = setting_schemas.get_setting_schema(key, first_data, describe_method)
            self.dimensions[key] = _create_range_dimension(key, random_range, schema)
        if not self.dimensions:
            raise InputError(
                "search: there is nothing to search; give `sweep` a list or a range for a setting other than seed, "
                "such as method.learning_rate: {log_uniform: [1e-4, 1e-2]}"
            )

    @property
    def size(self) -> float:
        """The number of distinct points, which is infinite if a dimension is continuous."""
        return math.prod(dimension.size for dimension in self.dimensions.values())

    @property
    def seed_count(self) -> int:
        """The number of trials of each point."""
        return len(self._seed_assignments)

    def sample_coordinates(self, generator: random.Random) -> Coordinates:
        """Return the coordinates of a random point."""
        return {key: dimension.sample_coordinate(generator) for key, dimension in self.dimensions.items()}

    def create_points(self, coordinates: Coordinates) -> list[sweep.SweepPoint]:
        """Return the validated settings at `coordinates`, once for each seed."""
        values = {key: dimension.get_value(coordinates[key]) for key, dimension in self.dimensions.items()}
        return [
            sweep.create_point(self._data, values | seed, self._ranges, self._base_directory, self._describe_method)
            for seed in self._seed_assignments
        ]

    def list_boundary_points(self) -> list[sweep.SweepPoint]:
        """Return points that include every listed value and both ends of every range, which validates all of them."""
        origin = {key: dimension.low for key, dimension in self.dimensions.items()}
        points = self.create_points(origin)
        for key, dimension in self.dimensions.items():
            coordinates = range(1, len(dimension.choices)) if dimension.choices else [dimension.high]
            points += [self.create_points(origin | {key: coordinate})[0] for coordinate in coordinates]
        return points


def list_representative_points(
    data: Mapping[str, Any], base_directory: Path, describe_method: MethodDescriber | None = None
) -> list[sweep.SweepPoint]:
    """Return the points of the experiment `data`. For a search, whose points are not known, return its boundary's."""
    if data.get("search") is None:
        return sweep.expand_sweep(data, base_directory, describe_method)
    return SearchSpace(data, base_directory, describe_method).list_boundary_points()


def _remove_duplicates(values: Sequence[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _create_list_dimension(values: Sequence[Any]) -> Dimension:
    """Return the dimension for the listed `values`. It is ordered if they are all numbers."""
    choices = _remove_duplicates(values)
    is_ordered = all(type(value) in (int, float) for value in choices)
    return Dimension(0, len(choices) - 1, is_ordered=is_ordered, choices=sorted(choices) if is_ordered else choices)


def _create_range_dimension(key: str, random_range: sweep.RandomRange, schema: JsonSchema) -> Dimension:
    """Return the dimension for `random_range` of the setting `key`, whose type `schema` describes."""
    low, high = random_range.bounds
    is_log = random_range.log_uniform is not None
    types = set(setting_schemas.list_keyword_values(schema, "type"))
    if types and not types & {"integer", "number"}:
        raise InputError(f"sweep: {key} is not a number, so it cannot be searched over a range; list its values")
    if low == high:
        raise InputError(f"sweep: the range of {key} contains only {low:g}; widen it, or set {key} outside `sweep`")
    if not setting_schemas.is_integer_schema(schema):
        return Dimension(low, high, is_integer=False, is_log=is_log)
    step = setting_schemas.get_integer_step(schema)
    dimension = Dimension(math.ceil(low / step), math.floor(high / step), is_log=is_log, step=step)
    if dimension.size < 1:
        raise InputError(f"sweep: {key} is an integer, and has no valid value between {low:g} and {high:g}")
    return dimension
