"""Action selection in the style of TD-MPC (Hansen et al., 2022): MPPI with a policy prior and a terminal value."""

from functools import partial

import numpy as np
import torch
from scipy import special
from torch import Tensor

from sensorimotor.methods.control.networks import AgentNetworks
from sensorimotor.methods.pga.planning.mppi import Mppi

OPTIMIZER = Mppi(sample_count=32, iterations=1, max_std=1.0)


def plan_actions(networks: AgentNetworks, observations: Tensor, horizon: int, generator: torch.Generator) -> np.ndarray:
    """Return (agents, action_size) encoded actions for the (agents, observation_size) encoded `observations`.

    A plan is a sequence of `horizon` offsets from the policy's action in each predicted state. The plan of zeros is
    therefore the policy itself, which is a better start than the previous step's plan.
    """
    states = networks.agent.compute_states(observations).numpy()
    actions = networks.predict_actions(states)
    if not horizon:
        return actions
    evaluate_plans = partial(evaluate_offsets, networks, states, actions)
    return actions + OPTIMIZER.optimize_plan(torch.zeros(horizon, *actions.shape), evaluate_plans, generator)[0].numpy()


def evaluate_offsets(
    networks: AgentNetworks, states: np.ndarray, policy_actions: np.ndarray, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (steps, agents, plans, action_size) `offsets` as limited by the valid actions, and their costs.

    The (agents, plans) cost is the negative of the discounted sum of the predicted rewards and the terminal value,
    each weighted by the probability that the episode has not terminated. `states` is (agents, observation_size), and
    `policy_actions` holds the policy's actions in them.
    """
    agent = networks.agent
    states = states.repeat(offsets.shape[2], 0)
    policy_actions = policy_actions.repeat(offsets.shape[2], 0)
    returns = np.zeros(len(states), np.float32)
    discounts = np.ones(len(states), np.float32)
    can_terminate = agent.can_terminate.item()
    applied_offsets = []
    for step_offsets in offsets.flatten(1, 2).numpy():
        actions = _project_actions(policy_actions + step_offsets, agent.encoder.is_discrete)
        applied_offsets.append(actions - policy_actions)
        states, rewards, termination_logits = networks.predict_step(states, actions)
        policy_actions = networks.predict_actions(states)
        returns += discounts * rewards
        discounts *= agent.settings.gamma
        if can_terminate:
            discounts *= special.expit(-termination_logits)
    returns += discounts * networks.predict_values(states, policy_actions).mean(0)
    costs = -returns.reshape(offsets.shape[1:3])
    return torch.from_numpy(np.reshape(applied_offsets, offsets.shape)), torch.from_numpy(costs)


def _project_actions(vectors: np.ndarray, is_discrete: bool) -> np.ndarray:
    """Return the encoding of the valid action that is nearest to each of the (batch, action_size) `vectors`."""
    if is_discrete:
        return (vectors.argmax(1, keepdims=True) == np.arange(vectors.shape[1])).astype(np.float32)
    return vectors.clip(-1, 1)
