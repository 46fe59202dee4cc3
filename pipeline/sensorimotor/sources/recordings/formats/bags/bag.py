"""An open bag: one or more storage files, read as one sequence of messages. The files are never modified."""

import bisect
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sensorimotor.sources.recordings.formats.bags.decoding import MessageDecoder
from sensorimotor.sources.recordings.formats.bags.ros1_storage import Ros1Storage
from sensorimotor.sources.recordings.formats.bags.sqlite_storage import SqliteStorage
from sensorimotor.sources.recordings.formats.bags.storage import Channel, CorruptDataError, Storage
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra

COMPRESSED_SUFFIX = ".zstd"
JOURNAL_SUFFIXES = ("-wal", "-journal")
COPY_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class TopicIndex:
    """The messages of one topic, in the order in which they were written. Each array has one element per message."""

    log_times: np.ndarray  # in nanoseconds
    positions: np.ndarray
    decoder_indices: np.ndarray
    decoders: list[MessageDecoder]  # several if the topic's publishers use different definitions

    def get_decoder(self, message_index: int) -> MessageDecoder:
        """Return the decoder for the topic's message at `message_index`."""
        return self.decoders[self.decoder_indices[message_index]]


class Bag:
    """The topics and messages of some open storage files."""

    def __init__(self, storages: dict[StoragePath, Storage], failed_files: dict[StoragePath, str]) -> None:
        self.storages = storages
        self.failed_files = failed_files  # the files that could not be opened, with the reason
        self._storage_list = list(storages.values())
        self._first_positions: list[int] = []
        self._current_storage = self._storage_list[0]
        entries: dict[str, dict[Channel, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
        first_position = 0
        for storage in self._storage_list:
            self._first_positions.append(first_position)
            for channel_id, channel in storage.channels.items():
                index = storage.get_index(channel_id) + np.array([0, self._first_positions[-1]])
                entries[channel.topic][channel].append(index)
                first_position = max(first_position, int(index[:, 1].max(initial=0)) + 1)
            storage.clear_cache()
        self.topics = {topic: _build_topic_index(entries[topic]) for topic in sorted(entries)}

    def read_payload(self, position: int) -> bytes:
        """Return the serialized message at `position`, which is empty if the message is corrupt."""
        storage_index = bisect.bisect_right(self._first_positions, position) - 1
        storage = self._storage_list[storage_index]
        if storage is not self._current_storage:
            self._current_storage.clear_cache()
            self._current_storage = storage
        return storage.read_message(position - self._first_positions[storage_index]) or b""


def _build_topic_index(entries: dict[Channel, list[np.ndarray]]) -> TopicIndex:
    """Merge the storage indexes in `entries`, each of shape (count, 2), of the channels that share a topic."""
    indexes = [np.concatenate(parts) for parts in entries.values()]
    log_times, positions = np.concatenate(indexes).T
    decoder_indices = np.repeat(np.arange(len(indexes), dtype=np.int16), [len(index) for index in indexes])
    order = np.argsort(positions, kind="stable")
    decoders = [MessageDecoder(channel) for channel in entries]
    return TopicIndex(log_times[order], positions[order], decoder_indices[order], decoders)


@contextmanager
def open_bag(path: StoragePath, storage_files: Sequence[StoragePath]) -> Iterator[Bag]:
    """Open the `storage_files` of the bag at `path`. It is an `InputError` only if none of them can be opened."""
    with ExitStack() as stack:
        storages = {}
        failed_files = {}
        for file in storage_files:
            try:
                storages[file] = _open_storage(file, stack)
            except (CorruptDataError, NotImplementedError) as error:
                failed_files[file] = str(error)
        if not storages:
            file, reason = next(iter(failed_files.items()), (path, "it has no storage file"))
            raise InputError(f"{file} is not a readable bag: {reason}")
        yield Bag(storages, failed_files)


def find_journal_files(file: StoragePath) -> list[StoragePath]:
    """Return the journals beside the SQLite database `file`, which hold the last transactions of a killed recorder."""
    if not file.name.lower().endswith(".db3"):
        return []
    journals = [file.parent / (file.name + suffix) for suffix in JOURNAL_SUFFIXES]
    return [journal for journal in journals if journal.exists()]


def _open_storage(file: StoragePath, stack: ExitStack) -> Storage:
    """Open `file` according to its suffix, and register what must be closed or deleted with `stack`."""
    name = file.name.lower()
    is_mcap = name.removesuffix(COMPRESSED_SUFFIX).endswith(".mcap")
    require_extra("mcap" if is_mcap else "rosbags", "mcap" if is_mcap else "ros", f"reading {file}")
    corruption_note = ""
    if name.endswith(COMPRESSED_SUFFIX):
        name = name.removesuffix(COMPRESSED_SUFFIX)
        decompressed_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "storage")
        corruption_note = _decompress_file(file, decompressed_path)
        file = StoragePath(str(decompressed_path))
    storage: Storage
    if is_mcap:
        from sensorimotor.sources.recordings.formats.bags.mcap_storage import McapStorage

        storage = McapStorage(stack.enter_context(file.open()))
    elif name.endswith(".db3"):
        storage = SqliteStorage(stack.enter_context(closing(_connect_database(file, stack))))
    else:
        storage = Ros1Storage(stack.enter_context(file.open()))
    storage.corruption_note = corruption_note or storage.corruption_note
    return storage


def _decompress_file(file: StoragePath, output_path: Path) -> str:
    """Decompress as much of the zstd `file` as possible to `output_path`, and return why not all, or ""."""
    with file.open() as compressed_stream, zstd.open(compressed_stream) as stream, output_path.open("wb") as output:
        try:
            while block := stream.read1(COPY_BUFFER_BYTES):
                output.write(block)
        except (EOFError, zstd.ZstdError) as error:
            return f"its compressed data is truncated or corrupt ({error}), so only its start was read"
    return ""


def _connect_database(file: StoragePath, stack: ExitStack) -> sqlite3.Connection:
    """Connect to the database `file` without writing to it or to its directory."""
    journals = find_journal_files(file)
    if file.is_local and not journals:
        return sqlite3.connect(f"{Path(file.location).absolute().as_uri()}?immutable=1", uri=True)
    # SQLite must write in order to apply a journal, and it reads only local files.
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for source in (file, *journals):
        with source.open() as stream, (directory / source.name).open("wb") as output:
            shutil.copyfileobj(stream, output, COPY_BUFFER_BYTES)
    return sqlite3.connect(directory / file.name)
