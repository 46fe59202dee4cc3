"""The `states` and `counts` stages: the codebooks and the tensor T of Le Hir et al., §2.2.1, from stored steps."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from sensorimotor.methods.objects.archive import decode_npz, encode_npz
from sensorimotor.methods.objects.vectors import quantization
from sensorimotor.methods.objects.vectors.codebook import (
    Codebook,
    build_step_codebooks,
    decode_codebooks,
    encode_codebooks,
    finalize_codebooks,
)
from sensorimotor.methods.objects.vectors.quantization import Quantizer
from sensorimotor.methods.objects.vectors.tensor import KeyLayout, assign_state_partitions
from sensorimotor.store.engine import split_into_batches
from sensorimotor.store.files import DataFile, StoragePath, compute_digest
from sensorimotor.store.stage import StageContext, StageOutput, StageResult
from sensorimotor.store.steps import read_spec
from sensorimotor_actors.episodes import Sense, Spec, decode_sense, to_numpy, to_table

MAX_PACKED_COMPONENTS = 16
MAX_ROWS_PER_GROUP = 16_000_000
"""The number of steps that a worker holds in memory at once."""
MAX_GROUPS_PER_TASK = 16
"""Tasks are few and large, because Ray Data leaves a worker idle for up to 0.3 s between two tasks."""
ROWS_PER_PARTITION = 4_000_000
"""The number of transitions in one file of the tensor. It is constant, so the files do not depend on the workers."""


@dataclass(frozen=True)
class _ShardSteps:
    """The columns of one shard that discovery reads."""

    observations: np.ndarray  # (steps, columns); bit-packed if `is_counted_packed`
    actions: np.ndarray  # (steps, components), with NaN where an action is missing
    episodes: np.ndarray | None  # (steps,), or None if the shard is one episode


@dataclass(frozen=True)
class _ShuffleFile:
    """A scratch file of transition keys, grouped by the tensor's partition."""

    file: DataFile
    byte_offsets: list[int]
    checksums: list[str]

    def read_partition(self, scratch_directory: StoragePath, partition: int) -> pa.Buffer:
        start, stop = self.byte_offsets[partition : partition + 2]
        return scratch_directory.read_data_range(self.file, start, stop - start, self.checksums[partition])


def build_codebooks(
    context: StageContext, episodes: StageOutput, is_paper_method: bool, n_states: int, action_bins: int, seed: int
) -> StageResult:
    """Build the `states` stage: count distinct observations and actions in parallel, and merge the counts."""
    spec = read_spec(episodes)
    scratch_directory = context.scratch_directory
    quantizers = Quantizer(), Quantizer()
    if spec.action.kind == "continuous" or not is_counted_packed(spec):
        fit_quantizers = partial(_fit_quantizers, episodes, is_paper_method, n_states, action_bins, seed)
        quantizers = context.engine.call(fit_quantizers)
    count_symbols = partial(_count_symbols, episodes, scratch_directory, quantizers)
    partial_files = _map_groups(context, count_symbols, _group_shards(context, episodes))
    cluster_count = n_states if is_paper_method else None
    file, sizes = context.engine.call(
        partial(_merge_codebooks, context.output_directory, scratch_directory, spec, partial_files, cluster_count, seed)
    )
    return StageResult([file], sizes | {"spec": episodes.info["spec"]})


def build_counts(context: StageContext, episodes: StageOutput, states: StageOutput) -> StageResult:
    """Build the `counts` stage: shuffle each transition's key to its state's partition, then count each partition."""
    scratch_directory = context.scratch_directory
    layout = KeyLayout(states.info["states"], states.info["actions"])
    shard_groups = _group_shards(context, episodes)
    partition_count = math.ceil(_count_rows(episodes) / ROWS_PER_PARTITION)
    shuffle_keys = partial(_shuffle_keys, episodes, states, scratch_directory, layout, partition_count)
    shuffle_files = _map_groups(context, shuffle_keys, shard_groups)
    partitions = range(len(shuffle_files[0].checksums))
    partition_groups = split_into_batches(partitions, max(context.engine.worker_count, len(shard_groups)))
    count_partitions = partial(_count_partitions, context.output_directory, scratch_directory, layout, shuffle_files)
    file_groups = _map_groups(context, count_partitions, partition_groups)
    for shuffle_file in shuffle_files:
        scratch_directory.delete_file(shuffle_file.file.name)
    key_bytes = sum(shuffle_file.byte_offsets[-1] for shuffle_file in shuffle_files)
    transition_count = key_bytes // np.dtype(layout.dtype).itemsize
    return StageResult([file for files in file_groups for file in files], {"transitions": transition_count})


def get_vector_senses(spec: Spec) -> list[Sense]:
    """Return the senses of `spec` that are not images."""
    return [sense for sense in spec.senses if sense.kind != "image"]


def is_counted_packed(spec: Spec) -> bool:
    """Return whether observations are counted in their stored, bit-packed form.

    A wide observation is unpacked, because the receptive field can be a subset of its columns.
    """
    sense = get_vector_senses(spec)[0]
    return bool(sense.bits) and sense.shape[0] <= MAX_PACKED_COMPONENTS


def unpack_codebook(states: Codebook, spec: Spec) -> Codebook:
    """Return the codebook `states` of stored observations as a codebook of unpacked observations."""
    if not is_counted_packed(spec):
        return states
    return replace(states, symbols=decode_sense(states.symbols, get_vector_senses(spec)[0]))


def read_codebooks(data: bytes | pa.Buffer) -> tuple[Codebook, Codebook]:
    """Return the state and action codebooks in the contents `data` of a `codebooks` file."""
    return decode_codebooks(decode_npz(data))


def _write_codebooks(directory: StoragePath, states: Codebook, actions: Codebook) -> DataFile:
    return directory.write_data_file("codebooks", "npz", encode_npz(encode_codebooks(states, actions)))


def _count_rows(episodes: StageOutput) -> int:
    return sum(shard.row_count or 0 for shard in episodes.list_files("steps"))


def _group_shards(context: StageContext, episodes: StageOutput) -> list[Sequence[DataFile]]:
    """Split the shards of `episodes` into groups of about MAX_ROWS_PER_GROUP rows or fewer, equally many per worker."""
    worker_count = context.engine.worker_count
    groups_per_worker = math.ceil(_count_rows(episodes) / (MAX_ROWS_PER_GROUP * worker_count))
    return split_into_batches(episodes.list_files("steps"), groups_per_worker * worker_count)


def _map_groups[Group, Result](
    context: StageContext, function: Callable[[Group], Result], groups: Sequence[Group]
) -> list[Result]:
    """Return the result of `function` on each of `groups`, computed on the workers in a few large tasks."""
    worker_count = context.engine.worker_count
    tasks_per_worker = math.ceil(len(groups) / (MAX_GROUPS_PER_TASK * worker_count))
    tasks = split_into_batches(groups, tasks_per_worker * worker_count)
    task_results = context.engine.map(lambda task: [function(group) for group in task], tasks)
    return [result for results in context.task.gather_results(task_results, len(tasks)) for result in results]


def _read_shard(episodes: StageOutput, shard: DataFile) -> _ShardSteps:
    spec = read_spec(episodes)
    senses = get_vector_senses(spec)
    is_single_episode = episodes.info.get("episode_per_shard")
    column_names = [sense.name for sense in senses] + (["action"] if is_single_episode else ["action", "episode"])
    table = episodes.directory.read_table(shard, column_names)
    columns = [to_numpy(table[sense.name]) for sense in senses]
    if not is_counted_packed(spec):
        columns = list(map(decode_sense, columns, senses, strict=True))
    return _ShardSteps(
        observations=np.hstack(columns) if len(columns) > 1 else columns[0],
        actions=to_numpy(table["action"]),
        episodes=None if is_single_episode else to_numpy(table["episode"])[:, 0],
    )


def _fit_quantizers(
    episodes: StageOutput, is_paper_method: bool, n_states: int, action_bins: int, seed: int
) -> tuple[Quantizer, Quantizer]:
    """Return the observation and action quantizers, fitted to a sample of the rows of `episodes`."""
    spec = read_spec(episodes)
    sample_rows = quantization.select_sample_rows(_count_rows(episodes))
    observations = []
    actions = []
    start = 0
    for shard in episodes.list_files("steps"):
        stop = start + (shard.row_count or 0)
        rows = sample_rows[(sample_rows >= start) & (sample_rows < stop)] - start
        if len(rows):
            steps = _read_shard(episodes, shard)
            observations.append(steps.observations[rows])
            actions.append(steps.actions[rows])
        start = stop
    state_quantizer = Quantizer()
    if not is_counted_packed(spec):
        fit_quantizer = quantization.fit_paper_quantizer if is_paper_method else quantization.fit_observation_quantizer
        state_quantizer = fit_quantizer(np.concatenate(observations), n_states, seed)
    action_quantizer = Quantizer()
    if spec.action.kind != "named":
        action_quantizer = quantization.fit_action_quantizer(np.concatenate(actions), action_bins)
    return state_quantizer, action_quantizer


def _count_symbols(
    episodes: StageOutput,
    scratch_directory: StoragePath,
    quantizers: tuple[Quantizer, Quantizer],
    shards: Sequence[DataFile],
) -> DataFile:
    """Write the state and action codebooks of `shards` to `scratch_directory`."""
    codebook_pairs = []
    for shard in shards:
        steps = _read_shard(episodes, shard)
        codebook_pairs.append(build_step_codebooks(*quantizers, steps.observations, steps.actions))
    return _write_codebooks(scratch_directory, *_merge_codebook_pairs(codebook_pairs))


def _merge_codebook_pairs(codebook_pairs: Sequence[tuple[Codebook, Codebook]]) -> tuple[Codebook, Codebook]:
    state_codebooks, action_codebooks = zip(*codebook_pairs, strict=True)
    return Codebook.from_codebooks(state_codebooks), Codebook.from_codebooks(action_codebooks)


def _merge_codebooks(
    output_directory: StoragePath,
    scratch_directory: StoragePath,
    spec: Spec,
    partial_files: Sequence[DataFile],
    cluster_count: int | None,
    seed: int,
) -> tuple[DataFile, dict[str, int]]:
    """Write the union of the codebooks in `partial_files`, and return that file and the codebooks' sizes.

    With a `cluster_count`, observations that are not yet clustered get the paper's K-means states.
    """
    codebook_pairs = [read_codebooks(scratch_directory.read_data_file(file)) for file in partial_files]
    states, actions = finalize_codebooks(*_merge_codebook_pairs(codebook_pairs))
    if cluster_count and states.quantizer.centroids is None:
        points = unpack_codebook(states, spec).symbols.astype(float)
        _, labels = quantization.fit_k_means(points, states.counts, cluster_count, seed)
        states = replace(states, ids=labels)
    if spec.action.kind == "named":  # the tensor uses the same action ids as the steps
        actions = replace(actions, ids=actions.symbols[:, 0].astype(np.int32))
    return _write_codebooks(output_directory, states, actions), {"states": states.size, "actions": actions.size}


def _shuffle_keys(
    episodes: StageOutput,
    states: StageOutput,
    scratch_directory: StoragePath,
    layout: KeyLayout,
    partition_count: int,
    shards: Sequence[DataFile],
) -> _ShuffleFile:
    """Write the transition keys of `shards` to `scratch_directory`, in at most `partition_count` partitions."""
    state_codebook, action_codebook = read_codebooks(states.read_bytes("codebooks"))
    is_discrete = read_spec(episodes).action.kind == "named"
    key_arrays = []
    for shard in shards:
        steps = _read_shard(episodes, shard)
        # Discrete actions need no lookup, unless a missing one has made the column floating-point.
        has_action_ids = is_discrete and steps.actions.dtype.kind != "f"
        action_ids = steps.actions[:, 0] if has_action_ids else action_codebook(steps.actions)
        key_arrays.append(layout.encode_transitions(state_codebook(steps.observations), action_ids, steps.episodes))
    keys, offsets = layout.partition_keys(
        key_arrays, assign_state_partitions(state_codebook.frequencies, partition_count)
    )
    checksums = [compute_digest(keys[start:stop]) for start, stop in itertools.pairwise(offsets)]
    file = scratch_directory.write_data_file("keys", "bin", pa.py_buffer(keys))
    return _ShuffleFile(file, (offsets * keys.itemsize).tolist(), checksums)


def _count_partitions(
    output_directory: StoragePath,
    scratch_directory: StoragePath,
    layout: KeyLayout,
    shuffle_files: Sequence[_ShuffleFile],
    partitions: Sequence[int],
) -> list[DataFile]:
    """Write one `counts` table for each of `partitions`, from its keys in all `shuffle_files`."""
    files = []
    for partition in partitions:
        buffers = [shuffle_file.read_partition(scratch_directory, partition) for shuffle_file in shuffle_files]
        cells = layout.count_transitions([np.frombuffer(buffer, layout.dtype) for buffer in buffers])
        columns = dict(zip(("state", "action", "next_state", "count"), cells, strict=True))
        files.append(output_directory.write_table(f"counts-{partition:06d}", to_table(columns)))
    return files
