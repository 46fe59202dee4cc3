"""Free space in a store. Only files and directories whose names this package generates are ever deleted."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sensorimotor.runs.stored import list_runs
from sensorimotor.store.files import CACHE_DIRECTORY, DATA_FILE_PATTERN, TEMPORARY_FILE_PATTERN, StoragePath
from sensorimotor.store.lease import LEASE_FILE, Lease, list_active_leases
from sensorimotor.store.manifest import MANIFEST_FILE, read_stage_manifest

CONTROL_FILE_PATTERN = re.compile(rf"{MANIFEST_FILE}|{LEASE_FILE}|status\.json|regroup|node-[0-9a-f]{{8}}")
CACHE_INDEX_PATTERN = re.compile(r"[0-9a-f]{16,}\.json")
MANAGED_FILE_PATTERNS = (DATA_FILE_PATTERN, TEMPORARY_FILE_PATTERN, CONTROL_FILE_PATTERN, CACHE_INDEX_PATTERN)
INTERRUPTED_REASON = "left by an interrupted job"


@dataclass(frozen=True)
class Garbage:
    """The files that can be deleted from one directory."""

    path: str  # Relative to the store.
    reason: str
    file_sizes: dict[str, int]  # In bytes, by name.


def find_garbage(store: StoragePath, steps: bool = False, cache: bool = False) -> list[Garbage]:
    """Return the files in `store` that no run or active job uses.

    With `steps`, include simulated steps, and with `cache`, the cache directory. Both are recomputed when needed.
    """
    leases = list_active_leases(store)
    candidates = [*_find_stage_garbage(store, leases, steps), *_find_expired_leases(store, leases)]
    if cache and not leases:  # A lease does not list the cache entries that its job uses.
        candidates += _find_cache_entries(store)
    return [garbage for garbage in candidates if garbage.file_sizes]


def _find_stage_garbage(store: StoragePath, leases: Mapping[str, list[str]], steps: bool) -> Iterator[Garbage]:
    """Yield the garbage in each stage directory that none of `leases` lists. With `steps`, evictable stages count."""
    runs = list_runs(store)
    for run in runs:
        if run.status == "damaged":  # Without its manifest, any stage might hold its model.
            raise run.create_manifest_error()
    leased_paths = {path for stage_paths in leases.values() for path in stage_paths}
    referenced_paths = {path for run in runs for trial in run.trials for path in trial["stages"].values()}
    evictable_paths = {path for run in runs for path in run.manifest["evictable"]}
    for name in (store / "stages").list_directories():
        for key in (store / "stages" / name).list_directories():
            path = f"stages/{name}/{key}"
            if path in leased_paths or not re.fullmatch("[0-9a-f]{16}", key):
                continue
            if path not in referenced_paths:
                yield Garbage(path, "no run uses it", _list_managed_files(store / path))
            elif steps and path in evictable_paths:
                yield Garbage(path, "can be simulated again", _list_managed_files(store / path))
            else:
                yield Garbage(path, INTERRUPTED_REASON, _list_orphaned_files(store / path))


def _list_orphaned_files(stage_directory: StoragePath) -> dict[str, int]:
    """Return the sizes of the files that a stage does not need. An uncommitted stage needs its data files."""
    file_sizes = _list_managed_files(stage_directory)
    if manifest := read_stage_manifest(stage_directory):
        listed_names = {MANIFEST_FILE, *(file.name for file in manifest.files)}
        return {name: size for name, size in file_sizes.items() if name not in listed_names}
    return {name: size for name, size in file_sizes.items() if TEMPORARY_FILE_PATTERN.fullmatch(name)}


def _find_expired_leases(store: StoragePath, leases: Mapping[str, list[str]]) -> Iterator[Garbage]:
    """Yield the directory of each job that has a lease file but is not among the active `leases`."""
    for job_id in (store / "active").list_directories():
        if job_id not in leases and re.fullmatch("[0-9a-f]{32}", job_id):
            file_sizes = _list_managed_files(store / "active" / job_id)
            if LEASE_FILE in file_sizes:
                yield Garbage(f"active/{job_id}", INTERRUPTED_REASON, file_sizes)


def _find_cache_entries(store: StoragePath) -> list[Garbage]:
    """Return the files in the cache directory of `store` and in its subdirectories."""
    file_sizes_by_path = defaultdict[str, dict[str, int]](dict)
    for entry in (store / CACHE_DIRECTORY).list_entries(recursive=True):
        if entry.is_file and _is_managed_file(entry.base_name):
            path = posixpath.relpath(posixpath.dirname(entry.path), store.get_filesystem_path())
            file_sizes_by_path[path][entry.base_name] = entry.size
    return [Garbage(path, "can be computed again", sizes) for path, sizes in sorted(file_sizes_by_path.items())]


def delete_garbage(store: StoragePath, approved: Sequence[Garbage], steps: bool = False, cache: bool = False) -> int:
    """Delete the files in `approved` that are still garbage, and return their total size in bytes.

    They are checked again, with the same `steps` and `cache`, because a job may have started since they were listed.
    """
    current_files = {garbage.path: garbage.file_sizes for garbage in find_garbage(store, steps, cache)}
    freed_bytes = 0
    for garbage in approved:
        names = garbage.file_sizes.keys() & current_files.get(garbage.path, {}).keys()
        _delete_files(store / garbage.path, names)
        freed_bytes += sum(garbage.file_sizes[name] for name in names)
    return freed_bytes


def evict_stage(lease: Lease, path: str) -> None:
    """Delete the stage at `path`, unless a job other than that of `lease` is using it."""
    if path not in lease.list_stages_of_other_jobs():
        delete_stage(lease.store / path)


def delete_stage(stage_directory: StoragePath) -> None:
    """Delete the manifest, the data files and the checkpoints in `stage_directory`."""
    _delete_files(stage_directory, _list_managed_files(stage_directory))


def _is_managed_file(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in MANAGED_FILE_PATTERNS)


def _list_managed_files(directory: StoragePath) -> dict[str, int]:
    return {name: size for name, size in directory.list_file_sizes().items() if _is_managed_file(name)}


def _delete_files(directory: StoragePath, names: Iterable[str]) -> None:
    """Delete the files `names`, and `directory` if it is then empty. The manifest goes first, to uncommit a stage."""
    for name in sorted(names, key=lambda name: name != MANIFEST_FILE):
        directory.delete_file(name)
    directory.delete_if_empty()
