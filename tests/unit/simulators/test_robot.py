"""The simulated robot's physics, sensors and driving metrics."""

import colorsys
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sensorimotor import InputError, RobotEnv
from sensorimotor.sources.simulated import ROBOT
from sensorimotor_actors import rollout
from sensorimotor_actors.robot import arena, camera, trials
from sensorimotor_actors.robot.demonstrations import collect_demonstrations
from sensorimotor_actors.robot.fleet import Fleet
from sensorimotor_actors.robot.physics import CONTACT_DISTANCE_FIELD, CONTROL_HZ, PhysicsWorld, pybullet
from sensorimotor_actors.robot.specification import BODY_RADIUS
from sensorimotor_actors.settings import RobotSettings


def create_fleet(robot_count, test=True, **settings):
    return Fleet.from_random_arenas(RobotSettings(**settings), robot_count, np.random.default_rng(0), test)


def measure_steady_velocity(command, **physics_options):
    """Return the speed and the turn rate under a constant `command`, after one second of acceleration."""
    empty_arena = arena.sample_arena(np.random.default_rng(0), 0, False)
    empty_arena.start_pose[:] = 0
    physics = PhysicsWorld([empty_arena], **physics_options)
    poses = []
    for _ in range(40):
        physics.apply_commands(np.array([command]))
        poses.append(physics.read_state()[0][0])
    physics.close()
    poses = np.array(poses[CONTROL_HZ:])
    speed = CONTROL_HZ * np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).mean()
    turn_rate = CONTROL_HZ * np.diff(np.unwrap(poses[:, 2])).mean()
    return speed, turn_rate


def sample_hue_bins(test):
    generator = np.random.default_rng(0)
    obstacles = np.concatenate([arena.sample_arena(generator, 7, test).solids[arena.WALL_COUNT :] for _ in range(20)])
    colors = obstacles[:, arena.RED : arena.BLUE + 1]
    return {int(colorsys.rgb_to_hsv(*color)[0] * arena.HUE_BIN_COUNT) for color in colors}


@pytest.mark.parametrize("command", [(0.7, 0.7), (-0.5, 0.5), (0.4, 0.6), (0.45, 0.25)])
def test_physics_is_within_one_percent_of_240_hz_and_of_kinematics(command):
    left, right = command
    reference = measure_steady_velocity(command, physics_hz=240, solver_iterations=50)
    assert measure_steady_velocity(command) == pytest.approx(reference, rel=0.01, abs=1e-3)
    assert reference == pytest.approx((0.25 * (left + right), 0.5 * (right - left) / 0.19), rel=0.01, abs=1e-3)


def test_camera_matches_pybullet_depth_and_segmentation():
    label_matches = []
    depth_errors = []
    with create_fleet(12) as fleet:
        _, depths, segmentations, _ = camera.render_views(fleet.solids, np.zeros((12, 3)), fleet.poses, 32)
        for index, solid_ids in enumerate(fleet.physics.solid_ids):
            _, expected_depths, body_ids = fleet.physics.render(index, fleet.poses[index], 32)
            expected_ids = np.where(np.isin(body_ids, solid_ids), body_ids, -1)
            label_matches.append(np.array([*solid_ids, -1])[segmentations[index]] == expected_ids)
            depth_errors.append(np.abs(depths[index] / expected_depths - 1)[segmentations[index] >= 0])
    assert np.mean(label_matches) > 0.99
    assert np.quantile(np.concatenate(depth_errors), 0.95) < 0.02


def test_pybullet_renderer_can_be_selected():
    with create_fleet(2, camera="pybullet") as pybullet_fleet, create_fleet(2) as default_fleet:
        difference = pybullet_fleet.read_sensors()["camera"].astype(int) - default_fleet.read_sensors()["camera"]
    assert 0 < np.abs(difference).mean() < 20


def test_trajectory_scores_follow_their_definitions():
    has_contact = np.zeros(300, bool)
    has_contact[[5, 6, 16, 27, 100]] = True
    positions = np.zeros((300, 2))
    positions[:, 0] = np.arange(300).clip(max=150)
    cylinders = np.array([[x, y, 0, 0.1, 0.1, 1, 1] for x, y in ((20, 0.29), (25, 0.29), (60, -0.29), (90, 0.31))])
    assert trials.score_trajectory(positions, has_contact, cylinders) == {
        "steps": 300,
        "collisions": 3,
        "close_calls": 2,
        "contact_steps": 5,
        "stuck_steps": 150,
        "distance": 150,
    }


def test_floor_contact_is_not_a_collision():
    with create_fleet(1, max_obstacles=0) as fleet:
        physics = fleet.physics
        (robot_id,) = physics.robot_ids
        pybullet.resetBasePositionAndOrientation(robot_id, [0, 0, 0.02], [0, 0, 0, 1], physics.client)
        pybullet.performCollisionDetection(physics.client)
        assert pybullet.getContactPoints(robot_id, physics.floor_ids[0], -1, physicsClientId=physics.client)
        assert not physics.detect_contacts().any()


def test_clearance_matches_pybullet():
    with create_fleet(12) as fleet:
        physics = fleet.physics
        for index, robot_id in enumerate(physics.robot_ids):
            gaps = [
                point[CONTACT_DISTANCE_FIELD]
                for solid_id in physics.solid_ids[index]
                for point in pybullet.getClosestPoints(robot_id, solid_id, 9, -1, physicsClientId=physics.client)
            ]
            clearance = arena.compute_clearance(fleet.get_solids(index), fleet.poses[None, index, :2])
            assert clearance == pytest.approx([BODY_RADIUS + min(gaps)], abs=0.005)


def test_hard_starts_has_no_effect_in_an_empty_arena():
    sources = [RobotSettings(steps=100, max_obstacles=0, hard_starts=fraction) for fraction in (0, 1)]
    first_columns, second_columns = (
        rollout.simulate_shard(source, 0, rollout.plan_shards(source)[0]) for source in sources
    )
    assert (first_columns["truth_pose"] == second_columns["truth_pose"]).all()


def test_accelerometer_measures_forward_and_centripetal_acceleration():
    with create_fleet(1, test=False, max_obstacles=0, accelerometer_noise=0, actuator_noise=0) as fleet:
        fleet.apply_commands(np.array([[0.5, 0.5]]))
        assert fleet.read_sensors()["accelerometer"][0] == pytest.approx([2.5, 0], abs=0.3)
        for _ in range(4):
            fleet.apply_commands(np.array([[0.3, 0.7]]))
        assert fleet.read_sensors()["accelerometer"][0, 1] == pytest.approx(0.25 * 0.2 / 0.19, rel=0.1)


def test_training_and_test_arenas_have_disjoint_hues():
    assert sample_hue_bins(test=True).isdisjoint(sample_hue_bins(test=False))


def test_disturbed_episodes_keep_the_expert_command_as_the_label():
    with create_fleet(6, test=False, disturbed=1, actuator_noise=0) as fleet:
        columns = collect_demonstrations(fleet, 100)
    is_overridden = np.abs(columns["action"] - columns["action_label"]).max(axis=-1) > 1e-6
    assert 0.05 < is_overridden.mean() < 0.5


def test_test_episodes_do_not_depend_on_training_settings():
    sources = RobotSettings(steps=100, test_steps=250), RobotSettings(steps=9000, test_steps=250, actuator_noise=0.3)
    first_columns, second_columns = (
        rollout.simulate_shard(source, 0, rollout.plan_shards(source)[-1]) for source in sources
    )
    assert (first_columns["camera"] == second_columns["camera"]).all()
    assert (first_columns["action"] == second_columns["action"]).all()


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_environment_passes_gymnasium_checks():
    with RobotEnv() as env:
        check_env(env, skip_render_check=True)
        assert env.reset(seed=0)[1]["teacher"] in env.action_space


@pytest.mark.parametrize("use_robot", [RobotEnv, lambda: ROBOT.plan_steps(RobotSettings(), None, 0)])
def test_missing_pybullet_error_gives_the_install_command(use_robot, monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    with pytest.raises(InputError, match=r"pip install 'sensorimotor\[robot\]'"):
        use_robot()
