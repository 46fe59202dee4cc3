"""The settings of the `monitor` and `apply` methods."""

from typing import Annotated, Literal

from pydantic import Field

from sensorimotor.features.backbone.settings import DEFAULT_BACKBONE, DEFAULT_MAX_FRAMES, BackboneName
from sensorimotor_actors.settings import NonNegativeInt, PositiveFloat, PositiveInt, Settings

FalseAlarmRate = Annotated[PositiveFloat, Field(lt=1)]
ConceptCount = Annotated[PositiveInt, Field(ge=2, le=64)] | Literal["auto"]


class MonitorSettings(Settings):
    """Learns what is normal in a source, and which behaviours it has. It trains no world model."""

    kind: Literal["monitor"] = "monitor"
    concepts: ConceptCount = "auto"
    """The number of concepts (recurring behaviours) to segment the steps into. With `auto`, the data decide."""
    false_alarm_rate: FalseAlarmRate = 0.01
    """The fraction of normal steps that may be flagged."""
    backbone: BackboneName = DEFAULT_BACKBONE
    """For cameras, the DINOv2 model that embeds their frames: a Hugging Face id, a directory, or `none`."""
    max_frames: PositiveInt = DEFAULT_MAX_FRAMES
    """The approximate maximum number of frames of a camera to embed. A longer source is sampled evenly in time."""


class ApplySettings(Settings):
    """Scores new logs with a trained model. They are read as its training logs were, unless `source` says otherwise."""

    kind: Literal["apply"] = "apply"
    run: str | None = None
    """The run whose model to use. The default is the latest run that trained a monitor or a PGA."""
    trial: NonNegativeInt | None = None
    """The trial whose model to use, if that run is a sweep."""
    false_alarm_rate: FalseAlarmRate | None = None
    """The fraction of normal steps that may be flagged. The default is that run's."""
    max_frames: PositiveInt = DEFAULT_MAX_FRAMES
    """If the model has a backbone, the approximate maximum number of frames of a camera to embed."""
    by_position: tuple[Literal["observation", "action"], ...] | None = None
    """The column lists that may match the model's by position, not by name. The default is those that `source` sets."""
