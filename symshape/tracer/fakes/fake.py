"""The tensor that a traced program sees: symbolic sizes and no data."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch

from symshape.bridge.internals import tracing as internals
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import UnsupportedError
from symshape.tracer.fakes.numbers import as_traced
from symshape.tracer.fakes.subscripts import get_item, set_item
from symshape.tracer.ir.meta import Meta, is_differentiable

if TYPE_CHECKING:
    from symshape.tracer.fakes.mode import FakeMode

aten = torch.ops.aten


class Storage:
    """Stands for one block of memory. It may or may not be the same block as `perhaps`."""

    __slots__ = ("is_real", "perhaps", "varies", "writes")

    def __init__(self, perhaps: Storage | None = None, is_real: bool = False) -> None:
        self.perhaps, self.is_real = perhaps, is_real  # the latter if it is older than the run
        self.writes = 0
        self.varies = False  # whether its values depend on an argument's, or on chance

    def candidates(self) -> Iterator[Storage]:
        storage: Storage | None = self
        while storage is not None:
            yield storage
            storage = storage.perhaps

    @property
    def all_writes(self) -> int:
        return sum(memory.writes for memory in self.candidates())

    def may_be(self, other: Storage) -> bool:
        return other in self.candidates()


class History:
    """What `requires_grad` would be in a real run. A tensor shares it with its views."""

    __slots__ = ("tracked",)

    def __init__(self, tracked: bool) -> None:
        self.tracked = tracked


class FakeTensor(torch.Tensor):
    """A tensor with symbolic sizes and no data, usable only inside the mode that made it."""

    __torch_function__ = internals.no_torch_function

    _owner: FakeMode
    _meta: Meta
    _size: torch.Size
    _memory: Storage
    _history: History
    _has_base: bool = False  # whether `_history` is that of a tensor which it is a view of
    _source: Any = None  # the node at which a graph that is being recorded finds it
    _contents: Any = None  # what is known of its values, if they do not depend on data
    _recipe: Any = None  # how to work its values out, if a domain may need them
    _original: Any = None  # for a deep copy, the node of the tensor whose attributes it has
    # Tensors that, in a real run, might be this very object.
    _twins: tuple[weakref.ref[torch.Tensor], ...] = ()

    @classmethod
    def __torch_dispatch__(cls, op: Any, *call: Any, **named: Any) -> Any:  # type: ignore[override]
        raise escaped(op)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FakeTensor({self._meta})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        # Eager's copies would share memory as the originals do. No copied object has this key.
        copied = memo.setdefault(id(Storage), set())
        if not copied.isdisjoint(self._memory.candidates()):
            raise self._owner.refusal(
                "cannot trace a deep copy of tensors that may share memory. Use clone() on each"
            )
        copied.update(self._memory.candidates())
        copy: Any = self._owner.deep_copy(self)
        memo[id(self)], copy._original = copy, self._original or self._source
        vars(copy).update(deepcopy(set_by_program(self), memo))
        return copy.requires_grad_() if self.requires_grad else copy  # type: ignore[no-any-return]

    def __copy__(self) -> torch.Tensor:
        return self.detach().requires_grad_() if self.requires_grad else self.detach()

    def __reduce_ex__(self, protocol: object) -> Any:
        raise self._owner.refusal("cannot pickle or save a traced tensor: it has no data")

    def __getattr__(self, name: str) -> Any:
        return self._owner.missing_attribute(self, name)

    __getitem__, __setitem__ = get_item, set_item

    def __bool__(self) -> bool:
        return bool(as_traced(self.item()))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def tolist(self) -> Any:
        return read_values(self)

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return self._size

    def size(self, dim: int | None = None) -> Any:
        return self._size if dim is None else self._size[dim]

    def contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
        # The method would ask about the layout first, and that question needs a guard.
        return aten.contiguous.default(self, memory_format=memory_format)

    def stride(self, dim: int | None = None) -> Any:
        if dim is None:
            return tuple([self.stride(d) for d in range(self._meta.rank)])
        return self._owner.stride(self, range(self._meta.rank)[dim])

    def storage_offset(self) -> Any:
        return self._owner.storage_offset(self)

    @property
    def requires_grad(self) -> bool:
        return self._owner.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        aten.requires_grad_.default(self, requires_grad)
        if self._has_base:
            self._history, self._has_base = History(requires_grad or self._history.tracked), False
        else:
            self._history.tracked = requires_grad
        return self

    # These make torch's `is_fake` true: see `TorchStandIn`.

    @property
    def _stand_in(self) -> Any:
        return self._owner.stand_in.tensor

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_stand_in"], None

    @staticmethod
    def __tensor_unflatten__(*parts: Any) -> Any:
        raise UnsupportedError("another tracer cannot run inside a trace")


TRACED_TYPES = (FakeTensor, *TORCH_SCALARS)  # of the values that must not outlive a trace


def attributes_of(real: torch.Tensor) -> dict[str, Any]:
    """What a program finds on the fake of `real`, besides what every tensor has."""
    is_parameter = type(real) is torch.nn.Parameter
    return vars(real) | {internals.PARAMETER_MARK: True} if is_parameter else vars(real)


def set_by_program(tensor: FakeTensor) -> dict[str, Any]:
    ours = FakeTensor.__annotations__.keys()
    return {name: value for name, value in vars(tensor).items() if name not in ours}


def tracks_grad(tensor: torch.Tensor) -> bool:
    if type(tensor) is not FakeTensor:
        return tensor.requires_grad
    return tensor._history.tracked and is_differentiable(tensor._meta.dtype)


def read_values(tensor: torch.Tensor) -> Any:
    """`tolist`, with a symbol for each element."""
    if tensor.dim():
        return [read_values(part) for part in tensor.unbind()]
    return as_traced(tensor.item())


def escaped(op: object) -> UnsupportedError:
    return UnsupportedError(
        f"{op} got a tensor that was made while tracing, outside that trace. Such a tensor has no "
        "data; the traced code probably kept it in a cache or a global variable"
    )
