"""Caching the scores of each log in the store, so that a directory with one new log scores only that log."""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np
import xxhash

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.monitor.results import Alarm, ScoredEpisode, ScoringModel
from sensorimotor.methods.monitor.step_scorer import EpisodeResult
from sensorimotor.store.files import CorruptFileError, DataFile, StoragePath

METADATA_KEY = "metadata"


@dataclass(frozen=True)
class ScoreCache:
    """The scores of one model, in `directory`. Each file holds one log's episodes, and is named by their content."""

    directory: StoragePath

    def score_episodes(
        self, model: ScoringModel, batch: EpisodeBatch, source_files: Sequence[str], cached_files: dict[str, DataFile]
    ) -> list[ScoredEpisode]:
        """Return the result of each span of `batch`, whose logs are `source_files`, and cache the new ones.

        `cached_files` is the listing of the directory, by stem.
        """
        log_starts = [index for index, name in enumerate(source_files) if not index or name != source_files[index - 1]]
        log_spans = [batch.spans[start:stop] for start, stop in pairwise([*log_starts, len(source_files)])]
        keys = [hash_steps(batch, spans) for spans in log_spans]
        episodes_by_key = {key: self._read_episodes(cached_files[key]) for key in keys if key in cached_files}
        pending_spans = {key: spans for key, spans in zip(keys, log_spans, strict=True) if not episodes_by_key.get(key)}
        if pending_spans:
            new_episodes = iter(model.score_episodes(batch.select_spans(np.concatenate(list(pending_spans.values())))))
            for key, spans in pending_spans.items():
                episodes_by_key[key] = [next(new_episodes) for _ in spans]
                self.directory.write_data_file(key, "npz", _serialize_episodes(episodes_by_key[key]))
        return [episode for key in keys for episode in episodes_by_key[key]]

    def _read_episodes(self, file: DataFile) -> list[ScoredEpisode]:
        """Return the episodes in `file`, or none if it is damaged or was deleted since the listing."""
        try:
            return _deserialize_episodes(self.directory.read_data_file(file).to_pybytes())
        except CorruptFileError:
            return []


def hash_steps(batch: EpisodeBatch, spans: np.ndarray) -> str:
    """Return a hash of everything that a model reads from `spans`, which are adjacent in `batch`."""
    hasher = xxhash.xxh3_128((spans - spans[0, 0]).tobytes())
    rows = slice(spans[0, 0], spans[-1, 1])
    camera_scores = [] if batch.camera_surprise is None else [batch.camera_surprise]
    for values in (*batch.observations, batch.presence_mask, batch.actions, *camera_scores):
        # A column's stored type depends on the other logs in the directory.
        hasher.update((values[rows] if values.itemsize == 1 else values[rows].astype(float)).tobytes())
    return hasher.hexdigest()


def _serialize_episodes(episodes: Sequence[ScoredEpisode]) -> bytes:
    metadata = [
        {
            "step_count": len(episode.columns["surprise"]),
            "alarms": [asdict(alarm) for alarm in episode.alarms],
            "result": asdict(episode.result) if episode.result else None,
        }
        for episode in episodes
    ]
    arrays = {name: np.concatenate([episode.columns[name] for episode in episodes]) for name in episodes[0].columns}
    arrays[METADATA_KEY] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _deserialize_episodes(data: bytes) -> list[ScoredEpisode]:
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    episodes = []
    first_row = 0
    for stored in json.loads(arrays.pop(METADATA_KEY).tobytes()):
        rows = slice(first_row, first_row + stored["step_count"])
        columns = {name: values[rows] for name, values in arrays.items()}
        result = EpisodeResult(**stored["result"]) if stored["result"] else None
        episodes.append(ScoredEpisode(columns, [Alarm(**alarm) for alarm in stored["alarms"]], result))
        first_row = rows.stop
    return episodes
