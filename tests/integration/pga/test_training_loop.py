"""The training loop on stored shards: chunks and checkpoints."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from support import run_in_process

from sensorimotor.datasets.archive import serialize_archive
from sensorimotor.datasets.episode_dataset import ROW_OVERHEAD_BYTES, EpisodeDataset
from sensorimotor.methods.pga import training_loop
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.methods.pga.training import chunk_scheduling
from sensorimotor.methods.pga.training.chunk_scheduling import ChunkScheduler
from sensorimotor.methods.pga.training.learner import Learner
from sensorimotor.store.engine import TrainingContext
from sensorimotor.store.files import StoragePath

SETTINGS = ModelSettings(updates=8, batch=4, hidden=8, window=4)


@pytest.fixture(scope="module")
def stage_outputs(tmp_path_factory):
    """The `episodes` and `split` outputs of four shards."""
    source = {"kind": "gymnasium", "id": "Pendulum-v1", "steps": 4000, "shard_steps": 1000}
    method = {"kind": "pga", "updates": 1, "batch": 4, "hidden": 8, "concepts": 2}
    run = run_in_process({"source": source, "method": method}, {}, tmp_path_factory.mktemp("pendulum"))
    return [run.stored.load_stage_output(0, name) for name in ("episodes", "split")]


def fit_weights(directory, stage_outputs):
    """Train a PGA in `directory`, and return the name of its weights file, which contains its checksum."""
    training_loop.fit_pga(
        directory, *stage_outputs, SETTINGS, 0, None, TrainingContext(0, 1, "cpu", report=lambda _: None)
    )
    return directory.list_data_files()["weights"].name


def test_each_micro_batch_loads_only_its_chunk(stage_outputs, monkeypatch):
    dataset = EpisodeDataset.from_split(*stage_outputs)
    settings = ModelSettings(updates=10, window=4, micro_batches=2)
    get_sampler = ChunkScheduler(dataset, settings).get_sampler
    assert get_sampler(0, 0) is get_sampler(0, 1) is get_sampler(9, 0)
    monkeypatch.setattr(chunk_scheduling, "CHUNK_BYTES", 4000 * (ROW_OVERHEAD_BYTES + 3 * 8))
    get_sampler = ChunkScheduler(dataset, settings).get_sampler
    first_sampler, second_sampler = (get_sampler(0, micro_batch) for micro_batch in (0, 1))
    assert first_sampler.start_rows[-1] == second_sampler.start_rows[-1] == 2000 - settings.window
    first_labels, second_labels = (
        sampler.sample_windows(np.array([0]), 1, np.random.default_rng(0)).labels
        for sampler in (first_sampler, second_sampler)
    )
    assert (first_labels != second_labels).any()
    assert get_sampler(9, 1) is get_sampler(0, 1)


@pytest.mark.parametrize(("resident_bytes", "is_resident"), [(0, False), (10_000, True)])
def test_chunks_stay_loaded_within_the_memory_limit(stage_outputs, monkeypatch, resident_bytes, is_resident):
    monkeypatch.setattr(chunk_scheduling, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(chunk_scheduling, "get_resident_bytes", lambda device: resident_bytes)
    scheduler = ChunkScheduler(EpisodeDataset.from_split(*stage_outputs), ModelSettings(updates=1600, window=4))
    with mock.patch.object(EpisodeDataset, "load_shards", autospec=True, side_effect=EpisodeDataset.load_shards) as spy:
        for update in range(0, 1600, 100):
            scheduler.get_sampler(update, 0)
    load_counts = Counter(tuple(call.args[1]) for call in spy.call_args_list)
    assert (load_counts[0,] == 1) == is_resident
    assert load_counts[1,] > 1


def test_training_visits_every_chunk(stage_outputs, tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_scheduling, "CHUNK_BYTES", 10_000)
    with mock.patch.object(EpisodeDataset, "load_shards", autospec=True, side_effect=EpisodeDataset.load_shards) as spy:
        fit_weights(StoragePath(str(tmp_path)), stage_outputs)
    assert {tuple(call.args[1]) for call in spy.call_args_list} == {(0,), (1,), (2,), (3,)}


def test_training_resumes_from_its_checkpoint_and_ignores_one_of_release_0_5(stage_outputs, tmp_path, monkeypatch):
    monkeypatch.setattr(training_loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    directory = StoragePath(str(tmp_path))
    old_checkpoint = {"model": {}, "optimisers": [], "history": [], "schedule": {}}
    directory.write_data_file("checkpoint-000000005", "pt", serialize_archive(old_checkpoint))
    expected_name = fit_weights(directory, stage_outputs)
    directory.delete_file(expected_name)
    monkeypatch.setattr(Learner, "run_update", mock.Mock(side_effect=AssertionError("the checkpoint was not used")))
    assert fit_weights(directory, stage_outputs) == expected_name
