"""A read-only zarr `Store` over functions that open files. Importing this module requires the `zarr` extra."""

import builtins
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import IO

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype


class ReadOnlyStore(Store):
    """Gives zarr the same access to a local directory, an S3 prefix and a zip archive.

    `sizes` has the size in bytes of every key, and `open_key` returns a seekable stream of a key's content.
    """

    supports_writes = False
    supports_deletes = False
    supports_listing = False

    def __init__(self, sizes: Mapping[str, int], open_key: Callable[[str], IO[bytes]]) -> None:
        super().__init__(read_only=True)
        self._sizes = sizes
        self._open_key = open_key

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if key not in self._sizes:
            return None
        start = 0
        stop = self._sizes[key]
        match byte_range:
            case RangeByteRequest():
                start = byte_range.start
                stop = byte_range.end
            case OffsetByteRequest():
                start = byte_range.offset
            case SuffixByteRequest():
                start = max(stop - byte_range.suffix, 0)
        with self._open_key(key) as stream:
            stream.seek(start)
            return prototype.buffer.from_bytes(stream.read(stop - start))

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return key in self._sizes

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError
