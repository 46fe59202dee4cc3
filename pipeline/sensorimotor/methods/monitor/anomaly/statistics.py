"""The uncalibrated statistics of each step. A higher value of any of them is more anomalous."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.methods.monitor.anomaly.charts import (
    CHART_NAMES,
    CHART_TIME_CONSTANTS,
    ControlCharts,
    fit_control_charts,
)
from sensorimotor.methods.monitor.anomaly.folds import Fold
from sensorimotor.methods.monitor.anomaly.history import HistoryState, create_history_state, encode_history
from sensorimotor.methods.monitor.anomaly.residuals import (
    FEATURE_NAMES,
    ResidualExtractor,
    ResidualState,
    fit_residual_extractors,
)
from sensorimotor.methods.monitor.anomaly.scans import compute_ewma, compute_total_weight

NOVELTY_TIME_CONSTANT = 8.0
MIN_MAGNITUDE = 1e-2
SPIKE_WEIGHT = 10.0
"""Converts a squared spike to a squared z-score, the unit of the charts' contributions."""
STATISTIC_NAMES = (
    *(
        f"{chart} chart, {feature}, {extent}"
        for chart in CHART_NAMES
        for feature in FEATURE_NAMES[:-1]
        for extent in ("all signals", "worst signal")
    ),
    "novelty, all signals",
    "novelty, worst signal",
    "spike, worst signal",
)
STATISTIC_TIME_CONSTANTS = (
    *np.repeat(CHART_TIME_CONSTANTS, 2 * len(FEATURE_NAMES[:-1])).tolist(),
    NOVELTY_TIME_CONSTANT,
    NOVELTY_TIME_CONSTANT,
    1.0,
)


class DetectorState(NamedTuple):
    """What the detector carries from one block to the next. It is all zeros at first."""

    step_count: Tensor
    last_values: Tensor
    gaps: Tensor
    context_averages: Tensor
    recent_values: Tensor
    recent_variances: Tensor
    low_pass_residuals: Tensor
    chart_averages: Tensor
    novelty_averages: Tensor


class StepStatistics(NamedTuple):
    """The statistics of a block of rows."""

    values: Tensor  # (rows, statistics), in the order of STATISTIC_NAMES
    ages: Tensor  # (rows,): the step index in the episode
    contributions: Tensor  # (rows, n): each signal's fraction of the evidence
    expected: Tensor  # (rows, n)
    typical: Tensor  # (rows, n)


class StatisticExtractor(nn.Module):
    """Computes the control charts, the distance to the prototypes, and the largest single-step residual."""

    def __init__(self, residuals: ResidualExtractor, charts: ControlCharts) -> None:
        super().__init__()
        self.residuals = residuals
        self.charts = charts
        self.signal_count = len(residuals.scales.linear)

    def create_initial_state(self) -> DetectorState:
        """Return the state before an episode's first step."""
        return DetectorState(
            *create_history_state(self.signal_count),
            *self.residuals.create_initial_state(),
            chart_averages=self.charts.create_initial_state(),
            novelty_averages=torch.zeros(1, 1 + self.signal_count),
        )

    def forward(self, state: DetectorState, signals: Tensor, is_first: Tensor) -> tuple[DetectorState, StepStatistics]:
        """Return the next state and the statistics of `signals` (rows, n). `is_first` (rows,) marks episode starts."""
        history_state = HistoryState(state.step_count, state.last_values, state.gaps, state.context_averages)
        history_state, history = encode_history(history_state, signals, is_first)
        residual_state = ResidualState(state.recent_values, state.recent_variances, state.low_pass_residuals)
        residual_state, residuals = self.residuals(residual_state, history)
        chart_averages, charts = self.charts(state.chart_averages, residuals.features, history.ages)

        # The charts average signed residuals, which cancel in an unfamiliar periodic motion. Distances do not.
        distances = torch.cat([residuals.estimate.log_distances[:, None], residuals.features[:, 0].abs()], 1)
        time_constant = torch.tensor([NOVELTY_TIME_CONSTANT])
        novelty_averages = compute_ewma(distances, time_constant, history.ages, state.novelty_averages)[0]
        novelty = novelty_averages / compute_total_weight(history.ages[:, None] + 1, time_constant)

        max_novelty = (novelty[:, 1:].amax(1, keepdim=True) + MIN_MAGNITUDE).log()
        max_spike = residuals.spikes.amax(1, keepdim=True)
        values = torch.cat([charts.log_distances.flatten(1), novelty[:, :1], max_novelty, max_spike], 1)
        contributions = (charts.contributions + SPIKE_WEIGHT * residuals.spikes.square()).square()
        contributions = contributions / contributions.sum(1, keepdim=True).clamp(min=1e-12)
        next_state = DetectorState._make([*history_state, *residual_state, chart_averages, novelty_averages[-1:]])
        statistics = StepStatistics(values, history.ages, contributions, residuals.expected, residuals.estimate.values)
        return next_state, statistics

    def to_dict(self) -> dict[str, Any]:
        """Return the fitted tensors by their stored keys."""
        return {"residuals": self.residuals.to_dict(), "charts": self.charts.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the extractor that `to_dict` described."""
        return cls(ResidualExtractor.from_dict(stored["residuals"]), ControlCharts.from_dict(stored["charts"]))


def fit_statistic_extractors(
    signals: np.ndarray, folds: list[Fold], is_action: np.ndarray, generator: np.random.Generator
) -> list[StatisticExtractor]:
    """Return an extractor fitted without each of the `folds` of `signals` (rows, n), and last one fitted on all."""
    histories = []
    state = create_history_state(len(is_action))
    for fold in folds:
        fold_signals = torch.from_numpy(signals[fold.row_indices])
        state, history = encode_history(state, fold_signals, torch.from_numpy(fold.is_first))
        histories.append(history)
    residual_extractors, features = fit_residual_extractors(histories, torch.tensor(is_action), generator)
    charts = fit_control_charts(features, [history.ages for history in histories])
    return list(map(StatisticExtractor, residual_extractors, charts, strict=True))
