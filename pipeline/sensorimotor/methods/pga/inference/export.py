"""Exporting one step of a PGA's policy and anomaly score as an ONNX graph."""

import torch
from torch import Tensor

from sensorimotor.datasets.episode_batch import MISSING_DISCRETE_ACTION
from sensorimotor.features.signal_extraction import StepBlock
from sensorimotor.methods.monitor.onnx_export import ExportedStep, export_step
from sensorimotor.methods.monitor.step_scorer import StepScorer
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.model.structures import FilterState


def export_pga(network: Pga, scorer: StepScorer | None, threshold: float | None) -> bytes:
    """Return the ONNX file of `network` and `scorer`. Without a scorer, `surprise` is the network's `energy`."""
    output_names = ["action", "surprise", "next_state"] if network.spec.action.names else ["surprise", "next_state"]
    return export_step(PgaStep(network, scorer), network.statistics, output_names, threshold)


class PgaStep(ExportedStep):
    """One call of a `Policy` and of a `StreamingDetector`, with their recurrent state as an argument.

    The state consists of a flag that is 0 before the first step, the policy's previous action if there are actions,
    the tensors of the `FilterState`, and the scorer's state.
    """

    def __init__(self, network: Pga, scorer: StepScorer | None) -> None:
        action_spec = network.spec.action
        action_templates = []
        if action_spec.kind == "named":
            action_templates.append(torch.zeros(1, dtype=torch.int64))
        elif action_spec.names:
            action_templates.append(torch.zeros(1, len(action_spec.names), dtype=torch.float64))
        # A policy that ignores its own actions needs a second filter state, because the anomaly score uses them.
        batch_size = 2 if network.settings.hidden_actions and action_spec.names else 1
        filter_templates = _flatten_filter_state(network.create_initial_state(batch_size))
        scorer_templates = scorer.create_initial_state() if scorer else []
        super().__init__(network.spec, [torch.zeros(1), *action_templates, *filter_templates, *scorer_templates])
        self.network = network
        self.scorer = scorer
        self.batch_size = batch_size
        self.filter_tensor_count = len(filter_templates)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Return the action (if there are actions), the anomaly score and the next state."""
        normalizer = self.network.normalizer
        has_actions = bool(self.spec.action.names)
        observations, presence_mask, (has_started, *state), previous_action = self.parse_arguments(arguments)
        action_inputs = torch.zeros(1, 0)
        if has_actions:
            selected_action = state.pop(0)
            previous_action, action_inputs = self._resolve_previous_action(
                previous_action, selected_action, has_started
            )
        z, features, valid_mask, *latest_observations = state[: self.filter_tensor_count]
        scorer_state = state[self.filter_tensor_count :]

        filter_state, output = self.network(
            FilterState(z, features, valid_mask, latest_observations),
            normalizer.encode_observations(
                [values.expand(1, self.batch_size, *values.shape[1:]) for values in observations]
            ),
            presence_mask.float().expand(1, self.batch_size, -1),
            action_inputs[None],
        )
        surprise = output.energy[0, 0]
        if self.scorer:
            frame_errors = output.squared_errors[0, :1]
            block = StepBlock(observations, presence_mask, previous_action, frame_errors, has_started == 0)
            scorer_state, scores = self.scorer(scorer_state, block)
            surprise = scores.surprise[0]

        recurrent_state = [*_flatten_filter_state(filter_state), *scorer_state]
        if not has_actions:
            return surprise, self.packer.pack_state([torch.ones(1), *recurrent_state])
        action = normalizer.action.decode(output.action[0, -1:])
        next_state = self.packer.pack_state([torch.ones(1), action, *recurrent_state])
        if normalizer.has_discrete_actions:
            action = self.action_numbers.index_select(0, action)
        return action[0], surprise, next_state

    def _resolve_previous_action(
        self, last_action: Tensor, selected_action: Tensor, has_started: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (1, ...) raw action that led to this step, and the network's (batch_size, n) action input.

        That action is the caller's `last_action` or, if that is missing, the policy's previous `selected_action`.
        """
        normalizer = self.network.normalizer
        if normalizer.has_discrete_actions:
            is_overridden = last_action >= 0
            selected_action = selected_action.where(has_started > 0, MISSING_DISCRETE_ACTION)
        else:
            is_overridden = last_action.isfinite().all()
            selected_action = selected_action.where(has_started > 0, torch.nan)
        previous_action = last_action.where(is_overridden, selected_action)
        normalized_action = normalizer.action.encode(previous_action)
        action_inputs = [normalized_action, normalized_action.where(is_overridden, torch.nan)]
        return previous_action, torch.cat(action_inputs[: self.batch_size])


def _flatten_filter_state(state: FilterState) -> list[Tensor]:
    return [state.z, state.features, state.valid_mask, *state.observations]
