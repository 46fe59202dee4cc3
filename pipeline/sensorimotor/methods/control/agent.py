"""The weights of the `control` method, and their file format.

A "state" is a standardized observation, and rewards and values are in units of `Agent.reward_scale`.
"""

import json

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.methods.control.encoding import TaskEncoder
from sensorimotor.methods.control.settings import ControlSettings
from sensorimotor.methods.pga.model.dynamics import MAX_INPUT, DynamicsNetwork, invert_scale
from sensorimotor.methods.pga.model.seeding import use_torch_seed
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

CRITIC_COUNT = 2
FORMAT_NAME = "sensorimotor.control"
FORMAT_VERSION = 1
STORED_NAMES = {
    "can_terminate": "can_terminate",
    "change_std": "change_std",
    "critics": "critics",
    "inverse_observation_std": "inverse_observation_std",
    "observation_mean": "observation_mean",
    "policy": "policy",
    "reward_scale": "reward_scale",
    "world_model": "world_model",
}
"""The stored name of each attribute of `Agent` that holds tensors. The values must not change."""


class Agent(nn.Module):
    """The weights of the world model, the critics and the policy for `spec`, which `AgentNetworks` evaluates.

    The initial weights depend only on `seed`.
    """

    observation_mean: Tensor
    inverse_observation_std: Tensor
    change_std: Tensor  # of a state in one step
    reward_scale: Tensor
    can_terminate: Tensor  # 1 once an episode has terminated, and until then 0

    def __init__(self, spec: Spec, settings: ControlSettings, seed: int) -> None:
        super().__init__()
        self.spec = spec
        self.settings = settings
        self.encoder = TaskEncoder(spec)
        state_size = self.encoder.observation_size
        action_size = self.encoder.action_size
        critic_sizes = (state_size, action_size) if self.encoder.is_discrete else (state_size + action_size, 1)
        with use_torch_seed(seed):
            # The outputs are the change of state, the reward and the logit of termination.
            self.world_model = DynamicsNetwork(state_size + action_size, settings.hidden, state_size + 2, depth=2)
            self.critics = nn.ModuleList(_create_layers(*critic_sizes, settings.hidden) for _ in range(CRITIC_COUNT))
            self.policy = _create_layers(state_size, action_size, settings.hidden)
        self.register_buffer("observation_mean", torch.zeros(state_size))
        self.register_buffer("inverse_observation_std", torch.ones(state_size))
        self.register_buffer("change_std", torch.ones(state_size))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("can_terminate", torch.zeros(()))

    def compute_states(self, observations: Tensor) -> Tensor:
        """Return the states for (..., observation_size) encoded `observations`. NaN is replaced by the mean."""
        states = (observations - self.observation_mean) * self.inverse_observation_std
        return states.masked_fill(states.isnan(), 0).clamp(-MAX_INPUT, MAX_INPUT)

    def compute_observations(self, states: Tensor) -> Tensor:
        """Return the encoded observations for (..., observation_size) `states`. It inverts `compute_states`."""
        return states * invert_scale(self.inverse_observation_std) + self.observation_mean


def _create_layers(input_size: int, output_size: int, hidden_size: int) -> nn.ModuleList:
    """Return the linear layers of an MLP with two hidden layers, whose initial output is 0."""
    output_layer = nn.Linear(hidden_size, output_size)
    for parameter in output_layer.parameters():
        nn.init.zeros_(parameter)
    return nn.ModuleList([nn.Linear(input_size, hidden_size), nn.Linear(hidden_size, hidden_size), output_layer])


def serialize_agent(agent: Agent) -> bytes:
    """Return a checksummed archive of `format`, `version`, the `spec` and `settings` as JSON, and the `weights`."""
    return serialize_archive(
        {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "spec": agent.spec.model_dump_json(),
            "settings": agent.settings.model_dump_json(),
            "weights": {_get_stored_path(path): tensor for path, tensor in agent.state_dict().items()},
        }
    )


def deserialize_agent(data: bytes) -> Agent:
    """Return the agent in `data`, a result of `serialize_agent`, or raise an InputError."""
    contents = deserialize_archive(data)
    if contents.get("format") != FORMAT_NAME:
        raise InputError("This file is not a saved controller. Use a file from model.save in a `control` run.")
    try:
        if contents["version"] > FORMAT_VERSION:
            raise InputError(
                f"This model has format {contents['version']}, and this release reads formats up to {FORMAT_VERSION}. "
                "Upgrade sensorimotor."
            )
        settings = ControlSettings.model_validate_json(contents["settings"])
        agent = Agent(Spec.model_validate_json(contents["spec"]), settings, seed=0)
        agent.load_state_dict({path: contents["weights"][_get_stored_path(path)] for path in agent.state_dict()})
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(f"This file is not a saved controller: an entry is missing or invalid ({error}).") from error
    return agent


def _get_stored_path(attribute_path: str) -> str:
    attribute_name, separator, remainder = attribute_path.partition(".")
    return STORED_NAMES[attribute_name] + separator + remainder
