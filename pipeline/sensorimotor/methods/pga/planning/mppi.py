"""Model predictive path integral control (MPPI; Williams et al., 2017), with no dependence on a task's scales.

Each iteration samples plans at noise levels that span two orders of magnitude, so the level that suits the task and
the state receives the weight. The temperature is a fraction of the spread of the lowest costs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

NOISE_RANGE = 30
"""The ratio of the largest noise level to the smallest."""
NOISE_CORRELATION = 0.8
"""The correlation between the noise of consecutive steps."""
ELITE_FRACTION = 1 / 8
"""The fraction of the plans, those with the lowest costs, that have a nonzero weight."""
ELITE_LOG_WEIGHT_RANGE = 3.0
"""The logarithm of the ratio between the weights of the best and the worst of those plans."""
MAX_COST = 1e30


@dataclass(frozen=True)
class Mppi:
    """An optimizer that evaluates `sample_count` plans in each of `iterations`, with noise of up to `max_std`."""

    sample_count: int
    iterations: int
    max_std: float

    def optimize_plan(
        self, plan: Tensor, evaluate_plans: Callable[[Tensor], tuple[Tensor, Tensor]], generator: torch.Generator
    ) -> Tensor:
        """Return an improvement of `plan`, which has the shape (steps, agents, action size).

        `evaluate_plans` takes (steps, agents, sample_count, action size) candidates. It returns them as they were
        evaluated, for example clipped to the valid actions, and their (agents, sample_count) costs.
        """
        step_count, agent_count, action_size = plan.shape
        stds = self.max_std * torch.logspace(-1, 0, self.sample_count, base=NOISE_RANGE)
        stds[0] = 0  # The current plan is always a candidate.
        correlation_factor = _create_correlation_factor(step_count)
        shape = (step_count, agent_count, self.sample_count, action_size)
        for _ in range(self.iterations):
            noise = (correlation_factor @ torch.randn(shape, generator=generator).flatten(1)).view(shape)
            candidates, costs = evaluate_plans(plan[:, :, None] + noise * stds[:, None])
            plan = (candidates * compute_weights(costs)[..., None]).sum(2)
        return plan


def compute_weights(costs: Tensor) -> Tensor:
    """Return (agents, plans) weights that sum to 1 for each agent. NaN in `costs` counts as the highest cost."""
    costs = costs.nan_to_num(MAX_COST).clamp(-MAX_COST, MAX_COST)
    elite_count = max(round(ELITE_FRACTION * costs.shape[-1]), 2)
    elite_costs, elite_indices = (values[:, :elite_count] for values in costs.sort(stable=True))
    excess_costs = elite_costs - elite_costs[:, :1]
    relative_costs = (excess_costs / excess_costs[:, -1:]).nan_to_num()
    logits = (-ELITE_LOG_WEIGHT_RANGE * relative_costs).masked_fill(excess_costs > MAX_COST / 2, -torch.inf)
    return torch.zeros(costs.shape).scatter(-1, elite_indices, logits.softmax(-1).float())


@cache
def _create_correlation_factor(step_count: int) -> Tensor:
    """Return the (steps, steps) matrix that turns white noise into a stationary AR(1) process with variance 1."""
    steps = torch.arange(step_count)
    factor = (NOISE_CORRELATION ** (steps[:, None] - steps).abs()).tril()
    factor[:, 1:] *= math.sqrt(1 - NOISE_CORRELATION**2)
    return factor
