"""Sampling training windows from episodes, with mirroring and masking as data augmentation.

The episodes stay on the training device, which gathers and mirrors the windows. Random numbers are drawn on the host,
so that every device trains on the same windows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.pga.missing_actions import find_missing_actions
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor_actors.episodes import Mirror, Spec
from sensorimotor_actors.errors import InputError

MAX_MASKED_STEPS = 6
FULL_MASK_PROBABILITY = 0.3
"""The probability that a mask covers all observations, as in open-loop prediction, rather than only the cameras."""
WINDOWS_PER_BLOCK = 4
VALIDATION_BLOCK_PERIOD = 10


@dataclass(frozen=True)
class Windows:
    """A batch of windows in the source's units. Every tensor has the shape (steps, batch, ...)."""

    observations: list[Tensor]
    recorded_mask: Tensor  # (steps, batch, observations): true where the observation was recorded
    visible_mask: Tensor  # `recorded_mask` without the observations that are masked from the network
    previous_actions: Tensor
    action_mask: Tensor  # (steps, batch): false where the previous action is masked or missing
    labels: Tensor
    label_mask: Tensor  # (steps, batch): false where the label is missing
    noise: Tensor  # (steps, batch, 2, latent): standard normal noise for the network's samples


class _Column:
    """The (rows, ...) `values` of one column on `device`. An image mirrors horizontally, and a vector by `mirror`."""

    def __init__(self, values: np.ndarray, mirror: Mirror | None, is_image: bool, device: torch.device) -> None:
        if values.dtype.kind == "u" and not is_image:  # torch has few kernels for unsigned integers.
            values = values.astype(np.int64)
        self._values = torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device)
        self._is_image = is_image
        self._has_mirror = is_image or mirror is not None
        if is_image:
            width = values.shape[-2]
            self._order = torch.arange(3 * width, device=device).view(width, 3).flip(0).flatten()
        elif mirror:
            self._order = torch.tensor(mirror.order, device=device)
            self._sign = torch.tensor(mirror.sign, device=device).to(self._values.dtype)

    def gather_windows(self, rows: Tensor, mirrored_windows: Tensor | None = None) -> Tensor:
        """Return the values in the (steps, batch) `rows`, mirrored at the batch indices `mirrored_windows`."""
        windows = self._values.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        if mirrored_windows is None or not self._has_mirror:
            return windows
        selected = windows.index_select(1, mirrored_windows)
        if self._is_image:  # On a CPU, this is twice as fast as `flip`.
            pixel_rows = selected.flatten(-2)
            mirrored = pixel_rows.gather(-1, self._order.expand_as(pixel_rows)).view_as(selected)
        else:
            mirrored = selected.index_select(-1, self._order) * self._sign
        return windows.index_copy_(1, mirrored_windows, mirrored)


class WindowSampler:
    """A stateless sampler of windows of `settings.window` consecutive rows of `episodes`, on `device`.

    `start_rows` holds the first row of every window. `validation_start_rows` and `training_start_rows` are subsets of
    it whose windows have no row in common.
    """

    def __init__(self, spec: Spec, episodes: EpisodeBatch, settings: ModelSettings, device: str = "cpu") -> None:
        self.spec = spec
        self.device = torch.device(device)
        self.settings = settings
        self.start_rows = episodes.get_row_indices(window=settings.window)
        if not len(self.start_rows):
            longest = np.diff(episodes.spans).max(initial=0)
            raise InputError(
                f"method.window is {settings.window}, but the longest training episode has {longest} steps. "
                "Set a lower method.window."
            )
        self.validation_start_rows, self.training_start_rows = _split_validation_windows(
            self.start_rows, settings.window
        )
        is_discrete = spec.action.kind == "named"
        previous_actions = episodes.get_previous_actions()
        action_mask = ~find_missing_actions(previous_actions, is_discrete)
        action_mask[episodes.spans[:, 0]] = True  # The action before an episode is the rest action.
        self._observations = [
            self._create_column(values, sense.mirror, is_image=sense.kind == "image")
            for sense, values in zip(spec.senses, episodes.observations, strict=True)
        ]
        self._previous_actions = self._create_column(previous_actions, spec.action.mirror)
        self._labels = self._create_column(episodes.labels, spec.action.mirror)
        self._recorded_mask = self._create_column(episodes.presence_mask)
        self._action_mask = self._create_column(action_mask)
        self._label_mask = self._create_column(~find_missing_actions(episodes.labels, is_discrete))

    def sample_windows(self, start_rows: np.ndarray, window_count: int, generator: np.random.Generator) -> Windows:
        """Return `window_count` augmented windows, whose first rows `generator` draws from `start_rows`."""
        settings = self.settings
        rows = self._upload_array(generator.choice(start_rows, window_count) + np.arange(settings.window)[:, None])
        mirrored_windows = None
        if settings.mirror and self.spec.action.mirror:
            mirrored_windows = self._upload_array(np.flatnonzero(generator.random(window_count) < 0.5))
        is_visible = self._upload_array(~self._sample_masked_observations(window_count, generator))
        has_actions = self._upload_array(generator.random(window_count) >= settings.hidden_actions)
        noise = generator.standard_normal((settings.window, window_count, 2, settings.latent), np.float32)
        recorded_mask = self._recorded_mask.gather_windows(rows)
        return Windows(
            observations=[column.gather_windows(rows, mirrored_windows) for column in self._observations],
            recorded_mask=recorded_mask,
            visible_mask=recorded_mask & is_visible,
            previous_actions=self._previous_actions.gather_windows(rows, mirrored_windows),
            action_mask=self._action_mask.gather_windows(rows) & has_actions,
            labels=self._labels.gather_windows(rows, mirrored_windows),
            label_mask=self._label_mask.gather_windows(rows),
            noise=self._upload_array(noise),
        )

    def _create_column(self, values: np.ndarray, mirror: Mirror | None = None, is_image: bool = False) -> _Column:
        return _Column(values, mirror, is_image, self.device)

    def _upload_array(self, values: np.ndarray) -> Tensor:
        """Return `values` on the device. A copy from pinned memory does not wait for the GPU's queued work."""
        tensor = torch.from_numpy(values)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def _sample_masked_observations(self, window_count: int, generator: np.random.Generator) -> np.ndarray:
        """Return a (steps, window_count, observations) array that is true in at most one interval of each window."""
        first_steps = generator.integers(1, self.settings.window, window_count)
        lengths = generator.integers(1, MAX_MASKED_STEPS + 1, window_count)
        has_mask = generator.random(window_count) < self.settings.blanking
        is_full_mask = generator.random((window_count, 1)) < FULL_MASK_PROBABILITY
        offsets = np.arange(self.settings.window)[:, None] - first_steps
        is_masked_step = (offsets >= 0) & (offsets < lengths) & has_mask
        is_masked_observation = is_full_mask | [sense.kind == "image" for sense in self.spec.senses]
        return is_masked_step[..., None] & is_masked_observation


type SamplerProvider = Callable[[int, int], WindowSampler]
"""A function from the index of an update and the index of a micro-batch to the sampler for that micro-batch."""


def _split_validation_windows(start_rows: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `start_rows` of the windows inside every tenth block of rows, and of those outside these blocks.

    If that gives too few validation windows, the first result is empty and the second is all of `start_rows`.
    """
    end_rows = np.stack([start_rows, start_rows + window - 1])
    block_indices = end_rows // (WINDOWS_PER_BLOCK * window)
    is_in_validation_block = block_indices % VALIDATION_BLOCK_PERIOD == VALIDATION_BLOCK_PERIOD // 2
    validation_rows = start_rows[is_in_validation_block.all(axis=0)]
    training_rows = start_rows[~is_in_validation_block.any(axis=0)]
    if len(validation_rows) < 2 * window or not len(training_rows):
        return start_rows[:0], start_rows
    return validation_rows, training_rows
