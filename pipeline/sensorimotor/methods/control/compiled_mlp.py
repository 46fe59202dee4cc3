"""Forward and backward passes of small MLPs in numpy and numba, on the memory of their torch layers.

At the sizes of an agent's networks, most of torch's time is the overhead of its calls, which these passes avoid.
A unit test compares them with torch's autograd.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from torch import Tensor

NORMALIZATION_EPSILON = np.float32(1e-5)
ONE = np.float32(1)
"""numba would promote an expression with a Python number to float64."""

compile_kernel = numba.njit(cache=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


class MlpTrace(NamedTuple):
    """The values of a forward pass that its backward pass needs."""

    layer_inputs: list[np.ndarray]
    preactivations: list[np.ndarray]
    inverse_stds: list[np.ndarray]  # of each row before its layer normalization


class CompiledMlp:
    """The MLP of the `nn.Linear` `layers`, with SiLU between them, after a layer normalization if `is_normalized`.

    It shares the memory of the layers' parameters, and of their gradients if those are allocated. All arrays are
    float32, with one row for each element of a batch.
    """

    def __init__(self, layers: Sequence[Any], is_normalized: bool = False) -> None:
        self._is_normalized = is_normalized
        self._weights = [layer.weight.detach().numpy() for layer in layers]
        self._biases = [
            np.zeros(layer.out_features, np.float32) if layer.bias is None else layer.bias.detach().numpy()
            for layer in layers
        ]
        self._weight_gradients = [_get_gradient(layer.weight) for layer in layers]
        self._bias_gradients = [_get_gradient(layer.bias) for layer in layers]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs for `inputs`."""
        return self.run_forward(inputs)[0]

    def run_forward(self, inputs: np.ndarray) -> tuple[np.ndarray, MlpTrace]:
        """Return the outputs for `inputs`, and the trace for `run_backward`."""
        trace = MlpTrace([inputs], [], [])
        for weight, bias in zip(self._weights[:-1], self._biases, strict=False):
            preactivations = inputs.dot(weight.T)
            inputs, inverse_stds = _activate_layer(preactivations, bias, self._is_normalized)
            trace.layer_inputs.append(inputs)
            trace.preactivations.append(preactivations)
            trace.inverse_stds.append(inverse_stds)
        return inputs.dot(self._weights[-1].T) + self._biases[-1], trace

    def run_backward(self, trace: MlpTrace, gradients: np.ndarray) -> None:
        """Set the parameters' gradients, given the `gradients` of the outputs of the pass that gave `trace`."""
        for index in reversed(range(len(self._weights))):
            gradients.T.dot(trace.layer_inputs[index], out=self._weight_gradients[index])
            np.ones(len(gradients), np.float32).dot(gradients, out=self._bias_gradients[index])
            if index:
                gradients = self._backpropagate_layer(trace, gradients, index)

    def compute_input_gradients(self, trace: MlpTrace, gradients: np.ndarray) -> np.ndarray:
        """Return the gradients of the inputs, given the `gradients` of the outputs of the pass that gave `trace`."""
        for index in reversed(range(1, len(self._weights))):
            gradients = self._backpropagate_layer(trace, gradients, index)
        return gradients.dot(self._weights[0])

    def _backpropagate_layer(self, trace: MlpTrace, gradients: np.ndarray, index: int) -> np.ndarray:
        """Return the gradients of the outputs of layer `index` - 1, given the `gradients` of those of layer `index`."""
        gradients = gradients.dot(self._weights[index])
        previous = index - 1
        _backpropagate_activation(
            gradients, trace.preactivations[previous], trace.inverse_stds[previous], self._is_normalized
        )
        return gradients


def _get_gradient(parameter: Tensor | None) -> np.ndarray | None:
    return None if parameter is None or parameter.grad is None else parameter.grad.numpy()


@compile_kernel
def _compute_sigmoid(value: np.float32) -> np.float32:
    """Return the sigmoid of `value` to within 1e-5. Unlike a call of `exp`, this arithmetic is vectorized."""
    # exp(-x) is the 32nd power of exp(-x / 32), whose Taylor polynomial of degree 4 is positive for all x.
    fraction = value * np.float32(-1 / 32)
    polynomial = np.float32(1 / 2) + fraction * (np.float32(1 / 6) + fraction * np.float32(1 / 24))
    power = ONE + fraction * (ONE + fraction * polynomial)
    for _ in range(5):
        power *= power
    return ONE / (ONE + power) if value < np.float32(20) else ONE


@compile_kernel
def _activate_layer(values: np.ndarray, bias: np.ndarray, is_normalized: bool) -> tuple[np.ndarray, np.ndarray]:
    """Add `bias` to (rows, units) `values` and normalize them in place. Return their SiLU and each row's 1 / std."""
    row_count, unit_count = values.shape
    activations = np.empty_like(values)
    inverse_stds = np.ones(row_count, np.float32)
    for row in range(row_count):
        total = np.float32(0)
        for unit in range(unit_count):
            values[row, unit] += bias[unit]
            total += values[row, unit]
        if is_normalized:
            mean = total / np.float32(unit_count)
            square_sum = np.float32(0)
            for unit in range(unit_count):
                square_sum += (values[row, unit] - mean) * (values[row, unit] - mean)
            inverse_std = ONE / np.sqrt(square_sum / np.float32(unit_count) + NORMALIZATION_EPSILON)
            for unit in range(unit_count):
                values[row, unit] = (values[row, unit] - mean) * inverse_std
            inverse_stds[row] = inverse_std
    flat_values = values.reshape(-1)
    flat_activations = activations.reshape(-1)
    for index in range(len(flat_values)):
        flat_activations[index] = flat_values[index] * _compute_sigmoid(flat_values[index])
    return activations, inverse_stds


@compile_kernel
def _backpropagate_activation(
    gradients: np.ndarray, preactivations: np.ndarray, inverse_stds: np.ndarray, is_normalized: bool
) -> None:
    """Replace the (rows, units) `gradients` of the activations of `_activate_layer` by those of its `values`."""
    flat_gradients = gradients.reshape(-1)
    flat_values = preactivations.reshape(-1)
    for index in range(len(flat_values)):
        sigmoid = _compute_sigmoid(flat_values[index])
        flat_gradients[index] *= sigmoid * (ONE + flat_values[index] * (ONE - sigmoid))
    if not is_normalized:
        return
    row_count, unit_count = gradients.shape
    for row in range(row_count):
        mean = np.float32(0)
        projection = np.float32(0)
        for unit in range(unit_count):
            mean += gradients[row, unit]
            projection += gradients[row, unit] * preactivations[row, unit]
        mean /= np.float32(unit_count)
        projection /= np.float32(unit_count)
        inverse_std = inverse_stds[row]
        for unit in range(unit_count):
            gradients[row, unit] = (gradients[row, unit] - mean - projection * preactivations[row, unit]) * inverse_std
