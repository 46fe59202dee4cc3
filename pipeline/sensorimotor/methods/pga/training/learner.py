"""Data-parallel gradient descent whose result on CPUs is bitwise independent of the number of workers.

A batch consists of a fixed number of micro-batches. Each one's windows and noise depend only on the seed, the update
index and its own index, and their gradients are summed in index order. A checkpoint therefore needs no generator state.
"""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensorimotor.methods.pga.model.network import Network
from sensorimotor.methods.pga.model.seeding import use_torch_seed
from sensorimotor.methods.pga.training.adam import Adam
from sensorimotor.methods.pga.training.collation import build_batch, flatten_windows
from sensorimotor.methods.pga.training.cuda_graphs import CudaGraphFunction, use_tf32
from sensorimotor.methods.pga.training.deferred_gradients import DeferredGradients
from sensorimotor.methods.pga.training.distributed import SINGLE_PROCESS, ProcessGroup
from sensorimotor.methods.pga.training.muon import Muon, is_muon_parameter
from sensorimotor.methods.pga.training.sampler import SamplerProvider
from sensorimotor.methods.pga.training.schedule import VALIDATION_INTERVAL, Schedule

MAX_GRADIENT_NORM = 10.0
MAX_PENDING_UPDATES = 25
"""The number of updates that may be queued on a GPU before their losses are checked for divergence."""
VALIDATION_LOSS_NAMES = ("senses", "control")
VALIDATION_WINDOW_COUNT = 96


class Learner:
    """One worker's replica of `network`, with its optimizers and its schedule."""

    def __init__(self, network: Network, seed: int, process_group: ProcessGroup = SINGLE_PROCESS) -> None:
        settings = network.settings
        self.settings = settings
        self.seed = seed
        self.process_group = process_group
        self.device = torch.device(process_group.device)
        self.network = network.to(self.device).train()
        self.schedule = Schedule(settings.updates, settings.patience)

        self._parameter_groups = [
            [parameter for parameter in group if parameter.requires_grad] for group in network.get_parameter_groups()
        ]
        self._parameters = [parameter for group in self._parameter_groups for parameter in group]
        muon_parameters = []
        adam_parameters = []
        for parameter in self._parameters:
            if settings.optimiser == "muon" and is_muon_parameter(parameter):
                muon_parameters.append(parameter)
            else:
                adam_parameters.append(parameter)
        self._muon = Muon(muon_parameters)
        self._adam = Adam(adam_parameters)

        # A micro-batch's result is one vector: the gradient of each parameter, followed by the loss terms.
        self._segment_sizes = [*(parameter.numel() for parameter in self._parameters), len(network.LOSS_NAMES)]
        self._micro_batch_size = settings.batch // settings.micro_batches
        self._loss_history: list[list[float]] = []
        self._pending_results: list[Tensor] = []
        self._validation_tensors: list[Tensor] | None = None

        local_micro_batches = list(range(process_group.rank, settings.micro_batches, process_group.world_size))
        self._micro_batch_groups = [[micro_batch] for micro_batch in local_micro_batches]
        self._gradient_function: Callable[..., Tensor] = self._compute_gradient
        self._optimizer_function: Callable[..., Tensor] = self._apply_gradient
        if self.device.type != "cpu":
            # On a GPU, one pass over all local micro-batches takes barely longer than a pass over one.
            self._micro_batch_groups = [local_micro_batches]
            self._gradient_function = self._compute_device_gradient
        if self.device.type == "cuda":
            self._gradient_function = CudaGraphFunction(self._compute_device_gradient, self.device)
            self._optimizer_function = CudaGraphFunction(self._apply_gradient, self.device)

    @property
    def update_count(self) -> int:
        """The number of updates so far, including those that a GPU is still executing."""
        return len(self._loss_history) + len(self._pending_results)

    @property
    def loss_history(self) -> list[list[float]]:
        """The loss terms of every update so far, in the order of the network's `LOSS_NAMES`."""
        self._wait_for_updates()
        return self._loss_history

    def run_update(self, get_sampler: SamplerProvider) -> None:
        """Make one gradient update. On a GPU it is asynchronous, so that sampling overlaps with the computation."""
        if self.device.type == "cpu" or len(self._pending_results) >= MAX_PENDING_UPDATES:
            self._wait_for_updates()
        update = self.update_count
        results = torch.empty(self.settings.micro_batches, sum(self._segment_sizes), device=self.device)
        for micro_batches in self._micro_batch_groups:
            tensors = self.sample_tensors(get_sampler, update, micro_batches)
            # A user's encoder may draw from the global generator, as dropout does.
            with use_torch_seed(hash((self.seed, update, micro_batches[0]))):
                result = self._gradient_function(*tensors)
            for micro_batch in micro_batches:
                results[micro_batch] = result
        self.process_group.gather_rows(results)
        learning_rate = self.settings.learning_rate * self.schedule.compute_rate_factor(update)
        learning_rate_tensor = torch.full((), learning_rate, device=self.device)
        self._pending_results.append(self._optimizer_function(results.mean(0), learning_rate_tensor).clone())
        self.network.sync_target_network(self.update_count)
        if self.update_count % VALIDATION_INTERVAL == 0 and self.schedule.is_validating(self.update_count):
            self._run_validation(get_sampler)

    def sample_tensors(self, get_sampler: SamplerProvider, update: int, micro_batches: Sequence[int]) -> list[Tensor]:
        """Return the arguments of `compute_losses` for the indices `micro_batches` of `update`, as one batch."""
        samples = []
        for micro_batch in micro_batches:
            sampler = get_sampler(update, micro_batch)
            start_rows = sampler.training_start_rows if self.schedule.is_validating(update) else sampler.start_rows
            generator = np.random.default_rng([self.seed, update, micro_batch])
            samples.append(flatten_windows(sampler.sample_windows(start_rows, self._micro_batch_size, generator)))
        if len(samples) == 1:
            return samples[0]
        return [torch.cat(tensors, 1) for tensors in zip(*samples, strict=True)]

    def compute_losses(self, *tensors: Tensor) -> Tensor:
        """Return the network's loss terms for `tensors`, a result of `sample_tensors`."""
        return self.network.compute_losses(build_batch(tensors, self.network.normalizer))

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint that consists only of tensors and plain values."""
        return {
            "network": self.network.state_dict(),
            "optimizers": self._get_optimizer_tensors(),
            "loss_history": self.loss_history,
            "schedule": vars(self.schedule),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from `state`, a result of `state_dict`."""
        self.network.load_state_dict(state["network"])
        for tensor, saved_tensor in zip(self._get_optimizer_tensors(), state["optimizers"], strict=True):
            tensor.copy_(saved_tensor)
        self.schedule = Schedule(**state["schedule"])
        self._loss_history = state["loss_history"]
        self._pending_results = []

    def _get_optimizer_tensors(self) -> list[Tensor]:
        return [*self._adam.state_tensors, *self._muon.momentum_buffers]

    def _run_validation(self, get_sampler: SamplerProvider) -> None:
        """Compute the validation losses on rank 0, and record them in every rank's schedule."""
        losses = []
        if self.process_group.rank == 0 and (tensors := self._get_validation_tensors(get_sampler)):
            with torch.no_grad(), use_torch_seed(self.seed):
                loss_by_name = dict(zip(self.network.LOSS_NAMES, self.compute_losses(*tensors).tolist(), strict=True))
            losses = [loss_by_name[name] for name in VALIDATION_LOSS_NAMES if name in loss_by_name]
        losses = json.loads(self.process_group.broadcast_bytes(json.dumps(losses).encode()))
        if losses:
            self.schedule.record_validation(self.update_count, losses)

    def _get_validation_tensors(self, get_sampler: SamplerProvider) -> list[Tensor]:
        """Return the fixed validation batch, or an empty list if the dataset is too small to have one."""
        if self._validation_tensors is None:
            sampler = get_sampler(0, 0)
            self._validation_tensors = []
            if len(sampler.validation_start_rows):
                window_count = math.ceil(VALIDATION_WINDOW_COUNT / self._micro_batch_size) * self._micro_batch_size
                generator = np.random.default_rng(self.seed)
                windows = sampler.sample_windows(sampler.validation_start_rows, window_count, generator)
                self._validation_tensors = [tensor.to(self.device) for tensor in flatten_windows(windows)]
        return self._validation_tensors

    def _compute_gradient(self, *tensors: Tensor) -> Tensor:
        """Return the flattened gradient of the total loss for `tensors`, followed by the loss terms."""
        losses = self.compute_losses(*tensors)
        # The backward pass of `grid_sample` crashes the process on non-finite inputs.
        if not losses.isfinite().all():
            return torch.full([sum(self._segment_sizes)], torch.nan)
        gradients = torch.autograd.grad(losses.sum(), self._parameters, materialize_grads=True)
        return _flatten_result(gradients, losses)

    def _compute_device_gradient(self, *tensors: Tensor) -> Tensor:
        """Return the result of `_compute_gradient` with fewer kernels, in TF32, and without reading any value."""
        batch = build_batch(tensors, self.network.normalizer)  # Whitening the actions needs full precision.
        with use_tf32():
            with DeferredGradients() as deferred_gradients:
                losses = self.network.compute_losses(batch)
            gradients = deferred_gradients.compute_gradients(losses.sum(), self._parameters)
        return _flatten_result(gradients, losses)

    def _apply_gradient(self, gradient_and_losses: Tensor, learning_rate: Tensor) -> Tensor:
        """Step the optimizers with a result of `_compute_gradient`, and return the losses and the gradient's norm."""
        *gradients, losses = gradient_and_losses.split(self._segment_sizes)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient.view(parameter.shape))
        norms = [torch.nn.utils.clip_grad_norm_(group, MAX_GRADIENT_NORM) for group in self._parameter_groups]
        self._adam.step(learning_rate)
        self._muon.step(learning_rate)
        return torch.cat([losses, torch.stack(norms).norm()[None]])

    def _wait_for_updates(self) -> None:
        """Record the losses of the pending updates. All workers have the same results, so all raise on divergence."""
        if not self._pending_results:
            return
        for result in torch.stack(self._pending_results).tolist():
            if not np.isfinite(result).all():
                raise FloatingPointError(
                    f"Training diverged at update {len(self._loss_history)}. "
                    f"Set method.learning_rate below {self.settings.learning_rate:g}."
                )
            self._loss_history.append(result[:-1])
            self._pending_results.pop(0)


def _flatten_result(gradients: Sequence[Tensor], losses: Tensor) -> Tensor:
    return torch.cat([*(gradient.flatten() for gradient in gradients), losses.detach()])
