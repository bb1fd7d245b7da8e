"""The dispatch mode that runs operators on fake tensors, working out each distinct call once."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.bridge.scalars import TORCH_SCALARS, Scalars
from symshape.env.ledger import Ledger
from symshape.errors import UnsupportedError
from symshape.tracer import layouts
from symshape.tracer.fake import FakeTensor, Storage, escaped
from symshape.tracer.inference import infer
from symshape.tracer.meta import Alias, Meta, Same, Sharing
from symshape.tracer.rules import Call

aten = torch.ops.aten

_ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)
# These take only the shape, dtype or device from a tensor argument, or cut it off from autograd.
_WITHOUT_GRADIENT = ("detach", "new_", "empty_like", "zeros_like", "ones_like", "full_like", "rand")


class FakeMode(internals.DispatchMode):
    """Every operator gives fake tensors. Real ones may be arguments, and are never changed."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger, self.scalars = ledger, Scalars(ledger)
        self.depth = 0  # how many operators are being worked out through other operators
        self.made: list[Any] = []  # the data-dependent symbols from the latest operator
        self._metas: dict[Hashable, Meta] = {}
        self._torch_shapes: dict[Meta, tuple[Any, ...]] = {}
        self._real_metas: dict[Hashable, Meta] = {}

    def fake(self, meta: Meta, memory: Storage | None = None) -> FakeTensor:
        shape = self._torch_shapes.get(meta)
        if shape is None:
            meta = self.intern(meta)
            shape = self._torch_shapes[meta] = tuple(map(self.scalars.to_torch, meta.shape))
        tensor = internals.make_wrapper(FakeTensor, shape, meta.dtype, meta.device)
        tensor.owner, tensor.metadata, tensor.memory = self, meta, memory or Storage()
        return tensor

    def intern(self, meta: Meta) -> Meta:
        return self._metas.setdefault(meta.key(), meta)

    def meta_of(self, tensor: torch.Tensor) -> Meta:
        if type(tensor) is FakeTensor:
            if tensor.owner is not self:
                raise escaped("a trace")
            return tensor.metadata
        require_ordinary(tensor)
        key = (tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device)
        meta = self._real_metas.get(key)
        if meta is None:
            meta = self._real_metas[key] = self.intern(layouts.meta_like(tensor, tensor.shape))
        return meta

    def memory_of(self, tensor: torch.Tensor) -> Storage:
        return tensor.memory if type(tensor) is FakeTensor else Storage()

    def stride(self, tensor: FakeTensor, dim: int) -> Any:
        return self.scalars.to_torch(tensor.metadata.strides[dim])

    def storage_offset(self, tensor: FakeTensor) -> Any:
        return self.scalars.to_torch(tensor.metadata.offset)

    def has_layout(self, tensor: FakeTensor, op: OpOverload, options: Sequence[Any]) -> bool:
        return layouts.expected_answer(tensor.metadata, op, options)

    def requires_grad(self, tensor: FakeTensor) -> bool:
        return tensor.tracks_grad

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Run the operators that another one consists of."""
        self.depth += 1
        try:
            with self:
                yield
        finally:
            self.depth -= 1

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with internals.without_torch_function():
            if op in layouts.QUESTIONS:
                return self.has_layout(args[0], op, args[1:])
            if op in layouts.STRIDE_QUERIES:
                return args[0].stride()
            if op is aten.lift_fresh.default:
                op = aten.lift_fresh_copy.default  # so that no run can change the constant
            return self.run(op, args, kwargs or {})

    def run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensors: list[torch.Tensor] = []
        key: Hashable = (op, self._key(args, tensors))
        if kwargs:
            key = (key, tuple(kwargs), self._key(kwargs.values(), tensors))
        result = self.scalars.memo.get(key)
        self.made = []
        if result is None:
            call = Call(self, op, self._lower(args), {k: self._lower(v) for k, v in kwargs.items()})
            result = map_results(self._interned, infer(call))
            self.made = call.made
            if not call.made:  # each call reads new data, so it needs symbols of its own
                self.scalars.memo[key] = result
        tracked = torch.is_grad_enabled() and any(map(_tracks_grad, tensors))
        tracked = tracked and not op.__name__.startswith(_WITHOUT_GRADIENT)
        return map_results(lambda leaf: self._realize(leaf, tensors, tracked, op), result)

    def _key(self, values: Any, tensors: list[torch.Tensor]) -> Hashable:
        key: list[Any] = []
        for value in values:
            kind = type(value)
            if kind is int or value is None:
                key.append(value)
            elif isinstance(value, torch.Tensor):
                tensors.append(value)
                key.append(self.meta_of(value))
            elif kind is list or kind is tuple:
                key.append(self._key(value, tensors))
            elif kind in TORCH_SCALARS:
                key.append(self.scalars.expression(value))
            else:
                key.append((kind, value))  # 1, 1.0 and True are equal, but promote differently
        return tuple(key)

    def _lower(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.meta_of(value)
        if isinstance(value, (list, tuple)):
            return [self._lower(item) for item in value]
        return self.scalars.from_torch(value)

    def _interned(self, leaf: Any) -> Any:
        if type(leaf) is Meta:
            return self.intern(leaf)
        if type(leaf) in (Alias, Same) and leaf.meta is not None:
            return leaf._replace(meta=self.intern(leaf.meta))
        return leaf

    def _realize(
        self, leaf: Any, tensors: list[torch.Tensor], tracked: bool, op: OpOverload
    ) -> Any:
        result: Any
        if type(leaf) is Meta:
            result = self.fake(leaf)
        elif type(leaf) is Alias:
            source = tensors[leaf.source]
            memory = self.memory_of(source)
            result = self.fake(
                leaf.meta, memory if leaf.sharing is Sharing.VIEW else Storage(memory)
            )
            if leaf.sharing is Sharing.SELF_OR_COPY:
                _pair_as_twins(result, source)
        elif type(leaf) is Same:
            result = tensors[leaf.source]
            if leaf.meta is not None and leaf.meta is not self.meta_of(result):
                self._change_metadata(result, leaf.meta, op)
            if type(result) is not FakeTensor:
                return result
        else:
            return self.scalars.to_torch(leaf)
        if tracked and (result.dtype.is_floating_point or result.dtype.is_complex):
            result.tracks_grad = True
        return result

    def _change_metadata(self, tensor: torch.Tensor, meta: Meta, op: OpOverload) -> None:
        if type(tensor) is not FakeTensor:
            raise UnsupportedError(
                f"{op} would resize or restride a real tensor that the traced code did not get as "
                "an argument. Use the form of the operation that returns a new tensor"
            )
        if any(twin() is not None for twin in tensor.twins):
            raise UnsupportedError(
                f"{op} changes the shape of a tensor that, depending on its layout, may be the "
                "same object as another. Use the form of the operation that returns a new tensor"
            )
        with internals.without_dispatch_modes():
            internals.take_metadata(tensor, self.fake(meta))
        tensor.metadata = meta


def map_results(function: Callable[[Any], Any], result: Any) -> Any:
    """Operators return one value, or lists and tuples of them."""
    if type(result) is list or type(result) is tuple:
        return type(result)([map_results(function, item) for item in result])
    return function(result)


def require_ordinary(tensor: torch.Tensor) -> None:
    if type(tensor) not in _ORDINARY_TYPES:
        raise UnsupportedError(f"cannot trace the tensor subclass {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedError("cannot trace sparse, quantized or torch.nested tensors")


def _tracks_grad(tensor: torch.Tensor) -> bool:
    return tensor.tracks_grad if type(tensor) is FakeTensor else tensor.requires_grad


def _pair_as_twins(result: FakeTensor, source: torch.Tensor) -> None:
    result.twins = (*getattr(source, "twins", ()), weakref.ref(source))
    for twin in result.twins:
        if type(other := twin()) is FakeTensor:
            other.twins = (*other.twins, weakref.ref(result))
