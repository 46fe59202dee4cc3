"""Query runs with DuckDB. The tables are registered as Arrow datasets, so S3 needs no DuckDB extension."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from sensorimotor.runs.stored import StoredRun
from sensorimotor.runs.summary import SUMMARY_VIEW, build_summary, has_summary
from sensorimotor.runs.tables import LARGE_TABLES
from sensorimotor_actors.errors import InputError

BATCH_ROW_COUNT = 100_000
CATALOG_QUERY_PATTERN = re.compile(r"\bshow (all )?tables\b|\binformation_schema\b", re.IGNORECASE)
LIST_COLUMNS_QUERY = """
    select table_name as "table", column_name as "column", data_type as "type"
    from information_schema.columns where table_name not like '\\_%' escape '\\' order by table_name, ordinal_position
"""


@dataclass(frozen=True)
class _Partition:
    """The rows of a table that one run or one trial contributes."""

    data: pa.Table | ds.Dataset
    constant_columns: list[str] = field(default_factory=list)  # SQL expressions for columns that `data` lacks.


class _SingleThreadedDataset(ds.FileSystemDataset):
    def scanner(self, **options: Any) -> ds.Scanner:
        """Return a scanner without Arrow's threads, which would outlive a query with LIMIT and crash Python's exit."""
        return super().scanner(**options, use_threads=False)


def query_runs(runs: Sequence[StoredRun], query: str | None) -> pa.RecordBatchReader:
    """Execute each statement of `query` once over `runs`, and return the last one's rows.

    With no query, return the name and type of every column of every table.
    """
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    with suppress(duckdb.InvalidInputException):  # A notebook without ipywidgets raises this, and has no progress bar.
        connection.execute("set enable_progress_bar = false")
    catalog = _LazyCatalog(connection, runs)
    try:
        if CATALOG_QUERY_PATTERN.search(query or LIST_COLUMNS_QUERY):
            for name in catalog.table_names:
                is_referenced = bool(query and re.search(rf"\b{name}\b", query, re.IGNORECASE))
                catalog.create_view(name, schema_only=not is_referenced)
        result = None
        for statement in connection.extract_statements(query or LIST_COLUMNS_QUERY):
            result = catalog.execute_statement(statement)
        reader = pa.table({}).to_reader() if result is None else result.to_arrow_reader(BATCH_ROW_COUNT)
    except duckdb.Error as error:
        raise InputError(str(error)) from None
    return pa.RecordBatchReader.from_batches(reader.schema, _read_batches(reader))


def _read_batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except OSError as error:  # An error that DuckDB raises after the first batch arrives as an OSError.
        raise InputError(str(error)) from None


class _LazyCatalog:
    """Creates a table's view only when a statement needs it, because opening a large table is expensive."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, runs: Sequence[StoredRun]) -> None:
        self._connection = connection
        self._runs = runs
        self._created_names = set[str]()
        view_names = {SUMMARY_VIEW} if any(map(has_summary, runs)) else set()
        self.table_names = sorted(view_names.union(*(run.table_names for run in runs)))

    def execute_statement(self, statement: duckdb.Statement) -> duckdb.DuckDBPyRelation | None:
        """Execute `statement`, creating the views that it needs. Binding precedes any side effect, so it retries."""
        while True:
            try:
                return self._connection.sql(statement)
            except duckdb.CatalogException as error:
                match = re.search(r"Table with name \"?(\w+)", str(error))
                if not match or match[1].lower() not in set(self.table_names) - self._created_names:
                    message = str(error).splitlines()[0]
                    raise InputError(f"{message} The tables are {', '.join(self.table_names)}.") from None
                self.create_view(match[1].lower(), schema_only=False)

    def create_view(self, name: str, schema_only: bool) -> None:
        """Create the view `name` over all runs. With `schema_only`, a large table has only each run's first trial."""
        self._created_names.add(name)
        partitions = []
        for run in self._runs:
            if name in run.table_names and name in LARGE_TABLES:
                partitions += _open_large_table(run, name, schema_only)
            elif name in run.table_names:
                partitions.append(_Partition(run.read_table(name)))
            elif name == SUMMARY_VIEW and has_summary(run):
                partitions.append(_Partition(build_summary(run)))
        casts = _find_common_types([partition.data.schema for partition in partitions])
        selects = []
        for index, partition in enumerate(partitions):
            self._connection.register(f"_{name}_{index}", partition.data)
            columns = [_format_column(column, casts.get(column.name.lower())) for column in partition.data.schema]
            selects.append(f'select {", ".join(partition.constant_columns + columns)} from "_{name}_{index}"')
        if selects:
            self._connection.execute(f'create view "{name}" as {" union all by name ".join(selects)}')


def _open_large_table(run: StoredRun, name: str, schema_only: bool) -> list[_Partition]:
    """Return a partition of the table `name` for each finished trial of `run`, or with `schema_only` for the first."""
    stage_name = LARGE_TABLES[name]
    trials = [trial for trial in run.list_finished_trials() if stage_name in run.trials[trial]["stages"]]
    partitions = []
    for trial in trials[:1] if schema_only else trials:
        output = run.load_stage_output(trial, stage_name, "" if schema_only else name)
        paths = [output.directory.get_filesystem_path(file.name) for file in output.list_files(name)]
        files = ds.dataset(paths, format="parquet", filesystem=output.directory.retrying_filesystem)
        dataset = _SingleThreadedDataset(list(files.get_fragments()), files.schema, files.format, files.filesystem)
        constant_columns = [f"{duckdb.ConstantExpression(run.name)} as run", f"{trial}::bigint as trial"]
        if name in ("steps", "annotations") and "time" not in files.schema.names:  # The source has no clock.
            constant_columns.append("null::double as time")
        partitions.append(_Partition(dataset, constant_columns))
    return partitions


def _get_type_family(data_type: pa.DataType) -> str:
    """Return a name that is equal for types which DuckDB can combine in a UNION."""
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return "number"
    if pa.types.is_list(data_type) or pa.types.is_fixed_size_list(data_type):
        return "list"
    return "bytes" if pa.types.is_fixed_size_binary(data_type) else str(data_type)


def _find_common_types(schemas: Sequence[pa.Schema]) -> dict[str, str]:
    """Return a SQL type for each column whose types in `schemas` conflict, such as discrete and vector actions."""
    families_by_column = defaultdict(set)
    for schema in schemas:
        for column in schema:
            if not pa.types.is_null(column.type):
                families_by_column[column.name.lower()].add(_get_type_family(column.type))
    return {
        name: "double[]" if families == {"number", "list"} else "varchar"
        for name, families in families_by_column.items()
        if len(families) > 1
    }


def _format_column(column: pa.Field, sql_type: str | None) -> str:
    """Return the SELECT expression for `column`, cast to `sql_type` unless that is None."""
    quoted_name = '"' + column.name.replace('"', '""') + '"'
    if sql_type is None:
        return quoted_name
    needs_list = sql_type == "double[]" and _get_type_family(column.type) == "number"
    expression = f"[{quoted_name}]" if needs_list else quoted_name
    return f"{expression}::{sql_type} as {quoted_name}"
