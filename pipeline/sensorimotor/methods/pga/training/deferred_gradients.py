"""Computing the weight gradient of a recurrent layer once for all time steps, instead of once for each step.

A GPU's time for a small network depends on the number of kernels, not on their size. At every step, autograd launches
one kernel for a layer's input gradient, and four to compute and accumulate its weight and bias gradients. Only the
first is sequential.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

BATCHED_INPUT_RANKS = {nn.functional.linear: 2, torch.conv2d: 4, torch.conv_transpose2d: 4}
"""The deferred functions, each with the rank of an input whose first dimension is the batch."""


@dataclass
class _DeferredCalls:
    """The calls `function(input, *arguments)` that differ only in their inputs."""

    function: Callable[..., Tensor]
    arguments: Sequence[Any]
    inputs: list[Tensor] = field(default_factory=list)
    output_edges: list[GradientEdge] = field(default_factory=list)  # An in-place activation does not change an edge.


class DeferredGradients(TorchFunctionMode):
    """A context for one forward pass, in which every repeated call of a layer uses detached weights.

    `compute_gradients` then gives the same result as autograd, except for rounding.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls_by_layer: dict[tuple, _DeferredCalls] = {}

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if kwargs or not _is_deferrable(function, args):
            return function(*args, **(kwargs or {}))
        layer_input, *arguments = args
        argument_keys = [id(argument) if isinstance(argument, Tensor) else repr(argument) for argument in arguments]
        layer_key = (function, layer_input.shape[1:], *argument_keys)
        if layer_key not in self._calls_by_layer:  # Deferring a layer that runs only once would add a forward pass.
            self._calls_by_layer[layer_key] = _DeferredCalls(function, arguments)
            return function(*args)
        constants = [argument.detach() if isinstance(argument, Tensor) else argument for argument in arguments]
        output = function(layer_input, *constants)
        self._calls_by_layer[layer_key].inputs.append(layer_input.detach())
        self._calls_by_layer[layer_key].output_edges.append(get_gradient_edge(output))
        return output

    def compute_gradients(self, loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
        """Return the gradient of the scalar `loss` for each of `parameters`. Call it after the context has ended."""
        layers = self._calls_by_layer.values()
        edges = [edge for layer in layers for edge in layer.output_edges]
        sources: list[Any] = [*parameters, *edges]
        all_gradients = torch.autograd.grad(loss, sources, allow_unused=True)
        gradients = [
            torch.zeros_like(parameter) if gradient is None else gradient
            for parameter, gradient in zip(parameters, all_gradients, strict=False)
        ]
        edge_gradients = iter(all_gradients[len(parameters) :])
        outputs = []
        output_gradients = []
        for layer in layers:
            calls = [(layer_input, next(edge_gradients)) for layer_input in layer.inputs]
            used_calls = [(layer_input, gradient) for layer_input, gradient in calls if gradient is not None]
            if used_calls:
                inputs, step_gradients = zip(*used_calls, strict=True)
                outputs.append(layer.function(torch.cat(inputs), *layer.arguments))
                output_gradients.append(torch.cat(step_gradients))
        if not outputs:
            return gradients
        deferred_gradients = torch.autograd.grad(outputs, parameters, output_gradients, allow_unused=True)
        return [
            gradient if deferred is None else gradient + deferred
            for gradient, deferred in zip(gradients, deferred_gradients, strict=True)
        ]


def _is_deferrable(function: Any, args: Sequence[Any]) -> bool:
    """Return whether `function(*args)` is a layer with trainable parameters, on a batch that needs a gradient."""
    if function not in BATCHED_INPUT_RANKS or not torch.is_grad_enabled():
        return False
    layer_input, *weights = [argument for argument in args if isinstance(argument, Tensor)]
    is_trainable = all(isinstance(weight, nn.Parameter) and weight.requires_grad for weight in weights)
    return is_trainable and layer_input.requires_grad and layer_input.ndim == BATCHED_INPUT_RANKS[function]
