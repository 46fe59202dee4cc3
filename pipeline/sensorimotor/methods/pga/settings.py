"""The settings of the PGA. The defaults give the best results, and the `pga-paper` preset has the paper's values."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sensorimotor.features.backbone.settings import DEFAULT_MAX_FRAMES, NO_BACKBONE, BackboneName
from sensorimotor.methods.monitor.settings import ConceptCount, FalseAlarmRate
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.settings import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Probability,
    Settings,
)

ARCHITECTURE_SETTINGS = (
    *("latent", "hidden", "vision", "error", "observe", "predict", "s_input", "gamma", "control_modes", "blanking"),
    *("error_clip", "sense_floor", "state_floor", "history"),
)
"""The settings that determine the shape or the meaning of the weights. `start_from` takes them from its model."""


class ModelSettings(Settings):
    """The settings of the networks and of their training, which are saved with a trained model."""

    gamma: Annotated[NonNegativeFloat, Field(lt=1)] = 0.9
    """The discount factor of the second level. A higher value makes S predict further ahead."""
    target_every: PositiveInt = 10
    """The number of updates between copies of the second level to its target network (the paper's k)."""
    latent: Annotated[PositiveInt, Field(le=512)] = 8
    """The number of dimensions of Z, and of S."""
    hidden: Annotated[PositiveInt, Field(le=4096)] = 128
    """The width of the fully connected layers (the paper's n)."""
    encoder: str | None = None
    """Your own encoder, as `module:factory`. The factory is called for each observation; see extending.md."""
    history: Annotated[int, Field(ge=0, le=64)] = 0
    """The number of past transitions in the first level's memory, or 0 for a recurrent first level."""
    vision: Literal["paper", "light"] = "light"
    """With `error: senses` or `s_input: senses`, the image encoder: the paper's 4 convolutions, or 2 strided ones."""
    error: Literal["senses", "features"] = "features"
    """Whether the prediction error is computed between observations, or between their features, which trains faster."""
    observe: bool = True
    """With `error: senses`, whether the update network receives the observations in addition to their errors."""
    predict: Literal["sense", "change"] = "change"
    """Whether the decoders predict each observation from the prior alone, or its change (optical flow for an image)."""
    s_input: Literal["senses", "state"] = "state"
    """Whether S has its own encoders of the observations, or is f(features, Z) - Z on the first level's state."""
    s_loss: Literal["likelihood", "squared"] = "squared"
    """The loss of S: the paper's likelihood, or that weighted by S's variance, so that uncertain steps count fully."""
    s_lambda: Probability = 0.8
    """The λ of the TD(λ) target of S. 0 gives the paper's one-step target."""
    control_modes: Annotated[int, Field(ge=0, le=16)] = 3
    """The number of Laplace distributions in the mixture that predicts a continuous action, or 0 for one Gaussian."""
    blanking: Probability = 0.5
    """The fraction of training windows whose cameras are masked for up to 6 steps. 30% mask all observations."""
    hidden_actions: Probability = 0
    """The fraction of training windows whose previous actions are masked. Above 0, a policy ignores its own actions."""
    mirror: bool = True
    """Whether half of the training windows are mirrored, if the source declares that it is symmetric."""
    error_clip: PositiveFloat | None = 5.0
    """With `error: senses`, the maximum magnitude of the precision-weighted error that the encoders receive."""
    sense_floor: NonNegativeFloat = 0.02
    """The minimum standard deviation of a predicted observation."""
    state_floor: NonNegativeFloat = 0.01
    """The minimum standard deviation of Z and of S."""
    image_weight: NonNegativeFloat = 0.001
    """The loss weight of each pixel value's negative log-likelihood."""
    vector_weight: NonNegativeFloat = 0.3
    """The loss weight of each vector component's negative log-likelihood."""
    feature_weight: NonNegativeFloat = 1.0
    """With `error: features`, the loss weight of the mean squared feature error."""
    control_weight: NonNegativeFloat = 5.0
    """The loss weight of the action's negative log-likelihood."""
    kl_weight: NonNegativeFloat = 0.02
    """The loss weight of the KL divergence of Z from its prior."""
    updates: PositiveInt = 1_100
    """The maximum number of gradient updates."""
    patience: Annotated[int, Field(ge=0)] = 300
    """The number of updates without a lower validation loss after which early stopping begins. 0 disables it."""
    batch: PositiveInt = 32
    """The number of windows in one update, summed over all workers."""
    micro_batches: PositiveInt = 1
    """The number of equal parts of a batch, which limits the number of training workers. Raise it for large images."""
    window: Annotated[PositiveInt, Field(ge=2)] = 16
    """The number of consecutive steps in a training window."""
    optimiser: Literal["adam", "muon"] = "muon"
    """Adam for all parameters, or Muon for the weight matrices and Adam for the other parameters."""
    learning_rate: PositiveFloat = 4e-3
    """The peak learning rate, which follows a linear warm-up and precedes a cosine decay."""

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        if self.batch % self.micro_batches:
            raise ValueError(f"batch {self.batch} must be a multiple of micro_batches {self.micro_batches}")
        return self

    @property
    def encoder_input_count(self) -> int:
        """The number of observation-shaped tensors in an encoder's input: 2 for an error and its observation."""
        return 2 if self.error == "senses" and self.observe else 1


def supports_history(settings: ModelSettings, spec: Spec) -> bool:
    """Return whether `settings.history` applies. It needs numeric observations, and the default error and decoders."""
    has_default_layers = settings.error == "features" and settings.predict == "change" and not settings.encoder
    return has_default_layers and not spec.has_images


class PgaSettings(ModelSettings):
    """The PGA of Olier et al., and the evaluation of the trained model."""

    kind: Literal["pga"] = "pga"
    history: Annotated[int, Field(ge=0, le=64)] = 4
    """Without cameras, the number of past transitions that predictions use. 0 selects the recurrent first level."""
    start_from: str | None = None
    """A run in the store, or a model file, to continue training. Its architecture and normalization are kept."""
    held_out: Annotated[PositiveFloat, Field(lt=1)] = 0.2
    """The fraction of the steps that form the test set, for a source that defines no test episodes."""
    concepts: ConceptCount = "auto"
    """The number of concepts (recurring behaviors) to segment the steps into. `auto` selects it from the data."""
    backbone: BackboneName = NO_BACKBONE
    """For camera alarms, a DINOv2 model that embeds the frames, as in `monitor`: a Hugging Face id or a directory."""
    max_frames: PositiveInt = DEFAULT_MAX_FRAMES
    """With a backbone, the approximate maximum number of frames of a camera to embed."""
    false_alarm_rate: FalseAlarmRate = 0.01
    """The expected fraction of normal steps that are flagged. Changing it does not retrain the network."""
    driving_arenas: Annotated[int, Field(ge=0)] = 50
    """The number of unseen arenas in which the model drives the simulated robot. 0 disables this evaluation."""
    driving_steps: PositiveInt = 1_000
    """The number of steps that are driven in each of those arenas."""
    goal_trials: Annotated[int, Field(ge=0)] = 10
    """The number of goal images that the planner drives to, unless `driving_arenas` is 0."""

    @property
    def model(self) -> ModelSettings:
        """The subset of the settings that affects training."""
        return ModelSettings(**self.model_dump(include=set(ModelSettings.model_fields)))
