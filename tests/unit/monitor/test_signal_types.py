"""Counters, quaternions, wrapping encoders, scans and cameras raise no false alarm, and their faults are detected."""

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies
from motor import create_batch, create_spec, fit_monitor, score_episode
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from sensorimotor.features.recurrence import scan_linear_recurrence
from sensorimotor.features.signal_fitting import fit_signal_extractor
from sensorimotor_actors.episodes import Action, Sense, Spec


def create_smooth_noise(seed, step_count, column_count):
    return lfilter([0.44], [1, -0.9], np.random.default_rng(seed).normal(size=(step_count, column_count)), axis=0)


def list_signal_labels(spec, values):
    return [info.label for info in fit_signal_extractor(spec, create_batch(spec, [(values, None)]), None).signal_infos]


@hypothesis.given(strategies.lists(strategies.tuples(*[strategies.floats(-1, 1)] * 2), min_size=1, max_size=40))
def test_prefix_scan_equals_the_recurrence(rows):
    expected = [0.5]
    for decay, increment in rows:
        expected.append(decay * expected[-1] + increment)
    actual = scan_linear_recurrence(*torch.tensor(rows).T, torch.tensor(0.5))
    assert actual.tolist() == pytest.approx(expected[1:], abs=1e-4)


def test_counter_is_scored_by_its_increments():
    def create_log(seed, offset, slip=0):
        increments = 5 + create_smooth_noise(seed, 1_000, 2)
        increments[500:, 0] += slip
        return offset + increments.cumsum(axis=0)

    monitor = fit_monitor(create_spec(("left", "right")), [(create_log(seed, 0), None) for seed in range(3)])
    assert monitor.encode(create_log(5, 1e9)).alarm.mean() < 0.03
    assert not monitor.count_far_values(create_batch(monitor.spec, [(create_log(5, 1e9), None)]))
    strongest = max(score_episode(monitor, create_log(5, 1e9, slip=8)).alarms, key=lambda alarm: alarm.peak)
    assert strongest.start_step in range(495, 505)
    assert strongest.blame[0] == "left"


def test_odometry_that_reverses_is_a_counter_by_its_name():
    values = create_smooth_noise(0, 300, 2).cumsum(axis=0)
    labels = list_signal_labels(create_spec(("odom/pose/position/x", "depth")), values)
    assert labels == ["odom/pose/position/x (change per step)", "depth"]


def test_quaternion_sign_does_not_change_the_score():
    def create_log(seed):
        values = 0.2 * create_smooth_noise(seed, 600, 5)
        values[:, 4] += 1
        values[:, 1:] /= np.linalg.norm(values[:, 1:], axis=1, keepdims=True)
        return values

    monitor = fit_monitor(create_spec(("height", "a", "b", "c", "d")), [(create_log(0), None)])
    flipped = create_log(1)
    flipped[300:, 1:] *= -1
    assert monitor.encode(flipped).surprise == pytest.approx(monitor.encode(create_log(1)).surprise, abs=1e-4)


def test_column_that_stays_near_one_is_not_a_quaternion():
    values = 0.005 * np.random.default_rng(0).normal(size=(500, 4)) + [0, 0, 1, 0]
    spec = create_spec(("ax", "ay", "az", "gyro"))
    assert not fit_signal_extractor(spec, create_batch(spec, [(values, None)]), None).list_transformed_columns()


def test_encoder_with_a_declared_period_wraps_without_an_alarm():
    def create_log(seed):
        return (4_080 + 8 * create_smooth_noise(seed, 2_000, 1)).round()

    training = create_log(0).clip(max=4_095)
    monitor = fit_monitor(create_spec(("angle",), periods=(4_096,)), [(training, None)])
    unwrapped = create_log(1)
    assert unwrapped.max() > 4_096
    assert monitor.encode(unwrapped % 4_096).surprise == pytest.approx(monitor.encode(unwrapped).surprise, abs=1e-3)


def test_only_a_list_with_similar_neighbors_is_averaged_into_sectors():
    spec = create_spec(tuple(f"beam{index}" for index in range(96)), is_scan=True)
    assert len(list_signal_labels(spec, create_smooth_noise(0, 96, 200).T)) == 33
    assert len(list_signal_labels(spec, create_smooth_noise(0, 200, 96))) == 96


def test_state_and_action_with_one_name_are_distinguished():
    spec = create_spec(("pan", "lift"), ("pan",))
    values = create_smooth_noise(0, 50, 3)
    extractor = fit_signal_extractor(spec, create_batch(spec, [(values[:, :2], values[:, 2:])]), None)
    assert [info.column for info in extractor.signal_infos] == ["observation/pan", "lift", "action/pan"]


def test_darkness_and_defocus_are_blamed_on_the_camera():
    camera = Sense(name="camera", kind="image", shape=(16, 16, 3))
    spec = Spec(senses=(camera,), action=Action(kind="continuous", names=()), black_is_unseen=False)
    frames = np.random.default_rng(0).integers(60, 200, (700, 16, 16, 3), np.uint8)
    monitor = fit_monitor(spec, [(frames[:600], None)])
    for faulty_frames in (frames[650:] // 2, gaussian_filter(frames[650:], (0, 1, 1, 0))):
        episode = score_episode(monitor, np.concatenate([frames[600:650], faulty_frames]))
        assert episode.columns["alarm"][52:].all()
        assert episode.columns["alarm"][:50].mean() < 0.1
        assert episode.alarms[-1].blame == ["camera"]
