"""Rows whose action was not recorded. They are neither imitated nor scored."""

from dataclasses import replace

import numpy as np

from sensorimotor.datasets.episode_batch import EpisodeBatch


def find_missing_actions(actions: np.ndarray, is_discrete: bool) -> np.ndarray:
    """Return a (...) mask of the (...) discrete `actions` that are -1, or of the (..., n) vectors that contain NaN."""
    return actions < 0 if is_discrete else np.isnan(actions).any(axis=-1)


def restrict_to_recorded_actions(batch: EpisodeBatch) -> EpisodeBatch:
    """Return `batch` with the same rows, and with its spans split to exclude every row whose action is missing."""
    is_included = np.zeros(len(batch.actions), bool)
    is_included[batch.get_row_indices()] = True
    is_included &= ~find_missing_actions(batch.actions, is_discrete=batch.actions.ndim == 1)
    continues_span = is_included & np.append(False, is_included[:-1])
    continues_span[batch.spans[:, 0]] = False
    starts = np.flatnonzero(is_included & ~continues_span)
    stops = np.flatnonzero(is_included & ~np.append(continues_span[1:], False)) + 1
    return replace(batch, spans=np.column_stack([starts, stops]))
