"""A planner that moves to the state in which a goal observation was recorded, and stops there."""

from typing import override

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.normalization import ContinuousActionNormalizer
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.methods.pga.inference.network_runner import InferenceResult, NetworkRunner
from sensorimotor.methods.pga.model.structures import FilterState
from sensorimotor.methods.pga.planning.goal_distance import ImageGoal, VectorGoal
from sensorimotor.methods.pga.planning.planner import Planner
from sensorimotor_actors.errors import InputError

PERTURBATION_SIZES = (0.5, 1.3, 2.6)
"""The distances of the candidate actions from the mean training action, in standard deviations."""
PERTURBATION_STEPS = 3
"""The number of steps for which a plan applies its perturbation, before it returns to the mean action."""
PERTURBATION_PENALTY = 0.1
"""The weight of a perturbation's squared norm, on a scale where the mean plan costs 1 more than the best."""
SOFTMIN_TEMPERATURE = 0.25
"""The temperature of the soft minimum over a plan's distances, as a fraction of the smallest distance of any plan."""
APPROACH_RATIO = 0.45
"""Arrival requires a minimum distance below this fraction of the initial distance."""
OVERSHOOT_RATIO = 1.3
"""Arrival also requires the current distance to exceed the minimum distance by this factor."""
EXACT_MATCH_DISTANCE = 1e-6


class GoalPlanner(Planner):
    """A planner that evaluates a fixed set of plans against `goals`, which holds one observation for each agent.

    If `goals` contains images, only the images are compared, because a camera robot's other observations do not
    identify a position. `arrived` is an (agents,) mask of the agents that have stopped at their goals.
    """

    def __init__(self, runner: NetworkRunner, goals: Observation, horizon: int | None) -> None:
        spec = runner.network.spec
        values, presence_mask = user_inputs.parse_observations(spec, user_inputs.fill_absent_observations(spec, goals))
        present_indices = np.flatnonzero(presence_mask.all(axis=0)).tolist()
        if not present_indices:
            raise InputError("goal contains no values. Pass an observation in the form that a policy accepts.")
        image_indices = [index for index in present_indices if spec.senses[index].kind == "image"]
        goal_class = ImageGoal if image_indices else VectorGoal
        super().__init__(runner, goal_class.DEFAULT_HORIZON if horizon is None else horizon)
        action_normalizer = self._normalizer.action
        if not isinstance(action_normalizer, ContinuousActionNormalizer):
            raise InputError("goal needs continuous actions, so that the agent can stop. Pass cost instead.")
        normalized_values = self._normalizer.encode_observations(values)
        self._goals = {index: goal_class(normalized_values[index]) for index in image_indices or present_indices}
        self._min_overshoot_steps = goal_class.MIN_OVERSHOOT_STEPS

        perturbations = _create_perturbations(action_normalizer)
        self._perturbation_costs = PERTURBATION_PENALTY * perturbations.square().sum(-1, keepdim=True)
        is_perturbed = torch.arange(self._horizon) < PERTURBATION_STEPS
        self.plans = action_normalizer.decode(perturbations * is_perturbed[:, None, None])

        low, high = action_normalizer.bounds.numpy()
        stops_at_zero = (low <= 0) & (high >= 0) & (not spec.action.rest)
        self._stop_action = np.where(stops_at_zero, 0, self._network.statistics.rest)

    @override
    def reset(self) -> None:
        super().reset()
        self._initial_distance = torch.tensor(torch.nan)
        self._min_distance = torch.tensor(torch.nan)
        self._steps_since_minimum = torch.tensor(0)
        self.arrived = np.array(False)

    @override
    @torch.inference_mode()
    @use_single_thread()
    def _compute_actions(self, state: FilterState, presence_mask: np.ndarray, result: InferenceResult) -> np.ndarray:
        """Return the stop action for each agent that has arrived, and the best plan's first action for the others."""
        self._update_arrivals(state, presence_mask)
        actions = np.tile(self._stop_action, (len(presence_mask), 1)).astype(result.predicted_action.dtype)
        is_moving = ~self.arrived
        if is_moving.any():
            best_plan_indices = self._compute_costs(state).argmin(0)
            actions[is_moving] = self.plans[0, best_plan_indices].numpy()[is_moving]
        return actions

    def _update_arrivals(self, state: FilterState, presence_mask: np.ndarray) -> None:
        """Set `arrived` for the agents whose observed distance has passed a low minimum, or is zero."""
        distances = [goal.compute_distance(state.observations[index]) for index, goal in self._goals.items()]
        is_observed = presence_mask[:, list(self._goals)].all(axis=1)
        distance = torch.stack(distances).mean(0).where(torch.from_numpy(is_observed), torch.nan)
        self._initial_distance = self._initial_distance.where(self._initial_distance.isfinite(), distance)
        self._min_distance = self._min_distance.fmin(distance)
        self._steps_since_minimum = torch.where(distance == self._min_distance, 0, self._steps_since_minimum + 1)
        has_approached = self._min_distance < APPROACH_RATIO * self._initial_distance
        has_overshot = distance > OVERSHOOT_RATIO * self._min_distance
        has_passed_goal = has_approached & has_overshot & (self._steps_since_minimum >= self._min_overshoot_steps)
        self.arrived = self.arrived | (has_passed_goal | (distance < EXACT_MATCH_DISTANCE)).numpy()

    def _compute_costs(self, state: FilterState) -> Tensor:
        """Return the (plans, agents) costs: the normalized soft minimum of the distances, plus the penalty."""
        rollouts = self._predict_rollouts(state, self.plans[:, None].expand(-1, len(state.z), -1, -1))
        distances_by_observation = [
            goal.compute_rollout_distances(rollouts[index].transpose(1, 2)) for index, goal in self._goals.items()
        ]
        distances = torch.stack(distances_by_observation).mean(0)
        min_distance = distances.amin((0, 1)).clamp(min=1e-9)
        # Unlike the minimum, the soft minimum is robust to one spurious match.
        costs = -torch.logsumexp(-distances / (SOFTMIN_TEMPERATURE * min_distance), 0)
        excess_costs = costs - costs.amin(0)
        return excess_costs / excess_costs.mean(0).clamp(min=1e-9) + self._perturbation_costs


def _create_perturbations(normalizer: ContinuousActionNormalizer) -> Tensor:
    """Return (plans, components) whitened actions: zero, and both directions along each principal axis at each size."""
    axes = torch.linalg.eigh(normalizer.whitening).eigenvectors.T
    scaled_axes = [sign * size * axes for size in PERTURBATION_SIZES for sign in (1, -1)]
    return torch.cat([torch.zeros_like(axes[:1]), *scaled_axes])
