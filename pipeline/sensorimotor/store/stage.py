"""Stages: cached units of work that communicate only through files.

A stage's key is a hash of its name, version, parameters and inputs' keys. Its build function receives nothing else that
could change the result. The manifest is written last, so a stage that has one is complete.
"""

import functools
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sensorimotor.store.engine import Engine
from sensorimotor.store.files import CACHE_DIRECTORY, CorruptFileError, DataFile, StoragePath, compute_digest
from sensorimotor.store.lease import Lease
from sensorimotor.store.manifest import StageManifest, read_stage_manifest, write_stage_manifest
from sensorimotor.store.progress import Progress, ProgressTask

MAX_REBUILDS = 100


@dataclass(frozen=True)
class StageResult:
    """The return value of a build function: the data files that it wrote, and JSON metadata for the manifest."""

    files: Sequence[DataFile]
    info: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StageContext:
    """The first argument of a build function. The scratch directory is deleted when the job ends."""

    output_directory: StoragePath
    scratch_directory: StoragePath
    engine: Engine
    task: ProgressTask

    @property
    def cache_directory(self) -> StoragePath:
        """The store's directory for results that stages share, and that can be computed again."""
        return self.output_directory.parent.parent.parent / CACHE_DIRECTORY


@dataclass(frozen=True)
class Stage:
    """The plan for one stage. Constructing it builds nothing."""

    name: str
    version: int
    """It must be incremented whenever the same parameters would give a different result."""
    build: functools.partial[StageResult]
    """Its keywords are the stage's parameters. It is called with a `StageContext` and each input's `StageOutput`."""
    inputs: Mapping[str, Stage] = field(default_factory=dict)
    unhashed_arguments: Mapping[str, Any] = field(default_factory=dict)
    """Further keyword arguments for `build`, such as paths, which are not part of the key."""
    output_bytes: int = 0
    """The estimated size of the output."""
    scratch_bytes: int = 0
    """The estimated peak size of the scratch files."""
    parallel_seconds: float = 0
    """The estimated CPU time that could be divided between several workers."""
    precompute: Callable[..., Any] | None = None
    """Work that an idle worker may do during the preceding stage, given the output directory and the inputs."""
    uses_gpu: bool = False
    """Whether the build calls the engine's `train` or `call_on_device`, and so needs a GPU if `compute.gpu` is set."""

    @functools.cached_property
    def path(self) -> str:
        """The stage's directory relative to the store: `stages/NAME/KEY`."""
        input_paths = {name: stage.path for name, stage in self.inputs.items()}
        identity = [self.name, self.version, self.build.keywords, input_paths]
        text = json.dumps(identity, sort_keys=True, default=lambda settings: settings.model_dump(mode="json"))
        return f"stages/{self.name}/{compute_digest(text.encode())}"


@dataclass(frozen=True)
class StageOutput:
    """The files and metadata of a committed stage."""

    directory: StoragePath
    files: Sequence[DataFile]
    info: Mapping[str, Any]

    def list_files(self, name: str) -> list[DataFile]:
        """Return the files whose stem is `name`, or `name` followed by a hyphen and a part number."""
        return [file for file in self.files if file.base_name == name]

    def read_bytes(self, name: str) -> bytes:
        """Return the content of the only file called `name`."""
        (file,) = self.list_files(name)
        return self.directory.read_data_file(file).to_pybytes()

    def read_table(self, name: str) -> pa.Table:
        """Return the concatenation of all parts of the table `name`."""
        return pa.concat_tables(self.directory.read_table(file) for file in self.list_files(name))


def load_committed_output(directory: StoragePath) -> StageOutput | None:
    """Return the output in `directory`, or None unless it has a manifest and every listed file has the listed size.

    Checksums are verified later, when a file is read.
    """
    manifest = read_stage_manifest(directory)
    if manifest is None:
        return None
    sizes = directory.list_file_sizes()
    if any(sizes.get(file.name) != file.size for file in manifest.files):
        return None
    return StageOutput(directory, manifest.files, manifest.info)


def sort_topologically(stages: Sequence[Stage]) -> Iterator[Stage]:
    """Yield `stages` and their transitive inputs, once each, with every stage after its inputs."""
    stages_by_path = {}
    for stage in stages:
        for dependency in sort_topologically(list(stage.inputs.values())):
            stages_by_path[dependency.path] = dependency
        stages_by_path[stage.path] = stage
    return iter(stages_by_path.values())


def find_missing_stages(store: StoragePath, targets: Sequence[Stage]) -> list[Stage]:
    """Return the stages to build to obtain `targets`, in build order. A committed stage does not need its inputs."""
    required_paths = {stage.path for stage in targets}
    missing_stages = []
    for stage in reversed(list(sort_topologically(targets))):
        directory = store / stage.path
        # A committed stage that has since lost a file is repaired, even if no other stage requires it.
        if (stage.path in required_paths or read_stage_manifest(directory)) and not load_committed_output(directory):
            required_paths.update(dependency.path for dependency in stage.inputs.values())
            missing_stages.append(stage)
    return missing_stages[::-1]


def build_missing_stages(targets: Sequence[Stage], lease: Lease, engine: Engine, progress: Progress) -> None:
    """Build `targets` and their missing inputs. A reader deletes a corrupt file, whose stage is then built again."""
    rebuild_count = 0
    precomputed_paths = set[str]()
    while pending_stages := find_missing_stages(lease.store, targets):
        stage = pending_stages[0]
        try:
            if len(pending_stages) > 1:
                _start_precomputation(pending_stages[1], precomputed_paths, lease, engine)
            build_stage(stage, lease.store / stage.path, lease, engine, progress)
        except CorruptFileError as error:
            rebuild_count += 1
            if rebuild_count > MAX_REBUILDS:
                raise
            progress.log_message(f"{error}; rebuilding its stage")


def _start_precomputation(stage: Stage, precomputed_paths: set[str], lease: Lease, engine: Engine) -> None:
    """Start `stage.precompute` if its inputs are committed, and record that in `precomputed_paths`."""
    if not stage.precompute or stage.path in precomputed_paths:
        return
    if stage.uses_gpu and engine.device != "cpu":  # The stage's own build is faster than an idle CPU.
        return
    inputs = _load_inputs(stage, lease.store)
    if None not in inputs.values():
        precomputed_paths.add(stage.path)
        engine.call_in_background(functools.partial(stage.precompute, lease.store / stage.path, **inputs))


def _load_inputs(stage: Stage, store: StoragePath) -> dict[str, StageOutput | None]:
    return {name: load_committed_output(store / dependency.path) for name, dependency in stage.inputs.items()}


def build_stage(
    stage: Stage, output_directory: StoragePath, lease: Lease, engine: Engine, progress: Progress
) -> StageOutput:
    """Build `stage` into `output_directory` and commit it. Its inputs must be committed in the store of `lease`."""
    start_time = time.monotonic()
    inputs = _load_inputs(stage, lease.store)
    if None in inputs.values():
        raise CorruptFileError(f"an input of {output_directory} was deleted")
    _delete_truncated_files(output_directory)
    with progress.track_task(stage.name) as task:
        context = StageContext(output_directory, lease.directory, engine, task)
        result = stage.build(context, **inputs, **stage.unhashed_arguments)
    manifest = StageManifest(sorted(result.files, key=lambda file: file.name), result.info)
    write_stage_manifest(
        output_directory,
        manifest,
        stage_name=stage.name,
        stage_version=stage.version,
        input_paths=[dependency.path for dependency in stage.inputs.values()],
        duration_seconds=time.monotonic() - start_time,
        node_ids=engine.pop_node_ids(),
    )
    pa.default_memory_pool().release_unused()
    return StageOutput(output_directory, manifest.files, manifest.info)


def _delete_truncated_files(directory: StoragePath) -> None:
    """Delete each file whose size differs from the manifest's, so that a resumed build does not reuse it."""
    if manifest := read_stage_manifest(directory):
        sizes = directory.list_file_sizes()
        for file in manifest.files:
            if sizes.get(file.name, file.size) != file.size:
                directory.delete_file(file.name)
