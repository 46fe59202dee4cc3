"""Expand an experiment's `sweep` into points. An experiment without a sweep has one point."""

import copy
import functools
import itertools
import math
import operator
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from sensorimotor.experiment import config, setting_schemas
from sensorimotor.experiment.config import Experiment
from sensorimotor.experiment.setting_schemas import JsonSchema, MethodDescriber
from sensorimotor.runs.stored import set_dotted_key
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.settings import PositiveInt, Settings

MAX_TRIALS = 10_000
INTEGER_RANGE_PATTERN = re.compile(r"(-?\d+)\.\.(-?\d+)")
RANGE_USAGE = "write {uniform: [low, high], samples: N}, or log_uniform with both bounds above 0"


class RandomRange(Settings):
    """The distribution from which a swept setting is sampled."""

    uniform: tuple[float, float] | None = None
    log_uniform: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] | None = None
    samples: Annotated[PositiveInt, Field(le=MAX_TRIALS)] | None = None

    @property
    def bounds(self) -> list[float]:
        """The lower and the upper bound."""
        return sorted(self.uniform or self.log_uniform or ())

    def sample_value(self, generator: random.Random) -> float:
        """Return one sample from the distribution."""
        if self.log_uniform:
            return math.exp(generator.uniform(*map(math.log, self.log_uniform)))
        return generator.uniform(*self.uniform or ())

    def round_sample(self, value: float, schema: JsonSchema) -> int | float:
        """Round the sample `value` to 6 digits, or to the nearest integer within the range that `schema` accepts."""
        if not setting_schemas.is_integer_schema(schema):
            return float(f"{value:.6g}")
        step = setting_schemas.get_integer_step(schema)
        low, high = self.bounds
        return step * min(max(round(value / step), math.ceil(low / step)), math.floor(high / step))


@dataclass(frozen=True)
class SweepPoint:
    """One combination of swept settings: their validated `values` by dotted key, and the resulting `experiment`."""

    values: dict[str, Any]
    experiment: Experiment


def expand_sweep(
    data: Mapping[str, Any], base_directory: Path, describe_method: MethodDescriber | None = None
) -> list[SweepPoint]:
    """Return the distinct points of the experiment `data`: the samples of its ranges times the grid of its lists.

    The settings of a user's method are validated only if `describe_method` is given.
    """
    ranges, lists = parse_sweep(data, describe_method)
    axes = [_sample_ranges(ranges)]
    axes += [[{key: value} for value in values] for key, values in lists.items()]
    _check_trial_count(math.prod(map(len, axes)))
    points: dict[str, SweepPoint] = {}
    for assignments in itertools.product(*axes):
        swept_values = {key: value for assignment in assignments for key, value in assignment.items()}
        point = create_point(data, swept_values, ranges, base_directory, describe_method)
        points.setdefault(repr(point.values), point)
    return list(points.values())


def parse_sweep(
    data: Mapping[str, Any], describe_method: MethodDescriber | None
) -> tuple[dict[str, RandomRange], dict[str, list[Any]]]:
    """Return the random ranges and the lists of values in the sweep of the experiment `data`, each by dotted key."""
    ranges = {}
    lists = {}
    for key, values in _validate_sweep(data.get("sweep") or {}).items():
        if isinstance(values, dict):
            ranges[key] = _parse_random_range(key, values)
        else:
            lists[key] = _list_grid_values(key, values, setting_schemas.get_setting_schema(key, data, describe_method))
    return ranges, lists


def assign_settings(data: Mapping[str, Any], swept_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the experiment `data` with `swept_values`, by dotted key, in place of its sweep."""
    trial_data = copy.deepcopy({key: value for key, value in data.items() if key != "sweep"})
    for key in sorted(swept_values):  # A whole section is set before the settings inside it.
        set_dotted_key(trial_data, key, copy.deepcopy(swept_values[key]))
    return trial_data


def create_point(
    data: Mapping[str, Any],
    swept_values: Mapping[str, Any],
    ranges: Mapping[str, RandomRange],
    base_directory: Path,
    describe_method: MethodDescriber | None,
) -> SweepPoint:
    """Return the validated point of the experiment `data` at `swept_values`. The samples of `ranges` are rounded."""
    trial_data = assign_settings(data, swept_values)
    for key, random_range in ranges.items():  # A setting's type depends on `kind`, which may itself be swept.
        schema = setting_schemas.get_setting_schema(key, trial_data, describe_method)
        set_dotted_key(trial_data, key, random_range.round_sample(swept_values[key], schema))
    experiment = config.validate_experiment(trial_data, base_directory)
    if describe_method:
        experiment = setting_schemas.resolve_user_settings(experiment, describe_method)
    resolved_data = experiment.model_dump(mode="json")
    keys = data.get("sweep") or ()
    values = {key: functools.reduce(operator.getitem, key.split("."), resolved_data) for key in keys}
    return SweepPoint(values, experiment)


def _validate_sweep(sweep: Any) -> dict[str, Any]:
    """Return `sweep` after checking that it maps settings that can be swept to non-empty collections of values."""
    if not isinstance(sweep, dict):
        raise InputError("sweep: must map settings to their values, such as {seed: [0, 1, 2]}")
    for key, values in sweep.items():
        if str(key).split(".")[0] not in ("seed", "source", "method"):
            raise InputError(f"sweep: {key} cannot be swept; use seed, source.KEY or method.KEY")
        is_integer_range = isinstance(values, str) and INTEGER_RANGE_PATTERN.fullmatch(values)
        if not is_integer_range and not (isinstance(values, list | tuple | range | dict) and values):
            raise InputError(f"sweep: {key} needs a list of values or a range such as 0..4, not {values!r}")
    return sweep


def _check_trial_count(trial_count: int) -> None:
    if trial_count > MAX_TRIALS:
        raise InputError(f"sweep: {trial_count:,} trials exceed the limit of {MAX_TRIALS:,}")


def _list_grid_values(key: str, values: str | Sequence[Any], schema: JsonSchema) -> list[Any]:
    """Return the swept `values` of the setting `key`, with each range `first..last` expanded.

    Inside a list, a range is expanded only if `schema` is numeric: to a setting that selects columns, it is one value.
    """
    if isinstance(values, str):
        return _expand_integer_range(key, values)
    _check_trial_count(len(values))
    types = set(setting_schemas.list_keyword_values(schema, "type"))
    if "array" in types or not types & {"integer", "number"}:
        return list(values)
    return [number for value in values for number in _expand_integer_range(key, value)]


def _expand_integer_range(key: str, value: Any) -> list[Any]:
    """Return the integers from `first` to `last` inclusive if `value` is the text `first..last`, or else [value]."""
    match = INTEGER_RANGE_PATTERN.fullmatch(value) if isinstance(value, str) else None
    if not match:
        return [value]
    first, last = map(int, match.groups())
    if first > last:
        raise InputError(f"sweep: the range {value} of {key} is empty; write {last}..{first}")
    _check_trial_count(last - first + 1)
    return list(range(first, last + 1))


def _parse_random_range(key: str, data: dict[str, Any]) -> RandomRange:
    with suppress(ValidationError):
        random_range = RandomRange.model_validate(data)
        if (random_range.uniform is None) != (random_range.log_uniform is None):
            return random_range
    raise InputError(f"sweep: {key} is not a valid range; {RANGE_USAGE}")


def _sample_ranges(ranges: Mapping[str, RandomRange]) -> list[dict[str, Any]]:
    """Return the joint samples of `ranges`. Each key seeds its own generator, so more samples keep the earlier ones."""
    sample_counts = {random_range.samples for random_range in ranges.values() if random_range.samples}
    if ranges and len(sample_counts) != 1:
        raise InputError(f"sweep: ranges are sampled jointly, so they need one sample count; {RANGE_USAGE}")
    samples: list[dict[str, Any]] = [{} for _ in range(max(sample_counts, default=1))]
    for key, random_range in ranges.items():
        generator = random.Random(key)
        for sample in samples:
            sample[key] = random_range.sample_value(generator)
    return samples
