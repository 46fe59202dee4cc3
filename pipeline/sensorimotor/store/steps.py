"""The `episodes` stage, which every source writes and every method reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sensorimotor.store.stage import Stage, StageOutput
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.settings import GymnasiumSettings

TRIPS_STEM = "trips"
"""The file that maps each episode to its continuous recording, which a gap or a size limit split into episodes."""
OriginalImageLoader = Callable[[str, Sequence[tuple[str, int]]], Iterator[tuple[int, np.ndarray]]]
"""Given a camera and (`source_file`, `source_row`) pairs, yields the index and full-resolution image of each pair."""


@dataclass(frozen=True)
class EnvironmentReference:
    """What a method needs to create a source's environment and to act in it."""

    settings: GymnasiumSettings
    module_directory: Path
    dependency_hash: str  # of the user's code, the files that it loads, and its packages' versions


@dataclass(frozen=True)
class PlannedSteps:
    """What is known about a source's steps before they are built, so that a method can validate them early."""

    stage: Stage
    spec: Spec
    """For a recording, it states only which observations exist and whether there are actions."""
    step_count: int
    is_count_exact: bool = True
    """If false, `step_count` is estimated from file sizes."""
    max_episode_steps: int | None = None
    plan_native_size: Callable[[], PlannedSteps] | None = None
    """If the images would be resized, this plans the same steps at their native resolution."""
    load_original_images: OriginalImageLoader | None = None
    """It is set only for a recording."""
    environment: EnvironmentReference | None = None
    """It is set only for a Gymnasium environment."""

    @property
    def has_random_actions(self) -> bool:
        """Whether the actions are uniformly random, so that there is no policy to imitate."""
        return self.environment is not None and self.environment.settings.policy is None


def format_shard_stem(number: int) -> str:
    """Return the file stem of the shard `number` of the `steps` table."""
    return f"steps-{number:06d}"


def read_spec(episodes: StageOutput) -> Spec:
    """Return the spec in the manifest of the stage `episodes`."""
    return Spec.model_validate(episodes.info["spec"])
