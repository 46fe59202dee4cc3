"""Locate and import the code that an experiment references as `module:name`: an environment, a method or an encoder.

A local module is a top-level module or package in the base directory, which is the experiment file's directory.
Local modules are located by parsing import statements, so `submit` can upload them without running them.
"""

import ast
import importlib
import operator
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from pydantic import Field

import sensorimotor_actors
from sensorimotor.store.files import StoreError
from sensorimotor_actors.errors import InputError, WorkerError
from sensorimotor_actors.settings import Settings

PROJECT_PACKAGE_PATHS = (Path(__file__).parents[1], Path(sensorimotor_actors.__path__[0]))
SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/share", "/usr/lib")

_imported_code_hashes: dict[str, str] = {}
"""The `code_hash` with which this process last imported each reference."""


class UserCode(Settings):
    """A reference to a user's class or function. As a stage's parameter, `reference` and `code_hash` enter the key."""

    reference: str
    """The object's location, as `module:name`."""
    code_hash: str = ""
    """A hash of everything that the code depends on, from `code_hashing.inspect_user_code`."""
    setting_name: str = Field(exclude=True)
    """The setting that holds the reference, for error messages."""
    directory: str = Field(default="", exclude=True)
    """The base directory, which is searched before `sys.path`."""

    def __str__(self) -> str:
        return self.reference

    def load(self) -> Any:
        """Import and return the referenced object. The user's modules are imported again if `code_hash` has changed."""
        module_name, _, attribute_name = self.reference.partition(":")
        if not all(part.isidentifier() for part in (*module_name.split("."), *attribute_name.split("."))):
            raise InputError(f"{self.setting_name}: {self.reference!r} must have the form module:name, without .py")
        if module_name == "__main__":
            raise InputError(f"{self.setting_name}: workers cannot import __main__. Move {attribute_name} to a module.")
        if self.directory and sys.path[:1] != [self.directory]:
            sys.path.insert(0, self.directory)
        reload_changed_modules(self.reference, self.code_hash, Path(self.directory))
        module = self._import_module(module_name)
        try:
            return operator.attrgetter(attribute_name)(module)
        except AttributeError:
            raise InputError(f"{self.setting_name}: the module {module_name} has no {attribute_name!r}") from None

    def _import_module(self, module_name: str) -> Any:
        importlib.invalidate_caches()
        with capture_user_traceback():
            try:
                return importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                raise InputError(
                    f"{self.setting_name}: cannot import {module_name}: {error}. "
                    "Put the module beside the experiment file, or install it on every node."
                ) from None


def load_with_search_path[Model](load_model: Callable[[bytes], Model], directory: str | None, data: bytes) -> Model:
    """Return `load_model(data)`, which may import a user's module from `directory` if it is not on `sys.path`."""
    if not directory or directory in sys.path:
        return load_model(data)
    sys.path.append(directory)
    try:
        return load_model(data)
    finally:
        sys.path.remove(directory)


@contextmanager
def capture_user_traceback() -> Iterator[None]:
    """Convert an exception from the user's code to a WorkerError whose message is the user's part of the traceback."""
    try:
        yield
    except InputError, StoreError, WorkerError:
        raise
    except (Exception, SystemExit) as error:
        summary = traceback.TracebackException.from_exception(error)
        user_frames = (index for index, frame in enumerate(summary.stack) if is_user_file(frame.filename))
        del summary.stack[: next(user_frames, 0)]
        raise WorkerError("".join(summary.format()).rstrip()) from None


def reload_changed_modules(reference: str, code_hash: str, base_directory: Path) -> None:
    """Make the next import of the user's modules behind `reference` read their files, if `code_hash` has changed."""
    if code_hash and _imported_code_hashes.get(reference) != code_hash:
        remove_imported_modules(path.stem for path in find_editable_modules([reference], base_directory))
    _imported_code_hashes[reference] = code_hash


def remove_imported_modules(top_level_names: Iterable[str]) -> dict[str, Any]:
    """Remove the modules `top_level_names` and their submodules from `sys.modules`, and return the removed entries."""
    names = set(top_level_names)
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


def is_user_file(path: str | Path) -> bool:
    """Return whether the absolute `path` is outside the operating system, the installed packages and this project."""
    installed_directories = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    excluded_directories = (*SYSTEM_DIRECTORIES, *installed_directories, *PROJECT_PACKAGE_PATHS)
    prefixes = tuple(f"{directory}/" for directory in excluded_directories)
    return os.path.isabs(path) and not str(path).startswith(prefixes)


def find_user_modules(references: Iterable[str], base_directory: Path) -> list[Path]:
    """Return the local modules that `references` name, and those that they import. A cluster's workers need these.

    A reference without a colon, such as a registered environment id, names no module.
    """
    pending_names = list_module_names(references)
    paths: dict[str, Path | None] = {}
    while pending_names:
        name = pending_names.pop()
        if name in paths:
            continue
        path = find_module_path(name, base_directory)
        is_local = path is not None and path.parent == base_directory and path not in PROJECT_PACKAGE_PATHS
        paths[name] = path if is_local else None
        if path and is_local:
            pending_names += list_imported_names(list_python_files(path))
    return sorted(path for path in paths.values() if path)


def find_editable_modules(references: Sequence[str], base_directory: Path) -> list[Path]:
    """Return the local modules of `references`, and any referenced module on `sys.path` that is not installed."""
    referenced_paths = [find_module_path(name, base_directory) for name in list_module_names(references)]
    editable_paths = {path for path in referenced_paths if path and is_user_file(path / "__init__.py")}
    return sorted(editable_paths.union(find_user_modules(references, base_directory)))


def list_module_names(references: Iterable[str]) -> list[str]:
    """Return the top-level module name of each `module:name` in `references`."""
    return [reference.partition(":")[0].split(".")[0] for reference in references if ":" in reference]


def find_module_path(name: str, base_directory: Path) -> Path | None:
    """Return the file or directory that `import name` loads when `base_directory` precedes `sys.path`, or None."""
    PathFinder.invalidate_caches()
    spec = PathFinder.find_spec(name, [str(base_directory), *sys.path]) if name else None
    if spec is None:
        return None
    path = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    return path if any(list_python_files(path)) else None


def list_python_files(module_path: Path) -> Iterator[Path]:
    """Yield the source files of the module or package at `module_path`."""
    return module_path.rglob("*.py") if module_path.is_dir() else iter([module_path])


def list_imported_names(files: Iterable[Path]) -> Iterator[str]:
    """Yield the top-level module name of each absolute import in `files`, including imports inside functions."""
    for file in files:
        for node in _walk_syntax_tree(file):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.split(".")[0]


def list_string_literals(file: Path) -> Iterator[str]:
    """Yield every string literal in the Python source `file`."""
    for node in _walk_syntax_tree(file):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _walk_syntax_tree(file: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError):  # Importing the file reports the error, with the user's traceback.
        yield from ast.walk(ast.parse(file.read_bytes()))
