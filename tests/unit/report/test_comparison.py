"""How metrics over seeds are formatted, and how the settings of a sweep are compared."""

from types import SimpleNamespace

import pytest

from sensorimotor.methods.pga.stages import PGA
from sensorimotor.report.comparison import MetricComparison, compare_groups
from sensorimotor.report.metric_tables import build_metric_rows
from sensorimotor.report.sections import index_metric_definitions
from sensorimotor.runs.metric_definitions import MetricDefinition
from sensorimotor.runs.view import Estimate, TrialGroup


def create_group(point, **values_by_metric):
    metrics = {name: Estimate.from_values(values) for name, values in values_by_metric.items()}
    return TrialGroup(point, [], metrics)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.25], "0.25"),
        ([1234, 1234], "1,234"),
        ([0, 0.496], "0.248 (mean of 0 and 0.496)"),
        ([1, 2, 3, 4, 5], "3 ± 2 (95% CI, 5 seeds)"),
    ],
)
def test_estimate_shows_few_seeds_and_labels_its_interval(values, expected):
    assert Estimate.from_values(values).format_value() == expected


@pytest.mark.parametrize(
    ("mode", "first_values", "second_values", "expected"),
    [
        ("min", [1, 1.1], [5, 5.1], "The best (lowest) is size 0, by more than the variation between seeds."),
        ("max", [1, 4], [2, 5], "The best (highest) is size 1, but its lead is within the variation between seeds."),
        ("max", [1], [2], "but one seed cannot show whether that is chance; sweep `seed` too."),
        (None, [1], [2], "loss is 1 with size 0; 2 with size 1."),
        ("max", [3], [3], "loss is 3 with every setting."),
    ],
)
def test_comparison_says_which_setting_is_best_and_how_surely(mode, first_values, second_values, expected):
    groups = [create_group({"method.size": 0}, loss=first_values), create_group({"method.size": 1}, loss=second_values)]
    assert MetricComparison(MetricDefinition("loss", "", mode), groups).describe_values().endswith(expected)


@pytest.mark.parametrize(("key", "expected"), [("method.gamma", "lead_steps"), ("method.hidden", "control_error")])
def test_sweep_leads_with_the_metric_that_its_setting_affects(key, expected):
    groups = [create_group({key: value}, control_error=[value], lead_steps=[value]) for value in (0.5, 0.9)]
    view = SimpleNamespace(run=SimpleNamespace(search=None), groups=groups, list_varied_settings=lambda: [key])
    assert compare_groups(view, [PGA.report_section])[0].definition.name == expected


def test_baselines_are_listed_beside_their_metric_and_unknown_metrics_alone():
    values = {"control_error": [1], "control_error_cnn": [2], "control_error_cnn:pan": [3], "my_ridge": [4]}
    rows = build_metric_rows(create_group({}, **values), index_metric_definitions([PGA.report_section]))
    assert [(row.name, row.value, row.baselines) for row in rows] == [
        ("control_error", "1", {"behaviour cloning": "2"}),
        ("control_error:pan", "", {"behaviour cloning": "3"}),
        ("my_ridge", "4", {}),
    ]
