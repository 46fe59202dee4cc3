"""The stored episodes of a source, divided into training and held-out steps, and loaded one chunk at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from sensorimotor.datasets import schema_alignment
from sensorimotor.datasets.episode_batch import MISSING_DISCRETE_ACTION, EpisodeBatch, compute_presence_mask
from sensorimotor.store.stage import StageOutput
from sensorimotor.store.steps import read_spec
from sensorimotor_actors.episodes import Spec, decode_sense, to_numpy, to_table

CHUNK_BYTES = 400_000_000
"""The size of a chunk, which is a group of whole shards that is held in memory at once."""
ROW_OVERHEAD_BYTES = 128
"""The memory that a step takes besides its observations: its actions, its indices and its encoding."""
SAMPLED_SPAN_STEPS = 200
KEY_COLUMNS = ("episode", "step", "time", "source_file", "source_row")
REFERENCE_SPEC_KEY = "like"
"""The entry of a `split` stage's manifest that holds the spec of the model from which training starts."""

Subset = Literal["training", "held out", "all"]


@dataclass(frozen=True)
class EpisodeDataset:
    """A reader of an `episodes` stage. It holds no steps, so it can be sent to a worker.

    Attributes:
        episodes: the output of the `episodes` stage.
        index: a row for each episode, with its `episode` number, `shard`, `steps` and `training_steps`. The first
            `training_steps` steps of an episode are for training, and the rest are held out.
        reference_spec: the spec of a trained model. If given, loaded columns are put in that model's order.
        cameras: the output of a `cameras` stage. If given, loaded batches have its scores as `camera_surprise`.
    """

    episodes: StageOutput
    index: pa.Table
    reference_spec: Spec | None = None
    cameras: StageOutput | None = None

    @classmethod
    def from_split(cls, episodes: StageOutput, split: StageOutput) -> EpisodeDataset:
        """Return the dataset of `episodes`, partitioned by the output of the `split` stage."""
        stored_spec = split.info.get(REFERENCE_SPEC_KEY)
        reference_spec = Spec.model_validate(stored_spec) if stored_spec else None
        return cls(episodes, split.read_table("episodes"), reference_spec)

    @cached_property
    def spec(self) -> Spec:
        """The spec of the batches that this dataset loads."""
        return self.reference_spec or self._stored_spec

    @cached_property
    def _stored_spec(self) -> Spec:
        return read_spec(self.episodes)

    def get_index_column(self, name: str) -> np.ndarray:
        """Return the column `name` of `index`, with a value for each episode."""
        return to_numpy(self.index[name])[:, 0]

    def list_chunks(self, subset: Subset, chunk_bytes: int | None = None, min_steps: int = 1) -> list[list[int]]:
        """Return the shard numbers of each chunk. Shards are interleaved, so each chunk samples the whole source.

        Only shards with an episode that has at least `min_steps` steps in `subset` are listed.
        """
        episode_shards = self.get_index_column("shard")
        shards = np.unique(episode_shards[self._count_episode_steps(subset) >= min_steps])
        step_count = self.get_index_column("steps")[np.isin(episode_shards, shards)].sum()
        observation_bytes = sum(
            math.prod(sense.shape) * (1 if sense.kind == "image" else 8) for sense in self.spec.senses
        )
        total_bytes = step_count * (ROW_OVERHEAD_BYTES + observation_bytes)
        chunk_count = min(len(shards), math.ceil(total_bytes / (chunk_bytes or CHUNK_BYTES)))
        return [shards[first_shard::chunk_count].tolist() for first_shard in range(chunk_count)]

    def count_steps(self, subset: Subset) -> int:
        """Return the number of steps in `subset`."""
        return int(self._count_episode_steps(subset).sum())

    def count_windows(self, shards: Sequence[int], window: int) -> int:
        """Return how many sequences of `window` consecutive training steps `shards` hold."""
        is_selected = np.isin(self.get_index_column("shard"), shards)
        window_counts = self._count_episode_steps("training")[is_selected] - window + 1
        return int(window_counts.clip(0).sum())

    def load_shards(self, shards: Sequence[int], subset: Subset, images: bool = True) -> EpisodeBatch:
        """Return every row of `shards`, with the spans of `subset`. Without `images`, cameras have shape (rows, 0)."""
        spec = self._stored_spec
        loaded_senses = [sense.name for sense in spec.senses if images or sense.kind != "image"]
        columns, null_masks = self._read_columns(shards, [*loaded_senses, "action", "action_label", "step"])
        row_count = len(columns["step"])

        observations = []
        presence_masks = []
        for sense in spec.senses:
            is_loaded = sense.name in loaded_senses
            values = decode_sense(columns[sense.name], sense) if is_loaded else np.zeros((row_count, 0))
            observations.append(values)
            is_null = null_masks.get(sense.name, np.False_)
            presence_masks.append(compute_presence_mask(spec, sense, values) & ~is_null)

        actions = columns.get("action", np.zeros((row_count, 0), np.float32))
        labels = columns.get("action_label", actions)
        if spec.action.kind == "named":
            actions = _convert_to_action_indices(actions)
            labels = _convert_to_action_indices(labels)

        spans = self._get_spans(shards, subset)
        batch = EpisodeBatch(observations, np.column_stack(presence_masks), actions, labels, spans)
        if self.reference_spec is not None:
            batch = schema_alignment.align_schemas(spec, self.reference_spec).apply(batch)
        if self.cameras is not None:
            batch = replace(batch, camera_surprise=self._read_camera_surprise(self.cameras, shards, row_count))
        return batch

    def get_episode_spans(self, shards: Sequence[int]) -> dict[tuple[int, int], int]:
        """Return the number of each episode of `shards`, by its first row and one past its last in `load_shards`."""
        episode_numbers = self.get_index_column("episode")[np.isin(self.get_index_column("shard"), shards)]
        spans = map(tuple, self._get_spans(shards, "all").tolist())
        return dict(zip(spans, episode_numbers.tolist(), strict=True))

    def load_keys(self, shard: int) -> pa.Table:
        """Return those of `KEY_COLUMNS` that `shard` has. They identify the origin of each row."""
        return self.episodes.directory.read_table(self.episodes.list_files("steps")[shard], KEY_COLUMNS)

    def iterate_chunks(self, subset: Subset, images: bool = True) -> Iterator[EpisodeBatch]:
        """Yield each chunk that has steps in `subset`, with the spans of that subset."""
        for shards in self.list_chunks(subset):
            yield self.load_shards(shards, subset, images)

    def load_sample(self, subset: Subset, step_count: int, images: bool = True) -> EpisodeBatch:
        """Return all of `subset` or, if it has over `step_count` steps, about that many in evenly spaced spans."""
        fraction = step_count / self.count_steps(subset)
        chunks = self.iterate_chunks(subset, images)
        return EpisodeBatch.concatenate([chunk.select_spans(sample_spans(chunk.spans, fraction)) for chunk in chunks])

    def _read_camera_surprise(self, cameras: StageOutput, shards: Sequence[int], row_count: int) -> np.ndarray:
        """Return the (`row_count`, senses) surprise that the stage `cameras` has for the rows of `shards`, or NaN."""
        first_rows = {episode: span[0] for span, episode in self.get_episode_spans(shards).items()}
        sense_indices = {sense.name: index for index, sense in enumerate(self.spec.senses)}
        surprise = np.full((row_count, len(sense_indices)), np.nan, np.float32)
        for file in cameras.list_files("camera_scores"):
            table = cameras.directory.read_table(file, ["episode", "step", "camera", "surprise"])
            for row in table.filter(np.isin(table["episode"], list(first_rows))).to_pylist():
                surprise[first_rows[row["episode"]] + row["step"], sense_indices[row["camera"]]] = row["surprise"]
        return surprise

    def _count_episode_steps(self, subset: Subset) -> np.ndarray:
        """Return how many steps each episode has in `subset`."""
        step_counts = self.get_index_column("steps")
        training_counts = self.get_index_column("training_steps")
        return {"training": training_counts, "held out": step_counts - training_counts, "all": step_counts}[subset]

    def _get_spans(self, shards: Sequence[int], subset: Subset) -> np.ndarray:
        """Return the (spans, 2) row ranges of `subset` among the concatenated rows of `shards`."""
        is_selected = np.isin(self.get_index_column("shard"), shards)
        step_counts = self.get_index_column("steps")[is_selected]
        stops = np.cumsum(step_counts)
        starts = stops - step_counts
        boundaries = starts + self.get_index_column("training_steps")[is_selected]
        bounds = {"training": [starts, boundaries], "held out": [boundaries, stops], "all": [starts, stops]}
        spans = np.column_stack(bounds[subset])
        return spans[spans[:, 1] > spans[:, 0]]

    def _read_columns(
        self, shards: Sequence[int], names: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return those of the columns `names` that exist, as (rows, width) arrays, and their (rows,) null masks.

        Files are copied into the arrays one at a time, so that the data is never in memory twice.
        """
        shard_files = self.episodes.list_files("steps")
        files = [shard_files[shard] for shard in shards]
        row_count = sum(file.row_count or 0 for file in files)
        columns: dict[str, np.ndarray] = {}
        null_masks: dict[str, np.ndarray] = {}
        first_row = 0
        for file in files:
            table = self.episodes.directory.read_table(file, names)
            rows = slice(first_row, first_row + len(table))
            for name in table.column_names:
                values = to_numpy(table[name])
                column = columns[name] if name in columns else np.empty((row_count, values.shape[1]), values.dtype)
                # An integer column is read as floats from a shard in which it has nulls.
                column = column.astype(np.promote_types(column.dtype, values.dtype), copy=False)
                column[rows] = values
                if table[name].null_count:
                    is_null = table[name].is_null().to_numpy()
                    null_masks.setdefault(name, np.zeros(row_count, bool))[rows] = is_null
                    column[rows][is_null] = 0 if values.dtype == np.uint8 else np.nan
                columns[name] = column
            first_row += len(table)
        return columns, null_masks


def _convert_to_action_indices(column: np.ndarray) -> np.ndarray:
    """Return a stored (rows, 1) column of discrete actions, in which NaN is missing, as (rows,) indices."""
    return np.nan_to_num(column[:, 0], nan=MISSING_DISCRETE_ACTION).astype(np.int64)


def sample_spans(spans: np.ndarray, fraction: float, max_steps: int = SAMPLED_SPAN_STEPS) -> np.ndarray:
    """Return evenly spaced parts of `spans`, each of at most `max_steps` rows, that cover about `fraction` of them."""
    if fraction >= 1:
        return spans
    candidates = np.array(
        [(row, min(row + max_steps, stop)) for start, stop in spans for row in range(start, stop, max_steps)]
    )
    sample_size = math.ceil(fraction * len(candidates))
    midpoints = (np.arange(sample_size) + 0.5) * len(candidates) / sample_size
    return candidates[midpoints.astype(int)]


def index_episodes(episodes: StageOutput) -> pa.Table:
    """Return the `index` of an `EpisodeDataset` of `episodes` in which every step is a training step."""
    tables = []
    for shard, file in enumerate(episodes.list_files("steps")):
        episode_column = episodes.directory.read_table(file, ["episode"])["episode"]
        episode_numbers, step_counts = np.unique(to_numpy(episode_column), return_counts=True)
        columns = {
            "episode": episode_numbers,
            "shard": np.full(len(episode_numbers), shard),
            "steps": step_counts,
            "training_steps": step_counts,
        }
        tables.append(to_table(columns))
    return pa.concat_tables(tables)
