"""The default method on gridworlds, with columns as real logs have them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import simulate_gridworld

from sensorimotor import ObjectDiscovery
from sensorimotor.evaluation.gridworld import truth

STEP_COUNT = 400_000
NUISANCE_COLUMNS = {
    "battery": lambda rng: np.linspace(100, 20, STEP_COUNT).round(),
    "noisy battery": lambda rng: rng.normal(np.linspace(12.6, 11, STEP_COUNT), 0.02).round(2),
    "counter": lambda rng: np.arange(STEP_COUNT),
    "wrapping counter": lambda rng: np.arange(STEP_COUNT) % 256,
    "thermometer": lambda rng: rng.normal(20, 1, STEP_COUNT),
}
SENSOR_MODELS = {
    "two decimals": lambda rng, levels: rng.normal(levels, 0.08).round(2),
    "8 bits with one count of noise": lambda rng, levels: 60 * levels + rng.integers(-1, 2, levels.shape),
    "8 bits with Gaussian noise": lambda rng, levels: rng.normal(60 * levels, 6).round(),
}


@pytest.fixture(scope="module")
def steps():
    _, observations, actions, _ = simulate_gridworld(STEP_COUNT)
    return observations.astype(int), actions


@pytest.mark.parametrize(
    ("step_count", "world_settings", "object_count"),
    [
        (3e5, {}, 2),
        (1e6, {"n_objects": 1}, 1),
        (3e6, {"n_objects": 12}, 12),
        (1e6, {"p_misread": 0.05}, 2),
        (1e6, {"gaussian_noise": 0.15}, 2),
        (1e6, {"background": (0.6, 0.3, 0.1)}, 2),
        (1e6, {"linked": True}, 1),
        (1e6, {"p_env": 0}, 2),
        (1e6, {"sensor_size": 5, "object_size": (7, 9)}, 2),
    ],
    ids=str,
)
def test_true_objects_are_found(step_count, world_settings, object_count):
    world, observations, actions, true_labels = simulate_gridworld(step_count, **world_settings)
    model = ObjectDiscovery().fit(observations, actions)
    assert model.n_objects_ == object_count
    assert model.verdict_ == "objects"
    f1_scores, _ = truth.match_true_objects(model.predict(observations), true_labels, world, object_count)
    assert f1_scores.mean() >= 0.95


@pytest.mark.parametrize(
    "world_settings", [{"n_objects": 0}, {"p_obj": 1}, {"n_objects": 0, "background": (0.7, 0.2, 0.1)}], ids=str
)
def test_world_without_stable_objects_has_nothing(world_settings):
    _, observations, actions, _ = simulate_gridworld(1e6, **world_settings)
    model = ObjectDiscovery().fit(observations, actions)
    assert (model.n_objects_, model.verdict_) == (0, "nothing")


def test_shuffled_actions_give_nothing():
    _, observations, actions, _ = simulate_gridworld(1e6)
    model = ObjectDiscovery().fit(observations, np.random.default_rng(0).permutation(actions))
    assert (model.n_objects_, model.verdict_) == (0, "nothing")


def test_result_is_invariant_to_column_order_and_action_labels(steps):
    observations, actions = steps
    rng = np.random.default_rng(0)
    permuted_observations = observations[:, rng.permutation(9)]
    action_ids = rng.permutation(1225)[actions]
    expected = ObjectDiscovery().fit_predict(observations, actions)
    for relabeled_actions in (action_ids, action_ids.astype(str), np.column_stack(np.divmod(action_ids, 35))):
        assert np.array_equal(ObjectDiscovery().fit_predict(permuted_observations, relabeled_actions), expected)


def test_no_transition_spans_two_episodes(steps):
    assert ObjectDiscovery().fit(*steps, episodes=np.arange(STEP_COUNT)).n_objects_ == 0


def test_predictions_are_accurate_on_objects_and_calibrated():
    _, observations, actions, true_labels = simulate_gridworld(1.3e6)
    split = 1_000_000
    model = ObjectDiscovery().fit(observations[:split], actions[:split])
    predictions, probabilities = model.predict_next(observations[split:-1], actions[split:-1])
    is_correct = (predictions == observations[split + 1 :]).all(axis=1)
    source_labels = true_labels[split:-1]
    is_confident = probabilities > 0.6
    assert is_correct[(source_labels == 0) & (true_labels[split + 1 :] == 0)].mean() > 0.75
    assert probabilities[source_labels == -1].mean() < 0.02
    assert is_correct[is_confident].mean() == pytest.approx(probabilities[is_confident].mean(), abs=0.1)


@pytest.mark.parametrize("instance_count", [1, 2, 3])
def test_copies_counts_identical_instances(instance_count):
    _, observations, actions, _ = simulate_gridworld(2e6, n_objects=instance_count, identical=True)
    assert int(ObjectDiscovery().fit(observations, actions).objects_[0].copies) == instance_count


@pytest.mark.parametrize("generate_column", NUISANCE_COLUMNS.values(), ids=NUISANCE_COLUMNS)
def test_uninformative_column_is_excluded(steps, generate_column):
    observations, actions = steps
    model = ObjectDiscovery().fit(np.column_stack([observations, generate_column(np.random.default_rng(0))]), actions)
    assert model.n_objects_ == 2
    assert model.columns_[:9] == ["exact"] * 9
    assert model.columns_[9].startswith("left out")


@pytest.mark.parametrize("read_sensor", SENSOR_MODELS.values(), ids=SENSOR_MODELS)
def test_noisy_levels_are_found_under_any_rounding(steps, read_sensor):
    observations, actions = steps
    model = ObjectDiscovery().fit(read_sensor(np.random.default_rng(0), observations), actions)
    assert (model.n_objects_, model.verdict_) == (2, "objects")


@pytest.mark.parametrize(("noise_std", "seed"), [(0.01, 0), (0.15, 1), (0.15, 2)])
def test_action_noise_is_tolerated(steps, noise_std, seed):
    observations, actions = steps
    noisy_actions = np.random.default_rng(seed).normal(np.column_stack(np.divmod(actions, 35)), noise_std)
    assert ObjectDiscovery().fit(observations, noisy_actions).n_objects_ == 2


def test_incomplete_and_unseen_observations_have_no_object(steps):
    observations, actions = steps
    is_missing = np.random.default_rng(0).random(observations.shape) < 0.01
    observations = np.where(is_missing, np.nan, observations)
    model = ObjectDiscovery().fit(observations, actions)
    labels = model.predict(observations)
    assert model.n_objects_ == 2
    assert (labels[is_missing.any(axis=1)] == -1).all()
    assert model.predict(observations[labels >= 0][:1] + 0.5).tolist() == [-1]


@settings(max_examples=100)
@given(
    seed=st.integers(0, 2**32),
    row_count=st.sampled_from([2, 3, 30, 1000, 8000]),
    column_counts=st.tuples(st.integers(1, 4), st.integers(1, 2)),
    value_counts=st.tuples(*[st.sampled_from([1, 2, 7, 100, 5000])] * 2),
    noise_stds=st.tuples(*[st.sampled_from([0, 0.05, 3])] * 2),
    is_random_walk=st.booleans(),
    missing_fraction=st.sampled_from([0, 0.5]),
)
def test_random_input_gives_a_consistent_model(
    seed, row_count, column_counts, value_counts, noise_stds, is_random_walk, missing_fraction
):
    rng = np.random.default_rng(seed)
    observations, actions = (
        rng.normal(rng.integers(value_count, size=(row_count, column_count)), noise_std)
        for column_count, value_count, noise_std in zip(column_counts, value_counts, noise_stds, strict=True)
    )
    if is_random_walk:
        observations = observations.cumsum(axis=0) % 50
    actions[1:][rng.random(row_count - 1) < missing_fraction] = np.nan
    episodes = rng.integers(3, size=row_count).cumsum() // 50
    model = ObjectDiscovery(n_states=20).fit(observations, actions, episodes)
    assert model.predict(observations).max() == model.n_objects_ - 1
    assert model.predict_next(observations, actions)[0].shape == observations.shape
