"""The base class of the planners, and the planner for a user's cost function."""

from collections.abc import Callable
from typing import override

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.episode_batch import compute_block_size
from sensorimotor.datasets.normalization import ContinuousActionNormalizer
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga.inference.network_runner import InferenceResult, NetworkRunner
from sensorimotor.methods.pga.inference.policy import Policy
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.model.structures import FilterState
from sensorimotor.methods.pga.planning.mppi import Mppi
from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.errors import InputError

CostFunction = Callable[[Columns, np.ndarray], np.ndarray]
"""A function from predicted observations and their actions, all (steps, plans, ...), to (steps, plans) costs."""

DEFAULT_COST_HORIZON = 24
COST_OPTIMIZER = Mppi(sample_count=128, iterations=3, max_std=2.0)


class Planner(Policy):
    """A policy that selects actions by predicting the result of plans, which are sequences of `horizon` actions."""

    MASKS_SELECTED_ACTIONS = False

    def __init__(self, runner: NetworkRunner, horizon: int) -> None:
        if horizon < 1:
            raise InputError(f"horizon must be at least 1 step, but it is {horizon}.")
        assert isinstance(runner.network, Pga)
        self._network = runner.network
        self._normalizer = runner.network.normalizer
        self._horizon = horizon
        super().__init__(runner)
        action_normalizer = self._normalizer.action
        if isinstance(action_normalizer, ContinuousActionNormalizer) and not action_normalizer.bounds.isfinite().all():
            raise InputError(
                "Planning needs the range of the actions, which this model from before release 0.5.0 does not store. "
                "Train the model again."
            )

    def _predict_rollouts(self, state: FilterState, plans: Tensor) -> list[Tensor]:
        """Return each normalized observation's prediction under `plans`. All are (steps, agents, plans, ...)."""
        plan_count = plans.shape[2]
        repeated_state = FilterState(
            z=state.z.repeat_interleave(plan_count, 0),
            features=state.features.repeat_interleave(plan_count, 0),
            valid_mask=state.valid_mask.repeat_interleave(plan_count, 0),
            observations=[values.repeat_interleave(plan_count, 0) for values in state.observations],
        )
        actions = self._normalizer.action.encode(plans.flatten(1, 2))
        predictions = self._network.first_level.predict_observations(repeated_state, actions)
        return [prediction.unflatten(1, (-1, plan_count)) for prediction in predictions]


class CostPlanner(Planner):
    """A planner that minimizes the sum of `cost` over the horizon with MPPI, from the previous step's plan."""

    def __init__(self, runner: NetworkRunner, cost: CostFunction, horizon: int | None) -> None:
        super().__init__(runner, DEFAULT_COST_HORIZON if horizon is None else horizon)
        self._cost = cost
        self._max_plans_per_call = max(compute_block_size(self._spec) // self._horizon, 1)

    @override
    def reset(self) -> None:
        super().reset()
        self._generator = torch.Generator().manual_seed(0)
        self._best_plan: Tensor | None = None

    @override
    @torch.inference_mode()
    @use_single_thread()
    def _compute_actions(self, state: FilterState, presence_mask: np.ndarray, result: InferenceResult) -> np.ndarray:
        """Return the first action of each agent's optimized plan.

        Plans are in normalized units, in which the largest component selects a discrete action.
        """
        action_normalizer = self._normalizer.action

        def evaluate_plans(candidates: Tensor) -> tuple[Tensor, Tensor]:
            actions = action_normalizer.decode(candidates)
            return action_normalizer.encode(actions), self._compute_costs(state, actions)

        if self._best_plan is None:
            plan = torch.zeros(self._horizon, len(state.z), action_normalizer.size)
        else:
            plan = torch.cat([self._best_plan[1:], self._best_plan[-1:]])
        self._best_plan = COST_OPTIMIZER.optimize_plan(plan, evaluate_plans, self._generator)
        return action_normalizer.decode(self._best_plan[0]).numpy()

    def _compute_costs(self, state: FilterState, plans: Tensor) -> Tensor:
        """Return the (agents, plans) total costs of (steps, agents, plans, ...) `plans`. NaN becomes infinity."""
        blocks = plans.split(self._max_plans_per_call, 2)
        return torch.cat([self._compute_block_costs(state, block) for block in blocks], -1)

    def _compute_block_costs(self, state: FilterState, plans: Tensor) -> Tensor:
        """Return the result of `_compute_costs` for `plans` whose predictions fit in memory together."""
        rollouts = self._predict_rollouts(state, plans)
        observations = {
            sense.name: normalizer.decode(rollout.flatten(1, 2)).numpy()
            for sense, normalizer, rollout in zip(
                self._spec.senses, self._normalizer.observations, rollouts, strict=True
            )
        }
        actions = plans.flatten(1, 2).numpy()
        if self._normalizer.has_discrete_actions:
            actions = user_inputs.get_action_numbers(self._spec.action)[actions]
        costs = np.asarray(self._cost(observations, actions), float)
        if costs.shape != actions.shape[:2]:
            raise InputError(
                f"The cost must have the shape (steps, plans) = {actions.shape[:2]}, but it has {costs.shape}."
            )
        return torch.from_numpy(costs.sum(axis=0)).nan_to_num(torch.inf).view(plans.shape[1:3])
