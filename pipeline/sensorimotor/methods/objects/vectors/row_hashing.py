"""A compiled hash table over the rows of integer arrays, to count distinct rows and to look rows up."""

import numpy as np
from numba import njit

HASH_MULTIPLIER = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio, as in Fibonacci hashing."""
INITIAL_CAPACITY = 2**15


def count_distinct_rows(rows: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of the integer array `rows` in lexical order, and the count of each.

    With int64 `weights` of shape (rows,), a count is the sum of that row's weights.
    """
    distinct_rows, counts = _count_rows(_to_int64(rows), np.empty(0, np.int64) if weights is None else weights)
    order = np.lexsort(distinct_rows.T[::-1])
    return distinct_rows[order], counts[order]


class RowIndex:
    """A hash index over `keys`, a (keys, columns) integer array with distinct rows."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = _to_int64(keys)
        self._table = _build_table(self._keys, len(keys))

    def find_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of each of `rows` among the keys, or -1 for a row that is not a key."""
        return _find_rows(_to_int64(rows), self._keys, self._table)


def _to_int64(rows: np.ndarray) -> np.ndarray:
    """Return `rows` as a contiguous, read-only int64 array, so that numba compiles each kernel once."""
    int64_rows = np.ascontiguousarray(rows, np.int64).view()
    int64_rows.flags.writeable = False
    return int64_rows


@njit(inline="always")
def _find_slot(rows: np.ndarray, row: int, keys: np.ndarray, table: np.ndarray) -> np.uint64:
    """Return the slot of `table` that holds the index of `rows[row]` in `keys`, or the free slot for it.

    Collisions are resolved by linear probing.
    """
    mask = np.uint64(len(table) - 1)
    row_hash = np.uint64(0)
    for column in range(rows.shape[1]):
        row_hash = (row_hash ^ np.uint64(rows[row, column])) * np.uint64(HASH_MULTIPLIER)
        row_hash ^= row_hash >> np.uint64(32)
    slot = row_hash & mask
    while table[slot] >= 0:
        is_equal = True
        for column in range(rows.shape[1]):
            is_equal &= keys[np.uint64(table[slot]), column] == rows[row, column]
        if is_equal:
            break
        slot = (slot + np.uint64(1)) & mask
    return slot


@njit(cache=True, nogil=True)
def _build_table(keys: np.ndarray, capacity: int) -> np.ndarray:
    """Return a hash table of indices into `keys`, whose load factor is at most 1/4 with `capacity` keys."""
    table = np.full(2 ** int(np.ceil(np.log2(4 * max(capacity, 1)))), -1, np.int32)
    for row in range(len(keys)):
        table[_find_slot(keys, row, keys, table)] = row
    return table


@njit(cache=True, nogil=True)
def _find_rows(rows: np.ndarray, keys: np.ndarray, table: np.ndarray) -> np.ndarray:
    indices = np.empty(len(rows), np.int32)
    for row in range(len(rows)):
        indices[row] = table[_find_slot(rows, row, keys, table)]
    return indices


@njit(cache=True, nogil=True)
def _count_rows(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `rows` in order of first occurrence, and their counts. Empty `weights` mean 1 per row."""
    keys = np.empty(rows.shape, rows.dtype)
    counts = np.empty(len(rows), np.int64)
    key_count = 0
    row = 0
    while row < len(rows):
        capacity = max(INITIAL_CAPACITY, 4 * key_count)
        table = _build_table(keys[:key_count], capacity)
        while row < len(rows) and key_count < capacity:
            slot = _find_slot(rows, row, keys, table)
            if table[slot] < 0:
                table[slot] = key_count
                keys[key_count] = rows[row]
                counts[key_count] = 0
                key_count += 1
            counts[np.uint64(table[slot])] += weights[row] if len(weights) else 1
            row += 1
    return keys[:key_count].copy(), counts[:key_count].copy()
