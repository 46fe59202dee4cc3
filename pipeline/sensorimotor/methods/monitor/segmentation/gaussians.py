"""The Gaussian emission distributions of a hidden Markov model, and the moments that they are estimated from.

The moment matrix of a feature vector `x` is the outer product of `[1, *x]` with itself. A sum of moment matrices holds
the count, the sum and the sum of squares of its vectors, so merging two sets of steps is one addition.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sensorimotor.methods.monitor.segmentation.viterbi import decode_states

VARIANCE_FLOOR = 0.1
"""This is added to every variance, so that a state gains little likelihood from a constant signal."""
MAX_LOG_LIKELIHOOD_RATIO = 10
"""One step counts at most this many nats against a state, so that an outlier does not start a segment."""
BATCH_SIZE = 1024


@dataclass(frozen=True)
class Gaussians:
    """One multivariate normal distribution for each state. Entropies and likelihoods omit their constant terms."""

    means: np.ndarray  # (states, features)
    covariances: np.ndarray  # (states, features, features)

    @classmethod
    def from_moments(cls, moments: np.ndarray) -> Self:
        """Return the estimates from the (states, 1 + features, 1 + features) sums of moment matrices."""
        normalized = moments / moments[:, :1, :1].astype(float)
        means = normalized[:, 0, 1:]
        covariances = normalized[:, 1:, 1:] - means[:, :, None] * means[:, None, :]
        # Rounding errors grow with the second moments, and must not make a covariance indefinite.
        floors = VARIANCE_FLOOR + 1e-5 * np.einsum("sii->si", normalized[:, 1:, 1:])
        np.einsum("sii->si", covariances)[:] += floors
        return cls(means, covariances)

    def select_states(self, indices: np.ndarray) -> Self:
        return type(self)(self.means[indices], self.covariances[indices])

    def compute_entropies(self) -> np.ndarray:
        """Return the (states,) differential entropies, in nats."""
        return _compute_half_log_determinants(np.linalg.cholesky(self.covariances))

    def compute_log_likelihoods(self, features: np.ndarray) -> np.ndarray:
        """Return the (steps, states) log-likelihoods of the (steps, features) `features`."""
        whitening, entropies = self._compute_whitening()
        weights = whitening.reshape(-1, whitening.shape[2]).T
        log_likelihoods = np.empty((len(features), len(self.means)))
        for start in range(0, len(features), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            whitened = (prepend_ones(features[rows]) @ weights).reshape(-1, *self.means.shape)
            log_likelihoods[rows] = -0.5 * np.vecdot(whitened, whitened) - entropies
        return log_likelihoods

    def compute_mean_log_likelihoods(self, moments: np.ndarray) -> np.ndarray:
        """Return the (sets, states) mean log-likelihoods of sets of steps, from each set's mean moment matrix."""
        whitening, entropies = self._compute_whitening()
        quadratic_forms = (whitening.mT @ whitening).reshape(len(self.means), -1).astype(moments.dtype)
        return -0.5 * (moments.reshape(len(moments), -1) @ quadratic_forms.T) - entropies

    def _compute_whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (states, features, 1 + features) matrices that whiten `[1, *x]`, and the (states,) entropies."""
        cholesky_factors = np.linalg.cholesky(self.covariances)
        inverses = np.linalg.inv(cholesky_factors)
        whitening = np.concatenate([-inverses @ self.means[:, :, None], inverses], axis=2)
        return whitening, _compute_half_log_determinants(cholesky_factors)


def decode_steps(states: Gaussians, features: np.ndarray, is_first: np.ndarray, switch_cost: int) -> np.ndarray:
    """Return the most likely of `states` for each row of `features`. An episode may start in any state at no cost."""
    log_likelihoods = clip_log_likelihoods(states.compute_log_likelihoods(features))
    return decode_states(log_likelihoods, np.where(is_first, 0.0, switch_cost))


def clip_log_likelihoods(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the (steps, states) `log_likelihoods` relative to each step's best, down to the maximum ratio."""
    return (log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)).clip(-MAX_LOG_LIKELIHOOD_RATIO)


def prepend_ones(features: np.ndarray) -> np.ndarray:
    """Return `features` with a 1 before each vector of its last axis."""
    return np.concatenate([np.ones_like(features[..., :1]), features], axis=-1)


def _compute_half_log_determinants(cholesky_factors: np.ndarray) -> np.ndarray:
    return np.log(np.einsum("sii->si", cholesky_factors)).sum(axis=1)
