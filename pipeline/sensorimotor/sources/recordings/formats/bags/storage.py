"""The interface that every storage format of a bag implements, and the part that the chunked formats share.

A storage file is indexed when it is opened, and its messages are then read by position. A position is an integer that
increases in the order in which the messages were written.
"""

import abc
import array
import io
from collections import defaultdict
from dataclasses import dataclass
from typing import IO

import numpy as np

OFFSET_BITS = 32
"""The low bits of a position in a chunked file are the message's offset, and the high bits are its chunk's index."""
MAX_PLAIN_CHUNK_BYTES = 2**20


class CorruptDataError(Exception):
    """A part of a storage file violates the file's format."""


@dataclass(frozen=True)
class Channel:
    """A topic with one message type. The encodings have the names that the MCAP specification gives them."""

    topic: str
    message_type: str
    message_encoding: str
    schema_encoding: str = ""
    schema: bytes = b""


class Storage(abc.ABC):
    """An open storage file with the index of its messages."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self.corruption_note = ""  # why a part of the file cannot be read, or empty if the file is intact
        self._entries: dict[int, array.array[int]] = defaultdict(lambda: array.array("q"))

    def get_index(self, channel_id: int) -> np.ndarray:
        """Return the log time in nanoseconds and the position of each message of a channel, with shape (count, 2)."""
        return np.frombuffer(self._entries[channel_id], np.int64).reshape(-1, 2)

    @abc.abstractmethod
    def read_message(self, position: int) -> bytes | None:
        """Return the serialized message at `position`, or None if it is corrupt."""

    def clear_cache(self) -> None:  # noqa: B027
        """Release the memory that reading messages has allocated."""


@dataclass
class ChunkExtent:
    """A byte range of a file that is loaded as a whole. A plain one holds message records that are in no chunk."""

    start: int
    stop: int
    is_plain: bool = False


class ChunkedStorage(Storage):
    """A storage file whose messages are grouped in chunks. It holds one decompressed chunk in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__()
        self._file = file
        self._file_size = file.seek(0, io.SEEK_END)
        self._chunks: list[ChunkExtent] = []
        self._indexed_chunks: set[int] = set()
        self._cached_chunk_index = -1
        self._cached_records: bytes | None = None

    def read_message(self, position: int) -> bytes | None:
        """Return the serialized message at `position`, or None if it or its chunk is corrupt."""
        chunk_index, offset = divmod(position, 1 << OFFSET_BITS)
        if chunk_index != self._cached_chunk_index:
            self._cached_chunk_index = chunk_index
            self._cached_records = self._load_chunk(chunk_index)
        if self._cached_records is None:
            return None
        return self._extract_message(self._cached_records, offset)

    def clear_cache(self) -> None:
        """Release the decompressed chunk."""
        self._cached_chunk_index = -1
        self._cached_records = None

    @abc.abstractmethod
    def _decompress_chunk(self, extent: ChunkExtent) -> bytes:
        """Return the records in the chunk at `extent`, or raise `CorruptDataError`."""

    @abc.abstractmethod
    def _extract_message(self, records: bytes, offset: int) -> bytes | None:
        """Return the payload of the message record at `offset` in `records`, or None if there is no such record."""

    def _load_chunk(self, chunk_index: int) -> bytes | None:
        """Return the records in a chunk, or None if the chunk is corrupt."""
        extent = self._chunks[chunk_index]
        if extent.is_plain:
            return self._read_range(extent.start, extent.stop)
        try:
            return self._decompress_chunk(extent)
        except CorruptDataError as error:
            self.corruption_note = self.corruption_note or f"the chunk at byte {extent.start:,} is corrupt ({error})"
            return None

    def _read_range(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)

    def _add_plain_record(self, start: int, stop: int) -> int:
        """Add the message record in bytes `start` to `stop` of the file to a plain chunk, and return its position."""
        last_chunk = self._chunks[-1] if self._chunks else None
        if last_chunk is None or not last_chunk.is_plain or stop - last_chunk.start > MAX_PLAIN_CHUNK_BYTES:
            last_chunk = ChunkExtent(start, stop, is_plain=True)
            self._chunks.append(last_chunk)
        last_chunk.stop = stop
        return compute_position(len(self._chunks) - 1, start - last_chunk.start)

    def _add_index_entries(self, channel_id: int, log_times: np.ndarray, offsets: np.ndarray) -> None:
        """Index the messages of a channel that are at `offsets` in the last chunk."""
        entries = np.empty((len(offsets), 2), np.int64)
        entries[:, 0] = log_times
        entries[:, 1] = offsets % np.int64(1 << OFFSET_BITS) + compute_position(len(self._chunks) - 1, 0)
        self._entries[channel_id].frombytes(entries.tobytes())
        self._indexed_chunks.add(len(self._chunks) - 1)

    def _has_index_for_each_chunk(self) -> bool:
        return all(extent.is_plain or index in self._indexed_chunks for index, extent in enumerate(self._chunks))

    def _report_truncation(self, readable_size: int) -> None:
        """Record that the file has no valid record at byte `readable_size`, although it is not complete there."""
        self.corruption_note = (
            f"the recording was interrupted or is corrupt at byte {readable_size:,} of {self._file_size:,}, "
            "so only the messages before that byte were read"
        )


def compute_position(chunk_index: int, offset: int) -> int:
    """Return the position of the message at byte `offset` in the chunk `chunk_index`."""
    return (chunk_index << OFFSET_BITS) + offset
