"""Merging of the batches of short episodes, because staging has a fixed cost for each batch."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from sensorimotor.sources.recordings.records import BATCH_BYTES, RowBatch


def merge_small_batches(batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
    """Yield `batches`, with consecutive ones of the same schema concatenated up to BATCH_BYTES.

    The first batch is yielded alone, because planning reads only that one.
    """
    yield from itertools.islice(batches, 1)
    pending_batches: list[RowBatch] = []
    pending_bytes = 0
    for batch in batches:
        batch_bytes = sum(column.nbytes for column in batch.columns.values())
        is_full = pending_bytes + batch_bytes > BATCH_BYTES
        if pending_batches and (is_full or _get_column_types(batch) != _get_column_types(pending_batches[0])):
            yield _concatenate_batches(pending_batches)
            pending_batches = []
            pending_bytes = 0
        pending_batches.append(batch)
        pending_bytes += batch_bytes
    if pending_batches:
        yield _concatenate_batches(pending_batches)


def _get_column_types(batch: RowBatch) -> dict[str, pa.DataType]:
    return {name: column.type for name, column in batch.columns.items()}


def _concatenate_batches(batches: Sequence[RowBatch]) -> RowBatch:
    """Return the rows, restarts and notes of `batches`, which have the same file and schema, as one batch."""
    if len(batches) == 1:
        return batches[0]
    notes = Counter[str]()
    for batch in batches:
        notes.update(batch.notes)
    return RowBatch(
        batches[0].file,
        np.concatenate([batch.rows for batch in batches]),
        {name: pa.concat_arrays([batch.columns[name] for batch in batches]) for name in batches[0].columns},
        restarts=np.concatenate([np.asarray(batch.restarts) for batch in batches]),
        notes=notes,
    )
