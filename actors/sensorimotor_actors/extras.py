"""The check for optional dependencies, which are installed as extras of the package."""

import importlib.util
from contextlib import suppress

from sensorimotor_actors.errors import InputError


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise an InputError with the command that installs `extra` unless `module` is installed.

    `purpose` is the subject of the message, such as "reading a ROS bag". The module itself is not imported.
    """
    with suppress(ModuleNotFoundError):  # raised if the parent package of a dotted `module` is missing
        if importlib.util.find_spec(module) is not None:
            return
    raise InputError(
        f"{purpose} needs {module}, which is not installed. Install it with pip install 'sensorimotor[{extra}]', or "
        f"in a checkout of the project with pip install '.[{extra}]'"
    )
