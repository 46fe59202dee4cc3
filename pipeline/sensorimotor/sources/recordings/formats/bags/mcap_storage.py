"""The MCAP format, with any profile and any message encoding.

The `mcap` library parses the records. Its readers are not used, because they need a complete file or decompress every
chunk to find the log times.
"""

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from mcap import records as mcap_records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.stream_reader import get_chunk_data_stream

from sensorimotor.sources.recordings.formats.bags.storage import (
    Channel,
    ChunkedStorage,
    ChunkExtent,
    CorruptDataError,
    compute_position,
)

MAGIC = b"\x89MCAP0\r\n"
RECORD_PREFIX = struct.Struct("<BQ")
"""A record's opcode and the length of its body."""
MESSAGE_PREFIX = struct.Struct("<H4xq8x")
"""A message's channel id and log time. Its sequence number and publish time are skipped."""
INDEX_PREFIX = struct.Struct("<HI")
"""A message index's channel id and the length of its entries."""
MESSAGE_OPCODE = int(Opcode.MESSAGE)
PARSE_ERRORS = (CorruptDataError, McapError, ValueError, struct.error)


class McapStorage(ChunkedStorage):
    """An open MCAP file."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        if self._read_range(0, len(MAGIC)) != MAGIC:
            raise CorruptDataError("it does not start with the MCAP signature")
        self._schemas: dict[int, Any] = {}
        self._channel_records: dict[int, Any] = {}
        self._index_records(trust_index=True)
        if self.corruption_note or not self._is_index_complete():
            self._index_records(trust_index=False)
        for channel_id, record in self._channel_records.items():
            self.channels[channel_id] = _build_channel(record, self._schemas.get(record.schema_id))

    def _is_index_complete(self) -> bool:
        """Return whether the records outside the chunks describe every chunk. The format makes them optional."""
        schema_ids = {record.schema_id for record in self._channel_records.values() if record.schema_id}
        return (
            self._has_index_for_each_chunk()
            and self._entries.keys() <= self._channel_records.keys()
            and schema_ids <= self._schemas.keys()
        )

    def _index_records(self, trust_index: bool) -> None:
        """Index the file from the index records after each chunk if `trust_index`, and otherwise from the chunks."""
        self._chunks.clear()
        self._entries.clear()
        readable_size = len(MAGIC)
        try:
            for opcode, start, stop in _iterate_records(self._file, len(MAGIC), self._file_size):
                if opcode == MESSAGE_OPCODE:
                    self._add_message(self._file, self._add_plain_record(start, stop))
                elif opcode == Opcode.CHUNK:
                    self._chunks.append(ChunkExtent(start, stop))
                    if not trust_index:
                        self._index_chunk(len(self._chunks) - 1)
                elif opcode == Opcode.MESSAGE_INDEX and trust_index:
                    self._add_message_index(self._read_range(start + RECORD_PREFIX.size, stop))
                else:
                    self._add_definition(opcode, self._file, stop)
                readable_size = stop
        except PARSE_ERRORS:
            self._report_truncation(readable_size)

    def _index_chunk(self, chunk_index: int) -> None:
        records = self._load_chunk(chunk_index) or b""
        stream = io.BytesIO(records)
        for opcode, start, stop in _iterate_records(stream, 0, len(records), has_footer=False):
            if opcode == MESSAGE_OPCODE:
                self._add_message(stream, compute_position(chunk_index, start))
            else:
                self._add_definition(opcode, stream, stop)

    def _add_message(self, stream: IO[bytes], position: int) -> None:
        channel_id, log_time = MESSAGE_PREFIX.unpack(stream.read(MESSAGE_PREFIX.size))
        self._entries[channel_id].extend((log_time, position))

    def _add_message_index(self, body: bytes) -> None:
        channel_id, length = INDEX_PREFIX.unpack_from(body)
        log_times, offsets = np.frombuffer(body, "<i8", length // 8, INDEX_PREFIX.size).reshape(-1, 2).T
        self._add_index_entries(channel_id, log_times, offsets)

    def _add_definition(self, opcode: int, stream: IO[bytes], stop: int) -> None:
        """Store the record whose body extends from the position of `stream` to `stop`, if it is a schema or channel."""
        if opcode not in (Opcode.SCHEMA, Opcode.CHANNEL):
            return
        body = ReadDataStream(io.BytesIO(stream.read(stop - stream.tell())))
        if opcode == Opcode.SCHEMA:
            schema = mcap_records.Schema.read(body)
            self._schemas[schema.id] = schema
        else:
            channel = mcap_records.Channel.read(body)
            self._channel_records[channel.id] = channel

    def _decompress_chunk(self, extent: ChunkExtent) -> bytes:
        body = self._read_range(extent.start + RECORD_PREFIX.size, extent.stop)
        try:
            chunk = mcap_records.Chunk.read(ReadDataStream(io.BytesIO(body)))
            stream, length = get_chunk_data_stream(chunk, validate_crc=True)
        except Exception as error:  # each compression library has its own exception class
            raise CorruptDataError(error) from None
        return stream.read(length)

    def _extract_message(self, records: bytes, offset: int) -> bytes | None:
        body_start = offset + RECORD_PREFIX.size
        if body_start > len(records):
            return None
        opcode, length = RECORD_PREFIX.unpack_from(records, offset)
        return records[body_start + MESSAGE_PREFIX.size : body_start + length] if opcode == MESSAGE_OPCODE else None


def _iterate_records(
    stream: IO[bytes], start: int, stop: int, has_footer: bool = True
) -> Iterator[tuple[int, int, int]]:
    """Yield the opcode, start and end of each record in bytes `start` to `stop`, with `stream` at the record's body.

    If `has_footer`, the iteration ends at the footer record, and it is an error if there is none.
    """
    while has_footer or start < stop:
        stream.seek(start)
        opcode, length = RECORD_PREFIX.unpack(stream.read(RECORD_PREFIX.size))
        record_stop = start + RECORD_PREFIX.size + length
        if not opcode or record_stop > stop:
            raise CorruptDataError("a record is truncated")
        if opcode == Opcode.FOOTER:
            return
        yield opcode, start, record_stop
        start = record_stop


def _build_channel(record: Any, schema: Any) -> Channel:
    """Return the channel for an MCAP channel `record`, whose `schema` is None if it has none."""
    if schema is None:
        return Channel(record.topic, "", record.message_encoding)
    return Channel(record.topic, schema.name, record.message_encoding, schema.encoding, schema.data)
