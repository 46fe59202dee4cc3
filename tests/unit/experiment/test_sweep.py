"""Expanding a sweep into its points."""

import pytest

from sensorimotor import InputError
from sensorimotor.experiment import loading, sweep


def list_values(preset, overrides):
    """Return the swept values of each point as a tuple."""
    return [tuple(point.values.values()) for point in sweep.expand_sweep(*loading.load_experiment(preset, overrides))]


def test_lists_form_a_grid_without_duplicates():
    values = list_values("objects", {"sweep.source.steps": ["3e5", 1e6, 300_000], "sweep.seed": [0, 1]})
    assert values == [(300_000, 0), (300_000, 1), (1_000_000, 0), (1_000_000, 1)]


def test_an_override_fixes_a_swept_setting():
    points = sweep.expand_sweep(*loading.load_experiment("lehir-5b", {"seed": 7}))
    assert [point.experiment.seed for point in points] == [7, 7, 7]


@pytest.mark.parametrize(
    ("argument", "expected_values"),
    [("sweep.seed=0..4", [0, 1, 2, 3, 4]), ("sweep.seed=[0..1,7]", [0, 1, 7]), ("sweep.source.n_objects=3..3", [3])],
)
def test_an_integer_range_includes_both_bounds(argument, expected_values):
    values = list_values("objects", dict([loading.parse_override(argument)]))
    assert values == [(value,) for value in expected_values]


def test_a_range_in_a_list_of_column_selections_is_one_value():
    assert len(list_values("recording", {"source.path": "log.csv", "sweep.source.observation": ["0..4", "5..9"]})) == 2


@pytest.mark.parametrize(
    ("preset", "key", "bounds", "expected_values"),
    [
        ("objects", "source.n_objects", [1, 3], {1, 2, 3}),
        ("objects", "source.object_size", [4, 5], {(4, 4), (5, 5)}),
        ("pga", "method.concepts", [2, 4], {2, 3, 4}),
        ("pga", "source.things_seed", [0, 1], {0, 1}),
        ("pga", "source.camera_size", [17, 47], {24, 32, 40}),
    ],
    ids=str,
)
def test_samples_for_an_integer_setting_are_valid_integers_within_the_bounds(preset, key, bounds, expected_values):
    values = list_values(preset, {f"sweep.{key}": {"uniform": bounds, "samples": 30}})
    assert {tuple(value) if isinstance(value, list) else value for (value,) in values} == expected_values


def test_samples_are_rounded_when_the_section_is_swept_too():
    ranges = {"method": [{"kind": "objects-paper"}], "method.n_min": {"log_uniform": [2, 90], "samples": 3}}
    assert [type(value) for _, value in list_values("objects", {"sweep": ranges})] == [int] * 3


def test_more_samples_extend_the_earlier_ones():
    def sample_points(sample_count):
        ranges = {
            "source.p_env": {"log_uniform": ["1e-3", 1], "samples": sample_count},
            "source.n_objects": {"uniform": [1, 9]},
        }
        return list_values("objects", {"sweep": ranges})

    assert sample_points(40)[:5] == sample_points(5)
    assert 12 < sum(p_env < 0.03 for p_env, _ in sample_points(40)) < 28


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sweep.compute.workers": [1, 2]}, "cannot be swept"),
        ({"sweep.source.p_obj": [0.1, 7]}, "source.p_obj"),
        ({"sweep.source.p_obj": 0.1}, "needs a list"),
        ({"sweep.source.p_obj": {"log_uniform": [0, 1], "samples": 2}}, "not a valid range"),
        ({"sweep.source.p_obj": {"uniform": [0, 1]}}, "sample count"),
        ({"sweep.seed": "4..0"}, "is empty"),
        ({"sweep.seed": "0..99999999999"}, "limit of 10,000"),
        ({"sweep.seed": "0..199", "sweep.source.n_objects": "0..59"}, "limit of 10,000"),
    ],
    ids=str,
)
def test_an_invalid_sweep_is_explained(overrides, message):
    with pytest.raises(InputError, match=message):
        list_values("objects", overrides)
