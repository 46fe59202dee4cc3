"""The first level with `error: features`, which computes the prediction error between features.

The recurrence contains only small fully connected layers. The encoders run before it and the decoders after it, on
all steps in parallel.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sensorimotor.methods.pga.model.decoders import create_decoder, decode_autoregressively
from sensorimotor.methods.pga.model.feature_extraction import FeatureExtractor
from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.layers import GaussianCoder, create_mlp
from sensorimotor.methods.pga.model.masking import (
    align_mask,
    append_missing_flag,
    compute_component_mask,
    replace_nan_with_zero,
)
from sensorimotor.methods.pga.model.structures import FilterState, FilterTrace, PredictionErrors
from sensorimotor.methods.pga.model.user_encoder import UserEncoder
from sensorimotor.methods.pga.settings import ModelSettings

IMAGE_DECODING_STRIDE = 5
"""In training, the image decoders run on one step in this many."""


class FeatureFilter(nn.Module):
    """A recurrent filter that updates Z from the error of its prediction of the observations' features."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        action_size: int,
        settings: ModelSettings,
        user_encoders: Sequence[UserEncoder | None],
    ) -> None:
        super().__init__()
        self.feature_extractor = FeatureExtractor(shapes, settings.hidden, user_encoders)
        self.feature_count = self.feature_extractor.feature_count
        prior_input_size = settings.latent + action_size + 1
        context_size = prior_input_size + self.feature_count
        update_input_size = context_size + self.feature_count + len(shapes)
        self.prior_network = GaussianCoder(
            prior_input_size, settings.hidden, settings.latent, settings.state_floor, depth=1
        )
        self.feature_predictor = create_mlp(context_size, settings.hidden)
        self.feature_predictor.append(nn.Linear(settings.hidden, self.feature_count))
        self.update_network = GaussianCoder(update_input_size, settings.hidden, settings.latent, settings.state_floor)
        self.decoders = nn.ModuleList(create_decoder(shape, context_size, settings) for shape in shapes)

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

        The tensors have the shapes of the fields of `TrainingBatch`. If `needs_errors` is false, the decoders do not
        run, and the errors of the observations are 0.
        """
        encoder_output = self.feature_extractor(state, observations, recorded_mask, visible_mask)
        step_inputs = zip(
            encoder_output.features,
            encoder_output.feature_mask,
            visible_mask,
            append_missing_flag(actions),
            noise,
            strict=True,
        )
        z = state.z
        features = state.features
        step_outputs = []
        for observed_features, feature_mask, step_visible_mask, action, step_noise in step_inputs:
            prior, context, predicted_features = self.predict_features(z, features, action, step_noise[:, 0])
            error = (observed_features - predicted_features) * feature_mask
            posterior, features = self.update_state(z, predicted_features, error, step_visible_mask, action)
            z = posterior.sample(step_noise[:, 1])
            step_outputs.append((z, features, context, predicted_features, *prior, *posterior))
        z_sequence, feature_sequence, contexts, predictions, *moments = map(
            torch.stack, zip(*step_outputs, strict=True)
        )
        prior = Gaussian(*moments[:2])
        posterior = Gaussian(*moments[2:])

        was_recorded = torch.cat([state.valid_mask[None], recorded_mask[:-1]])
        nll, energy, mse = self._compute_observation_errors(
            contexts,
            observations if needs_errors else [],
            encoder_output.filled_observations,
            was_recorded * recorded_mask,
        )
        has_predecessor = was_recorded.amax(-1)
        feature_mse = ((predictions - encoder_output.features.detach()) * encoder_output.feature_mask).square().mean(-1)
        kl_divergence = posterior.compute_kl_divergence(prior).sum(-1)
        errors = PredictionErrors(kl_divergence * has_predecessor, nll, energy, mse, feature_mse * has_predecessor)
        final_state = FilterState(
            z, features, visible_mask[-1], [filled_values[-1] for filled_values in encoder_output.filled_observations]
        )
        return final_state, FilterTrace(z_sequence, posterior.mean, feature_sequence, visible_mask), errors

    def predict_features(
        self, z: Tensor, features: Tensor, action: Tensor, noise: Tensor | None
    ) -> tuple[Gaussian, Tensor, Tensor]:
        """Compute the prior Z̃_t ~ φ^prior(Z_{t-1}, U_t) of §II-B, and F̃_t = F_{t-1} + predictor(Z̃_t, U_t, F_{t-1}).

        `z` is (batch, latent), `features` is (batch, features), and `action` is (batch, action_size + 1). The results
        are the prior, the context (Z̃_t, U_t, F_{t-1}) that the decoders take, and F̃_t.
        """
        prior: Gaussian = self.prior_network(z, action)
        context = torch.cat([prior.sample(noise), action, features], -1)
        return prior, context, features + self.feature_predictor(context)

    def update_state(
        self, z: Tensor, predicted_features: Tensor, error: Tensor, visible_mask: Tensor, action: Tensor
    ) -> tuple[Gaussian, Tensor]:
        """Return the posterior Z_t ~ φ^Z(E_t, F_t, U_t, Z_{t-1}), the update step of §II-B, and F_t = F̃_t + E_t.

        `error` is E_t, of shape (batch, features). It is 0 where the (batch, observations) `visible_mask` is 0.
        """
        features = predicted_features + error
        return self.update_network(error, features, visible_mask, action, z), features

    def predict_observations(self, state: FilterState, actions: Tensor) -> list[Tensor]:
        """Return each observation's (steps, batch, ...) open-loop prediction from `state` under `actions`."""
        z = state.z
        features = state.features
        zero_error = torch.zeros_like(features)
        zero_mask = torch.zeros_like(state.valid_mask)
        step_contexts = []
        for action in append_missing_flag(actions):
            _, context, predicted_features = self.predict_features(z, features, action, None)
            posterior, features = self.update_state(z, predicted_features, zero_error, zero_mask, action)
            z = posterior.mean
            step_contexts.append(context)
        contexts = torch.stack(step_contexts)
        return [
            decode_autoregressively(decoder, contexts, initial)
            for decoder, initial in zip(self.decoders, state.observations, strict=True)
        ]

    def _compute_observation_errors(
        self, contexts: Tensor, observations: Sequence[Tensor], filled_observations: Sequence[Tensor], mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode X̃_t ~ φ^X(context, X_{t-1}), and return the `nll`, `energy` and `mse` of `PredictionErrors`.

        `mask` and the results have the shape (steps, batch, observations). Only entries where `mask` is 1 are scored.
        """
        nll = torch.zeros_like(mask)
        energy = torch.zeros_like(mask)
        mse = torch.zeros_like(mask)
        for index, values in enumerate(observations):
            step_count, batch_size = values.shape[:2]
            steps = slice(None)
            if self.training and values.ndim == 5:
                # The offset makes the last step one of those decoded.
                steps = slice((step_count - 2) % IMAGE_DECODING_STRIDE + 1, None, IMAGE_DECODING_STRIDE)
            target = _flatten_steps(values[steps])
            previous_values = _flatten_steps(filled_observations[index][:-1][steps])
            prediction: Gaussian = self.decoders[index](_flatten_steps(contexts[steps]), previous_values)
            target_mask = align_mask(mask[steps, :, index].flatten(), target) * compute_component_mask(target)
            _, step_nll, step_energy = prediction.compute_prediction_error(replace_nan_with_zero(target), target_mask)
            nll[steps, :, index] = step_nll.view(-1, batch_size) * (step_count / len(values[steps]))
            energy[steps, :, index] = step_energy.view(-1, batch_size)
            if not self.training:
                squared_errors = prediction.compute_mse(target, mask[..., index].flatten())
                mse[..., index] = squared_errors.view(step_count, batch_size)
        return nll, energy, mse


def _flatten_steps(values: Tensor) -> Tensor:
    """Return (steps, batch, ...) `values` as a contiguous (steps * batch, ...) tensor."""
    return values.contiguous().flatten(0, 1)
