"""How the review page divides its capacity, and how it names episodes."""

import json

import numpy as np

from sensorimotor.methods.monitor.scoring.review_sampling import allocate_points, select_steps
from sensorimotor.report.review_encoding import EntryStore
from sensorimotor.report.review_episodes import create_episode_labels


def test_points_favour_the_first_episodes_and_short_ones_keep_every_step():
    step_counts = np.array([*[1_000] * 999, 7])
    point_counts = allocate_points(step_counts, 120_000)
    assert 119_000 <= point_counts.sum() <= 120_000
    assert point_counts[[0, -1]].tolist() == [1_000, 7]
    assert point_counts[-2] >= 60
    assert (np.diff(point_counts) <= 0).all()


def test_selected_steps_are_nested_cover_the_episode_and_are_densest_at_an_onset():
    surprise = np.random.default_rng(0).exponential(size=10_001)
    few_steps, many_steps = (select_steps(surprise, np.array([4_000]), count) for count in (200, 400))
    assert {0, 4_000, 10_000, surprise.argmax()} <= set(few_steps) <= set(many_steps)
    assert np.diff(few_steps).max() < 300
    assert np.count_nonzero(abs(few_steps - 4_000) < 50) > 5 * np.count_nonzero(abs(few_steps - 9_000) < 50)


def test_entry_store_shares_equal_values_and_refuses_what_does_not_fit():
    store = EntryStore(1_000)
    values = ["a" * 500, "a" * 500, "b" * 500, "</script>"]
    assert [store.add_entry(value) for value in values] == [0, 0, None, 1]
    assert json.loads(store.to_json()) == ["a" * 500, "</script>"]
    assert "<" not in store.to_json()


def test_episode_labels_are_distinct():
    names_and_files = [("x", "a"), ("y", "a"), ("y", "b"), (None, "c"), (None, "d"), (None, "d")]
    rows = [{"episode": index, "name": name, "source_file": file} for index, (name, file) in enumerate(names_and_files)]
    expected = ["x", "y in a", "y in b", "c", "d, episode 4", "d, episode 5"]
    assert list(create_episode_labels(rows).values()) == expected
