"""The check that a requested torch device is usable."""

import torch

from sensorimotor_actors.errors import InputError


def check_device(device: str) -> None:
    """Raise an InputError if `device` is a GPU that torch cannot use."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(
            "compute.gpu is true, but torch finds no GPU on this node. Check its driver and torch's build."
        )
