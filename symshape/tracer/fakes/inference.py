"""Works out the result of one operator: by our own rule, or else by torch's descriptions of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from symshape.algebra.nodes import Predicate
from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import Kernel
from symshape.errors import (
    DataDependentError,
    InputError,
    ShapeError,
    SymshapeError,
    UnsupportedError,
)
from symshape.ledger.values import Symbolic
from symshape.shapes.sizes import example, follow
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.ir.meta import Alias, Meta, Same, Sharing
from symshape.tracer.rules import Call, ReadsData, rule_for

if TYPE_CHECKING:
    from symshape.tracer.fakes.mode import FakeMode

_META, _CPU = torch.device("meta"), torch.device("cpu")
MAX_REAL_ELEMENTS = 2**22
_USER_RULES: dict[Any, Kernel] = {}


def infer(mode: FakeMode, call: Call) -> Any:
    """The result as `Meta`, `Alias` and `Same` leaves, and plain or symbolic numbers."""
    if kernel := _USER_RULES.get(call.op):
        return _by_fake_kernel(mode, call, kernel)
    rule = rule_for(call.op)
    if rule is not None:
        result = rule(call, *call.args, **call.kwargs)
        if result is not NotImplemented:
            return result
    if kernel := internals.registered_fake_kernel(call.op):
        return _by_fake_kernel(mode, call, kernel)
    if _has_empty_operand(call) and _asks_eager(call):
        return _on_device(mode, call, _pinned, _CPU)
    failures: dict[Exception, list[Predicate]] = {}  # each with what it observed
    observed = call.ledger.trail.observed if call.ledger.trail else []
    start = len(observed)
    for method in _methods(mode, call):
        try:
            with mode.scalars.attempt():
                return method()
        except ReadsData:
            if internals.schema_of(call.op).composite:
                raise
        except Exception as error:  # torch's kernels report "sizes must be ints" in many ways
            failures[error] = observed[start:]
            del observed[start:]
    telling = _most_telling(call, list(failures))
    observed += failures.get(telling, ())
    raise telling


def register_rule(op: Any) -> Callable[[Kernel], Kernel]:
    """A decorator that gives one operator overload a shape rule, in place of any that it has.

    The rule is written like a fake kernel: it takes the operator's arguments, with fake tensors,
    and returns tensors of the right shapes and dtypes.
    """
    if not isinstance(op, internals.OpOverload):
        raise InputError(f"expected an overload such as torch.ops.aten.add.Tensor, got {op!r}")

    def register(rule: Kernel) -> Kernel:
        _USER_RULES[op] = rule
        return rule

    return register


def _by_fake_kernel(mode: FakeMode, call: Call, kernel: Kernel) -> Any:
    try:
        with internals.fake_kernel_context(_KernelContext(mode, call)):
            return _through_operators(mode, call, kernel)
    except RuntimeError as error:
        if "no fake impl registered" in str(error):  # the stub that `custom_op` starts with
            raise _no_rule(call.op) from None
        raise


class _KernelContext:
    """What `torch.library.get_ctx()` gives to the fake kernel of a custom operator."""

    def __init__(self, mode: FakeMode, call: Call) -> None:
        self._mode, self._call = mode, call

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> Any:
        return self._mode.scalars.to_torch(self._call.unknown(min, max))

    create_unbacked_symint = new_dynamic_size


def _asks_eager(call: Call) -> bool:
    """Whether the real operator, on zeros of the example's sizes, is cheap and tells the truth."""
    schema = internals.schema_of(call.op)
    rate = schema.by_name(call.args, call.kwargs).get("dropout_p")
    draws = schema.random and ("dropout_p" not in schema.names or rate)
    if call.op.namespace != "aten" or call.device != _CPU or draws:
        return False
    counts = [example(meta.numel) for meta in call.metas]
    return bool(counts) and None not in counts and sum(counts) <= MAX_REAL_ELEMENTS


def _has_empty_operand(call: Call) -> bool:
    """torch's descriptions lack many of the checks for that case, so it is a branch of its own."""
    is_left_to_parts = internals.schema_of(call.op).composite and not rule_for(call.op)
    if is_left_to_parts or torch.Tag.dynamic_output_shape in call.op.tags:
        return False
    return any(follow(size == 0) for meta in call.metas for size in meta.shape)


def _methods(mode: FakeMode, call: Call) -> Iterator[Callable[[], Any]]:
    """From the most general description to the one that fixes every size."""
    if internals.schema_of(call.op).composite:
        yield partial(_through_operators, mode, call, call.op.decompose)
    for kernel in internals.python_kernels(call.op):
        yield partial(_through_operators, mode, call, kernel)
    yield partial(_on_device, mode, call, None)
    if internals.schema_of(call.op).composite:
        yield partial(_through_operators, mode, call, call.op.decompose, pinned=True)
    yield partial(_on_device, mode, call, _pinned)


def _most_telling(call: Call, failures: list[Exception]) -> Exception:
    """Our own errors say more than torch's, and the most general method's says the most."""
    kind = DataDependentError if isinstance(failures[-1], DataDependentError) else ShapeError
    found = next((error for error in failures if isinstance(error, kind)), failures[-1])
    if isinstance(found, NotImplementedError) and not isinstance(found, UnsupportedError):
        return _no_rule(call.op)
    return found


class ShapeIndexError(ShapeError, IndexError):
    """Shapes that eager rejects with an `IndexError`."""


class ShapeValueError(ShapeError, ValueError):
    """Shapes that eager rejects with a `ValueError`."""


class Rejected(SymshapeError):
    """What a traced program gets for a `shape_error` that is no `RuntimeError` in eager."""

    shape_error: ShapeError


class _RejectedIndex(Rejected, IndexError):
    """An index that eager rejects."""


class _RejectedValue(Rejected, ValueError):
    """A value that eager rejects."""


def for_the_program(error: Exception) -> Exception:
    """An error that the same `except` clauses catch as catch eager's."""
    if not (isinstance(error, ShapeError) and isinstance(error, (IndexError, ValueError))):
        return error
    rejected = (_RejectedIndex if isinstance(error, IndexError) else _RejectedValue)(*error.args)
    vars(rejected).update(vars(error), shape_error=error)
    return rejected


def as_in_eager(mode: FakeMode, call: Call, error: Exception) -> Exception:
    """The same error, of a class that the program's `except` clause for eager's error catches.

    Eager's own is its attribute `in_eager`, if that could be had.
    """
    found, noted = _error_in_eager(mode, call), vars(error)
    if isinstance(found, (IndexError, ValueError)):
        error = (ShapeIndexError if isinstance(found, IndexError) else ShapeValueError)(*error.args)
    elif found and not isinstance(error, RuntimeError):
        error = ShapeError(*error.args)
    if found:
        vars(error).update(noted, in_eager=found.with_traceback(None))
    return error


def _error_in_eager(mode: FakeMode, call: Call) -> Exception | None:
    try:
        _on_device(mode, call, _as_in_example, _CPU if _asks_eager(call) else _META)
    except (IndexError, ValueError, RuntimeError) as found:
        return None if isinstance(found, SymshapeError) else found
    except Exception:  # any other failure says nothing new
        return None
    return None


def _no_rule(op: object) -> UnsupportedError:
    return UnsupportedError(
        f"there is no shape rule for {op}. Register one with torch.library.register_fake, or with "
        f"symshape.tracer.register_rule(torch.ops.{op})"
    )


def _pinned(value: Any) -> Any:
    """The same argument with each symbolic number fixed by a guard."""
    return _with_numbers(value, lambda number: number._ledger.specialize(number._node))


def _as_in_example(value: Any) -> Any:
    if isinstance(value, Meta) and value.certain and not value.dense:  # a view may fail for these
        shape, strides = ([*map(example, sizes)] for sizes in (value.shape, value.strides))
        return Meta(shape, value.dtype, value.device, strides=strides)
    return _with_numbers(value, example)


def _with_numbers(value: Any, plain: Callable[[Any], Any]) -> Any:
    if isinstance(value, Meta):
        shape = [_with_numbers(size, plain) for size in value.shape]
        return Meta(shape, value.dtype, value.device, order=value.order)
    return plain(value) if isinstance(value, Symbolic) else value


def _through_operators(
    mode: FakeMode, call: Call, kernel: Callable[..., Any], pinned: bool = False
) -> Any:
    stand_ins = []

    def stand_in(value: Any) -> Any:
        value = _pinned(value) if pinned else value
        if not isinstance(value, Meta):
            return mode.scalars.to_torch(value)
        stand_ins.append(mode.fake(value))
        return stand_ins[-1]

    args, kwargs = call.map(stand_in)
    before = [tensor._meta for tensor in stand_ins]
    with mode.nested():
        result = kernel(*args, **kwargs)

    def describe(tensor: torch.Tensor, position: int) -> Any:
        # torch's descriptions follow the example's layout, and may assume the meta device.
        meta = mode.meta_of(tensor)
        meta = meta.doubted(call.device if meta.device == _META else None)
        for source, argument in enumerate(stand_ins):
            if tensor is argument and not pinned:
                return Same(None if argument._meta is before[source] else meta, source)
            if isinstance(tensor, FakeTensor) and tensor._memory.may_be(argument._memory):
                if any(twin() is argument for twin in tensor._twins):
                    return Alias(meta, Sharing.SELF_OR_COPY, source)
                sure = tensor._memory is argument._memory
                return _declared(call, position, meta) or Alias(
                    meta, Sharing.VIEW if sure else Sharing.VIEW_OR_COPY, source
                )
        return _declared(call, position, meta) or meta

    return _described(mode, call, result, describe)


def _on_device(
    mode: FakeMode, call: Call, fix: Callable[[Any], Any] | None, device: torch.device = _META
) -> Any:
    scalars = mode.scalars

    def on_meta(value: Any) -> Any:
        value = fix(value) if fix else value
        if not isinstance(value, Meta):
            return device if isinstance(value, torch.device) else scalars.to_torch(value)
        shape, strides = ([*map(scalars.to_torch, sizes)] for sizes in (value.shape, value.strides))
        tensor = torch.empty_strided(shape, strides, dtype=value.dtype, device=device)
        if device is _CPU:
            torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).zero_()
        return tensor

    args, kwargs = call.map(on_meta)
    if internals.schema_of(call.op).makes_tensor:
        kwargs["device"] = device
    with internals.enable_python_dispatcher() if device is _META else nullcontext():
        result = call.op(*args, **kwargs)

    def describe(tensor: torch.Tensor, position: int) -> Any:
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise UnsupportedError(f"cannot trace {call.op}: its result is sparse or quantized")
        shape, strides = ([*map(scalars.from_torch, s)] for s in (tensor.shape, tensor.stride()))
        meta = Meta(shape, tensor.dtype, call.device, strides=strides, certain=False)
        return _declared(call, position, meta) or meta

    return _described(mode, call, result, describe)


def _described(
    mode: FakeMode, call: Call, result: Any, describe: Callable[[torch.Tensor, int], Any]
) -> Any:
    def walk(value: Any, position: int) -> Any:
        if isinstance(value, torch.Tensor):
            return describe(value, position)
        if isinstance(value, (list, tuple)):
            return [walk(item, position) for item in value]
        return mode.scalars.from_torch(value)

    if result is NotImplemented:
        raise NotImplementedError
    count = len(internals.schema_of(call.op).returned)
    if count > 1:
        return tuple([walk(value, position) for position, value in enumerate(result)])
    return walk(result, 0) if count else None


def _declared(call: Call, position: int, meta: Meta) -> Alias | Same | None:
    """The aliasing that the operator's schema promises for a result."""
    schema = internals.schema_of(call.op)
    name = schema.returned[position]
    if name is None or (schema.composite and name not in schema.written):
        return None  # a composite operator may copy, whatever its schema says
    source = call.position_of(name)
    if name not in schema.written:
        return Alias(meta, source=source)
    return Same(meta if call.resizes(call.metas[source], meta.shape) else None, source)
