"""The gridworld's kernel against a reference renderer, and its statistics against its settings."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sensorimotor import GridworldEnv
from sensorimotor_actors import rollout
from sensorimotor_actors.episodes import unpack_bits
from sensorimotor_actors.gridworld import kernel
from sensorimotor_actors.gridworld.specification import build_move_table
from sensorimotor_actors.gridworld.world import World
from sensorimotor_actors.settings import GridworldSettings

VARIANTS = [
    {},
    {"n_objects": 6, "p_obj": 0.5},
    {"n_objects": 0},
    {"linked": True},
    {"identical": True},
    {"rotatable": True},
    {"object_size": 2},
    {"sensor_size": 7, "pixel_values": 5, "world_size": 16},
    {"absence": "move", "background": (0.6, 0.3, 0.1)},
]


def render_reference_patch(env):
    """Render the whole world from the bottom to the top. Return the sensor's pixels and their object indices."""
    _, background_key, quarter_turns = env.state.scalars
    pixels = env.world.render_background(background_key)
    object_indices = np.full(pixels.shape, -1)
    for index in env.state.depth_order:
        row, column, is_present = env.state.positions[index]
        shape = np.rot90(env.world.shapes[index], int(quarter_turns))
        for y, x in np.argwhere(shape * is_present):
            pixels[row + y, column + x] = shape[y, x]
            object_indices[row + y, column + x] = index
    top, left = env.position
    window = np.s_[top : top + env.settings.sensor_size, left : left + env.settings.sensor_size]
    return pixels[window].ravel(), object_indices[window].ravel()


def simulate_pixels(**settings):
    patches = World(GridworldSettings(**settings), 0).simulate_episode(200_000, np.random.default_rng(0))["patch"]
    return unpack_bits(patches, 9, 2)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_kernel_matches_reference_renderer(variant):
    env = GridworldEnv(world_seed=3, **variant)
    env.reset(seed=1)
    for _ in range(250):
        observation, *_, info = env.step(env.explore())
        expected_pixels, object_indices = render_reference_patch(env)
        assert observation.tolist() == expected_pixels.tolist()
        if len(set(object_indices)) == 1:
            expected_label = kernel.BACKGROUND if object_indices[0] < 0 else env.world.object_ids[object_indices[0]]
            assert info["truth_thing"] == expected_label
        elif env.settings.object_size[0] >= env.settings.sensor_size:
            assert info["truth_thing"] == kernel.MIXED


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_batched_steps_equal_single_steps(variant):
    settings = GridworldSettings(**variant)
    world = World(settings, 0)
    generator = np.random.default_rng(0)
    path, actions = kernel.sample_path(np.uint64(5), 1100, settings.max_displacement, settings.rotatable)
    batched_state, stepwise_state = (world.sample_initial_state(np.random.default_rng(1)) for _ in range(2))
    expected_patches = np.concatenate([world.observe_path(stepwise_state, step[None], generator)[0] for step in path])
    assert (world.observe_path(batched_state, path, generator)[0] == expected_patches).all()
    moves = build_move_table(settings)[actions[:-1]]
    assert (moves[:, :2] == np.diff(path[:, :2].astype(int), axis=0)).all()
    assert (moves[:, 2] == path[1:, 2]).all()


@pytest.mark.parametrize("absence", ["step", "move"])
def test_change_rates_match_their_probabilities(absence):
    world = World(GridworldSettings(p_env=0.3, p_obj=0.15, p_abs=0.4, absence=absence), 0)
    generator = np.random.default_rng(0)
    state = world.sample_initial_state(generator)
    history = []
    for _ in range(20_000):
        world.observe_path(state, np.zeros((1, 3), np.uint8), generator)
        history.append((int(state.scalars[1] >> 8), *state.positions[0], state.depth_order[0]))
    keys, rows, columns, is_present, bottom_indices = np.array(history).T
    expected_toggle_rate = 2 * 0.4 * 0.6 * (1 if absence == "step" else 0.15)
    assert np.mean(np.diff(keys) != 0) == pytest.approx(0.3, abs=0.01)
    assert np.mean((np.diff(rows) != 0) | (np.diff(columns) != 0)) == pytest.approx(0.15, abs=0.01)
    assert 1 - is_present.mean() == pytest.approx(0.4, abs=0.03)
    assert np.mean(np.diff(is_present) != 0) == pytest.approx(expected_toggle_rate, abs=0.012)
    assert bottom_indices.mean() == pytest.approx(0.5, abs=0.02)


def test_background_pixels_are_independent_with_the_requested_distribution():
    pixels = simulate_pixels(n_objects=0, p_env=1, background=(0.6, 0.3, 0.1))
    assert np.bincount(pixels.ravel())[1:] / pixels.size == pytest.approx([0.6, 0.3, 0.1], abs=0.003)
    assert np.abs(np.corrcoef(np.hstack([pixels[1:], pixels[:-1]]).T) - np.eye(18)).max() < 0.01


def test_misread_rate_matches_its_probability():
    assert np.mean(simulate_pixels(p_misread=0.1) != simulate_pixels()) == pytest.approx(0.1, abs=0.002)


@given(st.integers(0, 10**6))
def test_objects_are_contiguous_and_within_the_size_range(seed):
    for shape in World(GridworldSettings(), seed).shapes:
        assert ndimage.label(shape)[1] == 1
        assert 5 <= min(shape.shape) <= max(shape.shape) <= 7


def test_some_objects_are_not_rectangles():
    assert not all(shape.all() for shape in World(GridworldSettings(n_objects=8), 0).shapes)


def test_shards_differ_but_contain_the_same_objects():
    source = GridworldSettings(steps=100_000, shard_steps=50_000)
    first_shard, second_shard = (rollout.simulate_shard(source, 0, shard) for shard in rollout.plan_shards(source))
    assert (first_shard["patch"] != second_shard["patch"]).mean() > 0.9
    first_patches = first_shard["patch"][first_shard["truth_thing"] == 0, 0]
    second_patches = second_shard["patch"][second_shard["truth_thing"] == 0, 0]
    assert set(first_patches) == set(second_patches)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("variant", [{}, {"gaussian_noise": 0.2}])
def test_environment_passes_gymnasium_checks(variant):
    env = GridworldEnv(**variant)
    check_env(env, skip_render_check=True)
    assert env.reset(seed=0)[0] in env.observation_space
