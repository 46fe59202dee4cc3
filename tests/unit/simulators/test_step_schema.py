"""The step schema's stored keys, reserved names and bit packing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensorimotor import InputError
from sensorimotor_actors.episodes import Spec, get_sense_column_name, pack_bits, unpack_bits
from sensorimotor_actors.extras import require_extra

STORED_MIRROR = {"order": [1, 0], "sign": [1, -1]}
STORED_SENSE = {
    "name": "reward",
    "kind": "integer",
    "shape": [2],
    "components": ["a", "b"],
    "bits": 2,
    "categories": [[0, 3], [1, 2]],
    "is_scan": True,
    "mirror": STORED_MIRROR,
}
STORED_SPEC = {
    "senses": [STORED_SENSE],
    "action": {
        "kind": "continuous",
        "names": ["left", "right"],
        "low": [-1, -1],
        "high": [1, 1],
        "rest": [0, 0],
        "mirror": STORED_MIRROR,
    },
    "first_test_episode": 3,
    "rate": 10,
    "black_is_unseen": False,
}


def test_stored_spec_round_trips_with_defaults_for_optional_keys():
    expected_sense = STORED_SENSE | {"periods": [], "pixel_range": None, "stacked_frame_count": 1}
    assert Spec.model_validate(STORED_SPEC).model_dump(mode="json") == STORED_SPEC | {"senses": [expected_sense]}


@pytest.mark.parametrize("name", ["step", "Reward", "terminated", "truth_pose"])
def test_reserved_sense_name_is_prefixed_once(name):
    assert get_sense_column_name(name) == get_sense_column_name(f"sense_{name}") == f"sense_{name}"


@given(st.integers(1, 8), st.integers(1, 60), st.integers(0, 99))
def test_bit_packing_round_trips(bits, component_count, seed):
    values = np.random.default_rng(seed).integers(2**bits, size=(5, component_count))
    assert (unpack_bits(pack_bits(values, bits), component_count, bits) == values).all()


@pytest.mark.parametrize("module", ["missing_module", "missing_package.module"])
def test_missing_extra_error_gives_the_install_command(module):
    with pytest.raises(InputError, match=rf"reading needs {module}.*pip install 'sensorimotor\[example\]'"):
        require_extra(module, "example", "reading")
