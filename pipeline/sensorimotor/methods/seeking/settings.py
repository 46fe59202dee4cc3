"""Settings of the `seek` method."""

from typing import Annotated, Literal

from pydantic import Field

from sensorimotor.methods.objects.settings import ObjectsSettings
from sensorimotor.methods.pga.settings import PgaSettings
from sensorimotor_actors.settings import PositiveInt, Settings


class SeekSettings(Settings):
    """Discovers object classes in camera frames, and trains a small PGA on their positions to drive up to an object."""

    kind: Literal["seek"] = "seek"
    updates: PositiveInt = 500
    """The maximum number of gradient updates of the PGA."""
    trials: Annotated[int, Field(ge=0)] = 50
    """The number of test arenas in which the simulated robot must approach an object of a requested class."""

    @property
    def discovery(self) -> ObjectsSettings:
        """The settings of object discovery."""
        return ObjectsSettings()

    @property
    def pga(self) -> PgaSettings:
        """The settings of the PGA."""
        return PgaSettings(hidden=64, window=10, updates=self.updates, patience=0, history=0)
