"""The exceptions that every layer raises for errors that users must act on."""

from collections.abc import Sequence

MAX_WORKER_RESTARTS = 10
"""The number of worker crashes on one input after which that input is reported as their cause."""
MAX_CAUSE_CHARACTERS = 500


class InputError(ValueError):
    """A setting, file or address is invalid. The message names it and the remedy, and commands exit with status 2."""


class WorkerError(Exception):
    """A task failed in another process. The message may be a traceback, which may include the user's code."""


def create_worker_crash_error(item: object, cause: object) -> WorkerError:
    """Return the error for an input `item` that exceeded MAX_WORKER_RESTARTS. `cause` describes the last crash."""
    cause_text = " ".join(str(cause).split())[:MAX_CAUSE_CHARACTERS]
    return WorkerError(
        f"{_describe_item(item)} killed its worker {MAX_WORKER_RESTARTS + 1} times, by a crash or by running out of "
        f"memory. The last failure was: {cause_text}"
    )


def _describe_item(item: object) -> str:
    """Return a label for a task's input `item`. A sequence is labelled by its first and last elements."""
    if isinstance(item, Sequence) and not isinstance(item, str):
        first_label = _describe_item(item[0])
        return first_label if len(item) == 1 else f"{first_label} to {_describe_item(item[-1])}"
    return f"part {item}" if isinstance(item, int) else str(item)
