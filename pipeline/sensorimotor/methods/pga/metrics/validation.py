"""Estimate a metric of a partly trained PGA on a sample of the held-out steps, so that a search can stop it early.

The training loss is unsuitable for this, because its scale depends on the settings that are being searched.
"""

import copy
import math
from functools import cached_property

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.episode_dataset import EpisodeDataset
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.metrics import anticipation, control_error, prediction_error
from sensorimotor.methods.pga.missing_actions import restrict_to_recorded_actions
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor.store.validation import ValidationRequest, ValidationResult, map_updates_to_rungs

SAMPLE_STEPS = 2_000
PREDICTION_WINDOW_FRACTION = 0.25
"""The number of predicted windows, as a fraction of the number in the final evaluation."""


class Validator:
    """Answers `request` for `network` while it trains on `dataset`. It does not change the result of training."""

    def __init__(self, network: Pga, dataset: EpisodeDataset, request: ValidationRequest) -> None:
        self._network = network
        self._dataset = dataset
        self._request = request
        self._rungs_by_update = map_updates_to_rungs(network.settings.updates)

    @cached_property
    def _sample(self) -> EpisodeBatch:
        return self._dataset.load_sample("held out", SAMPLE_STEPS)

    def report_if_at_rung(self, update_count: int) -> None:
        """Report the metric if `update_count` is that of a rung, and the held-out steps define the metric."""
        if update_count not in self._rungs_by_update:
            return
        # A copy leaves the training network on its device and in training mode.
        runner = NetworkRunner(copy.deepcopy(self._network).cpu().eval(), needs_errors=False)
        name = self._select_metric()
        if name.startswith("control_error"):
            metrics = _compute_control_metrics(runner, self._sample)
        elif "_rmse_" in name:
            metrics = _compute_prediction_metrics(runner, self._sample, name)
        else:
            metrics = _compute_anticipation_metrics(runner, self._sample)
        if math.isfinite(metrics.get(name, math.nan)):
            self._request.report(ValidationResult(self._rungs_by_update[update_count], name, float(metrics[name])))

    def _select_metric(self) -> str:
        """Return the requested metric if it can be estimated, or else the control error or the prediction error."""
        name = self._request.metric_name
        is_control_metric = name.partition(":")[0] in ("control_error", "control_error_sharp")
        if is_control_metric or "_rmse_" in name or name in ("anticipation_r2", "lead_steps"):
            return name
        spec = self._network.spec
        if spec.action.names:
            return "control_error"
        return "frame_rmse_1" if spec.has_images else "vector_rmse_1"


def _compute_control_metrics(runner: NetworkRunner, sample: EpisodeBatch) -> dict[str, float]:
    network = runner.network
    if not network.spec.action.names:
        return {}
    recorded_batch = restrict_to_recorded_actions(sample)
    rows = recorded_batch.get_row_indices(skip=1)
    if not len(rows):
        return {}
    predictions = {
        "": runner.encode_episodes(sample).predicted_action[rows],
        "_repeat_last": recorded_batch.actions[rows - 1],
    }
    return control_error.compute_control_metrics(
        predictions, recorded_batch.actions[rows], network.spec.action, network.statistics.action
    )


def _compute_prediction_metrics(runner: NetworkRunner, sample: EpisodeBatch, metric_name: str) -> dict[str, float]:
    is_long_horizon = metric_name.endswith(f"_{prediction_error.LONG_HORIZON}")
    horizon = prediction_error.LONG_HORIZON if is_long_horizon else prediction_error.HORIZON
    windows = prediction_error.select_windows(sample, PREDICTION_WINDOW_FRACTION, horizon)
    if not windows:
        return {}
    return prediction_error.compute_prediction_metrics(NetworkRunner(runner.network), windows, baselines={})[0]


def _compute_anticipation_metrics(runner: NetworkRunner, sample: EpisodeBatch) -> dict[str, float]:
    result = runner.encode_episodes(sample)
    axis = anticipation.compute_principal_axis(result.z)
    rows = anticipation.get_sequence_rows(sample.spans)
    z_plus_s = (result.z + result.s) @ axis
    metrics: dict[str, float] = {"lead_steps": anticipation.compute_lead(z_plus_s[rows], (result.z @ axis)[rows])}
    hindsight_s, is_complete = anticipation.compute_hindsight_s(result.z, sample.spans, runner.network.settings.gamma)
    if is_complete.any():
        metrics["anticipation_r2"] = anticipation.compute_r_squared(result.s[is_complete], hindsight_s[is_complete])
    return metrics
