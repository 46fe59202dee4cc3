"""Evaluation of an agent's networks on batches of float32 arrays, in the units that `agent.py` defines."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.control.agent import Agent
from sensorimotor.methods.control.compiled_mlp import CompiledMlp
from sensorimotor.methods.pga.model.dynamics import MAX_INPUT

VALUE_SCALE = 5.0
"""The factor on a critic's output. A value is a sum of many rewards, which small weights could not reach."""


class StepPrediction(NamedTuple):
    """The world model's prediction for a batch of states and actions."""

    next_states: np.ndarray
    rewards: np.ndarray
    termination_logits: np.ndarray


class AgentNetworks:
    """The policy, the critics and the world model of `agent`, whose weights they share."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._is_discrete = agent.encoder.is_discrete
        self._change_std = agent.change_std.numpy()
        self.policy = CompiledMlp(list(agent.policy), is_normalized=True)
        self.critics = [CompiledMlp(list(layers.children()), is_normalized=True) for layers in agent.critics]
        model = agent.world_model
        self.world_model = CompiledMlp([model.input_layer, *model.hidden_layers, model.output_layer])
        self.linear_model = CompiledMlp([model.linear_model])

    def predict_actions(self, states: np.ndarray) -> np.ndarray:
        """Return the policy's (batch, action_size) encoded actions in `states`."""
        outputs = self.policy(states)
        if not self._is_discrete:
            return np.tanh(outputs)
        weights = np.exp(outputs - outputs.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def predict_values(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return (critics, batch) values. For discrete `actions`, it is the expectation under their probabilities."""
        inputs, output_weights = self.encode_critic_inputs(states, actions)
        return np.array([(critic(inputs) * output_weights).sum(1) for critic in self.critics])

    def encode_critic_inputs(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a critic's inputs, and the (batch, outputs) weights whose sum over its outputs is the value.

        A continuous action is an input, and each discrete action has an output.
        """
        if self._is_discrete:
            return states, VALUE_SCALE * actions
        return np.concatenate([states, actions], 1), np.full((len(states), 1), VALUE_SCALE, np.float32)

    def predict_step(self, states: np.ndarray, actions: np.ndarray) -> StepPrediction:
        """Return the world model's prediction for (batch, ...) `states` and encoded `actions`."""
        inputs = np.concatenate([states, actions], 1)
        outputs = self.world_model(inputs) + self.linear_model(inputs)
        next_states = (states + outputs[:, :-2] * self._change_std).clip(-MAX_INPUT, MAX_INPUT)
        return StepPrediction(next_states, outputs[:, -2], outputs[:, -1])


@contextmanager
def use_single_core() -> Iterator[None]:
    """Run torch and numpy's matrix products on one thread. For small matrices, more threads only wait."""
    with use_single_thread(), _create_threadpool_controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _create_threadpool_controller() -> Any:
    """Return one controller for the process, because its search for libraries takes longer than a plan."""
    return ThreadpoolController()
