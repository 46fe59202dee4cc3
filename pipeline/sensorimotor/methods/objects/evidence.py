"""The significance test that vectors and frames share: does an action repeat its outcome more often than chance?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import gammaln

Verdict = Literal["objects", "nothing", "too little data"]

LINK_SIGNIFICANCE = 0.05
"""A state pair is a link if the bound on its p-value is below this level."""


class PairStatistics(NamedTuple):
    """Transition counts for ordered pairs of states. Every field has shape (pairs,).

    A pair's modal action is the one that led from `state` to `next_state` most often.
    """

    state: np.ndarray
    next_state: np.ndarray
    visit_count: np.ndarray  # transitions out of `state`
    transition_count: np.ndarray  # transitions from `state` to `next_state`, by any action
    modal_count: np.ndarray  # transitions from `state` to `next_state` by the modal action
    trial_count: np.ndarray  # times that the modal action was taken in `state`
    repeat_count: np.ndarray  # ordered pairs of this pair's transitions that have the same action
    retry_count: np.ndarray  # ordered pairs of one such transition and any other use of its action in `state`

    def select_rows(self, rows: np.ndarray) -> PairStatistics:
        """Return the statistics of the pairs at the indices `rows`."""
        return PairStatistics(*(column[rows] for column in self))


@dataclass(frozen=True)
class DiscoveredObject:
    """A group of linked states, and the statistical evidence that it is an object."""

    states: np.ndarray
    links: int
    evidence: float  # -log10 of a bound on the p-value, corrected for the choice among all possible groups
    reliability: float  # the probability that an action which led from one of `states` to another does so again
    blind_reliability: float  # the probability of that outcome under any action
    support: float  # the mean number of transitions per link; the minimum is 2
    copies: float  # an upper estimate of the number of instances

    def is_significant(self, alpha: float, min_reliability: float) -> bool:
        """Return whether the p-value is at most `alpha`, and the action adds `min_reliability` to the reliability."""
        return self.evidence >= -np.log10(alpha) and self.reliability >= self.blind_reliability + min_reliability


def encode_statistics(discovered_object: DiscoveredObject) -> dict[str, Any]:
    """Return the JSON record of `discovered_object`. Its keys are part of the saved formats and the `objects` table."""
    return {
        "states": discovered_object.states.tolist(),
        "links": discovered_object.links,
        "evidence": discovered_object.evidence,
        "reliability": discovered_object.reliability,
        "blind_reliability": discovered_object.blind_reliability,
        "support": discovered_object.support,
        "copies": discovered_object.copies,
    }


def decode_statistics(record: Mapping[str, Any]) -> DiscoveredObject:
    """Return the object that `encode_statistics` wrote as `record`."""
    return DiscoveredObject(
        states=np.array(record["states"]),
        links=record["links"],
        evidence=record["evidence"],
        reliability=record["reliability"],
        blind_reliability=record["blind_reliability"],
        support=record["support"],
        copies=record["copies"],
    )


def compute_link_scores(pairs: PairStatistics) -> np.ndarray:
    """Return -log of a bound on each pair's p-value, of shape (pairs,), or 0 where the pair is not a link.

    This is a hypergeometric test of the null hypothesis that actions are irrelevant. Given one transition by the modal
    action, its other `trial_count - 1` trials are a random draw from the state's other visits, of which
    `transition_count - 1` had the same outcome. A union bound covers the choice of that first transition.
    """
    rows = np.flatnonzero(pairs.modal_count >= 2)
    population = pairs.visit_count[rows] - 1.0
    successes = pairs.transition_count[rows] - 1.0
    draws = pairs.trial_count[rows] - 1.0
    hits = pairs.modal_count[rows] - 1.0
    log_probability = (
        compute_log_binomial(successes, hits)
        + compute_log_binomial(population - successes, draws - hits)
        - compute_log_binomial(population, draws)
    )
    # The hypergeometric tail falls at least as fast as a geometric series with its first ratio.
    ratio = (successes - hits) * (draws - hits) / ((hits + 1) * (population - successes - draws + hits + 1))
    log_tail = log_probability - np.log1p(-np.minimum(ratio, 1 - 1e-12))
    scores = np.zeros(len(pairs.state))
    scores[rows] = np.where(ratio < 1, -log_tail - np.log((successes + 1) / (hits + 1)), 0)
    return np.where(scores > -np.log(LINK_SIGNIFICANCE), scores, 0)


def compute_evidence(
    states: np.ndarray, pairs: PairStatistics, link_scores: np.ndarray, selection_cost: float
) -> DiscoveredObject:
    """Return the statistics of the group `states`, from the `pairs` inside it and their `link_scores`.

    The evidence is the sum of `link_scores`, less two corrections for multiple testing: the choice of the links among
    `pairs`, and `selection_cost`, which is the choice of the group, in nats.
    """
    is_link = link_scores > 0
    link_count = int(is_link.sum())
    evidence = link_scores.sum() - compute_log_binomial(len(link_scores), link_count) - max(selection_cost, 0)
    marginal_probabilities = (pairs.transition_count - 1) / (pairs.visit_count - 1)
    return DiscoveredObject(
        states=states,
        links=link_count,
        evidence=float(evidence / np.log(10)),
        reliability=float(pairs.repeat_count.sum() / pairs.retry_count.sum()),
        blind_reliability=float(np.average(marginal_probabilities, weights=pairs.retry_count)),
        support=float(pairs.modal_count[is_link].mean()),
        copies=float(pairs.transition_count[is_link].sum() / pairs.modal_count[is_link].sum()),
    )


def compute_log_binomial(n: np.ndarray | int, k: np.ndarray | int) -> np.ndarray:
    """Return the natural logarithm of the binomial coefficient `n` choose `k`, elementwise."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
