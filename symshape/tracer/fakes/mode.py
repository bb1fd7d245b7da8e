"""The dispatch mode that runs operators on fake tensors, working out each distinct call once."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.bridge.internals.wrappers import TorchStandIn, is_torch_jagged
from symshape.bridge.scalars import TORCH_SCALARS, Scalars
from symshape.errors import ShapeError, SymshapeError, UnsupportedError
from symshape.ledger.ledger import Ledger
from symshape.tracer.fakes.converter import Converter, description
from symshape.tracer.fakes.fake import FakeTensor, History, Storage, escaped, tracks_grad
from symshape.tracer.fakes.inference import as_in_eager, infer
from symshape.tracer.fakes.numbers import new_wrappers
from symshape.tracer.fakes.subclasses import dense_tensors, tensors_in
from symshape.tracer.ir import layouts
from symshape.tracer.ir.meta import Alias, Meta, Same, Sharing
from symshape.tracer.rules import Call

aten = torch.ops.aten

ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)
# These take only the shape, dtype or device from a tensor argument.
_IGNORE_VALUES = ("new_", "empty_like", "zeros_like", "ones_like", "full_like", "rand")
# These take only that from their second tensor.
_IGNORE_OTHER = (aten.type_as.default, aten.to.other, aten.reshape_as.default)
_ABOUT_LAYOUT, _LIFT = layouts.QUESTIONS | layouts.STRIDE_QUERIES, aten.lift_fresh.default
VIEWS_WITHOUT_HISTORY = frozenset({aten.detach.default, aten.view.dtype})


class LastingState(UnsupportedError):
    """The program leaves state behind that only a real run can make."""


class FakeMode(internals.DispatchMode):
    """A dispatch mode that runs without data.

    Every operator gives fake tensors. Real ones may be arguments, and are never changed.
    """

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger, self.scalars = ledger, Scalars(ledger, new_wrappers())
        self.converter, self.stand_in = Converter(self), TorchStandIn()
        self.depth = 0  # how many operators are being worked out through other operators
        self.operators = 0  # how many it has been given
        # It hears of each torch function: its arguments, and its result if that took no operator.
        self.on_call: Callable[[Any, Sequence[Any], Mapping[str, Any], Any], None] | None = None
        self.made: list[Any] = []  # the data-dependent symbols from the latest operator
        self.described: Any = None  # the latest operator's result, as its rule gave it
        self.tracked = False  # whether autograd would record the latest operator
        self._fakes: list[weakref.ref[FakeTensor]] = []
        self._metas: dict[Hashable, Meta] = {}
        self._blanks: dict[tuple[Meta, bool], tuple[torch.Size, FakeTensor]] = {}
        self._real_metas: dict[Hashable, Meta] = {}

    def fake(
        self, meta: Meta, memory: Storage | None = None, history: History | None = None
    ) -> FakeTensor:
        is_inferring = internals.is_inference_mode_enabled()
        known = self._blanks.get((meta, is_inferring))
        if known is None:
            meta = self.intern(meta)
            shape = torch.Size(map(self.scalars.to_torch, meta.shape))
            # torch's C++ asks each size for its class, which ours work out from the caller.
            plain = [size if type(size) is int else torch.SymInt(size.node) for size in shape]  # type: ignore[attr-defined]
            blank = internals.make_wrapper(FakeTensor, plain, meta.dtype, meta.device)
            known = self._blanks[meta, is_inferring] = shape, blank
        shape, blank = known
        tensor = internals.wrapper_like(blank)
        tensor._owner, tensor._meta, tensor._size = self, meta, shape
        tensor._memory, tensor._history = memory or Storage(), history or History(False)
        if not self.depth:
            self._fakes.append(weakref.ref(tensor))
        return tensor

    def convert(self, real: torch.Tensor) -> FakeTensor:
        return self.converter.convert(real, self.meta_of(real))

    def has_live_fakes(self) -> bool:
        return any(fake() is not None for fake in self._fakes)

    def intern(self, meta: Meta) -> Meta:
        return self._metas.setdefault(meta.key(), meta)

    def meta_of(self, tensor: torch.Tensor) -> Meta:
        if type(tensor) is FakeTensor:
            if tensor._owner is not self:
                raise escaped("a trace")
            return tensor._meta
        require_ordinary(tensor)
        key = description(tensor)
        meta = self._real_metas.get(key)
        if meta is None:
            meta = self._real_metas[key] = self.intern(layouts.meta_like(tensor, tensor.shape))
        return meta

    def memory_of(self, tensor: torch.Tensor) -> Storage:
        return tensor._memory if type(tensor) is FakeTensor else self.converter.memory_of(tensor)

    # What a program may ask of a fake tensor besides running an operator.

    def stride(self, tensor: FakeTensor, dim: int) -> Any:
        return self.scalars.to_torch(tensor._meta.strides[dim])

    def storage_offset(self, tensor: FakeTensor) -> Any:
        return self.scalars.to_torch(tensor._meta.offset)

    def has_layout(self, tensor: FakeTensor, op: OpOverload, options: Sequence[Any]) -> bool:
        return layouts.expected_answer(tensor._meta, op, options)

    def requires_grad(self, tensor: torch.Tensor) -> bool:
        return tracks_grad(tensor)

    def deep_copy(self, tensor: FakeTensor) -> torch.Tensor:
        """Unlike a clone, it has the same strides and offset."""
        copy: Any = tensor.detach().clone()
        copy._meta = tensor._meta
        return copy  # type: ignore[no-any-return]

    def missing_attribute(self, tensor: FakeTensor, name: str) -> Any:
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")

    def switch_grad_mode(self, enabled: bool) -> None:
        internals.SET_GRAD_ENABLED(enabled)

    def refusal(
        self, problem: str, kind: type[UnsupportedError] = UnsupportedError
    ) -> UnsupportedError:
        """An error to raise, which fails the trace even if the program catches it."""
        error = kind(problem)
        self.scalars.refusals.append(error)
        return error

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
        for kind in types:
            if kind is not FakeTensor and hasattr(kind, "__tensor_flatten__"):
                return self.leave_to_subclass(op, args, kwargs or {})
        with internals.without_torch_function():
            if op in _ABOUT_LAYOUT:
                is_question = op in layouts.QUESTIONS
                return self.has_layout(args[0], op, args[1:]) if is_question else args[0].stride()
            if op is _LIFT:
                op = aten.lift_fresh_copy.default  # so that no run can change the constant
            return self.run(op, args, kwargs or {})

    def leave_to_subclass(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if op in layouts.METADATA_QUERIES or not takes_parts(op, args, kwargs):
            return NotImplemented
        with self:
            return op.decompose(*args, **kwargs)

    def require_untracked_jagged(self, tensors: Sequence[torch.Tensor]) -> None:
        """torch's jagged tensors detach their values, so a dense graph would lose gradients."""
        if any(map(self.requires_grad, dense_tensors(tensors))) and torch.is_grad_enabled():
            raise self.refusal(
                "cannot trace gradients through a torch.nested tensor. Use torch.no_grad(), or "
                "convert it with symshape.nested.as_nested_tensor"
            )

    def run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.operators += 1
        tensors: list[torch.Tensor] = []
        key: Hashable = (id(op), self._key(args, tensors), torch.get_default_dtype())
        if kwargs:
            key = (key, tuple(kwargs), self._key(kwargs.values(), tensors))
        result = self.scalars.memo.get(key)
        self.made = []
        if result is None:
            named = {name: self._lower(value) for name, value in kwargs.items()}
            call = Call(self.ledger, op, self._lower(args), named, self.depth > 0)
            try:
                result = map_results(self._interned, infer(self, call))
            except (RuntimeError, IndexError, ValueError) as error:
                is_refusal = isinstance(error, SymshapeError) and not isinstance(error, ShapeError)
                if self.depth or is_refusal:
                    raise
                raise as_in_eager(self, call, error).with_traceback(error.__traceback__) from None
            self.made = call.made
            if not call.made:  # each call reads new data, so it needs symbols of its own
                self.scalars.memo[key] = result
        self.described = result
        tracked, (varies, read) = False, _sources_of_values(op)
        for tensor in tensors[read]:
            tracked = tracked or tracks_grad(tensor)
            varies = varies or (type(tensor) is FakeTensor and tensor._memory.varies)
        self.tracked = tracked = tracked and internals.is_grad_enabled()
        if type(result) is not list and type(result) is not tuple:
            return self._realize(result, tensors, op, tracked, varies)
        return map_results(lambda leaf: self._realize(leaf, tensors, op, tracked, varies), result)

    def _key(self, values: Any, tensors: list[torch.Tensor]) -> Hashable:
        key: list[Any] = []
        for value in values:
            kind = type(value)
            if kind is int or value is None:
                key.append(value)
            elif kind is FakeTensor and value._owner is self:
                tensors.append(value)
                key.append(value._meta)
            elif kind is list or kind is tuple:
                key.append(self._key(value, tensors))
            elif issubclass(kind, torch.Tensor):
                tensors.append(value)
                key.append(self.meta_of(value))
            elif issubclass(kind, TORCH_SCALARS):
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
        self, leaf: Any, tensors: list[torch.Tensor], op: OpOverload, tracked: bool, varies: bool
    ) -> Any:
        result: Any
        if type(leaf) is Meta:
            result = self.fake(leaf, None, History(tracked))
        elif type(leaf) is Alias:
            source = tensors[leaf.source]
            memory = self.memory_of(source)
            if leaf.sharing is not Sharing.VIEW:
                result = self.fake(leaf.meta, Storage(memory), History(tracked))
            elif op in VIEWS_WITHOUT_HISTORY:
                result = self.fake(leaf.meta, memory)
            else:
                history = getattr(source, "_history", None) or History(source.requires_grad)
                result = self.fake(leaf.meta, memory, history)
                result._has_base = True
            if leaf.sharing is Sharing.SELF_OR_COPY:
                _pair_as_twins(result, source)
        elif type(leaf) is Same:
            result = tensors[leaf.source]
            if leaf.meta is not None and leaf.meta is not self.meta_of(result):
                self._change_metadata(result, leaf.meta, op)
            if type(result) is not FakeTensor:
                return result
            if op is aten.detach_.default:
                result._history = History(False)
            elif tracked and internals.schema_of(op).written:
                result._history.tracked = True
        else:
            return self.scalars.to_torch(leaf)
        if varies:
            result._memory.varies = True
        return result

    def _change_metadata(self, tensor: torch.Tensor, meta: Meta, op: OpOverload) -> None:
        if type(tensor) is not FakeTensor:
            raise UnsupportedError(
                f"{op} would resize or restride a real tensor that the traced code did not get as "
                "an argument. Use the form of the operation that returns a new tensor"
            )
        if any(twin() is not None for twin in tensor._twins):
            raise UnsupportedError(
                f"{op} changes the shape of a tensor that, depending on its layout, may be the "
                "same object as another. Use the form of the operation that returns a new tensor"
            )
        self.set_meta(tensor, meta)

    def set_meta(self, tensor: FakeTensor, meta: Meta) -> None:
        with internals.without_dispatch_modes():
            changed = self.fake(meta)
            internals.take_metadata(tensor, changed)
        tensor._meta, tensor._size = changed._meta, changed._size


def map_results(function: Callable[[Any], Any], result: Any) -> Any:
    """Operators return one value, or lists and tuples of them."""
    if type(result) is list or type(result) is tuple:
        return type(result)([map_results(function, item) for item in result])
    return function(result)


def takes_parts(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """In a real run, a subclass gets only the parts of a composite operator, unless it is torch's
    jagged tensor.
    """
    jagged = any(map(is_torch_jagged, tensors_in([*args, *kwargs.values()])))
    return internals.schema_of(op).composite and not jagged


def require_ordinary(tensor: torch.Tensor) -> None:
    if type(tensor) is FakeTensor:
        raise escaped("a trace")
    if type(tensor) not in ORDINARY_TYPES:
        raise UnsupportedError(
            f"cannot trace the tensor subclass {type(tensor).__name__}: it has no "
            "__tensor_flatten__ and __tensor_unflatten__"
        )
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedError("cannot trace sparse, quantized or strided nested tensors")


@cache
def _sources_of_values(op: OpOverload) -> tuple[bool, slice]:
    """Whether the values of an operator's result depend on chance, and on which of its tensors."""
    count = 0 if op.__name__.startswith(_IGNORE_VALUES) else 1 if op in _IGNORE_OTHER else None
    return internals.schema_of(op).random, slice(count)


def _pair_as_twins(result: FakeTensor, source: torch.Tensor) -> None:
    result._twins = (*getattr(source, "_twins", ()), weakref.ref(source))
    for twin in result._twins:
        if type(other := twin()) is FakeTensor:
            other._twins = (*other._twins, weakref.ref(result))
