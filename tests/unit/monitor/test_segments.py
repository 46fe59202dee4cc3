"""Segmentation of signals whose behaviours are known."""

import itertools
import json

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score
from worlds import generate_behavior_signals

from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.methods.monitor.segmentation.blocks import MAX_BLOCKS, MAX_STEPS_PER_BLOCK, sample_blocks
from sensorimotor.methods.monitor.segmentation.segmenter import Segmenter, fit_segmenter
from sensorimotor.methods.monitor.segmentation.viterbi import decode_states


def get_start_mask(signals, episode_length=None):
    return np.arange(len(signals)) % (episode_length or len(signals)) == 0


def fit_to_signals(signals, concept_count=None, episode_length=None):
    signal_infos = [SignalInfo(f"x{index}", f"x{index}", "sense", "x") for index in range(signals.shape[1])]
    return fit_segmenter(signals.astype("f"), get_start_mask(signals, episode_length), signal_infos, concept_count)


def segment_signals(signals, concept_count=None, episode_length=None):
    segmenter = fit_to_signals(signals, concept_count, episode_length)
    return segmenter.label_steps(signals, get_start_mask(signals, episode_length))


def generate_noise(shape, autocorrelation=0.0):
    return lfilter([1], [1, -autocorrelation], np.random.default_rng(0).normal(size=shape), axis=0)


@pytest.mark.parametrize("step_count", [1, 2, 4, 7])
def test_viterbi_path_is_optimal(step_count):
    rng = np.random.default_rng(step_count)
    paths = np.array(list(itertools.product(range(3), repeat=step_count)))
    for _ in range(20):
        log_likelihoods = rng.normal(size=(step_count, 3))
        switch_costs = rng.choice([0, 0.7, 5], step_count)
        scores = log_likelihoods[range(step_count), paths].sum(axis=1) - (np.diff(paths) != 0) @ switch_costs[1:]
        assert decode_states(log_likelihoods, switch_costs).tolist() == paths[scores.argmax()].tolist()


@pytest.mark.parametrize(("segment_length", "segment_count"), [(25, 150), (400, 20), (5_000, 7)])
def test_concept_count_and_time_scale_are_inferred(segment_length, segment_count):
    signals, expected = generate_behavior_signals(3, segment_length, segment_count)
    labels = segment_signals(signals)
    assert adjusted_rand_score(expected, labels) > 0.85
    assert segment_count / 2 < np.count_nonzero(np.diff(labels)) < 2 * segment_count
    assert np.all(np.diff(np.bincount(labels)) <= 0)


@pytest.mark.parametrize("autocorrelation", [0, 0.9, 0.995])
@pytest.mark.parametrize("shape", [(20, 1), (300, 100), (2_000, 3)])
def test_stationary_noise_is_one_concept(shape, autocorrelation):
    assert fit_to_signals(generate_noise(shape, autocorrelation)).descriptions == ["nothing sets it apart"]


def test_level_shifts_are_found_in_autocorrelated_noise():
    expected = np.repeat([0, 1] * 4, 250)
    signals = generate_noise((len(expected), 3), 0.8) + 6 * expected[:, None]
    assert adjusted_rand_score(expected, segment_signals(signals)) > 0.9


@pytest.mark.parametrize("concept_count", [2, 6])
def test_requested_concept_count_is_used(concept_count):
    signals, _ = generate_behavior_signals(3, 100, 20)
    assert len(set(segment_signals(signals, concept_count))) == concept_count


def test_offsets_between_episodes_do_not_split_a_phase():
    expected = np.tile(np.repeat([0, 1], 100), 9)
    signals = 0.3 * generate_noise((len(expected), 2))
    signals[:, 0] += 3 * expected
    signals[:, 1] += np.repeat(np.arange(9) % 3, 200)
    assert adjusted_rand_score(expected, segment_signals(signals, episode_length=200)) > 0.95


def test_episodes_of_one_behavior_each_are_separated():
    expected = np.repeat(np.arange(9) % 3, 200)
    signals = generate_noise((len(expected), 3)) + 4 * np.eye(3)[expected]
    assert adjusted_rand_score(expected, segment_signals(signals, episode_length=200)) > 0.95


@pytest.mark.parametrize("concept_count", [None, 3])
@pytest.mark.parametrize("value", [1.0, np.nan])
def test_constant_or_missing_signals_are_one_concept(value, concept_count):
    assert not segment_signals(np.full((100, 2), value), concept_count).any()


def test_missing_values_do_not_start_segments():
    signals, expected = generate_behavior_signals(3, 100, 20)
    signals[np.random.default_rng(0).random(signals.shape) < 0.05] = np.nan
    assert adjusted_rand_score(expected, segment_signals(signals)) > 0.85


def test_stored_segmenter_keeps_its_descriptions_and_labels_another_log():
    def generate_log(behaviors):
        labels = np.repeat(behaviors, 150)
        noise = generate_noise((len(labels), 2))
        return np.column_stack([5 + 2 * (labels == 1) + 0.3 * noise[:, 0], np.where(labels == 2, 3, 0.3) * noise[:, 1]])

    stored = json.loads(json.dumps(fit_to_signals(generate_log([0, 1, 0, 2, 0, 1] * 3)).to_dict()))
    segmenter = Segmenter.from_dict(stored)
    assert segmenter.descriptions[1].startswith("x0 high (about 7)")
    assert segmenter.descriptions[2].startswith("x1 varying widely")
    assert [indices[0] for indices in segmenter.distinctive_signals[1:]] == [0, 1]

    signals = generate_log([2, 1, 0])
    assert np.mean(segmenter.label_steps(signals, get_start_mask(signals)) == np.repeat([2, 1, 0], 150)) > 0.95


@pytest.mark.parametrize("window_length", [4, 512, 65_536])
def test_sample_is_bounded_and_covers_a_long_log(window_length):
    step_count = 1_000_000
    blocks = sample_blocks(np.zeros((step_count, 2)), np.zeros(step_count), window_length, np.random.default_rng(0))
    assert blocks.steps.size <= MAX_BLOCKS * MAX_STEPS_PER_BLOCK
    assert np.histogram(blocks.steps, 10, (0, step_count))[0].all()
