"""Tensor subclasses that wrap other tensors. A graph sees only the dense tensors inside."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from symshape.bridge.internals.tracing import OpOverload
from symshape.bridge.internals.wrappers import bare_requires_grad, bare_size, is_ragged
from symshape.errors import UnsupportedError
from symshape.tracer.fakes.fake import FakeTensor, tracks_grad
from symshape.tracer.ir.meta import is_differentiable

aten = torch.ops.aten


def is_wrapper(value: object) -> bool:
    kind = type(value)
    return kind is not FakeTensor and hasattr(kind, "__tensor_unflatten__")


def inner_tensors(value: Any) -> list[torch.Tensor]:
    """The dense tensors inside a wrapper, however deep. Any other value has none."""
    parts = _inner(value)[0].values() if is_wrapper(value) else ()
    return dense_tensors(parts)


def dense_tensors(values: Iterable[Any]) -> list[Any]:
    """`values`, with the dense tensors inside each wrapper in its place."""
    return [dense for value in values for dense in inner_tensors(value) or [value]]


def outer_sizes(tensor: torch.Tensor) -> list[Any]:
    """The shape, with None for a ragged size, which follows from the inner tensors."""
    return [None if is_ragged(size) else size for size in bare_size(tensor)]


def context_of(tensor: Any) -> Any:
    return tensor.__tensor_flatten__()[1]


def take_apart(tensor: torch.Tensor, differentiable: bool = False) -> dict[str, torch.Tensor]:
    """The inner tensors by name. If `differentiable`, their gradients go on to `tensor`."""
    inner, _ = _inner(tensor)
    if differentiable and torch.is_grad_enabled() and bare_requires_grad(tensor):
        return inner | dict(zip(_floating(inner), _TakeApart.apply(tensor), strict=True))
    return inner


def put_together(cls: Any, inner: Mapping[str, Any], context: Any, sizes: Sequence[Any]) -> Any:
    """The wrapper, which passes its gradient on to real inner tensors."""
    parts = inner.values()
    real = not any(type(t) is FakeTensor for t in dense_tensors(parts))
    if real and torch.is_grad_enabled() and any(part.requires_grad for part in parts):
        return _PutTogether.apply(cls, list(inner), context, sizes, *parts)
    return _unflatten(cls, inner, context, sizes)


def tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    items = [item for v in values for item in (v if isinstance(v, (list, tuple)) else [v])]
    return [item for item in items if isinstance(item, torch.Tensor)]


def acts_on_each_part(op: OpOverload, tensors: list[Any], result: Any, calls: list[Any]) -> bool:
    """Whether a subclass only ran `op` on each inner tensor, whose gradients are then its own."""
    results = tensors_in([result])
    if not (results and all(map(is_wrapper, results))):
        return False
    count = len(inner_tensors(results[0]))
    for tensor in (*tensors, *results):
        parts = inner_tensors(tensor)
        alike = all((p.dtype, p.dim()) == (tensor.dtype, tensor.dim()) for p in parts)
        # A plain operand would get one gradient from each part.
        if not (alike and len(parts) == count if parts else count == 1 or not tracks_grad(tensor)):
            return False
    ignored = (aten.sym_stride.int, aten.sym_storage_offset.default, aten.detach.default)
    return [c for c in calls if isinstance(c, OpOverload) and c not in ignored] == [op] * count


def _inner(tensor: Any) -> tuple[dict[str, Any], Any]:
    names, context = tensor.__tensor_flatten__()
    return {name: getattr(tensor, name) for name in names}, context


def _floating(inner: Mapping[str, torch.Tensor]) -> list[str]:
    return [name for name, part in inner.items() if is_differentiable(part.dtype)]


def _unflatten(cls: Any, inner: Mapping[str, Any], context: Any, sizes: Sequence[Any]) -> Any:
    strides: Sequence[Any] | None = None
    if not any(size is None or is_ragged(size) for size in sizes):
        sizes = torch.Size(sizes)
        alike = next((part for part in inner.values() if part.shape == sizes), None)
        strides = _row_major(sizes) if alike is None else alike.stride()
    return cls.__tensor_unflatten__(dict(inner), context, sizes, strides)


def _row_major(sizes: Sequence[Any]) -> tuple[Any, ...]:
    strides: list[Any] = [1]
    for size in reversed(sizes):
        strides.append(strides[-1] * torch.sym_max(size, 1))
    return tuple(reversed(strides[:-1]))


class _TakeApart(torch.autograd.Function):
    """The differentiable step from a tensor subclass to its inner tensors."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.inner, ctx.context = _inner(tensor)
        ctx.cls, ctx.sizes = type(tensor), outer_sizes(tensor)
        return tuple(ctx.inner[name].detach() for name in _floating(ctx.inner))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        inner = ctx.inner | dict(zip(_floating(ctx.inner), gradients, strict=True))
        return put_together(ctx.cls, inner, ctx.context, ctx.sizes)


class _PutTogether(torch.autograd.Function):
    """The differentiable step from inner tensors to their tensor subclass."""

    @staticmethod
    def forward(ctx: Any, cls: Any, names: list[str], context: Any, sizes: Any, *parts: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.cls, ctx.names, ctx.context = cls, names, context
        inner = {n: p.detach() if p.requires_grad else p for n, p in zip(names, parts, strict=True)}
        return _unflatten(cls, inner, context, sizes)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        if type(gradient) is ctx.cls and context_of(gradient) != ctx.context:
            coerce = getattr(gradient, "__coerce_same_metadata_as_tangent__", lambda context: None)
            gradient = coerce(ctx.context)
        if type(gradient) is not ctx.cls:
            raise UnsupportedError(f"the gradient of a {ctx.cls.__name__} must have the same form")
        inner = take_apart(gradient, differentiable=True)
        wanted = zip(ctx.names, ctx.needs_input_grad[4:], strict=True)
        return (None,) * 4 + tuple(inner[name] if needed else None for name, needed in wanted)
