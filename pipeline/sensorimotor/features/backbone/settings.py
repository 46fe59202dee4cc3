"""The types of the settings that select a backbone, which several methods have."""

from typing import Annotated

from pydantic import Field

DEFAULT_BACKBONE = "facebook/dinov2-small"
NO_BACKBONE = "none"
DEFAULT_MAX_FRAMES = 3_000

BackboneName = Annotated[str, Field(min_length=1)]
