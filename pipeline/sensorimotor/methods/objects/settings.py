"""Settings of the two discovery methods."""

from typing import Annotated, Literal

from pydantic import Field

from sensorimotor.features.backbone.settings import DEFAULT_BACKBONE, DEFAULT_MAX_FRAMES, BackboneName
from sensorimotor_actors.settings import NonNegativeFloat, PositiveFloat, PositiveInt, Probability, Settings


class ObjectsSettings(Settings):
    """The default discovery method. It tests transitions for significance, and can report that there is no object."""

    kind: Literal["objects"] = "objects"
    alpha: Annotated[PositiveFloat, Field(lt=1)] = 0.01
    """The significance level: a bound on the probability of reporting any object when actions predict nothing."""
    min_reliability: Probability = 0.03
    """The minimum by which knowing the action must raise the probability of predicting an object's next state."""
    n_states: Annotated[PositiveInt, Field(ge=2, le=5_000)] = 250
    """The number of K-means states, for continuous observations whose components have no discrete levels."""
    action_bins: Annotated[PositiveInt, Field(ge=2, le=1_000)] = 5
    """The number of bins for each component of a continuous action."""
    backbone: BackboneName = DEFAULT_BACKBONE
    """For photographic frames, the DINOv2 model that embeds them: a Hugging Face id, a directory, or `none`."""
    max_frames: PositiveInt = DEFAULT_MAX_FRAMES
    """The approximate maximum number of frames to embed. A longer source is sampled evenly in time."""


class PaperObjectsSettings(Settings):
    """The discovery method of Le Hir et al., §2.2."""

    kind: Literal["objects-paper"] = "objects-paper"
    n_states: Annotated[PositiveInt, Field(ge=4, le=5_000)] = 250
    """The number of K-means states (the paper's N_km)."""
    action_bins: Annotated[PositiveInt, Field(ge=2, le=1_000)] = 5
    """The number of bins for each component of a continuous action."""
    motor: bool = True
    """If true, cluster the sensorimotor similarity Λsm. If false, cluster the sensory similarity Λs."""
    n_min: PositiveInt = 20
    """A pair of a state and an action that occurs fewer times than this is ignored."""
    p_sim: Probability = 0.3
    """The minimum probability at which a transition adds to the similarity."""
    floor: NonNegativeFloat = 0.01
    """A constant added to every entry of Λsm. At 0, as in the paper, the graph is disconnected and every cut is 0."""
    max_clusters: Annotated[PositiveInt, Field(ge=2, le=100)] = 12
    """The maximum number of clusters that the cut gap can select."""
