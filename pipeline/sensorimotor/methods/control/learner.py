"""Training of an agent from its replay buffer.

The critics and the policy learn from recorded transitions only, as in TD3 (Fujimoto et al., 2018) with multi-step
returns. An error of the world model therefore affects the planner, but never a value. Each loss's gradient
with respect to a network's outputs is written out, because `CompiledMlp` has no autograd.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sensorimotor.methods.control.agent import CRITIC_COUNT, Agent
from sensorimotor.methods.control.networks import VALUE_SCALE, AgentNetworks
from sensorimotor.methods.control.replay import ReplayBuffer
from sensorimotor.methods.pga.model.dynamics import invert_scale
from sensorimotor.methods.pga.training.adam import Adam

TARGET_UPDATE_RATE = 0.06
"""The Polyak rate of the target critics times the steps of a return, so that values propagate at one speed."""
SATURATION_PENALTY = 1e-3
"""The weight of the squared input of the policy's tanh, whose gradient would otherwise vanish at the bounds."""
FINAL_RATE_FRACTION = 0.1
"""The learning rate at the end of a round, as a fraction of the initial rate. Collectors get annealed weights."""
MAX_STATISTICS_ROWS = 50_000
PREFETCHED_ROWS = 4_096


class TrainingBatch(NamedTuple):
    """The fields of `Transitions` in the agent's units, as float32 arrays."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    changes: np.ndarray  # of the states, in units of `Agent.change_std`
    returns: np.ndarray
    bootstrap_states: np.ndarray
    bootstrap_discounts: np.ndarray


class Learner:
    """The optimizer and the target critics of `agent`, whose parameters it moves into one vector."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        target_agent = copy.deepcopy(agent)
        self._parameters = _flatten_parameters(agent)
        self._target_parameters = _flatten_parameters(target_agent)
        self._adam = Adam([self._parameters])
        self._networks = AgentNetworks(agent)
        self._target_networks = AgentNetworks(target_agent)

    @property
    def state_tensors(self) -> list[Tensor]:
        """The tensors that a checkpoint must contain, including the agent's."""
        return [self._parameters, self._target_parameters, *self.agent.buffers(), *self._adam.state_tensors]

    def load_state_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Resume from `tensors`, a copy of `state_tensors`."""
        for tensor, saved_tensor in zip(self.state_tensors, tensors, strict=True):
            tensor.copy_(saved_tensor)

    def run_updates(self, replay: ReplayBuffer, update_count: int, generator: np.random.Generator) -> dict[str, float]:
        """Refit the agent's scales to `replay`, make `update_count` updates, and return each loss's mean by name."""
        if not len(replay.transition_rows) or not update_count:
            return {}
        settings = self.agent.settings
        self._fit_scales(replay)
        learning_rates = settings.learning_rate * torch.linspace(1, FINAL_RATE_FRACTION, update_count)
        losses: dict[str, list[float]] = {"critic": [], "policy": [], "world_model": []}
        with np.errstate(all="ignore"):  # A divergence is reported below.
            for learning_rate, batch in zip(learning_rates, self._sample_batches(replay, generator), strict=False):
                losses["critic"].append(self._backpropagate_critic_loss(batch))
                losses["policy"].append(self._backpropagate_policy_loss(batch.states))
                if settings.horizon:
                    losses["world_model"].append(self._backpropagate_model_loss(batch))
                self._adam.step(learning_rate)
                self._target_parameters.lerp_(self._parameters, TARGET_UPDATE_RATE / replay.return_steps)
        mean_losses = {name: float(np.mean(values)) for name, values in losses.items() if values}
        if not np.isfinite(list(mean_losses.values())).all():
            raise FloatingPointError(f"Training diverged. Set method.learning_rate below {settings.learning_rate:g}.")
        return mean_losses

    def _fit_scales(self, replay: ReplayBuffer) -> None:
        """Set the agent's normalization from `replay`, in which an improving policy keeps reaching new ranges."""
        agent = self.agent
        rows = replay.transition_rows[:: len(replay) // MAX_STATISTICS_ROWS + 1]
        observations = replay.observations[rows].double()
        mean = observations.nanmean(0).nan_to_num()
        agent.observation_mean.copy_(mean)
        agent.inverse_observation_std.copy_(invert_scale((observations - mean).square().nanmean(0).sqrt()))
        rows = rows[replay.has_successor[rows]]
        changes = agent.compute_states(replay.observations[rows + 1]) - agent.compute_states(replay.observations[rows])
        agent.change_std.copy_(changes.square().mean(0).sqrt().nan_to_num())
        agent.reward_scale.fill_(replay.rewards.double().square().mean().sqrt().item() or 1)
        agent.can_terminate.copy_(replay.terminated.any())

    def _sample_batches(self, replay: ReplayBuffer, generator: np.random.Generator) -> Iterator[TrainingBatch]:
        """Yield uniformly sampled batches without end. Several are read together, which takes less time."""
        agent = self.agent
        batch_count = PREFETCHED_ROWS // agent.settings.batch + 1
        while True:
            indices = generator.integers(len(replay.transition_rows), size=batch_count * agent.settings.batch)
            transitions = replay.get_transitions(replay.transition_rows[indices], agent.settings.gamma)
            states = agent.compute_states(transitions.observations)
            fields = (
                states,
                transitions.actions,
                transitions.rewards / agent.reward_scale,
                transitions.terminated,
                (agent.compute_states(transitions.next_observations) - states) * invert_scale(agent.change_std),
                transitions.returns / agent.reward_scale,
                agent.compute_states(transitions.bootstrap_observations),
                transitions.bootstrap_discounts,
            )
            yield from map(TrainingBatch, *(np.split(field.numpy(), batch_count) for field in fields), strict=True)

    def _backpropagate_critic_loss(self, batch: TrainingBatch) -> float:
        """Set the critics' gradients for their squared error from the target, and return that error.

        The target is the multi-step return, bootstrapped with the lower of the target critics' values.
        """
        networks = self._networks
        bootstrap_actions = networks.predict_actions(batch.bootstrap_states)
        values = self._target_networks.predict_values(batch.bootstrap_states, bootstrap_actions)
        targets = batch.returns + batch.bootstrap_discounts * values.min(0)
        inputs, output_weights = networks.encode_critic_inputs(batch.states, batch.actions)
        loss = 0.0
        for critic in networks.critics:
            outputs, trace = critic.run_forward(inputs)
            errors = (outputs * output_weights).sum(1) - targets
            critic.run_backward(trace, 2 / len(errors) * errors[:, None] * output_weights)
            loss += errors.dot(errors) / (len(errors) * CRITIC_COUNT)
        return loss

    def _backpropagate_policy_loss(self, states: np.ndarray) -> float:
        """Set the policy's gradients on half of `states`, which saves time, and return its loss.

        The loss is the negative value of a continuous action, for which the critics alternate between updates, or the
        cross-entropy of the best discrete action.
        """
        networks = self._networks
        states = states[: len(states) // 2 + 1]
        outputs, trace = networks.policy.run_forward(states)
        if self.agent.encoder.is_discrete:
            best_actions = np.sum([critic(states) for critic in networks.critics], axis=0).argmax(1)
            rows = np.arange(len(states))
            log_probabilities = special.log_softmax(outputs, 1)
            gradients = np.exp(log_probabilities)
            gradients[rows, best_actions] -= 1
            loss = -log_probabilities[rows, best_actions].mean()
        else:
            actions = np.tanh(outputs)
            inputs, output_weights = networks.encode_critic_inputs(states, actions)
            critic = networks.critics[int(self._adam.step_counts[0]) % CRITIC_COUNT]
            values, critic_trace = critic.run_forward(inputs)
            action_gradients = critic.compute_input_gradients(critic_trace, output_weights)[:, states.shape[1] :]
            gradients = 2 * SATURATION_PENALTY * outputs - action_gradients * (1 - actions**2)
            loss = -VALUE_SCALE * values.mean()
        networks.policy.run_backward(trace, gradients / len(states))
        return loss

    def _backpropagate_model_loss(self, batch: TrainingBatch) -> float:
        """Set the world model's gradients for its losses of change, reward and termination, and return their sum."""
        networks = self._networks
        inputs = np.concatenate([batch.states, batch.actions], 1)
        outputs, trace = networks.world_model.run_forward(inputs)
        linear_outputs, linear_trace = networks.linear_model.run_forward(inputs)
        outputs += linear_outputs
        change_errors = (outputs[:, :-2] - batch.changes) * (1 - batch.terminated[:, None])
        reward_errors = outputs[:, -2] - batch.rewards
        logits = outputs[:, -1]
        can_terminate = self.agent.can_terminate.item()
        termination_gradients = can_terminate * (special.expit(logits) - batch.terminated)
        change_gradients = 2 / change_errors.shape[1] * change_errors
        gradients = np.column_stack([change_gradients, 2 * reward_errors, termination_gradients]) / len(inputs)
        networks.world_model.run_backward(trace, gradients)
        networks.linear_model.run_backward(linear_trace, gradients)
        cross_entropy = np.mean(np.logaddexp(0, logits) - logits * batch.terminated) if can_terminate else 0
        return np.mean(change_errors**2) + np.mean(reward_errors**2) + cross_entropy


def _flatten_parameters(agent: Agent) -> Tensor:
    """Return a vector of which the parameters of `agent` become views, as their gradients do of its gradient."""
    parameters = list(agent.parameters())
    vector = parameters_to_vector(parameters).detach()
    vector_to_parameters(vector, parameters)
    vector.grad = torch.zeros_like(vector)
    gradients = vector.grad.split([parameter.numel() for parameter in parameters])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.view_as(parameter)
    return vector
