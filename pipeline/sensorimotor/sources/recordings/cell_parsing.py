"""Parsing the cells of a batch as numbers or labels. A missing value becomes NaN or null; an ambiguous one raises."""

import bisect
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings.records import RowBatch
from sensorimotor_actors.episodes import compute_resampling_indices

THOUSANDS_PATTERN = r"^[-+]?[1-9]\d{0,2}(,\d{3})+$"
NUMBER_PATTERN = r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)"
MISSING_TEXTS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "<na>", "nat")
MISSING_NUMBER_TEXTS = (*MISSING_TEXTS, "none", "-", "--", "?", "#div/0!", "#value!", "#num!")
"""The additional texts are missing values only in a numeric column, since they could be action names."""
NUMBER_REPLACEMENTS = ((",", "."), ("−", "-"), (r"^\+", ""), ("^true$", "1"), ("^false$", "0"))
MIN_SCAN_LENGTH = 16
"""A list of at least this length is treated as a range scan, whose length may vary."""


def is_list_column(column: pa.Array) -> bool:
    """Return whether each cell of `column` is a list."""
    data_type = column.type
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def is_text_column(column: pa.Array, booleans_are_text: bool = True) -> bool:
    """Return whether most cells of `column` are words. A stray word among numbers leaves the column numeric."""
    if not pa.types.is_string(column.type):
        return False
    cells = nullify_blanks(column).drop_null()
    pattern = f"^({NUMBER_PATTERN})$" if booleans_are_text else f"^({NUMBER_PATTERN}|true|false)$"
    return bool(len(cells)) and pc.mean(pc.match_substring_regex(cells, pattern, ignore_case=True)).as_py() < 0.5


def nullify_blanks(text: pa.Array, missing_texts: Sequence[str] = MISSING_TEXTS) -> pa.Array:
    """Return the trimmed cells of `text`, with null for each one in `missing_texts`, in any letter case."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(missing_texts)), None, text)


def compute_presence_mask(column: pa.Array) -> np.ndarray:
    """Return a boolean array that is True where `column` has a value."""
    if pa.types.is_string(column.type):
        column = nullify_blanks(column)
    return ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def parse_numbers(batch: RowBatch, names: Sequence[str], lengths: Sequence[int | None] | None = None) -> np.ndarray:
    """Return the columns `names` as a (rows, components) array: integers if every cell is one, otherwise floats.

    `lengths` has the expected length of each list column, and None for each scalar column.
    """
    arrays = []
    for name, length in zip(names, lengths or [None] * len(names), strict=True):
        column = batch.columns[name]
        if is_list_column(column) or length:
            arrays.append(_parse_lists(batch, name, length or get_list_length(column)))
            continue
        if pa.types.is_string(column.type):
            column = _parse_text(batch, name)
        arrays.append(_convert_to_numpy(batch, name, column)[:, None])
    return np.hstack(arrays) if len(arrays) > 1 else arrays[0]


def parse_labels(batch: RowBatch, name: str) -> pa.Array:
    """Return the column `name` as text, with null for each missing value."""
    column = batch.columns[name]
    if is_list_column(column):
        column = pa.array(parse_numbers(batch, [name])[:, 0])
    return nullify_blanks(column.cast(pa.string()))


def check_commas(batch: RowBatch, names: Sequence[str]) -> None:
    """Raise InputError if a comma in the columns `names` may be a thousands separator instead of a decimal mark."""
    texts = {name: batch.columns[name] for name in names if pa.types.is_string(batch.columns[name].type)}
    comma_cells = {name: text.filter(pc.match_substring(text, ",")) for name, text in texts.items()}
    name = next((name for name, cells in comma_cells.items() if len(cells)), None)
    if name is None:
        return
    has_points = any(pc.any(pc.match_substring(text, ".")).as_py() for text in texts.values())
    are_all_grouped = all(
        pc.all(pc.match_substring_regex(cells, THOUSANDS_PATTERN), min_count=0).as_py()
        for cells in comma_cells.values()
    )
    if has_points or (are_all_grouped and batch.delimiter != ";"):
        cell = comma_cells[name][0]
        problem = f"the comma in {cell.as_py()!r} is ambiguous; write numbers as 1234.5"
        raise batch.make_cell_error(pc.index(texts[name], cell).as_py(), name, problem)


def get_list_length(column: pa.Array) -> int:
    """Return the most frequent length of the non-empty lists in `column`, or 0 if all are empty."""
    lengths = _flatten_lists(column)[1]
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def count_resampled_lists(column: pa.Array, length: int) -> int:
    """Return how many non-empty lists in `column` have a length other than `length`."""
    if not is_list_column(column):
        return 0
    lengths = _flatten_lists(column)[1]
    return int(((lengths != length) & (lengths > 0)).sum())


def _parse_text(batch: RowBatch, name: str) -> pa.Array:
    """Return the text column `name` as numbers, or raise InputError for its first cell that is not one."""
    numbers = _try_cast_to_numbers(batch.columns[name])
    if numbers is not None:
        return numbers
    text = pc.utf8_lower(nullify_blanks(batch.columns[name], MISSING_NUMBER_TEXTS))
    for pattern, replacement in NUMBER_REPLACEMENTS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    numbers = _try_cast_to_numbers(text)
    if numbers is not None:
        return numbers
    stops = range(1, len(text) + 1)
    index = bisect.bisect_left(stops, True, key=lambda stop: _try_cast_to_numbers(text[:stop]) is None)
    raise batch.make_cell_error(index, name, f"{batch.columns[name][index].as_py()!r} is not a number")


def _try_cast_to_numbers(text: pa.Array) -> pa.Array | None:
    """Return `text` as integers, or else as floats, or else None."""
    for data_type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            text[:8].cast(data_type)  # A failing cast still reads every cell, so a short prefix is tried first.
            return text.cast(data_type)
    return None


def _convert_to_numpy(batch: RowBatch, name: str, column: pa.Array) -> np.ndarray:
    """Return `column` as int64 if it holds integers and no null, and otherwise as floats."""
    is_integer = (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)) and not column.null_count
    float_type = pa.float32() if column.type == pa.float32() else pa.float64()
    try:
        return column.cast(pa.int64() if is_integer else float_type, safe=is_integer).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise batch.make_cell_error(0, name, f"values of type {column.type} are not numbers") from None


def _flatten_lists(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the elements of the nested lists in `column`, and the number of elements in each row."""
    offsets = np.arange(len(column) + 1)
    while is_list_column(column):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        offsets = np.append(0, np.cumsum(lengths))[offsets]
        column = column.flatten()
    return column, np.diff(offsets)


def _parse_lists(batch: RowBatch, name: str, length: int) -> np.ndarray:
    """Return the list column `name` as (rows, length). An empty list is NaN, and a scan is resampled to `length`."""
    if batch.columns[name].null_count == len(batch.rows):
        return np.full((len(batch.rows), length), np.nan, np.float32)
    elements, lengths = _flatten_lists(batch.columns[name])
    values = _convert_to_numpy(batch, name, elements)
    if (lengths == length).all():
        return values.reshape(-1, length)
    is_mismatched = (lengths != length) & (lengths > 0)
    if length < MIN_SCAN_LENGTH and is_mismatched.any():
        index = is_mismatched.argmax()
        raise batch.make_cell_error(index, name, f"{lengths[index]} values, where other rows have {length}")
    indices = (np.cumsum(lengths) - lengths)[:, None] + compute_resampling_indices(lengths, length)
    return np.append(values, np.float32("nan"))[np.where(lengths[:, None] > 0, indices, -1)]
