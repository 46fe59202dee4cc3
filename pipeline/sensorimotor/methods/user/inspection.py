"""Describe a user's method without importing it into this process, and construct it on a worker."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sensorimotor.methods.user.protocol import Method
from sensorimotor.store import user_code
from sensorimotor.store.code_hashing import DependencyTracker
from sensorimotor.store.isolation import map_in_subprocess
from sensorimotor.store.user_code import UserCode, capture_user_traceback
from sensorimotor_actors.errors import InputError

SCALAR_TYPES = (bool, int, float, str)


@dataclass(frozen=True)
class SettingDescription:
    """One keyword parameter of a method's constructor."""

    json_schema: dict[str, Any]
    is_required: bool
    default: bool | int | float | str | None  # None unless the default is a finite scalar, which a config can hold


@dataclass(frozen=True)
class MethodDescription:
    """Everything that planning needs from a user's method. It holds none of the user's classes."""

    code: UserCode
    settings: dict[str, SettingDescription]
    files: dict[str, bytes]  # the user's modules and the local files that importing them reads, by relative path


def describe_method(reference: str, base_directory: Path) -> MethodDescription:
    """Import the method `reference` in a fresh subprocess, searching `base_directory` first, and describe it."""
    code = UserCode(reference=reference, setting_name="method.kind", directory=str(base_directory))
    (description,) = map_in_subprocess(_import_and_describe, [code])
    return description


def _import_and_describe(code: UserCode) -> MethodDescription:
    base_directory = Path(code.directory)
    tracker = DependencyTracker()
    method_class = code.load()
    if not inspect.isclass(method_class) or not callable(getattr(method_class, "fit", None)):
        raise InputError(f"method.kind: {code} must be a class with a method fit(self, episodes, seed)")
    local_files = [path for path in tracker.list_loaded_files() if path.is_relative_to(base_directory)]
    files = {str(path.relative_to(base_directory)): path.read_bytes() for path in local_files}
    code_hash = tracker.compute_hash([code.reference], base_directory)
    settings = {parameter.name: _describe_setting(parameter) for parameter in _list_parameters(method_class)}
    return MethodDescription(code.model_copy(update={"code_hash": code_hash}), settings, files | read_sources(code))


def read_sources(code: UserCode) -> dict[str, bytes]:
    """Return the content of each source file in the user's modules for `code`, by its path from the import root."""
    sources = {}
    for module_path in user_code.find_editable_modules([code.reference], Path(code.directory)):
        for file in user_code.list_python_files(module_path):
            sources[str(file.relative_to(module_path.parent))] = file.read_bytes()
    return sources


def _list_parameters(method_class: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the constructor parameters of `method_class` that can be passed by keyword."""
    with capture_user_traceback():  # Evaluating an annotation runs the user's code.
        parameters = inspect.signature(method_class, eval_str=True).parameters.values()
    keyword_kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [parameter for parameter in parameters if parameter.kind in keyword_kinds]


def _describe_setting(parameter: inspect.Parameter) -> SettingDescription:
    default = parameter.default
    is_scalar = type(default) in SCALAR_TYPES and not (isinstance(default, float) and not math.isfinite(default))
    json_schema = _create_validator(parameter).json_schema()
    return SettingDescription(json_schema, default is parameter.empty, default if is_scalar else None)


def _create_validator(parameter: inspect.Parameter) -> TypeAdapter[Any]:
    """Return a validator for the annotation of `parameter`, or else for the type of its scalar default.

    A type that YAML cannot express, such as a callable, accepts any value.
    """
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = type(parameter.default) if type(parameter.default) in SCALAR_TYPES else Any
    try:
        validator: TypeAdapter[Any] = TypeAdapter(annotation)
        validator.json_schema()
    except PydanticUserError:
        return TypeAdapter(Any)
    return validator


def create_method(code: UserCode, arguments: Mapping[str, Any]) -> Method:
    """Import the class `code` and construct it, after converting `arguments` to its parameters' annotated types."""
    method_class = code.load()
    parameters = {parameter.name: parameter for parameter in _list_parameters(method_class)}
    converted_arguments = {}
    for name, value in arguments.items():
        try:
            converted_arguments[name] = _create_validator(parameters[name]).validate_python(value)
        except ValidationError as error:
            raise InputError(f"method.{name}: {error.errors()[0]['msg']}, not {value!r}") from None
    with capture_user_traceback():
        return method_class(**converted_arguments)
