"""A base class for modules that consist of fitted tensors, with no trainable parameters."""

from collections.abc import Mapping
from typing import ClassVar, Self

from torch import Tensor, nn


class BufferModule(nn.Module):
    """A module whose whole state is the buffers that `STORED_KEYS` lists."""

    STORED_KEYS: ClassVar[Mapping[str, str]]
    """The key under which each buffer is stored, by attribute name. Saved models depend on the keys."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name in self.STORED_KEYS:
            self.register_buffer(name, buffers[name].float().contiguous().clone())

    def to_dict(self) -> dict[str, Tensor]:
        """Return the buffers by their stored keys."""
        return {key: self.get_buffer(name) for name, key in self.STORED_KEYS.items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Tensor]) -> Self:
        """Return the module that `to_dict` described."""
        return cls(**{name: stored[key] for name, key in cls.STORED_KEYS.items()})
