"""Cutting a batch of episodes into blocks of tensors, so that memory stays bounded while it is processed."""

from collections.abc import Iterator

import numpy as np
import torch

from sensorimotor.datasets.episode_batch import EpisodeBatch, compute_block_size
from sensorimotor.features.signal_extraction import StepBlock
from sensorimotor_actors.episodes import Spec


def iterate_step_blocks(
    spec: Spec, batch: EpisodeBatch, frame_errors: np.ndarray | None = None, max_block_size: int | None = None
) -> Iterator[StepBlock]:
    """Yield the rows of the spans of `batch`, in order, in blocks of at most `max_block_size` rows.

    `frame_errors` has shape (rows in spans, senses). If it is None, all errors are missing.
    """
    rows = batch.get_row_indices()
    is_first = batch.get_start_mask()
    previous_actions = batch.get_previous_actions()
    if frame_errors is None:
        frame_errors = np.full((len(rows), len(spec.senses)), np.nan, np.float32)
    block_size = min(compute_block_size(spec), max_block_size or len(rows))
    for start in range(0, len(rows), block_size):
        positions = slice(start, start + block_size)
        block_rows = rows[positions]
        yield StepBlock(
            observations=[torch.from_numpy(values[block_rows]) for values in batch.observations],
            presence_mask=torch.from_numpy(batch.presence_mask[block_rows]),
            actions=torch.from_numpy(previous_actions[block_rows]),
            frame_errors=torch.from_numpy(frame_errors[positions]),
            is_first=torch.from_numpy(is_first[positions]),
        )
