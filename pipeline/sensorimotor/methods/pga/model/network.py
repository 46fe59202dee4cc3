"""The base class of the networks that `Learner` trains and `NetworkRunner` runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.datasets.normalization import Normalizer
from sensorimotor.methods.pga.model.seeding import use_torch_seed
from sensorimotor.methods.pga.model.structures import FilterState, NetworkOutput, TrainingBatch
from sensorimotor.methods.pga.settings import ModelSettings
from sensorimotor.store.user_code import UserCode
from sensorimotor_actors.episodes import Spec


class Network(nn.Module, ABC):
    """A recurrent network for the observations and actions of `spec`, normalized with `statistics`.

    `encoder_code` locates the factory that `settings.encoder` names, and is None for the built-in encoders.
    """

    LOSS_NAMES: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        spec: Spec,
        statistics: DatasetStatistics,
        settings: ModelSettings,
        encoder_code: UserCode | None = None,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.statistics = statistics
        self.settings = settings
        self.encoder_code = encoder_code
        self.normalizer = Normalizer(spec, statistics)

    @property
    def device(self) -> torch.device:
        """The device that holds the parameters."""
        return next(self.parameters()).device

    @abstractmethod
    def create_initial_state(self, batch_size: int) -> FilterState:
        """Return the recurrent state before the first step of `batch_size` episodes."""

    @abstractmethod
    def forward(
        self,
        state: FilterState,
        observations: Sequence[Tensor],
        visible_mask: Tensor,
        actions: Tensor,
        needs_errors: bool = True,
    ) -> tuple[FilterState, NetworkOutput]:
        """Run along a sequence from `state` without sampling, and return the final state and each step's outputs.

        The tensors have the shapes of the fields of `TrainingBatch`. If `needs_errors` is false, the prediction
        errors in the output may be 0.
        """

    @abstractmethod
    def compute_losses(self, batch: TrainingBatch) -> Tensor:
        """Return the weighted loss terms for `batch` as a vector, in the order of `LOSS_NAMES`."""

    @abstractmethod
    def get_parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the parameters in the groups whose gradient norms are clipped separately."""

    def sync_target_network(self, update_count: int) -> None:
        """Update the target network, if there is one, after `update_count` gradient updates."""


def create_network[NetworkType: Network](
    network_class: type[NetworkType],
    spec: Spec,
    statistics: DatasetStatistics,
    settings: ModelSettings,
    seed: int,
    encoder_code: UserCode | None = None,
) -> NetworkType:
    """Return a `network_class` whose initial weights depend only on `seed`."""
    with use_torch_seed(seed):
        return network_class(spec, statistics, settings, encoder_code)
