"""Parsing the lines of a text table. This module classifies the lines, and pyarrow splits the rows into text cells."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sensorimotor.sources.recordings.formats.dialect import (
    NUMBER_PATTERN,
    STRAY_QUOTE_PATTERN,
    Dialect,
    infer_dialect,
    is_comment,
)
from sensorimotor.sources.recordings.records import ColumnSelection, NoRowsError, RowBatch, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

SAMPLE_LINE_COUNT = 200
MAX_CELL_LINES = 100
MAX_BLANK_ROWS = 2_000_000
"""More consecutive rows without data than this are refused. A spreadsheet exports at most 1,048,576."""
BLOCK_BYTES = 4_000_000
PADDING_CHARACTERS = " \t\r\n\0\x1a\xa0\ufeff"
MULTILINE_CELL_PATTERN = re.compile(r'(?<=[,;\t])"[^",;\t\n][^"\n]*\n[^"]*"(?=[,;\t\n]).*')
TRUNCATED_LINE_REASON = "lines that were cut short"
type LineOpener = Callable[[], AbstractContextManager[Iterator[str]]]


def open_text_table(
    path: StoragePath, open_lines: LineOpener, settings: RecordingSettings, delimiter: str = ""
) -> SourceTable:
    """Return the table whose lines `open_lines` provides. Its `delimiter` is inferred unless it is given."""
    with open_lines() as lines:
        sample = list(itertools.islice(lines, SAMPLE_LINE_COUNT))
    if sample and "\0" in sample[0].strip(PADDING_CHARACTERS):
        raise NoRowsError(f"{path} is not text")
    sample = _join_multiline_cells([line.replace("\0", "").lstrip("\ufeff") for line in sample])
    try:
        dialect = infer_dialect(path, sample, settings, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    read_batches = functools.partial(_read_batches, path, open_lines, dialect)
    return SourceTable(
        path,
        dialect.names,
        read_batches,
        [path],
        units=dialect.units,
        is_plain=True,
        is_likely_log=dialect.is_likely_log,
    )


def _join_multiline_cells(lines: list[str]) -> list[str]:
    """Return `lines` with each quoted multiline cell on one line, followed by blank lines that keep the numbering."""

    def replace_newlines(match: re.Match[str]) -> str:
        return match[0].replace("\n", " ") + "\n" * match[0].count("\n")

    return MULTILINE_CELL_PATTERN.sub(replace_newlines, "".join(lines)).splitlines(keepends=True)


@dataclass
class _Block:
    """Consecutive rows of data, as text."""

    line_numbers: list[int] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    restart_indices: list[int] = field(default_factory=list)  # The rows that follow a repeated header.
    notes: Counter[str] = field(default_factory=Counter)
    truncated_count: int = 0

    def drop_truncated_row(self, dialect: Dialect, has_newline: bool) -> None:
        """Remove the last row if the logger stopped while writing it. `has_newline` says whether its line ended."""
        if self.rows and _is_truncated(self.rows[-1], self.rows[-50:-1], dialect, has_newline):
            self.rows.pop()
            self.line_numbers.pop()
            self.truncated_count += 1


def _read_batches(
    path: StoragePath, open_lines: LineOpener, dialect: Dialect, selection: ColumnSelection
) -> Iterator[RowBatch]:
    with open_lines() as lines:
        numbered_lines = itertools.islice(enumerate(lines, 1), dialect.skipped_line_count, None)
        for block in _group_into_blocks(path, numbered_lines, dialect):
            yield _parse_block(path, block, dialect, selection.columns)


def _group_into_blocks(
    path: StoragePath, numbered_lines: Iterator[tuple[int, str]], dialect: Dialect
) -> Iterator[_Block]:
    """Yield the rows of data in blocks of about BLOCK_BYTES, counting the headers, comments and blank rows between."""
    block = _Block(notes=Counter({"skipped rows above the table": dialect.title_row_count}))
    blank_characters = PADDING_CHARACTERS + dialect.delimiter + '"'
    header_lines = tuple(dialect.header_lines)
    block_bytes = 0
    last_data_line_number = 0
    line = ""
    for line_number, line in _join_quoted_lines(numbered_lines, dialect):
        row = line.strip(PADDING_CHARACTERS)
        if header_lines and row.endswith(header_lines):
            block.drop_truncated_row(dialect, has_newline=True)
            block.restart_indices.append(len(block.rows))
            if row in header_lines:
                block.notes["skipped repeated headers"] += 1
            else:  # The restarted logger appended its header to an unfinished row.
                block.truncated_count += 1
        elif row[:1] == "#" and is_comment(row):
            block.notes["skipped comments"] += 1
        elif not row.strip(blank_characters):
            block.notes["skipped blank rows"] += 1
        else:
            if block_bytes >= BLOCK_BYTES and block.restart_indices[-1:] != [len(block.rows)]:
                yield block
                block = _Block()
                block_bytes = 0
            block.line_numbers.append(line_number)
            block.rows.append(" ".join(row.split()) if dialect.delimiter == " " else line.strip("\n\0\x1a"))
            block_bytes += len(line)
            last_data_line_number = line_number
            continue
        if line_number - last_data_line_number > MAX_BLANK_ROWS:
            raise InputError(f"{path} has over {MAX_BLANK_ROWS:,} consecutive rows without data, which is the limit")
    block.drop_truncated_row(dialect, has_newline=line.endswith("\n"))
    yield block


def _join_quoted_lines(numbered_lines: Iterator[tuple[int, str]], dialect: Dialect) -> Iterator[tuple[int, str]]:
    """Yield `numbered_lines` with those of one quoted cell joined. A quote that would span a full row is stray."""

    def is_full_row(line: str) -> bool:
        return line.count(dialect.delimiter) >= len(dialect.names) - 1

    lookahead: list[tuple[int, str]] = []
    while numbered_line := (lookahead.pop(0) if lookahead else next(numbered_lines, None)):
        line_number, line = numbered_line
        if '"' in line and line.count('"') % 2 and not is_comment(line):
            lookahead += itertools.islice(numbered_lines, MAX_CELL_LINES - len(lookahead))
            closing_index = next((index for index, (_, text) in enumerate(lookahead) if text.count('"') % 2), -1)
            continuation_lines = [text for _, text in lookahead[: closing_index + 1]]
            if continuation_lines and not (is_full_row(line) and any(map(is_full_row, continuation_lines))):
                line += "".join(continuation_lines)
                del lookahead[: len(continuation_lines)]
            else:
                line = STRAY_QUOTE_PATTERN.sub(r"\1", line)
        yield line_number, line


def _is_truncated(row: str, earlier_rows: list[str], dialect: Dialect, has_newline: bool) -> bool:
    """Return whether `row`, the last before a stop, lacks cells or ends within a number or a name."""
    cells, *earlier_cells = csv.reader([row, *earlier_rows], delimiter=dialect.delimiter)
    if len(cells) < len(dialect.names):
        return True
    last_cell = cells[-1].strip()
    last_column = {row_cells[-1].strip() for row_cells in earlier_cells}
    if has_newline or not last_cell or last_cell in last_column or NUMBER_PATTERN.fullmatch(last_cell):
        return False
    return bool(NUMBER_PATTERN.fullmatch(last_cell + "0")) or any(cell.startswith(last_cell) for cell in last_column)


def _parse_block(path: StoragePath, block: _Block, dialect: Dialect, names: list[str]) -> RowBatch:
    """Return the columns `names` of `block` as text."""
    dropped_rows = {TRUNCATED_LINE_REASON: block.truncated_count}
    if not block.rows:
        return RowBatch(path, np.array([], int), {}, notes=block.notes, dropped_rows=dropped_rows)
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def reject_row(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "error"

    # Arrow gets positions as its column names, since the header's may be duplicated.
    positions = [str(position) for position in range(len(dialect.names))]
    positions_by_name = dict(zip(reversed(dialect.names), reversed(positions), strict=True))
    text = "\n".join([*block.rows, ""]).encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(column_names=positions, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=reject_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(positions, pa.string()),
                include_columns=[positions_by_name[name] for name in names],
            ),
        )
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise InputError(f"{path} cannot be read as a table: {error}") from None
        line_number = block.line_numbers[invalid_rows[0].number - 1]
        problem = f"{invalid_rows[0].actual_columns} values, where the table has {len(positions)}"
        raise InputError(f"{path}, row {line_number}: {problem}") from None
    if len(table) != len(block.rows):
        raise InputError(f"{path}, rows {block.line_numbers[0]} to {block.line_numbers[-1]}: a quote is not closed")
    return RowBatch(
        path,
        np.array(block.line_numbers),
        {name: pc.utf8_trim(table[positions_by_name[name]].combine_chunks(), ' \t"\xa0') for name in names},
        restarts=np.isin(np.arange(len(table)), block.restart_indices),
        notes=block.notes,
        delimiter=dialect.delimiter,
        dropped_rows=dropped_rows,
    )
