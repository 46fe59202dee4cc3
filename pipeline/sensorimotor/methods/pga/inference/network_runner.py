"""Running a trained network on numpy arrays in the source's units."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets.episode_batch import EpisodeBatch, compute_block_size
from sensorimotor.datasets.torch_threads import use_single_thread
from sensorimotor.methods.pga.devices import check_device
from sensorimotor.methods.pga.missing_actions import find_missing_actions
from sensorimotor.methods.pga.model.network import Network
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.methods.pga.model.structures import FilterState
from sensorimotor.methods.pga.serialization import deserialize_network

MAX_PARALLEL_SPANS = 256
MAX_BLOCK_STEPS = 1_024
DEVICE_BLOCK_FACTOR = 16
"""The ratio of the number of steps in one call on a GPU to that on a CPU."""


@dataclass(frozen=True)
class InferenceResult:
    """The network's outputs for each step. They are causal: they depend only on that step and on earlier ones."""

    z: np.ndarray  # (steps, latent)
    s: np.ndarray  # (steps, latent)
    energy: np.ndarray  # (steps,): the mean square of the precision-weighted error, maximized over the observations
    squared_errors: np.ndarray  # (steps, observations): the mean squared prediction error
    predicted_action: np.ndarray  # (steps, components), or (steps,) indices of discrete actions

    def select_rows(self, rows: np.ndarray) -> InferenceResult:
        """Return the result with every array indexed by `rows`, an array of indices or a mask."""
        return InferenceResult(*(values[rows] for values in vars(self).values()))

    @classmethod
    def concatenate(cls, results: Sequence[InferenceResult]) -> InferenceResult:
        """Return the steps of all `results`, in order."""
        return cls(*(np.concatenate([getattr(result, field.name) for result in results]) for field in fields(cls)))


@dataclass(frozen=True)
class NetworkRunner:
    """Runs `network` without gradients. If `needs_errors` is false, it skips the decoders where it can."""

    network: Network
    needs_errors: bool = True
    device_network: Network | None = None  # A copy of `network` on a GPU, which runs instead of it.

    def copy_to_device(self, device: str) -> NetworkRunner:
        """Return a runner that computes on `device`. Its `network`, arguments and results stay on the CPU."""
        if device == "cpu":
            return self
        check_device(device)
        return replace(self, device_network=copy.deepcopy(self.network).to(device))

    @property
    def block_size(self) -> int:
        """The maximum number of steps, summed over the batch, to pass to one call."""
        return compute_block_size(self.network.spec) * (DEVICE_BLOCK_FACTOR if self.device_network else 1)

    @torch.inference_mode()
    @use_single_thread()
    def advance_state(
        self,
        state: FilterState | None,
        observations: Sequence[np.ndarray],
        presence_mask: np.ndarray,
        previous_actions: np.ndarray,
        are_predicted_actions: bool = False,
    ) -> tuple[FilterState, InferenceResult]:
        """Run along (steps, batch, ...) arrays, and return the final state and the (steps, batch, ...) outputs.

        `state` is None at the start of an episode. `are_predicted_actions` means that the network itself chose
        `previous_actions`, which a network that was trained with `hidden_actions` then ignores.
        """
        network = self.device_network or self.network
        device = network.device
        actions = self._encode_previous_actions(previous_actions, starts_episode=state is None).to(device)
        if are_predicted_actions and network.settings.hidden_actions:
            actions = torch.full_like(actions, torch.nan)
        if state is None:
            state = network.create_initial_state(presence_mask.shape[1])
        tensors = [torch.tensor(np.ascontiguousarray(values), device=device) for values in observations]
        normalized_observations = network.normalizer.encode_observations(tensors)
        visible_mask = torch.tensor(presence_mask, device=device).float()
        state, output = network(state, normalized_observations, visible_mask, actions, self.needs_errors)
        result = InferenceResult(
            z=output.z.cpu().numpy(),
            s=output.s.cpu().numpy(),
            energy=output.energy.cpu().numpy(),
            squared_errors=output.squared_errors.cpu().numpy(),
            predicted_action=network.normalizer.action.decode(output.action).cpu().numpy(),
        )
        return state, result

    @torch.inference_mode()
    @use_single_thread()
    def predict_observations(self, state: FilterState, actions: np.ndarray) -> list[np.ndarray]:
        """Return each observation's (steps, batch, ...) open-loop prediction under (steps, batch, ...) `actions`."""
        network = self.device_network or self.network
        assert isinstance(network, Pga)
        normalizer = network.normalizer
        normalized_actions = normalizer.action.encode(torch.tensor(actions, device=network.device))
        predictions = network.first_level.predict_observations(state, normalized_actions)
        return [
            observation_normalizer.decode(prediction).cpu().numpy()
            for observation_normalizer, prediction in zip(normalizer.observations, predictions, strict=True)
        ]

    def encode_episodes(self, episodes: EpisodeBatch, uses_predicted_actions: bool = False) -> InferenceResult:
        """Return the outputs for `episodes.get_row_indices()`. Spans of similar length are batched together.

        With `uses_predicted_actions`, the network receives its own previous prediction instead of the recorded action,
        as a policy does.
        """
        is_autoregressive = uses_predicted_actions and not self.network.settings.hidden_actions
        previous_actions = episodes.get_previous_actions()
        max_rows_per_call = self.block_size
        batch_size = min(MAX_PARALLEL_SPANS, max_rows_per_call)
        sorted_spans = episodes.spans[np.argsort(np.diff(episodes.spans).ravel(), kind="stable")]
        results = []
        result_rows = []
        for first_span in range(0, len(sorted_spans), batch_size):
            starts, stops = sorted_spans[first_span : first_span + batch_size].T
            offsets = np.arange((stops - starts).max())
            block_steps = 1 if is_autoregressive else min(max_rows_per_call // len(starts), MAX_BLOCK_STEPS)
            state = None
            predicted_actions = previous_actions[starts][None]
            for offset in offsets[::block_steps]:
                rows = starts + offsets[offset : offset + block_steps, None]
                is_in_span = rows < stops
                rows = np.minimum(rows, stops - 1)  # Shorter spans are padded with their last row.
                observations = [values[rows] for values in episodes.observations]
                actions = predicted_actions if is_autoregressive else previous_actions[rows]
                state, result = self.advance_state(
                    state, observations, episodes.presence_mask[rows], actions, uses_predicted_actions
                )
                predicted_actions = result.predicted_action
                results.append(result.select_rows(is_in_span))
                result_rows.append(rows[is_in_span])
        return InferenceResult.concatenate(results).select_rows(np.argsort(np.concatenate(result_rows)))

    def _encode_previous_actions(self, previous_actions: np.ndarray, starts_episode: bool) -> Tensor:
        """Return normalized actions, with NaN for a missing one. The action before an episode is the rest action."""
        normalizer = self.network.normalizer
        is_missing = find_missing_actions(previous_actions, normalizer.has_discrete_actions)
        if starts_episode:
            is_missing[0] = False
        actions = normalizer.action.encode(torch.tensor(previous_actions))
        return actions.masked_fill(torch.from_numpy(is_missing)[..., None], torch.nan)


def load_network_runner(data: bytes, network_class: type[Network]) -> NetworkRunner:
    """Return a runner for `data`, the `weights` file that a training stage wrote for a `network_class`."""
    network, _ = deserialize_network(data, network_class)
    return NetworkRunner(network)
