"""The training loop. In each round, collectors run whole episodes, and then the learner trains on all steps so far.

A round depends only on the seed, its index and the earlier rounds, unless `source.steps` truncates it. The checkpoint
after the last round that was not truncated therefore also starts any longer run, with the result of a new run.
"""

from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.methods.control.agent import Agent, serialize_agent
from sensorimotor.methods.control.collection import Behavior, CollectedEpisode, CollectionJob, collect_episodes
from sensorimotor.methods.control.learner import Learner
from sensorimotor.methods.control.networks import use_single_core
from sensorimotor.methods.control.replay import ReplayBuffer
from sensorimotor.methods.control.returns import build_returns_table
from sensorimotor.methods.control.settings import ControlSettings
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.progress import TaskStatus
from sensorimotor.store.stage import StageContext, StageOutput, StageResult, load_committed_output
from sensorimotor.store.steps import EnvironmentReference, format_shard_stem
from sensorimotor_actors.episodes import Spec, to_table

CHECKPOINT_PREFIX = "checkpoint-"
COLLECTION_STREAM = 0
UPDATE_STREAM = 1


@dataclass
class TrainingHistory:
    """The `steps` file of each round so far, and the `returns` columns of each episode."""

    shards: list[DataFile] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    environment_steps: list[int] = field(default_factory=list)
    is_complete: list[bool] = field(default_factory=list)


class TrainingLoop:
    """The state of a run that builds the stage of `context`."""

    def __init__(
        self, context: StageContext, environment: EnvironmentReference, spec: Spec, settings: ControlSettings, seed: int
    ) -> None:
        self._context = context
        self._directory = context.output_directory
        self._environment = environment
        self._settings = settings
        self._seed = seed
        self._step_budget = environment.settings.steps
        self._learner = Learner(Agent(spec, settings, seed))
        self._replay = ReplayBuffer(spec)
        self._history = TrainingHistory()
        self._checkpoint: DataFile | None = None

    def run(self, lineage: str) -> StageResult:
        """Train until the step budget is spent. `lineage` identifies the runs that differ only in that budget."""
        if not self._resume_from_directory(self._directory) and (prefix := self._find_longest_prefix(lineage)):
            self._resume_from_directory(prefix.directory)
        is_resumable = True
        while len(self._replay) < self._step_budget:
            is_resumable &= self._run_round()
            if is_resumable:
                self._replace_checkpoint()
        history = self._history
        returns = build_returns_table(history.environment_steps, history.returns, history.is_complete)
        files = [
            *history.shards,
            *filter(None, [self._checkpoint]),
            self._directory.write_data_file("weights", "pt", serialize_agent(self._learner.agent)),
            self._directory.write_table("returns", returns),
        ]
        spec = self._learner.agent.spec.model_dump(mode="json")
        return StageResult(files, {"spec": spec, "lineage": lineage, "step_count": self._step_budget})

    def _run_round(self) -> bool:
        """Collect, store and train on one round, and return whether no collector reached its part of the budget."""
        round_index = len(self._history.shards)
        jobs = self._plan_jobs(round_index)
        collect = partial(collect_episodes, self._environment, serialize_agent(self._learner.agent))
        results = dict(self._context.engine.map_on_actors(collect, jobs))
        steps = self._store_episodes([episode for index in range(len(jobs)) for episode in results[index]])
        self._replay.append_steps(steps)
        # The last round may be very short, and a few updates would not anneal the learning rate.
        update_count = round(self._settings.updates_per_step * max(len(steps), self._settings.round_steps))
        generator = np.random.default_rng([self._seed, UPDATE_STREAM, round_index])
        losses = self._learner.run_updates(self._replay, update_count, generator)
        metrics = {"loss": sum(losses.values()), **losses, "return": self._history.returns[-1]}
        self._context.task.report_status(TaskStatus(len(self._replay), self._step_budget, metrics))
        return all(
            sum(len(episode.columns["step"]) for episode in results[index]) < job.max_steps
            for index, job in enumerate(jobs)
        )

    def _plan_jobs(self, round_index: int) -> list[CollectionJob]:
        """Return the job of each collector, with an equal part of the remaining step budget."""
        settings = self._settings
        remaining_steps = self._step_budget - len(self._replay)
        is_guided = len(self._replay) >= settings.random_steps and self._replay.has_learning_signal
        behavior: Behavior = "exploration" if is_guided else "noise"
        return [
            CollectionJob(
                behavior,
                seed=(self._seed, COLLECTION_STREAM, round_index, index),
                environment_count=settings.environments,
                min_steps=settings.round_steps,
                max_steps=(remaining_steps + index) // settings.collectors,
            )
            for index in range(settings.collectors)
        ]

    def _store_episodes(self, collected_episodes: list[CollectedEpisode]) -> pa.Table:
        """Number the episodes, write them as the next shard, add them to the history, and return their table."""
        history = self._history
        history.is_complete += [episode.is_complete for episode in collected_episodes]
        episodes = [episode.columns for episode in collected_episodes]
        lengths = [len(episode["step"]) for episode in episodes]
        columns = {"episode": np.repeat(len(history.returns) + np.arange(len(episodes)), lengths)}
        columns |= {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
        steps = to_table(columns)
        history.shards.append(self._directory.write_table(format_shard_stem(len(history.shards)), steps))
        history.returns += [float(episode["reward"].sum()) for episode in episodes]
        history.environment_steps += (len(self._replay) + np.cumsum(lengths)).tolist()
        return steps

    def _replace_checkpoint(self) -> None:
        """Write the learner and the history as a checkpoint, and delete the previous checkpoint."""
        previous_checkpoint = self._checkpoint
        data = serialize_archive({"tensors": self._learner.state_tensors, "history": asdict(self._history)})
        stem = f"{CHECKPOINT_PREFIX}{len(self._history.shards):06d}"
        self._checkpoint = self._directory.write_data_file(stem, "pt", data)
        if previous_checkpoint:
            self._directory.delete_file(previous_checkpoint.name)

    def _find_longest_prefix(self, lineage: str) -> StageOutput | None:
        """Return the committed stage of `lineage` that has the most steps, among those with fewer than this one."""
        parent = self._directory.parent
        outputs = filter(None, (load_committed_output(parent / name) for name in parent.list_directories()))
        prefixes = [
            output
            for output in outputs
            if output.info.get("lineage") == lineage and output.info["step_count"] < self._step_budget
        ]
        return max(prefixes, key=lambda output: output.info["step_count"], default=None)

    def _resume_from_directory(self, directory: StoragePath) -> bool:
        """Load the latest checkpoint in `directory` with its shards, and return whether they all exist."""
        files = directory.list_data_files()
        stem = max((stem for stem in files if stem.startswith(CHECKPOINT_PREFIX)), default=None)
        if stem is None:
            return False
        checkpoint = deserialize_archive(directory.read_data_file(files[stem]).to_pybytes())
        history = TrainingHistory(**checkpoint["history"])
        history.shards = [DataFile(**fields) for fields in checkpoint["history"]["shards"]]
        if not {shard.name for shard in history.shards} <= directory.list_file_sizes().keys():
            return False
        self._learner.load_state_tensors(checkpoint["tensors"])
        self._replay.append_steps(pa.concat_tables(directory.read_table(shard) for shard in history.shards))
        self._history = history
        if directory is self._directory:
            self._checkpoint = files[stem]
        else:
            for shard in history.shards:
                self._directory.write_file(shard.name, directory.read_data_file(shard))
            self._replace_checkpoint()
        return True


@use_single_core()
def train_agent(
    context: StageContext,
    environment: EnvironmentReference,
    spec: Spec,
    settings: ControlSettings,
    seed: int,
    lineage: str,
) -> StageResult:
    """Build the `episodes` stage: the `steps` and `returns` tables, the final `weights`, and a checkpoint."""
    return TrainingLoop(context, environment, spec, settings, seed).run(lineage)
