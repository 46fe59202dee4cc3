"""The saved formats of vector and frame models, and the errors for invalid files."""

import json

import numpy as np
import pytest
from worlds import generate_game_frames

from sensorimotor import InputError, ObjectDiscovery
from sensorimotor.methods.objects.archive import decode_npz, encode_npz


@pytest.fixture(scope="module")
def vector_model():
    rng = np.random.default_rng(0)
    return ObjectDiscovery(n_states=8).fit(rng.normal(size=(2_000, 2)), rng.normal(size=2_000))


@pytest.fixture(scope="module")
def frame_model():
    return ObjectDiscovery().fit(generate_game_frames(200).frames)


@pytest.fixture(params=["vector_model", "frame_model"])
def model_bytes(request):
    return request.getfixturevalue(request.param).to_bytes()


def test_round_trip_preserves_every_entry(model_bytes):
    expected = decode_npz(model_bytes)
    actual = decode_npz(ObjectDiscovery.from_bytes(model_bytes).to_bytes())
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[key], expected[key]) for key in expected)


def test_damaged_file_is_rejected(model_bytes):
    midpoint = len(model_bytes) // 2
    with pytest.raises(InputError, match="damaged"):
        ObjectDiscovery.from_bytes(model_bytes[:midpoint])
    with pytest.raises(InputError, match="damaged"):
        ObjectDiscovery.from_bytes(model_bytes[:midpoint] + bytes(200) + model_bytes[midpoint + 200 :])


@pytest.mark.parametrize(
    "data",
    [b"", b"a,b\n1,2\n", encode_npz({"weights": np.ones(3)}), encode_npz({"frame_model": "[]"})],
    ids=["empty", "text", "foreign archive", "malformed header"],
)
def test_foreign_file_is_rejected(data):
    with pytest.raises(InputError, match=r"not an npz archive|not a valid object discovery model"):
        ObjectDiscovery.from_bytes(data)


def test_newer_format_is_rejected(model_bytes):
    arrays = decode_npz(model_bytes)
    header_key = "frame_model" if "frame_model" in arrays else "described"
    with pytest.raises(InputError, match="format version 99"):
        ObjectDiscovery.from_bytes(encode_npz(arrays | {header_key: json.dumps({"version": 99})}))


def test_vector_format_version_1_is_migrated(vector_model):
    arrays = decode_npz(vector_model.to_bytes())
    header = json.loads(str(arrays["described"]))
    del header["version"]
    old_arrays = {key: array for key, array in arrays.items() if not key.endswith(("background", "uses", "medians"))}
    model = ObjectDiscovery.from_bytes(encode_npz(old_arrays | {"described": json.dumps(header)}))
    assert model.columns_ == ["K-means", "K-means"]
    assert len(model.background_) == 0
    assert np.array_equal(model.predict_next([[0, 1]], [0.5])[0], vector_model.predict_next([[0, 1]], [0.5])[0])
