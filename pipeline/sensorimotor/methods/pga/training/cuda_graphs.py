"""CUDA graph capture. An update is thousands of small kernels, whose launches from Python dominate its time."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

WARM_UP_CALL_COUNT = 2
"""The number of eager calls before the capture, in which cuDNN selects its algorithms."""


@contextmanager
def use_tf32() -> Iterator[None]:
    """Let a GPU multiply float32 matrices with 10-bit mantissas on its tensor cores, and restore the setting after."""
    precision = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = precision


class CudaGraphFunction:
    """A wrapper that captures the kernels of `function` in a CUDA graph, and replays that graph on later calls.

    The arguments must have the same shapes in every call, and `function` must not copy a value to the host. Each call
    overwrites the tensor that the previous call returned.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._call_count = 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Tensor) -> Tensor:
        if not self._call_count:
            self._input_buffers = [torch.empty_like(argument, device=self._device) for argument in arguments]
        for input_buffer, argument in zip(self._input_buffers, arguments, strict=True):
            input_buffer.copy_(argument, non_blocking=True)
        self._call_count += 1
        if self._call_count <= WARM_UP_CALL_COUNT:
            torch.cuda.synchronize(self._device)
            with torch.cuda.stream(self._stream), torch.backends.cudnn.flags(enabled=True, benchmark=True):
                self._output = self._function(*self._input_buffers)
            torch.cuda.synchronize(self._device)
            return self._output
        if self._call_count == WARM_UP_CALL_COUNT + 1:
            gc.collect()  # Freeing the graphs of an earlier learner during the capture would invalidate it.
            # The thread-local mode allows NCCL's watchdog thread to query its events during the capture.
            capture = torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local")
            with capture, torch.backends.cudnn.flags(enabled=True, benchmark=True):
                self._output = self._function(*self._input_buffers)
        self._graph.replay()
        return self._output
