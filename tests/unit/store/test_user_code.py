"""Locating and importing a user's modules."""

import sys

import pytest

from sensorimotor import InputError
from sensorimotor.store.user_code import UserCode, find_user_modules
from sensorimotor_actors.errors import WorkerError


@pytest.fixture
def load_reference(tmp_path, monkeypatch):
    """A function that loads `module:name` from `tmp_path`, without leaving the module imported."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield lambda reference, code_hash="": UserCode(
        reference=reference, code_hash=code_hash, setting_name="method.kind", directory=str(tmp_path)
    ).load()
    for name in ("my_model", "my_layers"):
        sys.modules.pop(name, None)


def test_only_transitively_imported_local_modules_are_found(tmp_path):
    (tmp_path / "my_model.py").write_text("import numpy, sensorimotor\ndef fit():\n    from my_layers import dense")
    (tmp_path / "unrelated.py").touch()
    for directory_name in ("my_layers", "sensorimotor"):  # The second is a clone of the project, not the package.
        (tmp_path / directory_name).mkdir()
        (tmp_path / directory_name / "dense.py").touch()
    assert find_user_modules(["my_model:fit", "CartPole-v1"], tmp_path) == [
        tmp_path / "my_layers",
        tmp_path / "my_model.py",
    ]


def test_modules_are_imported_again_when_the_hash_changes(load_reference, tmp_path):
    (tmp_path / "my_model.py").write_text("from my_layers import WIDTH")
    (tmp_path / "my_layers.py").write_text("WIDTH = 8")
    assert load_reference("my_model:WIDTH", "first") == 8
    (tmp_path / "my_layers.py").write_text("WIDTH = 16")
    assert load_reference("my_model:WIDTH", "first") == 8
    assert load_reference("my_model:WIDTH", "second") == 16


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("my_model:Missing", "has no 'Missing'"),
        ("my_modle:Model", "cannot import my_modle"),
        ("code/my_model.py:Model", "must have the form module:name"),
        ("__main__:Model", "Move Model to a module"),
    ],
)
def test_an_invalid_reference_names_the_setting(reference, message, load_reference, tmp_path):
    (tmp_path / "my_model.py").touch()
    with pytest.raises(InputError, match=f"^method.kind: .*{message}"):
        load_reference(reference)


@pytest.mark.parametrize("statement", ["1 / 0", "raise SystemExit(2)"])
def test_an_import_error_has_only_the_users_frames(statement, load_reference, tmp_path):
    (tmp_path / "my_model.py").write_text(statement)
    with pytest.raises(WorkerError) as error_info:
        load_reference("my_model:Model")
    assert str(error_info.value).splitlines()[1] == f'  File "{tmp_path}/my_model.py", line 1, in <module>'
