"""The `Seeker` file format, and track extraction."""

import io
import zipfile

import numpy as np
import pytest
from support import PROJECT_ROOT

from sensorimotor import InputError, Seeker
from sensorimotor.methods.objects.frames.clips import STEP
from sensorimotor.methods.seeking.target_tracking import extract_tracks

RELEASE_DIRECTORY = PROJECT_ROOT / "tests/released/0.5.0"


@pytest.fixture(scope="module")
def seeker():
    return Seeker.load(RELEASE_DIRECTORY / "seeker.npz")


def replace_arrays(data, **replacements):
    """Return the npz archive `data` with `replacements` applied. A value of None removes that array."""
    arrays = dict(np.load(io.BytesIO(data))) | replacements
    buffer = io.BytesIO()
    np.savez(buffer, **{key: array for key, array in arrays.items() if array is not None})
    return buffer.getvalue()


def test_saved_file_follows_the_schema_and_round_trips(seeker, tmp_path):
    path = tmp_path / "seeker.npz"
    seeker.save(path)
    with np.load(path) as arrays:
        assert set(arrays) == {"format", "version", "discovery_model", "pga_weights", "near_heights"}
        assert (arrays["format"], arrays["version"]) == ("sensorimotor.seeker", 1)
    loaded_seeker = Seeker.load(path)
    assert loaded_seeker.pga_weights == seeker.pga_weights
    assert loaded_seeker.near_heights.tolist() == seeker.near_heights.tolist()
    assert loaded_seeker.found.n_objects_ == seeker.found.n_objects_


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:-20_000] + bytes(4096) + data[-20_000 + 4096 :], "damaged"),
        (lambda data: replace_arrays(data, near_heights=None), "near_heights is missing"),
        (lambda data: replace_arrays(data, version=2), "format version 2"),
        (lambda data: replace_arrays(data, pga_weights=np.array([{}])), "not a Seeker"),
    ],
    ids=["empty", "truncated", "zeroed", "incomplete", "newer", "pickled"],
)
def test_invalid_file_is_refused_with_its_path(seeker, corrupt, message, tmp_path):
    path = tmp_path / "invalid.npz"
    path.write_bytes(corrupt(seeker.to_bytes()))
    with pytest.raises(InputError, match=f"invalid.npz: .*{message}"):
        Seeker.load(path)


@pytest.mark.parametrize("name", ["bands-discovery.npz", "numeric-pga.pt"])
def test_other_model_is_refused(name):
    assert zipfile.is_zipfile(RELEASE_DIRECTORY / name)
    with pytest.raises(InputError, match="not a Seeker"):
        Seeker.load(RELEASE_DIRECTORY / name)


@pytest.mark.parametrize("kind", [-1, 99, 0.5, "red"])
def test_invalid_class_is_refused(seeker, kind):
    with pytest.raises(InputError, match="kind must be an integer from 0 to"):
        seeker.policy(kind)


def test_tracks_span_short_gaps_and_short_tracks_are_dropped():
    steps = [*range(5), *range(7, 12), *range(15, 24), *range(30, 40)]
    boxes = np.zeros((len(steps), 6), int)
    boxes[:, STEP] = steps
    tracks = dict(extract_tracks(boxes, np.ones((len(steps), 2))))
    assert {first_step: len(track) for first_step, track in tracks.items()} == {0: 12, 30: 10}
    assert np.flatnonzero(np.isnan(tracks[0][:, 0])).tolist() == [5, 6]
