"""Classify exceptions, and convert them for transfer from a worker process to the driver."""

import os
import traceback

from sensorimotor.store.files import StoreError
from sensorimotor_actors.errors import InputError, WorkerError

USER_FACING_ERRORS = (InputError, StoreError, WorkerError, FloatingPointError)
"""The exception classes whose message is complete, so that they are printed without a traceback."""


class ProcessGroupError(Exception):
    """The membership of a training process group has changed, so the group must be restarted."""


def make_picklable_error(error: Exception) -> Exception:
    """Return an equivalent of `error` that another process can unpickle without importing the user's classes."""
    if isinstance(error, USER_FACING_ERRORS):
        return error
    if isinstance(error, ModuleNotFoundError):
        return InputError(f"the node {os.uname().nodename} lacks the package {error.name}; install it on every node")
    return WorkerError("".join(traceback.format_exception(error)).rstrip())


def is_keyboard_interrupt(error: BaseException | None) -> bool:
    """Return whether Ctrl-C caused `error`. Inside a compiled function, it is raised as the cause of a SystemError."""
    while isinstance(error, SystemError):
        error = error.__cause__
    return isinstance(error, KeyboardInterrupt)
