"""The JSON schema of each setting, for rounding a sweep's samples and for validating a user's method.

A user's classes are never imported into the planning process, so their settings are known only as JSON schemas.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sensorimotor.experiment import catalog
from sensorimotor.experiment.config import Experiment, describe_unknown_key
from sensorimotor.methods.user.inspection import MethodDescription
from sensorimotor.methods.user.settings import UserMethodSettings, is_user_kind
from sensorimotor.store.lazy import import_lazily
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.settings import Settings

if TYPE_CHECKING:
    import jsonschema
else:
    jsonschema = import_lazily("jsonschema")

JsonSchema = Mapping[str, Any]
MethodDescriber = Callable[[str], MethodDescription]
"""Returns the description of the user's method `module:NAME`."""


def get_setting_schema(key: str, data: Mapping[str, Any], describe_method: MethodDescriber | None) -> JsonSchema:
    """Return the schema of the dotted `key` in the experiment `data`. It is empty if the setting's type is unknown."""
    if key == "seed":
        return {"type": "integer"}
    section_name, _, name = key.partition(".")
    section = data.get(section_name)
    kind = str(section.get("kind")) if isinstance(section, Mapping) else ""
    if section_name == "method" and is_user_kind(kind):
        setting = describe_method(kind).settings.get(name) if describe_method else None
        return setting.json_schema if setting else {}
    if kind not in catalog.SETTINGS_CLASSES:
        return {}
    return _get_field_schemas(catalog.SETTINGS_CLASSES[kind]).get(name, {})


@functools.cache
def _get_field_schemas(settings_class: type[Settings]) -> dict[str, JsonSchema]:
    return settings_class.model_json_schema()["properties"]


def list_keyword_values(schema: Any, keyword: str) -> Iterator[Any]:
    """Yield each scalar value of `keyword`, such as `type`, in `schema` and in all its subschemas."""
    if isinstance(schema, list):
        for subschema in schema:
            yield from list_keyword_values(subschema, keyword)
    elif isinstance(schema, Mapping):
        for key, value in schema.items():
            if key == keyword and isinstance(value, str | int | float):
                yield value
            else:
                yield from list_keyword_values(value, keyword)


def is_integer_schema(schema: JsonSchema) -> bool:
    """Return whether every number that `schema` accepts, alone or in a list, must be an integer."""
    types = set(list_keyword_values(schema, "type"))
    return "integer" in types and "number" not in types


def get_integer_step(schema: JsonSchema) -> int:
    """Return the number of which every integer that `schema` accepts must be a multiple."""
    step = next(list_keyword_values(schema, "multiple_of"), 1)
    return next(list_keyword_values(schema, "multipleOf"), step)


def resolve_user_settings(experiment: Experiment, describe_method: MethodDescriber) -> Experiment:
    """Return `experiment` with the settings of a user's method validated and completed with their scalar defaults."""
    if not isinstance(experiment.method, UserMethodSettings):
        return experiment
    kind = experiment.method.kind
    arguments = experiment.method.arguments
    settings = describe_method(kind).settings
    for name in arguments:
        if name not in settings:
            raise InputError(f"method.{name}: {describe_unknown_key(name, ['kind', *settings])}")
    values: dict[str, Any] = {}
    for name, setting in settings.items():
        if name in arguments:
            values[name] = _validate_value(name, arguments[name], setting.json_schema)
        elif setting.is_required:
            raise InputError(f"method.{name}: is required by {kind}")
        elif setting.default is not None:
            values[name] = setting.default
    return experiment.model_copy(update={"method": UserMethodSettings.model_validate(values | {"kind": kind})})


def _validate_value(name: str, value: Any, schema: JsonSchema) -> Any:
    """Return `value` of the setting `name` as plain JSON data, or raise InputError if it violates `schema`."""
    value = _parse_numbers(value, schema)
    for error in jsonschema.Draft202012Validator(schema).iter_errors(value):
        raise InputError(f"method.{name}: {error.message}")
    return value


def _parse_numbers(value: Any, schema: JsonSchema) -> Any:
    """Convert text such as `1e-3`, which YAML does not parse as a number, wherever `schema` accepts only numbers."""
    if isinstance(value, list):
        return [_parse_numbers(item, schema) for item in value]
    if isinstance(value, dict):
        return {key: _parse_numbers(item, schema) for key, item in value.items()}
    types = set(list_keyword_values(schema, "type"))
    if isinstance(value, str) and types & {"integer", "number"} and "string" not in types:
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, float) and value.is_integer() and is_integer_schema(schema):
        return int(value)
    return value
