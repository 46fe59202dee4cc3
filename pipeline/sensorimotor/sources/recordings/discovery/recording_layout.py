"""The tables that a training run reads, and the one layout that they share. Input that does not fit is refused."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sensorimotor.sources.recordings import column_matching
from sensorimotor.sources.recordings.column_matching import NoColumnError
from sensorimotor.sources.recordings.discovery import config_advice, table_layout, topic_files
from sensorimotor.sources.recordings.discovery.file_search import Listing, Log, create_no_logs_error
from sensorimotor.sources.recordings.discovery.table_layout import ACTION, ColumnGroups, TableLayout
from sensorimotor.sources.recordings.file_records import FileRecord, FileRecords, format_reason, get_source_name
from sensorimotor.sources.recordings.records import ColumnSelection, NoRowsError, SourceTable, UnsupportedFormatError
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

NO_SELECTED_COLUMNS_REASON = "it has none of the selected columns"


@dataclass(frozen=True)
class RecordingLayout:
    """The layouts of the tables to read. The first one's component names and order are those of `steps`."""

    root: StoragePath
    tables: Sequence[TableLayout]
    records: FileRecords  # What became of each file, unless a table reads it.
    unused_tables: dict[str, str]  # Why each named table, such as a worksheet, is not read.


def resolve_recording_layout(listing: Listing, settings: RecordingSettings) -> RecordingLayout:
    """Return the layout that `settings` give the logs in `listing`, or raise InputError with advice."""
    records = dict(listing.records)
    try:
        tables, selected_tables, selection, groups = _open_and_select(listing, settings, records)
        samples = (column_matching.read_first_batch(table, selection) for table in selected_tables)
        sample = next(filter(None, samples), None)
    except NoColumnError as error:
        raise InputError(f"{error}. {config_advice.format_advice(error.table, settings)}") from None
    except OSError as error:
        raise InputError(
            f"source.path: cannot read {error.filename or listing.root}: {error.strerror or error}"
        ) from None
    if sample is None:
        raise InputError(f"source.path: {listing.root} has no rows")
    reference = table_layout.build_table_layout(selected_tables[0], selection, groups, sample)
    for name, length in reference.lengths.items():
        if not length:
            raise sample.make_cell_error(0, name, "its lists are empty; leave it out")
    for table in selected_tables:
        for path, problem in table.failed_files.items():
            raise InputError(problem if str(path) in problem else f"{path}: {problem}")
    selected_ids = set(map(id, selected_tables))
    unused_tables = [table for table in tables if id(table) not in selected_ids]
    for table in unused_tables:
        record = FileRecord("skipped", NO_SELECTED_COLUMNS_REASON, is_unchecked=table.is_likely_log)
        records |= {get_source_name(file, listing.root): record for file in table.files}
    layouts = [_align_with_reference(table, reference) for table in selected_tables]
    unused_names = {table.name: NO_SELECTED_COLUMNS_REASON for table in unused_tables if table.name}
    return RecordingLayout(listing.root, layouts, records, unused_names)


def _open_and_select(
    listing: Listing, settings: RecordingSettings, records: FileRecords
) -> tuple[list[SourceTable], list[SourceTable], ColumnSelection, ColumnGroups]:
    """Return the opened tables, those that `settings` fit, and their columns. Fallback formats are tried last."""
    errors: list[InputError] = []
    for is_fallback in (False, True):
        logs = [log for log in listing.logs if log.file_format.is_fallback == is_fallback]
        if errors and not settings.observation:
            break
        tables = _open_logs(logs, settings, listing.root, records)
        try:
            if tables:
                return tables, *_select_among_tables(tables, settings)
        except NoColumnError as error:
            errors.append(error)
    raise errors[0] if errors else create_no_logs_error(listing.root, records)


def _open_logs(
    logs: Sequence[Log], settings: RecordingSettings, root: StoragePath, records: FileRecords
) -> list[SourceTable]:
    """Return the tables of `logs`. A file with no rows is added to `records`, and a damaged one raises InputError."""
    tables = []
    errors = {}
    for log in logs:
        try:
            tables += log.open_tables(settings)
        except InputError as error:
            is_skippable = isinstance(error, NoRowsError | UnsupportedFormatError) or log.has_ambiguous_suffix
            if log.path == root or not is_skippable:
                errors[log.path] = error
            record = FileRecord("skipped", format_reason(log.path, error), is_unchecked=not log.is_unrelated(error))
            records[get_source_name(log.path, root)] = record
    # A file that another table links to, as HDF5 can, is part of that table.
    table_paths = {table.path for table in tables}
    linked_files = {file for table in tables for file in table.files if file != table.path}
    for path, open_error in errors.items():
        if path not in linked_files:
            raise open_error
    linked_tables = linked_files & table_paths
    return [table for table in tables if table.path not in linked_tables] or tables


def _select_among_tables(
    tables: list[SourceTable], settings: RecordingSettings
) -> tuple[list[SourceTable], ColumnSelection, ColumnGroups]:
    """Resolve `settings` against the largest group of like tables that they fit, or else against merged topic files."""
    errors = []
    for is_merged in (False, True):
        candidates = topic_files.merge_by_directory(tables, settings) if is_merged else tables
        sizes = Counter[tuple[str, ...]]()
        references: dict[tuple[str, ...], SourceTable] = {}
        for table in candidates:
            references.setdefault(tuple(table.columns), table)
        for table in candidates if len(references) > 1 else ():
            sizes[tuple(table.columns)] += sum(file.stat().st_size for file in table.files[-1:])
        for columns in sorted(references, key=lambda columns: -sizes[columns]):
            try:
                selection, groups = _select_columns(references[columns], settings, candidates)
            except NoColumnError as error:
                errors.append(error)
                continue
            related_tables = [table for table in candidates if _is_related(table, references[columns], selection)]
            return related_tables, selection, groups
    raise next((error for error in errors if error.table.topics and len(error.table.files) > 1), errors[0])


def _select_columns(
    table: SourceTable, settings: RecordingSettings, peers: Sequence[SourceTable]
) -> tuple[ColumnSelection, ColumnGroups]:
    """Return the columns that `settings` select in `table`. By default, a topic must be in all of its `peers`."""
    defaults = dict(table.defaults)
    if table.topics and defaults.get("observation"):
        peer_topics = [peer.topics for peer in peers if peer.topics]
        shared_topics = [name for name in defaults["observation"] if all(name in topics for topics in peer_topics)]
        defaults["observation"] = shared_topics or defaults["observation"]
    completed_settings = table_layout.merge_default_settings(table, settings, defaults)
    if not completed_settings.observation or completed_settings.action is None:
        raise NoColumnError(table, f"{table} does not say which columns are observations and which are the action")
    selection, groups = table_layout.select_table_columns(table, completed_settings, bool(settings.observation))
    if not selection.senses:
        raise NoColumnError(table, f"{table} has no observation besides the action")
    return selection, groups


def _is_related(table: SourceTable, reference: SourceTable, selection: ColumnSelection) -> bool:
    """Return whether `table` has the selected columns of `reference`. Having only some of them is an error."""
    columns = set(table.columns)
    if columns.isdisjoint(selection.signals):
        return False
    if all(map(str.isdecimal, reference.columns)) and len(table.columns) != len(reference.columns):
        raise InputError(f"{table} has {len(table.columns)} columns, but {reference} has {len(reference.columns)}")
    for name in replace(selection, context_columns={}).columns:
        if name not in columns:
            raise NoColumnError(
                table, f"{table} lacks {name}, which {reference} has; move the file, or select fewer columns"
            )
    return True


def _align_with_reference(table: SourceTable, reference: TableLayout) -> TableLayout:
    """Return the layout of `table`, with its named components in the order that `reference` has them."""
    selection = replace(reference.selection, context_columns=table_layout.find_context_columns(table))
    layout = replace(reference, table=table, selection=selection)
    if table.components == reference.table.components:
        return layout
    component_indices = {}
    for vector in (*layout.vectors, ACTION):
        names = layout.list_components(vector)
        expected_names = reference.list_components(vector)
        indices = table_layout.match_components(names, expected_names)
        if (indices >= 0).all():
            component_indices[vector] = indices
        elif not (table_layout.is_numbered(names) or table_layout.is_numbered(expected_names)):
            raise InputError(
                f"{table}: the components of {vector} are {list(names)}, but in {reference} they are "
                f"{list(expected_names)}; give them the same names, or move one of the logs"
            )
    return replace(layout, component_indices=component_indices)
