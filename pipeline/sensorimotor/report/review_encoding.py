"""Encoding the review page's data as JSON, within a limit on its size."""

import base64
import json
from typing import Any

import numpy as np

ENTRY_OVERHEAD_BYTES = 64
"""An upper bound on the key, the punctuation and the reference that go with an entry."""


def encode_json(value: Any) -> str:
    """Return `value` as JSON that cannot end the HTML script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def encode_array(values: np.ndarray, dtype: str) -> str:
    """Return `values` as base64 of little-endian `dtype`, such as "f4", for a JavaScript typed array."""
    return base64.b64encode(np.ascontiguousarray(values, f"<{dtype}")).decode()


class EntryStore:
    """JSON values that the page references by index. Equal values are stored once, in at most `max_bytes` in total."""

    def __init__(self, max_bytes: int) -> None:
        self.remaining_bytes = max_bytes
        self._indices: dict[str, int] = {}

    def add_entry(self, value: Any) -> int | None:
        """Store `value` and return its index, or None if it would exceed the size limit."""
        text = encode_json(value)
        byte_count = ENTRY_OVERHEAD_BYTES + (0 if text in self._indices else len(text))
        if byte_count > self.remaining_bytes:
            return None
        self.remaining_bytes -= byte_count
        return self._indices.setdefault(text, len(self._indices))

    def to_json(self) -> str:
        """Return the stored values as a JSON array."""
        return f"[{','.join(self._indices)}]"
