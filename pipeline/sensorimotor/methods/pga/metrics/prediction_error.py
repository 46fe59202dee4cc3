"""The open-loop prediction error, with its baselines: the last observation, the mean, and fitted regressions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.methods.pga.baselines.dynamics_regression import ChangeRegression
from sensorimotor.methods.pga.inference.network_runner import NetworkRunner
from sensorimotor.methods.pga.metrics.held_out_set import find_first_camera
from sensorimotor.methods.pga.missing_actions import restrict_to_recorded_actions
from sensorimotor.runs.tables import encode_png

CONTEXT_STEPS = 16
HORIZON = 5
LONG_HORIZON = 20
"""The further horizon at which a source without cameras is evaluated."""
MAX_WINDOW_COUNT = 512
EXAMPLE_QUANTILES = (0.5, 0.9, 0.98)


def select_windows(chunk: EpisodeBatch, fraction: float, horizon: int = HORIZON) -> EpisodeBatch | None:
    """Return evenly spaced windows of CONTEXT_STEPS + `horizon` rows with every action, or None if `chunk` has none.

    `fraction` is the fraction of all test steps that `chunk` contains.
    """
    window_steps = CONTEXT_STEPS + horizon
    start_rows = restrict_to_recorded_actions(chunk).get_row_indices(window=window_steps)
    if not len(start_rows):
        return None
    stride = math.ceil(len(start_rows) / max(MAX_WINDOW_COUNT * fraction, 1))
    return chunk.select_spans(start_rows[::stride, None] + [0, window_steps])


def compute_prediction_metrics(
    runner: NetworkRunner, windows: EpisodeBatch, baselines: Mapping[str, ChangeRegression]
) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """Return the RMSE metrics for `windows` from `select_windows`, and example rows for the `frames` table.

    Pixels range from 0 to 1, and vectors are in units of their training standard deviations. `baselines` holds
    the fitted regressions by the suffix of their metrics' names, and is empty for a source with cameras.
    """
    spec = runner.network.spec
    rows = (windows.spans[:, :1] + np.arange(np.diff(windows.spans[0]).item())).T
    predictions = _predict_windows(runner, windows, rows)
    baseline_predictions = [_predict_with_baseline(runner, windows, rows, baseline) for baseline in baselines.values()]
    suffixes = ("", *baselines, "_repeat_last", "_constant")
    predictions_by_observation = list(zip(predictions, *baseline_predictions, strict=True))
    camera_index = find_first_camera(spec)
    indices_by_prefix = {
        "frame": [] if camera_index is None else [camera_index],
        "vector": [index for index, sense in enumerate(spec.senses) if sense.kind != "image"],
    }
    metrics: dict[str, float] = {}
    for prefix, indices in indices_by_prefix.items():
        if not indices:
            continue
        for horizon in (1, HORIZON) if len(rows) == CONTEXT_STEPS + HORIZON else (LONG_HORIZON,):
            errors = [
                _compute_errors(runner, windows, rows, predictions_by_observation[index], index, horizon)
                for index in indices
            ]
            squared_errors = torch.cat(errors, 1).square()
            rmses = squared_errors[:, squared_errors.isfinite().all(0)].mean(1).sqrt().tolist()
            for suffix, rmse in zip(suffixes, rmses, strict=True):
                metrics[f"{prefix}_rmse_{horizon}{suffix}"] = rmse
    if camera_index is None:
        return metrics, []
    recorded_frames = windows.observations[camera_index][rows[CONTEXT_STEPS - 1 :]]
    return metrics, _build_example_rows(recorded_frames, predictions[camera_index])


def _predict_windows(runner: NetworkRunner, windows: EpisodeBatch, rows: np.ndarray) -> list[np.ndarray]:
    """Return each observation's (horizon, windows, ...) prediction. `rows` has the shape (steps, windows)."""
    previous_actions = windows.get_previous_actions()
    batch_size = max(runner.block_size // CONTEXT_STEPS, 1)
    blocks = []
    for first_window in range(0, rows.shape[1], batch_size):
        context_rows, future_rows = np.split(rows[:, first_window : first_window + batch_size], [CONTEXT_STEPS])
        observations = [values[context_rows] for values in windows.observations]
        state, _ = runner.advance_state(
            None, observations, windows.presence_mask[context_rows], previous_actions[context_rows]
        )
        blocks.append(runner.predict_observations(state, previous_actions[future_rows]))
    return [np.concatenate(arrays, axis=1) for arrays in zip(*blocks, strict=True)]


def _predict_with_baseline(
    runner: NetworkRunner, windows: EpisodeBatch, rows: np.ndarray, baseline: ChangeRegression
) -> list[np.ndarray]:
    """Return what `_predict_windows` returns, for `baseline` instead of the network."""
    normalizer = runner.network.normalizer
    last_values = normalizer.encode_observations([values[rows[CONTEXT_STEPS - 1]] for values in windows.observations])
    actions = normalizer.action.encode(torch.from_numpy(windows.actions[rows[CONTEXT_STEPS - 1 : -1]]))
    predictions = baseline.predict_values(torch.cat(last_values, -1), actions)
    parts = predictions.split([size for (size,) in normalizer.shapes], -1)
    return [decoder.decode(part).numpy() for decoder, part in zip(normalizer.observations, parts, strict=True)]


def _compute_errors(
    runner: NetworkRunner,
    windows: EpisodeBatch,
    rows: np.ndarray,
    predictions: Sequence[np.ndarray],
    index: int,
    horizon: int,
) -> Tensor:
    """Return the (predictors, values) normalized errors for observation `index`, `horizon` steps after the context."""
    last_rows = rows[CONTEXT_STEPS - 1]
    target_rows = rows[CONTEXT_STEPS - 1 + horizon]
    is_scored = windows.presence_mask[target_rows, index] & windows.presence_mask[last_rows, index]
    values = windows.observations[index]
    *predicted, last, target = (
        runner.network.normalizer.observations[index].encode(torch.from_numpy(array[is_scored]))
        for array in (*(prediction[horizon - 1] for prediction in predictions), values[last_rows], values[target_rows])
    )
    mean = target.nanmean(0).expand_as(target)
    return (torch.stack([*predicted, last, mean]) - target).flatten(1)


def _build_example_rows(recorded: np.ndarray, predicted: np.ndarray) -> list[dict[str, Any]]:
    """Return `frames` rows for the windows whose change of image is at each of EXAMPLE_QUANTILES.

    `predicted` is (HORIZON, windows, height, width, 3), and `recorded` also starts with the last context frame.
    """
    changes = np.abs(recorded[-1].astype(float) - recorded[0]).mean(axis=(1, 2, 3))
    window_indices = np.argsort(changes)[[int(quantile * (len(changes) - 1)) for quantile in EXAMPLE_QUANTILES]]
    frames_by_kind = {"real": recorded, "imagined": np.concatenate([recorded[:1], predicted])}
    return [
        {"kind": frame_kind, "row": row, "step": step, "png": encode_png(frame)}
        for row, window_index in enumerate(window_indices)
        for frame_kind, frames in frames_by_kind.items()
        for step, frame in enumerate(frames[:, window_index])
    ]
