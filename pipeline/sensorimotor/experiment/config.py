"""The schema of an experiment, and validation errors that name the setting."""

import difflib
import functools
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, ValidationError

from sensorimotor.experiment import catalog
from sensorimotor.methods.user.settings import is_user_kind
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.settings import NonNegativeInt, PositiveFloat, PositiveInt, Settings


def _get_tag(section: Any) -> str | None:
    """Return the catalog key that selects the settings class for `section`, or None if it has no `kind`."""
    if isinstance(section, Settings):
        return catalog.get_kind(section)
    kind = section.get("kind") if isinstance(section, Mapping) else None
    if kind is None:
        return None
    return catalog.USER_METHOD_KIND if is_user_kind(kind) else str(kind)


def _create_tagged_union(definitions: Mapping[str, Any]) -> Any:
    """Return the union of the settings classes of `definitions`, discriminated by their keys."""
    members = [Annotated[definition.settings_class, Tag(kind)] for kind, definition in definitions.items()]
    return Annotated[functools.reduce(operator.or_, members), Discriminator(_get_tag)]


if TYPE_CHECKING:
    SourceSettings = Settings
    MethodSettings = Settings
else:
    SourceSettings = _create_tagged_union(catalog.SOURCES)
    MethodSettings = _create_tagged_union(catalog.METHODS)


class Compute(Settings):
    """These settings control where the work runs. They change no result, except that a GPU rounds differently."""

    engine: Literal["auto", "ray", "local"] = "auto"
    """`local` runs the work in this process. `auto` starts Ray only if there is enough parallel work."""
    workers: PositiveInt | Literal["auto"] = "auto"
    """The maximum number of worker processes, each with one CPU. `auto` is as many as the work can use."""
    gpu: bool = False
    """Whether networks are trained and evaluated on a GPU."""
    trials_per_gpu: Annotated[PositiveInt, Field(le=100)] = 4
    """The number of a sweep's trials that share one GPU. Lower it if they run out of GPU memory."""
    wait_minutes: PositiveFloat = 15
    """The timeout, in minutes, for a cluster to provide a CPU or a GPU."""
    parallel_trials: bool = True
    """Whether a sweep's trials run concurrently on one CPU each. If false, they run in sequence on all workers."""
    keep_steps: bool | Literal["auto"] = "auto"
    """Whether simulated steps stay in the store after use. `auto` keeps them unless a sweep's would exceed 2 GB."""


class Search(Settings):
    """These settings make a sweep adaptive: it optimises a metric over its ranges and lists. See search.md."""

    metric: Annotated[str, Field(min_length=1)]
    """The name of the metric to optimise. With several seeds, the objective is its mean."""
    mode: Literal["max", "min"]
    """Whether the metric is maximised or minimised."""
    trials: Annotated[PositiveInt, Field(le=1_000)] = 30
    """The number of combinations of settings to try, each with every seed. Raising it continues the search."""


class Experiment(Settings):
    name: str = "experiment"
    """The name of the run. The default is the name of the file or the preset."""
    seed: NonNegativeInt = 0
    """The random seed of the simulator and of the method."""
    source: SourceSettings
    """The simulator or recording that provides the steps."""
    method: MethodSettings
    """The method that learns from the steps."""
    compute: Compute = Compute()
    """Where the work runs."""
    sweep: dict[str, Any] = Field(default_factory=dict)
    """The settings to vary. Each has a list of values, an inclusive range of integers such as `0..4`,
    `{uniform: [low, high], samples: N}`, or the same with `log_uniform`."""
    search: Search | None = None
    """The objective, if the settings in `sweep` are to be optimised instead of enumerated."""


def validate_experiment(data: Mapping[str, Any], base_directory: Path) -> Experiment:
    """Return the plain `data` as an Experiment, with relative paths resolved against `base_directory`."""
    try:
        experiment = Experiment.model_validate(data)
    except ValidationError as validation_error:
        messages_by_key: dict[str, str] = {}
        for error in validation_error.errors():
            key, message = _describe_error(error)
            messages_by_key.setdefault(key, message)
        raise InputError("; ".join(f"{key}: {message}" for key, message in messages_by_key.items())) from None
    source = catalog.SOURCES[catalog.get_kind(experiment.source)].resolve_paths(experiment.source, base_directory)
    return experiment.model_copy(update={"source": source})


def _describe_error(error: Any) -> tuple[str, str]:
    """Return the dotted key and the message for the pydantic error dict `error`."""
    location = [str(part) for part in error["loc"]]
    settings_class: type[Settings] = Experiment
    if len(location) > 1 and location[0] in ("compute", "search"):
        settings_class = Compute if location[0] == "compute" else Search
    elif len(location) > 1 and location[1] in catalog.SETTINGS_CLASSES:
        settings_class = catalog.SETTINGS_CLASSES[location.pop(1)]
    key = ".".join(location[:2])
    match error["type"]:
        case "extra_forbidden":
            return key, describe_unknown_key(location[-1], list(settings_class.model_fields))
        case "missing":
            return key, "is required"
        case "model_type" if key == "search":
            return key, "must be a mapping, such as {metric: control_error, mode: min, trials: 30}"
        case "union_tag_not_found" if isinstance(error["input"], Mapping):
            return f"{key}.kind", "is required"
        case "union_tag_not_found":
            return key, f"must be a mapping with a `kind`, not {repr(error['input'])[:80]}"
        case "union_tag_invalid":
            return f"{key}.kind", f"must be one of {error['ctx']['expected_tags']}, not {error['input']['kind']!r}"
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return key, message if isinstance(error["input"], dict) else f"{message}, not {repr(error['input'])[:80]}"


def describe_unknown_key(name: str, valid_names: list[str]) -> str:
    """Return the message for the unknown setting `name`, with the closest of `valid_names` or else all of them."""
    hint = format_suggestion(name, valid_names) or f" The valid keys are {', '.join(valid_names)}."
    return f"unknown key.{hint}"


def format_suggestion(name: str, valid_names: list[str]) -> str:
    """Return ` Did you mean X?` for the entry of `valid_names` that is closest to `name`, or "" if none is close."""
    matches = difflib.get_close_matches(name, valid_names, 1)
    return f" Did you mean {matches[0]}?" if matches else ""
