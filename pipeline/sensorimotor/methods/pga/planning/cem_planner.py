"""The cost planner of the `seek` method. A stored `Seeker`'s actions depend on its exact samples."""

import math
from typing import override

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga.inference.network_runner import InferenceResult
from sensorimotor.methods.pga.model.structures import FilterState
from sensorimotor.methods.pga.planning.planner import CostPlanner

CEM_SAMPLE_COUNT = 192
CEM_ITERATIONS = 2
CEM_ELITE_COUNT = 16
CEM_INITIAL_STD = 2.0
NOISE_REPEAT_STEPS = 4


class CemPlanner(CostPlanner):
    """A planner that uses the cross-entropy method (CEM) with wide noise, which suits a cost that ignores the actions.

    The sampling noise is constant for NOISE_REPEAT_STEPS steps. The best plan so far, which starts as the previous
    step's best plan shifted by one step, is always one of the candidates.
    """

    @override
    @torch.inference_mode()
    @use_single_thread()
    def _compute_actions(self, state: FilterState, presence_mask: np.ndarray, result: InferenceResult) -> np.ndarray:
        """Return the first action of each agent's best plan.

        Plans are sampled in normalized units, in which the largest component selects a discrete action.
        """
        action_normalizer = self._normalizer.action
        agent_count = len(state.z)
        mean = torch.zeros(self._horizon, agent_count, 1, action_normalizer.size)
        std = torch.full_like(mean, CEM_INITIAL_STD)
        best_plan = mean if self._best_plan is None else torch.cat([self._best_plan[1:], self._best_plan[-1:]])
        for _ in range(CEM_ITERATIONS):
            candidates = torch.cat([best_plan, mean + std * self._sample_noise(agent_count)], 2)
            ranking = self._compute_costs(state, action_normalizer.decode(candidates)).argsort(-1)
            elites = candidates.take_along_dim(ranking[None, :, :CEM_ELITE_COUNT, None], 2)
            best_plan = elites[:, :, :1]
            mean = elites.mean(2, keepdim=True)
            std = elites.std(2, keepdim=True)
        self._best_plan = best_plan
        return action_normalizer.decode(best_plan[0, :, 0]).numpy()

    def _sample_noise(self, agent_count: int) -> Tensor:
        """Return piecewise constant standard normal noise of shape (horizon, agents, CEM_SAMPLE_COUNT, action size)."""
        segment_count = math.ceil(self._horizon / NOISE_REPEAT_STEPS)
        shape = (segment_count, agent_count, CEM_SAMPLE_COUNT, self._normalizer.action.size)
        return torch.randn(shape, generator=self._generator).repeat_interleave(NOISE_REPEAT_STEPS, 0)[: self._horizon]
