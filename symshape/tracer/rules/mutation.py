"""Operators that write to an argument."""

from dataclasses import replace
from typing import Any

import torch

from symshape.bridge.internals.tracing import OpOverload, functional_form, schema_of
from symshape.errors import UnsupportedError
from symshape.shapes import expand
from symshape.shapes.sizes import Shape, known, require
from symshape.tracer.ir.layouts import format_order
from symshape.tracer.ir.meta import Alias, Meta, Same
from symshape.tracer.rules.call import Call, tiny_shape
from symshape.tracer.rules.registry import family, rule, rule_for


def _writes_values(op: OpOverload) -> bool:
    return schema_of(op).written == ("self",) and schema_of(op).returned == ("self",)


def _is_pointwise(op: OpOverload) -> bool:
    return torch.Tag.pointwise in op.tags and not schema_of(op).random


@family(lambda op: _writes_values(op) and _is_pointwise(op), priority=1)
@rule("masked_fill_.Scalar masked_fill_.Tensor")
def pointwise_in_place(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Same:
    for other in call.metas[1:]:
        expand(other.shape, x.shape)
    # A probe's own tensor may be expanded, and torch refuses to write to such a one.
    target = torch.ones(tiny_shape(x, broadcasting=True), dtype=x.dtype, device=x.device)
    call.probe(broadcasting=True, self=target)
    return Same()


@rule("copy_")
def copy_into(call: Call, x: Meta, source: Any, non_blocking: bool = False) -> Same:
    if isinstance(source, Meta):
        expand(source.shape, x.shape)
    return Same()


@rule(
    """fill_.Scalar fill_.Tensor zero_ normal_ uniform_ bernoulli_.float exponential_ random_
    random_.from random_.to requires_grad_ detach_"""
)
def keeps_metadata(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Same:
    return Same()


@family(lambda op: schema_of(op).restrides, priority=2)
def view_in_place(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Any:
    view = functional_form(call.op)
    view_rule = view and rule_for(view)
    if view_rule is None:
        raise UnsupportedError(f"cannot trace {call.op}, which rebinds a tensor's memory")
    result: Alias = view_rule(call, x, *args, **kwargs)
    return Same(result.meta)


@family(lambda op: bool(schema_of(op).outs and functional_form(op)), priority=3)
def into_out(call: Call, *args: Any, **kwargs: Any) -> Any:
    """An `out=` form gives the shapes that the plain form gives."""
    names, plain = schema_of(call.op).outs, functional_form(call.op)
    assert plain is not None
    plain_rule = rule_for(plain)
    targets = [kwargs.pop(name) for name in names]
    if plain_rule is None or not all(isinstance(target, Meta) for target in targets):
        return NotImplemented
    inner = replace(call, op=plain, args=args, kwargs=kwargs)
    result = plain_rule(inner, *args, **kwargs)
    call.made += inner.made
    metas = result if type(result) is tuple else (result,)
    if len(metas) != len(targets) or not all(isinstance(meta, Meta) for meta in metas):
        return NotImplemented
    written = []
    for name, target, meta in zip(names, targets, metas, strict=True):
        require(torch.can_cast(meta.dtype, target.dtype), "cannot write {} to {}", meta, target)
        empty = known(target.numel == 0) and target.rank == 1  # made only to be resized
        resized = target.viewed(meta.shape, order=meta.order, certain=False)
        changes = empty or call.resizes(target, meta.shape)
        written.append(Same(resized if changes else None, call.position_of(name)))
    return tuple(written) if type(result) is tuple else written[0]


@rule("resize_")
def resize(call: Call, x: Meta, shape: Shape, memory_format: Any = None) -> Same:
    for size in shape:
        require(size >= 0, "cannot resize a tensor to {}", shape)
    order = format_order(memory_format, len(shape))
    return Same(x.viewed(shape, order=order, certain=x.row_major))


@rule("resize_as_")
def resize_as(call: Call, x: Meta, other: Meta, memory_format: Any = None) -> Same:
    return resize(call, x, other.shape, memory_format)
