"""Parsing ArduPilot's DataFlash logs, binary and text, into one array per field.

pymavlink defines the field types and their scaling. Its readers are not used, because they stop at the first unknown
message, and its binary indexer ends the process when a format record is corrupt.
"""

import array
import io
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from pymavlink.DFReader import FORMAT_TO_STRUCT

SYNC_BYTES = b"\xa3\x95"
HEADER_BYTES = 3
FORMAT_TYPE_ID = 0x80
FORMAT_RECORD = struct.Struct("<3xBB4s16s64s")
MAX_PADDING_BYTES = 528
"""A flash chip's last page leaves up to this many unused bytes at the end of an intact log."""
NUMBER_PATTERN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


@dataclass
class MessageType:
    """A type of message that a log declares, and where its messages are."""

    name: str
    type_id: int
    field_types: str  # one character per field
    field_names: list[str]
    positions: array.array[int] = field(default_factory=lambda: array.array("q"))
    records: bytearray = field(default_factory=bytearray)  # the messages, concatenated

    @property
    def is_valid(self) -> bool:
        """Whether each field has a known type and a distinct name."""
        has_known_types = set(self.field_types) <= FORMAT_TO_STRUCT.keys()
        return has_known_types and len(self.field_types) == len(set(self.field_names)) == len(self.field_names)


@dataclass(frozen=True)
class DataFlashLog:
    """The message types of a log."""

    message_types: list[MessageType]
    is_binary: bool
    corruption_note: str  # which part of the file could not be parsed, or empty if the file is intact

    def parse_fields(self, message_type: MessageType) -> dict[str, np.ndarray]:
        """Return each field of a valid `message_type` as an array, of strings for text and of floats for numbers."""
        return _parse_binary_fields(message_type) if self.is_binary else _parse_text_fields(message_type)


def parse_log(file: IO[bytes]) -> DataFlashLog:
    """Group the messages in the binary or text log `file` by type."""
    is_binary = file.read(len(SYNC_BYTES)) == SYNC_BYTES
    file.seek(0)
    return _parse_binary_log(file.read()) if is_binary else _parse_text_log(file)


def _parse_binary_log(data: bytes) -> DataFlashLog:
    """Parse `data`, resuming at the next sync bytes after anything that is not a message."""
    types_by_id: dict[int, MessageType] = {}
    lengths = defaultdict(int, {FORMAT_TYPE_ID: FORMAT_RECORD.size})
    types_by_format: dict[bytes, MessageType] = {}
    parsed_byte_count = 0
    parsed_end = 0
    offset = 0
    while 0 <= offset <= len(data) - HEADER_BYTES:
        type_id = data[offset + 2]
        stop = offset + lengths[type_id]
        if not data.startswith(SYNC_BYTES, offset) or not offset < stop <= len(data):
            offset = data.find(SYNC_BYTES, offset + 1)
            continue
        record = data[offset:stop]
        if type_id != FORMAT_TYPE_ID:
            message_type = types_by_id[type_id]
            message_type.positions.append(offset)
            message_type.records += record
        else:
            declared_id, length, *texts = FORMAT_RECORD.unpack(record)
            name, field_types, field_names = (_decode_text(text) for text in texts)
            if declared_id != FORMAT_TYPE_ID and length >= HEADER_BYTES:
                message_type = MessageType(name, declared_id, field_types, field_names.split(","))
                types_by_id[declared_id] = types_by_format.setdefault(record, message_type)
                lengths[declared_id] = length
        parsed_byte_count += stop - offset
        parsed_end = stop
        offset = stop
    padding = data[parsed_end:]
    is_padded = len(padding) <= MAX_PADDING_BYTES or not padding.strip(b"\x00\xff")
    skipped_count = (parsed_end if is_padded else len(data)) - parsed_byte_count
    corruption_note = f"{skipped_count:,} corrupt bytes were skipped" if skipped_count else ""
    return DataFlashLog(list(types_by_format.values()), is_binary=True, corruption_note=corruption_note)


def _parse_binary_fields(message_type: MessageType) -> dict[str, np.ndarray]:
    record_length = len(message_type.records) // len(message_type.positions)
    records = np.frombuffer(message_type.records, np.uint8).reshape(-1, record_length)
    fields: dict[str, np.ndarray] = {}
    offset = HEADER_BYTES
    for name, field_type in zip(message_type.field_names, message_type.field_types, strict=True):
        struct_code, multiplier, _ = FORMAT_TO_STRUCT[field_type]
        size = struct.calcsize(f"<{struct_code}")
        if offset + size > record_length:
            break
        is_text = struct_code.endswith("s")
        values = records[:, offset : offset + size].view(f"S{size}" if is_text else f"<{struct_code}")[:, 0]
        if is_text:
            fields[name] = np.strings.decode(values, "latin-1")
        else:
            with np.errstate(invalid="ignore"):  # a signaling NaN warns when it is converted
                fields[name] = values.astype(np.float64) / round(1 / (multiplier or 1))
        offset += size
    return fields


def _parse_text_log(file: IO[bytes]) -> DataFlashLog:
    """Parse the lines of `file`. A line with the wrong number of values, or with no line ending, is skipped."""
    types_by_name: dict[bytes, MessageType] = {}
    types_by_format: dict[bytes, MessageType] = {}
    skipped_count = 0
    for line_index, line in enumerate(file):
        name, _, values = line.removeprefix(b"\xef\xbb\xbf").partition(b",")
        message_type = types_by_name.get(name)
        if name == b"FMT":
            parts = [part.strip() for part in _decode_text(values).split(",")]
            if len(parts) > 4 and parts[0].isdecimal():
                message_type = MessageType(parts[2], int(parts[0]), parts[3], parts[4:])
                types_by_name[parts[2].encode()] = types_by_format.setdefault(values.strip(), message_type)
        elif message_type and line.endswith(b"\n") and line.count(b",") == len(message_type.field_names):
            message_type.positions.append(line_index)
            message_type.records += values.replace(b"\r", b"")
        # Text and array fields can contain commas, and hold no signal.
        elif values and not (message_type and set(message_type.field_types) & set("aNZ")):
            skipped_count += 1
    corruption_note = f"{skipped_count:,} incomplete or undeclared lines were skipped" if skipped_count else ""
    return DataFlashLog(list(types_by_format.values()), is_binary=False, corruption_note=corruption_note)


def _parse_text_fields(message_type: MessageType) -> dict[str, np.ndarray]:
    """Parse the lines of `message_type`, whose values are scaled already. A value that is not a number is NaN."""
    names = message_type.field_names
    table = csv.read_csv(
        io.BytesIO(message_type.records.decode("latin-1").encode()),
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    fields: dict[str, np.ndarray] = {}
    for name, field_type in zip(names, message_type.field_types, strict=True):
        text = pc.utf8_trim_whitespace(table[name])
        if FORMAT_TO_STRUCT[field_type][0].endswith("s"):
            fields[name] = np.array(text.to_pylist(), str)
        else:
            is_number = pc.match_substring_regex(text, NUMBER_PATTERN, ignore_case=True)
            fields[name] = pc.if_else(is_number, text, None).cast(pa.float64()).to_numpy()
    return fields


def _decode_text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode("latin-1")
