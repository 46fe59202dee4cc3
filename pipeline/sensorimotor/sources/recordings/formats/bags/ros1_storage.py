"""The ROS 1 bag format, version 2.0.

The file is indexed from its records and not from the index at its end, which an interrupted recorder never writes.
"""

import bz2
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from sensorimotor.sources.recordings.formats.bags.storage import (
    Channel,
    ChunkedStorage,
    ChunkExtent,
    CorruptDataError,
    compute_position,
)

MAGIC = b"#ROSBAG V2.0\n"
MESSAGE_OPCODE = b"\x02"
BAG_HEADER_OPCODE = b"\x03"
INDEX_OPCODE = b"\x04"
CHUNK_OPCODE = b"\x05"
CONNECTION_OPCODE = b"\x07"
LENGTH = struct.Struct("<I")
TIME = struct.Struct("<II")
MAX_HEADER_BYTES = 2**16
PARSE_ERRORS = (CorruptDataError, KeyError, ValueError, struct.error)


@dataclass(frozen=True)
class _Record:
    """The header fields of a record, and the offsets of the record, its data and its end."""

    fields: dict[bytes, bytes]
    start: int
    data_start: int
    stop: int

    def get_integer(self, name: bytes) -> int:
        return int.from_bytes(self.fields[name], "little")

    def get_log_time(self) -> int:
        seconds, nanoseconds = TIME.unpack(self.fields[b"time"])
        return seconds * 10**9 + nanoseconds


class Ros1Storage(ChunkedStorage):
    """An open ROS 1 bag."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        if self._read_range(0, len(MAGIC)) != MAGIC:
            raise CorruptDataError(f"it does not start with {MAGIC.decode().strip()}")
        self._index_records(trust_index=True)
        if (
            self.corruption_note
            or not self._has_index_for_each_chunk()
            or not self._entries.keys() <= self.channels.keys()
        ):
            self._index_records(trust_index=False)

    def _index_records(self, trust_index: bool) -> None:
        """Index the file from the index records after each chunk if `trust_index`, and otherwise from the chunks."""
        self._chunks.clear()
        self._entries.clear()
        readable_size = len(MAGIC)
        index_offset = 0
        try:
            for record in _iterate_records(self._file, len(MAGIC), self._file_size):
                opcode = record.fields[b"op"]
                if opcode == BAG_HEADER_OPCODE:
                    index_offset = record.get_integer(b"index_pos")
                    if record.fields.get(b"encryptor", b"") not in (b"", b"rosbag/NoEncryptor"):
                        raise NotImplementedError("it is encrypted; decrypt it with `rosbag decrypt`")
                else:
                    self._index_record(record, trust_index)
                readable_size = record.stop
        except PARSE_ERRORS:
            self._report_truncation(readable_size)
        if not 0 < index_offset <= readable_size:
            self._report_truncation(readable_size)

    def _index_record(self, record: _Record, trust_index: bool) -> None:
        opcode = record.fields[b"op"]
        if opcode == CONNECTION_OPCODE:
            self._add_channel(record, self._file)
        elif opcode == MESSAGE_OPCODE:
            self._add_message(record, self._add_plain_record(record.start, record.stop))
        # An unfinished chunk declares no data. If it is not compressed, its records follow as plain ones.
        elif opcode == CHUNK_OPCODE and record.stop > record.data_start:
            self._chunks.append(ChunkExtent(record.start, record.stop))
            if not trust_index:
                self._index_chunk(len(self._chunks) - 1)
        elif opcode == INDEX_OPCODE and trust_index:
            data = self._read_range(record.data_start, record.stop)
            seconds, nanoseconds, offsets = np.frombuffer(data, "<u4").reshape(-1, 3).astype(np.int64).T
            self._add_index_entries(record.get_integer(b"conn"), seconds * 10**9 + nanoseconds, offsets)

    def _index_chunk(self, chunk_index: int) -> None:
        records = self._load_chunk(chunk_index) or b""
        stream = io.BytesIO(records)
        for record in _iterate_records(stream, 0, len(records)):
            if record.fields[b"op"] == CONNECTION_OPCODE:
                self._add_channel(record, stream)
            elif record.fields[b"op"] == MESSAGE_OPCODE:
                self._add_message(record, compute_position(chunk_index, record.start))

    def _add_message(self, record: _Record, position: int) -> None:
        self._entries[record.get_integer(b"conn")].extend((record.get_log_time(), position))

    def _add_channel(self, record: _Record, stream: IO[bytes]) -> None:
        stream.seek(record.data_start)
        connection = _parse_fields(stream.read(record.stop - record.data_start))
        self.channels[record.get_integer(b"conn")] = Channel(
            topic=record.fields[b"topic"].decode().replace("//", "/").rstrip("/"),
            message_type=connection[b"type"].decode(),
            message_encoding="ros1",
            schema_encoding="ros1msg",
            schema=connection.get(b"message_definition", b""),
        )

    def _decompress_chunk(self, extent: ChunkExtent) -> bytes:
        import lz4.frame

        record = next(_iterate_records(self._file, extent.start, extent.stop))
        data = self._read_range(record.data_start, record.stop)
        decompressors = {b"none": bytes, b"bz2": bz2.decompress, b"lz4": lz4.frame.decompress}
        try:
            return decompressors[record.fields[b"compression"]](data)
        except (KeyError, OSError, RuntimeError, ValueError) as error:
            raise CorruptDataError(error) from None

    def _extract_message(self, records: bytes, offset: int) -> bytes | None:
        try:
            while True:
                header_stop = offset + LENGTH.size + LENGTH.unpack_from(records, offset)[0]
                data_start = header_stop + LENGTH.size
                data_stop = data_start + LENGTH.unpack_from(records, header_stop)[0]
                if records.find(b"op=" + MESSAGE_OPCODE, offset, header_stop) >= 0:
                    return records[data_start:data_stop]
                if records.find(b"op=" + CONNECTION_OPCODE, offset, header_stop) < 0:
                    return None
                # Some writers index a connection's first message at the connection record that precedes it.
                offset = data_stop
        except struct.error:
            return None


def _iterate_records(stream: IO[bytes], start: int, stop: int) -> Iterator[_Record]:
    """Yield the records in bytes `start` to `stop` of `stream`, without reading their data."""
    while start < stop:
        stream.seek(start)
        (header_length,) = LENGTH.unpack(stream.read(LENGTH.size))
        if header_length > MAX_HEADER_BYTES:
            raise CorruptDataError(f"a record header has {header_length:,} bytes")
        fields = _parse_fields(stream.read(header_length))
        (data_length,) = LENGTH.unpack(stream.read(LENGTH.size))
        data_start = start + header_length + 2 * LENGTH.size
        if data_start + data_length > stop:
            raise CorruptDataError("a record is truncated")
        yield _Record(fields, start, data_start, data_start + data_length)
        start = data_start + data_length


def _parse_fields(header: bytes) -> dict[bytes, bytes]:
    """Return the `name=value` fields in `header`, each of which is prefixed by its length."""
    fields = {}
    offset = 0
    while offset < len(header):
        field_start = offset + LENGTH.size
        offset = field_start + LENGTH.unpack_from(header, offset)[0]
        name, _, value = header[field_start:offset].partition(b"=")
        fields[name] = value
    return fields
