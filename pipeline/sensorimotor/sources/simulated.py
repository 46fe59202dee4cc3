"""The `episodes` stages of the built-in simulators."""

from functools import partial

from sensorimotor.sources.source import SourceDefinition
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import Stage, StageContext, StageResult
from sensorimotor.store.steps import PlannedSteps, format_shard_stem
from sensorimotor_actors import rollout
from sensorimotor_actors.episodes import to_table
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.gridworld import specification as gridworld_specification
from sensorimotor_actors.robot import specification as robot_specification
from sensorimotor_actors.settings import GridworldSettings, RobotSettings, SimulatorSettings

MIN_STEPS = 100
MAX_SHARDS = 100_000
GRIDWORLD_STEP_SECONDS = 1e-7
ROBOT_STEP_SECONDS = 1.5e-4


def _plan_gridworld(source: GridworldSettings, _: None, seed: int) -> PlannedSteps:
    """Return the planned steps of the gridworld `source` for `seed`."""
    check_step_count(source.steps, source.shard_steps)
    pixel_bytes = 4 if source.gaussian_noise else source.pixel_values.bit_length() / 8
    stage = Stage(
        "episodes",
        1,
        partial(_simulate_gridworld, source=source, seed=seed),
        output_bytes=int((2.2 + pixel_bytes * source.sensor_size**2) * source.steps),
        parallel_seconds=GRIDWORLD_STEP_SECONDS * source.steps,
    )
    return PlannedSteps(stage, gridworld_specification.build_spec(source), source.steps)


def _plan_robot(source: RobotSettings, _: None, seed: int) -> PlannedSteps:
    """Return the planned steps of the robot `source` for `seed`. A missing PyBullet is reported before any work."""
    robot_specification.require_pybullet()
    check_step_count(source.steps, rollout.ROBOT_SHARD_STEPS)
    step_count = source.steps + source.test_steps
    stage = Stage(
        "episodes",
        2,
        partial(_simulate_robot, source=source.with_seed(seed), seed=seed),
        output_bytes=source.camera_size**2 // 5 * step_count,
        parallel_seconds=ROBOT_STEP_SECONDS * step_count,
    )
    spec = robot_specification.build_spec(source)
    return PlannedSteps(stage, spec, step_count, max_episode_steps=source.episode_steps)


GRIDWORLD = SourceDefinition(GridworldSettings, _plan_gridworld, evictable=True)
ROBOT = SourceDefinition(RobotSettings, _plan_robot, evictable=True)


def check_step_count(step_count: int, shard_steps: int) -> None:
    """Raise an InputError if `step_count` is below MIN_STEPS, or needs over MAX_SHARDS shards of `shard_steps`."""
    if step_count < MIN_STEPS:
        raise InputError(f"source.steps: {step_count} steps are too few to learn from; the minimum is {MIN_STEPS}")
    if step_count > MAX_SHARDS * shard_steps:
        raise InputError(
            f"source.steps: {step_count:,} steps would make more than {MAX_SHARDS:,} shards; "
            f"the maximum is {MAX_SHARDS * shard_steps:,} steps"
        )


def _simulate_gridworld(context: StageContext, source: GridworldSettings, seed: int) -> StageResult:
    """Build the `episodes` stage of the gridworld `source`."""
    info = {"spec": gridworld_specification.build_spec(source).model_dump(mode="json"), "episode_per_shard": True}
    return StageResult(write_shards(context, source, seed), info)


def _simulate_robot(context: StageContext, source: RobotSettings, seed: int) -> StageResult:
    """Build the `episodes` stage of the robot `source`."""
    info = {"spec": robot_specification.build_spec(source).model_dump(mode="json")}
    return StageResult(write_shards(context, source, seed), info)


def write_shards(
    context: StageContext, source: SimulatorSettings, seed: int, module_directory: str | None = None
) -> list[DataFile]:
    """Simulate the shards of `source` that an interrupted attempt did not finish, and return the files of all shards.

    `module_directory` holds the user's code, if the source has any. Such code runs in new processes.
    """
    existing_files = context.output_directory.list_data_files()
    shards = {format_shard_stem(shard.index): shard for shard in rollout.plan_shards(source)}
    reused_files = [existing_files[stem] for stem in shards if stem in existing_files]
    pending_shards = [shard for stem, shard in shards.items() if stem not in existing_files]
    write_shard = partial(_write_shard, context.output_directory, source, seed, module_directory or ".")
    results = context.engine.map_on_actors(write_shard, pending_shards, fresh=module_directory is not None)
    return reused_files + context.task.gather_results(results, len(pending_shards))


def _write_shard(
    output_directory: StoragePath, source: SimulatorSettings, seed: int, module_directory: str, shard: rollout.Shard
) -> DataFile:
    """Simulate one `shard` of `source`, and write it to `output_directory` as a Parquet file."""
    columns = rollout.simulate_shard(source, seed, shard, module_directory)
    return output_directory.write_table(format_shard_stem(shard.index), to_table(columns))
