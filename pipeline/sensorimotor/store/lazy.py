"""Defer imports that take seconds: torch, scikit-learn, numba, matplotlib and Ray.

A module that the planner imports references such a dependency like this, so that mypy and import-linter still see an
ordinary import:

    if TYPE_CHECKING:
        from sensorimotor.report import page
    else:
        page = import_lazily("sensorimotor.report.page")

`page.write_report` can then be stored or sent to a worker. The process that calls it performs the import.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class _LazyFunction:
    """A picklable proxy for the callable `function_name` in the module `module_name`."""

    module_name: str
    function_name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function = getattr(import_module(self.module_name), self.function_name)
        return function(*arguments, **keywords)


@dataclass(frozen=True)
class _LazyModule:
    """A proxy for a module, whose public attributes are `_LazyFunction` objects."""

    _module_name: str

    def __getattr__(self, name: str) -> _LazyFunction:
        if name.startswith("_"):
            raise AttributeError(name)
        return _LazyFunction(self._module_name, name)


def import_lazily(module_name: str) -> Any:
    """Return a proxy for the module `module_name`, which supports only calls to its functions and classes."""
    return _LazyModule(module_name)
