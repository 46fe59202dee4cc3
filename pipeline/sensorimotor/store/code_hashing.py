"""Hash everything that a user's code depends on, so that a change to any of it changes the cache key."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import xxhash

from sensorimotor.store import user_code
from sensorimotor.store.files import compute_digest
from sensorimotor.store.isolation import map_in_subprocess
from sensorimotor.store.user_code import UserCode


class DependencyTracker:
    """Records the files that this process opens and the modules that it imports, from its construction on.

    Use it only in a fresh subprocess: an audit hook cannot be removed, and a module is imported only once.
    """

    def __init__(self) -> None:
        self._initial_modules = set(sys.modules)
        self._read_paths = set[str]()
        self._written_paths = set[str]()
        sys.addaudithook(self._record_open_event)

    def _record_open_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            is_write = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            paths = self._written_paths if is_write else self._read_paths
            paths.add(os.path.abspath(arguments[0]))

    def list_loaded_files(self) -> set[Path]:
        """Return the user's files that were imported or opened for reading, without those that were written."""
        modules = [sys.modules[name] for name in sys.modules.keys() - self._initial_modules]
        module_paths = {str(getattr(module, "__file__", "")) for module in modules}
        paths = (self._read_paths | module_paths) - self._written_paths
        user_paths = [Path(path) for path in paths if user_code.is_user_file(path) and not path.endswith(".pyc")]
        return {path for path in user_paths if os.path.isfile(path)}

    def compute_hash(self, references: Sequence[str], base_directory: Path, options: Any = None) -> str:
        """Return a hash of the code that `references` name, its data files and its packages' versions.

        The data files are those that were read, and those that `options` or a string literal in the code names,
        because a C library such as MuJoCo opens files without an audit event.
        """
        loaded_files = self.list_loaded_files()
        module_paths = user_code.find_editable_modules(references, base_directory)
        source_files = {file for path in module_paths for file in user_code.list_python_files(path)}
        module_names = sys.modules.keys() - self._initial_modules
        module_names.update(user_code.list_imported_names(source_files))
        files = loaded_files | source_files
        files.update(_list_literal_paths(source_files, base_directory))
        files.update(list_option_paths(options, base_directory))
        files.difference_update(map(Path, self._written_paths))
        return compute_digest(repr([hash_files(files), _list_package_versions(module_names)]).encode())


def inspect_user_code(reference: str, base_directory: Path, setting_name: str, options: Any = None) -> UserCode:
    """Import `reference` in a fresh subprocess, and return it with its hash. `options` may name data files."""
    code = UserCode(reference=reference, setting_name=setting_name, directory=str(base_directory))
    (code_hash,) = map_in_subprocess(partial(_import_and_hash, options=options), [code])
    return code.model_copy(update={"code_hash": code_hash})


def _import_and_hash(code: UserCode, options: Any) -> str:
    tracker = DependencyTracker()
    code.load()
    return tracker.compute_hash([code.reference], Path(code.directory), options)


def list_option_paths(options: Any, base_directory: Path) -> Iterator[Path]:
    """Yield each path that a string in the nested `options` could denote, whether or not it exists."""
    if isinstance(options, str):
        yield base_directory / options
        yield Path(options).absolute()
    elif isinstance(options, Mapping | list | tuple):
        for value in options.values() if isinstance(options, Mapping) else options:
            yield from list_option_paths(value, base_directory)


def _list_literal_paths(source_files: Iterable[Path], base_directory: Path) -> Iterator[Path]:
    """Yield each path that a string literal in `source_files` could denote, whether or not it exists."""
    for file in source_files:
        for literal in user_code.list_string_literals(file):
            yield file.parent / literal
            yield from list_option_paths(literal, base_directory)


def hash_files(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Return the sorted name and content hash of each of the user's regular files among `paths`."""
    hashes = set()
    for path in paths:
        if os.path.isfile(path) and not path.is_relative_to("/proc"):
            with path.open("rb") as file:
                hashes.add((path.name, hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()))
    return sorted(hashes)


def _list_package_versions(module_names: Iterable[str]) -> list[str]:
    """Return `NAME VERSION` for each installed distribution, other than this one, that provides `module_names`."""
    distributions = metadata.packages_distributions()
    packages = {package for name in module_names for package in distributions.get(name, ())} - {"sensorimotor"}
    return sorted(f"{package} {metadata.version(package)}" for package in packages)
