"""Anticipation: how far Z+S leads Z along the first principal component of Z (Olier et al., §IV-A)."""

import numpy as np
import pyarrow as pa
import torch

from sensorimotor.datasets.episode_batch import EpisodeBatch, compute_block_size
from sensorimotor.methods.pga.inference.annotations import Annotations
from sensorimotor.methods.pga.model.pga import Pga
from sensorimotor_actors.episodes import Action, to_table

SEQUENCE_STEPS = 100
"""The length of the sequences over which correlations are averaged."""
MAX_LAG = 30
MAX_TRUNCATED_WEIGHT = 0.05
"""The largest fraction of the discount weight that may lie beyond the end of a span, for a hindsight value to count."""
EXCERPT_STEPS = 200


def compute_anticipation_metrics(
    network: Pga, test: EpisodeBatch, annotations: Annotations, training_z: np.ndarray, training_spans: np.ndarray
) -> tuple[dict[str, float], pa.Table]:
    """Return the anticipation metrics and the `correlation` table for the `annotations` of the `test` steps.

    The linear baseline is fitted to `training_z`, of shape (steps, latent), whose episodes are `training_spans`.
    """
    gamma = network.settings.gamma
    rows = get_sequence_rows(test.spans)
    axis = compute_principal_axis(annotations.z)
    z = (annotations.z @ axis)[rows]
    z_plus_s = ((annotations.z + annotations.s) @ axis)[rows]
    hindsight_s, is_complete = compute_hindsight_s(annotations.z, test.spans, gamma)
    metrics: dict[str, float] = {
        "lead_steps": compute_lead(z_plus_s, z),
        "lead_steps_hindsight": compute_lead(z + (hindsight_s @ axis)[rows], z),
    }
    if is_complete.any():
        linear_s = _predict_s_linearly(training_z, training_spans, gamma, annotations.z[is_complete])
        metrics["anticipation_r2"] = compute_r_squared(annotations.s[is_complete], hindsight_s[is_complete])
        metrics["anticipation_r2_linear"] = compute_r_squared(linear_s, hindsight_s[is_complete])
    action_spec = network.spec.action
    if action_spec.names:
        anticipated_steering = compute_steering(action_spec, _predict_anticipated_actions(network, test, annotations))
        predicted_steering = compute_steering(action_spec, annotations.predicted_action)
        metrics["control_tau"] = compute_lead(anticipated_steering[rows], predicted_steering[rows])
    lags, autocorrelation = compute_cross_correlation(z, z)
    _, cross_correlation = compute_cross_correlation(z_plus_s, z)
    return metrics, to_table({"lag": lags, "auto": autocorrelation, "cross": cross_correlation})


def select_excerpt(action_spec: Action, test: EpisodeBatch, annotations: Annotations) -> tuple[np.ndarray, pa.Table]:
    """Return the rows and the `excerpt` table of the start of the test episode whose steering, or Z, varies most."""
    axis = compute_principal_axis(annotations.z)
    signals = {"z": annotations.z @ axis, "z_plus_s": (annotations.z + annotations.s) @ axis}
    if action_spec.names:
        signals["steering"] = compute_steering(action_spec, test.actions)
        signals["predicted_steering"] = compute_steering(action_spec, annotations.predicted_action)
    signals["surprise"] = annotations.surprise
    span_lengths = np.diff(test.spans)[:, 0]
    step_count = min(EXCERPT_STEPS, span_lengths.max())
    candidate_rows = test.spans[span_lengths >= step_count, :1] + np.arange(step_count)
    candidate_values = np.ma.masked_invalid(signals.get("steering", signals["z"])[candidate_rows])
    rows = candidate_rows[candidate_values.std(axis=1).filled(-1).argmax()]
    columns = {name: values[rows].astype(float) for name, values in signals.items()}
    return rows, to_table({"step": np.arange(step_count), **columns})


def compute_principal_axis(z: np.ndarray) -> np.ndarray:
    """Return the first principal axis of the (steps, latent) `z`, with its largest component positive."""
    axis = np.linalg.eigh(np.atleast_2d(np.cov(z.T))).eigenvectors[:, -1]
    return axis * np.sign(axis[np.abs(axis).argmax()])


def get_sequence_rows(spans: np.ndarray) -> np.ndarray:
    """Return the (sequences, steps) rows of overlapping sequences of up to SEQUENCE_STEPS steps within `spans`."""
    step_count = min(SEQUENCE_STEPS, np.diff(spans).max())
    stride = max(1, step_count // 4)
    start_rows = np.concatenate([np.arange(start, stop - step_count + 1, stride) for start, stop in spans])
    return start_rows[:, None] + np.arange(step_count)


def compute_cross_correlation(signal: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return lags, and the correlation of `signal[:, t + lag]` with `reference[:, t]` at each of them.

    Both arrays are (sequences, steps). A peak at a negative lag means that `signal` is ahead. Each lag is normalized
    over its own overlap, because dividing by the full length would bias the peak towards lag 0.
    """
    step_count = signal.shape[1]
    max_lag = min(MAX_LAG, step_count // 2)
    lags = np.arange(-max_lag, max_lag + 1)
    correlations = []
    for lag in lags:
        signal_overlap = signal[:, max(lag, 0) : step_count + min(lag, 0)]
        reference_overlap = reference[:, max(-lag, 0) : step_count + min(-lag, 0)]
        signal_centered = signal_overlap - signal_overlap.mean()
        reference_centered = reference_overlap - reference_overlap.mean()
        norm = np.sqrt(np.square(signal_centered).sum() * np.square(reference_centered).sum())
        correlations.append((signal_centered * reference_centered).sum() / norm if norm else 0)
    return lags, np.array(correlations, float)


def compute_lead(signal: np.ndarray, reference: np.ndarray) -> int:
    """Return the number of steps by which `signal` is ahead of `reference`, at the peak of their cross-correlation."""
    lags, correlations = compute_cross_correlation(signal, reference)
    return int(-lags[correlations.argmax()]) if correlations.any() else 0


def compute_hindsight_s(z: np.ndarray, spans: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return equation 2, ΔZ_t + Σ γ^i ΔZ_{t+i}, evaluated on the recorded future of the (steps, latent) `z`.

    The second result is a (steps,) mask of the rows whose span continues for at least 95% of the discount weight.
    """
    hindsight_s = np.zeros_like(z)
    is_complete = np.zeros(len(z), bool)
    horizon = int(np.ceil(np.log(MAX_TRUNCATED_WEIGHT) / np.log(gamma))) if gamma else 1
    for start, stop in spans:
        for row in reversed(range(start, stop - 1)):
            hindsight_s[row] = z[row + 1] - z[row] + gamma * hindsight_s[row + 1]
        is_complete[start : max(start, stop - horizon)] = True
    return hindsight_s, is_complete


def compute_r_squared(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Return the coefficient of determination of (steps, n) arrays, pooled over the columns."""
    residual_sum = np.square(predictions - targets).sum()
    total_sum = np.square(targets - targets.mean(axis=0)).sum()
    return float(1 - residual_sum / max(total_sum, 1e-12))


def compute_steering(action_spec: Action, actions: np.ndarray) -> np.ndarray:
    """Return a (steps,) summary of `actions` for plots and correlations, with NaN where the action is missing.

    It is the index of a discrete action, the part that mirroring negates, or the first component, in that order.
    """
    if action_spec.kind == "named":
        return np.where(actions < 0, np.nan, actions)
    if action_spec.mirror is None:
        return actions[:, 0]
    return (actions - actions[:, action_spec.mirror.order] * action_spec.mirror.sign)[:, -1]


def _predict_s_linearly(training_z: np.ndarray, spans: np.ndarray, gamma: float, test_z: np.ndarray) -> np.ndarray:
    """Return S for `test_z`, from a least-squares regression of the hindsight value on `training_z`."""
    hindsight_s, is_complete = compute_hindsight_s(training_z, spans, gamma)
    training_features, test_features = (
        np.column_stack([z, np.ones(len(z))]) for z in (training_z[is_complete], test_z)
    )
    return test_features @ np.linalg.lstsq(training_features, hindsight_s[is_complete])[0]


@torch.inference_mode()
def _predict_anticipated_actions(network: Pga, test: EpisodeBatch, annotations: Annotations) -> np.ndarray:
    """Return φ^U(Z + S, S) for each row of `test`, in the source's units."""
    block_size = compute_block_size(network.spec)
    z_plus_s = torch.from_numpy(annotations.z + annotations.s)
    s = torch.from_numpy(annotations.s)
    previous_actions = network.normalizer.action.encode(torch.from_numpy(test.get_previous_actions()))
    blocks = zip(z_plus_s.split(block_size), s.split(block_size), previous_actions.split(block_size), strict=True)
    actions = torch.cat([network.predict_action(*block) for block in blocks])
    return network.normalizer.action.decode(actions).numpy()
