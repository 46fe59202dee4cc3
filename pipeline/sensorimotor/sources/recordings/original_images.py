"""Reading a recording's images at their recorded size, rather than resized as in `steps`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from sensorimotor.sources.recordings import images
from sensorimotor.sources.recordings.alignment.row_reading import read_rows
from sensorimotor.sources.recordings.discovery.table_layout import TableLayout
from sensorimotor.sources.recordings.file_records import get_source_name
from sensorimotor.sources.recordings.records import RowBatch
from sensorimotor.store.files import FileStatusCache, StoragePath
from sensorimotor_actors.errors import InputError


def load_original_images(
    root: StoragePath, layouts: Iterable[TableLayout], camera: str, locations: Sequence[tuple[str, int]]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each (source_file, source_row) in `locations` at which `camera` has an image, and that image.

    Only those of `layouts` that contain one of the locations are read.
    """
    pending_indices = defaultdict(list)
    for index, location in enumerate(locations):
        pending_indices[location].append(index)
    for layout in layouts:
        column = layout.images.get(camera)
        source_files = {get_source_name(file, root) for file in (layout.table.path, *layout.table.files)}
        pending_locations = {location for location in pending_indices if location[0] in source_files}
        if column is None or not pending_locations:
            continue
        image_rows = frozenset(row for _, row in pending_locations)
        for batch in read_rows(layout.table, replace(layout.selection, use_original_size=True, image_rows=image_rows)):
            source_file = get_source_name(batch.file, root)
            for position, row in enumerate(batch.rows.tolist()):
                if (source_file, row) in pending_locations:
                    pending_locations.remove((source_file, row))
                    indices = pending_indices.pop((source_file, row))
                    image = next(_decode_images(batch, column, [position]))
                    yield from ((index, image) for index in indices if image is not None)
            if not pending_locations:
                break


def read_original_size(layouts: Sequence[TableLayout], column: str) -> tuple[int, int]:
    """Return the height and width of the first readable image in `column` of `layouts`."""
    for layout in layouts:
        for batch in read_rows(layout.table, replace(layout.selection, use_original_size=True)):
            for image in _decode_images(batch, column, range(len(batch.rows))):
                if image is not None:
                    return image.shape[0], image.shape[1]
    raise InputError(f"{layouts[0]}: no image of {column} can be read; leave it out of source.observation")


def _decode_images(batch: RowBatch, column: str, indices: Iterable[int]) -> Iterator[np.ndarray | None]:
    """Yield the image at each of `indices` in `column` of `batch`, one at a time."""
    statuses = FileStatusCache()
    for index in indices:
        one_row = replace(batch, columns={column: batch.columns[column][index : index + 1]})
        resolved_column, _ = images.resolve_image_paths(one_row, column, statuses)
        yield from images.read_images(resolved_column, None, batch.file, column)
