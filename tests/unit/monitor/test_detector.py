"""The step scores of the anomaly detector, on arrays."""

import io

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from sensorimotor.methods.monitor.anomaly.detector import AnomalyDetector, score_signals
from sensorimotor.methods.monitor.anomaly.fitting import MAX_SIGNAL_COUNT, fit_detector
from sensorimotor.methods.monitor.anomaly.folds import split_folds, subsample_fold
from sensorimotor_actors.errors import InputError

THRESHOLD = 2


def simulate_noise(seed, row_count, signal_count=4):
    innovations = np.random.default_rng(seed).normal(size=(row_count + 100, signal_count))
    return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], innovations, axis=0)[100:].astype(np.float32)


def mark_starts(row_count, episode_length=10**9):
    return np.arange(row_count) % episode_length == 0


def fit_episode(signals):
    return fit_detector(signals, mark_starts(len(signals)), np.zeros(signals.shape[1], bool), seed=0)


def compute_surprise(detector, signals):
    return score_signals(detector, signals, mark_starts(len(signals))).surprise


def simulate_log_with_gaps():
    signals = simulate_noise(1, 120)
    signals[10:40, 1] = np.nan
    signals[50:53] = np.nan
    signals[90:, 2] += 6
    return signals, mark_starts(len(signals), 70)


@pytest.fixture(scope="module")
def detector():
    return fit_episode(simulate_noise(0, 4_000)).detector


@pytest.mark.parametrize("block_size", [1, 33])
def test_scores_do_not_depend_on_block_size(detector, block_size):
    signals, is_first = simulate_log_with_gaps()
    state = detector.create_initial_state()
    assert not any(tensor.any() for tensor in state)
    blocks = []
    for block in zip(torch.tensor(signals).split(block_size), torch.tensor(is_first).split(block_size), strict=True):
        state, scores = detector(state, *block)
        blocks.append(scores)
    for index, expected in enumerate(score_signals(detector, signals, is_first)):
        np.testing.assert_allclose(torch.cat([scores[index] for scores in blocks]), expected, atol=5e-3)


def test_episode_scores_do_not_depend_on_earlier_episodes(detector):
    signals, is_first = simulate_log_with_gaps()
    together = score_signals(detector, signals, is_first).surprise
    np.testing.assert_allclose(compute_surprise(detector, signals[70:]), together[70:], atol=5e-3)


def test_stored_and_refitted_detectors_give_the_same_scores(detector):
    buffer = io.BytesIO()
    torch.save(detector.to_dict(), buffer)
    restored = AnomalyDetector.from_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    refitted = fit_episode(simulate_noise(0, 4_000)).detector
    signals = simulate_noise(2, 200)
    for other in (restored, refitted):
        np.testing.assert_array_equal(compute_surprise(other, signals), compute_surprise(detector, signals))


@pytest.mark.parametrize(("row_count", "signal_count"), [(500, 5), (500, 50), (4_000, 5)])
def test_noise_is_rarely_flagged_and_a_large_step_is(row_count, signal_count):
    detector = fit_episode(simulate_noise(3, row_count, signal_count)).detector
    signals = simulate_noise(4, 3_050, signal_count)
    signals[-50:, 2] += 10
    scores = score_signals(detector, signals, mark_starts(len(signals)))
    assert (scores.surprise[:-50] > THRESHOLD).mean() <= 0.03
    assert scores.surprise[-50:].max() > THRESHOLD
    assert scores.attribution[-50:].sum(axis=0).argmax() == 2


def test_surprise_does_not_grow_with_time(detector):
    surprise = compute_surprise(detector, simulate_noise(5, 10_000))
    assert surprise[5_000:].mean() == pytest.approx(surprise[:5_000].mean(), abs=0.15)


def test_training_fault_is_flagged_and_does_not_mask_other_faults():
    training = simulate_noise(6, 4_000)
    training[1_000:1_200, 0] += 8
    fitted = fit_episode(training)
    signals = simulate_noise(7, 400)
    signals[300:, 1] += 5
    assert (fitted.training_surprise[1_000:1_200] > THRESHOLD).mean() > 0.8
    assert (compute_surprise(fitted.detector, signals)[320:] > THRESHOLD).mean() > 0.8


def test_constant_and_missing_columns_are_accepted():
    training, signals = np.split(simulate_noise(8, 3_000), [2_500])
    training[:, :2] = [0, np.nan]
    signals[:, :3] = [0, np.nan, np.nan]
    signals[400:, 0] = 1
    surprise = compute_surprise(fit_episode(training).detector, signals)
    assert (surprise[:400] > THRESHOLD).mean() < 0.05
    assert surprise[400:].min() > THRESHOLD


@pytest.mark.parametrize("lengths", [[2], [1_000], [5, 900, 5], [300] * 3, [10] * 40])
def test_folds_hold_each_row_once(lengths):
    folds = split_folds(np.concatenate([mark_starts(length) for length in lengths]))
    assert len(folds) >= 2
    assert sorted(np.concatenate([fold.row_indices for fold in folds])) == list(range(sum(lengths)))


def test_sample_of_a_long_fold_is_bounded_and_spans_it():
    fold = split_folds(mark_starts(1_000_000))[0]
    sample = subsample_fold(fold, 10, np.random.default_rng(0))
    assert len(sample.row_indices) <= 10_000
    assert np.ptp(sample.row_indices) > 0.85 * len(fold.row_indices)


def test_too_many_signals_are_refused():
    with pytest.raises(InputError, match="signals"):
        fit_episode(np.zeros((30, MAX_SIGNAL_COUNT + 1), np.float32))
