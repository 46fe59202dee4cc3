"""The learning rate schedule, with early stopping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

WARM_UP_FRACTION = 0.05
VALIDATION_INTERVAL = 25
"""The number of updates between evaluations of the validation loss."""
MIN_RELATIVE_IMPROVEMENT = 0.02
"""The minimum decrease of a loss term that counts as an improvement, as a fraction of its total decrease so far."""
COOLDOWN_FRACTION = 0.5
"""The number of updates that follow a plateau, as a fraction of the number before it."""
VALIDATION_END_FRACTION = 0.6
"""The fraction of the updates after which validation ends, because a cooldown would then save almost no time."""


@dataclass
class Schedule:
    """A linear warm-up and a cosine decay over `max_updates`, or a linear cooldown after the validation loss plateaus.

    A plateau is `patience` updates in which no loss term improves. A `patience` of 0 disables early stopping.
    """

    max_updates: int
    patience: int
    validation_losses: list[list[float]] = field(default_factory=list)
    plateau_update: int | None = None

    @property
    def total_updates(self) -> int:
        """The number of updates after which training ends."""
        if self.plateau_update is None:
            return self.max_updates
        return round((1 + COOLDOWN_FRACTION) * self.plateau_update)

    def is_validating(self, update: int) -> bool:
        """Return whether the validation windows are excluded from training, and evaluated, at index `update`."""
        is_enabled = self.patience > 0 and self.plateau_update is None
        return is_enabled and update < VALIDATION_END_FRACTION * self.max_updates

    def compute_rate_factor(self, update: int) -> float:
        """Return the learning rate at index `update`, as a fraction of the peak rate."""
        if self.plateau_update is None:
            return self._compute_cosine_factor(update)
        remaining_updates = self.total_updates - update
        cooldown_updates = self.total_updates - self.plateau_update
        return self._compute_cosine_factor(self.plateau_update) * remaining_updates / cooldown_updates

    def record_validation(self, update: int, losses: Sequence[float]) -> None:
        """Record the validation loss terms after `update` updates, and start the cooldown if all have plateaued."""
        self.validation_losses.append(list(losses))
        recent_count = math.ceil(self.patience / VALIDATION_INTERVAL)
        if len(self.validation_losses) <= recent_count:
            return
        histories = zip(*self.validation_losses, strict=True)
        if not any(_has_improved(history, recent_count) for history in histories):
            self.plateau_update = update

    def _compute_cosine_factor(self, update: int) -> float:
        warm_up_factor = min(1, (update + 1) / (WARM_UP_FRACTION * self.max_updates))
        return warm_up_factor * (0.51 + 0.49 * math.cos(math.pi * update / self.max_updates))


def _has_improved(history: Sequence[float], recent_count: int) -> bool:
    """Return whether one of the last `recent_count` losses in `history` improves on all the earlier ones."""
    earlier_minimum = min(history[:-recent_count])
    min_improvement = MIN_RELATIVE_IMPROVEMENT * (history[0] - earlier_minimum)
    return min(history[-recent_count:]) < earlier_minimum - min_improvement
