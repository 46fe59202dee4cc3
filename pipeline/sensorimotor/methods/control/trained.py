"""The public interface of a trained controller. It takes and returns numpy arrays in the environment's units."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.methods.control.agent import Agent, deserialize_agent, serialize_agent
from sensorimotor.methods.control.export import export_policy
from sensorimotor.methods.control.networks import AgentNetworks, use_single_core
from sensorimotor.methods.control.planning import plan_actions
from sensorimotor.methods.control.relabeling import train_for_reward
from sensorimotor.methods.control.replay import read_actions, read_observations
from sensorimotor_actors.atomic_files import write_atomically
from sensorimotor_actors.episodes import Columns
from sensorimotor_actors.errors import InputError

RewardFunction = Callable[[Columns, np.ndarray], np.ndarray]
"""A function from (steps, ...) observations and the actions taken after them to (steps,) rewards."""
RELABEL_UPDATES = 8_000


class ControlPolicy:
    """A controller that plans `horizon` steps ahead with `agent`. Call it with an observation to get an action."""

    def __init__(self, agent: Agent, horizon: int) -> None:
        self._agent = agent
        self._networks = AgentNetworks(agent)
        self._horizon = horizon
        self.reset()

    def reset(self) -> None:
        """Reseed the planner's noise, which is its only state, so that an episode is reproducible."""
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, observation: Observation) -> Any:
        """Return the action for one `observation`."""
        return self.select_actions(user_inputs.wrap_as_sequence(self._agent.spec, observation))[0]

    @torch.inference_mode()
    @use_single_core()
    def select_actions(self, observations: Observation) -> np.ndarray:
        """Return (agents, ...) actions for (agents, ...) `observations`, one step of several independent agents."""
        agent = self._agent
        arrays, _ = user_inputs.parse_observations(agent.spec, observations)
        vectors = agent.encoder.encode_observations([torch.tensor(values) for values in arrays])
        actions = plan_actions(self._networks, vectors, self._horizon, self._generator)
        return _convert_to_user_actions(agent, agent.encoder.decode_actions(torch.from_numpy(actions)).numpy())


class TrainedController:
    """The world model, the critics and the policy of a `control` run. `Run.model()` returns one.

    Attributes:
        spec: the observations and the action that the model takes.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.spec = agent.spec

    def policy(self, horizon: int | None = None) -> ControlPolicy:
        """Return a controller that maximizes the reward by planning `horizon` steps ahead, by default as in training.

        With a `horizon` of 0, the policy network acts alone, as it does in the exported file.
        """
        training_horizon = self.agent.settings.horizon
        if horizon is not None and horizon < 0:
            raise InputError(f"horizon must be at least 0, but it is {horizon}.")
        if horizon and not training_horizon:
            raise InputError("This model was trained with method.horizon=0, so it has no world model to plan with.")
        return ControlPolicy(self.agent, training_horizon if horizon is None else horizon)

    @use_single_core()
    def relabel(self, steps: pa.Table, reward: RewardFunction, updates: int = RELABEL_UPDATES, seed: int = 0) -> Self:
        """Return a model for a new task, after `updates` updates on `steps` with the rewards of the function `reward`.

        `steps` is a run's `steps` table. The world model continues from this model's, and the critics and the policy
        start from the initial weights for `seed`. This model is not changed, and no environment is used. `reward` is
        also called on steps that the world model predicts.
        """
        required_names = {"episode", "step", "action", "terminated", *(sense.name for sense in self.spec.senses)}
        if missing_names := sorted(required_names - set(steps.column_names)):
            raise InputError(f"steps lacks the columns {missing_names}. Pass run.table('steps').")
        if updates < 1 or len(steps) < 2:
            raise InputError(f"relabel needs at least 1 update and 2 steps, but it has {updates} and {len(steps)}.")
        key_names = [name for name in ("run", "trial", "episode", "step") if name in steps.column_names]
        steps = steps.sort_by([(name, "ascending") for name in key_names]).select(sorted(required_names))
        return type(self)(train_for_reward(self.agent, steps, partial(self._append_rewards, reward), updates, seed))

    def _append_rewards(self, reward: RewardFunction, steps: pa.Table) -> pa.Table:
        """Return `steps` with the column `reward` from the user's function `reward`, or raise an InputError."""
        actions = _convert_to_user_actions(self.agent, read_actions(self.spec, steps))
        rewards = np.asarray(reward(read_observations(self.spec, steps), actions), float)
        if rewards.shape != (len(steps),) or not np.isfinite(rewards).all():
            raise InputError(
                f"reward must return {len(steps)} finite numbers, one for each step, but it returned the shape "
                f"{rewards.shape} with {np.count_nonzero(~np.isfinite(rewards))} values that are not finite."
            )
        return steps.append_column("reward", pa.array(rewards))

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`, which `TrainedController.load` reads."""
        write_atomically(path, serialize_agent(self.agent))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the model in the file `path`, or raise an InputError if it is damaged or is not a controller."""
        try:
            return cls(deserialize_agent(Path(path).read_bytes()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def export(self, path: str | Path) -> None:
        """Write the policy network, without the planner, to `path` as an ONNX file."""
        write_atomically(path, self.to_onnx())

    def to_onnx(self) -> bytes:
        """Return the content of the file that `export` writes."""
        return export_policy(self.agent)


def load_controller(data: bytes) -> TrainedController:
    """Return the model in `data`, a stage's `model` file. Unlike a method, this function can be imported lazily."""
    return TrainedController(deserialize_agent(data))


def _convert_to_user_actions(agent: Agent, actions: np.ndarray) -> np.ndarray:
    """Return stored `actions` as users pass them: the environment's number replaces a discrete action's index."""
    return user_inputs.get_action_numbers(agent.spec.action)[actions] if agent.encoder.is_discrete else actions
