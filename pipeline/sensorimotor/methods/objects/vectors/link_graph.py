"""The default method's graph clustering: an object is a dense group of states that actions link beyond chance.

1. Link two states if one action led from the first to the second significantly often (`compute_link_scores`).
2. Select the states whose links are jointly significant, and that are about as frequent as their neighbors.
3. Split the graph recursively at sparse cuts.
4. Assign states to the resulting groups, and report each group that passes the significance test.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from scipy.special import gammaln

from sensorimotor.methods.objects.evidence import (
    LINK_SIGNIFICANCE,
    DiscoveredObject,
    PairStatistics,
    compute_evidence,
    compute_link_scores,
    compute_log_binomial,
)

MIN_NEIGHBOR_FREQUENCY_RATIO = 0.3
"""A state that is rarer than this, relative to its neighbors, is an object's border or a sensor error."""
MAX_CUT_DENSITY_RATIO = 0.4
MAX_DENSE_SOLVER_SIZE = 500
MIN_MEMBER_FREQUENCY_RATIO = 0.55
"""The minimum frequency of a member, relative to the group's weighted mean."""
MIN_MEMBER_DEGREE_RATIO = 0.7
"""The minimum number of transitions on a member's links to the group, relative to the group's weighted mean."""
MEMBER_DEGREE_TOLERANCE = 2.3
"""The tolerance on that number of transitions, in Poisson standard deviations."""
MIN_GROUP_SIZE = 3
MIN_LINKS_PER_STATE = 1.3
MIN_CLOSURE = 0.5
"""The minimum fraction of the median member's repeated transitions that stay in the group.

The overlap of consecutive observations also creates links, but those form sparse chains that leave any group."""
MIN_CONCLUSIVE_SUPPORT = 2.45
MIN_TESTED_STATE_FRACTION = 0.002


def find_groups(
    pairs: PairStatistics, frequencies: np.ndarray, alpha: float, min_reliability: float
) -> tuple[list[DiscoveredObject], bool]:
    """Return the significant groups, most frequent first, and whether they have enough data to be conclusive.

    `frequencies` has shape (states,). `alpha` and `min_reliability` are the method's settings.
    """
    link_scores = compute_link_scores(pairs)
    is_link = link_scores > 0
    state_count = len(frequencies)
    is_candidate = _select_candidate_states(pairs, link_scores, frequencies)

    def build_adjacency(pair_mask: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        coordinates = pairs.state[pair_mask], pairs.next_state[pair_mask]
        directed_graph = sparse.csr_array((weights[pair_mask], coordinates), (state_count, state_count))
        return directed_graph + directed_graph.T

    # False positives barely pass the significance level, so a weight equal to the margin limits their effect on cuts.
    link_graph = build_adjacency(is_link, link_scores + np.log(LINK_SIGNIFICANCE) + 1)
    tested_graph = build_adjacency(is_candidate[pairs.state] & is_candidate[pairs.next_state], pairs.transition_count)
    cores = list(_split_at_sparse_cuts(link_graph, tested_graph, np.flatnonzero(is_candidate)))
    labels = _assign_members(build_adjacency(is_link, pairs.modal_count), cores, frequencies)
    groups = [
        group
        for group in _score_closed_groups(pairs, link_scores, labels, frequencies)
        if group.is_significant(alpha, min_reliability)
    ]
    groups.sort(key=lambda group: (-frequencies[group.states].sum(), -group.evidence))
    dense_groups = [group for group in groups if group.links >= MIN_LINKS_PER_STATE * len(group.states)]
    is_supported = all(group.support >= MIN_CONCLUSIVE_SUPPORT for group in groups)
    return dense_groups, is_supported and len(dense_groups) == len(groups)


def estimate_retry_count(frequencies: np.ndarray, action_frequencies: np.ndarray) -> float:
    """Return the expected number of times that an action is repeated in a reference state.

    That state has the median of `frequencies`, or MIN_TESTED_STATE_FRACTION of all steps if that is more.
    """
    visit_count = max(np.median(frequencies), MIN_TESTED_STATE_FRACTION * frequencies.sum())
    return visit_count * np.square(action_frequencies / action_frequencies.sum()).sum()


def label_states(groups: Sequence[np.ndarray], state_count: int) -> np.ndarray:
    """Return, for each of `state_count` states, the index of the array in `groups` that contains it, or -1."""
    labels = np.full(state_count, -1)
    for label, states in enumerate(groups):
        labels[states] = label
    return labels


def _select_candidate_states(pairs: PairStatistics, link_scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the mask of the states that pass step 2, of shape (states,)."""
    state_count = len(frequencies)
    is_link = link_scores > 0
    test_counts = np.bincount(np.concatenate([pairs.state, pairs.next_state]), minlength=state_count)
    sources = np.concatenate([pairs.state[is_link], pairs.next_state[is_link]])
    targets = np.roll(sources, is_link.sum())
    scores = np.tile(link_scores[is_link], 2)
    total_scores = np.bincount(sources, scores, state_count)
    weighted_log_frequencies = np.bincount(sources, scores * np.log(frequencies[targets]), state_count)
    neighbor_frequencies = np.exp(weighted_log_frequencies / np.maximum(total_scores, 1e-9))
    is_significant = total_scores > compute_log_binomial(test_counts, np.bincount(sources, minlength=state_count))
    return is_significant & (frequencies >= MIN_NEIGHBOR_FREQUENCY_RATIO * neighbor_frequencies)


def _split_at_sparse_cuts(
    link_graph: sparse.csr_array, tested_graph: sparse.csr_array, states: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the groups of step 3: the connected subsets of `states` in `link_graph` that have no sparse cut."""
    stack = [states]
    while stack:
        group = stack.pop()
        subgraph = link_graph[group][:, group]
        component_count, labels = csgraph.connected_components(subgraph, directed=False)
        if component_count != 1:
            stack += [group[labels == label] for label in np.flatnonzero(np.bincount(labels) >= MIN_GROUP_SIZE)]
            continue
        if len(group) >= 2 * MIN_GROUP_SIZE:
            side_mask = _find_sweep_cut(subgraph)
            if _is_sparse_cut(subgraph, tested_graph[group][:, group], side_mask):
                stack += [group[side_mask], group[~side_mask]]
                continue
        if len(group) >= MIN_GROUP_SIZE:
            yield group


def _find_sweep_cut(graph: sparse.csr_array) -> np.ndarray:
    """Return the mask of one side of the minimum-conductance cut along the Fiedler vector of the connected `graph`."""
    degrees = graph.sum(axis=1)
    scale = sparse.diags_array(degrees**-0.5)
    normalized_graph = scale @ graph @ scale
    if len(degrees) <= MAX_DENSE_SOLVER_SIZE:
        eigenvector = np.linalg.eigh(normalized_graph.toarray())[1][:, -2]
    else:
        eigenvector = eigsh(normalized_graph, 2, which="LA", v0=degrees, tol=1e-4)[1][:, 0]
    order = np.argsort(eigenvector * degrees**-0.5)
    volumes = np.cumsum(degrees[order])[:-1]
    cut_weights = volumes - 2 * np.cumsum(sparse.tril(graph[order][:, order]).sum(axis=1))[:-1]
    conductances = cut_weights / np.minimum(volumes, degrees.sum() - volumes)
    side_mask = np.zeros(len(degrees), bool)
    side_mask[order[: 1 + np.argmin(conductances)]] = True
    return side_mask


def _is_sparse_cut(link_graph: sparse.csr_array, tested_graph: sparse.csr_array, side_mask: np.ndarray) -> bool:
    """Return whether the link density across the cut `side_mask` is far below the density within either side.

    The density is relative to the pairs in `tested_graph`, so a cut that only lacks data is not sparse.
    """

    def compute_density(row_mask: np.ndarray, column_mask: np.ndarray) -> float:
        return (link_graph[row_mask][:, column_mask].nnz + 1) / (tested_graph[row_mask][:, column_mask].nnz + 2)

    internal_density = min(compute_density(side_mask, side_mask), compute_density(~side_mask, ~side_mask))
    return compute_density(side_mask, ~side_mask) < MAX_CUT_DENSITY_RATIO * internal_density


def _assign_members(count_graph: sparse.csr_array, cores: list[np.ndarray], frequencies: np.ndarray) -> np.ndarray:
    """Return each state's index into `cores`, or -1. `count_graph` has the number of transitions on each link.

    A member has about the frequency of the core's states, and about their weighted degree into the core.
    """
    labels = np.full(len(frequencies), -1)
    max_degrees = np.zeros(len(frequencies))
    for label, core in enumerate(cores):
        core_links = count_graph[core]
        neighbors, inverse = np.unique(core_links.indices, return_inverse=True)
        degrees = np.bincount(inverse, core_links.data)
        neighbor_frequencies = frequencies[neighbors]
        weights = degrees**2 * np.isin(neighbors, core)
        mean_frequency = np.average(neighbor_frequencies, weights=weights)
        mean_degree = np.average(degrees, weights=weights)
        # A state that is also frequent elsewhere, such as in the background, needs a proportionally higher degree.
        min_degrees = mean_degree * np.maximum(
            MIN_MEMBER_DEGREE_RATIO, MIN_MEMBER_FREQUENCY_RATIO * neighbor_frequencies / mean_frequency
        )
        is_member = neighbor_frequencies >= MIN_MEMBER_FREQUENCY_RATIO * mean_frequency
        is_member &= degrees + MEMBER_DEGREE_TOLERANCE * np.sqrt(mean_degree) >= min_degrees
        is_member &= degrees > max_degrees[neighbors]
        labels[neighbors[is_member]] = label
        max_degrees[neighbors[is_member]] = degrees[is_member]
    return labels


def _score_closed_groups(
    pairs: PairStatistics, link_scores: np.ndarray, labels: np.ndarray, frequencies: np.ndarray
) -> Iterator[DiscoveredObject]:
    """Yield the evidence for each group in `labels` (states,) that has a link and reaches MIN_CLOSURE."""
    state_count = len(frequencies)
    source_labels = labels[pairs.state]
    internal_rows = np.flatnonzero((source_labels == labels[pairs.next_state]) & (source_labels >= 0))
    internal_repeats = np.bincount(pairs.state[internal_rows], pairs.repeat_count[internal_rows], state_count)
    closure = internal_repeats / np.maximum(np.bincount(pairs.state, pairs.repeat_count, state_count), 1)
    internal_labels = source_labels[internal_rows]
    for label in np.flatnonzero(np.bincount(labels + 1)[1:] >= MIN_GROUP_SIZE):
        states = np.flatnonzero(labels == label)
        rows = internal_rows[internal_labels == label]
        if link_scores[rows].any() and np.median(closure[states]) >= MIN_CLOSURE:
            selection_cost = -np.log(frequencies[states] / frequencies.sum()).sum() - gammaln(len(states) + 1)
            yield compute_evidence(states, pairs.select_rows(rows), link_scores[rows], selection_cost)
