"""The first level for a source without cameras, whose memory is the last `history` transitions.

The features F_t are the observation X_t, followed by a record of each of those transitions: its change of X, its
action, and whether it exists. They contain no learned state, so all steps of a training window run in parallel.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.methods.pga.model.dynamics import MAX_INPUT, DynamicsNetwork, invert_scale
from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.layers import GaussianCoder
from sensorimotor.methods.pga.model.masking import append_missing_flag, forward_fill
from sensorimotor.methods.pga.model.structures import FilterState, FilterTrace, PredictionErrors
from sensorimotor.methods.pga.settings import ModelSettings


class HistoryFilter(nn.Module):
    """A filter that predicts X_t from F_{t-1} and U_t, and computes Z_t from F_t and the error of that prediction.

    `change_stds` holds, for each observation, the standard deviation of each feature's change in one step.
    """

    change_std: Tensor
    inverse_change_std: Tensor
    membership: Tensor  # (observations, components): 1 where the component belongs to the observation

    def __init__(self, change_stds: Sequence[Sequence[float]], action_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.sizes = [len(stds) for stds in change_stds]
        self.component_count = sum(self.sizes)
        self.record_size = self.component_count + action_size + 2
        self.feature_count = self.component_count + settings.history * self.record_size
        hidden_size = settings.hidden
        # Predictions do not depend on Z and S, so narrower networks for those save time and cost no accuracy.
        self.state_hidden_size = max(hidden_size // 2, 1)
        self.dynamics = DynamicsNetwork(
            self.feature_count + action_size + 1, hidden_size, self.component_count, depth=3
        )
        self.std_head = nn.Linear(hidden_size, self.component_count)
        self.prior_network = GaussianCoder(hidden_size, hidden_size, settings.latent, settings.state_floor, depth=0)
        update_input_size = self.component_count + self.feature_count
        self.update_network = GaussianCoder(
            update_input_size, self.state_hidden_size, settings.latent, settings.state_floor, depth=1
        )
        self.state_decoder = nn.Linear(settings.latent, 2 * self.component_count)
        change_std = torch.tensor([std for stds in change_stds for std in stds]).float()
        membership = torch.eye(len(self.sizes)).repeat_interleave(torch.tensor(self.sizes), 1)
        self.register_buffer("change_std", change_std, persistent=False)
        self.register_buffer("inverse_change_std", invert_scale(change_std), persistent=False)
        self.register_buffer("membership", membership, persistent=False)

    def forward(
        self,
        state: FilterState,
        observations: Sequence[Tensor],
        recorded_mask: Tensor,
        visible_mask: Tensor,
        actions: Tensor,
        noise: Tensor,
        needs_errors: bool = True,
    ) -> tuple[FilterState, FilterTrace, PredictionErrors]:
        """Filter a sequence from `state`, and return the final state, the trace and the prediction errors.

        The tensors have the shapes of the fields of `TrainingBatch`. A missing value is replaced by its prediction,
        or in training by its previous value. The errors are an input of Z, so `needs_errors` has no effect.
        """
        values = torch.cat(list(observations), -1)
        mask = (recorded_mask @ self.membership) * (1 - values.isnan().float())
        actions = append_missing_flag(actions)
        has_predecessor = torch.cat([state.valid_mask[None, :, :1], torch.ones_like(recorded_mask[1:, :, :1])])
        build_features = self._build_features_in_parallel if self.training else self._build_features_recurrently
        features = build_features(state.features, values.nan_to_num(), mask, actions, has_predecessor)
        previous_features = features[:-1]
        features = features[1:]

        predicted_change, hidden = self.dynamics(torch.cat([previous_features, actions], -1))
        # Only the squared error trains the dynamics. The other losses would cost it most of its accuracy.
        hidden = hidden.detach()
        previous_mask = torch.cat([torch.ones_like(mask[:1]), mask[:-1]])
        error_mask = mask * previous_mask * has_predecessor * (self.change_std > 0)
        change = features[..., self.component_count : 2 * self.component_count]
        error = (predicted_change - change) * error_mask
        std = functional.softplus(self.std_head(hidden)) + self.settings.sense_floor
        weighted_error = error.detach() / std

        prior: Gaussian = self.prior_network(hidden)
        posterior: Gaussian = self.update_network(weighted_error.detach().clamp(-MAX_INPUT, MAX_INPUT), features)
        z = posterior.sample(noise[:, :, 1])
        reconstruction_error = self.state_decoder(z) - features[..., : 2 * self.component_count]
        has_action = 1 - actions[..., -1]
        component_counts = self.membership.sum(1)
        mse = (error.detach() * self.change_std).square() @ self.membership.T / component_counts
        errors = PredictionErrors(
            kl_divergence=posterior.compute_kl_divergence(prior).sum(-1) * has_predecessor[..., 0],
            nll=(0.5 * weighted_error.square() + std.log() * error_mask) @ self.membership.T,
            energy=weighted_error.detach().square() @ self.membership.T / component_counts,
            mse=mse.where(recorded_mask * has_predecessor > 0, torch.nan),
            feature_mse=error.square().mean(-1) * has_action + reconstruction_error.square().mean(-1),
        )
        latest_values = list(features[-1, :, : self.component_count].split(self.sizes, -1))
        final_state = FilterState(z[-1], features[-1], torch.ones_like(state.valid_mask), latest_values)
        return final_state, FilterTrace(z, posterior.mean, features, visible_mask), errors

    def predict_observations(self, state: FilterState, actions: Tensor) -> list[Tensor]:
        """Return each observation's (steps, batch, components) open-loop prediction from `state` under `actions`."""
        features = state.features
        has_predecessor = torch.ones_like(features[:, :1])
        predictions = []
        for action in append_missing_flag(actions):
            predictions.append(self._predict_values(features, action))
            features = self._append_step(features, predictions[-1], action, has_predecessor)
        return list(torch.stack(predictions).split(self.sizes, -1))

    def _predict_values(self, features: Tensor, action: Tensor) -> Tensor:
        """Return the (batch, components) mean of X_t for the `features` F_{t-1} and the `action` U_t."""
        change, _ = self.dynamics(torch.cat([features, action], -1))
        return features[:, : self.component_count] + change * self.change_std

    def _build_records(self, changes: Tensor, actions: Tensor, has_predecessor: Tensor) -> Tensor:
        """Return the (..., record_size) records of transitions. They are 0 where `has_predecessor` is 0."""
        return torch.cat([changes * self.inverse_change_std, actions, has_predecessor], -1) * has_predecessor

    def _append_step(self, features: Tensor, values: Tensor, action: Tensor, has_predecessor: Tensor) -> Tensor:
        """Return F_t for the (batch, features) `features` F_{t-1}, the `values` X_t and the `action` U_t."""
        record = self._build_records(values - features[:, : self.component_count], action, has_predecessor)
        return torch.cat([values, record, features[:, self.component_count : -self.record_size]], -1)

    def _build_features_recurrently(
        self, initial: Tensor, values: Tensor, mask: Tensor, actions: Tensor, has_predecessor: Tensor
    ) -> Tensor:
        """Return (steps + 1, batch, features) features from `initial`, with predicted `values` where `mask` is 0."""
        features = [initial]
        for step, action in enumerate(actions):
            predicted = self._predict_values(features[-1], action) * has_predecessor[step]
            imputed = values[step].where(mask[step] > 0, predicted)
            features.append(self._append_step(features[-1], imputed, action, has_predecessor[step]))
        return torch.stack(features)

    def _build_features_in_parallel(
        self, initial: Tensor, values: Tensor, mask: Tensor, actions: Tensor, has_predecessor: Tensor
    ) -> Tensor:
        """Return (steps + 1, batch, features) features from `initial`, forward-filling `values` where `mask` is 0."""
        history = self.settings.history
        filled = forward_fill(initial[:, : self.component_count], values, mask)
        initial_records = initial[:, self.component_count :].unflatten(1, (history, -1)).transpose(0, 1).flip(0)
        records = torch.cat([initial_records, self._build_records(filled.diff(dim=0), actions, has_predecessor)])
        lagged_records = [records[offset : offset + len(filled)] for offset in reversed(range(history))]
        return torch.cat([filled, *lagged_records], -1)
