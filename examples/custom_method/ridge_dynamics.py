"""An example of a user's method: a linear dynamics model, fitted by ridge regression.

Run it with `sensorimotor run examples/custom_method/experiment.yaml`. docs/extending.md explains the protocol.
"""

from dataclasses import dataclass

import numpy as np

from sensorimotor import Episode, Episodes, FitResult, InputError


@dataclass(frozen=True)
class LinearModel:
    """Predicts the next observation from the current observation and action."""

    weights: np.ndarray  # (observation components + action components + 1, observation components)

    def predict(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the observations that follow (steps, components) `observations` and `actions`."""
        return observations + build_features(observations, actions) @ self.weights


@dataclass(frozen=True)
class RidgeDynamics:
    """The method. Each field is a setting, which an experiment can override or sweep."""

    alpha: float = 1.0  # the strength of the L2 penalty
    test_interval: int = 5  # one episode in this many is held out for testing

    def fit(self, episodes: Episodes, seed: int) -> FitResult:
        """Fit a `LinearModel` to the training episodes, and score it on the test episodes. `seed` is not needed."""
        if episodes.spec.has_images or episodes.spec.action.kind != "continuous":
            raise InputError("RidgeDynamics needs a source with vector observations and continuous actions")
        all_episodes = [episode for episode in episodes if len(episode) > 1]
        test_episodes = all_episodes[:: self.test_interval]
        training_episodes = [episode for index, episode in enumerate(all_episodes) if index % self.test_interval]
        if not training_episodes:
            raise InputError("RidgeDynamics needs at least two episodes, and a method.test_interval of at least 2")

        model = self.fit_model(training_episodes)
        constant_model = LinearModel(np.zeros_like(model.weights))
        errors = [compute_error(model, episode) for episode in test_episodes]
        baseline_errors = [compute_error(constant_model, episode) for episode in test_episodes]
        return FitResult(
            metrics={"test_error": np.mean(errors), "test_error_repeat_last": np.mean(baseline_errors)},
            tables={"test_errors": {"episode": [episode.number for episode in test_episodes], "error": errors}},
            model=model,
        )

    def fit_model(self, episodes: list[Episode]) -> LinearModel:
        """Solve the ridge regression from each step's features to the change in its observation."""
        feature_blocks = []
        change_blocks = []
        for episode in episodes:
            observations = stack_observations(episode)
            feature_blocks.append(build_features(observations, episode.actions)[:-1])
            change_blocks.append(np.diff(observations, axis=0))
        features = np.concatenate(feature_blocks)
        changes = np.concatenate(change_blocks)
        is_complete = np.isfinite(features).all(axis=1) & np.isfinite(changes).all(axis=1)
        features = features[is_complete]
        gram_matrix = features.T @ features + self.alpha * np.eye(features.shape[1])
        return LinearModel(np.linalg.solve(gram_matrix, features.T @ changes[is_complete]))


def stack_observations(episode: Episode) -> np.ndarray:
    """Return all observations of `episode` as one (steps, components) array."""
    return np.hstack(list(episode.observations.values())).astype(float)


def build_features(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return `observations`, `actions` and a constant as one (steps, features) array."""
    return np.hstack([observations, actions, np.ones((len(observations), 1))])


def compute_error(model: LinearModel, episode: Episode) -> float:
    """Return the mean squared one-step prediction error of `model` on `episode`."""
    observations = stack_observations(episode)
    predictions = model.predict(observations, episode.actions)
    return float(np.nanmean((predictions[:-1] - observations[1:]) ** 2))
