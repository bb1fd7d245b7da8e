"""One operator with its arguments, and the services that a rule may ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import Symbolic, SymBool, SymFloat, SymInt
from symshape.shapes.sizes import Shape, Size, known, require
from symshape.shapes.strides import stride_order
from symshape.tracer.ir.meta import Meta

# A probe has up to 2**rank elements.
_MAX_PROBE_RANK = 12
_ONES = {SymInt: 1, SymFloat: 1.0, SymBool: True}


class ReadsData(Exception):
    """An operator inside a composite one needs a new symbol, so the parts must be recorded."""


@dataclass
class Call:
    """An operator with its arguments, each tensor as a `Meta`."""

    ledger: Ledger
    op: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    inside_another: bool = False  # whether it is a part of a composite operator

    def __post_init__(self) -> None:
        self.made: list[SymInt] = []
        leaves: list[Any] = []
        self.map(leaves.append)
        self.metas = [leaf for leaf in leaves if isinstance(leaf, Meta)]

    def map(self, function: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments with `function` applied to each leaf, in order."""

        def walk(value: Any) -> Any:
            return [walk(item) for item in value] if type(value) is list else function(value)

        return [walk(arg) for arg in self.args], {k: walk(v) for k, v in self.kwargs.items()}

    @property
    def named(self) -> dict[str, Any]:
        """The given arguments by the names in the operator's schema."""
        return schema_of(self.op).by_name(self.args, self.kwargs)

    def position_of(self, name: str) -> int:
        """How many tensors come before the named argument."""
        position = 0
        for other, value in self.named.items():
            if other == name:
                break
            values = value if type(value) is list else [value]
            position += sum(isinstance(item, Meta) for item in values)
        return position

    @property
    def device(self) -> torch.device:
        """Where the result lives. A scalar on the CPU may join tensors of any device."""
        asked = self.kwargs.get("device")
        if asked is not None:
            return resolved(asked)
        devices = (meta.device for meta in self.metas if meta.device.type != "cpu")
        return next(devices, torch.device("cpu"))

    def resizes(self, meta: Meta, shape: Shape) -> bool:
        """Whether writing a result of `shape` changes the sizes or strides of its target."""
        if schema_of(self.op).restrides or len(shape) != meta.rank:
            return True
        return not all(bool(a == b) for a, b in zip(shape, meta.shape, strict=True))

    def require_alike(self, *tensors: Meta | None) -> None:
        kinds = {(meta.dtype, meta.device) for meta in tensors if meta is not None}
        require(len(kinds) == 1, "{} needs one dtype and device, got {}", self.op, kinds)

    def unknown(self, low: int | None = 0, high: Size | None = None) -> SymInt:
        """A new symbol for a number that depends on data."""
        if self.inside_another:
            raise ReadsData
        ledger = self.ledger
        limit = None if isinstance(high, Symbolic) else high
        symbol = SymInt(ledger, ledger.declare(ledger.unused_name("u"), None, low, limit))
        if isinstance(high, Symbolic):
            ledger.assume((symbol <= high)._node, Role.INVARIANT)
        self.made.append(symbol)
        return symbol

    def probe(self, /, broadcasting: bool = False, **changes: Any) -> Any:
        """Run the real operator on tiny tensors that have the arguments' dtypes and layouts.

        That gives eager's own dtype, order of dimensions and type errors. Every size is 2, or 1
        where `broadcasting` needs that. `changes` replace arguments by name.
        """

        def tiny(value: Any) -> Any:
            if isinstance(value, Meta):
                return _tiny_tensor(value, broadcasting)
            return _ONES[type(value)] if isinstance(value, Symbolic) else value

        args, kwargs = self.map(tiny)
        for name, value in changes.items():
            position = schema_of(self.op).names.index(name)
            if position < len(args):
                args[position] = value
            else:
                kwargs[name] = value
        return self.op(*args, **kwargs)

    def like_probe(self, sample: torch.Tensor, shape: Shape) -> Meta:
        """A new tensor of `shape`, with the dtype and layout of a probe's result."""
        sound = len(shape) == sample.dim() <= _MAX_PROBE_RANK
        order = None if not sound or sample.is_contiguous() else stride_order(sample.stride())
        certain = sound and all(meta.certain for meta in self.metas)
        return Meta(shape, sample.dtype, sample.device, order=order, certain=certain)


def tiny_shape(meta: Meta, broadcasting: bool) -> list[int]:
    """The shape that a probe gives to an argument."""
    return [
        1 if meta.rank - dim > _MAX_PROBE_RANK or (broadcasting and known(size == 1)) else 2
        for dim, size in enumerate(meta.shape)
    ]


def _tiny_tensor(meta: Meta, broadcasting: bool) -> torch.Tensor:
    sizes = tiny_shape(meta, broadcasting)
    stored = sizes
    if not meta.dense:  # an expanded dimension keeps its stride of 0
        stored = [
            1 if type(s) is int and not s else n for n, s in zip(sizes, meta.strides, strict=True)
        ]
    tensor = torch.empty_permuted(stored, meta.order, dtype=meta.dtype, device=meta.device).fill_(1)
    return tensor if stored == sizes else tensor.expand(sizes)


def resolved(device: torch.device) -> torch.device:
    """The device that a tensor asked for on `device` reports: `cuda` becomes `cuda:0`."""
    return torch.empty(0, device=device).device
