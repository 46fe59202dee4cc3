"""Print tables as aligned text, CSV or JSON, and write them to the file that `--out` names."""

import csv
import io
import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import click
import pyarrow as pa
import pyarrow.parquet as pq

from sensorimotor_actors.atomic_files import check_output_path, open_atomically
from sensorimotor_actors.errors import InputError
from sensorimotor_jobs.markup import FORMATTERS

MAX_TABLE_ROWS = 1_000
CONVERSION_BATCH_ROWS = 10_000
TABLE_SUFFIXES = (".parquet", ".pq", ".csv")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_size(byte_count: float) -> str:
    """Return `byte_count` in GB, or in MB if it is less than 1 GB."""
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"


def get_last_line(text: str) -> str:
    """Return the last line of `text`, which for a traceback is the exception."""
    return "".join(text.splitlines()[-1:])


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print `header` and `rows` as left-aligned columns."""
    lines = [[format_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def format_cell(value: Any) -> str:
    """Return `value` as one line of text for a terminal, with each control character replaced by a space."""
    match value:
        case None:
            return ""
        case float():
            return f"{value:.0f}" if value.is_integer() else f"{value:.6g}"
        case bytes():
            return f"<{len(value)} bytes>"
        case list():
            return f"[{', '.join(map(format_cell, value))}]"
    return "".join(character if character.isprintable() else " " for character in str(value))


def print_result(reader: pa.RecordBatchReader, output_format: str) -> None:
    """Print the rows of `reader`. The `output_format` `table` stops at MAX_TABLE_ROWS; the others stream all."""
    column_names = reader.schema.names
    rows = _iterate_rows(reader)
    if output_format == "csv":
        _write_csv_rows([column_names], sys.stdout)
        _write_csv_rows(rows, sys.stdout)
    elif output_format == "json":
        sys.stdout.write("[")
        for index, row in enumerate(rows):
            record = _to_json_value(dict(zip(column_names, row, strict=True)))
            sys.stdout.write((",\n" if index else "") + json.dumps(record))
        sys.stdout.write("]\n")
    elif output_format in FORMATTERS:
        is_numeric = [_is_numeric_type(data_type) for data_type in reader.schema.types]
        header = list(map(format_cell, column_names))
        cells = (list(map(format_cell, row)) for row in rows)
        sys.stdout.writelines(f"{line}\n" for line in FORMATTERS[output_format](header, cells, is_numeric))
    else:
        print_rows(column_names, list(itertools.islice(rows, MAX_TABLE_ROWS)))
        if next(rows, None) is not None:
            click.echo(f"Only the first {MAX_TABLE_ROWS:,} rows are shown; --format csv prints all of them.", err=True)
    sys.stdout.flush()  # A full disk must raise here, where `main` reports it, instead of at exit.


def _is_numeric_type(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def _iterate_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple]:
    for batch in batches:
        for start in range(0, len(batch), CONVERSION_BATCH_ROWS):
            columns = batch.slice(start, CONVERSION_BATCH_ROWS).columns
            yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _to_json_value(value: Any) -> Any:
    """Return `value` in JSON's types: NaN as null, bytes as hexadecimal, and DuckDB's decimal sums as numbers."""
    match value:
        case dict():
            return {key: _to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_json_value(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case bytes():
            return value.hex()
    return value if value is None or isinstance(value, int | str) else str(value)


def _write_csv_rows(rows: Iterable[Sequence[Any]], file: IO[str]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(_to_csv_value, row) for row in rows)


def _to_csv_value(value: Any) -> Any:
    """Return `value` for a CSV cell. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value.hex() if isinstance(value, bytes) else value


def check_table_path(path: Path) -> None:
    """Raise InputError unless `write_table` can create `path`."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"--out {path} must end in .parquet or .csv")
    check_output_path(path, overwrite=False)


def create_output_file(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Open the file for `--out path`. It appears atomically when the block ends, and never replaces another file."""
    return open_atomically(path, overwrite=False)


def write_table(parts: Iterable[pa.Table], path: Path) -> int:
    """Stream the table `parts` to the new CSV or Parquet file `path`, and return the number of rows."""
    with create_output_file(path) as file:
        return _write_csv_file(parts, file) if path.suffix.lower() == ".csv" else _write_parquet_file(parts, file)


def _write_parquet_file(parts: Iterable[pa.Table], file: IO[bytes]) -> int:
    row_count = 0
    with ExitStack() as stack:
        writer = None
        for part in parts:
            writer = writer or stack.enter_context(pq.ParquetWriter(file, part.schema))
            writer.write_table(part)
            row_count += len(part)
    return row_count


def _write_csv_file(parts: Iterable[pa.Table], file: IO[bytes]) -> int:
    row_count = 0
    with io.TextIOWrapper(file, "utf-8", newline="") as text_file:
        for index, part in enumerate(parts):
            if index == 0:
                _write_csv_rows([part.column_names], text_file)
            _write_csv_rows(_iterate_rows(part.to_batches()), text_file)
            row_count += len(part)
    return row_count
