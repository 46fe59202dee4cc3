"""Load an experiment from a file, a preset or a dict as plain data, and apply its `base` and its overrides."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sensorimotor.experiment import strict_yaml
from sensorimotor.experiment.config import format_suggestion
from sensorimotor.methods.pga.settings import ARCHITECTURE_SETTINGS
from sensorimotor.runs.stored import flatten_settings, set_dotted_key
from sensorimotor_actors.errors import InputError

PRESET_DIRECTORY = Path(__file__).with_name("presets")
MAX_FILE_BYTES = 1_000_000
PATH_KEYS = ("source.path",)
"""In an override, these settings are relative to the working directory instead of the experiment file's directory."""
ExperimentInput = str | Path | Mapping[str, Any]
"""A preset's name, the path of a YAML file, or the content of such a file as a mapping."""


def list_presets() -> dict[str, Path]:
    """Return the path of each preset's file, by name."""
    return {path.stem: path for path in sorted(PRESET_DIRECTORY.glob("*.yaml"))}


def load_experiment(experiment: ExperimentInput, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Path]:
    """Return `experiment` as plain data with `overrides` applied, and the base directory of its relative paths."""
    presets = list_presets()
    base_directory = Path.cwd()
    if isinstance(experiment, Mapping):
        data = copy.deepcopy(dict(experiment))
    elif Path(experiment).is_file():
        data = _read_experiment_file(Path(experiment))
        base_directory = Path(experiment).resolve().parent
    elif str(experiment) in presets:
        data = _read_experiment_file(presets[str(experiment)])
    else:
        hint = format_suggestion(str(experiment), list(presets)) or " `sensorimotor init` lists the presets."
        raise InputError(f"{experiment} is neither a file nor a preset.{hint}")
    overrides = {key: _make_absolute(value) if key in PATH_KEYS else value for key, value in overrides.items()}
    return _apply_overrides(_merge_with_base(data), overrides), base_directory


def _read_experiment_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of 1 MB for an experiment file")
    data = strict_yaml.parse_yaml(path.read_bytes(), str(path))
    if not isinstance(data, dict):
        raise InputError(f"{path} must contain settings such as `source:` and `method:`; see `sensorimotor init`")
    return {"name": path.stem} | data


def _make_absolute(value: Any) -> Any:
    """Return `value` as an absolute path if it is a local path, and otherwise unchanged."""
    if value and isinstance(value, str | Path) and "://" not in str(value):
        return str(Path(value).expanduser().absolute())
    return value


def _merge_with_base(data: dict[str, Any]) -> dict[str, Any]:
    """Return the preset that `data` names as its `base`, overridden by the other settings of `data`."""
    # YAML parses a section whose lines are all commented out as null.
    data = {key: value for key, value in data.items() if value is not None}
    if "base" not in data:
        return data
    base_name = data.pop("base")
    presets = list_presets()
    if not isinstance(base_name, str) or base_name not in presets:
        raise InputError(f"base: {base_name} is not a preset.{format_suggestion(str(base_name), list(presets))}")
    base_data = _merge_with_base(_read_experiment_file(presets[base_name]))
    return _apply_overrides(base_data, flatten_settings(data))


def _apply_overrides(data: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Set each dotted key of `overrides` in `data`, and return `data`."""
    has_warm_start = overrides.get("method.start_from") or "sweep.method.start_from" in overrides
    if has_warm_start and isinstance(data.get("method"), dict):
        for name in ARCHITECTURE_SETTINGS:  # The initial model's architecture replaces that of the base experiment.
            data["method"].pop(name, None)
    # A kind is applied first, because it clears its section. A sweep is last, because a single value cancels it.
    for key in sorted(overrides, key=lambda key: (key.startswith("sweep"), not key.endswith(".kind"))):
        _apply_override(data, key, overrides[key])
    return data


def _apply_override(data: dict[str, Any], key: str, value: Any) -> None:
    section, _, name = key.partition(".")
    sweep = data.setdefault("sweep", {})
    if section == "sweep" and name and isinstance(sweep, dict):
        sweep[name] = value
        return
    if isinstance(sweep, dict):
        sweep.pop(key, None)
    if name == "kind" and isinstance(data.get(section), dict) and data[section].get("kind") != value:
        data[section] = {}  # The previous kind's settings do not apply to the new kind.
    set_dotted_key(data, key, value)


def parse_override(text: str) -> tuple[str, Any]:
    """Parse `text` as KEY=VALUE. VALUE is YAML, but a bare word that YAML rejects, such as `%time`, is text."""
    key, separator, value = text.partition("=")
    if not separator or not key:
        raise InputError(f"{text} is not an override; write KEY=VALUE, such as source.steps=1e6")
    if key in ("name", *PATH_KEYS):
        return key, value
    try:
        return key, strict_yaml.parse_yaml(value, f"the value of {key}")
    except InputError:
        if value.startswith(("[", "{", '"', "'")):
            raise
        return key, value
