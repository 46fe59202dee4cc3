"""A trained network as a stateful controller."""

from dataclasses import replace
from typing import Any

import numpy as np

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.episode_batch import get_missing_action
from sensorimotor.datasets.user_inputs import Observation
from sensorimotor.methods.pga.inference.network_runner import InferenceResult, NetworkRunner
from sensorimotor.methods.pga.model.structures import FilterState
from sensorimotor_actors.errors import InputError


class Policy:
    """A controller. Call it with each observation in order to get the next action, and call `reset` between episodes.

    A discrete action is returned as one of `model.action_numbers`. An observation or a component that is None or NaN
    is replaced by the model's prediction.
    """

    MASKS_SELECTED_ACTIONS = True
    """Whether a model trained with `hidden_actions` ignores the policy's previous action, which it would repeat."""

    def __init__(self, runner: NetworkRunner) -> None:
        self._runner = replace(runner, needs_errors=False)
        self._spec = runner.network.spec
        if not self._spec.action.names:
            raise InputError(
                "This model was trained without actions, so it has no policy. Set source.action to train one."
            )
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent state, to start a new episode."""
        self._state: FilterState | None = None
        self._previous_actions: np.ndarray | None = None
        self._masks_previous_actions = self.MASKS_SELECTED_ACTIONS

    def __call__(self, observation: Observation, last_action: Any = None) -> Any:
        """Return the action for `observation`.

        `last_action` is the action that was executed after the previous observation, if it was not the policy's.
        """
        if last_action is not None:
            self._previous_actions = user_inputs.parse_actions(self._spec.action, [last_action])
            self._masks_previous_actions = False
        return self.select_actions(user_inputs.wrap_as_sequence(self._spec, observation))[0]

    def select_actions(self, observations: Observation) -> np.ndarray:
        """Return (agents, ...) actions for (agents, ...) `observations`, one step of several independent agents."""
        values, presence_mask = user_inputs.parse_observations(self._spec, observations)
        action_spec = self._spec.action
        is_discrete = action_spec.kind == "named"
        if self._previous_actions is None:
            agent_count = len(presence_mask)
            shape = (agent_count,) if is_discrete else (agent_count, len(action_spec.names))
            self._previous_actions = np.full(shape, get_missing_action(is_discrete))
        self._state, result = self._runner.advance_state(
            self._state,
            [array[None] for array in values],
            presence_mask[None],
            self._previous_actions[None],
            self._masks_previous_actions,
        )
        actions = self._compute_actions(self._state, presence_mask, result)
        self._previous_actions = actions
        self._masks_previous_actions = self.MASKS_SELECTED_ACTIONS
        return user_inputs.get_action_numbers(action_spec)[actions] if is_discrete else actions.copy()

    def _compute_actions(self, state: FilterState, presence_mask: np.ndarray, result: InferenceResult) -> np.ndarray:
        """Return (agents, components) actions or (agents,) action indices for this step. Planners override it."""
        return result.predicted_action[0]
