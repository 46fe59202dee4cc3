"""The PGA of Olier et al., §II: two levels, an action network, and their loss."""

import copy
from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.methods.pga.model.action_heads import create_action_head
from sensorimotor.methods.pga.model.feature_filter import FeatureFilter
from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.history_filter import HistoryFilter
from sensorimotor.methods.pga.model.network import Network
from sensorimotor.methods.pga.model.observation_filter import ObservationFilter
from sensorimotor.methods.pga.model.second_level import SecondLevel, compute_td_loss, compute_td_target
from sensorimotor.methods.pga.model.structures import (
    FilterState,
    FilterTrace,
    NetworkOutput,
    TrainingBatch,
    create_zero_state,
)
from sensorimotor.methods.pga.model.user_encoder import convert_to_channels_last, create_user_encoders
from sensorimotor.methods.pga.settings import ModelSettings, supports_history
from sensorimotor.store.user_code import UserCode
from sensorimotor_actors.episodes import Spec

MIN_DISTURBANCE = 0.5
"""The minimum difference between an action and its label, in standard deviations, that counts as a disturbance."""
DISTURBANCE_NOISE_RATIO = 4
"""A disturbance must also be this many times the median difference, which estimates the actuator noise."""


class Pga(Network):
    """The predictive grounding architecture: a filter for Z, a second level for S, and an action head."""

    LOSS_NAMES = ("senses", "kl", "control", "s")
    observation_weights: Tensor

    def __init__(
        self,
        spec: Spec,
        statistics: DatasetStatistics,
        settings: ModelSettings,
        encoder_code: UserCode | None = None,
    ) -> None:
        super().__init__(spec, statistics, settings, encoder_code)
        shapes = self.normalizer.shapes
        action_size = self.normalizer.action.size
        user_encoders = create_user_encoders(encoder_code, spec, shapes, settings.encoder_input_count)
        self.first_level: ObservationFilter | FeatureFilter | HistoryFilter
        state_settings = settings
        if settings.history and supports_history(settings, spec):
            change_stds = [statistics.change_deviations[sense.name] for sense in spec.senses]
            self.first_level = HistoryFilter(change_stds, action_size, settings)
            state_settings = settings.model_copy(update={"hidden": self.first_level.state_hidden_size})
        else:
            filter_class = ObservationFilter if settings.error == "senses" else FeatureFilter
            self.first_level = filter_class(shapes, action_size, settings, user_encoders)
        is_discrete = self.normalizer.has_discrete_actions
        self.action_head = (
            create_action_head(2 * settings.latent, action_size, is_discrete, state_settings) if action_size else None
        )
        self.second_level = SecondLevel(shapes, self.first_level.feature_count, state_settings)
        self.target_network = copy.deepcopy(self.second_level).requires_grad_(False)
        weights = [settings.image_weight if sense.kind == "image" else settings.vector_weight for sense in spec.senses]
        self.register_buffer("observation_weights", torch.tensor(weights), persistent=False)
        convert_to_channels_last(self)

    @override
    def create_initial_state(self, batch_size: int) -> FilterState:
        feature_count = self.first_level.feature_count
        return create_zero_state(self.normalizer.shapes, batch_size, self.settings.latent, feature_count, self.device)

    @override
    def forward(
        self,
        state: FilterState,
        observations: Sequence[Tensor],
        visible_mask: Tensor,
        actions: Tensor,
        needs_errors: bool = True,
    ) -> tuple[FilterState, NetworkOutput]:
        zero_noise = actions.new_zeros(*actions.shape[:2], 2, 1)
        state, trace, errors = self.first_level(
            state, observations, visible_mask, visible_mask, actions, zero_noise, needs_errors
        )
        s = self.second_level(observations, trace).mean
        next_actions = self.predict_action(trace.z, s, actions)
        return state, NetworkOutput(trace.z, s, errors.energy.amax(-1), errors.mse, next_actions)

    def predict_action(self, z: Tensor, s: Tensor, previous_action: Tensor) -> Tensor:
        """Return the most probable U_{t+1} ~ φ^U(Z_t, S_t) of §II-B, for `z` and `s` of shape (..., latent)."""
        if self.action_head is None:
            return previous_action
        return self.action_head.predict_action(self.build_action_input(z, s), previous_action)

    def build_action_input(self, z: Tensor, s: Tensor) -> Tensor:
        """Return the (..., 2 * latent) input of φ^U. `s` is detached, so that the imitation loss does not train it."""
        return torch.cat([z, s.detach()], -1)

    @override
    def compute_losses(self, batch: TrainingBatch) -> Tensor:
        """Return the three weighted terms of -L_T in §II-D, followed by the second level's loss.

        The terms of -L_T are -log P(X_t | Z̃_t) with the feature error, KL(Z_t ‖ Z̃_t), and -log P(U_{t+1} | Z_t, S_t).
        Each is a mean over the steps and the windows of `batch`.
        """
        settings = self.settings
        initial_state = self.create_initial_state(batch.noise.shape[1])
        _, trace, errors = self.first_level(
            initial_state, batch.observations, batch.recorded_mask, batch.visible_mask, batch.actions, batch.noise
        )
        # Decoders that were trained without the action would infer it from the state, and then ignore a planned one.
        nll = errors.nll * batch.actions.isfinite().all(-1, keepdim=True)
        prediction_loss = (nll * self.observation_weights).sum(-1) + settings.feature_weight * errors.feature_mse
        s: Gaussian = self.second_level(batch.observations, trace)
        imitation_loss = torch.zeros_like(prediction_loss)
        if self.action_head:
            action_input = self.build_action_input(trace.z, s.mean)
            imitation_loss = self.action_head.compute_nll(action_input, batch.actions, batch.labels) * batch.label_mask
        expert_mask = compute_expert_action_mask(batch, settings.batch // settings.micro_batches)
        losses = [
            prediction_loss.mean(),
            settings.kl_weight * errors.kl_divergence.mean(),
            settings.control_weight * imitation_loss.mean(),
            self.compute_second_level_loss(s, batch.observations, trace, expert_mask),
        ]
        return torch.stack(losses)

    def compute_second_level_loss(
        self, s: Gaussian, observations: Sequence[Tensor], trace: FilterTrace, expert_mask: Tensor
    ) -> Tensor:
        """Return the scalar loss of §II-D for the (steps, batch, latent) `s`, against the target network φ^s'."""
        settings = self.settings
        with torch.no_grad():
            s_target = self.target_network(observations, trace).mean
        target = compute_td_target(trace.z_mean, s_target, expert_mask, settings.gamma, settings.s_lambda)
        return compute_td_loss(s, target, expert_mask, is_squared=settings.s_loss == "squared")

    @override
    def get_parameter_groups(self) -> list[list[nn.Parameter]]:
        first_level_parameters = list(self.first_level.parameters())
        if self.action_head:
            first_level_parameters.extend(self.action_head.parameters())
        groups = [first_level_parameters, list(self.second_level.parameters())]
        if isinstance(self.first_level, HistoryFilter):
            dynamics_parameters = list(self.first_level.dynamics.parameters())
            excluded_parameters = set(dynamics_parameters)
            groups[0] = [parameter for parameter in first_level_parameters if parameter not in excluded_parameters]
            groups.append(dynamics_parameters)
        return groups

    @override
    def sync_target_network(self, update_count: int) -> None:
        """Copy φ^s to φ^s' if `update_count` is a multiple of the paper's k (§II-D)."""
        if update_count % self.settings.target_every == 0:
            self.target_network.load_state_dict(self.second_level.state_dict())


def compute_expert_action_mask(batch: TrainingBatch, micro_batch_size: int) -> Tensor:
    """Return a (steps - 1, batch, 1) mask that is false where the executed action was a disturbance of its label.

    The actuator noise is estimated in each group of `micro_batch_size` windows, so that the result does not depend on
    how many micro-batches `batch` contains.
    """
    differences = (batch.labels[:-1] - batch.actions[1:]).nan_to_num().abs()
    # The zero column defines the maximum for a source without actions.
    max_differences = functional.pad(differences, (0, 1)).amax(-1).unflatten(1, (-1, micro_batch_size))
    noise_level = max_differences.transpose(0, 1).flatten(1).median(1, keepdim=True).values
    threshold = (DISTURBANCE_NOISE_RATIO * noise_level).clamp(min=MIN_DISTURBANCE)
    return (max_differences < threshold).flatten(1)[..., None]
