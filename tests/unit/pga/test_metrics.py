"""The values of the PGA's metrics and baselines."""

import numpy as np
import pyarrow as pa
import pytest

from sensorimotor.datasets.column_statistics import ColumnStatistics, remove_outliers
from sensorimotor.datasets.dataset_statistics import compute_dataset_statistics
from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.episode_dataset import sample_spans
from sensorimotor.datasets.normalization import Normalizer
from sensorimotor.datasets.splitting import choose_training_lengths
from sensorimotor.evaluation.robot.driving import compute_driving_metrics, compute_surprise_metrics
from sensorimotor.methods.pga.baselines import ridge
from sensorimotor.methods.pga.metrics import anticipation
from sensorimotor.methods.pga.metrics.control_error import compute_control_metrics
from sensorimotor_actors.episodes import Action, Spec


def predict_with_ridge(actions, action_spec):
    """Return the ridge baseline's predictions of `actions[1:]`, after fitting it to the same episode."""
    batch = EpisodeBatch([], np.zeros((len(actions), 0), bool), actions, actions, np.array([[0, len(actions)]]))
    spec = Spec(senses=(), action=action_spec)
    return ridge.predict_actions(Normalizer(spec, compute_dataset_statistics(spec, batch)), batch, batch)


def test_control_error_is_relative_to_half_the_declared_or_the_training_range():
    action_spec = Action(kind="continuous", names=("a", "b", "c"), low=(1000, 0, 0), high=(2000, 0, 0))
    statistics = ColumnStatistics(mean=(1500, 5, 1), deviation=(9, 2, 0), low=(1400, 0, 1), high=(1600, 10, 1))
    true_actions = np.array([[1500.0, 5, 1], [1550, 9, 1]])
    predictions = {"": np.array([[1510.0, 6, 1], [1520, 9, 1]]), "_repeat_last": np.array([[1500.0, 5, 1]] * 2)}
    metrics = compute_control_metrics(predictions, true_actions, action_spec, statistics)
    assert metrics["control_error:a"] == pytest.approx(20 / 500)
    assert metrics["control_error:b"] == pytest.approx(0.5 / 5)
    assert metrics["control_error"] == pytest.approx(0.07)
    assert metrics["control_error_sharp"] == pytest.approx(0.03)
    assert metrics["control_error_repeat_last"] == pytest.approx((0.1 + 0.8) / 4)


def test_control_error_of_discrete_actions_is_the_error_rate():
    predictions = {"": np.array([0, 1, 1, 1]), "_repeat_last": np.array([0, 0, 1, 0])}
    metrics = compute_control_metrics(predictions, np.array([0, 1, 0, 0]), Action(kind="named", names=("a", "b")), None)
    assert (metrics["control_error"], metrics["control_error_sharp"]) == (0.5, 0.5)


@pytest.mark.parametrize(
    ("actions", "action_spec"),
    [
        (1500 + 100 * np.sin(np.arange(2000.0))[:, None], Action(kind="continuous", names=("a",))),
        (np.arange(2000) % 3, Action(kind="named", names=("a", "b", "c"))),
    ],
    ids=["continuous", "discrete"],
)
def test_ridge_extrapolates_a_linear_recurrence(actions, action_spec):
    assert predict_with_ridge(actions, action_spec)[9:99] == pytest.approx(actions[10:100], abs=0.5)


def test_ridge_is_no_worse_than_repeating_a_piecewise_constant_action():
    actions = np.random.default_rng(0).normal(size=(100, 1)).repeat(20, axis=0)
    predictions = predict_with_ridge(actions, Action(kind="continuous", names=("a",)))
    assert np.abs(predictions - actions[1:]).mean() <= np.abs(actions[:-1] - actions[1:]).mean() + 1e-6


def test_only_values_beyond_a_wide_gap_are_outliers():
    inliers = np.linspace(0, 1, 200)
    assert remove_outliers(np.array([-999, -999, *inliers, 1e6]))[[0, -1]].tolist() == [0, 1]
    for tail in ([2.0, 3], [4.0, 20, 90]):
        assert remove_outliers(np.array([*inliers, *tail]))[-1] == tail[-1]
    assert remove_outliers(np.array([0.0] * 200 + [1]))[-1] == 1


def test_split_holds_out_whole_trips_or_else_the_end_of_each():
    lengths = np.array([100, 90, 110, 3, 100, 95])
    training_lengths = choose_training_lengths(lengths, np.arange(6), 0.2, seed=0)
    assert ((training_lengths == 0) | (training_lengths == lengths)).all()
    assert 85 <= (lengths - training_lengths).sum() <= 115
    assert choose_training_lengths(np.array([600, 300, 100]), np.zeros(3, int), 0.2, seed=0).tolist() == [600, 200, 0]


def test_sampled_spans_cover_a_long_episode_evenly():
    assert sample_spans(np.array([[0, 100_000]]), 0.01)[:, 0].tolist() == [10_000, 30_000, 50_000, 70_000, 90_000]


def test_lead_of_a_shifted_signal_equals_the_shift():
    signal = np.convolve(np.random.default_rng(0).normal(size=1100), np.hanning(15), "valid")
    rows = anticipation.get_sequence_rows(np.array([[0, 1000]]))
    assert anticipation.compute_lead(signal[rows + 6], signal[rows]) == 6
    assert anticipation.compute_lead(signal[rows], signal[rows + 2]) == -2


def test_r_squared_of_a_known_example():
    assert anticipation.compute_r_squared(np.array([[1.0], [2], [4]]), np.array([[1.0], [2], [3]])) == 0.5


def test_driving_metrics_follow_their_definitions():
    totals = {"blank": False, "steps": 500, "collisions": 1, "close_calls": 3, "contact_steps": 5, "stuck_steps": 100}
    rows = [{"driver": "teacher", "distance": 8} | totals, {"driver": "pga", "distance": 6} | totals]
    metrics = compute_driving_metrics(pa.Table.from_pylist(rows * 2))
    assert metrics["collisions_per_1000"] == 2
    assert metrics["stuck_fraction"] == 0.2
    assert metrics["distance_vs_teacher"] == 0.75


def test_surprise_metrics_follow_their_definitions():
    events = {"event": ["none", "none", "jam", "jump"], "surprise": [1, 3, 4, 2], "frame_difference": [1, 2, 0, 3]}
    metrics = compute_surprise_metrics(pa.table(events | {"linear": events["surprise"]}))
    assert metrics["surprise_auroc"] == 0.75
    assert metrics["surprise_auroc:jam"] == 1
    assert metrics["surprise_auroc:jump"] == 0.5
    assert metrics["surprise_auroc_frame_difference:jam"] == 0
