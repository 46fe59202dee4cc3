"""The protocol for a user's own encoder (`method.encoder`), and the adapter through which the networks call it."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from sensorimotor.methods.pga.model.seeding import use_torch_seed
from sensorimotor.store.user_code import UserCode, capture_user_traceback
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

PROBE_BATCH_SIZE = 2


class EncoderFactory(Protocol):
    """The function that `method.encoder` names. It is called once for each observation whenever a network is built."""

    def __call__(self, name: str, input_shape: tuple[int, ...], /) -> nn.Module | None:
        """Return a new encoder for the observation `name`, or None to use the built-in encoder for it.

        The encoder maps a float32 tensor of shape (batch, *input_shape) to one of shape (batch, ...), of any size.
        `input_shape` is (channels, height, width) for an image and (components,) for a vector.
        """


class UserEncoder(nn.Module):
    """An adapter that flattens the output of the user's `module` for the observation `name` to (batch, output_size)."""

    def __init__(self, module: object, name: str, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"method.encoder: the factory returned a {type(module).__name__} for the observation {name!r}. "
                "Return a torch.nn.Module, or None for the built-in encoder."
            )
        self.user_module = module
        self.name = name
        self.input_shape = input_shape
        self.output_size = self.compute_fingerprint()[0].numel()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the (batch, output_size) features of (batch, *input_shape) `inputs`."""
        with capture_user_traceback():
            # The copy is contiguous, so that the module may call `view` on it, and may modify it in place.
            return self.user_module(inputs.clone(memory_format=torch.contiguous_format)).flatten(1)

    def compute_fingerprint(self) -> Tensor:
        """Return the module's output for a fixed input, in evaluation mode, after validating its type and shape."""
        probe_shape = (PROBE_BATCH_SIZE, *self.input_shape)
        inputs = torch.arange(math.prod(probe_shape)).sin().square().view(probe_shape)
        was_training = self.user_module.training
        with capture_user_traceback(), torch.no_grad(), use_torch_seed(0):
            output = self.user_module.eval()(inputs)
            self.user_module.train(was_training)
        if not isinstance(output, Tensor):
            description = f"a {type(output).__name__}"
        elif output.dtype != torch.float32 or output.ndim < 2 or len(output) != PROBE_BATCH_SIZE or not output.numel():
            description = f"a {output.dtype} tensor of shape {tuple(output.shape)}"
        else:
            return output.clone()
        raise InputError(
            f"method.encoder: the encoder of {self.name!r} returned {description} for an input of shape {probe_shape}. "
            "It must return a float32 tensor of shape (batch, features)."
        )


def create_user_encoders(
    encoder_code: UserCode | None, spec: Spec, shapes: Sequence[tuple[int, ...]], input_count: int = 1
) -> list[UserEncoder | None]:
    """Return what the factory at `encoder_code` creates for each observation of `spec`. None is the built-in encoder.

    `shapes` are the normalized (components,) or (height, width, 3) shapes of the observations. An encoder's input is
    `input_count` tensors of its observation's shape, concatenated along the components or the channels.
    """
    if encoder_code is None:
        return [None] * len(shapes)
    factory: EncoderFactory = encoder_code.load()
    encoders: list[UserEncoder | None] = []
    for sense, shape in zip(spec.senses, shapes, strict=True):
        input_shape = (input_count * shape[-1], *shape[:-1])
        with capture_user_traceback():
            module = factory(sense.name, input_shape)
        encoders.append(None if module is None else UserEncoder(module, sense.name, input_shape))
    if not any(encoders):
        names = [sense.name for sense in spec.senses]
        raise InputError(
            f"method.encoder: {encoder_code} returned None for all of the observations {names}, so it has no effect. "
            "Return a torch.nn.Module for at least one."
        )
    return encoders


def convert_to_channels_last(module: nn.Module) -> None:
    """Convert the built-in convolutions in `module` to the faster channels-last memory format.

    A user's modules are not converted, because `view` fails on the output of a converted convolution.
    """
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        module.to(memory_format=torch.channels_last)
    elif not isinstance(module, UserEncoder):
        for child in module.children():
            convert_to_channels_last(child)
