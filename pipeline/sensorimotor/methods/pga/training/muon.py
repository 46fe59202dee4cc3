"""Muon (Jordan et al., 2024): SGD with momentum, whose update to each weight matrix is approximately orthogonalized.

Rare gradient directions then get as large an update as frequent ones, and a robot's collisions are rare events.
torch's implementation computes in bfloat16, which most CPUs only emulate, and rejects convolution weights.
This one computes in float32 on a CPU, and in bfloat16 on a GPU.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05
LEARNING_RATE_MULTIPLIER = 20 / 3
"""The ratio of Muon's learning rate to that of Adam, which trains the other parameters."""
MIN_MATRIX_SIZE = 8
NORM_EPSILON = 1e-7
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
PADDING_MULTIPLES = (128, 512)
"""On a GPU, the rows and columns of each matrix are padded to multiples of these, so that few shapes remain."""


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return whether `parameter` flattens to a matrix with at least MIN_MATRIX_SIZE rows and columns."""
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= MIN_MATRIX_SIZE


class Muon:
    """Muon for `parameters`, with Nesterov momentum and decoupled weight decay."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self.momentum_buffers = [parameter.new_zeros(len(parameter), parameter[0].numel()) for parameter in parameters]

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        """Update the parameters from their gradients. The scalar `learning_rate` is Adam's."""
        decay_factor = 1 - LEARNING_RATE_MULTIPLIER * WEIGHT_DECAY * learning_rate
        gradients = [parameter.grad.flatten(1) for parameter in self.parameters if parameter.grad is not None]
        if not gradients:
            return
        torch._foreach_lerp_(self.momentum_buffers, gradients, 1 - MOMENTUM)
        nesterov_gradients = torch._foreach_lerp(gradients, self.momentum_buffers, MOMENTUM)
        wide_matrices = [matrix.T if _is_tall(matrix) else matrix for matrix in nesterov_gradients]
        if learning_rate.is_cpu:
            directions = [orthogonalize_matrix(matrix) for matrix in wide_matrices]
        else:
            directions = orthogonalize_in_batches(wide_matrices)
        for parameter, gradient, wide_direction in zip(self.parameters, gradients, directions, strict=True):
            row_count, column_count = gradient.shape
            direction = wide_direction.T if _is_tall(gradient) else wide_direction
            scale = LEARNING_RATE_MULTIPLIER * max(1, row_count / column_count) ** 0.5
            parameter.mul_(decay_factor).addcmul_(direction.reshape(parameter.shape), learning_rate, value=-scale)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1, by a quintic Newton-Schulz iteration.

    The iteration is cheapest if `matrix` has at most as many rows as columns.
    """
    return _run_newton_schulz(matrix / (matrix.norm() + NORM_EPSILON))


def orthogonalize_in_batches(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return `orthogonalize_matrix` of each of `matrices`, computed in bfloat16 with few kernels.

    Matrices of similar shapes are padded with zeros, which the iteration preserves, and are processed as one batch.
    """
    indices_by_shape = defaultdict(list)
    for index, matrix in enumerate(matrices):
        sizes = zip(matrix.shape, PADDING_MULTIPLES, strict=True)
        indices_by_shape[tuple(math.ceil(size / multiple) * multiple for size, multiple in sizes)].append(index)
    results = list(matrices)
    for shape, indices in indices_by_shape.items():
        batch = matrices[0].new_zeros(len(indices), *shape)
        for padded_matrix, index in zip(batch, indices, strict=True):
            _crop_matrix(padded_matrix, matrices[index].shape).copy_(matrices[index])
        batch /= torch.linalg.matrix_norm(batch, keepdim=True) + NORM_EPSILON
        for padded_matrix, index in zip(_run_newton_schulz(batch.bfloat16()).float(), indices, strict=True):
            results[index] = _crop_matrix(padded_matrix, matrices[index].shape)
    return results


def _run_newton_schulz(iterate: Tensor) -> Tensor:
    """Return the result of the iteration for a matrix or a batch of matrices, whose norms are at most 1."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    add_product = torch.addmm if iterate.ndim == 2 else torch.baddbmm
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram_matrix = iterate @ iterate.mT
        polynomial = add_product(gram_matrix, gram_matrix, gram_matrix, beta=cubic, alpha=quintic)
        iterate = add_product(iterate, polynomial, iterate, beta=linear)
    return iterate


def _is_tall(matrix: Tensor) -> bool:
    return matrix.shape[0] > matrix.shape[1]


def _crop_matrix(matrix: Tensor, shape: torch.Size) -> Tensor:
    return matrix[: shape[0], : shape[1]]
