"""The effects of a column's name: matching it to a model's column, and classifying it as a counter."""

import numpy as np
import pytest
from motor import create_spec

from sensorimotor.datasets.column_statistics import compute_column_statistics
from sensorimotor.datasets.schema_alignment import align_schemas
from sensorimotor.features.column_types import detect_column_types


def test_exact_name_is_preferred_to_one_that_differs_in_case():
    alignment = align_schemas(create_spec(("V", "v", "CURRENT")), create_spec(("v", "V", "current")))
    assert alignment.component_indices[0].tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("name", "is_counter"),
    [
        ("left_wheel_angle", True),
        ("joint_states/position/rear_wheel", True),
        ("steering_controller/odom/pose/position/x", True),
        ("steering_wheel_angle", False),
        ("joint_states/position/front_wheel_steer", False),
    ],
)
def test_steering_angle_is_not_a_counter(name, is_counter):
    values = np.sin(np.arange(300) / 10)[:, None]
    continuation_mask = np.arange(300) > 0
    statistics = compute_column_statistics(values, continuation_mask)
    column_types = detect_column_types(values, continuation_mask, [name], statistics)
    assert bool(column_types.counter_periods) == is_counter
