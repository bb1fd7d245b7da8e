"""Pointwise operators, reductions, and others whose dtype is best learned from a tiny real run."""

import math
from typing import Any

import torch

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.shapes import broadcast
from symshape.shapes.sizes import Shape, require, wrap_dim
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import family, rule

# These have no identity element, so they fail on an empty dimension.
_NEED_AN_ELEMENT = frozenset({"amax", "amin", "aminmax", "argmax", "argmin", "max", "min"})
# Tagged as pointwise, but they may return their argument.
_MAY_RETURN_SELF = frozenset({"conj_physical", "positive", "rrelu"})


def _is_pure(op: OpOverload, tag: torch.Tag) -> bool:
    schema = schema_of(op)
    return (
        tag in op.tags
        and not schema.random
        and not any(schema.returned)
        and not schema.written
        and op.overloadpacket.__name__ not in _MAY_RETURN_SELF
    )


def _results(call: Call, sample: Any, shape: Shape) -> Any:
    if isinstance(sample, torch.Tensor):
        return call.like_probe(sample, shape)
    if isinstance(sample, tuple):
        return tuple(call.like_probe(part, shape) for part in sample)
    return NotImplemented


@family(lambda op: _is_pure(op, torch.Tag.pointwise))
@rule(
    """__and__.Tensor __and__.Scalar __or__.Tensor __or__.Scalar __xor__.Tensor __xor__.Scalar
    where.ScalarOther where.ScalarSelf where.Scalar min.other max.other rsub.Tensor rsub.Scalar
    floor_divide floor_divide.Scalar masked_fill.Tensor hardswish log_sigmoid complex polar"""
)
def pointwise(call: Call, *args: Any, **kwargs: Any) -> Any:
    shape = broadcast(*[meta.shape for meta in call.metas])
    return _results(call, call.probe(broadcasting=True), shape)


@family(lambda op: _is_pure(op, torch.Tag.reduction))
def reduction(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Any:
    named = call.named
    sample = call.probe(correction=0) if "correction" in named else call.probe()  # or it warns
    parts = sample if isinstance(sample, tuple) else (sample,)
    dims = named.get("dim")
    if dims is None or dims == []:  # an empty list means every dimension to some, none to others
        dims = range(x.rank) if parts[0].numel() == 1 else ()
    reduced = {wrap_dim(dim, x.rank) for dim in ([dims] if isinstance(dims, int) else dims)}
    order, shape = named.get("ord", named.get("p")), []
    has_no_identity = call.op.overloadpacket.__name__ in _NEED_AN_ELEMENT or (
        order is not None and not 0 <= order < math.inf
    )
    for dim, size in enumerate(x.shape):
        if dim not in reduced or named.get("keepdim"):
            shape.append(1 if dim in reduced else size)
        if dim in reduced and has_no_identity:
            require(size >= 1, "{} cannot reduce an empty dimension of {}", call.op, x)
    results = tuple(x.new(shape, part.dtype) for part in parts)
    return results if isinstance(sample, tuple) else results[0]


@rule(
    """softmax.int log_softmax.int _softmax _log_softmax _safe_softmax cumsum cumprod logcumsumexp
    cummax cummin sort sort.stable argsort argsort.stable flip roll tril triu fill.Scalar"""
)
def same_shape(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Any:
    return _results(call, call.probe(), x.shape)
