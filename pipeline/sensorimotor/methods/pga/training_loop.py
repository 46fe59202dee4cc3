"""The training loop that each worker runs. It reads the store, writes checkpoints to it, and reports progress."""

import time

import numpy as np
import pyarrow as pa

from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.datasets.splitting import read_statistics
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga import serialization
from sensorimotor.methods.pga.baselines.behavior_cloning import BehaviorCloningPolicy
from sensorimotor.methods.pga.devices import check_device
from sensorimotor.methods.pga.metrics.validation import Validator
from sensorimotor.methods.pga.model.network import Network, create_network
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.methods.pga.training.chunk_scheduling import ChunkScheduler
from sensorimotor.methods.pga.training.distributed import ProcessGroup
from sensorimotor.methods.pga.training.learner import Learner
from sensorimotor.store.engine import TrainingContext
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.progress import TaskStatus
from sensorimotor.store.stage import StageOutput
from sensorimotor.store.user_code import UserCode

CHECKPOINT_PREFIX = "checkpoint-v2-"
"""Raise the version whenever `Learner.state_dict` changes. A checkpoint of another version is ignored."""
CHECKPOINT_INTERVAL_SECONDS = 5
REPORT_INTERVAL_UPDATES = 50


def fit_pga(
    output_directory: StoragePath,
    episodes: StageOutput,
    split: StageOutput,
    settings: ModelSettings,
    seed: int,
    start: StageOutput | None,
    context: TrainingContext,
    encoder_code: UserCode | None = None,
) -> None:
    """Train a PGA as the worker in `context`. Rank 0 writes the `weights` file and the `training` table.

    `start` is the stage whose `model` file provides the initial weights, if there is one.
    """
    dataset = EpisodeDataset.from_split(episodes, split)
    network = create_network(Pga, dataset.spec, read_statistics(split), settings, seed, encoder_code)
    if start:
        serialization.load_weights(network, serialization.read_saved_network(start.read_bytes("model")))
    loss_history = _train_network(output_directory, network, dataset, seed, context)
    if context.rank == 0:
        columns = {"update": np.arange(1, len(loss_history) + 1)}
        columns.update(zip(Pga.LOSS_NAMES, np.array(loss_history).T, strict=True))
        output_directory.write_table("training", pa.table(columns))


def fit_behavior_cloning(
    output_directory: StoragePath,
    episodes: StageOutput,
    split: StageOutput,
    settings: ModelSettings,
    seed: int,
    encoder_code: UserCode | None = None,
    device: str = "cpu",
) -> None:
    """Train the behavior cloning baseline on `device` and write its `weights` file, unless that file exists."""
    if "weights" in output_directory.list_data_files():
        return
    dataset = EpisodeDataset.from_split(episodes, split)
    network = create_network(BehaviorCloningPolicy, dataset.spec, read_statistics(split), settings, seed, encoder_code)
    _train_network(output_directory, network, dataset, seed, TrainingContext(0, 1, device, report=lambda _: None))


@use_single_thread()
def _train_network(
    output_directory: StoragePath, network: Network, dataset: EpisodeDataset, seed: int, context: TrainingContext
) -> list[list[float]]:
    """Train `network` from the latest checkpoint, write its weights, and return the loss terms of every update."""
    check_device(context.device)
    learner = Learner(network, seed, ProcessGroup(context.rank, context.world_size, context.device))
    chunk_scheduler = ChunkScheduler(dataset, network.settings, context.device)
    is_main_rank = context.rank == 0
    validator = None
    if context.validation and isinstance(network, Pga):
        validator = Validator(network, dataset, context.validation)
    checkpoint = _resume_from_checkpoint(output_directory, learner)
    checkpoint_time = time.monotonic()
    while learner.update_count < learner.schedule.total_updates:
        learner.run_update(chunk_scheduler.get_sampler)
        if validator:
            validator.report_if_at_rung(learner.update_count)
        if is_main_rank and time.monotonic() - checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS:
            checkpoint = _replace_checkpoint(output_directory, learner, checkpoint)
            checkpoint_time = time.monotonic()
        is_last_update = learner.update_count == learner.schedule.total_updates
        if is_last_update or learner.update_count % REPORT_INTERVAL_UPDATES == 0:
            context.report(_get_status(learner))
    if is_main_rank:
        output_directory.write_data_file("weights", "pt", serialization.serialize_network(network.cpu(), {}))
    return learner.loss_history


def _resume_from_checkpoint(output_directory: StoragePath, learner: Learner) -> DataFile | None:
    """Load the latest checkpoint, if there is one, into every rank's `learner`. Rank 0 gets its file as the result.

    Only rank 0 selects the checkpoint, because another job may write a newer one while the ranks are looking.
    """
    checkpoint = None
    if learner.process_group.rank == 0:
        files = output_directory.list_data_files()
        stems = [stem for stem in files if stem.startswith(CHECKPOINT_PREFIX)]
        checkpoint = files[max(stems)] if stems else None
    data = output_directory.read_data_file(checkpoint).to_pybytes() if checkpoint else b""
    data = learner.process_group.broadcast_bytes(data)
    if data:
        learner.load_state_dict(deserialize_archive(data))
    return checkpoint


def _replace_checkpoint(output_directory: StoragePath, learner: Learner, previous: DataFile | None) -> DataFile:
    """Write a checkpoint of `learner`, delete the `previous` one, and return the new file."""
    stem = f"{CHECKPOINT_PREFIX}{learner.update_count:09d}"
    checkpoint = output_directory.write_data_file(stem, "pt", serialize_archive(learner.state_dict()))
    if previous:
        output_directory.delete_file(previous.name)
    return checkpoint


def _get_status(learner: Learner) -> TaskStatus:
    """Return the progress of `learner`, with its mean losses over the last REPORT_INTERVAL_UPDATES updates."""
    losses = np.mean(learner.loss_history[-REPORT_INTERVAL_UPDATES:], axis=0).tolist()
    loss_by_name = dict(zip(learner.network.LOSS_NAMES, losses, strict=True))
    return TaskStatus(learner.update_count, learner.schedule.total_updates, {"loss": sum(losses), **loss_by_name})
