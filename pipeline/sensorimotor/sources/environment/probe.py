"""Inspection of an environment in a new process, to obtain its spec and a hash of everything its steps depend on."""

from dataclasses import dataclass
from pathlib import Path

from sensorimotor.store.code_hashing import DependencyTracker
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.settings import GymnasiumSettings


@dataclass(frozen=True)
class ProbeResult:
    """The properties of an environment whose modules are looked up in `module_directory`."""

    module_directory: Path
    spec: Spec
    native_spec: Spec  # with images at their native resolution
    dependency_hash: str  # of the user's code, the files that it loads, and its packages' versions


def list_code_references(source: GymnasiumSettings) -> list[str]:
    """Return the settings of `source` that may name the user's code as `module:attribute`."""
    return [source.id, source.policy or ""]


def probe_environment(module_directory: Path, source: GymnasiumSettings) -> ProbeResult:
    """Create and reset the environment `source` and call its policy once, recording the files and modules used."""
    tracker = DependencyTracker()
    # Imported after the tracker has started, so that Gymnasium's version is part of the hash.
    from sensorimotor_actors.environment import EnvironmentCollector

    collector = EnvironmentCollector(source, str(module_directory))
    with collector.env:
        observation, _ = collector.env.reset(seed=0)
        if collector.policy:
            collector.reset_policy()
            collector.policy(observation)
    dependency_hash = tracker.compute_hash(list_code_references(source), module_directory, source.options)
    return ProbeResult(module_directory, collector.spec, collector.native_spec, dependency_hash)
