"""The behavior cloning baseline: a recurrent policy with the PGA's inputs and no world model."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn

from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.methods.pga.model.action_heads import create_action_head
from sensorimotor.methods.pga.model.feature_extraction import FeatureExtractor
from sensorimotor.methods.pga.model.masking import append_missing_flag
from sensorimotor.methods.pga.model.network import Network
from sensorimotor.methods.pga.model.structures import FilterState, NetworkOutput, TrainingBatch, create_zero_state
from sensorimotor.methods.pga.model.user_encoder import create_user_encoders
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.store.user_code import UserCode
from sensorimotor_actors.episodes import Spec


class BehaviorCloningPolicy(Network):
    """The PGA's feature extractor and action head, joined by a GRU. `FilterState.z` holds the GRU's hidden state."""

    LOSS_NAMES = ("control",)

    def __init__(
        self,
        spec: Spec,
        statistics: DatasetStatistics,
        settings: ModelSettings,
        encoder_code: UserCode | None = None,
    ) -> None:
        super().__init__(spec, statistics, settings, encoder_code)
        action_size = self.normalizer.action.size
        user_encoders = create_user_encoders(encoder_code, spec, self.normalizer.shapes)
        self.feature_extractor = FeatureExtractor(self.normalizer.shapes, settings.hidden, user_encoders)
        input_size = self.feature_extractor.feature_count + len(spec.senses) + action_size + 1
        hidden_size = self.feature_extractor.features_per_observation
        self.gru = nn.GRU(input_size, hidden_size)
        self.action_head = create_action_head(hidden_size, action_size, self.normalizer.has_discrete_actions, settings)

    @override
    def create_initial_state(self, batch_size: int) -> FilterState:
        return create_zero_state(self.normalizer.shapes, batch_size, self.gru.hidden_size, 0, self.device)

    @override
    def forward(
        self,
        state: FilterState,
        observations: Sequence[Tensor],
        visible_mask: Tensor,
        actions: Tensor,
        needs_errors: bool = True,
    ) -> tuple[FilterState, NetworkOutput]:
        """Return the final state and the predicted actions. The outputs Z, S and the errors have no components."""
        state, hidden_states = self._run_gru(state, observations, visible_mask, visible_mask, actions)
        empty_tensor = hidden_states[..., :0]
        next_actions = self.action_head.predict_action(hidden_states, actions)
        return state, NetworkOutput(
            z=empty_tensor,
            s=empty_tensor,
            energy=empty_tensor.sum(-1),
            squared_errors=empty_tensor,
            action=next_actions,
        )

    @override
    def compute_losses(self, batch: TrainingBatch) -> Tensor:
        initial_state = self.create_initial_state(batch.actions.shape[1])
        _, hidden_states = self._run_gru(
            initial_state, batch.observations, batch.recorded_mask, batch.visible_mask, batch.actions
        )
        nll = self.action_head.compute_nll(hidden_states, batch.actions, batch.labels) * batch.label_mask
        return self.settings.control_weight * nll.mean()[None]

    @override
    def get_parameter_groups(self) -> list[list[nn.Parameter]]:
        return [list(self.parameters())]

    def _run_gru(
        self,
        state: FilterState,
        observations: Sequence[Tensor],
        recorded_mask: Tensor,
        visible_mask: Tensor,
        actions: Tensor,
    ) -> tuple[FilterState, Tensor]:
        """Return the final state and the (steps, batch, hidden) GRU outputs for a sequence that follows `state`."""
        encoder_output = self.feature_extractor(state, observations, recorded_mask, visible_mask)
        inputs = torch.cat([encoder_output.features, visible_mask, append_missing_flag(actions)], -1)
        hidden_states, _ = self.gru(inputs, state.z[None])
        latest_observations = [filled_values[-1] for filled_values in encoder_output.filled_observations]
        return FilterState(hidden_states[-1], state.features, visible_mask[-1], latest_observations), hidden_states
