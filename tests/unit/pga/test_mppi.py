"""The MPPI optimizer on costs whose minimum is known."""

import pytest
import torch

from sensorimotor.methods.pga.planning.mppi import Mppi, compute_weights


@pytest.mark.parametrize(("optimum", "cost_scale"), [(2.0, 1e-6), (0.05, 1e6)])
def test_plan_converges_for_any_scale_of_the_optimum_and_of_the_cost(optimum, cost_scale):
    def evaluate_plans(plans):
        return plans, cost_scale * (plans - optimum).square().sum((0, 3))

    optimizer = Mppi(sample_count=128, iterations=12, max_std=2.0)
    plan = optimizer.optimize_plan(torch.zeros(4, 2, 1), evaluate_plans, torch.Generator().manual_seed(0))
    assert (plan - optimum).abs().max() < 0.3 * optimum


def test_plans_with_a_non_finite_cost_have_no_weight():
    weights = compute_weights(torch.tensor([[torch.nan, torch.inf, 3.0, torch.nan]]))
    assert weights.tolist() == [[0, 0, 1, 0]]


def test_weights_are_finite_if_all_costs_are_equal():
    assert compute_weights(torch.zeros(1, 32)).sum() == pytest.approx(1)
