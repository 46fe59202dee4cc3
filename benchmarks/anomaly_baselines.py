"""Standard anomaly scores that benchmarks/anomaly.py compares with the detector.

An episode is a (steps, columns) array of standardised observations followed by actions.
"""

import numpy as np
from scipy.signal import lfilter
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

SMOOTHING_STEP_COUNT = 10
DRIFT_STEP_COUNT = 20
MAX_REFERENCE_WINDOW_COUNT = 4_000


def smooth_scores(scores, time_constant=SMOOTHING_STEP_COUNT):
    """Return the exponentially weighted moving average of `scores` along axis 0."""
    rate = 1 / time_constant
    return lfilter([rate], [1, rate - 1], scores, axis=0)


def embed_delays(episode, delays):
    """Return the rows of `episode` at each of `delays`, side by side. Its first row pads the start."""
    padding = max(delays)
    padded = np.pad(episode, ((padding, 0), (0, 0)), mode="edge")
    return np.hstack([padded[padding - delay : len(padded) - delay] for delay in delays])


def fit_mahalanobis(episodes, observation_count):
    """Return a scorer of each step's Mahalanobis distance from the training mean."""
    covariance = LedoitWolf().fit(np.vstack(episodes))
    return lambda episode: smooth_scores(np.log1p(covariance.mahalanobis(episode)))


def fit_isolation_forest(episodes, observation_count):
    """Return a scorer of each step's isolation forest score. The offset starts the average near a normal score."""
    forest = IsolationForest(random_state=0).fit(np.vstack(episodes))
    return lambda episode: smooth_scores(-forest.score_samples(episode) - 0.4)


def fit_step_neighbors(episodes, observation_count):
    """Return a scorer of each step's mean distance to its five nearest training steps."""
    index = NearestNeighbors(n_neighbors=5).fit(np.vstack(episodes)[::2])
    return lambda episode: smooth_scores(index.kneighbors(episode)[0].mean(axis=1))


def fit_window_neighbors(episodes, observation_count):
    """Return a scorer of the distance from the last 16 steps to the nearest training window."""
    delays = range(0, 16, 2)
    windows = np.vstack([embed_delays(episode, delays) for episode in episodes])
    stride = max(len(windows) // MAX_REFERENCE_WINDOW_COUNT, 1)
    index = NearestNeighbors(n_neighbors=1).fit(windows[::stride])
    return lambda episode: smooth_scores(index.kneighbors(embed_delays(episode, delays))[0][:, 0])


def fit_linear_drift(episodes, observation_count):
    """Return a scorer of the Mahalanobis distance of a ridge predictor's averaged residuals."""
    delays = range(1, 5)
    inputs = np.vstack([embed_delays(episode, delays) for episode in episodes])
    predictor = Ridge().fit(inputs, np.vstack(episodes)[:, :observation_count])

    def average_residuals(episode):
        predictions = predictor.predict(embed_delays(episode, delays)).reshape(len(episode), -1)
        return smooth_scores(episode[:, :observation_count] - predictions, DRIFT_STEP_COUNT)

    covariance = LedoitWolf().fit(np.vstack([average_residuals(episode) for episode in episodes]))
    return lambda episode: covariance.mahalanobis(average_residuals(episode))


STEP_BASELINES = {
    "Mahalanobis": fit_mahalanobis,
    "isolation forest": fit_isolation_forest,
    "step kNN": fit_step_neighbors,
    "window kNN": fit_window_neighbors,
    "linear drift": fit_linear_drift,
}


def score_episode_summaries(training_episodes, test_episodes):
    """Return each test episode's distance to the nearest training episode, by five statistics of each column."""

    def summarize_episode(episode):
        mean_changes = np.abs(np.diff(episode, axis=0)).mean(axis=0)
        return np.concatenate(
            [*(reduce(episode, axis=0) for reduce in (np.mean, np.std, np.min, np.max)), mean_changes]
        )

    references = np.stack([summarize_episode(episode) for episode in training_episodes])
    queries = np.stack([summarize_episode(episode) for episode in test_episodes])
    scales = references.std(axis=0) + 0.01
    return NearestNeighbors(n_neighbors=1).fit(references / scales).kneighbors(queries / scales)[0][:, 0]
