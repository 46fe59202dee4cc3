"""The anomaly detector of PGA format 2. Every constant here is part of that format.

Ridge regression predicts each signal. Four features of its residuals are averaged by EWMAs over four time scales. Ten
Mahalanobis distances of those averages, and the PGA's frame error, are pooled by a weighted log-sum-exp, which a
piecewise linear curve maps to surprise. A signal that is missing or unchanged for too long is an alarm too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sensorimotor.features.recurrence import scan_linear_recurrence, shift_rows

LAG_COUNT = 5
RESIDUAL, DRIFT, MAGNITUDE, LEVEL = range(4)
FEATURE_COUNT = 4
TIME_CONSTANTS = (1, 4, 16, 64)
BIAS_TIME_CONSTANT = 400
MIN_RESIDUAL_MAGNITUDE = 0.1
FRAME_ERROR_WEIGHT = 32
POOLING_SHARPNESS = 0.5
SINGLE_STEP_SHARPNESS = 2.0
SINGLE_STEP_OFFSET = 1.5
FEATURE_ATTRIBUTION_WEIGHTS = (1.0, 0.0, 1.0, 2.0)
STALL_ATTRIBUTION_WEIGHT = 10

STORED_BUFFER_KEYS = {
    "is_predicted": "is_predicted",
    "is_frame_error": "is_picture_error",
    "ridge_weights": "predictor",
    "residual_std": "deviation",
    "bias_gain": "offset_gain",
    "max_bias": "widest_offset",
    "feature_means": "centres",
    "precisions": "precisions",
    "shorter_variance": "shorter_variance",
    "statistic_medians": "usual_cue",
    "statistic_scales": "cue_spread",
    "knots": "knots",
    "slopes": "slopes",
    "stall_limits": "longest_stalls",
    "stall_surprise": "rarest",
}
"""The key under which a file stores each buffer of `ReleasedDetector`."""


class DetectorStatistic(NamedTuple):
    """A squared Mahalanobis distance of one EWMA, and its weight in the pooled score."""

    feature: int
    time_constant: int
    is_single_signal: bool  # whether it is the largest contribution of one signal, and not the whole distance
    weight: float


STATISTICS = (
    DetectorStatistic(RESIDUAL, 1, True, 0.1),
    DetectorStatistic(RESIDUAL, 4, True, 1),
    DetectorStatistic(RESIDUAL, 16, True, 2),
    DetectorStatistic(RESIDUAL, 16, False, 1),
    DetectorStatistic(DRIFT, 16, False, 1),
    DetectorStatistic(DRIFT, 64, True, 1),
    DetectorStatistic(DRIFT, 64, False, 2.5),
    DetectorStatistic(MAGNITUDE, 16, True, 0.5),
    DetectorStatistic(MAGNITUDE, 64, True, 0.3),
    DetectorStatistic(LEVEL, 16, True, 0.3),
)


class ReleasedState(NamedTuple):
    """What is carried from one row to the next. It is all zeros before an episode."""

    recent_signals: Tensor  # (LAG_COUNT, signals), the latest first
    bias: Tensor  # (signals,)
    averages: Tensor  # (features, time constants, signals)
    stall_lengths: Tensor  # (2, signals): for how many steps each has been missing, and unchanged
    step: Tensor  # (1,): the index of the step in its episode


class ReleasedScores(NamedTuple):
    """The (rows,) surprise of a block, and the (rows, signals) attribution and predicted signals."""

    surprise: Tensor
    attribution: Tensor
    expected: Tensor


class ReleasedDetector(nn.Module):
    """The detector whose buffers a file holds in `stored`, under `STORED_BUFFER_KEYS`."""

    is_predicted: Tensor  # 0 for an action, which is only an input
    is_frame_error: Tensor
    ridge_weights: Tensor
    residual_std: Tensor
    bias_gain: Tensor  # the fraction of an episode's mean residual that is normal, as the wind on a flight is
    max_bias: Tensor
    feature_means: Tensor
    precisions: Tensor
    shorter_variance: Tensor  # of the next shorter EWMA, in the units of each EWMA
    statistic_medians: Tensor
    statistic_scales: Tensor
    knots: Tensor
    slopes: Tensor
    stall_limits: Tensor
    stall_surprise: Tensor

    def __init__(self, stored: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, key in STORED_BUFFER_KEYS.items():
            self.register_buffer(name, stored[key])

    def to_dict(self) -> dict[str, Tensor]:
        """Return the stored form."""
        return {key: self.get_buffer(name) for name, key in STORED_BUFFER_KEYS.items()}

    def create_initial_state(self) -> ReleasedState:
        """Return the state before an episode."""
        signal_count = len(self.residual_std)
        return ReleasedState(
            recent_signals=torch.zeros(LAG_COUNT, signal_count),
            bias=torch.zeros(signal_count),
            averages=torch.zeros(FEATURE_COUNT, len(TIME_CONSTANTS), signal_count),
            stall_lengths=torch.zeros(2, signal_count),
            step=torch.zeros(1),
        )

    def forward(self, state: ReleasedState, signals: Tensor, is_first: Tensor) -> tuple[ReleasedState, ReleasedScores]:
        """Return the next state and the scores of `signals` (rows, signals). `is_first` marks episode starts."""
        continuation_mask = 1 - is_first.float()[:, None]
        is_known = signals.isfinite().float()
        is_missing = 1 - is_known
        filled = scan_linear_recurrence(is_missing * continuation_mask, signals.nan_to_num(), state.recent_signals[0])
        lagged = [filled]
        for previous_row in state.recent_signals:
            lagged.append(torch.where(continuation_mask > 0, shift_rows(lagged[-1], previous_row), filled))
        ridge_inputs = torch.cat(
            [filled * (1 - self.is_predicted), *lagged[1:], torch.ones_like(continuation_mask)], -1
        )
        expected = ridge_inputs @ self.ridge_weights

        is_unchanged = (filled == lagged[1]).float() * continuation_mask
        stall_lengths = scan_linear_recurrence(
            torch.stack([is_missing * continuation_mask, is_unchanged], 1),
            torch.stack([is_missing, is_unchanged * is_known], 1),
            state.stall_lengths,
        )
        was_known = shift_rows(stall_lengths[:, 0], state.stall_lengths[0]) == 0
        steps = scan_linear_recurrence(continuation_mask, continuation_mask, state.step)
        has_residual = is_known * self.is_predicted * (was_known & (steps >= LAG_COUNT)).float()
        residuals = (filled - expected) / self.residual_std * has_residual

        biases = _compute_ewma(residuals.asinh(), BIAS_TIME_CONSTANT, continuation_mask, state.bias)
        normal_biases = self.bias_gain * biases.clamp(-self.max_bias, self.max_bias)
        magnitudes = (residuals.abs() + MIN_RESIDUAL_MAGNITUDE).log()
        features = torch.stack([residuals - normal_biases, residuals.asinh() - normal_biases, magnitudes, filled], 1)
        features = (features - self.feature_means) * torch.stack([has_residual] * 3 + [is_known], 1)
        time_constants = torch.tensor(TIME_CONSTANTS).float()[:, None]
        averages = _compute_ewma(
            features[:, :, None], time_constants, continuation_mask[..., None, None], state.averages
        )

        statistics, contributions = self._compute_statistics(averages)
        score, frame_error_weight = self._pool_statistics(statistics)
        surprise = (score[:, None] - self.knots[:-1]).clamp(min=0).minimum(
            self.knots[1:] - self.knots[:-1]
        ) @ self.slopes
        excess = (stall_lengths / self.stall_limits).amax(1)
        stall_surprise = torch.where(excess > 1, self.stall_surprise + excess.clamp(min=1).log(), 0)
        attribution = self._compute_attribution(contributions, frame_error_weight) * surprise[:, None]

        recent_signals = torch.stack([rows[-1] for rows in lagged[:-1]])
        next_state = ReleasedState(recent_signals, biases[-1], averages[-1], stall_lengths[-1], steps[-1])
        return next_state, ReleasedScores(
            surprise=surprise.maximum(stall_surprise.amax(-1)),
            attribution=attribution + STALL_ATTRIBUTION_WEIGHT * stall_surprise,
            expected=expected,
        )

    def _compute_statistics(self, averages: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (rows, statistics) log distances, and each signal's contribution to each of `averages`.

        Each EWMA is gated by the next shorter one, so that it decays soon after a fault ends.
        """
        directions = torch.einsum("rvsi,vsij->rvsj", averages, self.precisions)
        distances = (directions * averages).sum(-1).clamp(min=1e-6)
        contributions = self._compute_contributions(directions)
        shorter_averages = torch.cat([averages[:, :, :1], averages[:, :, :-1]], 2)
        gates = ((directions * shorter_averages).sum(-1) + (self.shorter_variance * distances).sqrt()) / distances
        gated = torch.stack([distances, contributions.amax(-1)], -1) * gates.clamp(0, 1).square()[..., None]
        selected = [
            gated[:, statistic.feature, TIME_CONSTANTS.index(statistic.time_constant), int(statistic.is_single_signal)]
            for statistic in STATISTICS
        ]
        frame_error = torch.where(self.is_frame_error > 0, averages[:, LEVEL, 0], -100).amax(-1, keepdim=True)
        return torch.cat([(torch.stack(selected, -1) + 0.5).log(), frame_error], -1), contributions

    def _compute_contributions(self, directions: Tensor) -> Tensor:
        """Return each signal's reconstruction-based contribution to each EWMA's distance.

        A new fault shows in one residual. Once the predictor has followed it, it shows in the others too.
        """
        identity = torch.eye(len(self.residual_std))
        steady_state_gain = self.ridge_weights[:-1].unflatten(0, (LAG_COUNT + 1, -1)).sum(0)
        persistent_signature = (identity - steady_state_gain) / self.residual_std * self.is_predicted
        signatures = torch.stack([persistent_signature, persistent_signature, identity, identity])[:, None]
        signature_norms = (signatures @ self.precisions * signatures).sum(-1).clamp(min=1e-9)
        persistent = torch.einsum("rvsi,vji->rvsj", directions, signatures[:, 0]).square() / signature_norms
        return persistent.maximum(directions.square() / (self.precisions * identity).sum(-1))

    def _pool_statistics(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (rows,) log-sum-exp of the standardized `statistics`, and the frame error's weight in it."""
        weights = torch.tensor([*(statistic.weight for statistic in STATISTICS), FRAME_ERROR_WEIGHT])
        is_used = torch.cat([torch.ones(len(STATISTICS)), self.is_frame_error.amax(0, keepdim=True)])
        is_single_step = torch.tensor([*(statistic.time_constant == 1 for statistic in STATISTICS), True])
        standardized = (statistics - self.statistic_medians) / self.statistic_scales
        pooled_logits = POOLING_SHARPNESS * standardized + weights.log()
        spike_logits = torch.where(is_single_step, SINGLE_STEP_SHARPNESS * (standardized - SINGLE_STEP_OFFSET), -100)
        logits = torch.stack([pooled_logits, spike_logits]).logsumexp(0) - 100 * (1 - is_used)
        return logits.logsumexp(-1), logits.softmax(-1)[:, -1:]

    def _compute_attribution(self, contributions: Tensor, frame_error_weight: Tensor) -> Tensor:
        """Return the (rows, signals) relative attribution. A frame error is blamed once it outweighs the statistics."""
        totals = (contributions * torch.tensor(FEATURE_ATTRIBUTION_WEIGHTS)[:, None, None]).sum((1, 2))
        relative = (totals / totals.amax(-1, keepdim=True).clamp(min=1e-9)) ** 4
        return relative + self.is_frame_error * 2 * frame_error_weight**8


def _compute_ewma(values: Tensor, time_constant: Tensor | float, continuation_mask: Tensor, initial: Tensor) -> Tensor:
    """Return the EWMA of `values` along axis 0, with alpha = 1 / `time_constant`. It resets where the mask is 0."""
    return scan_linear_recurrence(continuation_mask * (1 - 1 / time_constant), values / time_constant, initial)
