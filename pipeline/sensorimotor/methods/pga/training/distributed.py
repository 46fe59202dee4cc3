"""Collective communication between training workers. Several workers need torch's default process group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

from sensorimotor.store.failures import ProcessGroupError


@dataclass(frozen=True)
class ProcessGroup:
    """One worker's handle on a group of `world_size` training workers."""

    rank: int = 0
    world_size: int = 1
    device: str = "cpu"

    def gather_rows(self, rows: Tensor) -> None:
        """Overwrite, in place, row i of `rows` with that of rank i % world_size.

        An all-reduce would sum the rows in an unspecified order, and so would not be reproducible.
        """
        if self.world_size > 1:
            _broadcast_tensors([(row, index % self.world_size) for index, row in enumerate(rows)])

    def broadcast_bytes(self, data: bytes) -> bytes:
        """Return the `data` of rank 0 on every rank. The other ranks' `data` must not be longer than that."""
        if self.world_size == 1:
            return data
        byte_count = torch.tensor(len(data), device=self.device)
        _broadcast_tensors([(byte_count, 0)])
        buffer = torch.tensor(np.frombuffer(data.ljust(int(byte_count)), np.uint8), device=self.device)
        _broadcast_tensors([(buffer, 0)])
        return buffer.cpu().numpy().tobytes()


SINGLE_PROCESS = ProcessGroup()


def _broadcast_tensors(messages: Sequence[tuple[Tensor, int]]) -> None:
    """Broadcast the tensor of each (tensor, source rank) pair in `messages`, and wait until all have arrived."""
    try:
        requests = [distributed.broadcast(tensor, source_rank, async_op=True) for tensor, source_rank in messages]
        for request in requests:
            assert request
            request.wait()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # Gloo has no specific exception class for a lost connection.
        raise ProcessGroupError(str(error)) from None
