"""The record that defines a source of steps. `experiment/catalog.py` registers each one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensorimotor.store.files import StoragePath
from sensorimotor.store.steps import PlannedSteps
from sensorimotor_actors.settings import Settings


@dataclass(frozen=True)
class SourceDefinition:
    """The functions through which the planner uses a source. The base directory is that of the experiment file."""

    settings_class: type[Settings]
    plan_steps: Callable[..., PlannedSteps]
    """Return the planned `episodes` stage, given the settings, the result of `inspect_inputs`, a seed and options."""
    inspect_inputs: Callable[[Any, Path, StoragePath], Any] = lambda settings, base_directory, store: None
    """Read the files or code that the settings reference. It is called once for all seeds."""
    resolve_paths: Callable[[Any, Path], Any] = lambda settings, base_directory: settings
    """Return the settings with absolute paths."""
    list_user_modules: Callable[[Any, Path], list[Path]] = lambda settings, base_directory: []
    """Return the user's modules that a cluster's workers need, without importing them."""
    evictable: bool = False
    """Whether the steps may be deleted, because the settings and the seed alone reproduce them."""
