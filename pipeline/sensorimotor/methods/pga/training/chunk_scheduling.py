"""Training on a dataset that does not fit in memory, by loading one chunk of shards at a time."""

import math

import numpy as np
import torch

from sensorimotor.datasets.episode_dataset import CHUNK_BYTES, EpisodeDataset
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.methods.pga.training.sampler import WindowSampler

MAX_UPDATES_PER_SLOT = 100
RESIDENT_MEMORY_FRACTION = 0.1
"""The fraction of a GPU's memory for chunks that are never released. Several trials may share that memory."""


class ChunkScheduler:
    """Assigns a chunk to each micro-batch, so that a worker holds only the chunks of its micro-batches in memory.

    The updates are divided into slots of equal length, and chunks get slots in proportion to their window counts. If
    there are enough updates, slots are short enough for the schedule to cover all chunks. On a GPU, the first
    chunks stay loaded, because loading one takes longer than a slot.
    """

    def __init__(self, dataset: EpisodeDataset, settings: ModelSettings, device: str = "cpu") -> None:
        self._dataset = dataset
        self._settings = settings
        self._device = device
        chunk_bytes = CHUNK_BYTES // settings.micro_batches
        self._resident_chunk_count = get_resident_bytes(device) // chunk_bytes
        self._chunks = dataset.list_chunks("training", chunk_bytes, settings.window)
        if not self._chunks:  # No episode is long enough, which the sampler reports.
            self._chunks = dataset.list_chunks("training", chunk_bytes)
        window_counts = [dataset.count_windows(chunk, settings.window) for chunk in self._chunks]
        updates_per_chunk = settings.updates * settings.micro_batches // len(self._chunks)
        self._updates_per_slot = int(np.clip(updates_per_chunk, 1, MAX_UPDATES_PER_SLOT))
        slot_count = math.ceil(settings.updates / self._updates_per_slot) * settings.micro_batches
        self._chunk_by_slot = apportion_slots(np.maximum(window_counts, 1), slot_count)
        self._chunk_by_micro_batch: dict[int, int] = {}
        self._sampler_by_chunk: dict[int, WindowSampler] = {}

    def get_sampler(self, update: int, micro_batch: int) -> WindowSampler:
        """Return the sampler for the given indices, after releasing unused chunks and loading its chunk if needed."""
        slot = update // self._updates_per_slot * self._settings.micro_batches + micro_batch
        chunk_index = self._chunk_by_slot[slot]
        self._chunk_by_micro_batch[micro_batch] = chunk_index
        for unused_index in self._sampler_by_chunk.keys() - self._chunk_by_micro_batch.values():
            if unused_index >= self._resident_chunk_count:
                del self._sampler_by_chunk[unused_index]
        if chunk_index not in self._sampler_by_chunk:
            episodes = self._dataset.load_shards(self._chunks[chunk_index], "training")
            sampler = WindowSampler(self._dataset.spec, episodes, self._settings, self._device)
            self._sampler_by_chunk[chunk_index] = sampler
        return self._sampler_by_chunk[chunk_index]


def get_resident_bytes(device: str) -> int:
    """Return the size of the chunks that may stay on `device` while no micro-batch uses them."""
    if not device.startswith("cuda"):
        return 0
    return int(RESIDENT_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory)


def apportion_slots(weights: np.ndarray, slot_count: int) -> list[int]:
    """Return an index into `weights` for each of `slot_count` slots, by the Sainte-Laguë method.

    In every prefix of the result, the indices occur approximately in proportion to `weights`.
    """
    assigned_counts = np.zeros(len(weights))
    indices = []
    for _ in range(slot_count):
        index = int((weights / (assigned_counts + 0.5)).argmax())
        indices.append(index)
        assigned_counts[index] += 1
    return indices
