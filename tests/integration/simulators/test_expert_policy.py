"""The behaviour of the robot's expert policy over many episodes."""

import numpy as np
import pytest

from sensorimotor_actors.robot import arena, trials
from sensorimotor_actors.robot.demonstrations import collect_demonstrations
from sensorimotor_actors.robot.fleet import Fleet
from sensorimotor_actors.robot.specification import MODES
from sensorimotor_actors.robot.start_poses import create_training_fleet
from sensorimotor_actors.settings import RobotSettings


def simulate_contacts(robot_count, driver):
    with Fleet.from_random_arenas(RobotSettings(), robot_count, np.random.default_rng(0), test=True) as fleet:
        return trials.run_driving_trial(fleet, 400, driver, has_dropouts=False)["contact"]


def count_difficult_episodes(hard_starts):
    """Return how many of 100 episodes pass close to a solid, and how many contain a long spin."""
    settings = RobotSettings(hard_starts=hard_starts, disturbed=0)
    with create_training_fleet(settings, 100, np.random.default_rng(0)) as fleet:
        columns = collect_demonstrations(fleet, 40)
    paths = columns["truth_pose"][..., :2]
    gaps = np.array([arena.compute_gaps(fleet.get_solids(index), path).min(1) for index, path in enumerate(paths)])
    assert gaps[:, 0].min() > arena.START_MARGIN - 1e-6
    spin_step_counts = (columns["truth_mode"] >= MODES.index("spin left")).sum(axis=1)
    return (gaps < 0.35).any(axis=1).sum(), (spin_step_counts > 10).sum()


def sample_start_poses(hard_starts):
    with create_training_fleet(RobotSettings(hard_starts=hard_starts), 60, np.random.default_rng(0)) as fleet:
        return fleet.poses


def test_expert_never_collides_and_driving_straight_always_does():
    assert not simulate_contacts(10, None).any()
    assert simulate_contacts(3, lambda _: np.full((3, 2), 0.7)).any(axis=1).all()


def test_hard_starts_are_contact_free_and_add_close_passes_and_long_spins():
    baseline_close_count, baseline_spin_count = count_difficult_episodes(hard_starts=0)
    close_count, spin_count = count_difficult_episodes(hard_starts=1)
    assert close_count > 1.25 * baseline_close_count
    assert spin_count > 2 * baseline_spin_count


def test_hard_starts_is_a_fraction_of_the_episodes():
    baseline_poses = sample_start_poses(0)
    changed_fractions = [
        (np.abs(sample_start_poses(fraction) - baseline_poses).max(axis=1) > 0.01).mean() for fraction in (1 / 3, 1)
    ]
    assert changed_fractions[0] == pytest.approx(changed_fractions[1] / 3, abs=0.12)
    assert changed_fractions[1] > 0.75
