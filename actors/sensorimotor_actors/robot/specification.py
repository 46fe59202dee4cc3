"""The robot's spec and constants. This module does not import PyBullet, so planning and reports can use it."""

import math

from sensorimotor_actors.episodes import Action, Mirror, Sense, Spec
from sensorimotor_actors.extras import require_extra
from sensorimotor_actors.settings import RobotSettings

BODY_RADIUS = 0.15
"""The radius of the robot's chassis, in metres."""
MODES = ("straight", "veer left", "veer right", "spin left", "spin right")
"""The modes of the expert policy, which the column `truth_mode` indexes."""
WHEEL_ACTION = Action(
    kind="continuous",
    names=("left", "right"),
    low=(-1, -1),
    high=(1, 1),
    rest=(0, 0),
    mirror=Mirror(order=(1, 0), sign=(1, 1)),
)


def require_pybullet() -> None:
    """Raise an InputError with the installation command unless PyBullet is installed."""
    require_extra("pybullet", "robot", "the simulated robot")


def build_spec(settings: RobotSettings) -> Spec:
    """Return the spec of the robot with these `settings`: its selected senses, its wheels and its symmetry."""
    camera = Sense(name="camera", kind="image", shape=(settings.camera_size, settings.camera_size, 3))
    accelerometer = Sense(name="accelerometer", kind="float", shape=(2,), mirror=Mirror(order=(0, 1), sign=(1, -1)))
    selected_names = settings.observation or (camera.name, accelerometer.name)
    senses = tuple(sense for sense in (camera, accelerometer) if sense.name in selected_names)
    training_episode_count = math.ceil(settings.steps / settings.episode_steps)
    return Spec(senses=senses, action=WHEEL_ACTION, first_test_episode=training_episode_count)
