"""The verdict on a whole episode, on arrays."""

import numpy as np
import pytest
from scipy.signal import lfilter

from sensorimotor.methods.monitor.anomaly.detector import score_signals
from sensorimotor.methods.monitor.anomaly.episodes import EpisodeModel
from sensorimotor.methods.monitor.anomaly.fitting import fit_detector

GRIPPER_INDEX = 2


def simulate_demonstration(seed, grasps=True):
    """Return a reach, grasp, carry and release, with columns for position, height and the gripper."""
    generator = np.random.default_rng(seed)
    phase = np.linspace(0, 1, generator.integers(100, 140))
    position = np.interp(phase, [0, 0.35, 0.5, 0.85], [-1, *[generator.normal(1, 0.2)] * 2, generator.normal(0, 0.1)])
    height = np.cos(4 * np.pi * phase) * generator.normal(1, 0.1)
    gripper = np.interp(phase, [0.4, 0.45, 0.85, 0.9], [-1, 1, 1, -1]) if grasps else np.full(len(phase), -1)
    return np.column_stack([position, height, gripper]) + generator.normal(0, 0.02, (len(phase), 3))


def simulate_noise(seed, row_count, coefficient=0.5):
    innovations = np.random.default_rng(seed).normal(size=(row_count, 3))
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], innovations, axis=0)


def fit_episodes(episodes):
    is_first = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    return fit_detector(np.vstack(episodes).astype(np.float32), is_first, np.zeros(3, bool), seed=0)


def classify_episode(fitted, signals):
    scores = score_signals(fitted.detector, signals, np.arange(len(signals)) == 0)
    return EpisodeModel.from_dict(fitted.episode_model.to_dict()).score_episode(signals, scores, 0.01)


@pytest.fixture(scope="module")
def demonstrations():
    return fit_episodes([simulate_demonstration(seed) for seed in range(30)])


@pytest.fixture(scope="module", params=[1, 12], ids=["one episode", "twelve episodes"])
def noise(request):
    return fit_episodes(np.split(simulate_noise(0, 6_000), request.param))


def test_successful_demonstrations_are_normal(demonstrations):
    statuses = [classify_episode(demonstrations, simulate_demonstration(seed)).status for seed in range(100, 130)]
    assert statuses.count("normal") >= 26


def test_abandoned_demonstration_is_anomalous(demonstrations):
    signals = simulate_demonstration(100)
    assert classify_episode(demonstrations, signals[: len(signals) // 2]).status == "anomalous"


def test_demonstration_without_a_grasp_is_anomalous(demonstrations):
    verdict = classify_episode(demonstrations, simulate_demonstration(100, grasps=False))
    assert verdict.status == "anomalous"
    assert verdict.attribution.argmax() == GRIPPER_INDEX


def test_failures_in_an_unlabelled_set_rank_highest():
    episodes = [simulate_demonstration(seed, grasps=seed >= 3) for seed in range(30)]
    episodes[3] = episodes[3][:60]
    verdicts = fit_episodes(episodes).training_verdicts
    assert set(np.argsort([verdict.score for verdict in verdicts])[-4:]) == {0, 1, 2, 3}
    assert {verdict.status for verdict in verdicts[:4]} == {"anomalous"}


@pytest.mark.parametrize("row_count", [1, 30, 5_000])
def test_length_alone_is_not_anomalous(noise, row_count):
    statuses = [classify_episode(noise, simulate_noise(seed, row_count)).status for seed in range(1, 5)]
    assert statuses.count("normal") >= 3


def test_faint_bias_over_a_whole_episode_is_anomalous(noise):
    verdict = classify_episode(noise, simulate_noise(1, 500) + np.array([0, 0.7, 0]))
    assert verdict.status == "anomalous"
    assert verdict.attribution.argmax() == 1


def test_short_training_log_gives_uncertain():
    verdict = classify_episode(fit_episodes([simulate_noise(0, 400, 0.98)]), simulate_noise(1, 400, 0.98) + 2)
    assert verdict.status == "uncertain"
    assert "Add normal logs" in verdict.reason
