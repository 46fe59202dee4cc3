"""The compiled passes of an MLP, against torch's autograd."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from sensorimotor.methods.control.compiled_mlp import CompiledMlp


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("input_scale", [1, 1000])
def test_outputs_and_gradients_match_autograd(is_normalized, input_scale):
    torch.manual_seed(0)
    layers = nn.ModuleList([nn.Linear(3, 20), nn.Linear(20, 20), nn.Linear(20, 2, bias=False)])
    inputs = (input_scale * torch.randn(7, 3)).requires_grad_()
    output_gradients = torch.randn(7, 2)
    hidden = inputs
    for layer in layers[:-1]:
        hidden = layer(hidden)
        hidden = functional.silu(functional.layer_norm(hidden, [20]) if is_normalized else hidden)
    expected_outputs = layers[-1](hidden)
    expected_gradients = torch.autograd.grad(expected_outputs, [inputs, *layers.parameters()], output_gradients)

    for parameter in layers.parameters():
        parameter.grad = torch.zeros_like(parameter)
    mlp = CompiledMlp(layers, is_normalized)
    outputs, trace = mlp.run_forward(inputs.detach().numpy())
    mlp.run_backward(trace, output_gradients.numpy())
    input_gradients = mlp.compute_input_gradients(trace, output_gradients.numpy())

    results = [outputs, input_gradients, *(parameter.grad for parameter in layers.parameters())]
    for result, expected in zip(results, [expected_outputs.detach(), *expected_gradients], strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4 * expected.abs().max().item())
