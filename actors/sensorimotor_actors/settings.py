"""Settings of the simulated sources. They are separate from the simulators, so reading a config imports none."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _parse_number(value: Any) -> Any:
    """Parse a `value` such as `3e7`, which YAML reads as a string, and reject booleans, which Python treats as ints."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str) and not value.isdecimal():
        try:
            return float(value)
        except ValueError:
            raise ValueError("must be a number") from None
    return value


NonNegativeInt = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_parse_number)]
PositiveInt = Annotated[NonNegativeInt, Field(ge=1)]
NonNegativeFloat = Annotated[float, Field(ge=0), BeforeValidator(_parse_number)]
PositiveFloat = Annotated[NonNegativeFloat, Field(gt=0)]
Probability = Annotated[NonNegativeFloat, Field(le=1)]


class Settings(BaseModel):
    """The base of immutable settings that reject unknown keys. A field's docstring appears in the config reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    def with_defaults(self, names: Iterable[str]) -> Self:
        """Return a copy with the fields `names` reset to their defaults, so that they do not affect a cache key."""
        return self.model_copy(update={name: type(self).model_fields[name].default for name in names})


class GridworldSettings(Settings):
    """The gridworld of Le Hir et al., §2.1, with the variants of §3.3."""

    kind: Literal["gridworld"] = "gridworld"
    steps: PositiveInt = 1_000_000
    """The number of steps to simulate."""
    shard_steps: Annotated[PositiveInt, Field(ge=2, le=10_000_000)] = 1_000_000
    """The number of steps in a shard (one Parquet file), which is also one episode."""
    world_size: Annotated[PositiveInt, Field(le=128)] = 20
    """The side length of the world, in pixels."""
    sensor_size: Annotated[PositiveInt, Field(le=15)] = 3
    """The side length of the sensor, in pixels."""
    pixel_values: Annotated[PositiveInt, Field(ge=2, le=255)] = 3
    """The number of distinct pixel values, which start at 1."""
    n_objects: Annotated[NonNegativeInt, Field(le=100)] = 2
    """The number of objects."""
    object_size: tuple[PositiveInt, PositiveInt] = (5, 7)
    """The minimum and maximum side of an object; one number sets both. A square of the minimum side is always solid."""
    p_env: Probability = 0.05
    """The probability that the background is resampled at a step."""
    p_obj: Probability = 0.1
    """The probability that an object moves at a step."""
    p_abs: Probability = 0.2
    """The probability that an object is absent."""
    absence: Literal["step", "move"] = "step"
    """Whether absence is resampled at every step, or only when the object moves."""
    linked: bool = False
    """Whether the objects are side by side, one pixel apart, and move and disappear together."""
    identical: bool = False
    """Whether every object is a copy of the first."""
    rotatable: bool = False
    """Whether half of the agent's actions also rotate every object by 90 degrees."""
    background: tuple[Probability, ...] | None = None
    """The probability of each pixel value in the background, such as [0.6, 0.3, 0.1]. Objects stay uniform."""
    p_misread: Probability = 0.0
    """The probability that the sensor reads a pixel as one of the other values."""
    gaussian_noise: NonNegativeFloat = 0.0
    """The standard deviation of Gaussian noise on each pixel. If it is above 0, observations are floats."""

    @model_validator(mode="before")
    @classmethod
    def _expand_object_size(cls, values: Any) -> Any:
        """Return `values` with a scalar `object_size` expanded to (minimum, maximum)."""
        object_size = values.get("object_size") if isinstance(values, dict) else None
        if isinstance(object_size, int | float):
            return {**values, "object_size": (object_size, object_size)}
        return values

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Check that the objects and the sensor fit in the world, and that `background` is a distribution."""
        min_side, max_side = self.object_size
        if min_side > max_side:
            raise ValueError(f"object_size must be [minimum, maximum], but {min_side} is greater than {max_side}")
        extent = self.n_objects * (max_side + 1) - 1 if self.linked else max_side
        if self.n_objects and extent > self.world_size:
            subject = "linked objects of this object_size span" if self.linked else "object_size reaches"
            raise ValueError(f"{subject} {extent} pixels, larger than world_size {self.world_size}")
        if self.sensor_size >= self.world_size:
            raise ValueError(f"sensor_size {self.sensor_size} must be less than world_size {self.world_size}")
        background = self.background
        if background is not None and (len(background) != self.pixel_values or abs(sum(background) - 1) > 1e-6):
            raise ValueError(f"background needs {self.pixel_values} probabilities, one per pixel value, that sum to 1")
        return self

    @property
    def max_displacement(self) -> int:
        """The maximum displacement of the sensor along one axis, in pixels."""
        return self.world_size - self.sensor_size

    @property
    def move_count(self) -> int:
        """The number of distinct sensor displacements."""
        return (2 * self.max_displacement + 1) ** 2


class RobotSettings(Settings):
    """The two-wheeled robot of Olier et al., §III, with a new arena for each episode. It needs the extra `robot`."""

    kind: Literal["robot"] = "robot"
    steps: PositiveInt = 120_000
    """The number of training frames, at 10 Hz."""
    episode_steps: Annotated[PositiveInt, Field(ge=2, le=5_000)] = 40
    """The frames in a training episode. Short episodes cover many arenas, and end before the expert policy loops."""
    test_steps: Annotated[PositiveInt, Field(ge=100)] = 10_000
    """The number of test frames, in episodes of 250 with other colours, no disturbances and the default noise."""
    max_obstacles: Annotated[NonNegativeInt, Field(le=12)] = 7
    """The maximum number of boxes and cylinders in an arena."""
    actuator_noise: NonNegativeFloat = 0.02
    """The standard deviation of the noise on each wheel's command, where 1 is the maximum speed."""
    accelerometer_noise: NonNegativeFloat = 0.05
    """The standard deviation of the accelerometer's noise, in m/s²."""
    hard_starts: Probability = 1.0
    """The fraction of training episodes that start facing an obstacle or in a corner. The others start at random."""
    disturbed: Probability = 0.9
    """The fraction of training episodes in which the expert's command is at times overridden. It remains the label."""
    camera: Literal["fast", "pybullet"] = "fast"
    """The renderer: the numba ray caster, or PyBullet's."""
    camera_size: Annotated[PositiveInt, Field(ge=16, le=256, multiple_of=8)] = 32
    """The side length of the camera's frames, in pixels."""
    things: Annotated[NonNegativeInt, Field(le=12)] = 0
    """The number of banded object classes that recur across arenas. If above 0, walls and obstacles are banded too."""
    things_seed: NonNegativeInt | None = None
    """The seed for the appearance of the object classes. The default is the experiment's seed."""
    observation: Annotated[tuple[Literal["camera", "accelerometer"], ...], Field(min_length=1)] | None = None
    """The sensors to record. The default is both."""

    @model_validator(mode="after")
    def _check_renderer(self) -> Self:
        """Check that the selected renderer supports banded objects, if there are any."""
        if self.things and self.camera == "pybullet":
            raise ValueError(f"things={self.things} needs camera=fast, because PyBullet's renderer cannot draw bands")
        return self

    def with_seed(self, seed: int) -> Self:
        """Return these settings with `things_seed` set to `seed`, if it is needed and unset."""
        if self.things and self.things_seed is None:
            return self.model_copy(update={"things_seed": seed})
        return self


class GymnasiumSettings(Settings):
    """Any Gymnasium environment."""

    kind: Literal["gymnasium"] = "gymnasium"
    id: str
    """A registered id, `module:Id` to import the module that registers it, or `module:factory`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments for the environment."""
    policy: str | None = None
    """A `module:function` that maps an observation to an action. By default, actions are uniformly random."""
    observation: tuple[str, ...] | None = None
    """The keys of a Dict observation to record. The default is every numeric one."""
    steps: PositiveInt = 20_000
    """The number of steps to simulate."""
    shard_steps: Annotated[PositiveInt, Field(ge=2, le=1_000_000)] = 10_000
    """The number of steps in a shard (one Parquet file). An episode is truncated at the end of its shard."""
    image_size: Annotated[PositiveInt, Field(ge=8, le=256, multiple_of=8)] | None = 32
    """The side length to which images are resized, or null to keep their size. Discovery always keeps their size."""

    def __str__(self) -> str:
        return f"the environment {self.id}"


SimulatorSettings = GridworldSettings | RobotSettings | GymnasiumSettings
