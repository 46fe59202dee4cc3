"""HDF5 files, read with h5py. External links and virtual datasets are followed, and their targets are verified."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sensorimotor.sources.recordings.formats.array_tree.protocol import ArrayInfo
from sensorimotor.sources.recordings.formats.array_tree.source_table import open_array_table
from sensorimotor.sources.recordings.records import FileFormat, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra

MAX_GROUP_DEPTH = 32
MAX_ARRAY_COUNT = 2_000_000
"""Links can make the number of paths exponential in the size of the file."""


class _MissingDataError(Exception):
    """The data that a link or a dataset refers to is not available."""


class Hdf5Tree:
    """The `ArrayTree` of an HDF5 file.

    It uses the low-level h5py API, which is faster on files with thousands of episodes.
    """

    def __init__(self, path: StoragePath, file: Any) -> None:
        self._path = path
        self._file = file
        self._linked_locations: set[str] = set()

    def list_arrays(self) -> dict[str, ArrayInfo]:
        arrays: dict[str, ArrayInfo] = {}
        self._list_group(self._file["/"].id, "", [], arrays)
        return arrays

    def list_file_sizes(self) -> dict[StoragePath, int]:
        linked_locations = sorted(self._linked_locations - {os.path.abspath(self._path.location)})
        return {file: file.stat().st_size for file in (*map(StoragePath, linked_locations), self._path)}

    def read_rows(self, array_path: str, start: int, stop: int) -> np.ndarray:
        import h5py

        dataset_id = h5py.h5d.open(self._file.id, array_path.encode(errors="surrogateescape"))
        file_space = dataset_id.get_space()
        shape = file_space.shape
        dtype = dataset_id.dtype
        if not shape or dtype.kind not in "biuf":
            dataset = h5py.Dataset(dataset_id)
            return dataset[start:stop] if shape else np.array([dataset[()]])
        values = np.zeros((stop - start, *shape[1:]), dtype)
        file_space.select_hyperslab((start, *(0 for _ in shape[1:])), values.shape)
        dataset_id.read(h5py.h5s.create_simple(values.shape), file_space, values)
        return values

    def read_attributes(self, group_path: str, names: Collection[str]) -> dict[str, Any]:
        attributes = self._file[group_path.encode(errors="surrogateescape") or "/"].attrs
        return {name: attributes[name] for name in attributes if name in names}

    def _list_group(self, group_id: Any, prefix: str, ancestor_ids: list[Any], arrays: dict[str, ArrayInfo]) -> None:
        """Add the datasets under `group_id` to `arrays`, with paths that start with `prefix`."""
        import h5py

        if len(ancestor_ids) > MAX_GROUP_DEPTH or len(arrays) > MAX_ARRAY_COUNT:
            raise InputError(
                f"{self._path} has groups nested over {MAX_GROUP_DEPTH} deep, or over {MAX_ARRAY_COUNT:,} datasets"
            )
        ancestor_ids = [*ancestor_ids, group_id]
        for link_name in sorted(group_id):
            member_path = prefix + link_name.decode(errors="surrogateescape")
            try:
                member_id = self._open_member(group_id, link_name)
                if isinstance(member_id, h5py.h5d.DatasetID):
                    arrays[member_path] = self._describe_dataset(member_id, 0)
                elif isinstance(member_id, h5py.h5g.GroupID) and member_id not in ancestor_ids:
                    self._list_group(member_id, f"{member_path}/", ancestor_ids, arrays)
            except _MissingDataError as error:
                arrays[member_path] = ArrayInfo.from_problem(str(error), is_blocking=True)

    def _open_member(self, group_id: Any, link_name: bytes) -> Any:
        """Return the identifier of the object that the link `link_name` of `group_id` points to."""
        import h5py

        link_type = group_id.links.get_info(link_name).type
        if link_type == h5py.h5l.TYPE_HARD:
            return h5py.h5o.open(group_id, link_name)
        target = group_id.links.get_val(link_name)
        if link_type == h5py.h5l.TYPE_EXTERNAL:
            self._check_is_local(os.fsdecode(target[0]))
            description = f"an external link to {os.fsdecode(target[1])} in {os.fsdecode(target[0])}"
        else:
            description = f"a link to {os.fsdecode(target)}"
        try:
            member_id = h5py.h5o.open(group_id, link_name)
        except KeyError, OSError, RuntimeError:
            raise _MissingDataError(f"it is {description}, which is missing or unreadable; restore it") from None
        if self._path.is_local:
            self._linked_locations.add(_get_file_location(member_id))
        return member_id

    def _describe_dataset(self, dataset_id: Any, depth: int) -> ArrayInfo:
        """Return the shape and dtype of a dataset, after checking that its data is available.

        `depth` counts the virtual datasets through which it was reached.
        """
        import h5py

        properties = dataset_id.get_create_plist()
        if properties.get_layout() == h5py.h5d.VIRTUAL:
            self._check_virtual_sources(h5py.Dataset(dataset_id), depth)
        for index in range(properties.get_external_count()):
            self._check_external_storage(*properties.get_external(index))
        for index in range(properties.get_nfilters()):
            filter_id, _, _, filter_name = properties.get_filter(index)
            if not h5py.h5z.filter_avail(filter_id):
                return ArrayInfo.from_problem(
                    f"it needs the HDF5 filter {filter_id} ({os.fsdecode(filter_name)}), which is not installed; "
                    "set HDF5_PLUGIN_PATH to the directory of its plugin"
                )
        shape = dataset_id.shape
        if shape is None:
            return ArrayInfo.from_problem("it is empty")
        try:
            dtype = dataset_id.dtype
        except TypeError as error:
            return ArrayInfo.from_problem(f"its type is not supported: {error}")
        return ArrayInfo((*shape, *dtype.shape), dtype.base)

    def _check_virtual_sources(self, dataset: Any, depth: int) -> None:
        """Raise _MissingDataError if HDF5 would substitute the fill value for any part of the virtual `dataset`."""
        import h5py

        if depth > MAX_GROUP_DEPTH:
            raise _MissingDataError("it is a virtual dataset whose sources form a cycle")
        mapped_count = 0
        for source in dataset.virtual_sources():
            description = f"it is a virtual dataset whose source, {source.dset_name} in {source.file_name},"
            try:
                with self._open_source_file(dataset, source.file_name) as file:
                    source_id = file[source.dset_name].id
                    source_info = self._describe_dataset(source_id, depth + 1)
            except KeyError, OSError:
                raise _MissingDataError(f"{description} is missing or unreadable; restore it") from None
            if source_info.problem:
                raise _MissingDataError(f"{description} cannot be read: {source_info.problem}")
            selected_count = _count_selected_elements(source.vspace, dataset.shape)
            if source.src_space.get_select_type() == h5py.h5s.SEL_ALL:
                available_count = int(np.prod(source_info.shape))
            else:
                available_count = _count_selected_elements(source.src_space, source_info.shape)
            if available_count < selected_count:
                raise _MissingDataError(f"{description} has {available_count:,} of its {selected_count:,} values")
            mapped_count += selected_count
        if mapped_count < dataset.size:
            raise _MissingDataError(
                f"it is a virtual dataset whose sources provide only {mapped_count:,} of its {dataset.size:,} values"
            )

    @contextmanager
    def _open_source_file(self, dataset: Any, file_name: str) -> Iterator[Any]:
        """Yield the source file `file_name` of the virtual `dataset`, searching in the same order as HDF5."""
        import h5py

        if file_name == ".":
            yield dataset.file
            return
        self._check_is_local(file_name)
        directory = os.path.dirname(_get_file_location(dataset.id))
        candidates = [os.path.join(directory, file_name)]
        if os.path.isabs(file_name):
            candidates.append(os.path.join(directory, os.path.basename(file_name)))
        location = next(filter(os.path.isfile, candidates), candidates[0])
        with h5py.File(location, "r") as file:
            self._linked_locations.add(os.path.abspath(location))
            yield file

    def _check_external_storage(self, file_name: bytes, offset: int, size: int) -> None:
        """Raise _MissingDataError unless the raw data file `file_name` has `size` bytes after `offset`."""
        import h5py

        self._check_is_local(os.fsdecode(file_name))
        location = os.path.abspath(os.fsdecode(file_name))
        required_size = offset if size == h5py.h5f.UNLIMITED else offset + size
        if not os.path.isfile(location) or os.path.getsize(location) < required_size:
            raise _MissingDataError(f"its data is stored in {location}, which is missing or truncated; restore it")
        self._linked_locations.add(location)

    def _check_is_local(self, file_name: str) -> None:
        if not self._path.is_local:
            raise _MissingDataError(
                f"it refers to the file {file_name}, and HDF5 follows such references only on a local disk; "
                "download the files"
            )


def _get_file_location(object_id: Any) -> str:
    """Return the absolute path of the local file that holds the HDF5 object `object_id`."""
    import h5py

    return os.path.abspath(os.fsdecode(h5py.h5f.get_name(object_id)))


def _count_selected_elements(space: Any, shape: tuple[int, ...]) -> int:
    """Return how many elements of the selection in the dataspace `space` lie within an array of `shape`."""
    import h5py

    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return int(np.prod(shape))
    if 0 in shape or space.get_simple_extent_ndims() != len(shape):
        return 0
    clipped_space = space.copy()
    clipped_space.select_hyperslab((0,) * len(shape), (1,) * len(shape), block=shape, op=h5py.h5s.SELECT_AND)
    return clipped_space.get_select_npoints()


@contextmanager
def open_hdf5_tree(path: StoragePath) -> Iterator[Hdf5Tree]:
    """Yield the arrays of the HDF5 file at `path`. A corrupt file raises an InputError that names it."""
    require_extra("h5py", "hdf5", f"reading {path}")
    import h5py

    with path.open() as stream:
        try:
            with h5py.File(path.location if path.is_local else stream, "r") as file:
                yield Hdf5Tree(path, file)
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(f"{path} is not a readable HDF5 file: {error}") from None


def open_hdf5(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the table of the HDF5 file at `path`."""
    return [open_array_table(path, open_hdf5_tree)]


FORMAT = FileFormat("HDF5", open_hdf5, suffixes=(".hdf5", ".h5", ".hdf"))
