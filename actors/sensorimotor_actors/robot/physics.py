"""Robots and arenas in PyBullet. Several are simulated far apart in one client, which costs less per robot.

This is the only module that imports PyBullet.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sensorimotor_actors.robot import camera
from sensorimotor_actors.robot.arena import HEIGHT, STRIPES, YAW, Arena, X, Y
from sensorimotor_actors.robot.specification import require_pybullet


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Redirect file descriptor 2 to the null device, which also suppresses output from C code."""
    original_descriptor = os.dup(2)
    with open(os.devnull, "w") as null_file:
        os.dup2(null_file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


require_pybullet()
with _suppress_stderr():  # PyBullet prints its build time on import
    import pybullet

CONTROL_HZ = 10
MAX_WHEEL_SPEED = 10.0  # rad/s, at a command of 1
WHEEL_RADIUS = 0.05
MOTOR_TORQUE = 0.5
WHEEL_LINKS = (0, 1)
CASTER_LINKS = (2, 3)
ARENA_SPACING = 8.0
NEAR_PLANE = 0.01
FAR_PLANE = 20.0
CONTACT_DISTANCE = 1e-3
CONTACT_BODY_FIELD = 2
CONTACT_DISTANCE_FIELD = 8


class PhysicsWorld:
    """A PyBullet client with one robot in each of `arenas`, stepped at `physics_hz`."""

    def __init__(self, arenas: Sequence[Arena], physics_hz: int = 30, solver_iterations: int = 10) -> None:
        self.client = pybullet.connect(pybullet.DIRECT)
        self._substep_count = physics_hz // CONTROL_HZ
        pybullet.setGravity(0, 0, -9.81, physicsClientId=self.client)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=1 / physics_hz,
            numSolverIterations=solver_iterations,
            deterministicOverlappingPairs=1,
            contactBreakingThreshold=1e-3,  # stale contacts on a rolling wheel cause a 5% turn rate error at 30 Hz
            physicsClientId=self.client,
        )
        self._origins = np.array([[ARENA_SPACING * index, 0] for index in range(len(arenas))])
        self.floor_ids: list[int] = []
        self.solid_ids: list[list[int]] = []
        self.robot_ids: list[int] = []
        half_side = ARENA_SPACING / 2 - 0.5
        for origin, arena in zip(self._origins, arenas, strict=True):
            floor = [0, 0, 0, half_side, half_side, 1, 0, *arena.floor_color]
            self.floor_ids.append(self._add_solid(floor, origin, bottom=-1))
            self.solid_ids.append([self._add_solid(solid, origin) for solid in arena.solids])
            self.robot_ids.append(self._add_robot(origin + arena.start_pose[:2], arena.start_pose[2]))

    def _add_solid(self, solid: Sequence[float], origin: np.ndarray, bottom: float = 0) -> int:
        """Add `solid` to the arena at `origin`, with its base at the height `bottom`. Return its body id."""
        x, y, yaw, half_length, half_width, height, is_round, *color = solid[:STRIPES]
        if is_round:
            shape_id = pybullet.createCollisionShape(
                pybullet.GEOM_CYLINDER, radius=half_length, height=height, physicsClientId=self.client
            )
        else:
            shape_id = pybullet.createCollisionShape(
                pybullet.GEOM_BOX, halfExtents=[half_length, half_width, height / 2], physicsClientId=self.client
            )
        body_id = pybullet.createMultiBody(
            baseCollisionShapeIndex=shape_id,
            basePosition=[origin[0] + x, origin[1] + y, bottom + height / 2],
            baseOrientation=_yaw_to_quaternion(yaw),
            useMaximalCoordinates=True,
            physicsClientId=self.client,
        )
        pybullet.changeDynamics(body_id, -1, lateralFriction=1.0, physicsClientId=self.client)
        pybullet.changeVisualShape(body_id, -1, rgbaColor=[*color, 1], physicsClientId=self.client)
        return body_id

    def _add_robot(self, position: np.ndarray, heading: float) -> int:
        """Add a robot at the world coordinates `position`, facing `heading`. Return its body id."""
        urdf_path = str(Path(__file__).with_name("robot.urdf"))
        orientation = _yaw_to_quaternion(heading)
        robot_id = pybullet.loadURDF(urdf_path, [*position, WHEEL_RADIUS], orientation, physicsClientId=self.client)
        pybullet.changeDynamics(
            robot_id, -1, lateralFriction=0.1, linearDamping=0, angularDamping=0, physicsClientId=self.client
        )
        for link in WHEEL_LINKS + CASTER_LINKS:
            friction = 1.0 if link in WHEEL_LINKS else 0.0
            pybullet.changeDynamics(robot_id, link, lateralFriction=friction, physicsClientId=self.client)
        return robot_id

    def apply_commands(self, commands: np.ndarray) -> None:
        """Simulate one control period under the (robots, 2) left and right wheel `commands`."""
        for robot_id, wheel_speeds in zip(self.robot_ids, (commands * MAX_WHEEL_SPEED).tolist(), strict=True):
            pybullet.setJointMotorControlArray(
                robot_id,
                WHEEL_LINKS,
                pybullet.VELOCITY_CONTROL,
                targetVelocities=wheel_speeds,
                forces=(MOTOR_TORQUE, MOTOR_TORQUE),
                physicsClientId=self.client,
            )
        for _ in range(self._substep_count):
            pybullet.stepSimulation(self.client)

    def read_state(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (robots, 3) x, y and heading, and the (robots, 2) velocities, in each arena's coordinates."""
        rows = []
        for robot_id in self.robot_ids:
            position, orientation = pybullet.getBasePositionAndOrientation(robot_id, self.client)
            velocity = pybullet.getBaseVelocity(robot_id, self.client)[0]
            rows.append((*position[:2], pybullet.getEulerFromQuaternion(orientation)[2], *velocity[:2]))
        state = np.array(rows)
        state[:, :2] -= self._origins
        return state[:, :3].copy(), state[:, 3:]

    def detect_contacts(self) -> np.ndarray:
        """Return whether each chassis touches a wall or an obstacle. Floor contact after a sudden start is ignored."""
        has_contact = []
        for robot_id, solid_ids in zip(self.robot_ids, self.solid_ids, strict=True):
            points = pybullet.getContactPoints(bodyA=robot_id, linkIndexA=-1, physicsClientId=self.client)
            body_ids = {
                point[CONTACT_BODY_FIELD] for point in points if point[CONTACT_DISTANCE_FIELD] < CONTACT_DISTANCE
            }
            has_contact.append(not body_ids.isdisjoint(solid_ids))
        return np.array(has_contact)

    def move_solid(self, robot_index: int, solid_index: int, solid: np.ndarray) -> None:
        """Move solid `solid_index` in the arena of robot `robot_index` to the pose in the row `solid`."""
        position = [*(self._origins[robot_index] + solid[[X, Y]]), solid[HEIGHT] / 2]
        body_id = self.solid_ids[robot_index][solid_index]
        pybullet.resetBasePositionAndOrientation(body_id, position, _yaw_to_quaternion(solid[YAW]), self.client)

    def render(self, robot_index: int, pose: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Render `size` x `size` pixels from `pose` with PyBullet. Return RGB, depths in metres, and body ids."""
        eye = np.array([*(self._origins[robot_index] + pose[:2]), camera.CAMERA_HEIGHT])
        target = eye + np.array([np.cos(pose[2]), np.sin(pose[2]), 0])
        view = pybullet.computeViewMatrix(eye, target, [0, 0, 1])
        field_of_view = np.degrees(camera.FIELD_OF_VIEW)
        projection = list(pybullet.computeProjectionMatrixFOV(field_of_view, 1, NEAR_PLANE, FAR_PLANE))
        projection[8] = projection[9] = 1 / size  # TinyRenderer samples a pixel's corner; this shifts it to the centre
        *_, rgba, depth_buffer, segmentation = pybullet.getCameraImage(
            size, size, view, projection, renderer=pybullet.ER_TINY_RENDERER, physicsClientId=self.client
        )
        image = np.reshape(rgba, (size, size, 4))[..., :3].astype(np.uint8)
        body_ids = np.reshape(segmentation, (size, size))
        is_in_arena = np.isin(body_ids, [self.floor_ids[robot_index], *self.solid_ids[robot_index]])
        image[~is_in_arena] = np.multiply(camera.SKY_COLOR, 255)
        depths = (
            FAR_PLANE * NEAR_PLANE / (FAR_PLANE - (FAR_PLANE - NEAR_PLANE) * np.reshape(depth_buffer, (size, size)))
        )
        return image, depths, body_ids

    def close(self) -> None:
        """Disconnect the client, if it is connected."""
        if pybullet.isConnected(self.client):
            pybullet.disconnect(self.client)


def _yaw_to_quaternion(yaw: float) -> list[float]:
    """Return the (x, y, z, w) quaternion of a rotation by `yaw` about the vertical axis."""
    return [0, 0, np.sin(yaw / 2), np.cos(yaw / 2)]
