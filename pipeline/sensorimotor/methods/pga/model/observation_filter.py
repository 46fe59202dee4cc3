"""The first level with `error: senses`, as in Olier et al., §II-B.

The encoders and the decoders are inside the recurrence, so they run one step at a time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sensorimotor.methods.pga.model.decoders import create_decoder
from sensorimotor.methods.pga.model.gaussian import Gaussian
from sensorimotor.methods.pga.model.layers import GaussianCoder, create_encoder, create_mlp
from sensorimotor.methods.pga.model.masking import align_mask, center_observation, compute_component_mask
from sensorimotor.methods.pga.model.structures import FilterState, FilterTrace, PredictionErrors
from sensorimotor.methods.pga.model.user_encoder import UserEncoder
from sensorimotor.methods.pga.settings import ModelSettings


class ObservationFilter(nn.Module):
    """A recurrent filter that updates Z from the error of the observations that its prior predicts."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        action_size: int,
        settings: ModelSettings,
        user_encoders: Sequence[UserEncoder | None],
    ) -> None:
        super().__init__()
        self.settings = settings
        self.encoders = nn.ModuleList()
        for shape, user_encoder in zip(shapes, user_encoders, strict=True):
            if user_encoder:
                encoder: nn.Module = nn.Sequential(user_encoder, *create_mlp(user_encoder.output_size, settings.hidden))
            else:
                encoder = create_encoder(shape, settings.encoder_input_count, settings.hidden, settings.vision)
            self.encoders.append(encoder)
        self.decoders = nn.ModuleList(create_decoder(shape, settings.latent, settings) for shape in shapes)
        self.feature_count = len(shapes) * settings.hidden
        self.mask_input_size = len(shapes) if settings.blanking else 0
        prior_input_size = settings.latent + action_size
        update_input_size = self.feature_count + self.mask_input_size + prior_input_size
        self.update_network = GaussianCoder(update_input_size, settings.hidden, settings.latent, settings.state_floor)
        self.prior_network = GaussianCoder(prior_input_size, settings.hidden, settings.latent, settings.state_floor)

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

        The tensors have the shapes of the fields of `TrainingBatch`. The update takes the errors as its input, so
        they are computed whatever `needs_errors` is.
        """
        observations = [values.contiguous() for values in observations]
        step_traces = []
        step_errors = []
        for step, action in enumerate(actions.nan_to_num()):
            step_observations = [values[step] for values in observations]
            state, trace, errors = self.filter_step(state, step_observations, visible_mask[step], action, noise[step])
            step_traces.append(trace)
            step_errors.append(errors)
        trace = FilterTrace(*map(torch.stack, zip(*step_traces, strict=True)))
        errors = PredictionErrors(*map(torch.stack, zip(*step_errors, strict=True)))
        return state, trace, errors._replace(nll=errors.nll * recorded_mask)

    def predict_observations(self, state: FilterState, actions: Tensor) -> list[Tensor]:
        """Return each observation's (steps, batch, ...) open-loop prediction from `state` under `actions`."""
        zero_mask = torch.zeros_like(state.valid_mask)
        zero_noise = state.z.new_zeros(len(state.z), 2, 1)
        predictions = []
        for action in actions:
            state, _, _ = self.filter_step(state, state.observations, zero_mask, action, zero_noise)
            predictions.append(state.observations)
        return [torch.stack(steps) for steps in zip(*predictions, strict=True)]

    def filter_step(
        self, state: FilterState, observations: Sequence[Tensor], visible_mask: Tensor, action: Tensor, noise: Tensor
    ) -> tuple[FilterState, FilterTrace, PredictionErrors]:
        """Run the three steps of §II-B on (batch, ...) `observations` X_t and the (batch, action_size) `action` U_t.

        1. Prior estimation: Z̃_t ~ φ^prior(Z_{t-1}, U_t).
        2. Input estimation: X̃_t ~ φ^X(Z̃_t).
        3. Update: Z_t ~ φ^Z(ε_t, U_t, Z_{t-1}), where ε_t is the precision-weighted error of X̃_t.

        A value that is NaN, or is masked by the (batch, observations) `visible_mask`, is replaced by its prediction,
        so its error is 0. The error of an episode's first step is also 0. `noise` is (batch, 2, latent).
        """
        prior: Gaussian = self.prior_network(state.z, action)
        prior_sample = prior.sample(noise[:, 0])
        imputed_observations = []
        features = []
        nlls = []
        energies = []
        mse = torch.zeros_like(visible_mask)
        for index, raw_values in enumerate(observations):
            valid_mask = align_mask(state.valid_mask[:, index], raw_values)
            component_mask = compute_component_mask(raw_values)
            input_mask = align_mask(visible_mask[:, index], raw_values) * component_mask
            values = raw_values.nan_to_num()
            prediction: Gaussian = self.decoders[index](prior_sample, state.observations[index])
            error, nll, energy = prediction.compute_prediction_error(values, valid_mask * component_mask)
            imputed_values = torch.lerp(prediction.mean.detach() * valid_mask, values, input_mask)
            imputed_observations.append(imputed_values)
            features.append(self._encode_error(index, error.detach() * input_mask, imputed_values))
            nlls.append(nll)
            energies.append(energy)
            if not self.training:
                mse[:, index] = prediction.compute_mse(values, state.valid_mask[:, index] * visible_mask[:, index])
        posterior: Gaussian = self.update_network(*features, visible_mask[:, : self.mask_input_size], action, state.z)
        z = posterior.sample(noise[:, 1])
        trace = FilterTrace(z, posterior.mean, torch.cat(features, -1), visible_mask)
        kl_divergence = posterior.compute_kl_divergence(prior).sum(-1) * state.valid_mask[:, 0]
        errors = PredictionErrors(
            kl_divergence=kl_divergence,
            nll=torch.stack(nlls, -1),
            energy=torch.stack(energies, -1) * visible_mask,
            mse=mse,
            feature_mse=torch.zeros_like(kl_divergence),
        )
        return FilterState(z, trace.features, torch.ones_like(visible_mask), imputed_observations), trace, errors

    def _encode_error(self, index: int, error: Tensor, values: Tensor) -> Tensor:
        """Return the (batch, hidden) features of observation `index` from its `error` and, if set, its `values`."""
        if self.settings.error_clip:
            error = error.clamp(-self.settings.error_clip, self.settings.error_clip)
        inputs = torch.cat([error, center_observation(values)], 1) if self.settings.observe else error
        return self.encoders[index](inputs)
