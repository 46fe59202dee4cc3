"""Exporting an agent's policy network as an ONNX graph."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.datasets.user_inputs import get_action_numbers
from sensorimotor.methods.control.agent import Agent
from sensorimotor.methods.monitor.onnx_export import convert_to_onnx


class PolicyStep(nn.Module):
    """One call of the policy of `agent`, from each sense's (components,) values to an action."""

    action_numbers: Tensor

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        self.register_buffer("action_numbers", torch.from_numpy(get_action_numbers(agent.spec.action)))

    def forward(self, *observations: Tensor) -> Tensor:
        """Return the (components,) continuous action, or the environment's number of a discrete action."""
        encoder = self.agent.encoder
        states = self.agent.compute_states(encoder.encode_observations(observations))[None]
        *hidden_layers, output_layer = self.agent.policy
        hidden = states
        for layer in hidden_layers:
            hidden = functional.silu(functional.layer_norm(layer(hidden), [self.agent.settings.hidden]))
        outputs = output_layer(hidden)
        actions = encoder.decode_actions(outputs if encoder.is_discrete else outputs.tanh())
        return (self.action_numbers.index_select(0, actions) if encoder.is_discrete else actions)[0]


def export_policy(agent: Agent) -> bytes:
    """Return an ONNX file with a float32 input for each sense of `agent`, and the output `action`."""
    example_inputs = {sense.name: torch.zeros(sense.shape) for sense in agent.spec.senses}
    return convert_to_onnx(PolicyStep(agent), example_inputs, ["action"], agent.spec).SerializeToString()
