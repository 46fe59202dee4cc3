"""A column's units, offset and outliers do not change what the PGA learns."""

import numpy as np
import pytest
from pga_support import CART_SPEC, build_cart_episodes, create_learner, run_training, simulate_cart

from sensorimotor.methods.pga.inference.policy import Policy

SETTINGS = {"updates": 4, "hidden": 16, "window": 4, "batch": 8}


def train_policy(columns):
    return Policy(run_training(*create_learner(SETTINGS, CART_SPEC, build_cart_episodes(columns))))


@pytest.mark.parametrize(
    ("offsets", "scales"),
    [((1500, 0, -4.7e8), (1e-2, 500, 1)), ((-4.7e8, 1500, 0), (500, 1, 1e-2)), ((0, -4.7e8, 1500), (1, 1, 500))],
)
def test_policy_is_equivariant_to_shifting_and_scaling_columns(offsets, scales):
    columns = simulate_cart(600)
    transformed_columns = {
        name: columns[name] * scale + offset
        for name, scale, offset in zip(("x", "goal", "push"), scales, offsets, strict=True)
    }
    (expected,) = train_policy(columns)([columns["x"][9], columns["goal"][9]])
    (actual,) = train_policy(transformed_columns)([transformed_columns["x"][9], transformed_columns["goal"][9]])
    assert (actual - offsets[2]) / scales[2] == pytest.approx(expected, abs=1e-3)


def test_policy_stays_in_the_training_range():
    columns = simulate_cart(600)
    columns["push"] = 1500 + 400 * columns["push"]
    policy = train_policy(columns)
    actions = [policy([position, -position]) for position in (0, 1e3, -1e6, 1e9, 0)]
    assert columns["push"].min() <= np.min(actions) <= np.max(actions) <= columns["push"].max()


def test_column_that_was_constant_in_training_is_ignored():
    policy = train_policy(simulate_cart(600) | {"goal": np.full(600, 1200.0)})
    expected = policy([0.1, 1200])
    policy.reset()
    assert policy([0.1, 1212]) == expected
