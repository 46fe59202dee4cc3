"""Dead and frozen sensors."""

import numpy as np
import pytest
import torch
from motor import create_batch, create_spec, fit_monitor, score_episode

from sensorimotor.features.step_blocks import iterate_step_blocks
from sensorimotor.methods.monitor.sensor_health_fitting import fit_sensor_health
from sensorimotor_actors.episodes import Action, Sense, Spec


def create_noise(seed, step_count, column_count):
    return np.random.default_rng(seed).normal(size=(step_count, column_count))


def create_table_spec(column_count):
    return create_spec(tuple(f"c{index}" for index in range(column_count)))


def find_stalls(spec, training_episodes, test_episode, is_single_channel=False):
    """Return (steps, channels) booleans, true where a channel of `test_episode` is flagged."""
    training = create_batch(spec, [(episode, None) for episode in training_episodes])
    health = fit_sensor_health(spec, training, [is_single_channel])
    state = health.create_initial_state()
    blocks = []
    for block in iterate_step_blocks(spec, create_batch(spec, [(test_episode, None)]), max_block_size=97):
        state, surprise = health(state, block)
        blocks.append(surprise)
    return torch.cat(blocks).numpy() > 0


def test_dead_and_frozen_columns_are_found_among_two_thousand():
    test = create_noise(1, 60, 2_000)
    test[20:, 17] = np.nan
    test[20:, 1_500] = test[20, 1_500]
    is_stalled = find_stalls(create_table_spec(2_000), [create_noise(0, 100, 2_000)], test)
    assert np.flatnonzero(is_stalled.any(axis=0)).tolist() == [17, 1_500]
    assert is_stalled[25:, [17, 1_500]].all()
    assert not is_stalled[:20].any()


def test_slow_sensor_is_frozen_only_after_several_of_its_periods():
    def create_log(seed):
        values = create_noise(seed, 1_200, 2)
        values[:, 1] = values[::20, 1].repeat(20)
        return values

    test = create_log(1)
    test[200:, 1] = test[200, 1]
    is_stalled = find_stalls(create_table_spec(2), [create_log(0)], test)
    assert not is_stalled[:240].any()
    assert is_stalled[260:, 1].all()


def test_state_column_may_stay_unchanged():
    training = create_noise(0, 500, 2)
    training[:, 1] = np.arange(500) // 20 % 4
    test = create_noise(1, 5_000, 2)
    test[:, 1] = 0
    assert not find_stalls(create_table_spec(2), [training], test).any()


def test_parked_robot_is_not_frozen_but_one_sensor_of_a_moving_robot_is():
    def create_log(seed, parked_step_count):
        values = create_noise(seed, 300 + parked_step_count, 3)
        values[150:-150, :2] = 0
        return values

    training = [create_log(seed, 200) for seed in range(7)]
    assert not find_stalls(create_table_spec(3), training, create_log(9, 3_000)).any()
    test = create_log(9, 0)
    test[100:, 0] = 0
    assert find_stalls(create_table_spec(3), training, test)[110:, 0].all()


def test_isolated_faults_in_training_do_not_raise_the_limits():
    training = create_noise(0, 4_000, 3)
    training[2_000:2_300, 0] = training[2_000, 0]
    training[3_000:3_050, 1] = np.nan
    training[:40, 2] = np.nan
    is_stalled = find_stalls(create_table_spec(3), [training], training)
    assert is_stalled[2_010:2_300, 0].all()
    assert is_stalled[3_010:3_050, 1].all()
    assert not is_stalled[:, 2].any()


@pytest.mark.parametrize("failure", ["frozen", "dead"])
def test_camera_is_one_channel(failure):
    camera = Sense(name="camera", kind="image", shape=(16, 16, 3))
    spec = Spec(senses=(camera,), action=Action(kind="continuous", names=()))
    frames = np.random.default_rng(0).integers(1, 256, (100, 16, 16, 3), np.uint8)
    test = [*frames[:20], *[frames[20] if failure == "frozen" else None] * 20]
    is_stalled = find_stalls(spec, [frames], test, is_single_channel=True)
    assert is_stalled[:, 0].tolist()[:20] == [False] * 20
    assert is_stalled[25:, 0].all()


def test_sensor_that_dies_early_in_the_training_log_is_flagged_but_a_note_in_the_first_row_is_not():
    training = create_noise(0, 500, 3)
    training[100:, 0] = np.nan
    training[1:, 1] = np.nan
    is_stalled = find_stalls(create_table_spec(3), [training], training)
    assert is_stalled[110:, 0].all()
    assert not is_stalled[:, 1:].any()


@pytest.mark.parametrize(
    ("dropout_rows", "expected_status"),
    [(slice(30, 40), "uncertain"), (slice(30, 80), "anomalous"), (slice(90, 100), "anomalous")],
)
def test_little_training_data_cannot_judge_a_brief_stall(dropout_rows, expected_status):
    training = np.sin(np.arange(100)[:, None] / [10, 13, 17]) + 0.05 * create_noise(0, 100, 3)
    monitor = fit_monitor(create_table_spec(3), [(training, None)])
    test = training.copy()
    test[dropout_rows, 1] = np.nan
    episode = score_episode(monitor, test, None)
    assert episode.columns["alarm"][dropout_rows.stop - 1]
    assert (episode.result.status, episode.result.blame[0]) == (expected_status, "c1")
