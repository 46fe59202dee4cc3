"""Inferring the dialect of a text table from its first lines: the delimiter, the first row and the header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sensorimotor.sources.recordings import cell_parsing, column_matching
from sensorimotor.sources.recordings.records import NoRowsError, normalize_name
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

DELIMITERS = "\t;|, "
"""In order of preference, since decimal commas also split rows evenly. The space stands for any run of spaces."""
COMMENT_PREFIX = "#"
NUMBER_PATTERN = re.compile(cell_parsing.NUMBER_PATTERN, re.IGNORECASE)
STRAY_QUOTE_PATTERN = re.compile(r'^([^"]*(?:"[^"]*"[^"]*)*)"')
MIN_LOG_ROWS = 10


@dataclass(frozen=True)
class Dialect:
    """How one text table is written."""

    delimiter: str
    names: list[str]
    units: dict[str, str]
    header_lines: frozenset[str]  # The lines of the header and the units, which a logger repeats when it restarts.
    skipped_line_count: int  # The lines above the first row of data.
    title_row_count: int  # The rows above the header.
    is_likely_log: bool  # Whether it has enough rows of numbers not to be prose or a short list.


@dataclass(frozen=True)
class _Row:
    line_number: int  # From 1.
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if NUMBER_PATTERN.fullmatch(cell)]


def is_comment(line: str) -> bool:
    """Return whether `line` is a comment. A spreadsheet's error value, such as `#N/A`, is a cell."""
    return line.startswith(COMMENT_PREFIX) and not re.match(r"#(N/A|DIV/0!|VALUE!|NUM!)", line)


def infer_dialect(path: StoragePath, lines: Sequence[str], settings: RecordingSettings, delimiter: str = "") -> Dialect:
    """Return the dialect of the table at `path` from its first `lines`. A known `delimiter` is not inferred."""
    numbered_lines = [(number, line) for number, line in enumerate(lines, 1) if not is_comment(line)]
    delimiter = delimiter or _infer_delimiter(numbered_lines)
    all_rows = (_split_line(number, line, delimiter) for number, line in numbered_lines)
    rows = [row for row in all_rows if row.filled_count]
    numeric_row_count = sum(any(map(NUMBER_PATTERN.fullmatch, row.cells)) for row in rows)
    width = _find_common_width(rows)[0] or int(numeric_row_count > len(rows) / 2)
    if not width:
        raise NoRowsError(f"{path} has no rows of numbers separated by commas, semicolons, tabs or spaces")
    first_index, has_header = _find_first_row(path, rows, width, settings)
    first_row = rows[first_index]
    header = first_row if has_header else None
    if header is None and settings.header:
        header = _find_commented_header(lines[: first_row.line_number - 1], delimiter, width)
    data_rows = rows[first_index + has_header :]
    cells = (header or first_row).cells
    if not any(cells[width:]) and not any(any(row.cells[len(cells) :]) for row in data_rows):
        cells = (cells + [""] * width)[:width]  # A delimiter ends only the header, or every row except the header.
    if header:
        names = [normalize_name(cell) or f"unnamed: {position}" for position, cell in enumerate(cells)]
    else:
        names = [str(position) for position in range(len(cells))]
    units_row = data_rows[0] if header and _starts_with_units(data_rows) else None
    unit_cells = units_row.cells if units_row else []
    return Dialect(
        delimiter,
        names,
        units={name: normalize_name(unit) for name, unit in zip(names, unit_cells, strict=False) if unit},
        header_lines=frozenset(lines[row.line_number - 1].strip() for row in (header, units_row) if row),
        skipped_line_count=units_row.line_number if units_row else first_row.line_number - (not has_header),
        title_row_count=first_index,
        is_likely_log=numeric_row_count >= max(len(rows) / 2, MIN_LOG_ROWS if header else 2),
    )


def _infer_delimiter(numbered_lines: Sequence[tuple[int, str]]) -> str:
    """Return the delimiter that splits the most lines into the same number of cells."""
    row_counts = {
        delimiter: _find_common_width(
            [_split_line(number, line, delimiter) for number, line in numbered_lines if delimiter in line]
        )[1]
        for delimiter in DELIMITERS
    }
    if any(row_counts[delimiter] for delimiter in DELIMITERS if delimiter != " "):
        row_counts[" "] //= 2  # Titles and dates contain spaces too, so spaces must do much better.
    return max(DELIMITERS, key=row_counts.__getitem__)


def _split_line(line_number: int, line: str, delimiter: str) -> _Row:
    if line.count('"') % 2:
        line = STRAY_QUOTE_PATTERN.sub(r"\1", line)
    if delimiter == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return _Row(line_number, [cell.strip() for cell in cells])


def _find_common_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """Return the most frequent number of cells above 1, and the number of `rows` that have it."""
    row_counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and any(row.cells))
    return max(row_counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _find_first_row(
    path: StoragePath, rows: Sequence[_Row], width: int, settings: RecordingSettings
) -> tuple[int, bool]:
    """Return the index in `rows` of the table's first row, below any title, and whether that row is a header."""
    action_names = [
        normalize_name(name) for name in settings.action or () if isinstance(name, str) and re.search(r"[^\d.*?]", name)
    ]
    for index, row in enumerate(rows if action_names and settings.header else []):
        cells = [normalize_name(cell) for cell in row.cells]
        if len(cells) > 1 and all(name in cells or column_matching.match_names(cells, name) for name in action_names):
            return index, True
    full_width_indices = [index for index, row in enumerate(rows) if len(row.cells) == width]
    filled_indices = (
        index for index in full_width_indices if 2 * rows[index].filled_count > width or rows[index].numbers
    )
    first_index = next(filled_indices, full_width_indices[0])
    previous_row = rows[first_index - 1]
    if (
        first_index
        and not previous_row.numbers
        and previous_row.filled_count >= width - 1
        and rows[first_index].numbers
    ):
        first_index -= 1  # The header has one delimiter more or fewer than the data.
    for row in rows[:first_index]:
        if 2 * len(row.numbers) > max(row.filled_count, 1):
            raise InputError(f"{path}, row {row.line_number}: {row.filled_count} values, where other rows have {width}")
    if settings.header != "auto":
        return first_index, settings.header
    first_row = rows[first_index]
    if first_row.numbers and _may_be_header(first_row, rows[first_index + 1 :]):
        raise InputError(f"{path}, row {first_row.line_number}: this may be a header or data; set source.header")
    return first_index, not first_row.numbers


def _may_be_header(row: _Row, later_rows: Sequence[_Row]) -> bool:
    """Return whether `row`, which contains numbers, counts 0, 1, 2, ... or has a word that its column does not."""
    same_width_rows = [other.cells for other in later_rows if len(other.cells) == len(row.cells)]
    for cell, *column in zip(row.cells, *same_width_rows, strict=True):
        is_word = not NUMBER_PATTERN.fullmatch(cell) and cell.lower() not in cell_parsing.MISSING_NUMBER_TEXTS
        if not column or not is_word or cell in column:
            continue
        if len(set(column)) <= len(column) / 10 or all(map(NUMBER_PATTERN.fullmatch, column)):
            return True
    return len(row.numbers) > 2 and row.numbers == [str(position) for position in range(len(row.numbers))]


def _find_commented_header(lines: Sequence[str], delimiter: str, width: int) -> _Row | None:
    """Return the last comment in `lines` that has `width` names, as numpy's `savetxt` writes it."""
    for line_number, line in reversed(list(enumerate(lines, 1))):
        for header_delimiter in (delimiter, ",", " ") if is_comment(line) else ():
            row = _split_line(line_number, line.lstrip(COMMENT_PREFIX).strip(), header_delimiter)
            if len(row.cells) == width and not row.numbers:
                return row
    return None


def _starts_with_units(rows: Sequence[_Row]) -> bool:
    """Return whether the first of `rows` has no number, and has a word where the second has a number."""
    if len(rows) < 2 or rows[0].numbers:
        return False
    if set(rows[0].cells) <= {"", "-"}:  # Every column is dimensionless.
        return True
    return any(
        NUMBER_PATTERN.fullmatch(value) and unit.lower() not in cell_parsing.MISSING_NUMBER_TEXTS
        for unit, value in zip(rows[0].cells, rows[1].cells, strict=False)
    )
