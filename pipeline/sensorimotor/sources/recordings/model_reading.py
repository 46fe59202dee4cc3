"""The `episodes` stage for a trained model.

Each log is matched to the model and parsed independently of the others. A log that cannot be read therefore fails
alone, and the rows of one that can are cached by its content, so that adding a log to a fleet parses only that log.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sensorimotor.sources.recordings import assembly, log_staging, original_images
from sensorimotor.sources.recordings.discovery import content_hash, model_logs
from sensorimotor.sources.recordings.discovery.content_hash import FileHashes
from sensorimotor.sources.recordings.discovery.file_search import Listing, Log, create_no_logs_error
from sensorimotor.sources.recordings.discovery.model_layout import ModelRequest
from sensorimotor.sources.recordings.discovery.table_layout import TableLayout
from sensorimotor.sources.recordings.file_records import FileRecord, get_source_name, merge_records
from sensorimotor.sources.recordings.log_staging import StagedLog
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import CACHE_DIRECTORY, StoragePath, compute_digest
from sensorimotor.store.stage import Stage, StageContext, StageResult
from sensorimotor.store.steps import PlannedSteps
from sensorimotor_actors.episodes import Action, Sense, Spec
from sensorimotor_actors.errors import InputError

STAGE_VERSION = 5
BYTES_PER_SECOND = 40e6
BYTES_PER_ROW = 100
SECONDS_PER_LOG = 0.01
TASKS_PER_WORKER = 8


@dataclass(frozen=True)
class ModelInput:
    """The logs to read for a model, with the files and the cache key of each."""

    listing: Listing
    request: ModelRequest
    logs: Sequence[Log]
    log_files: Sequence[Sequence[StoragePath]]
    cache_keys: Sequence[str]
    hashes: FileHashes
    cache_directory: StoragePath


def plan_model_steps(
    settings: RecordingSettings, listing: Listing, store: StoragePath, spec: Spec, by_position: Collection[str]
) -> PlannedSteps:
    """Return the plan of the steps that the model with `spec` needs from the logs in `listing`."""
    image_side = next((sense.shape[0] for sense in spec.senses if sense.kind == "image"), settings.image_size)
    settings = settings.model_copy(update={"action_kind": spec.action.kind, "image_size": image_side})
    request = ModelRequest(spec, settings, tuple(sorted(by_position)))
    logs, log_files = model_logs.find_model_logs(listing, request)
    hashes = content_hash.hash_files((file for files in log_files for file in files), listing.root, store)
    parameters = [
        STAGE_VERSION,
        settings.model_dump(mode="json", exclude={"path"}),
        spec.model_dump(mode="json"),
        request.by_position,
    ]
    request_key = compute_digest(json.dumps(parameters, sort_keys=True).encode())
    # Staged rows refer to image files by their absolute paths.
    location = listing.root.location if spec.has_images else ""
    cache_keys = [hashes.compute_identity(files, [request_key, location]) for files in log_files]
    cache_directory = store / CACHE_DIRECTORY / "parsed"
    cached_names = cache_directory.list_file_sizes()
    uncached_files = [
        files for key, files in zip(cache_keys, log_files, strict=True) if f"{key}.json" not in cached_names
    ]
    input_bytes = hashes.count_bytes(hashes.hashes)
    uncached_bytes = sum(map(hashes.count_bytes, uncached_files))
    parsed_bytes = input_bytes if spec.has_images else uncached_bytes  # Images are decoded after the cache.
    parallel_seconds = parsed_bytes / BYTES_PER_SECOND + SECONDS_PER_LOG * len(uncached_files)
    stage = Stage(
        "episodes",
        STAGE_VERSION,
        partial(
            _build_episodes,
            identity=hashes.compute_identity(hashes.hashes, [request_key, *listing.list_visible_names()]),
        ),
        unhashed_arguments={
            "model_input": ModelInput(listing, request, logs, log_files, cache_keys, hashes, cache_directory)
        },
        output_bytes=input_bytes // 2 + uncached_bytes,
        parallel_seconds=parallel_seconds if len(hashes.hashes) > 1 else 0,
    )
    load_images = partial(_load_original_images, listing.root, logs, request)
    return PlannedSteps(
        stage, spec, input_bytes // BYTES_PER_ROW, is_count_exact=False, load_original_images=load_images
    )


def _build_episodes(context: StageContext, identity: str, model_input: ModelInput) -> StageResult:
    """Read the logs of `model_input` that are not cached, and write the stage's files. `identity` only keys it."""
    root = model_input.listing.root
    staged_logs = _stage_logs(context, model_input)
    recording = assembly.StagedRecording(root, model_input.cache_directory, dict(model_input.listing.records))
    # A file that another log links to, as HDF5 can, is part of that log.
    linked_names = {name for staged_log in staged_logs for name in staged_log.linked_files}
    tables = []
    for log, files, staged_log in zip(model_input.logs, model_input.log_files, staged_logs, strict=True):
        if get_source_name(log.path, root) in linked_names:
            continue
        tables += staged_log.tables
        merge_records(recording.records, staged_log.records.items())
        recording.unused_streams.update(staged_log.unused_tables.items())
        if staged_log.tables and model_input.request.spec.has_images:
            recording.mark_files_read(get_source_name(file, root) for file in files if model_logs.is_media_file(file))
    recording.add_tables(tables)
    if not recording.tables:
        errors = [message for staged_log in staged_logs for message in staged_log.errors]
        raise InputError(errors[0]) if len(errors) == 1 else create_no_logs_error(root, recording.records)
    spec = _build_spec(model_input.request.spec, recording)
    output_format = assembly.StepFormat(spec, range(len(spec.action.names)))
    return assembly.write_episodes(
        context, recording, output_format, model_input.request.settings.gap, is_training=False
    )


def _stage_logs(context: StageContext, model_input: ModelInput) -> list[StagedLog]:
    """Return each log's result, from the cache or else from the workers, which then add it to the cache."""
    cache_directory = model_input.cache_directory
    cached_sizes = cache_directory.list_file_sizes()
    results = [log_staging.load_cached_log(cache_directory, key, cached_sizes) for key in model_input.cache_keys]
    pending_indices = [index for index, result in enumerate(results) if result is None]
    task_count = min(len(pending_indices), TASKS_PER_WORKER * context.engine.worker_count)
    index_groups = [pending_indices[first::task_count] for first in range(task_count)]
    log_groups = [
        [(model_input.logs[index], model_input.cache_keys[index]) for index in group] for group in index_groups
    ]
    stage_group = partial(_stage_log_group, model_input.listing.root, cache_directory, model_input.request)
    group_results = (
        context.task.gather_results(context.engine.map(stage_group, log_groups), task_count) if task_count else []
    )
    for group, staged_logs in zip(index_groups, group_results, strict=True):
        for index, staged_log in zip(group, staged_logs, strict=True):
            results[index] = staged_log
    changed_files = set(
        model_input.hashes.list_changed_files(
            file for index in pending_indices for file in model_input.log_files[index]
        )
    )
    for index in pending_indices:
        if not changed_files.isdisjoint(model_input.log_files[index]):
            cache_directory.delete_file(f"{model_input.cache_keys[index]}.json")
            path = model_input.logs[index].path
            message = f"{path} changed while it was being read; run again once it is complete"
            record = FileRecord.from_failure(path, message)
            results[index] = StagedLog(
                records={get_source_name(path, model_input.listing.root): record}, errors=[message]
            )
    return [result for result in results if result is not None]


def _stage_log_group(
    root: StoragePath, cache_directory: StoragePath, request: ModelRequest, logs_and_keys: Sequence[tuple[Log, str]]
) -> list[StagedLog]:
    return [log_staging.stage_log(root, cache_directory, key, request, log) for log, key in logs_and_keys]


def _build_spec(model_spec: Spec, recording: assembly.StagedRecording) -> Spec:
    """Return the spec of the steps: the model's columns, with this recording's number types and new action names."""
    senses = []
    for sense in model_spec.senses:
        is_integer = sense.kind == "integer" and np.dtype(recording.dtypes[sense.name]).kind == "i"
        if sense.kind == "float":
            recording.dtypes[sense.name] = np.promote_types(recording.dtypes[sense.name], np.float32).name
        kind = sense.kind if sense.kind == "image" or is_integer else "float"
        senses.append(
            Sense(
                name=sense.name,
                kind=kind,
                shape=sense.shape,
                components=sense.components,
                is_scan=sense.is_scan,
                periods=sense.periods,
            )
        )
    names = model_spec.action.names
    if model_spec.action.kind == "named":
        names = (*names, *sorted(recording.labels.difference(names)))
    action = Action(kind=model_spec.action.kind, names=names)
    return Spec(senses=tuple(senses), action=action, rate=model_spec.rate, black_is_unseen=False)


def _load_original_images(
    root: StoragePath, logs: Sequence[Log], request: ModelRequest, camera: str, locations: Sequence[tuple[str, int]]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the images of `camera` at `locations` with their indices, opening only those `logs` that contain one."""
    source_files = {source_file for source_file, _ in locations}

    def iterate_layouts() -> Iterator[TableLayout]:
        for log in logs:
            if not source_files.isdisjoint(get_source_name(file, root) for file in (log.path, *log.files)):
                yield from model_logs.resolve_readable_layouts(log, request)

    return original_images.load_original_images(root, iterate_layouts(), camera, locations)
