"""`ObjectDiscovery` on small vector inputs: quantization, missing values and scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from worlds import simulate_gridworld

from sensorimotor import InputError, ObjectDiscovery

ALWAYS_MISSING = "left out: it is always missing"


def generate_ring_walk(step_count=8_000):
    """Return one-hot observations of four positions on a ring, and the actions (0 or 1) that step around it."""
    actions = np.random.default_rng(0).integers(2, size=step_count)
    positions = np.cumsum(np.append(0, 2 * actions[:-1] - 1)) % 4
    return np.eye(4)[positions], actions


def test_continuous_actions_are_binned():
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, 20_000)
    positions = np.cumsum(np.append(0, np.sign(actions[:-1]))).astype(int) % 4
    observations = rng.normal(np.eye(4)[positions], 0.05)
    model = ObjectDiscovery(action_bins=4).fit(observations, actions)
    predictions, _ = model.predict_next(observations, actions)
    assert len(model.background_) == 4
    assert model.score(observations, actions) > 0.98
    assert np.abs(predictions[:-1] - observations[1:]).mean() < 0.06


def test_integer_measurements_are_quantized():
    rng = np.random.default_rng(0)
    model = ObjectDiscovery(n_states=20).fit(rng.integers(5000, size=(3000, 3)), rng.integers(1000, 2000, (3000, 2)))
    assert model.model_.states.size == 20
    assert model.model_.actions.size == 25


def test_verdict_is_nothing_only_after_lossless_quantization():
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(10_000, 3))
    actions = rng.integers(4, size=10_000)
    assert ObjectDiscovery(n_states=20).fit(observations, actions).verdict_ == "too little data"
    assert ObjectDiscovery(n_states=20).fit(observations > 0, actions).verdict_ == "nothing"


@pytest.mark.parametrize("seed", range(20))
def test_random_codes_have_no_object(seed):
    rng = np.random.default_rng(seed)
    assert ObjectDiscovery().fit(rng.integers(100, size=(10_000, 1)), rng.integers(4, size=10_000)).n_objects_ == 0


@pytest.mark.parametrize("step_count", [2, 5_000, 80_000])
def test_short_logs_have_too_little_data(step_count):
    _, observations, actions, _ = simulate_gridworld(step_count)
    assert ObjectDiscovery().fit(observations, actions).verdict_ == "too little data"


@pytest.mark.parametrize(
    ("labels", "missing_value"), [([0.0, 1.0], np.nan), ([0, 1], None), (["a", "b"], None)], ids=str
)
def test_transitions_with_a_missing_action_are_skipped(labels, missing_value):
    observations, action_ids = generate_ring_walk()
    is_missing = np.random.default_rng(1).random(len(action_ids)) < 0.7
    actions = np.where(is_missing, missing_value, np.array(labels)[action_ids])
    model = ObjectDiscovery().fit(observations, actions)
    assert model.model_.actions.size == 2
    assert model.model_.forecasts.trial_count.sum() == np.count_nonzero(~is_missing[:-1])
    assert model.n_objects_ == 0
    assert len(model.background_) == 4
    assert np.array_equal(np.isnan(model.hits(observations, actions)), is_missing[:-1])
    assert model.score(observations, actions) == 1


def test_always_missing_columns_are_excluded():
    observations, actions = generate_ring_walk()
    empty_column = np.full(len(actions), np.nan)
    observations = np.column_stack([empty_column, observations])
    actions = np.column_stack([actions, empty_column])
    model = ObjectDiscovery.from_bytes(ObjectDiscovery().fit(observations, actions).to_bytes())
    assert model.columns_ == [ALWAYS_MISSING, *["exact"] * 4]
    assert model.action_columns_ == ["exact", ALWAYS_MISSING]
    assert model.score(observations, actions) == 1
    assert np.array_equal(model.predict_next(observations, actions)[0][:-1], observations[1:], equal_nan=True)


def test_invalid_input_is_rejected():
    observations, actions = generate_ring_walk(100)
    with pytest.raises(InputError, match="actions must have shape"):
        ObjectDiscovery().fit(observations, actions[1:])
    with pytest.raises(InputError, match="episodes must have shape"):
        ObjectDiscovery().fit(observations, actions, [0])
    with pytest.raises(InputError, match="every observation has a missing or NaN value"):
        ObjectDiscovery().fit(observations * np.nan, actions)
    with pytest.raises(InputError, match="every action has a missing or NaN value"):
        ObjectDiscovery().fit(observations, [None] * 100)


def test_estimator_follows_scikit_learn_conventions():
    observations, actions = generate_ring_walk()
    estimator = ObjectDiscovery(alpha=0.001)
    assert clone(estimator).set_params(n_states=9).get_params() == estimator.get_params() | {"n_states": 9}
    with pytest.raises(NotFittedError):
        estimator.predict(observations)
    assert estimator.fit(observations, actions) is estimator
    assert estimator.n_features_in_ == 4
    assert pickle.loads(pickle.dumps(estimator)).score(observations, actions) == 1
