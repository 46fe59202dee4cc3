"""The `method` section of an experiment that selects a user's method."""

from typing import Any

from pydantic import ConfigDict

from sensorimotor_actors.settings import Settings


class UserMethodSettings(Settings):
    """A user's own method. Every setting other than `kind` is a keyword argument for its constructor."""

    model_config = ConfigDict(extra="allow")

    kind: str
    """The method's class, as `module:NAME`."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's keyword arguments."""
        return dict(self.model_extra or {})


def is_user_kind(kind: object) -> bool:
    """Return whether the value `kind` of `method.kind` references a user's class instead of a built-in method."""
    return isinstance(kind, str) and ":" in kind
