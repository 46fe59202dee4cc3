"""The settings of the `control` method."""

from typing import Annotated, Literal

from pydantic import Field

from sensorimotor_actors.settings import NonNegativeInt, PositiveFloat, PositiveInt, Settings


class ControlSettings(Settings):
    """Learns to maximize a Gymnasium environment's reward, by planning with a world model that it trains online."""

    kind: Literal["control"] = "control"
    gamma: Annotated[PositiveFloat, Field(lt=1)] = 0.98
    """The discount factor of the rewards."""
    horizon: Annotated[int, Field(ge=0, le=100)] = 3
    """The number of steps that the planner predicts. With 0, no world model is trained and the policy acts alone."""
    hidden: Annotated[PositiveInt, Field(le=4096)] = 128
    """The width of the hidden layers."""
    batch: Annotated[PositiveInt, Field(le=65_536)] = 128
    """The number of transitions in one update."""
    updates_per_step: Annotated[PositiveFloat, Field(le=100)] = 0.5
    """The number of gradient updates for each step of the environment."""
    learning_rate: PositiveFloat = 2e-3
    """The learning rate at the start of each round's updates, from which it decays linearly."""
    random_steps: NonNegativeInt = 500
    """Actions are pure noise until there are this many steps, and different rewards or a termination."""
    collectors: Annotated[PositiveInt, Field(le=1024)] = 1
    """The number of tasks that collect episodes in each round. They run in parallel if there are enough workers."""
    environments: Annotated[PositiveInt, Field(le=256)] = 2
    """The number of environments that each collector steps as one batch."""
    round_steps: PositiveInt = 400
    """The number of steps after which a collector starts no further episode in a round."""
    max_episode_steps: PositiveInt = 2_000
    """The number of steps after which an episode is truncated, if the environment has not ended it."""
    evaluation_episodes: Annotated[PositiveInt, Field(le=10_000)] = 10
    """The number of final evaluation episodes. Their steps do not count towards `source.steps`."""
