"""The `episodes` stage of a Gymnasium environment."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from sensorimotor.sources.environment.probe import ProbeResult, list_code_references, probe_environment
from sensorimotor.sources.simulated import check_step_count, write_shards
from sensorimotor.sources.source import SourceDefinition
from sensorimotor.store.files import StoragePath
from sensorimotor.store.isolation import map_in_subprocess
from sensorimotor.store.stage import Stage, StageContext, StageResult
from sensorimotor.store.steps import EnvironmentReference, PlannedSteps
from sensorimotor.store.user_code import find_user_modules
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.settings import GymnasiumSettings

STEP_SECONDS = 5e-4
"""A rough estimate of the CPU time per step, which varies between environments by a factor of 1,000."""
STEP_BYTES = 200
MAX_SHARD_BYTES = 100_000_000


def _inspect_environment(source: GymnasiumSettings, base_directory: Path, store: StoragePath) -> ProbeResult:
    """Probe the environment `source` in a subprocess that looks up modules in `base_directory`."""
    check_step_count(source.steps, source.shard_steps)
    (probe,) = map_in_subprocess(partial(probe_environment, base_directory), [source])
    return probe


def _plan_steps(source: GymnasiumSettings, probe: ProbeResult, seed: int) -> PlannedSteps:
    """Return the planned steps of the environment `source`, as described by `probe`, for `seed`."""
    stage = Stage(
        "episodes",
        3,
        partial(_collect_steps, source=source, seed=seed, spec=probe.spec, dependency_hash=probe.dependency_hash),
        unhashed_arguments={"module_directory": str(probe.module_directory)},
        output_bytes=STEP_BYTES * source.steps,
        parallel_seconds=STEP_SECONDS * max(source.steps - source.shard_steps, 0),
    )
    plan_native_size = partial(_plan_native_size_steps, source, probe, seed)
    environment = EnvironmentReference(source, probe.module_directory, probe.dependency_hash)
    return PlannedSteps(stage, probe.spec, source.steps, plan_native_size=plan_native_size, environment=environment)


def _plan_native_size_steps(source: GymnasiumSettings, probe: ProbeResult, seed: int) -> PlannedSteps:
    """Return the planned steps of `source` with images at native resolution, in shards within MAX_SHARD_BYTES."""
    step_bytes = sum(math.prod(sense.shape) for sense in probe.native_spec.senses)
    shard_steps = min(source.shard_steps, max(MAX_SHARD_BYTES // step_bytes, 2))
    native_source = source.model_copy(update={"image_size": None, "shard_steps": shard_steps})
    return _plan_steps(native_source, replace(probe, spec=probe.native_spec), seed)


def _collect_steps(
    context: StageContext, source: GymnasiumSettings, seed: int, spec: Spec, dependency_hash: str, module_directory: str
) -> StageResult:
    """Build the `episodes` stage of `source`. `dependency_hash` is a parameter only to enter the cache key."""
    return StageResult(write_shards(context, source, seed, module_directory), {"spec": spec.model_dump(mode="json")})


def _list_user_modules(source: GymnasiumSettings, base_directory: Path) -> list[Path]:
    """Return the modules in `base_directory` that the environment `source` or its policy needs."""
    return find_user_modules(list_code_references(source), base_directory)


GYMNASIUM = SourceDefinition(GymnasiumSettings, _plan_steps, _inspect_environment, list_user_modules=_list_user_modules)
