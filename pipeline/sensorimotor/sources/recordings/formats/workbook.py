"""Excel and OpenDocument workbooks, through python-calamine. Each worksheet is read as a text table would be."""

import datetime
import functools
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from sensorimotor.sources.recordings.formats import text_rows
from sensorimotor.sources.recordings.records import FileFormat, NoRowsError, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra

MAX_UNCOMPRESSED_BYTES = 2_000_000_000
"""A worksheet is loaded into memory whole."""
SEPARATOR_REPLACEMENTS = str.maketrans({"\t": " ", "\n": " ", "\r": " ", '"': "'"})


def open_workbook(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return a table for each worksheet of the workbook at `path` that has rows."""
    require_extra("python_calamine", "xlsx", f"reading {path}")
    with _load_workbook(path) as workbook:
        names = [
            worksheet.name for worksheet in workbook.sheets_metadata if worksheet.typ == type(worksheet.typ).WorkSheet
        ]
    tables = []
    errors = {}
    for name in names:
        try:
            table = text_rows.open_text_table(
                path, functools.partial(_open_lines, path, name), settings, delimiter="\t"
            )
            tables.append(replace(table, name=name if len(names) > 1 else ""))
        except NoRowsError as error:
            errors[name] = error
        except InputError as error:
            raise InputError(f"{error} (in the worksheet {name!r})") from None
    if not tables:
        raise NoRowsError(f"{path} has no worksheet with rows of numbers")
    unused_streams = dict.fromkeys(errors, "a worksheet with no rows of numbers")
    return [replace(table, unused_streams=unused_streams) for table in tables]


FORMAT = FileFormat("Excel workbooks", open_workbook, suffixes=(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"))


@contextmanager
def _load_workbook(path: StoragePath) -> Iterator[Any]:
    import python_calamine

    with path.open() as file:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:  # An .xls file is not an archive.
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MAX_UNCOMPRESSED_BYTES // 10**9} GB, which is the limit; export it as CSV"
                )
        file.seek(0)
        try:
            with python_calamine.CalamineWorkbook.from_filelike(file) as workbook:
                yield workbook
        except python_calamine.CalamineError as error:
            raise InputError(f"{path} is not a readable workbook: {error}") from None


@contextmanager
def _open_lines(path: StoragePath, worksheet_name: str) -> Iterator[Iterator[str]]:
    """Provide the rows of one worksheet as tab-separated lines, the first of which is the worksheet's row 1."""
    with _load_workbook(path) as workbook:
        worksheet = workbook.get_sheet_by_name(worksheet_name, load_merged_cells=False)
        rows = worksheet.iter_rows() if worksheet.height else ()
        yield ("\t".join(map(_format_cell, row)) + "\n" for row in rows)


def _format_cell(value: object) -> str:
    """Return the cell `value` as text. A workbook stores integers as floats, so they lose their fraction here."""
    match value:
        case float():
            return repr(value).removesuffix(".0")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            minutes, seconds = divmod(value.total_seconds(), 60)
            return f"{int(minutes) // 60}:{int(minutes) % 60:02d}:{seconds:06.3f}"
        case _:
            return str(value).translate(SEPARATOR_REPLACEMENTS)
