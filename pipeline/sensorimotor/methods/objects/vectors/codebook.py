"""Codebooks, which assign an integer id to each distinct quantized observation (a state) or action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sensorimotor.methods.objects.archive import Arrays, add_prefix, select_prefix
from sensorimotor.methods.objects.vectors.quantization import EXACT, K_MEANS, Quantizer, create_missing_values_error
from sensorimotor.methods.objects.vectors.row_hashing import RowIndex, count_distinct_rows

UNKNOWN_ID = -1


@dataclass(frozen=True)
class Codebook:
    """Maps rows to ids, through `quantizer` and the distinct quantized rows `symbols`."""

    quantizer: Quantizer
    symbols: np.ndarray  # (symbols, columns)
    ids: np.ndarray  # (symbols,): under the paper's K-means, several symbols have the same id
    counts: np.ndarray  # (symbols,)

    @classmethod
    def from_rows(cls, quantizer: Quantizer, rows: np.ndarray, count_mask: np.ndarray | None = None) -> Self:
        """Return the codebook of the valid `rows` (rows, columns). A row is counted where `count_mask` is true."""
        symbols, valid_mask = quantizer.quantize_rows(rows)
        selection = slice(None) if valid_mask is None else valid_mask
        weights = None if count_mask is None else count_mask[selection].astype(np.int64)
        return cls._from_symbols(quantizer, symbols[selection], weights)

    @classmethod
    def from_codebooks(cls, codebooks: Sequence[Codebook]) -> Self:
        """Return the union of `codebooks`, which have the same quantizer, with their counts summed."""
        symbols = np.concatenate([codebook.symbols for codebook in codebooks])
        counts = np.concatenate([codebook.counts for codebook in codebooks])
        return cls._from_symbols(codebooks[0].quantizer, symbols, counts)

    @classmethod
    def _from_symbols(cls, quantizer: Quantizer, symbols: np.ndarray, weights: np.ndarray | None) -> Self:
        distinct_symbols, counts = count_distinct_rows(symbols, weights)
        return cls(quantizer, distinct_symbols, np.arange(len(counts), dtype=np.int32), counts)

    @property
    def size(self) -> int:
        """The number of ids."""
        return int(self.ids.max()) + 1

    @property
    def frequencies(self) -> np.ndarray:
        """The count of each id, of shape (size,)."""
        return np.bincount(self.ids, self.counts).astype(np.int64)

    @property
    def uses(self) -> list[str]:
        """How each input column is quantized, or why it is excluded."""
        if self.quantizer.uses is not None:
            return self.quantizer.uses.tolist()
        is_clustered = len(np.unique(self.ids)) < len(self.ids)
        return [K_MEANS if is_clustered else EXACT] * self.symbols.shape[1]

    @cached_property
    def _symbol_index(self) -> RowIndex:
        return RowIndex(self.symbols)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the id of each of `rows` (rows, columns), or UNKNOWN_ID if it is unseen or has a missing value."""
        symbols, valid_mask = self.quantizer.quantize_rows(rows)
        ids = np.append(self.ids, UNKNOWN_ID).astype(np.int32).take(self._symbol_index.find_rows(symbols))
        return ids if valid_mask is None else np.where(valid_mask, ids, np.int32(UNKNOWN_ID))

    def get_representative_rows(self) -> np.ndarray:
        """Return the most frequent dequantized row of each id, of shape (size, columns)."""
        modal_symbols = np.zeros(self.size, int)
        order = np.argsort(self.counts, kind="stable")
        modal_symbols[self.ids[order]] = order
        return self.quantizer.dequantize_symbols(self.symbols[modal_symbols])


def build_step_codebooks(
    state_quantizer: Quantizer, action_quantizer: Quantizer, observations: np.ndarray, actions: np.ndarray
) -> tuple[Codebook, Codebook]:
    """Return the state and action codebooks of `observations` (steps, columns) and `actions` (steps, components).

    A step whose action is missing starts no transition, so it does not count as a visit to its state. That state
    still gets an id, because the previous transition ends there.
    """
    has_action = action_quantizer.find_valid_rows(actions)
    return Codebook.from_rows(state_quantizer, observations, has_action), Codebook.from_rows(action_quantizer, actions)


def finalize_codebooks(states: Codebook, actions: Codebook) -> tuple[Codebook, Codebook]:
    """Return the codebooks of all steps, with each state's count raised to at least 1 so that its logarithm is finite.

    Raise InputError if `states` or `actions` is empty.
    """
    if not len(states.symbols):
        raise create_missing_values_error("observation")
    if not len(actions.symbols):
        raise create_missing_values_error("action")
    return replace(states, counts=np.maximum(states.counts, 1)), actions


def encode_codebooks(states: Codebook, actions: Codebook) -> Arrays:
    """Return the archive entries of the codebooks `states` and `actions`."""
    return add_prefix(_encode_codebook(states), "states_") | add_prefix(_encode_codebook(actions), "actions_")


def decode_codebooks(arrays: Mapping[str, np.ndarray]) -> tuple[Codebook, Codebook]:
    """Return the state and action codebooks that `encode_codebooks` wrote into `arrays`."""
    return _decode_codebook(select_prefix(arrays, "states_")), _decode_codebook(select_prefix(arrays, "actions_"))


def _encode_codebook(codebook: Codebook) -> Arrays:
    """Return the entries of `codebook`. Their keys are part of the saved format."""
    quantizer = codebook.quantizer
    arrays = {
        "edges": quantizer.edges,
        "centres": quantizer.bin_means,
        "centroids": quantizer.centroids,
        "scale": quantizer.scale,
        "uses": quantizer.uses,
        "medians": quantizer.medians,
        "symbols": codebook.symbols,
        "ids": codebook.ids,
        "counts": codebook.counts,
    }
    return {key: array for key, array in arrays.items() if array is not None}


def _decode_codebook(arrays: Arrays) -> Codebook:
    quantizer = Quantizer(
        edges=arrays.get("edges"),
        bin_means=arrays.get("centres"),
        centroids=arrays.get("centroids"),
        scale=arrays.get("scale"),
        uses=arrays.get("uses"),
        medians=arrays.get("medians"),
    )
    return Codebook(quantizer, symbols=arrays["symbols"], ids=arrays["ids"], counts=arrays["counts"])
