"""Division of a simulated source into shards, and simulation of one shard's steps.

A shard's rows depend only on the seed and the shard's index, so the number and order of workers do not affect them.
Each simulator is imported on first use, because the import takes a large fraction of a second.
"""

import math
from dataclasses import dataclass

import numpy as np

from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.settings import GridworldSettings, GymnasiumSettings, RobotSettings, SimulatorSettings

FLEET_SIZE = 10
ROBOT_SHARD_STEPS = 5_000
TEST_EPISODE_STEPS = 250


@dataclass(frozen=True)
class Shard:
    """A range of steps that one task simulates and writes to one file."""

    index: int
    step_count: int
    first_episode: int
    is_test: bool = False

    def __str__(self) -> str:
        return f"shard {self.index}"


def plan_shards(source: SimulatorSettings) -> list[Shard]:
    """Return the shards of `source`, with a robot's test shards after its training shards."""
    if isinstance(source, GridworldSettings):
        return _split_steps(source.steps, source.shard_steps, source.shard_steps)
    if isinstance(source, GymnasiumSettings):
        # An episode may be one step long, so a shard reserves one episode number per step.
        return _split_steps(source.steps, source.shard_steps, 1)
    training_shards = _split_robot_steps(source.steps, source.episode_steps)
    first_test_episode = math.ceil(source.steps / source.episode_steps)
    test_shards = [
        Shard(len(training_shards) + shard.index, shard.step_count, first_test_episode + shard.first_episode, True)
        for shard in _split_robot_steps(source.test_steps, TEST_EPISODE_STEPS)
    ]
    return training_shards + test_shards


def _split_robot_steps(step_count: int, episode_steps: int) -> list[Shard]:
    """Split `step_count` steps into shards of about ROBOT_SHARD_STEPS that hold whole fleets of episodes."""
    fleet_steps = episode_steps * FLEET_SIZE
    return _split_steps(step_count, fleet_steps * max(1, ROBOT_SHARD_STEPS // fleet_steps), episode_steps)


def _split_steps(step_count: int, shard_steps: int, episode_steps: int) -> list[Shard]:
    """Split `step_count` steps into shards of `shard_steps`, with one episode number per `episode_steps`."""
    return [
        Shard(index, min(shard_steps, step_count - first_step), first_step // episode_steps)
        for index, first_step in enumerate(range(0, step_count, shard_steps))
    ]


def simulate_shard(source: SimulatorSettings, seed: int, shard: Shard, module_directory: str = ".") -> Columns:
    """Return the columns of one `shard` of `source`. `module_directory` holds the modules of a user's environment."""
    stream_index = shard.index
    if shard.is_test:  # seeded by its index among the test shards, so that `source.steps` does not affect it
        stream_index -= sum(not other_shard.is_test for other_shard in plan_shards(source))
    generator = np.random.default_rng([seed, 1 + shard.is_test, stream_index])
    match source:
        case GridworldSettings():
            from sensorimotor_actors.gridworld.world import World

            columns = _build_index_columns(shard.step_count, shard.step_count)
            columns |= World(source, seed).simulate_episode(shard.step_count, generator)
        case RobotSettings():
            columns = _simulate_robot_shard(source, shard, generator)
        case GymnasiumSettings():
            from sensorimotor_actors.environment import EnvironmentCollector

            collector = EnvironmentCollector(source, module_directory)
            with collector.env:
                columns = collector.collect_steps(shard.step_count, generator)
    columns["episode"] += shard.first_episode
    return columns


def _build_index_columns(step_count: int, episode_steps: int) -> Columns:
    """Return the `episode` and `step` columns for `step_count` rows in episodes of `episode_steps`."""
    episode_count = math.ceil(step_count / episode_steps)
    episodes = np.arange(episode_count).repeat(episode_steps)
    steps = np.tile(np.arange(episode_steps, dtype=np.int32), episode_count)
    return {"episode": episodes[:step_count], "step": steps[:step_count]}


def _simulate_robot_shard(source: RobotSettings, shard: Shard, generator: np.random.Generator) -> Columns:
    """Return the expert policy's demonstrations for `shard`, simulated FLEET_SIZE episodes at a time."""
    from sensorimotor_actors.robot.demonstrations import collect_demonstrations
    from sensorimotor_actors.robot.fleet import Fleet
    from sensorimotor_actors.robot.start_poses import create_training_fleet

    episode_steps = TEST_EPISODE_STEPS if shard.is_test else source.episode_steps
    episode_count = math.ceil(shard.step_count / episode_steps)
    batches = []
    for first_episode in range(0, episode_count, FLEET_SIZE):
        robot_count = min(FLEET_SIZE, episode_count - first_episode)
        if shard.is_test:
            fleet = Fleet.from_random_arenas(source, robot_count, generator, test=True)
        else:
            fleet = create_training_fleet(source, robot_count, generator)
        with fleet:
            batches.append(collect_demonstrations(fleet, episode_steps))
    columns = {name: np.concatenate([np.concatenate(batch[name]) for batch in batches]) for name in batches[0]}
    if source.disturbed and shard.is_test:  # all shards of a source must have the same columns
        columns["action_label"] = columns["action"]
    excluded_names = {"camera", "accelerometer"} - set(source.observation or columns)
    selected_columns = {name: columns[name][: shard.step_count] for name in sorted(columns.keys() - excluded_names)}
    return _build_index_columns(shard.step_count, episode_steps) | selected_columns
