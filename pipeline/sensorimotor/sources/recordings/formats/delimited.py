"""Text tables, plain or compressed. This module turns a file into lines, and `text_rows` parses them."""

import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import charset_normalizer

from sensorimotor.sources.recordings.formats import text_rows
from sensorimotor.sources.recordings.records import FileFormat, NoRowsError, SourceTable, UnsupportedFormatError
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError

MAX_LINE_LENGTH = 1_000_000
MAX_PADDING_LENGTH = 200_000_000
"""A logger may preallocate its file, but a longer run of NUL characters than this is refused."""
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
COMPRESSION_SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zst", ".zip")
UNSUPPORTED_SIGNATURES = {b"MDF     ": "MDF", b"UnFinMF ": "MDF", b"WPILOG": "WPILOG"}
"""The first bytes of binary logs that may have a text table's suffix, such as `.dat`."""
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x01-\x08\x0e-\x1a]")
TEXT_SAMPLE_BYTES = 1_000
MAX_CONTROL_CHARACTER_COUNT = 20
"""A file with more control characters than this in its first TEXT_SAMPLE_BYTES is binary."""


def open_text_file(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the one table in the text file at `path`."""
    with _open_decompressed(path) as stream:
        prefix = _read_whole_lines(stream)
    for signature, format_name in UNSUPPORTED_SIGNATURES.items():
        if prefix.startswith(signature):
            raise UnsupportedFormatError.for_format(path, format_name)
    if not prefix.strip(b"\0"):
        raise NoRowsError(f"{path} is not text: it starts with only NUL bytes" if prefix else f"{path} is empty")
    encoding = _detect_encoding(prefix)
    sample = prefix[:TEXT_SAMPLE_BYTES].decode(encoding, errors="replace")
    if len(CONTROL_CHARACTER_PATTERN.findall(sample)) > MAX_CONTROL_CHARACTER_COUNT:
        raise NoRowsError(f"{path} is not text: it starts with binary data")
    open_lines = functools.partial(_open_lines, path, encoding)
    return [text_rows.open_text_table(path, open_lines, settings)]


FORMAT = FileFormat(
    "CSV and other text tables",
    open_text_file,
    suffixes=tuple(suffix + compression for suffix in (".csv", ".tsv") for compression in COMPRESSION_SUFFIXES),
    ambiguous_suffixes=tuple(
        suffix + compression for suffix in (".txt", ".dat", ".data", ".log") for compression in COMPRESSION_SUFFIXES
    ),
)


def _detect_encoding(prefix: bytes) -> str:
    """Return the encoding of a file that starts with `prefix`.

    Any bytes decode as Windows-1252, whereas valid UTF-8 is never an accident, so UTF-8 takes precedence over it.
    """
    matches = charset_normalizer.from_bytes(prefix, cp_isolation=ENCODINGS, threshold=1)
    best_match = matches.best()
    is_valid_utf8 = any("utf_8" in match.could_be_from_charset for match in matches)
    if best_match is None or (is_valid_utf8 and best_match.encoding == "cp1252"):
        return "utf_8"
    return best_match.encoding


def _read_whole_lines(stream: IO[bytes]) -> bytes:
    """Return up to MAX_LINE_LENGTH bytes of `stream`, ending between two characters in any of ENCODINGS."""
    prefix = stream.read(MAX_LINE_LENGTH)
    last_newline = prefix.rfind(b"\n")
    if len(prefix) < MAX_LINE_LENGTH or last_newline < 0:
        return prefix
    return prefix[: last_newline // 2 * 2 + 2] if b"\0" in prefix else prefix[: last_newline + 1]


@contextmanager
def _open_decompressed(path: StoragePath) -> Iterator[IO[bytes]]:
    """Open the file at `path`, decompressing it if its suffix names a compression."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    compression = infer_compression(path.name.lower())
    with path.open() as file:
        try:
            yield compr[compression](file, mode="rb")
        except InputError:
            raise
        except Exception as error:  # Each compression library has its own exception types.
            if compression is None:
                raise
            raise InputError(f"{path} cannot be unpacked as {compression}: {error}") from None


@contextmanager
def _open_lines(path: StoragePath, encoding: str) -> Iterator[Iterator[str]]:
    with _open_decompressed(path) as stream:
        yield _iterate_lines(path, io.TextIOWrapper(stream, encoding, errors="replace"))


def _iterate_lines(path: StoragePath, text: IO[str]) -> Iterator[str]:
    """Yield the lines of `text`, without long runs of NUL padding. A line or a run past its limit is refused."""
    padding_length = 0
    for line in iter(functools.partial(text.readline, MAX_LINE_LENGTH), ""):
        if len(line) == MAX_LINE_LENGTH:
            padding_count = line.count("\0")
            padding_length += padding_count
            if padding_length > MAX_PADDING_LENGTH:
                raise InputError(f"{path} has over {MAX_PADDING_LENGTH // 10**6} MB of NUL bytes, which is the limit")
            if not line.endswith("\0"):
                raise InputError(f"{path} has a line of over 1 MB, which is the limit")
            if padding_count == len(line):
                continue
        yield line
