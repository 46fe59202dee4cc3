"""Learn objects and action concepts, without labels, from what an agent senses and does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sensorimotor_actors import __version__

_MODULE_BY_NAME = {
    "Episode": "sensorimotor.methods.user.protocol",
    "Episodes": "sensorimotor.methods.user.protocol",
    "FitResult": "sensorimotor.methods.user.protocol",
    "GridworldEnv": "sensorimotor_actors.gridworld.env",
    "InputError": "sensorimotor_actors.errors",
    "Method": "sensorimotor.methods.user.protocol",
    "ObjectDiscovery": "sensorimotor.methods.objects.estimator",
    "RobotEnv": "sensorimotor_actors.robot.env",
    "Run": "sensorimotor.api",
    "Seeker": "sensorimotor.methods.seeking.seeker",
    "TrainedController": "sensorimotor.methods.control.trained",
    "TrainedMonitor": "sensorimotor.methods.monitor.trained",
    "TrainedPga": "sensorimotor.methods.pga.trained",
    "open_run": "sensorimotor.api",
    "run": "sensorimotor.api",
    "save_recording": "sensorimotor.sources.recordings.arrays",
    "session": "sensorimotor.cluster.session",
}
__all__ = [
    "Episode",
    "Episodes",
    "FitResult",
    "GridworldEnv",
    "InputError",
    "Method",
    "ObjectDiscovery",
    "RobotEnv",
    "Run",
    "Seeker",
    "TrainedController",
    "TrainedMonitor",
    "TrainedPga",
    "__version__",
    "open_run",
    "run",
    "save_recording",
    "session",
]

if TYPE_CHECKING:
    from sensorimotor.api import Run, open_run, run
    from sensorimotor.cluster.session import session
    from sensorimotor.methods.control.trained import TrainedController
    from sensorimotor.methods.monitor.trained import TrainedMonitor
    from sensorimotor.methods.objects.estimator import ObjectDiscovery
    from sensorimotor.methods.pga.trained import TrainedPga
    from sensorimotor.methods.seeking.seeker import Seeker
    from sensorimotor.methods.user.protocol import Episode, Episodes, FitResult, Method
    from sensorimotor.sources.recordings.arrays import save_recording
    from sensorimotor_actors.errors import InputError
    from sensorimotor_actors.gridworld.env import GridworldEnv
    from sensorimotor_actors.robot.env import RobotEnv


def __getattr__(name: str) -> Any:
    """Import the public object `name` on first use, because Ray, torch and scikit-learn each take seconds to import."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'sensorimotor' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
