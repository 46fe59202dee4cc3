"""The baselines for prediction: regressions of the standardized change of the observation on it and on the action."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.normalization import Normalizer
from sensorimotor.methods.pga.missing_actions import restrict_to_recorded_actions
from sensorimotor.methods.pga.model.dynamics import invert_scale
from sensorimotor.methods.pga.model.seeding import use_torch_seed
from sensorimotor.methods.pga.training.adam import Adam
from sensorimotor.methods.pga.training.schedule import Schedule

MLP_WIDTH = 128
MLP_BATCH_SIZE = 256
MLP_LEARNING_RATE = 3e-3
MLP_UPDATE_RATIO = 5
"""The number of updates of the MLP for each of `method.updates`."""
L2_PENALTY = 1e-3


@dataclass(frozen=True)
class ChangeRegression:
    """A `regression` from a normalized observation and action to the observation's change divided by `change_std`."""

    regression: Callable[[Tensor], Tensor]
    change_std: Tensor

    @torch.no_grad()
    def predict_values(self, values: Tensor, actions: Tensor) -> Tensor:
        """Return the (steps, batch, components) open-loop prediction from `values`, under (steps, ...) `actions`."""
        predictions = [values.nan_to_num()]
        for action in actions:
            change = self.regression(torch.cat([predictions[-1], action], -1))
            predictions.append(predictions[-1] + change * self.change_std)
        return torch.stack(predictions[1:])


def fit_baselines(normalizer: Normalizer, training: EpisodeBatch, pga_update_count: int) -> dict[str, ChangeRegression]:
    """Return the linear model and the MLP for the numeric steps `training`, by the suffix of their metrics' names.

    The result is empty if `training` has no transition with a recorded action.
    """
    rows = restrict_to_recorded_actions(training).get_row_indices(window=2)
    if not len(rows):
        return {}
    values = torch.cat(normalizer.encode_observations(training.observations), -1)
    actions = normalizer.action.encode(torch.from_numpy(training.actions[rows]))
    inputs = torch.cat([values[rows], actions], -1).nan_to_num()
    changes = (values[rows + 1] - values[rows]).nan_to_num()
    change_std = changes.square().mean(0).sqrt()
    targets = changes * invert_scale(change_std)
    return {
        "_linear": ChangeRegression(_fit_ridge(inputs, targets), change_std),
        "_mlp": ChangeRegression(_fit_mlp(inputs, targets, MLP_UPDATE_RATIO * pga_update_count), change_std),
    }


def _fit_ridge(inputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the ridge regression, with an intercept, from (rows, m) `inputs` to (rows, n) `targets`."""
    design_matrix = functional.pad(inputs, (0, 1), value=1).double()
    gram_matrix = design_matrix.T @ design_matrix + L2_PENALTY * torch.eye(design_matrix.shape[1])
    weights = torch.linalg.solve(gram_matrix, design_matrix.T @ targets.double()).float()
    return lambda batch: batch @ weights[:-1] + weights[-1]


def _fit_mlp(inputs: Tensor, targets: Tensor, update_count: int) -> nn.Module:
    """Return an MLP with two hidden layers, after `update_count` updates of Adam with a cosine decay."""
    with use_torch_seed(0):
        mlp = nn.Sequential(
            nn.Linear(inputs.shape[1], MLP_WIDTH),
            nn.SiLU(),
            nn.Linear(MLP_WIDTH, MLP_WIDTH),
            nn.SiLU(),
            nn.Linear(MLP_WIDTH, targets.shape[1]),
        )
    optimizer = Adam(list(mlp.parameters()))
    schedule = Schedule(update_count, patience=0)
    generator = np.random.default_rng(0)
    for update in range(update_count):
        rows = torch.from_numpy(generator.integers(len(inputs), size=MLP_BATCH_SIZE))
        mlp.zero_grad()
        functional.mse_loss(mlp(inputs[rows]), targets[rows]).backward()
        optimizer.step(torch.tensor(MLP_LEARNING_RATE * schedule.compute_rate_factor(update)))
    return mlp
