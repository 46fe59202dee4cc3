"""Adam through torch's functional API, because `torch.optim.Adam` takes seconds to import torch's compiler."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Fused Adam for `parameters`, with torch's default betas and no weight decay."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = list(parameters)
        self.first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self.step_counts = [parameter.new_zeros(()) for parameter in parameters]

    @property
    def state_tensors(self) -> list[Tensor]:
        """The tensors that a checkpoint must contain."""
        return [*self.first_moments, *self.second_moments, *self.step_counts]

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        """Update the parameters from their gradients, with the scalar `learning_rate`."""
        adam(
            params=self.parameters,
            grads=[parameter.grad for parameter in self.parameters if parameter.grad is not None],
            exp_avgs=self.first_moments,
            exp_avg_sqs=self.second_moments,
            max_exp_avg_sqs=[],
            state_steps=self.step_counts,
            fused=True,
            capturable=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
