"""Turns real tensors into fake ones, and remembers which is which."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import torch
from torch.utils.weak import WeakIdKeyDictionary

from symshape.tracer.fakes.fake import FakeTensor, History, Storage
from symshape.tracer.ir.meta import Meta

if TYPE_CHECKING:
    from symshape.tracer.fakes.mode import FakeMode


def description(tensor: torch.Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device


class Converter:
    """A maker of fakes from real tensors.

    The same tensor gives the same fake, and shared storage stays shared.

    Real tensors and storages are held weakly, so a new one at an old address is never mistaken.
    """

    def __init__(self, mode: FakeMode) -> None:
        self._mode = mode
        self._fakes = WeakIdKeyDictionary()
        self._memories = WeakIdKeyDictionary()

    def memory_of(self, real: torch.Tensor) -> Storage:
        memory: Storage = self._memories.setdefault(real.untyped_storage(), Storage(is_real=True))
        return memory

    def recall(self, real: torch.Tensor) -> FakeTensor | None:
        """The fake that was made for `real`, unless its metadata has changed since."""
        state, fake = self._fakes.get(real, (None, None))
        return fake if state == self._state(real) else None

    def convert(self, real: torch.Tensor, meta: Meta) -> FakeTensor:
        fake = self.recall(real)
        if fake is None:
            fake = self._mode.fake(meta, self.memory_of(real), History(real.requires_grad))
            self._fakes[real] = (self._state(real), fake)
        return fake

    def forget_fakes(self) -> None:
        self._fakes.clear()

    def _state(self, real: torch.Tensor) -> Hashable:
        return description(real), real.requires_grad, self.memory_of(real)
