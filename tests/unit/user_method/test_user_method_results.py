"""The validation of a user's FitResult, and the episodes and the model file of a user's method."""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sensorimotor import FitResult, InputError
from sensorimotor.methods.user.episodes import StoredEpisodes
from sensorimotor.methods.user.model_file import decode_model, encode_model
from sensorimotor.methods.user.results import convert_result
from sensorimotor.store.files import open_store
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Action, Sense, Spec, to_table


def test_metrics_and_each_type_of_table_are_converted():
    columns = {"error": np.array([0.5, 1.5])}
    result = FitResult(
        metrics={"loss": np.float32(2), "undefined": float("nan")},
        tables={"from_dict": columns, "from_pandas": pd.DataFrame(columns), "from_arrow": pa.table(columns)},
    )
    tables = convert_result(result)
    assert tables.pop("metrics").to_pylist() == [{"name": "loss", "value": 2}]
    assert [table.to_pydict() for table in tables.values()] == [{"error": [0.5, 1.5]}] * 3


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"loss": 1}, "must return a sensorimotor.FitResult, not dict"),
        (FitResult(metrics=[1]), "FitResult.metrics must be a dict"),
        (FitResult(metrics={"loss": [1, 2]}), r"metrics\['loss'\] must be one number"),
        (FitResult(tables={"../errors": {"x": [1]}}), "lower-case identifier"),
        (FitResult(tables={"steps": {"x": [1]}}), "rename 'steps'"),
        (FitResult(tables={"errors": {"x": [1], "y": [1, 2]}}), "equal length"),
        (FitResult(tables={"errors": {"x": np.zeros((2, 2))}}), "one-dimensional"),
        (FitResult(tables={"errors": {"Trial": [1]}}), "other than run and trial"),
    ],
)
def test_an_invalid_result_is_explained(result, message):
    with pytest.raises(InputError, match=message):
        convert_result(result)


def test_episodes_have_the_documented_arrays_and_no_ground_truth(tmp_path):
    steps = to_table(
        {"episode": np.array([3, 3, 4]), "position": np.arange(6.0).reshape(3, 2), "truth_mode": np.ones(3)}
    )
    steps = steps.append_column("action", pa.array([1, None, 0]))
    steps = steps.append_column("reward", pa.array([0.5, 1.0, 2.0]))
    directory = open_store(tmp_path)
    output = StageOutput(directory, [directory.write_table("steps-000000", steps)], {})
    spec = Spec(
        senses=(Sense(name="position", kind="float", shape=(2,)),),
        action=Action(kind="named", names=("left", "right")),
        first_test_episode=4,
    )
    training_episode, test_episode = StoredEpisodes(output, spec)
    assert {name: values.tolist() for name, values in training_episode.observations.items()} == {
        "position": [[0, 1], [2, 3]]
    }
    assert training_episode.actions.tolist() == [1, -1]
    assert training_episode.rewards.tolist() == [0.5, 1]
    assert training_episode.times is None
    assert [(episode.number, len(episode), episode.is_test) for episode in (training_episode, test_episode)] == [
        (3, 2, False),
        (4, 1, True),
    ]


def test_a_model_loads_with_its_own_code_and_leaves_the_imported_version(tmp_path, monkeypatch):
    source = b"class Model:\n    version = 1"
    (tmp_path / "versioned_model.py").write_bytes(source)
    monkeypatch.syspath_prepend(tmp_path)
    import versioned_model

    data = encode_model(versioned_model.Model(), {"versioned_model.py": source})
    versioned_model.Model.version = 2
    assert decode_model(data).version == 1
    assert sys.modules.pop("versioned_model") is versioned_model


def test_a_model_that_cannot_be_pickled_is_explained():
    with pytest.raises(InputError, match="cannot be pickled"):
        encode_model(lambda: None, {})
