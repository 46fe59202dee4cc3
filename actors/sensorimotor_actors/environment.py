"""Creation of a user's Gymnasium environment, and collection of its episodes as step columns."""

import importlib
import itertools
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from sensorimotor_actors import gym_spaces
from sensorimotor_actors.episodes import Columns, Spec
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.settings import GymnasiumSettings


class EnvironmentCollector:
    """The environment and policy that `settings` name. The user's modules are looked up in `directory` first."""

    def __init__(self, settings: GymnasiumSettings, directory: str) -> None:
        if directory not in sys.path:
            sys.path.insert(0, directory)
        self.settings = settings
        self.env = create_environment(settings)
        self.policy = _resolve_function(settings.policy, "source.policy") if settings.policy else None
        get_first_observation = cache(lambda: self.env.reset(seed=0)[0])
        self._native_senses = gym_spaces.build_senses(self.env.observation_space, settings, get_first_observation)
        self._senses = gym_spaces.resize_image_senses(self._native_senses, settings.image_size)
        self._action_spaces = dict(gym_spaces.iterate_leaf_spaces(self.env.action_space))
        action = gym_spaces.build_action(self._action_spaces.values())
        self.spec = Spec(senses=tuple(self._senses.values()), action=action, black_is_unseen=False)

    @property
    def native_spec(self) -> Spec:
        """The spec with images at their native resolution, whatever `source.image_size` is."""
        return self.spec.model_copy(update={"senses": tuple(self._native_senses.values())})

    def collect_steps(self, step_count: int, generator: np.random.Generator) -> Columns:
        """Return `step_count` rows of consecutive episodes, numbered from 0 and seeded from `generator`.

        An episode's final observation has no action, and therefore no row.
        """
        self.env.action_space.seed(int(generator.integers(2**31)))
        episodes = (self._run_episode(episode, int(generator.integers(2**31))) for episode in itertools.count())
        rows = list(itertools.islice(itertools.chain.from_iterable(episodes), step_count))
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        for sense in self.spec.senses:
            gym_spaces.check_pixel_range(columns[sense.name], sense)
        return columns

    def reset_policy(self) -> None:
        """Call the policy's `reset` method, if it has one."""
        if self.policy is not None and hasattr(self.policy, "reset"):
            self.policy.reset()

    def encode_observation(self, observation: Any) -> Columns:
        """Return a copy of the environment's `observation` as it is stored, with one array for each sense."""
        return {
            sense.name: gym_spaces.encode_sense(gym_spaces.get_nested_value(observation, key_path), sense)
            for key_path, sense in self._senses.items()
        }

    def encode_action(self, action: Any) -> np.ndarray:
        """Return the environment's `action` as it is stored: a vector if it is continuous, and otherwise an index."""
        parts = [np.ravel(gym_spaces.get_nested_value(action, key_path)) for key_path in self._action_spaces]
        components = np.concatenate(parts)
        if not np.isfinite(components).all():
            origin = self.settings.policy or self.settings.id
            raise InputError(f"{origin} returned an action that is not finite: {action}")
        if self.spec.action.kind == "continuous":
            dtypes = [space.dtype for space in self._action_spaces.values()]
            return components.astype(np.result_type(np.float32, *dtypes))
        low, high = gym_spaces.compute_bounds(self._action_spaces.values())
        return np.ravel_multi_index(tuple((components - low).astype(int)), tuple((high - low + 1).astype(int)))

    def decode_action(self, action: np.ndarray) -> Any:
        """Return the element of the action space that is nearest to the stored `action`. It inverts `encode_action`."""
        if self.spec.action.kind == "named":
            action = np.array(self.spec.action.names[action].split(","), int)
        return gym_spaces.build_space_element(self.env.action_space, iter(action))

    def _run_episode(self, episode: int, seed: int) -> Iterator[dict[str, Any]]:
        """Yield the rows of the episode numbered `episode`, which starts with `reset(seed=seed)`."""
        observation, _ = self.env.reset(seed=seed)
        self.reset_policy()
        for step in itertools.count():
            # Both are encoded before `step`, because an environment may modify either array in place.
            row = {"episode": episode, "step": np.int32(step), **self.encode_observation(observation)}
            action = self.policy(observation) if self.policy else self.env.action_space.sample()
            row["action"] = self.encode_action(action)
            observation, reward, terminated, truncated, _ = self.env.step(action)
            yield row | {"reward": _encode_reward(reward), "terminated": bool(terminated)}
            if terminated or truncated:
                return


def create_environment(settings: GymnasiumSettings) -> gymnasium.Env:
    """Return the environment that `settings.id` names, created with `settings.options`."""
    module_name, _, name = settings.id.rpartition(":")
    if module_name and hasattr(_import_module(module_name, "source.id"), name):
        return pkgutil.resolve_name(settings.id)(**settings.options)
    try:
        return gymnasium.make(name, **settings.options)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise InputError(f"source.options: {error}") from None
    except gymnasium.error.Error as error:
        raise InputError(f"source.id: {error} If a package registers it, write package:{name}") from None


def _encode_reward(reward: Any) -> float:
    """Return `reward` as a float, or NaN if it is not one finite number, as in a multi-objective environment."""
    values = np.ravel(reward)
    is_number = values.size == 1 and values.dtype.kind in "biuf"
    return float(values[0]) if is_number and np.isfinite(values[0]) else np.nan


def _resolve_function(reference: str, setting: str) -> Any:
    """Return the object named by the `module:attribute` string `reference`. Errors name the config key `setting`."""
    module_name, _, attribute = reference.partition(":")
    if not attribute or not hasattr(_import_module(module_name, setting), attribute.split(".")[0]):
        raise InputError(f"{setting}: {module_name} has no attribute {attribute!r}; write module:function")
    return pkgutil.resolve_name(reference)


def _import_module(module_name: str, setting: str) -> Any:
    """Import and return `module_name`. If it is missing, raise an InputError that names the config key `setting`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{setting}: {error}; install it on every node, or put it in the experiment file's directory"
        ) from None
