"""The transition tensor, the link test and the equations of Le Hir et al."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from sensorimotor.methods.objects.evidence import PairStatistics, compute_link_scores
from sensorimotor.methods.objects.vectors import paper
from sensorimotor.methods.objects.vectors.row_hashing import RowIndex, count_distinct_rows
from sensorimotor.methods.objects.vectors.tensor import KeyLayout, TensorCells

STEP_STRATEGY = st.tuples(st.sampled_from([0, 1, 2, 70_000]), st.integers(-1, 3), st.booleans())


@given(st.lists(STEP_STRATEGY, min_size=1, max_size=60))
def test_tensor_equals_a_counter_without_episode_boundaries_or_missing_actions(steps):
    states, actions, is_episode_start = map(np.array, zip(*steps, strict=True))
    expected = Counter(
        (states[step], actions[step], states[step + 1])
        for step in range(len(steps) - 1)
        if not is_episode_start[step + 1] and actions[step] >= 0
    )
    layout = KeyLayout(int(states.max()) + 1, 4)
    cells = layout.count_transitions([layout.encode_transitions(states, actions, np.cumsum(is_episode_start))])
    assert {tuple(cell): count for *cell, count in zip(*cells, strict=True)} == expected


def test_distinct_rows_equal_numpy_unique_after_the_hash_table_grows():
    rows = np.random.default_rng(0).integers(-200, 200, (60_000, 2))
    distinct_rows, counts = count_distinct_rows(rows)
    expected_rows, expected_counts = np.unique(rows, axis=0, return_counts=True)
    assert np.array_equal(distinct_rows, expected_rows)
    assert np.array_equal(counts, expected_counts)
    assert RowIndex(distinct_rows).find_rows(np.array([distinct_rows[7], [999, 0]])).tolist() == [7, -1]


def test_link_score_is_a_tight_bound_on_the_hypergeometric_tail():
    visit_count = 5000
    transition_count = 12
    modal_count = 5
    trial_count = 20
    fields = (0, 1, visit_count, transition_count, modal_count, trial_count, 0, 0)
    pairs = PairStatistics(*(np.array([value]) for value in fields))
    tail = hypergeom.sf(modal_count - 2, visit_count - 1, transition_count - 1, trial_count - 1)
    expected = tail * transition_count / modal_count
    assert expected <= np.exp(-compute_link_scores(pairs)[0]) <= 1.01 * expected


def test_paper_equations_match_a_worked_example():
    cells = TensorCells(*np.array([[0, 0, 1, 15], [0, 0, 2, 5], [0, 1, 1, 20], [1, 0, 0, 19]]).T)
    assert paper.compute_sensorimotor_weights(cells, 3, 20, 0.3).tolist() == [[0, 0.75 + 1, 0], [0, 0, 0], [0, 0, 0]]
    assert paper.compute_sensory_weights(cells, 3).tolist() == [[0, 35 / 40, 5 / 40], [1, 0, 0], [0, 0, 0]]
    assert paper.symmetrize_weights(np.array([[0, 2], [0, 1]])).tolist() == [[0, 1], [1, 1]]
    assert paper.compute_normalized_cut(np.array([[2.0, 1], [1, 3]]), np.array([0, 1])) == pytest.approx(1 / 3 + 1 / 4)
    assert paper.compute_cut_gaps(np.array([0, 1, 2, 6])).tolist() == [0, 3]


def test_cut_gap_selects_two_blocks_and_a_background():
    similarity = np.diag(np.random.default_rng(0).uniform(0.7, 0.75, 100))
    similarity[:12, :12] = 0.6
    similarity[12:22, 12:22] = 0.6
    clustering = paper.cluster_states(similarity, 0.01, 12, seed=0)
    assert len(clustering.densities) == 3
    assert np.bincount(clustering.labels)[-1] == 78
    assert clustering.classify_clusters(np.ones(100)) == ([0, 1], [])
    _, background_clusters = clustering.classify_clusters(np.where(np.arange(100) < 12, 100, 1))
    assert len(background_clusters) == 1


def test_identity_similarity_has_no_dense_cluster():
    assert paper.cluster_states(np.eye(100), 0.01, 12, seed=0).classify_clusters(np.ones(100)) == ([], [])
