"""Reading the rows of a bag.

The rows are joined from the bag's index alone, and only the messages that they use are then decoded. Memory therefore
grows with the number of messages and not with their size, and most messages of a fast topic are never decoded.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.alignment.time_join import MISSING
from sensorimotor.sources.recordings.formats import ros_messages, topic_rows
from sensorimotor.sources.recordings.formats.bags.bag import Bag, open_bag
from sensorimotor.sources.recordings.formats.bags.inspection import UNDECODABLE, TopicSchema, find_field_sets
from sensorimotor.sources.recordings.formats.bags.message_images import decode_image_message
from sensorimotor.sources.recordings.formats.clock_resets import MessageStream
from sensorimotor.sources.recordings.formats.ros_messages import FieldPath
from sensorimotor.sources.recordings.records import ColumnSelection, RowBatch
from sensorimotor.store.files import StoragePath

BATCH_ROWS = 2_000


@dataclass(frozen=True)
class BagColumn:
    """One field of one topic."""

    topic: TopicSchema
    field: FieldPath


@dataclass(frozen=True)
class _ColumnGroup:
    """Columns of one topic that are always in the same messages."""

    topic: TopicSchema
    fields: dict[str, FieldPath]  # by column name
    message_indices: np.ndarray  # of those messages within the topic
    is_command: bool


def read_batches(
    path: StoragePath,
    storage_files: Sequence[StoragePath],
    columns: Mapping[str, BagColumn],
    selection: ColumnSelection,
) -> Iterator[RowBatch]:
    """Yield the rows of the bag at `path`, and then the counts of what could not be read."""
    with open_bag(path, storage_files) as bag:
        groups = _group_columns(bag, columns, selection.senses, is_command=False)
        groups.sort(key=lambda group: _rank_as_clock(group, columns[selection.clock[0]].topic.name, selection))
        groups += _group_columns(bag, columns, selection.action, is_command=True)
        if groups[0].topic.has_varying_fields:
            # A model's rate can be that of a publisher on the same topic whose fields the model does not use.
            selection = replace(selection, may_lack_clock=True)
        streams = [_build_stream(bag, group) for group in groups]
        reader = _ColumnReader(bag, groups, selection.image_shape)
        holds_large_images = selection.use_original_size and selection.image_rows is None
        batch_rows = topic_rows.FIRST_BATCH_ROWS if holds_large_images else BATCH_ROWS
        topic_seconds = (index.log_times / 1e9 for index in bag.topics.values())
        recorded_spans = topic_rows.find_recorded_spans(topic_seconds, selection.settings.gap)
        yield from topic_rows.read_joined_batches(
            path, streams, recorded_spans, selection, reader.read_columns, batch_rows
        )
        notes = {"masked messages that could not be decoded": reader.undecodable_count}
        yield topic_rows.build_count_batch(path, notes=notes)
        for file, storage in bag.storages.items():
            if storage.corruption_note:
                yield topic_rows.build_count_batch(file, truncation_reason=storage.corruption_note)


def _group_columns(
    bag: Bag, columns: Mapping[str, BagColumn], names: Sequence[str], is_command: bool
) -> list[_ColumnGroup]:
    """Group the columns `names` by the messages that have them, so that each holds its own latest value."""
    fields_by_topic: dict[str, dict[str, FieldPath]] = defaultdict(dict)
    for name in names:
        fields_by_topic[columns[name].topic.name][name] = columns[name].field
    groups = []
    for fields in fields_by_topic.values():
        topic = columns[next(iter(fields))].topic
        index = bag.topics[topic.name]
        if not topic.has_varying_fields:
            groups.append(_ColumnGroup(topic, fields, np.arange(len(index.positions)), is_command))
            continue
        field_sets = find_field_sets(bag, index, topic.standard_type)
        fields_by_sets: dict[tuple[int, ...], dict[str, FieldPath]] = defaultdict(dict)
        for name, field in fields.items():
            set_indices = tuple(number for number, paths in enumerate(field_sets.distinct) if field in paths)
            fields_by_sets[set_indices][name] = field
        for set_indices, group_fields in fields_by_sets.items():
            # A message that cannot be decoded may have had any field, so it is null in every group.
            message_indices = np.flatnonzero(np.isin(field_sets.indices, [*set_indices, UNDECODABLE]))
            groups.append(_ColumnGroup(topic, group_fields, message_indices, is_command))
    return groups


def _rank_as_clock(group: _ColumnGroup, clock_topic: str, selection: ColumnSelection) -> tuple[bool, int]:
    """Return a sort key that is lowest for the clock: the group with the most messages in the first topic named."""
    is_candidate = group.topic.name == clock_topic and not group.fields.keys().isdisjoint(selection.clock)
    return not is_candidate, -len(group.message_indices)


def _build_stream(bag: Bag, group: _ColumnGroup) -> MessageStream:
    index = bag.topics[group.topic.name]
    seconds = index.log_times[group.message_indices] / 1e9
    return MessageStream(seconds, index.positions[group.message_indices], group.is_command)


class _ColumnReader:
    """Decodes the messages of a batch in file order, and keeps only their selected values."""

    def __init__(self, bag: Bag, groups: Sequence[_ColumnGroup], image_size: images.ImageSize) -> None:
        self.undecodable_count = 0
        self._bag = bag
        self._groups = groups
        self._image_size = image_size
        self._value_readers = [self._build_value_reader(group) for group in groups]

    def read_columns(self, source_indices: list[np.ndarray]) -> dict[str, pa.Array]:
        """Return the columns of a batch, given for each group the index of each row's message or `MISSING`."""
        requests = []
        for group_index, group in enumerate(self._groups):
            index = self._bag.topics[group.topic.name]
            distinct_indices = np.setdiff1d(source_indices[group_index], [MISSING])
            message_indices = group.message_indices[distinct_indices]
            details = (index.positions[message_indices], index.decoder_indices[message_indices], distinct_indices)
            for position, decoder_index, source_index in np.column_stack(details).tolist():
                requests.append((position, group_index, source_index, index.decoders[decoder_index]))
        values_by_index: list[dict[int, Sequence[Any]]] = [{} for _ in self._groups]
        for position, group_index, source_index, decoder in sorted(requests):
            message = decoder.decode_payload(self._bag.read_payload(position))
            if message is None:
                self.undecodable_count += 1
            else:
                values_by_index[group_index][source_index] = self._value_readers[group_index](message)
        columns = {}
        for group, group_indices, values in zip(self._groups, source_indices, values_by_index, strict=True):
            missing_row = [None] * len(group.fields)
            rows = [values.get(source_index, missing_row) for source_index in group_indices.tolist()]
            for (name, field), cells in zip(group.fields.items(), zip(*rows, strict=True), strict=True):
                columns[name] = self._build_column(group.topic, field, cells)
        return columns

    def _build_value_reader(self, group: _ColumnGroup) -> Callable[[Any], Sequence[Any]]:
        standard_type = group.topic.standard_type
        if standard_type in ros_messages.IMAGE_TYPES:
            return lambda message: [decode_image_message(message, standard_type, self._image_size)]
        return ros_messages.build_field_reader(standard_type, list(group.fields.values()))

    def _build_column(self, topic: TopicSchema, field: FieldPath, cells: Sequence[Any]) -> pa.Array:
        if topic.standard_type in ros_messages.IMAGE_TYPES:
            return images.build_pixel_column(list(cells), self._image_size)
        length = topic.fields[field]
        if length is not None:
            return _build_list_column(cells, length)
        # A JSON field can change its type between messages.
        scalars = cells if topic.is_ros else [None if isinstance(cell, np.ndarray) else cell for cell in cells]
        return pa.array(np.array(scalars, np.float64), from_pandas=True)


def _build_list_column(cells: Sequence[Any], typical_length: int) -> pa.Array:
    """Return a column of the arrays in `cells`, with an empty list for any other cell.

    If no cell has a value, the lists hold `typical_length` NaNs, so that the batch still shows the column's length.
    """
    lengths = [len(cell) if isinstance(cell, np.ndarray) else 0 for cell in cells]
    arrays = [cell for cell, length in zip(cells, lengths, strict=True) if length]
    if not arrays:
        lengths = [typical_length] * len(cells)
        arrays = [np.full(sum(lengths), np.nan, np.float32)]
    return pa.LargeListArray.from_arrays(np.cumsum([0, *lengths]), np.concatenate(arrays))
