"""The PGA on a simulated cart whose dynamics and controller are known."""

import logging
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from pga_support import CART_SPEC, build_cart_episodes, create_learner, run_training, simulate_cart
from support import run_in_process, skip_report, write_csv

from sensorimotor import InputError
from sensorimotor.methods.pga.training.schedule import COOLDOWN_FRACTION

COLUMN_SETTINGS = {"source.observation": ["x", "goal"], "source.action": "push", "source.episode": "trip"}
SHORT_TRAINING = {"method.updates": 8, "method.window": 4, "method.concepts": 2}
FULL_TRAINING = SHORT_TRAINING | {"method.updates": 300, "method.hidden": 32, "method.batch": 64}


def run_recording(directory, columns, overrides):
    source_path = write_csv(directory / "log.csv", **columns)
    return run_in_process("recording", COLUMN_SETTINGS | overrides | {"source.path": source_path}, directory / "store")


@pytest.fixture(scope="module")
def cart_run(tmp_path_factory):
    return run_recording(tmp_path_factory.mktemp("cart"), simulate_cart(), FULL_TRAINING)


def test_policy_imitates_the_controller(cart_run):
    assert cart_run.metrics["control_error"] < 0.4 * cart_run.metrics["control_error_repeat_last"]
    policy = cart_run.model().policy()
    position = -0.3
    for _ in range(20):
        position += 0.5 * policy([position, 0.5])[0]
    assert position == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("push", [-0.4, 0.4])
def test_model_predicts_the_effect_of_a_plan(cart_run, push):
    columns = simulate_cart(20, seed=1)
    observations = np.column_stack([columns["x"], columns["goal"]])
    predicted_position = cart_run.model().imagine(observations, columns["push"], [push])["observation"][0, 0]
    assert predicted_position - columns["x"][-1] == pytest.approx(0.5 * push, abs=0.08)


def test_cost_planner_minimizes_a_cost_that_contradicts_the_demonstrations(cart_run):
    def compute_cost(observations, actions):
        return (observations["observation"][..., 0] + 0.3) ** 2

    policy = cart_run.model().policy(cost=compute_cost, horizon=2)
    position = 0.2
    for _ in range(8):
        position += 0.5 * policy([position, 0.1])[0]
    assert position == pytest.approx(-0.3, abs=0.12)
    with pytest.raises(InputError, match="must have the shape"):
        cart_run.model().policy(cost=lambda observations, actions: 0)([0, 0])


def test_goal_planner_stops_at_the_goal(cart_run):
    policy = cart_run.model().policy(goal=[0.4, np.nan], horizon=4)
    position = -0.5
    for _ in range(30):
        (force,) = policy([position, 0.0])
        position += 0.5 * force
    assert position == pytest.approx(0.4, abs=0.2)
    assert abs(force) < 0.02


def test_position_jump_has_the_highest_anomaly_score(cart_run):
    columns = simulate_cart(100, seed=2)
    columns["x"][60] += 0.7
    scores = cart_run.model().encode(np.column_stack([columns["x"], columns["goal"]]), columns["push"]).surprise
    assert scores.argmax() in (60, 61)


def test_start_from_continues_a_model_of_another_size_than_the_preset(cart_run, tmp_path):
    columns = simulate_cart(600, seed=4)
    cart_run.model().save(tmp_path / "cart.pt")
    shutil.copytree(cart_run.stored.store.uri, tmp_path / "store")
    overrides = SHORT_TRAINING | {"source.observation": ["goal", "x"], "name": "continued"}
    run_from_file = run_recording(tmp_path, columns, overrides | {"method.start_from": str(tmp_path / "cart.pt")})
    overrides["method.start_from"] = cart_run.name
    run_from_run = run_recording(tmp_path, columns, overrides)
    assert run_from_run.metrics == run_from_file.metrics
    assert run_from_run.metrics["control_error"] < run_from_run.metrics["control_error_cnn"] / 2
    network = run_from_run.model().network
    assert (network.settings.hidden, network.statistics) == (32, cart_run.model().network.statistics)
    with pytest.raises(InputError, match=r"method\.hidden must be 32"):
        run_recording(tmp_path, columns, overrides | {"method.hidden": 8})
    with pytest.raises(InputError, match="goal"):
        run_recording(tmp_path, columns, overrides | {"source.observation": "x"})


def test_training_stops_early_on_noise():
    """Rounding affects which validation is the last to improve, so `max_updates` is far above any such update."""
    columns = dict(zip(("x", "goal", "push"), np.random.default_rng(0).normal(size=(3, 600)), strict=True))
    settings = {"updates": 4000, "patience": 25, "hidden": 16, "window": 4, "batch": 16, "learning_rate": 0.02}
    learner, get_sampler = create_learner(settings, CART_SPEC, build_cart_episodes(columns))
    run_training(learner, get_sampler)
    plateau_update = learner.schedule.plateau_update
    assert plateau_update is not None
    assert len(learner.loss_history) == round((1 + COOLDOWN_FRACTION) * plateau_update) < settings["updates"]


def test_missing_observations_and_actions_do_not_prevent_learning(tmp_path):
    columns = simulate_cart()
    columns["x"][np.random.default_rng(0).random(2000) < 0.1] = np.nan
    columns["push"][np.arange(2000) % 100 < 15] = np.nan
    run = run_recording(tmp_path, columns, FULL_TRAINING | {"method.updates": 100})
    assert run.metrics["held_out_transitions"] == 4 * (100 - 15 - 1)
    assert run.metrics["control_error"] < 0.6 * run.metrics["control_error_repeat_last"]
    assert np.isfinite(list(run.metrics.values())).all()
    assert run.table("excerpt")["steering"].null_count == 15
    run.report()
    assert "control.png" in (run.stored.directory / "figures").list_file_sizes()


class TestApply:
    @pytest.fixture
    def renamed_path(self, tmp_path):
        """The path of a log whose column `goal` is called `target`. `same.csv` beside it has the original names."""
        columns = simulate_cart(100, seed=3)
        write_csv(tmp_path / "same.csv", **columns)
        return write_csv(tmp_path / "renamed.csv", target=columns.pop("goal"), **columns)

    def test_listed_columns_match_by_name_and_then_by_position(self, cart_run, renamed_path):
        expected = cart_run.apply(renamed_path.with_name("same.csv"))
        assert cart_run.apply(renamed_path, {"source.observation": ["target", "x"]})["z"] == expected["z"]

    def test_pattern_never_matches_by_position(self, renamed_path, tmp_path):
        overrides = SHORT_TRAINING | {"method.hidden": 16, "source.observation": "*"}
        run = run_recording(tmp_path, simulate_cart(600), overrides)
        columns = simulate_cart(100, seed=3)
        del columns["goal"]
        table_without_goal = run.apply(write_csv(tmp_path / "without_goal.csv", **columns))
        assert run.apply(renamed_path)["z"] == table_without_goal["z"]

    def test_values_in_other_units_are_reported_and_scored(self, cart_run, tmp_path, caplog):
        columns = simulate_cart(100, seed=3)
        with caplog.at_level(logging.WARNING):
            table_in_metres = cart_run.apply(write_csv(tmp_path / "metres.csv", **columns))
            assert not caplog.text
            columns["x"] *= 1000
            table_in_millimetres = cart_run.apply(write_csv(tmp_path / "millimetres.csv", **columns))
        assert "far outside the training range" in caplog.text
        assert np.median(table_in_millimetres["surprise"]) > 3 * np.median(table_in_metres["surprise"])

    def test_suffix_selects_the_output_format(self, cart_run, renamed_path, tmp_path, cli):
        arguments = ["apply", renamed_path.with_name("same.csv"), "--store", cart_run.stored.store.uri, "--out"]
        with skip_report():
            cli(*arguments, tmp_path / "scores.csv")
            cli(*arguments, tmp_path / "scores.parquet")
        lines = (tmp_path / "scores.csv").read_text().splitlines()
        assert lines[0].split(",") == pq.read_table(tmp_path / "scores.parquet").column_names
        assert len(lines) == 101
        messages = {"absent/scores.csv": "does not exist", "scores.csv": "the file exists", "scores.xlsx": "--out"}
        for output_path, message in messages.items():
            with pytest.raises(InputError, match=message):
                cli(*arguments, tmp_path / output_path)
