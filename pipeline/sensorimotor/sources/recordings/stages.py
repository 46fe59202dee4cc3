"""The `recording` source, and its `episodes` stage for training. `model_reading` builds it for a trained model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from sensorimotor.sources.recordings import assembly, model_reading, original_images, step_format
from sensorimotor.sources.recordings.discovery import content_hash, file_search
from sensorimotor.sources.recordings.discovery.content_hash import FileHashes
from sensorimotor.sources.recordings.discovery.recording_layout import RecordingLayout, resolve_recording_layout
from sensorimotor.sources.recordings.discovery.table_layout import TableLayout
from sensorimotor.sources.recordings.file_records import get_source_name
from sensorimotor.sources.recordings.model_reading import BYTES_PER_ROW, BYTES_PER_SECOND, STAGE_VERSION
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.sources.recordings.staging import StagedTable, stage_table
from sensorimotor.sources.recordings.step_format import ImageSizes
from sensorimotor.sources.source import SourceDefinition
from sensorimotor.store import s3
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import Stage, StageContext, StageResult
from sensorimotor.store.steps import PlannedSteps
from sensorimotor_actors.episodes import Action, Spec
from sensorimotor_actors.errors import InputError

IMAGE_COMPRESSION_RATIO = 10


@dataclass(frozen=True)
class Recording:
    """The files under `source.path`. They are opened and hashed at most once, for all the seeds of a run."""

    settings: RecordingSettings
    store: StoragePath
    listing: file_search.Listing

    @cached_property
    def layout(self) -> RecordingLayout:
        return resolve_recording_layout(self.listing, self.settings)

    @cached_property
    def hashes(self) -> FileHashes:
        return content_hash.hash_files(
            content_hash.list_training_files(self.layout.tables), self.listing.root, self.store
        )


def resolve_path(settings: RecordingSettings, directory: Path) -> RecordingSettings:
    """Return `settings` with an absolute `path`. A relative one starts from `directory`."""
    if "://" in settings.path:
        s3.check_uri(settings.path, "source.path")
        return settings
    return settings.model_copy(update={"path": str((directory / Path(settings.path).expanduser()).resolve())})


def inspect_recording(settings: RecordingSettings, directory: Path, store: StoragePath) -> Recording:
    """Return the listing of the files at `settings.path`, without opening them."""
    return Recording(settings, store, file_search.list_logs(StoragePath.from_uri(settings.path)))


def plan_steps(
    settings: RecordingSettings,
    recording: Recording,
    seed: int,
    model_spec: Spec | None = None,
    by_position: Collection[str] = (),
    use_original_size: bool = False,
) -> PlannedSteps:
    """Return the plan of the `episodes` stage of `recording`.

    With `model_spec`, the steps have the columns of that trained model, and `by_position` names the settings
    ("observation", "action") whose columns may have other names. With `use_original_size`, images are not resized.
    """
    if model_spec:
        return model_reading.plan_model_steps(settings, recording.listing, recording.store, model_spec, by_position)
    tables = [
        replace(table, selection=replace(table.selection, use_original_size=use_original_size))
        for table in recording.layout.tables
    ]
    reference = tables[0]
    image_sizes = {
        name: reference.selection.image_shape or original_images.read_original_size(tables, column)
        for name, column in reference.images.items()
        if column
    }
    is_resized = bool(image_sizes) and not use_original_size
    key_settings = settings.with_defaults([] if is_resized else ["image_size"]).model_copy(update={"path": ""})
    hashes = recording.hashes
    identity = hashes.compute_identity(hashes.hashes, recording.listing.list_visible_names())
    input_bytes = hashes.count_bytes(hashes.hashes)
    output_bytes = input_bytes * (IMAGE_COMPRESSION_RATIO if use_original_size else 1) // 2
    stage = Stage(
        "episodes",
        STAGE_VERSION,
        partial(_build_episodes, settings=key_settings, identity=identity, image_sizes=image_sizes),
        unhashed_arguments={"layout": replace(recording.layout, tables=tables), "hashes": hashes},
        output_bytes=output_bytes,
        scratch_bytes=output_bytes,
        parallel_seconds=input_bytes / BYTES_PER_SECOND if len(hashes.hashes) > 1 else 0,
    )
    action = Action(kind="named" if reference.is_action_text else "continuous", names=reference.selection.action)
    return PlannedSteps(
        stage,
        Spec(senses=step_format.build_senses(reference, image_sizes, {}), action=action),
        input_bytes // BYTES_PER_ROW,
        is_count_exact=False,
        plan_native_size=partial(plan_steps, settings, recording, seed, use_original_size=True),
        load_original_images=partial(original_images.load_original_images, recording.listing.root, tables),
    )


RECORDING = SourceDefinition(RecordingSettings, plan_steps, inspect_recording, resolve_path)


def _build_episodes(
    context: StageContext,
    settings: RecordingSettings,
    identity: str,
    image_sizes: ImageSizes,
    layout: RecordingLayout,
    hashes: FileHashes,
) -> StageResult:
    """Read the tables of `layout` and write the stage's files. `identity` only keys the stage."""
    scratch_directory = context.scratch_directory
    results = context.engine.map(partial(_stage_training_table, layout.root, scratch_directory), layout.tables)
    tables = context.task.gather_results(results, len(layout.tables))
    recording = assembly.StagedRecording(layout.root, scratch_directory, dict(layout.records))
    recording.add_tables(tables)
    if not recording.tables:
        raise InputError(f"source.path: {layout.root} has no rows that can be read")
    image_files = hashes.hashes.keys() - {file for table in layout.tables for file in table.table.files}
    recording.mark_files_read(get_source_name(file, layout.root) for file in image_files)
    recording.unused_streams.update(layout.unused_tables.items())
    output_format = step_format.build_step_format(layout.tables[0], image_sizes, recording)
    result = assembly.write_episodes(context, recording, output_format, settings.gap, is_training=True)
    for name in {part.data.name for table in tables for part in table.parts}:
        scratch_directory.delete_file(name)
    for file in hashes.list_changed_files(hashes.hashes):
        raise InputError(f"{file} changed while it was being read; run again once it is complete")
    return result


def _stage_training_table(root: StoragePath, directory: StoragePath, layout: TableLayout) -> StagedTable:
    """Stage the table of `layout` in `directory`, and make sure that an error names it."""
    try:
        return stage_table(root, directory, "rows", layout)
    except InputError as error:
        if str(root) in str(error):
            raise
        raise InputError(f"{layout}: {error}") from None
