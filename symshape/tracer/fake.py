"""The tensor that a traced program sees: symbolic sizes and no data."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch

from symshape.bridge.internals import tracing as internals
from symshape.errors import UnsupportedError
from symshape.tracer.meta import Meta

if TYPE_CHECKING:
    from symshape.tracer.mode import FakeMode

aten = torch.ops.aten


class Storage:
    """Stands for one block of memory. It may or may not be the same block as `perhaps`."""

    __slots__ = ("perhaps",)

    def __init__(self, perhaps: Storage | None = None) -> None:
        self.perhaps = perhaps

    def may_be(self, other: Storage) -> bool:
        storage: Storage | None = self
        while storage is not None and storage is not other:
            storage = storage.perhaps
        return storage is other


class FakeTensor(torch.Tensor):
    """Made by a `FakeMode`, and usable only while that mode is active."""

    __torch_function__ = internals.no_torch_function

    owner: FakeMode
    metadata: Meta
    memory: Storage
    source: torch.fx.Node | None = None  # where a graph that is being recorded finds it
    tracks_grad = False  # what `requires_grad` would be in a real run
    # Tensors that, in a real run, might be this very object.
    twins: tuple[weakref.ref[torch.Tensor], ...] = ()

    @classmethod
    def __torch_dispatch__(cls, op: Any, *call: Any, **named: Any) -> Any:  # type: ignore[override]
        raise escaped(op)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FakeTensor({self.metadata})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return memo.setdefault(id(self), self.detach().clone())  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def tolist(self) -> Any:
        return read_values(self)

    def contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
        # The method would ask about the layout first, and that question needs a guard.
        return aten.contiguous.default(self, memory_format=memory_format)

    def stride(self, dim: int | None = None) -> Any:
        if dim is None:
            return tuple([self.stride(d) for d in range(self.metadata.rank)])
        return self.owner.stride(self, range(self.metadata.rank)[dim])

    def storage_offset(self) -> Any:
        return self.owner.storage_offset(self)

    @property
    def requires_grad(self) -> bool:
        return self.owner.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        aten.requires_grad_.default(self, requires_grad)
        self.tracks_grad = requires_grad
        return self


def read_values(tensor: torch.Tensor) -> Any:
    """`tolist`, with a symbol for each element."""
    return [read_values(part) for part in tensor.unbind()] if tensor.dim() else tensor.item()


def escaped(op: object) -> UnsupportedError:
    return UnsupportedError(
        f"{op} got a tensor that was made while tracing, outside that trace. Such a tensor has no "
        "data; the traced code probably kept it in a cache or a global variable"
    )
